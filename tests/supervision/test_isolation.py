"""A fault in our own code costs only its GPU, rule, metric or route, and is counted and logged."""

import dataclasses
import logging

import aiohttp
import pytest
from msgspec.structs import replace

from rocm_exporter import Sampler
from rocm_exporter.hardware.messages import GpuDescription, RawGpu, RawNode, ReadStatus
from rocm_exporter.hardware.wire import LENGTH, decode_reply, frame_reply
from rocm_exporter.health import kernel_log, monitor
from rocm_exporter.model import Memory
from rocm_exporter.outputs.http.server import HttpServer
from rocm_exporter.pipeline.counters import GpuCounters
from rocm_exporter.settings import ServeSettings
from rocm_exporter.simulator import cards
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, steady
from rocm_exporter.tenants.docker import Docker
from rocm_exporter.usage.attribute import Attributor
from rocm_exporter.views import node as overview
from tests.support.processes import animated, free_port
from tests.support.scrape import Scrape
from tests.support.secured import FixedSource
from tests.support.stand_in import add_to_wrapper, stand_in_rocm
from tests.support.waiting import until


def broken(*_):
    raise RuntimeError("a bug")


def states(snapshot):
    return [gpu.health.state for gpu in snapshot.gpus]


def errors_logged(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno == logging.ERROR]


@pytest.fixture
def bench(lockstep):
    bench = lockstep(boards(cards.MI300X, 2), rocm=None)
    bench.node.start(Workload(gpu=bench.gpu, demand=steady(0.5)))
    bench.run(10)
    bench.expects_errors = True
    return bench


@pytest.mark.parametrize("wrong", ["text", 1.5, 1 << 70, object()])
def test_a_wrong_value_from_the_worker_costs_its_gpu(wrong):
    good = RawGpu(device=GpuDescription(address="good"), status=ReadStatus.OK, read_at=1)
    bad = replace(good, device=GpuDescription(address="bad"), memory=Memory(used_bytes=wrong))
    node = decode_reply(frame_reply(RawNode(gpus=(bad, good)))[LENGTH.size :])
    assert (node.gpus, list(node.misread)) == ((good,), ["bad"])


@pytest.mark.parametrize("outcome", ["7", "1 / 0"], ids=["a wrong type", "an exception"])
async def test_a_gpu_that_our_reader_fails_on_is_unknown_and_the_rest_go_on(
    make_node, caplog, outcome
):
    node = make_node(boards(cards.MI300X, 2))
    add_to_wrapper(  # which is code that the worker runs
        node,
        "from rocm_exporter.hardware.sysfs import SysfsGpu\n"
        "SysfsGpu.has_crash_dump = lambda self: "
        f"{outcome} if self._folder.endswith({node.gpus[0].address!r}) else False\n",
    )
    with animated(node):
        async with Sampler(**node.settings, interval=0.1, rocm_path=stand_in_rocm(node)) as sampler:
            await until(lambda: sampler.snapshot.exporter.errors.get("worker_error", 0) >= 5)
            snapshot = sampler.snapshot
    assert (states(snapshot), snapshot.node_read) == (["unknown", "healthy"], True)
    assert [gpu.up for gpu in snapshot.gpus] == [False, True]
    (line,) = errors_logged(caplog)
    assert node.gpus[0].address in line


def test_counting_that_fails_costs_its_gpu(bench, monkeypatch, caplog):
    update = GpuCounters.update
    with monkeypatch.context() as patch:
        patch.setattr(
            GpuCounters,
            "update",
            lambda self, raw: (broken if raw.device.address == bench.gpu.address else update)(
                self, raw
            ),
        )
        assert states(bench.run(15)) == ["unknown", "healthy"]
    assert (bench.errors.by_kind, len(errors_logged(caplog))) == ({"pipeline_error": 3}, 1)
    assert states(bench.sample()) == ["healthy"] * 2


def test_a_rule_that_raises_costs_that_rule(bench, monkeypatch, caplog):
    rules = [
        dataclasses.replace(r, check=broken) if r.reason == "lost" else r for r in monitor.RULES
    ]
    monkeypatch.setattr(monitor, "RULES", rules)
    with FAULTS["ecc_uncorrectable"](bench.node, bench.gpu):
        assert states(bench.run(10)) == ["unhealthy", "healthy"]
    assert bench.errors.by_kind == {"rule_error": 4}
    assert errors_logged(caplog) == ["the health rule lost failed, and the rest goes on"]


def test_a_log_line_that_we_fail_on_costs_that_line(bench, monkeypatch):
    classify = kernel_log.classify
    monkeypatch.setattr(
        kernel_log, "classify", lambda t, at: broken() if "odd" in t else classify(t, at)
    )
    bench.node.log(bench.gpu, "an odd line")
    with FAULTS["ring_timeout"](bench.node, bench.gpu):
        assert states(bench.sample()) == ["degraded", "healthy"]
    assert bench.errors.by_kind == {"rule_error": 1}


def test_a_division_that_fails_does_not_pass_for_unused_gpus(bench, monkeypatch):
    monkeypatch.setattr(Attributor, "attribute", broken)
    snapshot = bench.sample()
    assert snapshot.gpus[0].readings.sensors.utilization_ratio == 0.5
    assert (snapshot.containers, snapshot.gpus[0].processes_known) == ((), False)
    assert bench.errors.by_kind == {"pipeline_error": 1}


async def test_a_lookup_that_fails_costs_its_names(monkeypatch, caplog, tmp_path):
    monkeypatch.setattr(Docker, "_fetch", broken)
    docker = Docker(str(tmp_path), ())
    for _ in range(2):
        await docker.poll_once()
    assert (docker.feature.up, len(errors_logged(caplog))) == (False, 1)


async def test_a_metric_or_a_route_that_fails_costs_only_itself(bench, monkeypatch, caplog):
    first, second = bench.snapshot.gpus
    wrong = replace(first.readings, sensors=replace(first.readings.sensors, power_watts="hot"))
    snapshot = replace(bench.snapshot, gpus=(replace(first, readings=wrong), second))
    monkeypatch.setattr(overview, "overview", broken)
    listen = f"127.0.0.1:{free_port()}"
    async with (
        FixedSource(snapshot) as source,
        HttpServer(ServeSettings(listen=listen)).serving(source),
        aiohttp.ClientSession(f"http://{listen}") as client,
    ):
        for _ in range(2):
            async with client.get("/page/state") as page, client.get("/metrics") as metrics:
                assert page.status == 500
                scrape = Scrape(await metrics.text())
    assert not scrape.all("power_watts")
    assert len(scrape.all("utilization_ratio")) == 2
    assert scrape.by("kind", "exporter_errors_total")["output_error"] >= 3
    assert [line.split()[2] for line in errors_logged(caplog) if "plots" not in line] == [
        "/page/state",
        "amdgpu_power_watts",
    ]
