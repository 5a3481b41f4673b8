"""Keeps every process of the stack's venv from asking a cloud's metadata address who it is.

A .pth file imports this as Python starts, so it covers the workers that the daemons spawn.
"""

import asyncio
import socket
import sys
from importlib.machinery import PathFinder, SourceFileLoader

PROBING_MODULE = "ai.backend.common.identity"


class InRunningLoop(SourceFileLoader):
    """The module skips its probe when it finds an event loop running."""

    def exec_module(self, module):
        execute = super().exec_module

        async def in_loop():
            execute(module)

        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            execute(module)
            return
        loop = asyncio.new_event_loop()
        try:
            loop.run_until_complete(in_loop())
        finally:
            loop.close()


class Guard:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if not f"{name}.".startswith("ai.backend."):
            return None
        if [interface for _, interface in socket.if_nameindex()] != ["lo"]:
            raise ImportError(f"{name}: refused outside a network namespace with only loopback")
        if name != PROBING_MODULE:
            return None
        spec = PathFinder.find_spec(name, path)
        spec.loader = InRunningLoop(name, spec.origin)
        return spec


def install():
    sys.meta_path.insert(0, Guard)
