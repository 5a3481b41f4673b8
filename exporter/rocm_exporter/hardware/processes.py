"""Who uses each GPU: KFD's processes and DRM's clients, joined so that nothing counts twice."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from rocm_exporter.hardware.discovery import PciGpu
from rocm_exporter.hardware.drm_clients import DrmClients, Fdinfo
from rocm_exporter.hardware.kfd_processes import KfdProcess, KfdProcesses
from rocm_exporter.hardware.messages import ProcessUse
from rocm_exporter.hardware.procfs import Stat, in_host_pid_namespace, read_cgroups, read_stat
from rocm_exporter.model import Feature

CGROUP_SECONDS = 10  # a process can be moved, as when Slurm adopts it


class ProcessScanner:
    """`scan` once a sample, which touches no GPU; then `uses` for each, which may hang on it."""

    def __init__(self, sysfs: str, procfs: str) -> None:
        self.features: dict[str, Feature] = {}
        self._procfs = procfs
        self._kfd = KfdProcesses(sysfs, procfs)
        self._drm = DrmClients(procfs)
        self._rocm: dict[int, KfdProcess] = {}
        self._visible_ids: set[int] = set()
        self._unmatched_ids: set[int] = set()
        self._cgroups: dict[tuple[int, int], tuple[tuple[str, ...], float]] = {}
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
            self._rocm, self.features = {}, {"processes": Feature(False, problem)}
            return
        self._cgroups = {key: entry for key, entry in self._cgroups.items() if entry[1] > now}
        self._rocm = self._kfd.scan(now)
        self._visible_ids = set().union(*(p.visible_ids for p in self._rocm.values()))
        known_ids: set[int | None] = set()
        node_owners: dict[str, str] = {}
        for gpu in gpus:
            known_ids |= {node.kfd_id for node in gpu.nodes}
            node_owners |= dict.fromkeys(_drm_nodes(gpu), gpu.address)
        self._unmatched_ids = self._visible_ids - known_ids
        self._drm.scan(now, node_owners, self._rocm)
        self.features = {"processes": Feature(True), "drm_clients": Feature(True)}
        if self._unmatched_ids:
            detail = "KFD's topology is denied, and some of its GPU ids could not be derived"
            self.features["processes"] = Feature(False, detail)
        if not self.sees_all:
            detail = "graphics and video clients of other users need CAP_SYS_PTRACE and root"
            self.features["drm_clients"] = Feature(False, detail)

    def has_queues(self, gpu: PciGpu) -> bool:
        ids = [node.kfd_id for node in gpu.nodes if node.kfd_id]
        return any(process.has_queue(i) for process in self._rocm.values() for i in ids)

    def uses(self, gpu: PciGpu) -> tuple[ProcessUse, ...] | None:
        # An id that matches no GPU may be this one's, unless this one's is read or has matched.
        unsure = any(not n.folder and n.kfd_id not in self._visible_ids for n in gpu.nodes)
        if self._blind or (self._unmatched_ids and unsure):
            return None
        partitioned = len(gpu.nodes) > 1
        uses: dict[tuple[int, int | None], ProcessUse] = {}
        for index, node in enumerate(gpu.nodes):
            partition = index if partitioned else None
            for pid, process in self._rocm.items():
                if use := self._rocm_use(pid, process, node.kfd_id, partition):
                    uses[pid, partition] = use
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

    def _rocm_use(
        self, pid: int, process: KfdProcess, kfd_id: int | None, partition: int | None
    ) -> ProcessUse | None:
        if not kfd_id or kfd_id not in process.visible_ids or not process.stat:
            return None
        vram_bytes, has_queue = process.vram_bytes(kfd_id), process.has_queue(kfd_id)
        if not (vram_bytes or has_queue) or not (cgroups := self._cgroups_of(pid, process.stat)):
            return None
        return ProcessUse(
            pid=pid,
            name=process.stat.name,
            cgroups=cgroups,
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
            stat = read_stat(self._procfs, pid) if vram_bytes or any(engines.values()) else None
            if not stat or not (cgroups := self._cgroups_of(pid, stat)):
                return None
            use = ProcessUse(pid=pid, name=stat.name, cgroups=cgroups, partition=partition)
        # fdinfo also counts what KFD allocated, so the two are never added.
        sizes = [vram_bytes] * any(info.vram_bytes is not None for info in infos)
        sizes += [] if use.vram_bytes is None else [use.vram_bytes]
        return replace(use, vram_bytes=max(sizes, default=None), engine_nanoseconds=engines)

    def _cgroups_of(self, pid: int, stat: Stat) -> tuple[str, ...]:
        key = pid, stat.start_ticks
        if key not in self._cgroups:
            self._cgroups[key] = read_cgroups(self._procfs, pid), self._now + CGROUP_SECONDS
        return self._cgroups[key][0]


def _drm_nodes(gpu: PciGpu) -> dict[str, int]:
    """The names of the GPU's nodes in /dev/dri, each with its partition."""
    nodes = {f"renderD{node.render_minor}": index for index, node in enumerate(gpu.nodes)}
    return nodes | {name: 0 for name in (gpu.render_node, gpu.card_node) if name}
