"""Firmware versions, AER counts, held clocks, the baseboard's power and crash dumps."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
from pytest import approx

from rocm_exporter.metrics.compat.amd import amd_metrics
from rocm_exporter.outputs.http.prometheus import Exposition
from rocm_exporter.simulator import cards, tenants
from rocm_exporter.simulator.gpu import Firmware
from rocm_exporter.simulator.kernels import KERNELS
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, steady
from rocm_exporter.sources.tenant import TenantFilter
from tests.support.processes import animated
from tests.support.real_library import on_real_library
from tests.support.scrape import Scrape
from tests.support.waiting import wait_for

both_sources = pytest.mark.parametrize("rocm", ["amdsmi", None])
VIOLATIONS = """
import json, os, sys
sys.path.append(os.environ["ROCM_PATH"] + "/share/amd_smi")
import amdsmi
amdsmi.amdsmi_init()
status = amdsmi.amdsmi_get_violation_status(amdsmi.amdsmi_get_processor_handles()[0])
print(json.dumps([status[f"per_gfx_clk_below_host_limit_{c}"][0][0] for c in ("pwr", "thm")]))
"""


def reasons(snapshot):
    return [finding.reason for finding in snapshot.gpus[0].health.findings]


@pytest.fixture
def bench(lockstep):
    return lockstep(boards(cards.MI300X, 1), rocm=None)


@pytest.mark.parametrize("kernel", ["6.1", "7.2"])
def test_firmware_versions_leave_out_what_is_absent_and_outlast_the_gpu(lockstep, kernel):
    bench = lockstep(boards(cards.MI250X, 1), rocm=None, kernel=KERNELS[kernel])
    bench.sample()
    bench.gpu.on_bus = False
    bench.node.replug(bench.gpu)
    labels = [sample.labels for sample in bench.scrape().all("firmware_info")]
    versions = {each["component"]: each["version"] for each in labels}
    assert (len(versions), versions["smc"], versions["ta_ras"]) == (10, "0x00740c06", "0x00740c08")


def test_aer_counts_are_summed_from_the_gpu_up_to_its_slot(bench):
    bench.gpu.aer.update({(level, "correctable"): 10**level for level in range(4)})
    bench.gpu.aer.update({(0, "nonfatal"): 2, (3, "fatal"): 3})
    counts = bench.scrape().by("error_type", "pcie_aer_errors_total")
    assert counts == {"correctable": 1111, "nonfatal": 2, "fatal": 3}
    assert reasons(bench.run(60)) == []  # they may be months old


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("correctable", []), ("nonfatal", ["pcie_error"]), ("fatal", ["pcie_error"])],
)
def test_a_new_uncorrected_error_at_a_bridge_is_a_finding_with_no_log(bench, kind, expected):
    bench.sample()
    bench.gpu.aer[2, kind] += 1
    assert reasons(bench.run(30)) == reasons(bench.run(570, step=30)) == expected
    assert reasons(bench.run(30)) == []


def test_aer_counts_go_on_when_one_device_starts_again(bench):
    bench.gpu.aer.update({(0, "fatal"): 5, (3, "fatal"): 7})
    bench.sample()
    bench.gpu.aer[0, "fatal"] = 0
    assert reasons(bench.run(60)) == []
    assert bench.scrape().value("pcie_aer_errors_total", error_type="fatal") == 12


def test_aer_counts_and_a_crash_dump_are_seen_while_no_sensor_answers(lockstep):
    bench = lockstep(boards(cards.MI300X, 1))
    assert bench.scrape().value("crash_dump_waiting") == 0
    bench.gpu.firmware, bench.gpu.has_crash_dump = Firmware.IN_RESET, True
    bench.gpu.aer[0, "fatal"] = 1
    scrape = bench.scrape(30)
    assert (scrape.value("up"), scrape.value("crash_dump_waiting")) == (0, 1)
    assert scrape.value("pcie_aer_errors_total", error_type="fatal") == 1
    bench.gpu.has_crash_dump = False
    assert bench.scrape().value("crash_dump_waiting") == 0


def test_a_guest_with_no_aer_has_no_counts(lockstep):
    bench = lockstep(boards(cards.MI300X_VF, 1), rocm=None)
    assert not bench.scrape().all("pcie_aer_errors_total")


@both_sources
def test_the_slowest_xcc_shows_what_the_mean_hides(lockstep, rocm):
    bench = lockstep(boards(cards.MI300X, 1), rocm=rocm)
    bench.node.start(Workload(gpu=bench.gpu, demand=steady(0.9)))
    bench.gpu.slow_xccs = {5: 1300}
    scrape = bench.scrape()
    assert scrape.value("slowest_xcc_clock_hertz") == 1.3e9
    assert scrape.value("clock_hertz", clock="gfx") == 2e9


@both_sources
@pytest.mark.parametrize(("table", "partitions"), [("1.7", 1), ("1.8", 1), ("1.8", 8), ("1.9", 2)])
def test_time_below_the_clock_limit(lockstep, rocm, table, partitions):
    bench = lockstep(boards(replace(cards.MI300X, table=table), 1, partitions), rocm=rocm)
    works = [Workload(gpu=bench.gpu, partition=n, demand=steady(0.9)) for n in range(partitions)]
    for work in works:
        bench.node.start(work)
    bench.gpu.throttled = {"ppt": 0.3, "socket_thm": 0.1}
    bench.sample()
    bench.node.step(8)
    works[-1].demand = steady(0)
    scrape = bench.scrape(2)
    by_cause = {} if table == "1.7" else {"power": 3, "thermal": 1, "low_utilization": 2}
    assert scrape.by("cause", "below_clock_limit_seconds_total") == approx(by_cause)
    assert scrape.value("below_clock_limit_overall_seconds_total") == approx(8 * 0.3 + 2)

    amd = Scrape(Exposition(amd_metrics("amdgpu_")).render(bench.snapshot).decode())
    assert amd.value("gpu_violation_current_accumulated_counter") == 10_000
    assert amd.value("gpu_violation_ppt_residency_accumulated") == 3000
    assert amd.value("gpu_violation_gfx_clock_below_host_limit_total_accumulated") == 4400
    assert amd.value("gpu_violation_gfx_clock_below_host_limit_total_percentage") == 44
    assert amd.value("gpu_violation_low_utilization_percentage") == (20 if by_cause else None)


def test_the_real_library_takes_those_counters_in_the_same_unit(make_node):
    node = make_node(boards(cards.MI300X, 1))
    node.gpus[0].throttled = {"ppt": 0.6, "socket_thm": 0.2}
    command = on_real_library(node.root, sys.executable, "-c", VIOLATIONS)
    with animated(node, step_seconds=0.005):  # it looks for 0.1 s, and may find no step in that
        wait_for(lambda: json.loads(subprocess.check_output(command)) == approx([60, 20], abs=3))


@both_sources
def test_node_and_baseboard_power_are_on_the_first_gpu_and_not_a_tenants(lockstep, rocm):
    bench = lockstep(boards(cards.MI355X, 2), rocm=rocm)
    cgroup = tenants.pod(bench.node, "team", "train-0", "main")
    bench.node.start(Workload(gpu=bench.gpu, demand=steady(1), cgroup=cgroup))
    bench.look_up()
    scrape, first = bench.scrape(), bench.gpu.address
    assert scrape.by("gpu", "node_power_watts") == {first: 1533}
    assert scrape.by("gpu", "node_power_cap_watts") == {first: 11_200}
    assert scrape.by("gpu", "baseboard_power_watts") == {first: 2173}
    assert scrape.by("gpu", "baseboard_power_cap_watts") == {first: 13_500}
    own = Scrape.of(TenantFilter("team", None, None).view(bench.snapshot))
    assert own.value("power_watts") == 1400
    assert not own.all("node_power_watts") + own.all("baseboard_power_watts")


@pytest.mark.parametrize("watts", [0, 65535])
def test_node_power_that_is_off_or_unset_is_absent(lockstep, watts):
    bench = lockstep(boards(cards.MI355X, 1), rocm=None)
    bench.gpu.table_frozen = True
    bench.node.tree.write(bench.gpu.folder, {"board/node_power": watts})
    scrape = bench.scrape()
    assert (scrape.value("node_power_watts"), scrape.value("baseboard_power_watts")) == (None, 773)
