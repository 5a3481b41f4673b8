"""Who uses one GPU: KFD's processes and DRM's clients, joined so that nothing counts twice."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from rocm_exporter.hardware import progress
from rocm_exporter.hardware.discovery import PciGpu
from rocm_exporter.hardware.driver import Driver
from rocm_exporter.hardware.drm_clients import Fdinfo, OpenFile
from rocm_exporter.hardware.hidden_clients import HIDDEN_CLIENT, HiddenClientDetector
from rocm_exporter.hardware.messages import ProcessUse, RawGpu, ReadRequest, Telemetry
from rocm_exporter.hardware.process_scan import ProcessIdentity, ProcessScan
from rocm_exporter.hardware.process_timing import BACKSTOP_SECONDS, is_due
from rocm_exporter.tenants.cgroups import tenant_of

MAX_BYTES = 1 << 62  # what the worker can send

PidAndPartition = tuple[int, int | None]  # PID and partition
CuOccupancy = dict[PidAndPartition, int | None]


class UserReader:
    """Reads what each process of a scan has on one GPU, and knows when to look at them all."""

    def __init__(self, gpu: PciGpu, driver: Driver, mark: progress.GpuMark) -> None:
        self._gpu, self._driver, self._mark = gpu, driver, mark
        is_partitioned = len(gpu.nodes) > 1
        self._units = {
            index if is_partitioned else None: node.kfd_id for index, node in enumerate(gpu.nodes)
        }
        self._partitions = gpu.drm_nodes() if is_partitioned else None
        self._unaccounted: int | None = None  # VRAM that no known process held at the last sweep
        self._swept_at = -math.inf
        self._gtt_used: int | None = None  # at the last read
        self._hidden_clients = HiddenClientDetector()

    def occupancy(
        self, scan: ProcessScan, telemetry: Telemetry, request: ReadRequest
    ) -> CuOccupancy:
        """Each read takes the driver's locks and reads registers, so it is made only where a
        load is to be divided: among containers or among processes, as the request says."""
        occupancy = CuOccupancy()
        loads = telemetry.partition_utilization
        for partition, kfd_id in self._units.items():
            pids = [pid for pid in scan.queue_holders.get(kfd_id, ()) if pid in scan.identities]
            if not kfd_id or len(pids) < 2:
                continue
            self._mark(progress.OCCUPANCY)
            if not _must_divide(scan, pids, request):
                continue
            is_idle = 0 in (telemetry.sensors.utilization_ratio, loads.get(partition or 0))
            for pid in pids:
                occupancy[pid, partition] = 0 if is_idle else scan.rocm[pid].occupancy(kfd_id)
        return occupancy

    def has_waves(self, scan: ProcessScan, partition: int | None) -> bool:
        """Whether work is running at this instant. It reads registers, as `occupancy` does."""
        if not (kfd_id := self._units.get(partition)):
            return False
        self._mark(progress.OCCUPANCY)
        holders = scan.queue_holders.get(kfd_id, ())
        return any(scan.rocm[pid].occupancy(kfd_id) for pid in holders)

    def read(
        self, scan: ProcessScan, raw: RawGpu, occupancy: CuOccupancy, request: ReadRequest
    ) -> tuple[ProcessUse, ...] | None:
        if self._gpu.address in scan.unknown_gpus:
            return None
        self._mark(progress.PROCESS_MEMORY)
        is_apu, before = raw.device.info.apu, (self._unaccounted, self._gtt_used)
        uses = self._rocm_uses(scan, raw, occupancy)
        self._gtt_used = raw.memory.gtt_used_bytes
        # A client is of interest only once it has memory, and the GPU's totals show that.
        if is_apu or None in before or before != (self._unaccounted, self._gtt_used):
            scan.drm.expect_new_client()
        if is_apu and not self._driver.counts_apu_memory_rightly:
            uses = {place: replace(use, vram_bytes=None) for place, use in uses.items()}
        if not request.allows(progress.FDINFO, self._gpu.address):
            return tuple((uses | self._unread_clients(scan, uses.values())).values())
        self._mark(progress.FDINFO)
        self._add_clients(scan, uses, is_apu=is_apu)
        may_hide = request.command_ancestor and not scan.sees_all and _has_graphics(raw)
        if may_hide and self._hidden_clients.suspects_one(raw, uses.values()):
            return *uses.values(), HIDDEN_CLIENT
        return tuple(uses.values())

    def _rocm_uses(
        self, scan: ProcessScan, raw: RawGpu, occupancy: CuOccupancy
    ) -> dict[PidAndPartition, ProcessUse]:
        uses: dict[PidAndPartition, ProcessUse] = {}
        vram_used = raw.memory.used_bytes

        def add(pids_of: Callable[[int | None], Iterable[int]]) -> int | None:
            """Returns the VRAM that no ROCm process is known to hold."""
            for partition, kfd_id in self._units.items():
                for pid in pids_of(kfd_id):
                    place = pid, partition
                    if use := self._rocm_use(scan, place, kfd_id, occupancy.get(place)):
                        uses[place] = use
            held = sum([use.vram_bytes or 0 for use in uses.values()])
            return None if vram_used is None else vram_used - held

        # A process has files for every GPU that it can see, and most say 0. Those are read again
        # only when someone whom we do not know of has allocated or freed memory.
        unaccounted = add(lambda kfd_id: scan.likely.get(kfd_id, ()))
        has_changed = unaccounted is None or unaccounted != self._unaccounted
        if has_changed or is_due(BACKSTOP_SECONDS, self._swept_at, scan.taken_at):
            self._unaccounted = add(lambda kfd_id: scan.rocm.keys() - scan.likely.get(kfd_id, ()))
            self._swept_at = scan.taken_at
        return uses

    def _rocm_use(
        self, scan: ProcessScan, place: PidAndPartition, kfd_id: int | None, occupancy: int | None
    ) -> ProcessUse | None:
        pid, _ = place
        process, identity = scan.rocm[pid], scan.identities.get(pid)
        if not kfd_id or kfd_id not in process.visible_ids or not identity:
            return None
        vram_bytes, has_queue = process.vram_bytes(kfd_id), kfd_id in process.queued_ids
        if not has_queue and kfd_id not in process.holding_ids:
            return None
        return replace(
            _use_of(identity, place),
            uid=identity.uid,
            vram_bytes=vram_bytes,
            evicted_milliseconds=process.evicted_milliseconds(kfd_id),
            has_queue=has_queue,
            occupancy=occupancy,
        )

    def _add_clients(
        self, scan: ProcessScan, uses: dict[PidAndPartition, ProcessUse], *, is_apu: bool
    ) -> None:
        """Of a ROCm process on a card with its own memory, fdinfo adds only the GTT."""
        compute_only = scan.rocm.keys() - {pid for pid, _ in uses} if is_apu else scan.rocm
        drawing: dict[PidAndPartition, list[Fdinfo]] = defaultdict(list)
        gtt_bytes: dict[PidAndPartition, int] = defaultdict(int)
        for file, info in scan.drm.clients(self._gpu.address, scan.taken_at, compute_only):
            place = self._place_of(file)
            if info.engine_nanoseconds or file.pid not in compute_only:
                drawing[place].append(info)
            if info.gtt_bytes is not None:
                gtt_bytes[place] += info.gtt_bytes
        for place, infos in drawing.items():
            if use := uses.get(place) or _new_use(scan, place, infos):
                uses[place] = _with_clients(use, infos, is_apu=is_apu)
        for place, size in gtt_bytes.items():
            if place in uses:
                uses[place] = replace(uses[place], gtt_bytes=min(size, MAX_BYTES))
        if drawing:  # a new client may take just the memory that one of these frees
            scan.drm.expect_new_client()

    def _unread_clients(
        self, scan: ProcessScan, rocm_uses: Iterable[ProcessUse]
    ) -> dict[PidAndPartition, ProcessUse]:
        """Those of other cgroups that have the GPU open: any of its load may be theirs."""
        known = {use.cgroups for use in rocm_uses}
        unread = {}
        for file in scan.drm.open_files(self._gpu.address):
            identity = scan.identities.get(file.pid)
            if identity and file.pid not in scan.rocm and identity.cgroups not in known:
                pid, partition = place = self._place_of(file)
                use = ProcessUse(pid=pid, name=identity.stat.name, cgroups=identity.cgroups)
                unread[place] = replace(use, partition=partition, is_unread=True)
        return unread

    def _place_of(self, file: OpenFile) -> PidAndPartition:
        return file.pid, None if self._partitions is None else self._partitions.get(file.node, 0)


def _has_graphics(raw: RawGpu) -> bool:
    return "Instinct" not in (raw.device.info.model or "")


def _must_divide(scan: ProcessScan, pids: list[int], request: ReadRequest) -> bool:
    if request.occupancy == "off":
        return False
    all_cgroups = {scan.identities[pid].cgroups for pid in pids}
    owners = {tenant_of(cgroups, request.cgroup_patterns).id for cgroups in all_cgroups}
    return request.occupancy == "processes" or len(owners) > 1


def _new_use(scan: ProcessScan, place: PidAndPartition, infos: list[Fdinfo]) -> ProcessUse | None:
    identity = scan.identities.get(place[0])
    if not identity or not any(info.vram_bytes or info.engine_nanoseconds for info in infos):
        return None
    return _use_of(identity, place)


def _use_of(identity: ProcessIdentity, place: PidAndPartition) -> ProcessUse:
    pid, partition = place
    return ProcessUse(
        pid=pid,
        name=identity.stat.name,
        cgroups=identity.cgroups,
        started_at=identity.started_at,
        partition=partition,
    )


def _with_clients(use: ProcessUse, infos: list[Fdinfo], *, is_apu: bool) -> ProcessUse:
    sizes = [info.vram_bytes for info in infos]
    if is_apu:  # it has little VRAM or none, and keeps a model in GTT
        sizes += [info.gtt_bytes for info in infos]
    known = [size for size in sizes if size is not None]
    vram_bytes = use.vram_bytes
    if known:  # fdinfo also counts what KFD allocated, so the two are never added
        vram_bytes = max(min(sum(known), MAX_BYTES), vram_bytes or 0)
    engines = {info.client_id: info.engine_nanoseconds for info in infos}
    return replace(use, vram_bytes=vram_bytes, engine_nanoseconds=engines)
