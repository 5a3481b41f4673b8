"""/metrics/amd and /metrics/dcgm, against what the simulated GPUs really do."""

import pytest
from msgspec.structs import replace

from rocm_exporter.health.kernel_messages import EVENTS
from rocm_exporter.health.rules import BY_REASON
from rocm_exporter.metrics.compat.amd import amd_metrics
from rocm_exporter.metrics.compat.dcgm import dcgm_metrics
from rocm_exporter.metrics.compat.dcgm_peer import DCGM
from rocm_exporter.metrics.compat.xid import XIDS
from rocm_exporter.model import Allocation
from rocm_exporter.pipeline.freshness import aged
from rocm_exporter.simulator.cards import GIB, MIB
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.kernels import KERNELS
from rocm_exporter.simulator.tenants import pod, slurm_job
from rocm_exporter.simulator.workloads import Workload, steady
from rocm_exporter.sources.tenant import TenantFilter
from tests.support.scrape import Scrape, rendered


def amd(snapshot, prefix=""):
    return Scrape(rendered(amd_metrics(prefix), snapshot))


def dcgm(snapshot):
    return Scrape(rendered(dcgm_metrics(), snapshot))


def start(run, cgroup, gpu=0, partition=0):
    gpu = run.node.gpus[gpu]
    work = Workload(
        gpu=gpu, partition=partition, cgroup=cgroup, demand=steady(0.57), vram_bytes=2 * GIB
    )
    run.node.start(work)
    run.look_up()


def test_figures_are_in_each_exporters_units(lockstep):
    run = lockstep("mi300x")
    start(run, pod(run.node, "team", "train-0", "main"))
    run.gpu.ecc["umc", "ce"], run.gpu.ecc["xgmi_wafl", "ce"], run.gpu.pcie_replays = 3, 4, 9
    run.node.step(600)
    run.sample()
    snapshot = run.run(20)
    readings, total = snapshot.gpus[0].readings, run.gpu.card.memory_bytes // MIB
    watts, hotspot = round(run.gpu.watts), run.gpu.celsius("junction")
    joules = run.gpu.watts * 20

    expected = {
        "gpu_health": 1,
        "gpu_gfx_activity": 57,
        "gpu_gfx_busy_instantaneous": 57,
        "gpu_used_vram": 2048 + 283,
        "gpu_total_vram": total,
        "gpu_free_vram": total - 2048 - 283,
        "gpu_free_gtt": 65536 - 22,
        "gpu_package_power": watts,
        "gpu_power_usage": watts,
        "gpu_average_package_power": None,
        "gpu_energy_consumed": pytest.approx(joules * 1e6, rel=0.01),
        "gpu_junction_temperature": hotspot,
        "gpu_edge_temperature": None,
        "gpu_ecc_correct_total": 7,
        "gpu_ecc_correct_xgmi_wafl": 4,
        "gpu_ecc_uncorrect_total": 0,
        "gpu_ecc_correct_mpio": None,
        "gpu_violation_hbm_thermal_residency_percentage": 0,
        "pcie_max_speed": 32,
        "pcie_replay_count": 9,
        "pcie_bandwidth": readings.sensors.pcie_bytes_per_second * 8 / 1e6,
    }
    labels = {"gpu_id": "0", "pod": "train-0", "namespace": "team", "container": "main"}
    labels |= {"card_model": "102-G30211-0C", "gpu_compute_partition_type": "spx"}
    scrape = amd(snapshot)
    assert {name: scrape.value(name, **labels) for name in expected} == expected
    assert scrape.value("gpu_clock", clock_type="memory", **labels) == 1300
    assert scrape.value("gpu_nodes_total", simulated="true") == 8

    expected = {
        "GPU_UTIL": 57,
        "FB_USED": 2048 + 283,
        "FB_FREE": total - 2048 - 283,
        "POWER_USAGE": watts,
        "POWER_MGMT_LIMIT": 750,
        "GPU_TEMP": hotspot,
        "SM_CLOCK": run.gpu.clock_mhz(0.57),
        "MEM_CLOCK": 1300,
        # The parser gives every counter's samples a _total.
        "TOTAL_ENERGY_CONSUMPTION_total": pytest.approx(joules * 1000, rel=0.01),
        "PCIE_REPLAY_COUNTER_total": 9,
    }
    labels = {"gpu": "0", "pci_bus_id": "00000000:05:00.0", "pod": "train-0"}
    labels |= {"Hostname": snapshot.hostname, "hostname": snapshot.hostname}
    scrape = dcgm(snapshot)
    assert {name: scrape.value(f"DCGM_FI_DEV_{name}", **labels) for name in expected} == expected
    assert "_total" not in scrape.text


def test_a_package_of_two_dies_is_counted_once(lockstep):
    run = lockstep("mi250x")
    scrape = amd(run.run(10), "amd_")
    assert scrape.by("gpu_id", "amd_gpu_average_package_power").keys() == {"0", "2", "4", "6"}
    assert not scrape.all("amd_gpu_package_power")
    assert len(scrape.all("amd_gpu_hbm_temperature", gpu_id="1", gpu_partition_id="NA")) == 4
    assert all(sample.name.startswith("amd_") for sample in scrape.samples)


def test_partitions_have_their_own_load_and_the_board_is_counted_once(lockstep):
    run = lockstep("mi300x-cpx")
    start(run, slurm_job(77), gpu=1, partition=3)
    snapshot = run.run(10)
    scrape = amd(snapshot)
    loads = scrape.by("gpu_id", "gpu_gfx_busy_instantaneous")
    assert loads == dict.fromkeys(map(str, range(64)), 0) | {"11": 57}
    assert scrape.by("gpu_partition_id", "gpu_used_vram", job_id="77") == {"3": 2048}
    assert [s.labels["gpu_partition_id"] for s in scrape.all("gpu_package_power")] == ["0"] * 8
    assert scrape.value("gpu_nodes_total") == 64
    scrape = dcgm(snapshot)
    assert scrape.by("GPU_I_ID", "DCGM_FI_DEV_GPU_UTIL", hpc_job="77", gpu="1") == {"3": 57}
    assert [s.labels.get("GPU_I_ID") for s in scrape.all("DCGM_FI_DEV_POWER_USAGE")] == [None] * 8
    assert {s.name for s in scrape.samples if "GPU_I_ID" in s.labels} == DCGM.by_partition


def test_a_shared_gpu_has_one_series_and_blames_no_single_pod(lockstep):
    run = lockstep("mi300x")
    for name in ("a", "b"):
        start(run, pod(run.node, "team", name, name))
    snapshot = run.run(10)
    (shared,) = amd(snapshot).all("gpu_package_power", gpu_id="0")
    assert (shared.labels["namespace"], shared.labels.get("pod")) == ("team", None)
    given = Allocation(gpu=run.gpu.address, container="c", pod="owner", namespace="other")
    allocated = amd(replace(snapshot, allocations=(given,)))
    assert allocated.by("pod", "gpu_package_power", gpu_id="0").keys() == {"owner"}


def test_health_is_zero_only_when_unhealthy_and_absent_when_unknown(lockstep):
    run = lockstep("mi300x")
    sick, degraded, *_ = run.node.gpus
    with FAULTS["ecc_uncorrectable"](run.node, sick), FAULTS["pages_retired"](run.node, degraded):
        snapshot = run.run(10)
    assert list(amd(snapshot).by("gpu_id", "gpu_health").values()) == [0] + [1] * 7
    stale = aged(snapshot, 60)
    assert amd(stale).by("gpu_id", "gpu_health") == {"0": 0, "1": 1}
    assert {sample.name for sample in amd(stale).samples} == {"gpu_health", "gpu_nodes_total"}
    assert {sample.name for sample in dcgm(stale).samples} == {"amdgpu_nearest_xid"}
    assert dcgm(stale).by("gpu", "amdgpu_nearest_xid") == {"0": 48, "1": 0}


def test_a_partitioned_board_with_an_old_table_still_has_a_utilization(lockstep):
    run = lockstep("mi300x-cpx", rocm=None, kernel=KERNELS["6.12"])
    run.node.start(Workload(gpu=run.gpu, partition=3, demand=steady(0.8)))
    loads = dcgm(run.sample()).all("DCGM_FI_DEV_GPU_UTIL")
    assert [(s.value, s.labels.get("GPU_I_ID")) for s in loads] == [(10, None)] + [(0, None)] * 7


def test_a_sidecar_on_a_later_partition_has_its_boards_readings(lockstep):
    run = lockstep("mi300x-cpx", rocm=None)
    run.node.start(Workload(gpu=run.gpu, partition=3, demand=steady(0.8), cgroup=slurm_job(7)))
    own = TenantFilter(None, None, "job_7").view(run.sample())
    assert dcgm(own).value("DCGM_FI_DEV_POWER_USAGE") == round(run.gpu.watts)


def test_dcgms_errors_and_throttling_are_in_its_units(lockstep):
    run = lockstep("mi300x")
    start(run, pod(run.node, "team", "train-0", "main"))
    run.gpu.ecc.update({("umc", "ce"): 3, ("gfx", "ce"): 4, ("gfx", "ue"): 2, ("umc", "de"): 9})
    run.gpu.bad_pages, run.gpu.pcie_lanes = "RRRPPPPPF", 8
    run.gpu.throttled = {"ppt": 0.5, "socket_thm": 0.25, "hbm_thm": 1.0}
    run.node.step(600)
    run.sample()
    scrape = dcgm(snapshot := run.run(20))
    controller = snapshot.gpus[0].readings.sensors.memory_utilization_ratio
    assert 0 < controller < 0.57
    expected = {
        "DEV_ECC_SBE_VOL_TOTAL_total": 7,
        "DEV_ECC_DBE_VOL_TOTAL_total": 2,
        "DEV_RETIRED_PENDING": 5,
        "DEV_PCIE_LINK_WIDTH": 8,
        "DEV_ENFORCED_POWER_LIMIT": 750,
        "DEV_FB_USED_PERCENT": (2048 + 283) * MIB / run.gpu.card.memory_bytes,
        "DEV_POWER_VIOLATION_total": pytest.approx(10e9, rel=0.01),
        "DEV_THERMAL_VIOLATION_total": pytest.approx(5e9, rel=0.01),
        "PROF_GR_ENGINE_ACTIVE": 0.57,
        "PROF_DRAM_ACTIVE": pytest.approx(controller),
    }
    assert {name: scrape.value(f"DCGM_FI_{name}", gpu="0") for name in expected} == expected


@pytest.mark.parametrize(
    ("fault", "xid"),
    {
        "lost": 79,
        "ecc_uncorrectable": 48,
        "bad_page_limit": 64,
        "firmware_frozen": 62,
        "firmware_unresponsive": 119,
        "xgmi_link_down": 74,
        "ecc_deferred": 94,
        "ecc_correctable_rate": 92,
        "ring_timeout": 43,
        "page_fault": 31,
        "temperature_high": 0,
    }.items(),
)
def test_a_fault_has_its_xid_on_the_same_series_though_the_workload_ends(lockstep, fault, xid):
    run = lockstep("mi300x", rocm=None)
    start(run, slurm_job(77))
    before = dcgm(run.run(10)).all("amdgpu_nearest_xid")
    assert [sample.value for sample in before] == [0] * 8
    with FAULTS[fault](run.node, run.gpu):
        for work in list(run.node.workloads):
            run.node.stop(work.pid)
        after = dcgm(run.run(20)).all("amdgpu_nearest_xid")
    assert [sample.value for sample in after] == [xid] + [0] * 7
    assert [sample.labels for sample in after] == [sample.labels for sample in before]


def test_an_xid_that_only_the_log_shows_passes(lockstep):
    run = lockstep("mi300x", rocm=None)
    run.sample()
    with FAULTS["page_fault"](run.node, run.gpu):
        run.sample()
    assert dcgm(run.sample(280)).value("amdgpu_nearest_xid", gpu="0") == 31
    assert dcgm(run.sample(30)).value("amdgpu_nearest_xid", gpu="0") == 0


def test_every_xid_stands_for_something_that_happens():
    assert {reason for xid in XIDS for reason in xid.reasons} <= BY_REASON.keys()
    assert {event for xid in XIDS for event in xid.events} <= set(EVENTS)


@pytest.mark.parametrize("profile", ["mi300x-cpx", "radeon", "mi300x-vf"])
def test_with_no_library_a_gpu_has_the_uuid_that_the_library_gives(lockstep, profile):
    theirs = [gpu.info.uuid for gpu in lockstep(profile).sample().gpus]
    assert all(theirs) != (profile == "mi300x-vf")
    snapshot = lockstep(profile, rocm=None).sample()
    assert [s.labels.get("UUID") for s in dcgm(snapshot).all("amdgpu_nearest_xid")] == theirs
    assert [s.labels.get("gpu_uuid") for s in amd(snapshot).all("gpu_power_usage")] == theirs
