"""The node remembers its boards, and the history follows each from slot to slot."""

import pytest
from msgspec.structs import replace

from rocm_exporter.history.boards import BoardRegistry
from rocm_exporter.history.report import NoSuchGpuError
from rocm_exporter.model import GpuInfo
from rocm_exporter.simulator.profiles import PROFILES
from tests.support.remembered import ack, findings, history, inflict, reasons, rebuild, states


def serials(snapshot):
    return [gpu.info.serial for gpu in snapshot.gpus]


def make_recurring(bench):
    for _ in range(2):
        inflict(bench, "ecc_uncorrectable")
        rebuild(bench)
    assert reasons(bench.snapshot) == ["recurring"]


def test_a_board_that_is_missing_after_a_reboot_is_lost_until_it_returns(with_store):
    bench = with_store(rocm="amdsmi")
    before = bench.snapshot.gpus[1]
    missing = rebuild(bench, gpu1={"on_bus": False}).gpus[1]
    assert (missing.address, missing.info, missing.up) == (before.address, before.info, False)
    assert reasons(bench.snapshot, 1) == ["lost"]
    assert bench.scrape().value("health_finding", gpu=before.address, reason="lost") == 1
    assert rebuild(bench).gpus[1].health == missing.health
    assert states(rebuild(bench, gpu1={"on_bus": True})) == ["healthy"] * 3
    assert [(entry.name, bool(entry.end)) for entry in findings(bench)] == [("lost", True)]


def test_or_is_replaced_in_its_slot_and_keeps_its_own_history(bench):
    old_serial = bench.gpu.serial
    make_recurring(bench)
    rebuild(bench, gpu0={"on_bus": False})
    assert states(rebuild(bench, gpu0={"on_bus": True, "serial": "777"})) == ["healthy"] * 3
    assert history(bench, "0").gpus[0].info.serial == "777"
    assert history(bench, bench.gpu.address).entries == []
    old = history(bench, old_serial)
    assert old.gpus[0].replaced and all(entry.end for entry in old.entries)
    assert {"recurring", "lost", "ecc_uncorrectable"} <= {entry.name for entry in old.entries}
    assert "recurring" not in reasons(inflict(bench, "ecc_uncorrectable"))
    assert reasons(rebuild(bench, gpu0={"serial": old_serial})) == ["recurring"]


def test_or_is_acknowledged_and_then_no_longer_listed(bench):
    first, gone, last = serials(bench.snapshot)
    rebuild(bench, gpu1={"on_bus": False})
    ack(bench, gone, note="sent to the vendor")
    for snapshot in (bench.run(100, step=50), rebuild(bench)):
        assert (serials(snapshot), states(snapshot)) == ([first, last], ["healthy"] * 2)
        assert [(a.serial, a.finding.reason) for a in snapshot.acknowledged] == [(gone, "lost")]
        assert [history(bench, index).gpus[0].info.serial for index in "12"] == [gone, last]
    ack(bench, gone, is_undo=True)
    assert states(bench.sample()) == ["healthy", "unhealthy", "healthy"]


def test_history_follows_a_board_to_another_slot(bench):
    sick, _, other = serials(bench.snapshot)
    make_recurring(bench)
    rebuild(bench, gpu0={"serial": other}, gpu2={"serial": sick})
    assert states(bench.snapshot) == ["healthy", "healthy", "unhealthy"]
    assert history(bench, "2").entries == history(bench, sick).entries != []


def test_a_board_that_moves_to_an_empty_slot_is_not_missing_from_the_old(bench):
    assert states(rebuild(bench, gpu0={"address": "0000:f0:00.0"})) == ["healthy"] * 3
    assert not findings(bench)


def test_nor_when_it_moves_with_no_reboot(bench):
    inflict(bench, "lost")
    bench.gpu.address, bench.gpu.on_bus = "0000:f0:00.0", True
    bench.node.replug(bench.gpu)
    assert states(bench.run(10)) == ["healthy"] * 3
    bench.restart_exporter()
    assert states(bench.sample()) == ["healthy"] * 3


def test_the_right_board_is_missing_when_the_others_take_its_address(bench):
    gone, second, third = serials(bench.snapshot)
    rebuild(bench, gpu0={"serial": second}, gpu1={"serial": third}, gpu2={"on_bus": False})
    assert serials(bench.snapshot) == [second, third, gone]
    assert states(bench.snapshot) == ["healthy", "healthy", "unhealthy"]


def test_a_bus_that_is_renumbered_before_the_driver_loads_loses_nothing(bench):
    moved = {f"gpu{n}": {"address": f"0000:e{3 - n}:00.0", "driver": None} for n in range(3)}
    assert states(rebuild(bench, **moved)) == ["unknown"] * 3
    for gpu in bench.node.gpus:
        gpu.driver = "amdgpu"
        bench.node.replug(gpu)
    assert states(bench.run(10)) == ["healthy"] * 3
    assert len(history(bench).gpus) == 3 and not findings(bench)


def test_a_board_that_is_given_to_a_virtual_machine_is_not_missing(bench):
    assert states(rebuild(bench, gpu0={"driver": "vfio-pci"})) == ["healthy"] * 2
    assert not findings(bench)


@pytest.mark.parametrize("profile", PROFILES)
def test_each_kind_of_gpu_is_known_again(with_store, profile):
    bench = with_store(PROFILES[profile]())
    count = len(bench.node.gpus)
    assert states(rebuild(bench)) == ["healthy"] * count
    assert states(rebuild(bench, gpu1={"on_bus": False})).index("unhealthy") == 1
    assert [board.id for board in history(bench).gpus] == list(range(1, count + 1))


def test_two_dies_with_one_serial_have_a_history_each(with_store):
    bench = with_store(PROFILES["mi250x"]())
    for die in bench.node.gpus[:2]:
        assert "recurring" not in reasons(inflict(bench, "ecc_uncorrectable", die), 1)
        rebuild(bench)
    with pytest.raises(NoSuchGpuError, match=r"fits several GPUs; name one of 0000:05:00.0, 0000:"):
        history(bench, bench.gpu.serial)


def test_a_board_whose_serial_cannot_be_read_for_one_boot_is_known_by_its_unique_id():
    whole = GpuInfo(serial="A1", unique_id="c0ffee")
    registry = BoardRegistry((), ())
    registry.settle({"a": whole}, {"a"}, 0)
    registry.settle({"b": replace(whole, serial=None)}, {"b"}, 0)
    assert [(board.address, board.info) for board in registry.boards] == [("b", whole)]
    registry.settle({"b": GpuInfo(unique_id="decade")}, {"b"}, 0)
    assert [board.replaced for board in registry.boards] == [True, False]


@pytest.mark.parametrize("name", ["1", "0000:55:00.0", "55:00.0", " 692412000102 "])
def test_a_gpu_is_named_as_people_know_it(bench, name):
    assert history(bench, name).gpus[0].address == "0000:55:00.0"
