"""What a restart keeps of the counters, and what it loses when their checkpoint is unreadable."""

import contextlib
import json
import sqlite3
from pathlib import Path

import msgspec
import pytest

from rocm_exporter.simulator import tenants
from rocm_exporter.store.database import FILE_NAME
from tests.support.billed import held_seconds, pod_at_work, work
from tests.support.holders import Hooks, Kubelet
from tests.support.remembered import findings, inflict
from tests.support.scrape import Scrape

VERSION_1 = Path(__file__).with_name("checkpoint-1.json")  # as 0.2.0 left it after `start_tenants`


def start_tenants(bench):
    kubelet = Kubelet(bench)
    Hooks(bench).prolog(7, [1])
    train = pod_at_work(bench, "train", load=0.9)
    train.evicted_milliseconds = 1500
    work(bench, tenants.slurm_job(7), gpu=1, load=0.5)
    tenants.pod(bench.node, "lab", "idle", "main")
    bench.look_up()
    kubelet.give("idle", bench.node.gpus[2])
    for _ in range(12):
        kubelet.answer()
        bench.sample()
    return kubelet, train


@contextlib.contextmanager
def node_table(bench):
    """The rows by key, to be changed while the exporter is down."""
    bench.close_store()
    with contextlib.closing(sqlite3.connect(Path(bench.settings.state_dir, FILE_NAME))) as database:
        rows = dict(database.execute("SELECT key, body FROM node"))
        yield rows
        with database:
            database.execute("DELETE FROM node")
            database.executemany("INSERT INTO node VALUES (?, ?)", rows.items())
    bench.restart_exporter()


def changed(body, **fields):
    return msgspec.msgpack.encode(msgspec.msgpack.decode(body) | fields)


def test_counters_carry_on_over_the_upgrade(bench):
    kubelet, train = start_tenants(bench)
    with node_table(bench) as rows:
        old = json.loads(VERSION_1.read_text()) | {"boot": bench.boot_id}
        old["booked_jobs"] = json.loads(rows["carry"])["booked_jobs"]  # a key names its boot
        for gpu in bench.reading.gpus:
            old["counters"][gpu.device.address]["binding"] = gpu.device.binding
        rows["carry"], rows["checkpoint"] = json.dumps(old), b"left from before a rollback"
    bench.node.step(95)
    kubelet.answer()
    scrape = bench.scrape()
    held = scrape.by("container_id", "container_held_seconds_total")
    assert sorted(held.values()) == [155, 160, 160]  # the kubelet's answers are an interval old
    assert scrape.value("container_busy_seconds_total", pod="train") == pytest.approx(144)
    joules = scrape.value("container_energy_joules_total", pod="train")
    assert joules == pytest.approx(train.true_joules, rel=0.002)
    assert scrape.value("container_evicted_seconds_total", pod="train") == 1.5
    assert scrape.value("busy_seconds_total", gpu=bench.gpu.address) == pytest.approx(144)


def test_a_field_from_a_later_release_costs_nothing(bench):
    start_tenants(bench)
    with node_table(bench) as rows:
        rows["checkpoint"] = changed(rows["checkpoint"], novelty=[1, 2])
    assert bench.scrape().value("container_busy_seconds_total", pod="train") == pytest.approx(58.5)


DAMAGE = {
    "another version": lambda rows: {"checkpoint": changed(rows["checkpoint"], version=3)},
    "a wrong type": lambda rows: {"checkpoint": changed(rows["checkpoint"], totals=7)},
    "cut short": lambda rows: {"checkpoint": rows["checkpoint"][:-9]},
    "version 1 with another shape": lambda rows: {
        "carry": json.dumps(json.loads(rows["carry"]) | {"counters": {}, "watches": {"a": [1] * 4}})
    },
    "version 1 cut short": lambda rows: {"carry": VERSION_1.read_text()[:900]},
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_an_unreadable_checkpoint_costs_no_record_and_bills_no_job_twice(bench, damage, caplog):
    start_tenants(bench)
    inflict(bench, "ecc_uncorrectable", bench.node.gpus[3])
    before = findings(bench)
    with node_table(bench) as rows:
        rows.update(DAMAGE[damage](rows))
    scrape = Scrape.of(bench.run(35))
    assert "checkpoint cannot be read" in caplog.text
    assert scrape.value("container_busy_seconds_total", pod="train") == pytest.approx(27)
    assert held_seconds(bench)["job_7"] == 100
    assert held_seconds(bench)["lab/train/main"] == 95
    assert [(each.id, each.start) for each in findings(bench)] == [(e.id, e.start) for e in before]


@pytest.mark.parametrize("damage", DAMAGE)
def test_an_unreadable_checkpoint_bills_no_job_twice_that_had_no_prolog(
    bench, hooks, damage, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(hooks, "_run", lambda *_: None)
        hooks.prolog(7, [0])
    process = work(bench, tenants.slurm_job(7))
    bench.run(30)
    with node_table(bench) as rows:
        rows.update(DAMAGE[damage](rows))
    bench.run(10)
    bench.restart_exporter()
    bench.run(10)
    bench.node.stop(process.pid)
    hooks.epilog(7)
    bench.run(10)
    assert held_seconds(bench) == {"job_7": 50}
