"""Finds the node's GPU processes, once a sample. Nothing here is a read of any one GPU."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from rocm_exporter.hardware.discovery import PciGpu
from rocm_exporter.hardware.drm_clients import DrmClients
from rocm_exporter.hardware.kfd_processes import KfdProcess, KfdProcesses
from rocm_exporter.hardware.procfs import Stat, in_host_pid_namespace, read_cgroups, read_stat
from rocm_exporter.model import Feature, Frozen

CGROUP_SECONDS = 10  # a process can be moved, as when Slurm adopts it


class Who(Frozen, frozen=True):
    stat: Stat
    started_at: float
    cgroups: tuple[str, ...]
    read_at: float


@dataclass(frozen=True, kw_only=True)
class Census:
    """The processes of one sample."""

    taken_at: float
    rocm: Mapping[int, KfdProcess]  # by PID
    likely: Mapping[int | None, list[int]]  # by KFD id, the PIDs that have a queue or VRAM there
    drm: DrmClients
    who: Mapping[int, Who]
    untold: Collection[str]  # GPUs whose users cannot be told

    @property
    def sees_all(self) -> bool:
        return self.drm.denied <= {1}  # init may be closed even to root, and uses no GPU

    def queue_holders(self, kfd_id: int | None) -> list[int]:
        return [pid for pid in self.likely.get(kfd_id, ()) if kfd_id in self.rocm[pid].queued_ids]

    def has_queues(self, gpu: PciGpu) -> bool:
        return any(
            node.kfd_id in self.rocm[pid].queued_ids
            for node in gpu.nodes
            for pid in self.likely.get(node.kfd_id, ())
        )


class CensusTaker:
    """Keeps what is known of KFD's processes and DRM's clients from one census to the next."""

    def __init__(self, sysfs: str, procfs: str) -> None:
        self.features: dict[str, Feature] = {}
        self._procfs = procfs
        self._kfd = KfdProcesses(sysfs, procfs)
        self._drm = DrmClients(procfs)
        self._who: dict[int, Who] = {}

    def take(self, gpus: Collection[PciGpu], now: float) -> Census | None:
        """None where no process can be seen. `features` says why."""
        if problem := self._why_blind():
            self.features = {"processes": Feature(False, problem)}
            return None
        rocm = self._kfd.scan(now)
        likely, stirred = _by_kfd_id(rocm)
        node_owners = {node: gpu.address for gpu in gpus for node in gpu.drm_nodes()}
        self._drm.scan(now, node_owners, rocm.keys(), stirred)
        self._identify({*rocm, *self._drm.pids}, rocm, now)
        census = Census(
            taken_at=now,
            rocm=rocm,
            likely=likely,
            drm=self._drm,
            who=self._who,
            untold=_untold(gpus, rocm.values()),
        )
        self.features = _features(census)
        return census

    def _why_blind(self) -> str | None:
        if not in_host_pid_namespace(self._procfs):
            return f"{self._procfs} does not show the host's processes; share its PID namespace"
        return "KFD's list of processes may not be read" if self._kfd.is_denied() else None

    def _identify(self, pids: Iterable[int], rocm: Mapping[int, KfdProcess], now: float) -> None:
        known, self._who = self._who, {}
        for pid in pids:
            stat = rocm[pid].stat if pid in rocm else read_stat(self._procfs, pid)
            who = known.get(pid)
            if stat and (not who or who.stat != stat or now - who.read_at >= CGROUP_SECONDS):
                who = Who(stat, stat.started_at, read_cgroups(self._procfs, pid), now)
            if stat and who and who.cgroups:
                self._who[pid] = who


def _by_kfd_id(rocm: Mapping[int, KfdProcess]) -> tuple[dict[int | None, list[int]], list[int]]:
    """The PIDs on each GPU or partition, and those that have just taken one up or left one."""
    likely: dict[int | None, list[int]] = defaultdict(list)
    stirred = []
    for pid, process in rocm.items():
        ids = process.queued_ids | process.holding_ids
        if ids != process.searched_ids:
            stirred.append(pid)
        process.searched_ids = ids
        for kfd_id in ids:
            likely[kfd_id].append(pid)
    return likely, stirred


def _untold(gpus: Collection[PciGpu], processes: Iterable[KfdProcess]) -> set[str]:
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


def _features(census: Census) -> dict[str, Feature]:
    features = {"processes": Feature(True), "drm_clients": Feature(True)}
    if census.untold:
        detail = "KFD's topology is denied, and some of its GPU ids could not be derived"
        features["processes"] = Feature(False, detail)
    if not census.sees_all:
        detail = "graphics and video clients of other users need CAP_SYS_PTRACE and root"
        features["drm_clients"] = Feature(False, detail)
    return features
