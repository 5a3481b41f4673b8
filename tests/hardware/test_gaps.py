"""What the metrics table lacks, or gives a false 0 for, comes from hwmon."""

import errno

import pytest
from pytest import approx

from rocm_exporter.simulator import amdgpu, cards
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.table_values import UNSET
from rocm_exporter.simulator.tables import metrics_table
from rocm_exporter.simulator.tree import ReadFailure
from rocm_exporter.simulator.workloads import Workload, steady
from tests.hardware.test_do_no_harm import device_folders, watch  # noqa: F401

both_sources = pytest.mark.parametrize("rocm", ["amdsmi", None])


def warmed_up(lockstep, card, load, rocm):
    bench = lockstep(boards(card, 1), rocm=rocm)
    bench.node.start(Workload(gpu=bench.gpu, demand=steady(load)))
    bench.sample(600)
    return bench


def sensors_with(bench, **fields):
    """Of one sample, whose table has these in place of the true figures."""
    bench.gpu.table_frozen = True
    bench.node.step(0.1)
    bench.node.tree.write(bench.gpu.folder, {"gpu_metrics": metrics_table(bench.gpu, **fields)})
    (gpu,) = bench.sample(0).gpus
    assert gpu.source == "amdsmi" or gpu.table_decoded
    return gpu.readings.sensors


def sensor_files(names):
    return {name for name in +names if name.endswith(("_input", "_average", "_percent"))}


@pytest.mark.parametrize("rocm", ["amdsmi", "old_amdsmi", None])
def test_an_mi50_has_its_power_and_energy(lockstep, rocm):
    bench = warmed_up(lockstep, cards.MI50, 100 / 205, rocm)
    scrape = bench.scrape(10)
    assert rocm != "amdsmi" or scrape.by("source", "source_info") == {"amdsmi": 1}
    assert (scrape.value("power_watts"), scrape.value("energy_joules_total")) == (120, 1200)
    assert scrape.value("container_power_watts") == approx(120)
    assert scrape.by("rail", "voltage_volts") == {"gfx": 0.871}
    assert (scrape.value("pcie_link_lanes"), scrape.value("health_state", state="healthy")) == (
        16,
        1,
    )


@both_sources
def test_each_figure_that_hwmon_has_too(lockstep, watch, rocm):  # noqa: F811
    bench = warmed_up(lockstep, cards.RX7900XTX, 0.6, rocm)
    true = sensors_with(bench)
    opened = watch(*device_folders(bench))
    never_0 = {
        "current_socket_power": "power1_average",
        "temperature_edge": "temp1_input",
        "temperature_hotspot": "temp2_input",
        "temperature_mem": "temp3_input",
        "current_gfxclk": "freq1_input",
        "current_uclk": "freq2_input",
        "voltage_gfx": "in0_input",
        "current_fan_speed": "fan1_input",
    }
    may_be_0 = {
        "average_gfx_activity": "gpu_busy_percent",
        "average_umc_activity": "mem_busy_percent",
        "average_mm_activity": "vcn_busy_percent",
    }
    for field, file in (never_0 | may_be_0).items():
        for value in (UNSET, 0) if field in never_0 else (UNSET,):
            assert sensors_with(bench, **{field: value}) == true, (field, value)
            assert sensor_files(opened()) == {file}, (field, value)


@both_sources
def test_true_zeros_stand_and_cost_no_read(lockstep, watch, rocm):  # noqa: F811
    bench = warmed_up(lockstep, cards.RX7900XTX, 0, rocm)
    opened = watch(*device_folders(bench))
    sensors = sensors_with(bench, current_gfxclk=0)
    assert (sensors.utilization_ratio, sensors.clock_hertz["gfx"], sensors.fan_rpm) == (0, 0, 0)
    assert not sensor_files(opened())


@both_sources
def test_a_fan_that_has_failed_reads_0(lockstep, rocm):
    bench = warmed_up(lockstep, cards.RX7900XTX, 1, rocm)
    bench.node.tree.write(amdgpu.hwmon_folder(bench.gpu), {"fan1_input": 0})
    sensors = sensors_with(bench, current_fan_speed=0)
    assert (sensors.fan_rpm, sensors.fan_ratio) == (0, approx(0.59, abs=0.01))


@both_sources
def test_a_false_0_in_both_places_is_no_reading(lockstep, rocm):
    bench = warmed_up(lockstep, cards.MI300X, 0.5, rocm)
    files = dict.fromkeys(("power1_input", "temp3_input", "freq2_input"), 0)
    bench.node.tree.write(amdgpu.hwmon_folder(bench.gpu), files)
    sensors = sensors_with(bench, current_socket_power=0, temperature_mem=0, current_uclk=0)
    assert sensors.power_watts is None
    assert "memory" not in {*sensors.temperature_celsius, *sensors.clock_hertz}


@both_sources
@pytest.mark.parametrize(
    ("profile", "files"), [("mi300x", set()), ("mi300x-vf", set()), ("mi250x", {"in0_input"})]
)
def test_an_instinct_costs_only_the_files_that_add_a_figure(lockstep, watch, rocm, profile, files):  # noqa: F811
    bench = lockstep(profile, rocm=rocm)
    bench.gpu = bench.node.gpus[1]  # of an MI250X, the die whose 0 W means "not mine"
    bench.sample()
    opened = watch(*device_folders(bench))
    bench.run(10)
    assert sensor_files(opened()) == files


@both_sources
def test_the_boards_voltage_is_only_in_hwmon(lockstep, rocm):
    bench = lockstep(boards(cards.MI355X, 1), rocm=rocm)
    assert bench.scrape().by("rail", "voltage_volts") == {"board": 54}


def test_no_more_is_asked_after_a_sensor_times_out(lockstep, watch):  # noqa: F811
    bench = warmed_up(lockstep, cards.RX7900XTX, 0.6, "amdsmi")
    files = ("power1_average", "temp2_input", "in0_input")
    bench.node.tree.write(
        amdgpu.hwmon_folder(bench.gpu), dict.fromkeys(files, ReadFailure(errno.ETIME))
    )
    opened = watch(*device_folders(bench))
    sensors = sensors_with(bench, current_socket_power=0, temperature_hotspot=0, voltage_gfx=0)
    assert (sensors.utilization_ratio, sensors.power_watts) == (0.6, None)
    assert len(sensor_files(opened())) == 1
