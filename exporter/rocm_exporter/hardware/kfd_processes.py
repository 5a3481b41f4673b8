"""ROCm processes, from /sys/class/kfd/kfd/proc. libamd_smi's own list costs 40 times as much."""

import os
from dataclasses import dataclass, field

from rocm_exporter.hardware.files import list_inodes, list_names, parse_int, read_count, read_text
from rocm_exporter.hardware.procfs import ProcessStat, read_stat

RELIST_SECONDS = 30  # a process's set of files seldom changes
REQUEUE_SECONDS = 15  # in case a queue went and another came, which leaves their number as it was
RESTAT_SECONDS = 10  # for a new name, or an end that its parent has not collected


@dataclass(slots=True)
class KfdProcess:
    """What is remembered of one process's folder in KFD, so that little is read again."""

    pid: int
    folder: str
    inode: int
    procfs_folder: str
    stat: (
        ProcessStat | None
    )  # None once it has ended: KFD's folder can outlast it, and its PID be reused
    procfs_inode: int | None  # of its `procfs_folder`, when `stat` was read
    restat_at: float
    secondary_contexts: list[str] = field(default_factory=list)  # their folders
    queue_folders: list[str] = field(default_factory=list)
    visible_ids: set[int] = field(default_factory=set)
    queues_state: object = None
    queued_ids: set[int] = field(default_factory=set)
    holding_ids: set[int] = field(default_factory=set)  # where it had VRAM, or is yet to be asked
    searched_ids: set[int] | None = None  # those two, when its open files were last searched
    evictions: dict[int, tuple[int | None, float]] = field(default_factory=dict)  # and its refresh
    relist_at: float = 0.0
    requeue_at: float = 0.0

    def vram_bytes(self, kfd_id: int) -> int | None:
        vram_bytes = self._total(f"vram_{kfd_id}")
        if vram_bytes or (vram_bytes is None and read_text(f"{self.folder}/vram_{kfd_id}")):
            self.holding_ids.add(kfd_id)  # text that is no count has wrapped
        else:
            self.holding_ids.discard(kfd_id)
        return vram_bytes

    def evicted_milliseconds(self, kfd_id: int, refreshed_at: float) -> int | None:
        """Read once for each refresh. The driver adds an eviction when it restores the queues."""
        total, read_for = self.evictions.get(kfd_id, (None, None))
        if read_for != refreshed_at:
            total = self._total(f"stats_{kfd_id}/evicted_ms")
            self.evictions[kfd_id] = total, refreshed_at
        return total

    def occupancy(self, kfd_id: int) -> int | None:
        """This samples the hardware, and can hang like a sensor."""
        return self._total(f"stats_{kfd_id}/cu_occupancy")

    def relist(self) -> None:
        names = list_names(self.folder)
        secondary = [f"{self.folder}/{name}" for name in names if name.startswith("context_")]
        self.secondary_contexts = secondary
        self.queue_folders = [f"{context}/queues" for context in (self.folder, *secondary)]
        ids = (parse_int(name[5:]) for name in names if name.startswith("vram_"))
        known, self.visible_ids = self.visible_ids, {kfd_id for kfd_id in ids if kfd_id}
        self.holding_ids |= self.visible_ids - known

    def find_queues(self, now: float) -> None:
        """Listing them is the dearest part of a scan, so first see whether they have changed."""
        folders = self.queue_folders
        state = list(map(_folder_state, folders))
        if state == self.queues_state and now < self.requeue_at:
            return
        ids = {read_count(f"{f}/{name}/gpuid") for f in folders for name in list_names(f)}
        self.queued_ids = {kfd_id for kfd_id in ids if kfd_id}
        self.queues_state = state
        self.requeue_at = now if None in ids else now + REQUEUE_SECONDS  # None: one is half made

    def _total(self, name: str) -> int | None:
        total = read_count(f"{self.folder}/{name}")
        if total is not None:
            for context in self.secondary_contexts:
                total += read_count(f"{context}/{name}") or 0
        return total


class KfdProcesses:
    """Follows KFD's list, and tells a process from a later one with the same PID."""

    def __init__(self, sysfs: str, procfs: str) -> None:
        self._folder = f"{sysfs}/class/kfd/kfd/proc"
        self._procfs = procfs
        self._seen: dict[str, KfdProcess] = {}  # by folder name
        self._inodes: dict[str, int] = {}  # of those folders

    def is_denied(self) -> bool:
        return not os.access(self._folder, os.R_OK | os.X_OK) and os.path.isdir(self._folder)

    def scan(self, now: float) -> dict[int, KfdProcess]:
        """The live ones, by PID."""
        if (inodes := list_inodes(self._folder)) != self._inodes:
            known, self._seen, self._inodes = self._seen, {}, inodes
            for name, inode in inodes.items():
                if name in known and known[name].inode == inode:
                    self._seen[name] = known[name]
                elif pid := parse_int(name):
                    self._seen[name] = self._meet(pid, inode, now)
        live = {}
        for process in self._seen.values():
            if process.stat and self._is_alive(process, process.stat, now):
                live[process.pid] = process
                process.find_queues(now)
                if now >= process.relist_at or not process.queued_ids <= process.visible_ids:
                    process.relist()
                    process.find_queues(now)
                    process.relist_at = now + RELIST_SECONDS if process.visible_ids else now
        return live

    def _meet(self, pid: int, inode: int, now: float) -> KfdProcess:
        folder, in_procfs = os.path.realpath(f"{self._folder}/{pid}"), f"{self._procfs}/{pid}"
        procfs_inode, stat = _inode(in_procfs), read_stat(self._procfs, pid)
        return KfdProcess(pid, folder, inode, in_procfs, stat, procfs_inode, now + RESTAT_SECONDS)

    def _is_alive(self, process: KfdProcess, known: ProcessStat, now: float) -> bool:
        """The kernel walks every thread for `stat`. A later process has another inode in /proc."""
        procfs_inode = _inode(process.procfs_folder)
        if procfs_inode != process.procfs_inode or now >= process.restat_at:
            stat = read_stat(self._procfs, process.pid)
            process.stat = stat if stat and stat.start_ticks == known.start_ticks else None
            process.procfs_inode, process.restat_at = procfs_inode, now + RESTAT_SECONDS
        return process.stat is not None


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


def _folder_state(folder: str) -> tuple[int, int] | None:
    """Its link count follows the number of folders in it. On sysfs its time does not change."""
    try:
        status = os.stat(folder)
    except OSError:
        return None
    return status.st_nlink, status.st_mtime_ns
