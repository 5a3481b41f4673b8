"""What real Prometheus makes of pushes."""

import time
from contextlib import ExitStack

import pytest

from rocm_exporter.outputs.otlp.as_scraped import ScrapeBatcher
from rocm_exporter.outputs.otlp.batches import Batcher
from rocm_exporter.pipeline.freshness import aged
from rocm_exporter.simulator import cards
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import boards
from tests.deploy.rules import sped_up
from tests.support import remote_write
from tests.support.billed import pod_at_work
from tests.support.components import require
from tests.support.holders import Kubelet
from tests.support.lengths import simulated_minutes
from tests.support.otlp import Points
from tests.support.processes import COMMAND, Exporter, Running, free_port
from tests.support.scrape import Scrape
from tests.support.waiting import wait_for

HANGS = ("unresponsive", "ecc_hang", "occupancy_hang")  # which would hang a lockstep itself
INTERVAL, MINUTES = 20, simulated_minutes(full=120, short=12)


def labelled(rows):
    return {frozenset(row["metric"].items()): float(row["value"][1]) for row in rows}


@pytest.mark.parametrize("fault", FAULTS)
def test_every_push_of_a_sick_node_is_fresh_and_accepted(lockstep, tmp_path, fault):
    bench = lockstep(boards(cards.MI300X, 2), rocm=None, interval=INTERVAL)
    bench.clock_error = time.time() - bench.wall - (MINUTES + 10) * 60
    kubelet, work = Kubelet(bench), pod_at_work(bench, "train")
    kubelet.give("train", bench.gpu)
    batchers = Batcher(bench.wall, delta=False), ScrapeBatcher()

    def a_minute_of_pushes():
        for _ in range(60 // INTERVAL):
            kubelet.answer()
            bench.sample()
        for batcher in batchers:
            batch = batcher.batch(aged(bench.snapshot, 1), bench.wall + 1)
            assert min(entry.time for entry in batch.entries) > bench.wall - 3 * INTERVAL
            assert remote_write.write(prometheus, batch.request) is None
            batcher.delivered(batch)

    with remote_write.receiving(tmp_path) as prometheus, ExitStack() as faulty:
        a_minute_of_pushes()
        if fault in HANGS:
            bench.hung[bench.gpu.address] = "it hung"
        else:
            faulty.enter_context(FAULTS[fault](bench.node, bench.gpu))
        for minute in range(MINUTES):
            if minute == 2 and work in bench.node.workloads:
                bench.node.stop(work.pid)
            a_minute_of_pushes()


def test_with_its_own_names_prometheus_holds_what_a_scrape_gives(lockstep, tmp_path):
    bench, batcher = lockstep(boards(cards.MI300X, 2), rocm=None), ScrapeBatcher()
    bench.clock_error = time.time() - bench.wall - 120
    work = pod_at_work(bench, "train")

    def push(*, arrives=True):
        batch = batcher.batch(bench.run(20), bench.wall)
        if arrives:
            assert remote_write.write(prometheus, batch.request) is None
            batcher.delivered(batch)
        return Points(batch.request)

    def scraped():
        target = {"job": "rocm-exporter", "instance": bench.snapshot.hostname}
        samples = Scrape.of(bench.snapshot).samples
        series = [("up", {}, 1), ("amdgpu_exporter_pushed_gpus", {}, 2)]
        series += [(s.name, s.labels, s.value) for s in samples]
        return {frozenset({"__name__": n, **own, **target}.items()): v for n, own, v in series}

    with remote_write.receiving(tmp_path) as prometheus:
        push()
        assert labelled(prometheus.query('{job!=""}')) == pytest.approx(scraped())
        bench.node.stop(work.pid)
        with FAULTS["lost"](bench.node, bench.node.gpus[1]):
            assert None in {point.value for point in push(arrives=False)}
            push()  # so the lost GPU's readings end now, and not in five minutes
            assert labelled(prometheus.query('{job!=""}')) == pytest.approx(scraped())
            assert None not in {point.value for point in push()}


def test_the_rules_leave_out_a_push_under_opentelemetrys_names(lockstep, tmp_path):
    """The node is also scraped, as far as the rules can tell: that is the second batcher."""
    bench = lockstep(boards(cards.MI300X, 2), rocm=None)
    pod_at_work(bench, "train")
    batchers = {"pushed": Batcher(time.time(), delta=False), "scraped": ScrapeBatcher()}
    energy = "container:amdgpu_energy_joules:increase1m > 0"

    def push_until_billed():
        bench.clock_error += time.time() - bench.wall - 5
        snapshot = bench.sample()
        for instance, batcher in batchers.items():
            batch = batcher.batch(snapshot, snapshot.time)
            resource = batch.resource.merge(type(batch.resource)({"service.instance.id": instance}))
            assert remote_write.write(prometheus, batch._replace(resource=resource).request) is None
        time.sleep(0.5)
        return prometheus.query(f"count_over_time(({energy})[1m:1s]) > 5")

    with remote_write.receiving(tmp_path, rule_files=[sped_up(tmp_path)]) as prometheus:
        wait_for(push_until_billed)
        assert prometheus.query('amdgpu_container_energy_joules_total{instance="pushed"}')
        assert not prometheus.query('{__name__=~".+:.+|ALERTS", instance="pushed"}')


def test_a_node_that_only_pushes_fires_the_health_alerts(tmp_path):
    """Through vmagent, which is a real OTLP receiver with a translation of its own."""
    address = f"127.0.0.1:{free_port()}"
    with remote_write.receiving(tmp_path, rule_files=[sped_up(tmp_path)]) as prometheus:
        relay = [
            require("victoria_metrics") / "usr/bin/vmagent",
            f"-httpListenAddr={address}",
            f"-remoteWrite.url={prometheus.url}/api/v1/write",
            f"-remoteWrite.tmpDataPath={tmp_path}/queue",
            *("-remoteWrite.forcePromProto", "-remoteWrite.queues=1"),
            *("-remoteWrite.flushInterval=200ms", "-opentelemetry.usePrometheusNaming"),
        ]
        demo = [COMMAND, "demo", "--listen=off", "--fault=ecc_uncorrectable", "--fault=lost"]
        demo += [f"--otlp-endpoint=http://{address}/opentelemetry", "--otlp-names=prometheus"]

        def firing():
            rows = prometheus.query('ALERTS{alertstate="firing"}')
            return {(row["metric"]["alertname"], row["metric"].get("gpu")) for row in rows}

        with Running(relay), Exporter(demo, {"OTEL_METRIC_EXPORT_INTERVAL": "500"}):
            expected = {("AMDGPUEccUncorrectable", "0000:05:00.0"), ("AMDGPULost", "0000:23:00.0")}
            wait_for(lambda: expected <= firing())
            wait_for(lambda: prometheus.query("namespace:amdgpu_energy_joules:increase1m > 0"))
            assert not prometheus.query('ALERTS{alertname=~"AMDGPUExporter.*"}')
