"""ROCm processes, from /sys/class/kfd/kfd/proc. libamd_smi's own list costs 40 times as much."""

import os
from dataclasses import dataclass, field

from rocm_exporter.hardware.files import list_inodes, list_names, parse_int, read_count
from rocm_exporter.hardware.procfs import Stat, read_stat

RELIST_SECONDS = 30  # a process's set of files seldom changes


@dataclass
class KfdProcess:
    folder: str
    inode: int
    stat: Stat | None  # None once it has ended: KFD's folder can outlast it, and its PID be reused
    contexts: list[str] = field(default_factory=list)  # its folder, and any secondary context's
    visible_ids: set[int] = field(default_factory=set)
    queues: dict[tuple[str, int], int | None] = field(default_factory=dict)  # to the GPU's id
    queued_ids: set[int] = field(default_factory=set)
    holding_ids: set[int] = field(default_factory=set)  # where it had VRAM, or is yet to be asked
    searched_ids: set[int] | None = None  # those two, when its open files were last searched
    relist_at: float = 0.0

    def vram_bytes(self, kfd_id: int) -> int | None:
        vram_bytes = self._total(f"vram_{kfd_id}")
        (self.holding_ids.add if vram_bytes else self.holding_ids.discard)(kfd_id)
        return vram_bytes

    def occupancy(self, kfd_id: int) -> int | None:
        """This samples the hardware, and can hang like a sensor."""
        return self._total(f"stats_{kfd_id}/cu_occupancy")

    def relist(self) -> None:
        names = list_names(self.folder)
        secondary = [f"{self.folder}/{name}" for name in names if name.startswith("context_")]
        self.contexts = [self.folder, *secondary]
        ids = (parse_int(name[5:]) for name in names if name.startswith("vram_"))
        known, self.visible_ids = self.visible_ids, {kfd_id for kfd_id in ids if kfd_id}
        self.holding_ids |= self.visible_ids - known

    def find_queues(self) -> None:
        known, self.queues = self.queues, {}
        for context in self.contexts:
            for name, inode in list_inodes(f"{context}/queues").items():
                key = f"{context}/queues/{name}/gpuid", inode
                self.queues[key] = known.get(key) or read_count(key[0])
        if self.queues != known:
            self.queued_ids = {kfd_id for kfd_id in self.queues.values() if kfd_id}

    def _total(self, name: str) -> int | None:
        total = read_count(f"{self.folder}/{name}")
        if total is not None:
            for context in self.contexts[1:]:
                total += read_count(f"{context}/{name}") or 0
        return total


class KfdProcesses:
    def __init__(self, sysfs: str, procfs: str) -> None:
        self._link = f"{sysfs}/class/kfd/kfd/proc"
        self._procfs = procfs
        self._seen: dict[int, KfdProcess] = {}

    def is_denied(self) -> bool:
        return os.path.isdir(self._link) and not os.access(self._link, os.R_OK | os.X_OK)

    def scan(self, now: float) -> dict[int, KfdProcess]:
        """The live ones, by PID."""
        folder = os.path.realpath(self._link)
        known, self._seen = self._seen, {}
        for name, inode in list_inodes(folder).items():
            if not (pid := parse_int(name)):
                continue
            stat, process = read_stat(self._procfs, pid), known.get(pid)
            if not process or process.inode != inode:
                process = KfdProcess(f"{folder}/{name}", inode, stat)
            same = stat and process.stat and stat.start_ticks == process.stat.start_ticks
            process.stat = stat if same else None
            self._seen[pid] = process
            if process.stat:
                process.find_queues()
                if now >= process.relist_at or not process.queued_ids <= process.visible_ids:
                    process.relist()
                    process.find_queues()
                    process.relist_at = now + RELIST_SECONDS * bool(process.visible_ids)
        return {pid: process for pid, process in self._seen.items() if process.stat}
