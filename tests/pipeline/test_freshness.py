from rocm_exporter.metrics.catalogue import CATALOGUE
from rocm_exporter.outputs.http.prometheus import Exposition
from rocm_exporter.pipeline.freshness import aged
from rocm_exporter.simulator.workloads import Workload, steady
from tests.support.scrape import Scrape


def test_readings_expire_after_three_intervals_though_no_sample_comes(lockstep):
    bench = lockstep("mi300x", rocm=None)
    bench.node.start(Workload(gpu=bench.gpu, demand=steady(0.5)))
    bench.node.gpus[1].ecc["umc", "ue"] = 1
    snapshot, exposition = bench.sample(), Exposition(CATALOGUE)
    assert exposition.render(aged(snapshot, 15)) == exposition.render(snapshot)

    stale = aged(snapshot, 15.1)
    scrape = Scrape(exposition.render(stale).decode())
    assert (stale.age_seconds, stale.gpus[0].age_seconds) == (15.1, 15.1)
    assert stale.processes == stale.containers == ()
    assert {s.name for s in scrape.samples if not s.name.startswith("amdgpu_exporter")} == {
        "amdgpu_up",
        "amdgpu_asleep",
        "amdgpu_info",
        "amdgpu_firmware_info",
        "amdgpu_health_state",
        "amdgpu_health_finding",
        "amdgpu_events_total",
        "amdgpu_node_events_total",
    }
    assert set(scrape.by("gpu", "up").values()) == {0}
    assert [gpu.health.state for gpu in stale.gpus[:3]] == ["unknown", "unhealthy", "unknown"]
    assert scrape.value("exporter_last_success_timestamp_seconds") == snapshot.time


def test_a_reading_that_expires_leaves_word_of_who_was_on_the_gpu(lockstep):
    bench = lockstep("mi300x", rocm=None)
    work = bench.node.start(Workload(gpu=bench.gpu, demand=steady(0.5)))
    snapshot = bench.sample()
    assert aged(snapshot, 15).gpus[0].last_occupants == ()
    first, second, *_ = aged(snapshot, 16).gpus
    assert [(o.processes, o.last_seen) for o in first.last_occupants] == [
        ({work.pid: work.name}, snapshot.time)
    ]
    assert second.last_occupants == ()
