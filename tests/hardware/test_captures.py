"""Tables, cards and topologies captured from real hardware."""

import shutil
import tarfile
from collections import Counter

import pytest

from rocm_exporter.hardware.table.decoder import decode
from rocm_exporter.hardware.topology import derive_nodes
from rocm_exporter.simulator import kfd, pci
from rocm_exporter.simulator.cards import RX7900XTX
from rocm_exporter.simulator.profiles import boards
from tests.support.scrape import Scrape
from tests.support.shared_data import DATA, needs_captures

pytestmark = needs_captures


def unpack(archive, folder):
    with tarfile.open(DATA / archive) as files:
        files.extractall(folder, filter="data")
    return folder


def read_table(lockstep, name, rocm="amdsmi"):
    bench = lockstep(boards(RX7900XTX, 1), rocm=rocm)
    bench.gpu.table_frozen = True  # so that the simulator leaves the file alone
    table = (DATA / f"gpu_metrics/{name}.bin").read_bytes()
    bench.node.tree.write(bench.gpu.folder, {"gpu_metrics": table})
    return bench.sample().gpus[0]


@pytest.mark.parametrize(
    ("name", "percent", "sensor", "celsius", "watts", "megahertz"),
    [
        ("v1_3_mangohud", 64, "hotspot", 49, 33, 2165),
        ("v1_3_rx6900xt", 3, "hotspot", 59, 36, 500),
        ("v1_3_rx7600s", 0, "hotspot", 54, 1, 1200),
        ("v1_3_rx7800xt", 24, "hotspot", 31, 32, 2011),
        ("v1_3_rx9070", 25, "hotspot", 52, 49, 900),
        ("v3_0_strixpoint", 3, "edge", 38.12, 9.839, 849),
    ],
)
@pytest.mark.parametrize("rocm", ["amdsmi", None])
def test_table(lockstep, rocm, name, percent, sensor, celsius, watts, megahertz):
    gpu = read_table(lockstep, name, rocm)
    sensors = gpu.readings.sensors
    assert (gpu.source, gpu.table_decoded) == (rocm or "sysfs", not rocm)
    assert sensors.utilization_ratio == percent / 100
    assert sensors.temperature_celsius[sensor] == celsius
    assert sensors.power_watts == watts
    assert sensors.clock_hertz["gfx"] == megahertz * 1e6
    assert all(20 < value < 80 for value in sensors.temperature_celsius.values())
    assert all(0.5 < value < 1.5 for value in sensors.voltage_volts.values())
    assert not any(gpu.readings.throttled_ratio.values())  # the idle RX 7600S sets its hotspot bit


@pytest.mark.parametrize(
    ("name", "count"),
    [("v1_3_mangohud", 3284043806), ("v1_3_rx6900xt", 17691682), ("v1_3_rx9070", 0)],
)
def test_raw_energy(name, count):
    assert decode((DATA / f"gpu_metrics/{name}.bin").read_bytes()).energy_accumulator == count


@pytest.mark.parametrize(
    ("name", "version"), [("v2_1_phoenix", "2.1"), ("v2_2_mangohud_apu", "2.2")]
)
def test_a_table_that_the_library_cannot_read_leaves_sysfs(lockstep, name, version):
    gpu = read_table(lockstep, name)
    assert (gpu.up, gpu.source, gpu.table_version) == (True, "sysfs", version)
    assert gpu.readings.sensors.power_watts == RX7900XTX.idle_watts


def add_device(bench, address, files=None, device_id=0x74A1):
    tree, folder = bench.node.tree, pci.device_folder(address, has_switch=False)
    pci.plug(tree, folder, pci.AMD, device_id, 0x030000)
    if files:
        shutil.copytree(files, tree.root / folder, dirs_exist_ok=True)
    return folder


def add_card(bench, cards, name, driver="amdgpu"):
    folder = add_device(bench, "0000:64:00.0", next((cards / name).glob("card*/device")))
    pci.bind(bench.node.tree, folder, driver)
    if (cards / name / "kfd").exists():
        shutil.copytree(cards / name / "kfd", bench.node.root / "sys/class/kfd/kfd")
    return folder


@pytest.fixture(scope="module")
def cards(tmp_path_factory):
    return unpack("sysfs/cards.tar.gz", tmp_path_factory.mktemp("cards"))


@pytest.mark.parametrize(
    ("name", "percent", "watts", "cap", "celsius", "rpm", "vram"),
    [
        ("phoenix", 0, 3.142, None, [25], None, 1272893440),
        ("rx5700xt", 0, 29, 220, [58, 58, 62], 29, None),
        ("rx580", 11, 41.045, 155, [44], 595, 536870912),
        ("rx6600", 0, 3, 120, [28, 28, 26], 1395, None),
        ("rx6900xt", 3, 36, 289, [56, 59, 54], 0, 668274688),
        ("rx7600s", 0, 1, 95, [53, 54, 60], 0, None),
        ("rx7800xt", 2, 32, 236, [24, 31, 48], 868, None),
        ("rx9070", 25, 49, 200, [48, 52, 72], 1944, None),
        ("strixpoint", 3, 9.087, None, [38], None, 514580480),
        ("vega56", 0, 8, 260, [38, 38, 39], 5, 16613376),
    ],
)
def test_a_cards_text_files(lockstep, cards, name, percent, watts, cap, celsius, rpm, vram):
    bench = lockstep([], rocm=None, has_kfd=False)
    bench.node.tree.remove(f"{add_card(bench, cards, name)}/gpu_metrics")
    scrape = bench.scrape()
    assert scrape.value("utilization_ratio") == percent / 100
    assert scrape.value("power_watts") == watts
    assert scrape.value("power_cap_watts") == cap
    by_sensor = dict(zip(["edge", "hotspot", "memory"], celsius, strict=False))
    assert scrape.by("sensor", "temperature_celsius") == by_sensor
    assert scrape.value("fan_speed_rpm") == rpm
    assert scrape.value("memory_used_bytes") == vram
    assert scrape.value("health_state", state="healthy") == 1
    assert "\0" not in scrape.text  # some of these files are padded with it


def test_every_card_is_healthy_with_its_table(lockstep, cards):
    decoded = set()
    for name in {card.name for card in cards.iterdir()} - {"hd7870"}:
        bench = lockstep([], rocm=None, has_kfd=False)
        add_card(bench, cards, name)
        (gpu,) = bench.run(20).gpus
        assert (gpu.up, gpu.health.state) == (True, "healthy"), name
        decoded |= {name} if gpu.table_decoded else set()
    assert decoded >= {"rx6900xt", "rx7800xt", "rx9070", "strixpoint"}


def test_an_apus_own_topology(lockstep, cards):
    bench = lockstep([], rocm=None, has_kfd=False)
    add_card(bench, cards, "phoenix")
    info = bench.sample().gpus[0].info
    assert (info.gfx_target, info.compute_units, info.unique_id) == ("gfx1103", 12, None)


def test_a_card_of_the_radeon_driver_is_ignored(lockstep, cards):
    bench = lockstep([], rocm=None, has_kfd=False)
    add_card(bench, cards, "hd7870", driver="radeon")
    snapshot = bench.sample()
    assert snapshot.gpus == ()
    assert "0000:64:00.0 has radeon" in snapshot.exporter.features["driver"].detail


MI210 = [f"0000:{bus}:00.0" for bus in ("03", "26", "43", "63", "83", "a3", "c3", "e3")]
MI300X = [f"0000:{bus}:00.0" for bus in ("05", "27", "47", "65", "85", "a7", "c7", "e5")]
MI308 = [
    f"{domain}:{bus}:00.0"
    for domain, buses in (("0000", "0a 80 a4 c8"), ("0001", "0b 81 a5 c9"))
    for bus in buses.split()
]


def with_topology(lockstep, tmp_path, archive, addresses):
    bench = lockstep([], rocm=None)
    nodes = next(unpack(f"kfd_topology/{archive}.tar.gz", tmp_path).rglob("nodes"))
    bench.node.tree.remove(f"{kfd.KFD}/topology/nodes")
    shutil.copytree(nodes, bench.node.root / kfd.KFD / "topology/nodes")
    for address in addresses:
        pci.bind(bench.node.tree, add_device(bench, address), "amdgpu")
    return bench, nodes


@pytest.mark.parametrize(
    ("archive", "addresses", "partitions", "target", "compute_units", "hives"),
    [
        ("topo-mi210-xgmi-pcie", MI210, [0] * 8, "gfx90a", 104, [4, 4]),
        ("topo-mi300-cpx", MI300X, [8] * 7 + [7], "gfx942", 304, [8]),
        ("topology-parsing-mi308", MI308, [4] * 8, "gfx942", 80, [8]),
    ],
)
def test_topology(lockstep, tmp_path, archive, addresses, partitions, target, compute_units, hives):
    snapshot = with_topology(lockstep, tmp_path, archive, addresses)[0].sample()
    gpus = snapshot.gpus
    assert [gpu.address for gpu in gpus] == addresses
    assert [len(gpu.partitions) for gpu in gpus] == partitions
    assert {gpu.info.gfx_target for gpu in gpus} == {target}
    assert gpus[0].info.compute_units == compute_units
    assert list(Counter(gpu.info.hive for gpu in gpus).values()) == hives
    nodes = [sample.labels["render_node"] for sample in Scrape.of(snapshot).all("partition_info")]
    assert len(set(nodes)) == sum(partitions)


def test_derived_ids_equal_the_mi308s_real_ones(tmp_path):
    nodes = next(unpack("kfd_topology/topology-parsing-mi308.tar.gz", tmp_path).rglob("nodes"))
    real = [int((nodes / str(node) / "gpu_id").read_text()) for node in range(2, 34)]
    device = tmp_path / "device"
    device.mkdir()
    files = {
        "device": "0x74a2",
        "subsystem_vendor": "0x1002",
        "subsystem_device": "0x74a2",
        "current_compute_partition": "CPX",
        "current_memory_partition": "NPS4",
        "mem_info_vram_total": str(196592 << 20),
    }
    for name, text in files.items():
        (device / name).write_text(text)
    assert [
        node.kfd_id for gpu in MI308 for node in derive_nodes("", gpu, str(device), None)
    ] == real
