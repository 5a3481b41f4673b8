"""The ways in which a GPU leaves the bus and returns, each with what the kernel logs for it."""

from rocm_exporter.simulator import pci
from rocm_exporter.simulator.gpu import SimulatedGpu
from rocm_exporter.simulator.node import SimulatedNode


def remove(node: SimulatedNode, gpu: SimulatedGpu) -> None:
    """As a write to the device's `remove` does."""
    node.log(gpu, f"{node.kernel.device_prefix}finishing device.")
    gpu.on_bus = False
    node.replug(gpu)


def drop(node: SimulatedNode, gpu: SimulatedGpu) -> None:
    """Its link fails in a hot-plug slot, and pciehp removes it."""
    log_slot(node, gpu, "Link Down")
    remove(node, gpu)


def rescan(node: SimulatedNode, gpu: SimulatedGpu) -> None:
    gpu.on_bus = True
    node.replug(gpu)


def log_slot(node: SimulatedNode, gpu: SimulatedGpu, words: str) -> None:
    port = pci.above(gpu.folder, 3 if gpu.card.switch else 1).rpartition("/")[2]
    node.log(None, f"pcieport {port}: pciehp: Slot({gpu.minor}): {words}")
