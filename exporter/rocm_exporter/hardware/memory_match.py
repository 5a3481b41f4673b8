"""Finds a command's processes in KFD's list, from a container with PIDs of its own.

KFD names each process by its PID on the host, which nothing in the container can translate. But a
process's memory on each GPU shows both there and in its own fdinfo. So its own entry is among those
that look like it, and where only the command can account for all of those, they are the command's.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping

from rocm_exporter.hardware.discovery import PciGpu
from rocm_exporter.hardware.drm_clients import Fdinfo, open_files, parse_fdinfo
from rocm_exporter.hardware.files import read_text
from rocm_exporter.hardware.kfd_processes import KfdProcess
from rocm_exporter.hardware.process_timing import DETAILS_SECONDS, is_due
from rocm_exporter.model import Feature

# Only fdinfo counts page tables and imported buffers, and only KFD counts what is evicted.
SLACK_BYTES, SLACK_RATIO = 128 << 20, 0.25
TRIES_TO_DOUBT = 3  # one may fail as memory changes, or as a process starts or ends

_Clients = dict[int, Fdinfo]  # of one process, by KFD id
_Sizes = dict[int, int]  # the same, in bytes


class MemoryMatcher:
    """Remembers which entries it has matched, since fdinfo is costly to read."""

    def __init__(self, procfs: str) -> None:
        self._procfs = procfs
        self._matched: set[KfdProcess] = set()
        self._others: dict[KfdProcess, _Sizes] = {}  # at the last try
        self._tried_at, self._failures = -math.inf, 0

    @property
    def feature(self) -> Feature:
        if self._failures < TRIES_TO_DOUBT:
            return Feature(True)
        detail = "in this container, some of the command's processes could not be told from others"
        return Feature(False, f"{detail}; share the host's PID namespace, as with --pid=host")

    def follow(
        self,
        rocm: Mapping[int, KfdProcess],
        gpus: Collection[PciGpu],
        descendants: Callable[[], Iterable[int]],
        now: float,
    ) -> list[int]:
        """Returns the command's, by KFD's PIDs."""
        self._matched.intersection_update(rocm.values())
        others = {
            entry: _sizes(entry, entry.holding_ids | entry.queued_ids)
            for entry in rocm.values()
            if entry not in self._matched
        }
        has_changed = others != self._others or 0 < self._failures < TRIES_TO_DOUBT
        if others and (has_changed or is_due(DETAILS_SECONDS, self._tried_at, now)):
            self._match(rocm.values(), gpus, descendants())
            self._others = {each: own for each, own in others.items() if each not in self._matched}
            self._tried_at = now
        return [each.pid for each in self._matched]

    def _match(
        self, entries: Collection[KfdProcess], gpus: Collection[PciGpu], pids: Iterable[int]
    ) -> None:
        before = {entry: _sizes(entry, entry.visible_ids) for entry in entries}
        processes = self._rocm_processes(gpus, pids)
        after = {entry: _sizes(entry, entry.visible_ids) for entry in entries}
        likenesses = [
            {entry for entry in entries if _looks_like(clients, before[entry], after[entry])}
            for clients in processes
        ]
        for alike in likenesses:
            if len(alike) <= sum(bool(others) and others <= alike for others in likenesses):
                self._matched |= alike
        is_missed = any(
            (not alike or not alike <= self._matched) and _has_much(clients)
            for clients, alike in zip(processes, likenesses, strict=True)
        )
        self._failures = self._failures + 1 if is_missed else 0

    def _rocm_processes(self, gpus: Collection[PciGpu], pids: Iterable[int]) -> list[_Clients]:
        """A forked child has its parent's clients, and is no further process to KFD."""
        nodes = {f"/dev/dri/renderD{n.render_minor}": n.kfd_id for gpu in gpus for n in gpu.nodes}
        found: dict[frozenset[int], _Clients] = {}
        for pid in pids:
            try:
                files = dict(open_files(f"{self._procfs}/{pid}/fd"))
            except OSError:  # it has ended, or become another user
                continue
            clients = _Clients()
            for descriptor, path in files.items() if "/dev/kfd" in files.values() else ():
                if kfd_id := nodes.get(path):
                    text = read_text(f"{self._procfs}/{pid}/fdinfo/{descriptor}")
                    if info := parse_fdinfo(f"{text}\n"):
                        clients[kfd_id] = max(info, clients.get(kfd_id, info), key=_most_bytes)
            if clients:
                found[frozenset(info.client_id for info in clients.values())] = clients
        return list(found.values())


def _sizes(entry: KfdProcess, kfd_ids: Iterable[int]) -> _Sizes:
    return {kfd_id: entry.vram_bytes(kfd_id) or 0 for kfd_id in kfd_ids}


def _most_bytes(info: Fdinfo) -> int:
    """KFD counts an APU's GTT as VRAM."""
    return (info.vram_bytes or 0) + (info.gtt_bytes or 0)


def _has_much(clients: _Clients) -> bool:
    return any(_most_bytes(info) > 2 * SLACK_BYTES for info in clients.values())


def _looks_like(clients: _Clients, before: _Sizes, after: _Sizes) -> bool:
    """KFD's sizes were read on either side of the process's own."""
    for kfd_id in clients.keys() | before.keys():
        low, high = sorted((before.get(kfd_id, 0), after.get(kfd_id, 0)))
        info = clients.get(kfd_id)
        least, most = (info.vram_bytes or 0, _most_bytes(info)) if info else (0, 0)
        slack = SLACK_BYTES + SLACK_RATIO * most
        if high < least - slack or low > most + slack:
            return False
    return True
