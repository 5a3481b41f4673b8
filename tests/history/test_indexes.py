"""An index is the same board in every view, and `ack` takes no other."""

import contextlib
import random

import pytest

from rocm_exporter.embedding import list_gpus
from rocm_exporter.history.report import HistoryError
from rocm_exporter.simulator import cards, hotplug
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.gpu import Firmware
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.views.schedulable import units_of
from tests.support.billed import usage
from tests.support.remembered import DAY, HOUR, ack, history, inflict, rebuild, states


def shown(snapshot):
    return {gpu.info.index: gpu.address for gpu in snapshot.gpus}


def test_an_acknowledgement_renumbers_nothing(with_store):
    bench = with_store(rocm="amdsmi")
    _, ecc, hot = bench.node.gpus
    for name, gpu in zip(
        ("lost", "ecc_uncorrectable", "temperature_critical"), bench.node.gpus, strict=True
    ):
        inflict(bench, name, gpu)
    ack(bench, "0")
    assert bench.scrape().by("gpu", "info", index="2") == {hot.address: 1}
    assert shown(bench.snapshot) == {1: ecc.address, 2: hot.address}
    assert {entry.gpu for entry in ack(bench, "2")} == {hot.address}
    assert states(bench.sample()) == ["unhealthy", "healthy"]
    ack(bench, "0", is_undo=True)
    assert list(shown(bench.sample())) == [0, 1, 2]


def test_nor_does_vfio_pci_with_a_store_or_without_or_in_the_plugin(lockstep, bench):
    for each in (bench, lockstep(boards(cards.MI300X, 3), rocm=None)):
        expected = {n: gpu.address for n, gpu in enumerate(each.node.gpus) if n}
        each.gpu.driver = "vfio-pci"
        each.node.replug(each.gpu)
        assert shown(each.sample()) == expected
        each.restart_exporter()
        assert shown(each.sample()) == expected
        listing = list_gpus(each.settings.sysfs, each.settings.procfs)
        assert {gpu.index: gpu.address for gpu in listing.gpus} == expected


def test_nor_a_restart_with_a_lost_gpu_before_the_rest_are_read(bench):
    before, last = shown(bench.snapshot), bench.node.gpus[2].address
    hotplug.remove(bench.node, bench.gpu)
    bench.sample()
    bench.restart_exporter()
    assert shown(bench.sample(done=frozenset({last}))).items() <= before.items()
    assert history(bench, "2").gpus[0].address == last


@pytest.mark.parametrize("partitions", [1, 8])
def test_the_peers_numbers_stay_too(with_store, partitions):
    bench = with_store(boards(cards.MI300X, 2, partitions))
    hotplug.remove(bench.node, bench.gpu)
    bench.sample()
    bench.restart_exporter()
    assert [unit.number for unit in units_of(bench.sample())] == list(range(2 * partitions))
    ack(bench)
    assert [u.number for u in units_of(bench.sample())] == list(range(partitions, 2 * partitions))


def test_a_place_that_is_only_kept_adds_no_unknown_hours(bench):
    inflict(bench, "lost")
    ack(bench)
    bench.run(10)
    since = (bench.wall // HOUR + 1) * HOUR
    bench.node.step(3 * HOUR)
    assert usage(bench, since=since, until=since + HOUR).unknown_gpu_hours == 2


def test_an_index_that_has_passed_to_another_board_is_refused_for_a_day(bench):
    hot = bench.node.gpus[1]
    inflict(bench, "temperature_high", hot)
    rebuild(bench, gpu0={"address": "0000:f0:00.0"})
    with pytest.raises(HistoryError, match=f"GPU 0 is now {hot.address}, and was lately another"):
        ack(bench, "0")
    assert ack(bench, hot.address)
    bench.sample(DAY)
    assert [entry.gpu for entry in ack(bench, "0")] == [hot.address]


def test_so_is_one_from_before_a_reboot_until_the_exporter_has_looked(with_store):
    bench = with_store(simulated=False)
    inflict(bench, "pcie_width")
    bench.reboot()
    with pytest.raises(HistoryError, match="before the reboot"):
        ack(bench, "0")
    bench.sample()
    assert ack(bench, "0")


def test_so_is_one_that_a_status_with_no_store_gives_to_another_sick_board(with_store):
    bench = with_store(simulated=False)
    _, narrow, broken = bench.node.gpus
    inflict(bench, "gpus_missing")
    inflict(bench, "pcie_width", narrow)
    assert [entry.gpu for entry in ack(bench, "1")] == [narrow.address]
    inflict(bench, "ecc_uncorrectable", broken)
    with pytest.raises(HistoryError, match=f"GPU 1 is {narrow.address}, but {broken.address}"):
        ack(bench, "1")
    assert {entry.gpu for entry in ack(bench, "2")} == {broken.address}


@pytest.mark.parametrize("seed", range(6))
def test_through_random_faults_acknowledgements_restarts_and_reboots(with_store, seed):
    chance, bench = random.Random(seed), with_store(boards(cards.MI300X, 4))
    node, may_move = bench.node, seed % 2
    spare = ["0000:20:00.0", "0000:60:00.0", "0000:f0:00.0"]
    serials = {}  # by index, every board that has been shown with it
    acknowledged = 0
    for _ in range(50):
        gpu = chance.choice(node.gpus)
        match chance.choice(["fault", "fault", "bus", "vfio", "move", "restart", "reboot"]):
            case "fault" if gpu.is_usable:
                name = chance.choice(["lost", "ecc_uncorrectable", "page_fault", "reset_failed"])
                FAULTS[name](node, gpu).__enter__()
            case "bus":
                gpu.firmware = Firmware.ANSWERS
                (hotplug.remove if gpu.on_bus else hotplug.rescan)(node, gpu)
            case "vfio":
                gpu.driver = "vfio-pci" if gpu.driver == "amdgpu" else "amdgpu"
                node.replug(gpu)
            case "move" if may_move and spare and gpu.is_usable:
                hotplug.remove(node, gpu)
                gpu.address = spare.pop(chance.randrange(len(spare)))
                hotplug.rescan(node, gpu)
            case "restart":
                bench.restart_exporter()
            case "reboot":
                bench.reboot()
        snapshot = bench.sample()
        for each in snapshot.gpus:
            [stored] = history(bench, str(each.info.index)).gpus
            assert (stored.address, stored.info.serial) == (each.address, each.info.serial)
            assert may_move or node.gpus[each.info.index].serial == each.info.serial
            serials.setdefault(each.info.index, set()).add(each.info.serial)
        sick = [each.info.index for each in snapshot.gpus if each.health.findings]
        if sick and chance.random() < 0.5:
            index = chance.choice(sick)
            with contextlib.suppress(HistoryError):
                assert {entry.serial for entry in ack(bench, str(index))} == serials[index]
                acknowledged += 1
    assert acknowledged or may_move
