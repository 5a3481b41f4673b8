"""Each GPU gets the NICs that RCCL would give it, or none where the PCI tree does not tell."""

from xml.etree import ElementTree

import pytest

from rocm_exporter.hardware.messages import ReadRequest
from rocm_exporter.network.reader import NetworkReader
from rocm_exporter.pipeline.nics import NicStage, _has_traffic
from rocm_exporter.simulator import cards, nics, pci
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.tree import Tree
from rocm_exporter.supervision.events import Round
from tests.support.shared_data import DATA, needs_captures

INTEL = 0x8086
GPU = '<pci busid="0000:a0:00.0"><gpu/></pci>'


def nic(number, gigabits=400):
    net = f'<net name="mlx5_{number}" speed="{gigabits}000"/>'
    return f'<pci busid="0000:b{number}:00.0"><nic>{net}</nic></pci>'


def switch(number, *below, ids=("0x15b3", "0x1979", "0x0", "0x0")):
    named = 'vendor="{}" device="{}" subsystem_vendor="{}" subsystem_device="{}"'.format(*ids)
    return f'<pci busid="0000:c{number}:00.0" {named}>{"".join(below)}</pci>'


def system(*cpus):
    each = (f'<cpu numaid="{number}">{below}</cpu>' for number, below in enumerate(cpus))
    return f"<system>{''.join(each)}</system>"


def pairs_in(folder, topology, root_port=(pci.AMD_CPU, 0x14EB)):
    """Builds sysfs from RCCL's XML, which leaves out root ports and downstream ports."""
    tree, ports = Tree(folder), (f"0000:ff:{n // 8:02x}.{n % 8}" for n in range(256))

    def plug(device, parent, numa_node, is_top):
        if root_port or not is_top:
            parent = f"{parent}/{next(ports)}"
            pci.plug(tree, parent, *(root_port if is_top else (0, 0)), pci.BRIDGE_CLASS)
        own = f"{parent}/{device.get('busid')}"
        tree.write(own, {**device.attrib, "numa_node": numa_node})
        tree.link(f"sys/bus/pci/devices/{device.get('busid')}", own)
        if device.find("gpu") is not None:
            pci.bind(tree, own, "amdgpu")
        for net in device.findall("nic/net"):
            listed = f"infiniband/{net.get('name')}"
            rate = f"{int(net.get('speed')) // 1000} Gb/sec"
            tree.write(f"{own}/{listed}/ports/1", {"state": "4: ACTIVE", "rate": rate})
            tree.link(f"{own}/{listed}/device", own)
            tree.link(f"sys/class/{listed}", f"{own}/{listed}")
        for below in device.findall("pci"):
            plug(below, own, numa_node, is_top=False)

    for cpu in ElementTree.fromstring(topology):
        for device in cpu:
            plug(device, "sys/devices/pci0000:00", cpu.get("numaid"), is_top=True)
    request, stage = ReadRequest(sysfs=f"{folder}/sys", procfs="", interval=5), NicStage(5, {})
    stage.observe(Round(reading=NetworkReader(lambda *_: None, lambda: 0).read(request)))
    return {port.nic.name: dict(port.nic.gpus) for port in stage.facts(0).ports.values()}


@needs_captures
def test_rccls_mi300x_node(tmp_path):
    found = pairs_in(tmp_path, (DATA / "rdma/topo_8p_940.xml").read_text(), (INTEL, 0x352A))
    buses = ("0c", "15", "1e", "69", "9f", "af", "bf", "df")
    assert found == {f"mlx5_{n}": {f"0000:{bus}:00.0": "PXB"} for n, bus in enumerate(buses)}


@needs_captures
def test_rccls_guest_is_unknown(tmp_path):
    found = pairs_in(tmp_path, (DATA / "rdma/topo_8p_940vm.xml").read_text(), None)
    assert found == {f"mlx5_{n}": {} for n in range(8)}


def broadcom(device, upper, lower):
    top, sub = (("0x1000", device, "0x1000", level) for level in (upper, lower))
    return system(switch(0, switch(1, GPU, ids=sub), switch(2, nic(0), ids=sub), ids=top))


CASES = {
    "one switch": (system(switch(0, GPU, nic(0)) + nic(1)), {0: "PIX"}),
    "one before several": (system(switch(0, switch(1, GPU, nic(0)), nic(1))), {0: "PIX"}),
    "several are alike": (
        system(switch(0, switch(1, switch(2, GPU), nic(0)), nic(1))),
        {0: "PXB", 1: "PXB"},
    ),
    "its own CPU": (system(GPU + nic(0) + nic(1), nic(2)), {0: "PHB", 1: "PHB"}),
    "only the other CPU": (system(GPU, nic(0)), {0: "SYS"}),
    "bandwidth before distance": (system(switch(0, GPU, nic(0, 25)) + nic(1)), {1: "PHB"}),
    "the CPUs' link is slower": (system(GPU + nic(0, 200), nic(1)), {0: "PHB"}),
    "the CPUs' link is faster": (system(GPU + nic(0, 100), nic(1)), {1: "SYS"}),
    "Broadcom's PCIe 4": (broadcom("0xc010", "0xa096", "0xa064"), {0: "PIX"}),
    "Broadcom's PCIe 5": (broadcom("0xc030", "0x0144", "0x1003"), {0: "PIX"}),
    "two of Broadcom's": (broadcom("0xc030", "0x0144", "0x0144"), {0: "PXB"}),
}


@pytest.mark.parametrize(("topology", "expected"), CASES.values(), ids=CASES)
def test_rccls_rules(tmp_path, topology, expected):
    found = {name: gpus for name, gpus in pairs_in(tmp_path, topology).items() if gpus}
    assert found == {f"mlx5_{n}": {"0000:a0:00.0": kind} for n, kind in expected.items()}


@pytest.mark.parametrize("root_port", [None, (pci.QEMU, 0x000C), (INTEL, 0x3420)])
def test_only_a_switch_tells_in_a_guest(tmp_path, root_port):
    assert pairs_in(tmp_path / "flat", system(GPU + nic(0)), root_port) == {"mlx5_0": {}}
    copied = pairs_in(tmp_path / "copied", system(switch(0, GPU, nic(0))), root_port)
    assert copied == {"mlx5_0": {"0000:a0:00.0": "PIX"}}


def served(bench):
    return {tuple(each.labels.values()) for each in bench.scrape().all("gpu_nic_info")}


def test_a_fault_moves_no_pair_even_over_a_restart(lockstep, tmp_path):
    gpus, options = boards(cards.MI300X, 3), {"state_dir": str(tmp_path / "state")}
    bench = lockstep(gpus, rocm=None, nic_card=nics.CONNECTX7_ROCE, **options)
    expected = {(each.gpu.address, each.name, "PXB") for each in bench.node.nics}
    assert served(bench) == expected
    bench.node.nics[0].set_link(up=False)
    bench.node.nics[1].gigabits = 100
    bench.sample(30)
    assert served(bench) == expected
    bench.restart_exporter()
    assert served(bench) == expected


def test_a_port_that_has_never_been_up_is_nobodys(lockstep):
    first, second = gpus = boards(cards.MI300A, 2)
    second.numa_node = first.numa_node
    bench = lockstep(gpus, rocm=None, nic_card=nics.CASSINI)
    bench.node.nics[1].set_link(up=False)
    assert served(bench) == {(gpu.address, "cxi0", "PHB") for gpu in gpus}
    bench.node.nics[1].set_link(up=True)
    assert served(bench) == {(gpu.address, f"cxi{n}", "PHB") for gpu in gpus for n in (0, 1)}


def test_a_virtual_functions_traffic_is_the_gpus(lockstep):
    bench = lockstep(boards(cards.MI300X, 1), rocm=None, nic_card=nics.CONNECTX7_ROCE)
    (physical,) = bench.node.nics
    bench.node.replug_nic(
        nics.in_slot(physical.card, 9, physical_function=physical.folder, load=0.5)
    )
    assert _has_traffic(bench.run(15).nics)


def test_a_port_of_unknown_speed_keeps_its_gpu(lockstep):
    """Only the netdev gives a Thor's speed, and a pod may have had that from the start."""
    bench = lockstep(boards(cards.MI300X, 2), rocm=None, nic_card=nics.THOR2)
    taken = bench.node.nics[0]
    taken.netdev_in_pod = "net1"
    bench.node.replug_nic(taken)
    assert served(bench) == {(each.gpu.address, each.name, "PXB") for each in bench.node.nics}
