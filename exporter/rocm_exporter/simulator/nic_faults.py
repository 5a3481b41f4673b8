"""The faults that the simulator can give a NIC."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from rocm_exporter.simulator.nics import SimulatedNic
from rocm_exporter.simulator.node import SimulatedNode


@contextmanager
def _down(node: SimulatedNode, nic: SimulatedNic) -> Iterator[None]:
    nic.set_link(up=False)
    node.step(0)
    yield
    nic.set_link(up=True)
    node.step(0)


@contextmanager
def _slow(node: SimulatedNode, nic: SimulatedNic) -> Iterator[None]:
    """It loses its link, and trains again at half its speed."""
    nic.counts["link_downs"] += 1
    nic.gigabits = nic.card.gigabits // 2
    node.step(0)
    yield
    nic.gigabits = None
    node.step(0)


@contextmanager
def _flapping(node: SimulatedNode, nic: SimulatedNic) -> Iterator[None]:
    """Each outage is over before a sample sees it."""
    yield from _rising(nic, link_downs=1 / 6)


@contextmanager
def _errors(node: SimulatedNode, nic: SimulatedNic) -> Iterator[None]:
    yield from _rising(nic, symbol_errors=12, crc_errors=10, fec_failures=11)


def _rising(nic: SimulatedNic, **per_second: float) -> Iterator[None]:
    nic.per_second |= per_second
    yield
    for name in per_second:
        del nic.per_second[name]


# `with NIC_FAULTS[name](node, nic):` has the fault for the length of the block, then repairs it.
NIC_FAULTS: dict[str, Callable[[SimulatedNode, SimulatedNic], AbstractContextManager[None]]] = {
    "nic_down": _down,
    "nic_flapping": _flapping,
    "nic_slow": _slow,
    "nic_errors": _errors,
}
