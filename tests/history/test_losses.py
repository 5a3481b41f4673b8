"""A loss counts against a board only with evidence that it failed."""

import contextlib
import sqlite3

import pytest

from rocm_exporter.simulator import cards, hotplug
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.gpu import Firmware
from rocm_exporter.simulator.kernels import KERNELS
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.store.database import FILE_NAME
from tests.support.remembered import DAY, findings, reasons, states, suffer


def test_two_firmware_updates_a_week_apart_condemn_nothing(with_store):
    bench = with_store(boards(cards.MI300X, 8))
    for _ in range(2):
        for gpu in bench.node.gpus:
            hotplug.remove(bench.node, gpu)
            hotplug.log_slot(bench.node, gpu, "Link Down")  # the tool resets the board
            assert states(bench.sample(10)).count("unhealthy") == 1
            hotplug.rescan(bench.node, gpu)
        bench.sample()
        assert states(bench.sample(7 * DAY)) == ["healthy"] * 8


def test_nor_do_two_radeons_that_reach_the_bus_late_at_two_boots(with_store):
    bench = with_store(boards(cards.RX7900XTX, 2))
    for _ in range(2):
        for gpu in bench.node.gpus:
            gpu.on_bus = False
        bench.reboot()
        assert reasons(bench.run(15)) == ["lost"]
        for gpu in bench.node.gpus:
            hotplug.rescan(bench.node, gpu)
        assert states(bench.run(10)) == ["healthy"] * 2


def falls_silent(node, gpu):
    gpu.firmware = Firmware.OFF_THE_BUS


def goes_after_a_pcie_error(node, gpu):
    FAULTS["pcie_error"](node, gpu).__enter__()
    hotplug.remove(node, gpu)


@pytest.mark.parametrize(
    ("fail", "kernel"),
    [
        (hotplug.drop, "6.1"),
        (hotplug.drop, "7.2"),
        (falls_silent, "6.12"),
        (goes_after_a_pcie_error, "7.2"),
    ],
)
def test_a_real_drop_from_the_bus_counts(with_store, fail, kernel):
    bench = with_store(kernel=KERNELS[kernel])
    for expected in ([], ["recurring"]):
        fail(bench.node, bench.gpu)
        assert "lost" in reasons(bench.run(15))
        bench.gpu.on_bus, bench.gpu.firmware = True, Firmware.ANSWERS
        bench.reboot()
        assert reasons(bench.run(10)) == expected


def test_also_if_the_kernel_says_so_only_after_the_gpu_has_gone(bench):
    suffer(bench, "lost")
    bench.sample(DAY)
    hotplug.remove(bench.node, bench.gpu)
    assert reasons(bench.sample()) == ["lost"]
    bench.node.log(bench.gpu, "device lost from bus!")
    assert reasons(bench.sample()) == ["recurring", "lost"]


def test_an_old_pcie_error_is_no_evidence(bench):
    for _ in range(2):
        suffer(bench, "pcie_error")
        bench.sample(DAY)
        hotplug.remove(bench.node, bench.gpu)
        bench.sample()
        hotplug.rescan(bench.node, bench.gpu)
        assert reasons(bench.sample()) == []


@pytest.mark.parametrize("was_logged", [False, True])
def test_a_loss_that_was_stored_unasked_counts_only_if_the_kernel_logged_it(bench, was_logged):
    for _ in range(2):
        suffer(bench, "lost")
        bench.sample(DAY)
    bench.close_store()
    with contextlib.closing(sqlite3.connect(f"{bench.settings.state_dir}/{FILE_NAME}")) as file:
        file.execute("""UPDATE boards SET body = replace(body, ',"has_evidence":true', '')""")
        if not was_logged:
            file.execute("DELETE FROM entries WHERE name = 'device_lost'")
        file.commit()
    bench.restart_exporter()
    assert reasons(bench.sample()) == ["recurring"] * was_logged
    assert [entry.name for entry in findings(bench)] == ["lost", "lost", "recurring"]


def host_with_a_function(with_store, **options):
    gpus = first, function, _ = boards(cards.MI300X, 3)
    function.card, function.serial, function.hive = cards.MI300X_VF, "", 0
    function.physical_function, function.driver = first.folder, None
    return with_store(gpus, **options), function


def test_a_hosts_virtual_function_comes_and_goes_with_its_guests(with_store):
    bench, function = host_with_a_function(with_store)
    for driver, on_bus in [("vfio-pci", True), (None, True), (None, False)]:
        function.driver, function.on_bus = driver, on_bus
        bench.node.replug(function)
        found = {gpu.info.index: gpu.health.state for gpu in bench.sample().gpus}
        assert found == {0: "healthy", 1: "healthy"}


def test_nor_is_one_lost_when_amdgpu_lets_it_go(with_store):
    bench, function = host_with_a_function(with_store)
    for driver in ("amdgpu", None):
        function.driver = driver
        bench.node.replug(function)
        bench.run(10)
    assert states(bench.snapshot) == ["healthy"] * 2
    bench.reboot()
    assert states(bench.run(10)) == ["healthy"] * 2


def test_nor_does_one_stand_in_for_a_lost_board(with_store):
    bench, function = host_with_a_function(with_store, expect_gpus=2)
    hotplug.drop(bench.node, bench.node.gpus[2])
    function.driver = "vfio-pci"
    bench.node.replug(function)
    assert states(bench.run(10)) == ["healthy", "unhealthy"]
    assert [finding.reason for finding in bench.snapshot.node_findings] == ["gpus_missing"]
