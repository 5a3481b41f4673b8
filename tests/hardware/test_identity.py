"""Readings stay with their PCI address, whatever is renumbered."""

import pytest

from rocm_exporter.simulator import amdgpu, cards, pci
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, steady


def load_each(bench):
    for index, gpu in enumerate(bench.node.gpus):
        if gpu.is_usable:
            bench.node.start(Workload(gpu=gpu, demand=steady((index + 1) / 10)))
    return {gpu.address: (i + 1) / 10 for i, gpu in enumerate(bench.node.gpus) if gpu.is_usable}


def test_enumeration_in_another_order_than_the_bus(lockstep):
    gpus = boards(cards.MI300X, 4)
    for gpu, minor in zip(gpus, (16, 0, 24, 8), strict=True):
        gpu.minor = minor
    bench = lockstep([gpus[3], gpus[1], gpus[0], gpus[2]])
    expected = load_each(bench)
    scrape = bench.scrape()
    assert scrape.by("gpu", "utilization_ratio") == expected
    assert scrape.by("gpu", "container_utilization_ratio") == expected


def test_a_driver_reload_that_swaps_the_minors(lockstep):
    bench = lockstep(boards(cards.MI300X, 2))
    first, second = bench.node.gpus
    bench.sample()
    for gpu in (first, second):
        amdgpu.remove(bench.node.tree, gpu)
    first.minor, second.minor = second.minor, first.minor
    for gpu in (first, second):
        bench.node.replug(gpu)
    expected = load_each(bench)
    assert bench.scrape().by("gpu", "utilization_ratio") == expected
    nodes = [(gpu.source, gpu.info.render_node) for gpu in bench.snapshot.gpus]
    assert nodes == [("amdsmi", "renderD136"), ("amdsmi", "renderD128")]


def test_survivors_keep_their_labels_and_the_lost_gpu_its_series(lockstep):
    bench = lockstep(boards(cards.MI300X, 3))
    before = bench.scrape()
    bench.gpu.on_bus = False
    bench.node.replug(bench.gpu)
    expected = load_each(bench)
    after = bench.scrape()
    assert after.all("info") == before.all("info")
    assert after.by("gpu", "utilization_ratio") == expected
    assert list(after.by("gpu", "up").values()) == [0, 1, 1]
    assert after.value("health_state", gpu=bench.gpu.address, state="unhealthy") == 1


def test_a_gpu_arrives(lockstep):
    gpus = boards(cards.MI300X, 2)
    gpus[0].on_bus = False
    bench = lockstep(gpus)
    assert len(bench.sample().gpus) == 1
    gpus[0].on_bus = True
    bench.node.replug(gpus[0])
    expected = load_each(bench)
    assert bench.scrape().by("gpu", "utilization_ratio") == expected


def test_a_repartition_is_seen_at_once_and_raises_nothing(lockstep):
    bench = lockstep("mi300a")
    bench.sample()
    bench.node.repartition(bench.gpu, 6)
    bench.node.start(Workload(gpu=bench.gpu, partition=4, demand=steady(0.6)))
    scrape = bench.scrape()
    assert bench.snapshot.gpus[0].info.compute_partition == "CPX"
    assert scrape.value("partition_utilization_ratio", partition="4") == 0.6
    assert len(scrape.all("partition_info")) == 6
    assert not scrape.all("health_finding")


def test_a_gpu_given_to_a_guest_is_no_longer_ours(lockstep):
    bench = lockstep(boards(cards.MI300X, 2), rocm=None, expect_gpus=2)
    bench.sample()
    bench.gpu.driver = "vfio-pci"
    bench.node.replug(bench.gpu)
    assert [gpu.health.state for gpu in bench.sample().gpus] == ["healthy"]
    assert bench.snapshot.node_findings == ()


@pytest.mark.parametrize("spelling", ["amdgpu_xcp_2", "amdgpu_xcp.2"])
def test_the_kernels_own_driver(lockstep, spelling):
    bench = lockstep(boards(cards.MI300X, 1, partitions=8), rocm=None)
    tree = bench.node.tree
    tree.remove("sys/module/amdgpu/version")
    for name in ("devices/platform/amdgpu_xcp_2", "class/drm/renderD131", "class/drm/card3"):
        tree.remove(f"sys/{name}")
    amdgpu.add_drm_nodes(tree, f"sys/devices/platform/{spelling}", 3, "")
    gpu = bench.sample().gpus[0]
    assert gpu.info.driver_version == "6.8.0-simulated"
    assert [part.platform_device for part in gpu.partitions[:4:3]] == [None, spelling]
    assert (gpu.partitions[3].render_node, gpu.partitions[3].card_node) == ("renderD131", "card3")


def test_every_series_of_a_gpu_has_its_address_and_keeps_its_labels(lockstep):
    bench = lockstep(boards(cards.MI300X, 2))
    bench.run(15)

    def board_series(scrape):
        return [(s.name, s.labels) for s in scrape.samples if "container" not in s.name]

    idle = board_series(bench.scrape())
    addresses = load_each(bench)
    assert board_series(bench.scrape()) == idle
    for name, labels in idle:
        assert labels.get("gpu") in addresses or name.startswith(("amdgpu_exporter", "amdgpu_node"))


def test_other_devices_are_ignored(lockstep):
    bench = lockstep([], rocm=None)
    tree = bench.node.tree
    pci.plug(tree, pci.device_folder("0000:11:00.0"), 0x10DE, 0x2330, 0x030200)  # NVIDIA
    pci.plug(
        tree, pci.device_folder("0000:12:00.1"), pci.AMD, 0xAB30, 0x040300
    )  # a Radeon's sound device
    pci.plug(tree, pci.device_folder("0000:13:00.0"), pci.AMD, 0x515E, 0x030000)  # ATI ES1000
    snapshot = bench.sample()
    assert snapshot.gpus == ()
    assert "no AMD GPU" in snapshot.exporter.features["driver"].detail
