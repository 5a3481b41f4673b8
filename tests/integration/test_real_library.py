"""The installed command on the real libamd_smi, against AMD's own readers and real Prometheus."""

import json
import os
import subprocess
import sys

import pytest

from rocm_exporter.simulator.cards import GIB, MIB
from rocm_exporter.simulator.workloads import Workload, steady
from tests.support.components import require
from tests.support.processes import Exporter, Prometheus, animated, children
from tests.support.real_library import on_real_library
from tests.support.waiting import wait_for

NVML = """
import json, pynvml
pynvml.nvmlInit()
handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
print(json.dumps([
    [
        pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100,
        pynvml.nvmlDeviceGetMemoryInfo(handle).used,
        pynvml.nvmlDeviceGetPowerUsage(handle) / 1000,
        pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU),
    ]
    for handle in handles
]))
"""


@pytest.fixture
def busy_node(make_node):
    """Each GPU has figures of its own, and they have settled."""
    node = make_node("mi300x")
    for index, gpu in enumerate(node.gpus):
        node.start(
            Workload(gpu=gpu, demand=steady(0.07 + index * 0.13), vram_bytes=(index + 1) * GIB)
        )
    node.step(600)
    with animated(node):
        yield node


def ours(node):
    with Exporter.on(node) as exporter:
        exporter.wait()
        scrape = exporter.scrape()
    assert {s.labels["source"] for s in scrape.all("source_info")} == {"amdsmi"}
    figures = [
        [
            scrape.value("utilization_ratio", gpu=gpu.address),
            scrape.value("memory_used_bytes", gpu=gpu.address),
            scrape.value("power_watts", gpu=gpu.address),
            scrape.value("temperature_celsius", gpu=gpu.address, sensor="hotspot"),
        ]
        for gpu in node.gpus
    ]
    assert all(len(set(column)) == 8 for column in zip(*figures, strict=True))
    return figures


def json_from(node, *command):
    return json.loads(subprocess.check_output(on_real_library(node.root, *command)))


def test_agrees_with_the_amd_smi_cli(busy_node):
    cli = [sys.executable, require("amdsmi") / "usr/libexec/amdsmi_cli/amdsmi_cli.py"]
    flags = ["--usage", "--mem-usage", "--power", "--temperature", "--json"]
    theirs = [
        [
            gpu["usage"]["gfx_activity"]["value"] / 100,
            gpu["mem_usage"]["used_vram"]["value"] * MIB,
            gpu["power"]["socket_power"]["value"],
            gpu["temperature"]["hotspot"]["value"],
        ]
        for gpu in json_from(busy_node, *cli, "metric", *flags)["gpu_data"]
    ]
    assert ours(busy_node) == theirs


def test_agrees_with_the_pynvml_shim(busy_node):
    shim = [f"PYTHONPATH={require('pynvml')}", sys.executable, "-c", NVML]
    assert ours(busy_node) == json_from(busy_node, *shim)


def test_real_prometheus_scrapes_it(busy_node, tmp_path):
    with Exporter.on(busy_node) as exporter, Prometheus.scraping(tmp_path, exporter) as prometheus:
        load = wait_for(lambda: prometheus.query('amdgpu_utilization_ratio{gpu="0000:23:00.0"}'))
        assert load[0]["value"][1] == "0.2"
        assert prometheus.query("sum(amdgpu_up)")[0]["value"][1] == "8"
        assert wait_for(lambda: prometheus.query("rate(amdgpu_energy_joules_total[1m]) > 0"))
        assert prometheus.query("min_over_time(up[1m])")[0]["value"][1] == "1"


@pytest.mark.parametrize("rocm", ["amdsmi", "old_amdsmi"])
def test_holds_no_device_between_samples(make_node, rocm):
    with Exporter.on(make_node("mi250x"), rocm=rocm, interval=3600) as exporter:
        gpu = exporter.wait().gpus[0]
        assert (gpu.source, gpu.info.uuid is not None) == ("amdsmi", True)
        (worker,) = children(exporter.process.pid)
        held = [os.readlink(f"/proc/{worker}/fd/{fd}") for fd in os.listdir(f"/proc/{worker}/fd")]
    assert any("progress" in path for path in held)
    # The text files of sysfs that stay open hold no device: see test_kept_files.py.
    assert not [path for path in held if "/dev/kfd" in path or "/dev/dri/" in path]
    assert not [path for path in held if "/hwmon/" in path or path.endswith("gpu_metrics")]
