"""The faults that the simulator can inject, each as the driver would show it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from rocm_exporter.simulator.amdgpu import device_folder, hwmon_folder
from rocm_exporter.simulator.gpu import SimulatedGpu
from rocm_exporter.simulator.kfd import KFD
from rocm_exporter.simulator.node import Node

# `with FAULTS[name](node, gpu):` has the fault for the length of the block, then repairs it.
Fault = Callable[[Node, SimulatedGpu], AbstractContextManager[None]]
FAULTS: dict[str, Fault] = {}


class NotOnThisGpuError(Exception):
    """The GPU lacks the part that would fail."""


def fault(steps: Callable[[Node, SimulatedGpu], Iterator[None]]) -> Fault:
    FAULTS[steps.__name__] = injected = contextmanager(steps)
    return injected


def _needs(part: object, name: str) -> None:
    if not part:
        raise NotOnThisGpuError(f"this profile's GPU has no {name}")


def _changed(node: Node, gpu: SimulatedGpu, **changes: object) -> Iterator[None]:
    before = {name: getattr(gpu, name) for name in changes}
    vars(gpu).update(changes)
    node.step(0)
    yield
    vars(gpu).update(before)
    node.step(0)


def _replugged(node: Node, gpu: SimulatedGpu, **changes: object) -> Iterator[None]:
    vars(gpu).update(changes)
    node.replug(gpu)
    yield
    gpu.on_bus, gpu.driver = True, "amdgpu"
    node.replug(gpu)


def _hung(node: Node, *files: str) -> Iterator[None]:
    for file in files:
        node.tree.hang(file)
    yield
    for file in files:
        node.tree.release(file)


def _ecc_error(node: Node, gpu: SimulatedGpu, key: str, kind: str) -> Iterator[None]:
    _needs(gpu.card.ras_file, "ECC")
    gpu.ecc["umc", key] += 1
    node.step(0)
    if gpu.card.xccs > 1:
        node.log(gpu, f"{{1}}socket: 0, die: 0, 1 new {kind} hardware errors detected in umc block")
        total = f"{gpu.ecc['umc', key]} {kind} hardware errors detected in total in umc block"
        node.log(gpu, f"{{1}}socket: 0, die: 0, {total}")
    else:
        node.log(gpu, f"{gpu.ecc['umc', key]} {kind} hardware errors detected in umc block")
    yield
    node.replug(gpu)  # only a driver reload zeroes the counts


def _hive(node: Node, gpu: SimulatedGpu) -> list[SimulatedGpu]:
    return [peer for peer in node.gpus if gpu.hive and peer.hive == gpu.hive] or [gpu]


def _name_a_process(node: Node, gpu: SimulatedGpu) -> None:
    for work in [work for work in node.workloads if work.gpu is gpu][:1]:
        node.log(gpu, f" Process {work.name} pid {work.pid} thread {work.name} pid {work.pid}")


@fault
def ecc_uncorrectable(node: Node, gpu: SimulatedGpu) -> Iterator[None]:
    yield from _ecc_error(node, gpu, "ue", "uncorrectable")


@fault
def ecc_deferred(node: Node, gpu: SimulatedGpu) -> Iterator[None]:
    yield from _ecc_error(node, gpu, "de", "deferred")


@fault
def ecc_correctable_rate(node: Node, gpu: SimulatedGpu) -> Iterator[None]:
    _needs(gpu.card.ras_file, "ECC")
    gpu.ecc["umc", "ce"] += 150
    node.step(0)
    node.log(gpu, "socket: 0, die: 0, 150 new correctable hardware errors detected in umc block")
    yield from _changed(node, gpu, correctable_per_second=2)


@fault
def hardware_error(node: Node, gpu: SimulatedGpu) -> Iterator[None]:
    node.log(gpu, "{1}uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!")
    for peer in _hive(node, gpu):
        node.log(peer, "{1}[Hardware Error]: Accelerator Check Architecture events logged")
    yield


@fault
def pages_pending(node: Node, gpu: SimulatedGpu) -> Iterator[None]:
    _needs(gpu.card.ras_file, "ECC")
    yield from _changed(node, gpu, bad_pages="RRP")


@fault
def pages_retired(node: Node, gpu: SimulatedGpu) -> Iterator[None]:
    _needs(gpu.card.ras_file, "ECC")
    yield from _changed(node, gpu, bad_pages="R" * 200)


@fault
def bad_page_limit(node: Node, gpu: SimulatedGpu) -> Iterator[None]:
    node.log(gpu, "Saved bad pages 176 reaches threshold value 128")
    yield


@fault
def temperature_high(node: Node, gpu: SimulatedGpu) -> Iterator[None]:
    yield from _changed(node, gpu, hotspot_override=gpu.card.sensors[2][1] + 1)


@fault
def temperature_critical(node: Node, gpu: SimulatedGpu) -> Iterator[None]:
    yield from _changed(node, gpu, hotspot_override=gpu.card.sensors[2][2] - 1)


@fault
def thermal_throttling(node: Node, gpu: SimulatedGpu) -> Iterator[None]:
    nearly_critical = gpu.card.sensors[2][1] - 2
    yield from _changed(node, gpu, thermally_throttled=True, hotspot_override=nearly_critical)


@fault
def pcie_width(node: Node, gpu: SimulatedGpu) -> Iterator[None]:
    yield from _changed(node, gpu, pcie_lanes=4)


@fault
def pcie_replays(node: Node, gpu: SimulatedGpu) -> Iterator[None]:
    yield from _changed(node, gpu, replays_per_second=400)


@fault
def xgmi_link_down(node: Node, gpu: SimulatedGpu) -> Iterator[None]:
    _needs(gpu.hive and gpu.card.xccs > 1, "XGMI link status")
    yield from _changed(node, gpu, xgmi_links_down={3})


@fault
def page_fault(node: Node, gpu: SimulatedGpu) -> Iterator[None]:
    node.log(gpu, "[gfxhub0] no-retry page fault (src_id:0 ring:24 vmid:3 pasid:32769)")
    _name_a_process(node, gpu)
    node.log(gpu, "  in page starting at address 0x00007f3a52c00000 from IH client 0x1b (UTCL2)")
    yield


@fault
def ring_timeout(node: Node, gpu: SimulatedGpu) -> Iterator[None]:
    node.log(gpu, "ring comp_1.0.0 timeout, signaled seq=5210, emitted seq=5212")
    _name_a_process(node, gpu)
    yield


@fault
def queue_hang(node: Node, gpu: SimulatedGpu) -> Iterator[None]:
    node.log(gpu, "qcm fence wait loop timeout expired")
    yield


@fault
def reset(node: Node, gpu: SimulatedGpu) -> Iterator[None]:
    """The whole hive is down for the length of the block."""
    node.log(gpu, "GPU reset begin!")
    for peer in _hive(node, gpu):
        peer.firmware_answers = peer.ras_ready = False
    node.step(0)
    yield
    for peer in _hive(node, gpu):
        peer.firmware_answers = peer.ras_ready = True
        peer.restart_accumulators()
    node.step(0)
    for peer in _hive(node, gpu):
        node.log(peer, "GPU reset succeeded, trying to resume")
        node.log(peer, "GPU reset(1) succeeded!")


@fault
def reset_failed(node: Node, gpu: SimulatedGpu) -> Iterator[None]:
    node.log(gpu, "GPU reset begin!")
    node.log(gpu, "GPU reset(1) failed with error -62")
    node.log(gpu, "GPU reset end with ret = -62")
    yield from _changed(node, gpu, firmware_answers=False)
    node.replug(gpu)


@fault
def firmware_unresponsive(node: Node, gpu: SimulatedGpu) -> Iterator[None]:
    node.log(gpu, "Failed to export SMU metrics table!")
    yield from _changed(node, gpu, firmware_answers=False)


@fault
def firmware_frozen(node: Node, gpu: SimulatedGpu) -> Iterator[None]:
    _needs(gpu.card.is_instinct, "firmware timestamp")
    yield from _changed(node, gpu, table_frozen=True)


@fault
def unresponsive(node: Node, gpu: SimulatedGpu) -> Iterator[None]:
    table, hotspot = f"{device_folder(gpu.address)}/gpu_metrics", f"{hwmon_folder(gpu)}/temp2_input"
    yield from _hung(node, table, hotspot)


@fault
def ecc_hang(node: Node, gpu: SimulatedGpu) -> Iterator[None]:
    _needs(gpu.card.ras_file, "ECC")
    file = f"{device_folder(gpu.address)}/ras/{gpu.card.ras_file}".format("umc")
    for _ in _hung(node, file):
        node.log(gpu, "{1}[Hardware Error]: Accelerator Check Architecture events logged")
        yield


@fault
def occupancy_hang(node: Node, gpu: SimulatedGpu) -> Iterator[None]:
    own = [work for work in node.workloads if work.gpu is gpu and work.kind == "compute"]
    _needs(own and gpu.card.is_instinct, "process with CU occupancy")
    kfd_id = node.kfd_ids[gpu, own[0].partition]
    yield from _hung(node, f"{KFD}/proc/{own[0].pid}/stats_{kfd_id}/cu_occupancy")


@fault
def lost(node: Node, gpu: SimulatedGpu) -> Iterator[None]:
    node.log(gpu, "device lost from bus!")
    yield from _replugged(node, gpu, on_bus=False)


@fault
def gpus_missing(node: Node, gpu: SimulatedGpu) -> Iterator[None]:
    """Gone with nothing in the log, as when it never came up at boot."""
    yield from _replugged(node, gpu, on_bus=False)


@fault
def unbound(node: Node, gpu: SimulatedGpu) -> Iterator[None]:
    yield from _replugged(node, gpu, driver=None)
