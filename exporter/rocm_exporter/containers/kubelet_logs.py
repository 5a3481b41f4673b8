"""Pod, namespace and container names, from the names of the kubelet's log files."""

import asyncio
import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rocm_exporter.containers.lookup import Lookup

# Kubernetes allows no underscore, and nothing outside ASCII, in these names.
_LOG_NAME = re.compile(r"([!-^`-~]+)_([!-^`-~]+)_([!-^`-~]+)-([0-9a-f]{64})\.log")


class PodContainer(NamedTuple):
    pod: str
    namespace: str
    container: str


class KubeletLogs(Lookup[PodContainer]):
    """By container id. A container that has restarted comes after its earlier runs."""

    USUAL_PATHS = ("/var/log/containers",)
    _listing: asyncio.Future[dict[str, PodContainer]] | None = None

    async def _fetch(self, paths: Sequence[str]) -> Mapping[str, PodContainer]:
        # A stuck disk holds one thread, not one more for each poll.
        if not self._listing or self._listing.done():
            self._listing = asyncio.get_running_loop().run_in_executor(None, _list, paths[0])
        return await asyncio.shield(self._listing)


def _list(folder: str) -> dict[str, PodContainer]:
    found = []
    for name in os.listdir(folder):
        if match := _LOG_NAME.fullmatch(name):
            with contextlib.suppress(FileNotFoundError):
                made_at = os.lstat(f"{folder}/{name}").st_mtime
                found.append((made_at, match[4], PodContainer(match[1], match[2], match[3])))
    return {container_id: names for _, container_id, names in sorted(found)}
