"""A store that comes up on another machine misses no board, and a node that lost some does."""

import pytest

from rocm_exporter.simulator import cards
from rocm_exporter.simulator.profiles import boards
from tests.support.remembered import findings, history, inflict, reasons, rebuild, states

GONE = {"on_bus": False}


def set_machine(bench, uuid):
    bench.node.tree.write("sys/class/dmi/id", {"product_uuid": uuid})


def other_boards(**changes):
    return {
        f"gpu{n}": {"address": f"0000:e{n}:00.0", "serial": f"77{n}", **changes} for n in range(3)
    }


def condemn(bench):
    for _ in range(2):
        inflict(bench, "reset_failed")
        bench.node.log(bench.gpu, "GPU reset(1) succeeded!")
        rebuild(bench, gpu0={"firmware": bench.node.gpus[1].firmware})
    assert reasons(bench.snapshot) == ["recurring"]


@pytest.fixture
def known(bench):
    set_machine(bench, "first")
    rebuild(bench)
    return bench


@pytest.mark.parametrize("rocm", [None, "amdsmi"])
def test_a_vm_on_another_host_has_its_new_boards_and_the_old_ones_history(with_store, rocm):
    bench = with_store(rocm=rocm)
    first = {
        f"gpu{n}": {"address": gpu.address, "serial": gpu.serial}
        for n, gpu in enumerate(bench.node.gpus)
    }
    condemn(bench)
    assert states(rebuild(bench, **other_boards())) == ["healthy"] * 3
    assert [gpu.info.index for gpu in bench.snapshot.gpus] == [0, 1, 2]
    assert "lost" not in {entry.name for entry in findings(bench)}
    assert "recurring" in {entry.name for entry in findings(bench, first["gpu0"]["serial"])}
    assert states(rebuild(bench, **first)) == ["unhealthy", "healthy", "healthy"]


def test_also_if_the_boards_come_one_at_a_time_and_the_exporter_restarts(bench):
    rebuild(bench, **other_boards(on_bus=False))
    for gpu in bench.node.gpus:
        gpu.on_bus = True
        bench.node.replug(gpu)
        bench.sample()
        bench.restart_exporter()
    assert states(bench.sample()) == ["healthy"] * 3


def test_a_host_with_a_board_too_few_shows_it(known):
    found = states(rebuild(known, **other_boards() | {"gpu2": GONE}))
    assert sorted(found) == ["healthy", "healthy", "unhealthy"]


@pytest.mark.parametrize("count", [0, 1])
@pytest.mark.parametrize("driver", ["amdgpu", None])
def test_a_clone_may_have_fewer_boards_in_the_same_slots(known, count, driver):
    set_machine(known, "second")
    own = {"serial": "777", "driver": driver} if count else GONE
    rebuild(known, gpu0=own, gpu1=GONE, gpu2=GONE)
    known.gpu.driver = "amdgpu"
    known.node.replug(known.gpu)
    assert states(known.sample()) == ["healthy"] * count
    assert states(rebuild(known)) == ["healthy"] * count
    assert not findings(known) and len(history(known).gpus) == 3 + count


@pytest.mark.parametrize("is_clone", [False, True])
def test_virtual_functions_do_not_inherit_another_machines_faults(with_store, is_clone):
    gpus = boards(cards.MI300X_VF, 3)
    for gpu in gpus:
        gpu.serial = ""
    bench = with_store(gpus)
    set_machine(bench, "first")
    condemn(bench)
    set_machine(bench, "second" if is_clone else "first")
    changes = {} if is_clone else other_boards(serial="")
    assert states(rebuild(bench, **changes)) == ["healthy"] * 3


def test_a_node_that_loses_every_board_is_no_other_machine(known):
    assert states(rebuild(known, gpu0=GONE, gpu1=GONE, gpu2=GONE)) == ["unhealthy"] * 3


def test_nor_is_one_whose_boards_are_all_replaced_and_one_does_not_come_up(known):
    rebuild(known, gpu0={"serial": "770"}, gpu1=GONE, gpu2={"serial": "772"})
    assert states(known.snapshot) == ["healthy", "unhealthy", "healthy"]


def test_nor_one_with_a_new_mainboard(known):
    set_machine(known, "second")
    for _ in range(2):
        assert states(rebuild(known, gpu1=GONE)) == ["healthy", "unhealthy", "healthy"]


def test_a_gpu_with_no_driver_does_not_leave_it_open_for_good(known):
    set_machine(known, "second")
    rebuild(known, gpu1=GONE, gpu2={"driver": None})
    snapshot = known.sample(600)
    assert [reasons(snapshot, n) for n in range(3)] == [[], ["lost"], ["unbound"]]


def test_nor_on_another_host(known):
    changes = other_boards()
    changes["gpu2"]["driver"] = None
    rebuild(known, **changes)
    assert states(known.sample(600)) == ["healthy", "healthy", "unhealthy"]
