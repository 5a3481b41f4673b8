"""For `run`: finds the node's GPU processes, and tells one command's from all the others."""

import math
import os
from collections.abc import Collection

from msgspec.structs import replace

from rocm_exporter.hardware.discovery import PciGpu
from rocm_exporter.hardware.files import list_names
from rocm_exporter.hardware.memory_match import MemoryMatcher
from rocm_exporter.hardware.process_scan import ProcessIdentity, ProcessScan, ProcessScanner
from rocm_exporter.hardware.procfs import in_host_pid_namespace, read_parent
from rocm_exporter.model import Feature
from rocm_exporter.tenants.cgroups import COMMAND

COMMAND_PROCESSES = "command_processes"  # the feature: whether each of them has been found
HOST_PID_NAMESPACE = "pid:[4026531836]"  # the kernel's PROC_PID_INIT_INO
MAX_GENERATIONS = 1000
_OURS, _OTHERS = (COMMAND,), ("/",)  # in place of cgroups, which the command shares with others


class CommandScanner:
    """The command's processes are the descendants of `ancestor`, which adopts their orphans."""

    def __init__(self, sysfs: str, procfs: str, ancestor: int) -> None:
        self.features: dict[str, Feature] = {}
        self._procfs, self._ancestor = procfs, ancestor
        self._matcher = None if _has_host_pids(procfs) else MemoryMatcher(procfs)
        # Where KFD's PIDs are not this procfs's, they must lead to no process.
        self._node = ProcessScanner(sysfs, os.devnull if self._matcher else procfs, hidden_too=True)
        self._known: dict[int, ProcessIdentity] = {}  # by PID
        self._scanned_at = -math.inf

    def take(self, gpus: Collection[PciGpu], now: float) -> ProcessScan | None:
        scan = self._node.take(gpus, now)
        self.features = dict(self._node.features)
        if not scan:
            return None
        found = {pid: self._marked(pid, identity) for pid, identity in scan.identities.items()}
        for pid, process in scan.rocm.items():
            if process.is_hidden and process.stat:  # its load must not pass for the command's
                since = self._known[pid].started_at if pid in self._known else self._scanned_at
                found[pid] = ProcessIdentity(process.stat, max(since, 0.0), _OTHERS, None)
        if self._matcher:
            for pid in self._matcher.follow(scan.rocm, gpus, self._descendants, now):
                found[pid] = replace(found[pid], cgroups=_OURS)
            self.features[COMMAND_PROCESSES] = self._matcher.feature
        self._known, self._scanned_at = found, now
        return replace(scan, identities=found, sees_all=scan.sees_all and not self._matcher)

    def _marked(self, pid: int, identity: ProcessIdentity) -> ProcessIdentity:
        """A process stays the command's even after the ancestor has gone."""
        known = self._known.get(pid)
        if known and known.stat.start_ticks == identity.stat.start_ticks:
            cgroups = known.cgroups
        else:
            cgroups = _OURS if self._is_descendant(pid) else _OTHERS
        return replace(identity, cgroups=cgroups, uid=None)

    def _descendants(self) -> list[int]:
        pids = (int(name) for name in list_names(self._procfs) if name.isdecimal())
        return [pid for pid in pids if self._is_descendant(pid)]

    def _is_descendant(self, pid: int) -> bool:
        child, current = None, pid
        for _ in range(MAX_GENERATIONS):
            parent = read_parent(self._procfs, current)
            if parent is None and child and read_parent(self._procfs, child) != current:
                child, current = None, pid  # it has just ended, and its child has a new parent
            elif not parent or parent == self._ancestor:
                return parent == self._ancestor
            else:
                child, current = current, parent
        return False


def _has_host_pids(procfs: str) -> bool:
    """With `hidepid`, as on many clusters, not even the host's procfs shows kernel threads."""
    link = f"{procfs}/self/ns/pid"
    is_on_host = os.path.islink(link) and os.readlink(link) == HOST_PID_NAMESPACE
    return is_on_host or in_host_pid_namespace(procfs)
