"""ROCm processes, from /sys/class/kfd/kfd/proc. libamd_smi's own list costs 40 times as much."""

import os

from rocm_exporter.hardware.files import (
    list_inodes,
    list_names,
    parse_count,
    parse_int,
    read_count,
    read_or_empty,
)
from rocm_exporter.hardware.kept_files import KeptFiles
from rocm_exporter.hardware.procfs import ProcessStat, parse_cgroups, parse_stat

FolderState = tuple[int, int] | None


class KfdProcess:
    """One process's folders in KFD and in /proc, and what is remembered of them."""

    def __init__(self, pid: int, folder: str, inode: int, procfs: str, hidden_too: bool) -> None:
        self.pid, self.inode = pid, inode
        self.visible_ids: set[int] = set()
        self.queued_ids: set[int] = set()
        self.holding_ids: set[int] = set()  # where it had VRAM, or is yet to be asked
        self.searched_ids: set[int] | None = None  # those two, when its open files were searched
        self._folder, self._procfs_folder = folder, f"{procfs}/{pid}"
        self._files, self._procfs_files = KeptFiles(folder), KeptFiles(self._procfs_folder)
        self._listed_state: FolderState = None
        self._secondary_contexts: list[str] = []
        self._queue_lists = [f"{folder}/queues"]  # one for each context
        self._queue_lists_state: list[FolderState] | None = None
        self._queue_inodes: dict[str, int] = {}  # by each queue's folder
        self._procfs_inode = _inode(self._procfs_folder)
        # None once it has ended: KFD's folder can outlast it, and its PID be reused.
        self.stat = self._read_stat()
        self.is_hidden = hidden_too and not self.stat  # /proc does not show it to us
        if self.is_hidden:
            self.stat = ProcessStat(name="", start_ticks=0)

    def follow(self, *, with_details: bool) -> bool:
        """Returns whether it is alive."""
        if not self.is_hidden and not self._is_alive(with_details=with_details):
            return False
        if not self.visible_ids or (with_details and self._has_new_folders()):
            self._list_files()
        if self._have_queues_changed(with_details=with_details):
            self._list_queues()
        if not self.queued_ids <= self.visible_ids:
            self._list_files()
        return True

    def read_cgroups(self) -> tuple[str, ...]:
        return parse_cgroups(self._procfs_files.read("cgroup"))

    def vram_bytes(self, kfd_id: int) -> int | None:
        name = f"vram_{kfd_id}"
        vram_bytes = self._total(name, keep=kfd_id in self.queued_ids)
        if vram_bytes or (vram_bytes is None and read_or_empty(f"{self._folder}/{name}")):
            self.holding_ids.add(kfd_id)  # text that is no count has wrapped
        else:
            self.holding_ids.discard(kfd_id)
        return vram_bytes

    def evicted_milliseconds(self, kfd_id: int) -> int | None:
        """The driver adds an eviction when it restores the queues."""
        return self._total(f"stats_{kfd_id}/evicted_ms", keep=kfd_id in self.queued_ids)

    def occupancy(self, kfd_id: int) -> int | None:
        """This samples the hardware, and can hang like a sensor."""
        return self._total(f"stats_{kfd_id}/cu_occupancy", keep=False)

    def _total(self, name: str, *, keep: bool) -> int | None:
        content = self._files.read(name) if keep else read_or_empty(f"{self._folder}/{name}")
        total = parse_count(content)
        if total is not None:
            for context in self._secondary_contexts:
                total += read_count(f"{context}/{name}") or 0
        return total

    def _read_stat(self) -> ProcessStat | None:
        return parse_stat(self._procfs_files.read("stat").decode(errors="replace"))

    def _is_alive(self, *, with_details: bool) -> bool:
        """The kernel walks every thread for `stat`. A later process has another inode in /proc."""
        if not (known := self.stat):
            return False
        if not with_details:
            before, self._procfs_inode = self._procfs_inode, _inode(self._procfs_folder)
            if self._procfs_inode == before:
                return True
        stat = self._read_stat()
        self.stat = stat if stat and stat.start_ticks == known.start_ticks else None
        return self.stat is not None

    def _has_new_folders(self) -> bool:
        """True the first time, since the driver may have been adding files as we met it."""
        before, self._listed_state = self._listed_state, _folder_state(self._folder)
        return self._listed_state != before

    def _list_files(self) -> None:
        names = list_names(self._folder)
        secondary = [f"{self._folder}/{name}" for name in names if name.startswith("context_")]
        self._secondary_contexts = secondary
        self._queue_lists = [f"{context}/queues" for context in (self._folder, *secondary)]
        ids = (parse_int(name[5:]) for name in names if name.startswith("vram_"))
        known, self.visible_ids = self.visible_ids, {kfd_id for kfd_id in ids if kfd_id}
        self.holding_ids |= self.visible_ids - known

    def _have_queues_changed(self, *, with_details: bool) -> bool:
        """A queue never moves to another GPU. One that takes another's place has a new inode."""
        before = self._queue_lists_state
        self._queue_lists_state = list(map(_folder_state, self._queue_lists))
        return self._queue_lists_state != before or (
            with_details and list(map(_inode, self._queue_inodes)) != [*self._queue_inodes.values()]
        )

    def _list_queues(self) -> None:
        self._queue_inodes = {
            f"{folder}/{name}": inode
            for folder in self._queue_lists
            for name, inode in list_inodes(folder).items()
        }
        ids = {read_count(f"{queue}/gpuid") for queue in self._queue_inodes}
        self.queued_ids = {kfd_id for kfd_id in ids if kfd_id}
        if None in ids:  # one is half made
            self._queue_lists_state = None


class KfdProcesses:
    """Follows KFD's list, and tells a process from a later one with the same PID."""

    def __init__(self, sysfs: str, procfs: str, *, hidden_too: bool = False) -> None:
        self._hidden_too = hidden_too
        self._folder = f"{sysfs}/class/kfd/kfd/proc"
        self._procfs = procfs
        self._seen: dict[str, KfdProcess] = {}  # by folder name

    def is_denied(self) -> bool:
        return not os.access(self._folder, os.R_OK | os.X_OK) and os.path.isdir(self._folder)

    def scan(self, *, with_details: bool) -> dict[int, KfdProcess]:
        """The live ones, by PID."""
        known, self._seen = self._seen, {}
        for name, inode in list_inodes(self._folder).items():
            if name in known and known[name].inode == inode:
                self._seen[name] = known[name]
            elif pid := parse_int(name):
                folder = os.path.realpath(f"{self._folder}/{name}")
                self._seen[name] = KfdProcess(pid, folder, inode, self._procfs, self._hidden_too)
        return {
            process.pid: process
            for process in self._seen.values()
            if process.follow(with_details=with_details)
        }


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


def _folder_state(folder: str) -> FolderState:
    """Its link count follows the number of folders in it. On sysfs its time does not change."""
    try:
        status = os.stat(folder)
    except OSError:
        return None
    return status.st_nlink, status.st_mtime_ns
