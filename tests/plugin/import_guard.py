"""Refuses to import Backend.AI where that could reach the network.

First imported with no event loop running, it asks a cloud's metadata address who it is.
"""

import asyncio
import sys

from tests.support import loopback


class Guard:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if not f"{name}.".startswith("ai.backend."):
            return
        if not loopback.has_only_loopback():
            raise ImportError(f"{name}: refused outside a network namespace with only loopback")
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            raise ImportError(f"{name}: refused outside a running event loop") from None


def install():
    sys.meta_path.insert(0, Guard)
