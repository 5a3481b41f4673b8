"""`doctor` names what slows collective calls, and never calls well what it could not read."""

import re
import struct
from dataclasses import replace

import msgspec
import pytest

from rocm_exporter.doctor import collectives, pci_survey
from rocm_exporter.simulator import cards, nics, pci
from rocm_exporter.simulator.gpu import Firmware
from rocm_exporter.simulator.profiles import boards
from tests.cli.test_doctor import assert_one_problem, doctor

LINUXS_DEFAULT = 0x1D  # of ACS's control word, with an IOMMU


def config(control):
    """A port's configuration space, in which AER comes before ACS."""
    space = bytearray(4096)
    struct.pack_into("<I", space, 0x100, 0x14820001)
    struct.pack_into("<IHH", space, 0x148, 0x0001000D, 0x5F, control)
    return bytes(space)


def tune(node):
    node.tree.write("proc/sys/kernel", {"numa_balancing": 0})
    for nic in node.nics:
        for port in (pci.above(nic.folder), pci.above(nic.gpu.folder, 3)):
            node.tree.write(port, {"config": config(0x1)})  # which only validates sources
        for end in (nic.folder, nic.gpu.folder):
            node.tree.write(end, {"iommu_group/type": "identity"})
        for harmless in (pci.above(nic.gpu.folder), pci.above(nic.gpu.folder, 5)):
            node.tree.write(harmless, {"config": config(LINUXS_DEFAULT)})
    return node


@pytest.fixture
def bench(lockstep):
    bench = lockstep(boards(cards.MI300X, 2), rocm=None, nic_card=nics.CONNECTX7_ROCE)
    tune(bench.node)
    return bench


def findings(bench, **settings):
    """All that is not well, as its level, subject, text and fix."""
    settings = msgspec.structs.replace(bench.settings, **settings)
    found = collectives.diagnose_collectives(bench.sample(), settings)
    return [f"{d.level} {d.subject} {d.text} {d.fix}" for d in found if d.level != "ok"]


def test_the_command_on_a_node_with_acs_on(make_node):
    node = tune(make_node(boards(cards.MI300X, 2), nic_card=nics.CONNECTX7_ROCE))
    port = pci.above(node.nics[1].folder)
    node.tree.write(port, {"config": config(LINUXS_DEFAULT)})
    text = doctor(node, rocm=None, source="sysfs")
    assert_one_problem(text, f"ACS {node.gpus[1].address}: .*`setpci -s {port[-12:]} ECAP_ACS")
    for line in ("pairing all 2: .*PXB", "NUMA", "IOMMU all 2", "PCIe links all 2", "ACS 0000:05"):
        assert re.search(f"(?m)^ok {line}", text), text


def test_each_other_fault_has_its_fix(bench):
    node, (first, second) = bench.node, bench.node.nics
    node.tree.write("proc/sys/kernel", {"numa_balancing": 1})
    node.tree.write(first.folder, {"iommu_group/type": "DMA-FQ"})
    node.tree.write(second.folder, {"current_link_width": 8})
    first.gpu.pcie_lanes = 4
    numa, iommu, gpus_link, nics_link = findings(bench)
    assert re.match("PROBLEM NUMA .*kernel.numa_balancing=0", numa)
    assert re.match(f"PROBLEM IOMMU {first.gpu.address}: .*iommu=pt", iommu)
    assert re.match(f"PROBLEM PCIe links {first.gpu.address}: .*4 of its 16 lanes", gpus_link)
    assert f"mlx5_1, {second.address} has 8 lanes at 32 GT/s, and could have 16" in nics_link


def test_a_link_that_is_still_faster_than_its_port_is_no_problem(bench):
    for nic in bench.node.nics:
        nic.gigabits = 200
        bench.node.tree.write(nic.folder, {"current_link_width": 8})
    assert findings(bench) == []


def test_without_cap_sys_admin_acs_is_not_checked(bench):
    for nic in bench.node.nics:
        bench.node.tree.write(pci.above(nic.folder), {"config": config(LINUXS_DEFAULT)[:64]})
    (note,) = findings(bench)
    assert re.match("note ACS all 2: not checked.*CAP_SYS_ADMIN", note)


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (bytes(4096), False),
        (config(0x8), True),
        (b"\xff" * 4096, None),  # it has left the bus
        (bytes(256), None),
        (bytes(256) + struct.pack("<I", 0x10000001) + bytes(3836), None),  # it points to itself
    ],
    ids=range(5),
)
def test_odd_configuration_spaces(tmp_path, space, expected):
    (tmp_path / "config").write_bytes(space)
    assert pci_survey.acs_redirects(str(tmp_path)) is expected


def test_a_read_that_hangs_costs_only_its_own_path(bench):
    first, second = bench.node.nics
    bench.node.tree.hang(f"{pci.above(first.folder)}/config")
    bench.node.tree.write(second.folder, {"iommu_group/type": "DMA"})
    hung, other = findings(bench, deadline=1)
    assert re.match(f"note PCIe {first.gpu.address}: .*did not end", hung)
    assert other.startswith(f"PROBLEM IOMMU {second.gpu.address}")


def test_no_gpu_is_read_and_nothing_is_woken(bench):
    """Each read that would do harm hangs here, and so would show."""
    tree, (first, second) = bench.node.tree, bench.node.nics
    first.gpu.firmware = Firmware.TIMES_OUT
    snapshot = bench.run(60)
    tree.write(pci.above(second.folder), {"power/runtime_status": "suspended"})
    for folder in (*(pci.above(n.folder) for n in (first, second)), pci.above(second.gpu.folder)):
        tree.hang(f"{folder}/config")
    for levels in range(3):
        tree.hang(f"{pci.above(second.gpu.folder, levels)}/max_link_width")
    found = collectives.diagnose_collectives(snapshot, bench.settings)
    silent, asleep = (f"{each.subject} {each.text}" for each in found if each.level != "ok")
    assert re.match(f"PCIe {first.gpu.address}: .*does not answer", silent)
    assert asleep.startswith(f"ACS {second.gpu.address}: not checked")


def test_a_guest_is_not_blamed_for_its_hosts_settings(bench):
    bench.node.tree.write("proc", {"cpuinfo": "processor\t: 0\nflags\t\t: fpu hypervisor lahf_lm"})
    for nic in bench.node.nics:
        bench.node.tree.write(pci.above(nic.folder), {"config": config(LINUXS_DEFAULT)})
        bench.node.tree.write(nic.folder, {"iommu_group/type": "DMA", "current_link_width": 1})
    (note,) = findings(bench)
    assert re.match("note PCIe all 2: .*a guest", note)


def test_a_flat_guests_pairing_is_said_to_be_unknown(lockstep):
    bench = lockstep(boards(cards.MI300X_VF, 2), rocm=None, nic_card=nics.CONNECTX7)
    bench.node.tree.write("proc/sys/kernel", {"numa_balancing": 0})
    (note,) = findings(bench)
    assert note.startswith("note pairing all 2: its nearest NICs are unknown")
    assert not bench.scrape().all("gpu_nic_info")


@pytest.mark.parametrize("count", [0, 1], ids=["no NIC", "a management NIC"])
def test_a_node_without_a_fabric_hears_nothing(fabric, count):
    bench = fabric(replace(nics.THOR2, gigabits=25), count)
    for nic in bench.node.nics:
        nic.load = 0
    bench.node.tree.write("proc/sys/kernel", {"numa_balancing": 1})
    assert findings(bench) == []


@pytest.mark.parametrize("driver", ["vfio-pci", "mlx5_vfio_pci"])
def test_acs_that_keeps_guests_apart_is_to_stay(bench, driver):
    tree, nic = bench.node.tree, bench.node.nics[0]
    tree.write(pci.above(nic.folder), {"config": config(LINUXS_DEFAULT)})
    tree.write(f"sys/bus/pci/drivers/{driver}", {"new_id": ""})
    assert findings(bench)[0].startswith("PROBLEM ACS")  # the module alone tells nothing
    pci.bind(tree, f"{pci.above(nic.folder)}/{nic.address[:-1]}2", driver)
    (note,) = findings(bench)
    assert re.match("note ACS .*guests", note)
    assert "setpci" not in note


def test_a_link_is_not_blamed_while_its_ports_speed_is_unknown(bench):
    nic = bench.node.nics[0]
    nic.load = 0.5
    bench.node.tree.write(nic.folder, {"current_link_width": 8})
    bench.run(10)
    nic.set_link(up=False)
    (note,) = findings(bench)
    assert re.match("note PCIe links .*has 8 lanes", note)


def test_a_lost_gpu_is_not_taken_for_a_guests(bench):
    bench.sample()
    gpu = bench.node.gpus[0]
    gpu.on_bus = False
    bench.node.replug(gpu)
    assert gpu.address in {each.address for each in bench.run(60).gpus}
    assert findings(bench) == []
