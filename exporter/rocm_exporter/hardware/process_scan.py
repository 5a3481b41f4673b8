"""Finds the node's GPU processes, once a sample. Nothing here is a read of any one GPU."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from rocm_exporter.hardware.discovery import PciGpu
from rocm_exporter.hardware.drm_clients import DrmClients
from rocm_exporter.hardware.kfd_processes import KfdProcess, KfdProcesses
from rocm_exporter.hardware.process_timing import DETAILS_SECONDS, is_due
from rocm_exporter.hardware.procfs import (
    ProcessStat,
    in_host_pid_namespace,
    read_cgroups,
    read_stat,
    read_uid,
)
from rocm_exporter.model import Feature, Frozen

_Pids = dict[int | None, list[int]]  # by KFD id


class ProcessIdentity(Frozen, frozen=True):
    stat: ProcessStat
    started_at: float
    cgroups: tuple[str, ...]
    uid: int | None  # only of a ROCm process


class ProcessScan(Frozen, frozen=True, kw_only=True):
    """The processes of one sample."""

    taken_at: float
    identities: Mapping[int, ProcessIdentity]  # by PID
    likely: _Pids  # those with a queue or VRAM there
    queue_holders: _Pids  # of those, the ones with a queue
    rocm: Mapping[int, KfdProcess]  # by PID
    drm: DrmClients
    unknown_gpus: Collection[str]  # GPUs whose users cannot be told
    sees_all: bool

    def has_queues(self, gpu: PciGpu) -> bool:
        return any(node.kfd_id in self.queue_holders for node in gpu.nodes)


class ProcessScanner:
    """Keeps what is known of KFD's processes and DRM's clients from one scan to the next."""

    def __init__(self, sysfs: str, procfs: str, *, hidden_too: bool = False) -> None:
        """With `hidden_too`, it follows those that only KFD shows. They have no identity."""
        self.features: dict[str, Feature] = {}
        self._procfs, self._hidden_too = procfs, hidden_too
        self._kfd = KfdProcesses(sysfs, procfs, hidden_too=hidden_too)
        self._drm = DrmClients(procfs)
        self._identities: dict[int, ProcessIdentity] = {}  # by PID
        self._details_at = -math.inf

    def take(self, gpus: Collection[PciGpu], now: float) -> ProcessScan | None:
        """None where no process can be seen. `features` says why."""
        if problem := self._why_blind():
            self.features = {"processes": Feature(False, problem)}
            return None
        if with_details := is_due(DETAILS_SECONDS, self._details_at, now):
            self._details_at = now
        rocm = self._kfd.scan(with_details=with_details)
        likely, queue_holders, changed = _by_kfd_id(rocm)
        self._drm.scan(now, gpus, rocm.keys(), changed, with_details=with_details)
        self._identities = self._identify(rocm, with_details=with_details)
        scan = ProcessScan(
            taken_at=now,
            identities=self._identities,
            likely=likely,
            queue_holders=queue_holders,
            rocm=rocm,
            drm=self._drm,
            unknown_gpus=_unknown_gpus(gpus, rocm.values()),
            sees_all=self._drm.sees_all,
        )
        self.features = _features(scan)
        return scan

    def _why_blind(self) -> str | None:
        if not self._hidden_too and not in_host_pid_namespace(self._procfs):
            return f"{self._procfs} does not show the host's processes; share its PID namespace"
        return "KFD's list of processes may not be read" if self._kfd.is_denied() else None

    def _identify(
        self, rocm: Mapping[int, KfdProcess], *, with_details: bool
    ) -> dict[int, ProcessIdentity]:
        found = {}
        for pid in rocm.keys() | self._drm.pids:
            if not (stat := rocm[pid].stat if pid in rocm else read_stat(self._procfs, pid)):
                continue
            identity = self._identities.get(pid)
            # A process can be moved, as when Slurm adopts it.
            if with_details or not identity or identity.stat != stat:
                cgroups = (
                    rocm[pid].read_cgroups() if pid in rocm else read_cgroups(self._procfs, pid)
                )
                uid = identity.uid if identity and identity.stat == stat else None
                if uid is None and pid in rocm:
                    uid = read_uid(self._procfs, pid)
                identity = ProcessIdentity(stat, stat.started_at, cgroups, uid)
            if identity.cgroups:
                found[pid] = identity
        return found


def _by_kfd_id(rocm: Mapping[int, KfdProcess]) -> tuple[_Pids, _Pids, list[int]]:
    """The PIDs on each GPU or partition, those with a queue there, and those that have just taken
    one up or left one."""
    likely: _Pids = defaultdict(list)
    queue_holders: _Pids = defaultdict(list)
    changed = []
    for pid, process in rocm.items():
        ids = process.queued_ids | process.holding_ids
        if ids != process.searched_ids:
            changed.append(pid)
            process.searched_ids = ids
        for kfd_id in ids:
            likely[kfd_id].append(pid)
        for kfd_id in process.queued_ids:
            queue_holders[kfd_id].append(pid)
    return likely, queue_holders, changed


def _unknown_gpus(gpus: Collection[PciGpu], processes: Iterable[KfdProcess]) -> set[str]:
    """Where ids were derived, one that matches no GPU may be that of any that has not matched."""
    if all(gpu.nodes and gpu.nodes[0].folder for gpu in gpus):
        return set()  # with the topology readable, such an id is a lost GPU's
    seen = set().union(*(process.visible_ids for process in processes))
    if seen <= {node.kfd_id for gpu in gpus for node in gpu.nodes}:
        return set()
    return {
        gpu.address
        for gpu in gpus
        if any(not node.folder and node.kfd_id not in seen for node in gpu.nodes)
    }


def _features(scan: ProcessScan) -> dict[str, Feature]:
    features = {"processes": Feature(True), "drm_clients": Feature(True)}
    if scan.unknown_gpus:
        detail = "KFD's topology is denied, and some of its GPU ids could not be derived"
        features["processes"] = Feature(False, detail)
    if not scan.sees_all:
        detail = "graphics and video clients of other users need CAP_SYS_PTRACE and root"
        features["drm_clients"] = Feature(False, detail)
    return features
