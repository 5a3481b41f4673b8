"""The nodes that can be simulated."""

from collections.abc import Callable
from dataclasses import replace

from rocm_exporter.simulator import cards
from rocm_exporter.simulator.cards import Card
from rocm_exporter.simulator.gpu import SimulatedGpu

HIVE = 0xD2C9_41E7_0B35_88A1


def boards(card: Card, count: int, partitions: int = 1) -> list[SimulatedGpu]:
    spacing = 240 // count
    minors_each = 8 if card.xccs > 1 else 1
    return [
        SimulatedGpu(
            card=card,
            address=f"0000:{5 + index * spacing:02x}:00.0",
            serial=str(692_412_000_101 + index),
            minor=index * minors_each,
            spare_nodes=minors_each - 1,
            numa_node=index * 2 // count,
            hive=HIVE + index // 8 if card.is_instinct and count > 1 else 0,
            partitions=partitions,
        )
        for index in range(count)
    ]


def _mi250x() -> list[SimulatedGpu]:
    dies = boards(cards.MI250X, 8)
    for first, second in zip(dies[::2], dies[1::2], strict=True):
        second.first_die, second.serial = first, first.serial
    return dies


def _radeon() -> list[SimulatedGpu]:
    return [
        SimulatedGpu(card=cards.RX7900XTX, address="0000:03:00.0", serial="", minor=1),
        SimulatedGpu(card=cards.RADEON_780M, address="0000:c5:00.0", serial="", minor=2),
    ]


PROFILES: dict[str, Callable[[], list[SimulatedGpu]]] = {
    "mi300x": lambda: boards(cards.MI300X, 8),
    "mi300x-cpx": lambda: boards(replace(cards.MI300X, table="1.9"), 8, partitions=8),
    "mi300x-vf": lambda: boards(cards.MI300X_VF, 8),
    "mi300a": lambda: boards(cards.MI300A, 4),
    "mi250x": _mi250x,
    "radeon": _radeon,
}
