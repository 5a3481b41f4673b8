from collections import Counter

import pytest

from rocm_exporter.simulator.profiles import PROFILES
from rocm_exporter_backendai.placement import together
from tests.plugin.nodes import slots_of


@pytest.mark.parametrize(
    ("free", "count", "taken"),
    [
        ([8, 8, 8, 8], 4, [4, 0, 0, 0]),
        ([8, 3, 8, 5], 4, [0, 0, 0, 4]),  # the tightest fit, which leaves whole boards
        ([8, 1, 8, 5], 1, [0, 1, 0, 0]),
        ([8, 1, 6, 5], 10, [0, 0, 6, 4]),  # the first two boards share a NUMA node
        ([8, 1, 2, 5], 10, [8, 0, 2, 0]),
        ([1, 1, 0, 1], 5, [1, 1, 0, 1]),
        ([8, 8, 8, 8], 0, [0, 0, 0, 0]),
    ],
)
def test_partitions_are_kept_together(make_node, free, count, taken):
    node = make_node(PROFILES["mi300x-cpx"]()[::2])
    room = {gpu.serial: partitions for gpu, partitions in zip(node.gpus, free, strict=True)}
    devices = slots_of(node, by_partition=True).devices.values()
    chosen = together([d for d in devices if d.partition < room[d.board.id]], count)
    by_board = Counter(device.board.id for device in chosen)
    assert [by_board[gpu.serial] for gpu in node.gpus] == taken
    assert len({device.id for device in chosen}) == len(chosen)
