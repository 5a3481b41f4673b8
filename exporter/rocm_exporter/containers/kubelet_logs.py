"""Pod, namespace and container names, from the names of the kubelet's log files."""

import asyncio
import contextlib
import os
import re
from collections.abc import Sequence

from rocm_exporter.containers.lookup import Found, Lookup
from rocm_exporter.model import Container

# Kubernetes allows no underscore, and nothing outside ASCII, in these names.
_LOG_NAME = re.compile(r"([!-^`-~]+)_([!-^`-~]+)_([!-^`-~]+)-([0-9a-f]{64})\.log")


class KubeletLogs(Lookup):
    """Finds names. A container that has restarted comes after its earlier runs."""

    FEATURE = "kubelet_logs"
    USUAL_PATHS = ("/var/log/containers",)
    _listing: asyncio.Future[Found] | None = None

    async def _fetch(self, paths: Sequence[str]) -> Found:
        # A stuck disk holds one thread, not one more for each poll.
        if not self._listing or self._listing.done():
            self._listing = asyncio.get_running_loop().run_in_executor(None, _list, paths[0])
        return await asyncio.shield(self._listing)


def _list(folder: str) -> Found:
    found = []
    for name in os.listdir(folder):
        if match := _LOG_NAME.fullmatch(name):
            with contextlib.suppress(FileNotFoundError):
                made_at = os.lstat(f"{folder}/{name}").st_mtime
                found.append((made_at, match[4], match[1], match[2], match[3]))
    return Found(
        names={
            container_id: Container(id=container_id, name=container, pod=pod, namespace=namespace)
            for _, container_id, pod, namespace, container in sorted(found)
        }
    )
