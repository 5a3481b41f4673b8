"""The faults that the simulator can inject, each as the driver would show it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from rocm_exporter.simulator.amdgpu import ecc_file, has_aca_files, hwmon_folder
from rocm_exporter.simulator.gpu import Firmware, SimulatedGpu
from rocm_exporter.simulator.kfd import KFD
from rocm_exporter.simulator.node import SimulatedNode
from rocm_exporter.simulator.tenants import slurm_job
from rocm_exporter.simulator.workloads import Workload, steady

# `with FAULTS[name](node, gpu):` has the fault for the length of the block, then repairs it.
FaultInjector = Callable[[SimulatedNode, SimulatedGpu], AbstractContextManager[None]]
FAULTS: dict[str, FaultInjector] = {}
EDGE, HOTSPOT = 1, 2  # hwmon's channels


class NotOnThisGpuError(Exception):
    """The GPU lacks the part that would fail."""


def fault(steps: Callable[[SimulatedNode, SimulatedGpu], Iterator[None]]) -> FaultInjector:
    FAULTS[steps.__name__] = injected = contextmanager(steps)
    return injected


def _needs(part: object, name: str) -> None:
    if not part:
        raise NotOnThisGpuError(f"this profile's GPU has no {name}")


def _changed(node: SimulatedNode, gpu: SimulatedGpu, **changes: object) -> Iterator[None]:
    before = {name: getattr(gpu, name) for name in changes}
    vars(gpu).update(changes)
    node.step(0)
    yield
    vars(gpu).update(before)
    node.step(0)


def _replugged(node: SimulatedNode, gpu: SimulatedGpu, **changes: object) -> Iterator[None]:
    vars(gpu).update(changes)
    node.replug(gpu)
    yield
    gpu.on_bus, gpu.driver = True, "amdgpu"
    node.replug(gpu)


def _hung(node: SimulatedNode, *files: str) -> Iterator[None]:
    for file in files:
        node.tree.hang(file)
    yield
    for file in files:
        node.tree.release(file)


def _limits(gpu: SimulatedGpu) -> tuple[int, int]:
    """The hotspot's critical and emergency temperatures."""
    _needs(HOTSPOT in gpu.card.sensors, "temperature limit")
    return gpu.card.sensors[HOTSPOT][1:]


def _ecc_error(node: SimulatedNode, gpu: SimulatedGpu, key: str, kind: str) -> Iterator[None]:
    _needs(gpu.card.has_ecc, "ECC")
    gpu.ecc["umc", key] += 1
    node.step(0)
    total = gpu.ecc["umc", key]
    if gpu.card.is_virtual_function:  # it logs the increase, in the words of a total
        node.log(gpu, f"1 {kind} hardware errors detected in umc block")
    elif gpu.card.xccs > 1:
        die = "{1}socket: 0, die: 0,"
        node.log(gpu, f"{die} 1 new {kind} hardware errors detected in umc block")
        node.log(gpu, f"{die} {total} {kind} hardware errors detected in total in umc block")
    else:
        node.log(gpu, f"{total} {kind} hardware errors detected in umc block")
    yield
    node.replug(gpu)  # only a driver reload zeroes the counts


def _hive(node: SimulatedNode, gpu: SimulatedGpu) -> list[SimulatedGpu]:
    return [peer for peer in node.gpus if gpu.hive and peer.hive == gpu.hive] or [gpu]


def _log_as(node: SimulatedNode, gpu: SimulatedGpu, old_prefix: str, message: str) -> None:
    """An old kernel prints some lines with another prefix, which has no address."""
    if node.kernel.names_gpu_always:
        node.log(gpu, message)
    else:
        node.log(None, old_prefix + message)


def _process_words(node: SimulatedNode, gpu: SimulatedGpu) -> list[str]:
    own = [work for work in node.workloads if work.gpu is gpu]
    return [node.kernel.process.format(work.name, work.pid) for work in own[:1]]


@fault
def ecc_uncorrectable(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    yield from _ecc_error(node, gpu, "ue", "uncorrectable")


@fault
def ecc_deferred(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    yield from _ecc_error(node, gpu, "de", "deferred")


@fault
def poison_consumed(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    """Work reads corrupt memory. Only the aca_ files count that; elsewhere just the log tells."""
    _needs(gpu.card.has_ecc, "ECC")
    gpu.ecc["umc", "de"] += 1
    gpu.ecc["gfx", "de"] += 1
    node.step(0)
    if gpu.card.is_virtual_function:  # the host does the rest
        node.log(gpu, node.kernel.poison_consumed[0])
    else:
        for words in (node.kernel.poison_created, *node.kernel.poison_consumed):
            node.log(gpu, words)
    yield
    node.replug(gpu)


@fault
def ecc_correctable_rate(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    _needs(gpu.card.has_ecc, "ECC")
    gpu.ecc["umc", "ce"] += 150
    node.step(0)
    node.log(gpu, "socket: 0, die: 0, 150 new correctable hardware errors detected in umc block")
    yield from _changed(node, gpu, correctable_per_second=2)


@fault
def hardware_error(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    if has_aca_files(gpu):
        node.log(gpu, "{1} Uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!")
    else:
        node.log(gpu, "uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!")
    for peer in _hive(node, gpu):
        node.log(peer, "{1}[Hardware Error]: Accelerator Check Architecture events logged")
    yield


@fault
def pages_pending(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    _needs(gpu.card.has_ecc, "ECC")
    yield from _changed(node, gpu, bad_pages="RRP")


@fault
def pages_retired(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    _needs(gpu.card.has_ecc, "ECC")
    yield from _changed(node, gpu, bad_pages="R" * 200)


@fault
def bad_page_limit(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    node.log(gpu, "Saved bad pages 176 reaches threshold value 128")
    yield


@fault
def temperature_high(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    yield from _changed(node, gpu, hotspot_override=_limits(gpu)[0] + 1)


@fault
def temperature_critical(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    yield from _changed(node, gpu, hotspot_override=_limits(gpu)[1] - 1)


@fault
def thermal_throttling(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    nearly_critical = _limits(gpu)[0] - 2
    yield from _changed(node, gpu, throttled={"socket_thm": 1.0}, hotspot_override=nearly_critical)


@fault
def clock_stuck(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    """It shows only under load, so a job comes with it, and goes on after the repair."""
    _needs(gpu.card.is_instinct, "clock that is known to stick")
    for partition in range(gpu.partitions):
        node.start(Workload(gpu=gpu, partition=partition, cgroup=slurm_job(2), demand=steady(1)))
    yield from _changed(node, gpu, slow_xccs=dict.fromkeys(range(gpu.card.xccs), 59))


@fault
def pcie_width(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    yield from _changed(node, gpu, pcie_lanes=4)


@fault
def pcie_replays(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    yield from _changed(node, gpu, replays_per_second=400)


@fault
def pcie_error(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    node.log(None, f"amdgpu {gpu.address}: {node.kernel.pci_report}")
    node.log(None, node.kernel.pci_error.format(address=gpu.address))
    gpu.aer[0, "nonfatal"] += 1
    yield


@fault
def xgmi_link_down(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    has_status = gpu.table in ("1.7", "1.8", "1.9") and not gpu.card.is_virtual_function
    _needs(gpu.hive and has_status, "XGMI link status")
    yield from _changed(node, gpu, xgmi_links_down={3})


@fault
def page_fault(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    node.log(gpu, "[gfxhub0] no-retry page fault (src_id:0 ring:24 vmid:3 pasid:32769)")
    for words in _process_words(node, gpu):
        node.log(gpu, words)
    node.log(gpu, "  in page starting at address 0x00007f3a52c00000 from IH client 0x1b (UTCL2)")
    yield


@fault
def ring_timeout(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    timeout = "ring comp_1.0.0 timeout, signaled seq=5210, emitted seq=5212"
    for words in (timeout, *_process_words(node, gpu)):
        _log_as(node, gpu, "[drm:amdgpu_job_timedout [amdgpu]] *ERROR* ", words)
    yield


@fault
def queue_hang(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    _log_as(node, gpu, "amdgpu: ", "qcm fence wait loop timeout expired")
    yield


@fault
def reset(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    """The whole hive is down for the length of the block."""
    node.log(gpu, node.kernel.reset_begin)
    for peer in _hive(node, gpu):
        peer.firmware, peer.ras_ready = Firmware.IN_RESET, False
    node.step(0)
    yield
    for peer in _hive(node, gpu):
        peer.firmware, peer.ras_ready = Firmware.ANSWERS, True
        peer.restart_accumulators()
    node.step(0)
    for peer in _hive(node, gpu):
        node.log(peer, "GPU reset succeeded, trying to resume")
        node.log(peer, "GPU reset(1) succeeded!")


@fault
def reset_failed(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    node.log(gpu, node.kernel.reset_begin)
    node.log(gpu, node.kernel.reset_failed)
    node.log(gpu, "GPU reset end with ret = -62")
    yield from _changed(node, gpu, firmware=Firmware.TIMES_OUT)
    node.replug(gpu)


@fault
def firmware_unresponsive(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    node.log(gpu, "Failed to export SMU metrics table!")
    yield from _changed(node, gpu, firmware=Firmware.TIMES_OUT)


@fault
def firmware_frozen(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    _needs(gpu.card.is_instinct, "firmware timestamp")
    yield from _changed(node, gpu, table_frozen=True)


@fault
def unresponsive(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    channel = HOTSPOT if HOTSPOT in gpu.card.sensors else EDGE
    table, sensor = f"{gpu.folder}/gpu_metrics", f"{hwmon_folder(gpu)}/temp{channel}_input"
    yield from _hung(node, table, sensor)


@fault
def ecc_hang(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    _needs(gpu.card.has_ecc, "ECC")
    file = f"{gpu.folder}/{ecc_file(gpu, 'umc')}"
    for _ in _hung(node, file):
        node.log(gpu, "{1}[Hardware Error]: Accelerator Check Architecture events logged")
        yield


@fault
def occupancy_hang(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    own = [work for work in node.workloads if work.gpu is gpu and work.kind == "compute"]
    _needs(own and gpu.card.is_instinct, "process with CU occupancy")
    kfd_id = node.kfd_ids[gpu, own[0].partition]
    # Occupancy is read only where tenants share a GPU.
    neighbour = node.start(
        Workload(gpu=gpu, partition=own[0].partition, cgroup=slurm_job(1), demand=steady(0.1))
    )
    node.step(0)
    yield from _hung(node, f"{KFD}/proc/{own[0].pid}/stats_{kfd_id}/cu_occupancy")
    node.stop(neighbour.pid)


@fault
def lost(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    node.log(gpu, "device lost from bus!")
    yield from _replugged(node, gpu, on_bus=False)


@fault
def gpus_missing(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    """Gone with nothing in the log, as when it never came up at boot."""
    yield from _replugged(node, gpu, on_bus=False)


@fault
def unbound(node: SimulatedNode, gpu: SimulatedGpu) -> Iterator[None]:
    yield from _replugged(node, gpu, driver=None)
