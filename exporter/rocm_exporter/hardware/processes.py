"""Who uses each GPU: KFD's processes and DRM's clients, joined so that nothing counts twice."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from rocm_exporter.hardware.discovery import PciGpu
from rocm_exporter.hardware.drm_clients import DrmClients, Fdinfo
from rocm_exporter.hardware.kfd_processes import KfdProcess, KfdProcesses
from rocm_exporter.hardware.messages import ProcessUse
from rocm_exporter.hardware.procfs import Stat, in_host_pid_namespace, read_cgroups, read_stat
from rocm_exporter.model import Feature

CGROUP_SECONDS = 10  # a process can be moved, as when Slurm adopts it
SWEEP_SECONDS = 60  # at most this between looks at every process's VRAM on a GPU


class _Who(NamedTuple):
    stat: Stat
    cgroups: tuple[str, ...]
    read_at: float


class ProcessScanner:
    """`scan` once a sample, which touches no GPU; then `uses` for each, which may hang on it."""

    def __init__(self, sysfs: str, procfs: str) -> None:
        self.features: dict[str, Feature] = {}
        self._procfs = procfs
        self._kfd = KfdProcesses(sysfs, procfs)
        self._drm = DrmClients(procfs)
        self._rocm: dict[int, KfdProcess] = {}
        self._likely: dict[int | None, list[int]] = {}  # PIDs with a queue or VRAM, by KFD id
        self._swept: dict[str, tuple[int | None, float]] = {}  # VRAM unaccounted for, and when
        self._visible_ids: set[int] = set()
        self._unmatched_ids: set[int] = set()
        self._who: dict[int, _Who] = {}
        self._blind = True
        self._now = 0.0

    @property
    def sees_all(self) -> bool:
        return self._drm.denied <= {1}  # init may be closed even to root, and uses no GPU

    def scan(self, gpus: Iterable[PciGpu], now: float) -> None:
        self._now = now
        problem = self._why_blind()
        self._blind = problem is not None
        if problem:
            self._rocm, self._likely = {}, {}
            self.features = {"processes": Feature(False, problem)}
            return
        self._rocm = self._kfd.scan(now)
        self._likely = defaultdict(list)
        stirred = []
        for pid, process in self._rocm.items():
            ids = process.queued_ids | process.holding_ids
            if ids != process.searched_ids:
                stirred.append(pid)
            process.searched_ids = ids
            for kfd_id in ids:
                self._likely[kfd_id].append(pid)
        known_ids: set[int | None] = set()
        node_owners: dict[str, str] = {}
        derived = False
        for gpu in gpus:
            derived |= not gpu.nodes or not gpu.nodes[0].folder
            known_ids |= {node.kfd_id for node in gpu.nodes}
            node_owners |= dict.fromkeys(_drm_nodes(gpu), gpu.address)
        # Where the topology can be read, an id that matches no GPU is that of a lost one.
        self._visible_ids = set().union(*(p.visible_ids for p in self._rocm.values() if derived))
        self._unmatched_ids = self._visible_ids - known_ids
        self._drm.scan(now, node_owners, self._rocm, stirred)
        self._identify({*self._rocm, *self._drm.pids})
        self.features = {"processes": Feature(True), "drm_clients": Feature(True)}
        if self._unmatched_ids:
            detail = "KFD's topology is denied, and some of its GPU ids could not be derived"
            self.features["processes"] = Feature(False, detail)
        if not self.sees_all:
            detail = "graphics and video clients of other users need CAP_SYS_PTRACE and root"
            self.features["drm_clients"] = Feature(False, detail)

    def has_queues(self, gpu: PciGpu) -> bool:
        return any(
            node.kfd_id in self._rocm[pid].queued_ids
            for node in gpu.nodes
            for pid in self._likely.get(node.kfd_id, ())
        )

    def uses(self, gpu: PciGpu, vram_used: int | None) -> tuple[ProcessUse, ...] | None:
        # An id that matches no GPU may be this one's, unless this one's is read or has matched.
        unsure = any(not n.folder and n.kfd_id not in self._visible_ids for n in gpu.nodes)
        if self._blind or (self._unmatched_ids and unsure):
            return None
        partitioned = len(gpu.nodes) > 1
        uses: dict[tuple[int, int | None], ProcessUse] = {}

        def read_rocm(pids_of: Callable[[int | None], Iterable[int]]) -> int | None:
            """Returns the VRAM that no ROCm process is known to hold."""
            for index, node in enumerate(gpu.nodes):
                partition = index if partitioned else None
                for pid in pids_of(node.kfd_id):
                    if use := self._rocm_use(pid, node.kfd_id, partition):
                        uses[pid, partition] = use
            held = sum(use.vram_bytes or 0 for use in uses.values())
            return None if vram_used is None else vram_used - held

        # A process has files for every GPU that it can see, and most say 0. Those are read again
        # only when someone whom we do not know of has allocated or freed memory.
        unaccounted = read_rocm(lambda kfd_id: self._likely.get(kfd_id, ()))
        before, swept_at = self._swept.get(gpu.address, (None, 0.0))
        if unaccounted is None or unaccounted != before or self._now - swept_at >= SWEEP_SECONDS:
            unaccounted = read_rocm(lambda kfd_id: self._rocm.keys() - self._likely.get(kfd_id, ()))
            self._swept[gpu.address] = unaccounted, self._now
        partitions = _drm_nodes(gpu)
        clients: dict[tuple[int, int | None], list[Fdinfo]] = defaultdict(list)
        for file, info in self._drm.clients(gpu.address, self._now, self._rocm):
            clients[file.pid, partitions.get(file.node, 0) if partitioned else None].append(info)
        for key, infos in clients.items():
            if use := self._with_clients(uses.get(key), *key, infos):
                uses[key] = use
        return tuple(uses.values())

    def _why_blind(self) -> str | None:
        if not in_host_pid_namespace(self._procfs):
            return f"{self._procfs} does not show the host's processes; share its PID namespace"
        return "KFD's list of processes may not be read" if self._kfd.is_denied() else None

    def _rocm_use(self, pid: int, kfd_id: int | None, partition: int | None) -> ProcessUse | None:
        process, who = self._rocm[pid], self._who.get(pid)
        if not kfd_id or kfd_id not in process.visible_ids or not who:
            return None
        vram_bytes, has_queue = process.vram_bytes(kfd_id), kfd_id in process.queued_ids
        if not (vram_bytes or has_queue):
            return None
        return ProcessUse(
            pid=pid,
            name=who.stat.name,
            cgroups=who.cgroups,
            partition=partition,
            vram_bytes=vram_bytes,
            has_queue=has_queue,
            occupancy=process.occupancy(kfd_id) if has_queue else None,
        )

    def _with_clients(
        self, use: ProcessUse | None, pid: int, partition: int | None, infos: list[Fdinfo]
    ) -> ProcessUse | None:
        vram_bytes = min(sum(info.vram_bytes or 0 for info in infos), 1 << 62)
        engines = {info.client_id: info.engine_nanoseconds for info in infos}
        if not use:
            if not (who := self._who.get(pid)) or not (vram_bytes or any(engines.values())):
                return None
            use = ProcessUse(pid=pid, name=who.stat.name, cgroups=who.cgroups, partition=partition)
        # fdinfo also counts what KFD allocated, so the two are never added.
        sizes = [vram_bytes] * any(info.vram_bytes is not None for info in infos)
        sizes += [] if use.vram_bytes is None else [use.vram_bytes]
        return replace(use, vram_bytes=max(sizes, default=None), engine_nanoseconds=engines)

    def _identify(self, pids: Iterable[int]) -> None:
        """Done here, since a stall in /proc while reading a GPU would be blamed on that GPU."""
        known, self._who = self._who, {}
        for pid in pids:
            stat = self._rocm[pid].stat if pid in self._rocm else read_stat(self._procfs, pid)
            who = known.get(pid)
            if stat and (not who or who.stat != stat or self._now - who.read_at >= CGROUP_SECONDS):
                who = _Who(stat, read_cgroups(self._procfs, pid), self._now)
            if stat and who and who.cgroups:
                self._who[pid] = who


def _drm_nodes(gpu: PciGpu) -> dict[str, int]:
    """The names of the GPU's nodes in /dev/dri, each with its partition."""
    nodes = {f"renderD{node.render_minor}": index for index, node in enumerate(gpu.nodes)}
    return nodes | {name: 0 for name in (gpu.render_node, gpu.card_node) if name}
