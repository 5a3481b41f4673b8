"""The service gives the reports that the nodes give together, and its views agree."""

import asyncio
import contextlib
import json
import random
import sqlite3
from urllib.request import Request, urlopen

import msgspec
import pytest

from rocm_exporter.fleet.bills import report
from rocm_exporter.fleet.service import bills
from rocm_exporter.history.report import HistoryError
from rocm_exporter.model import Container
from rocm_exporter.reports.keys import KEYS
from rocm_exporter.reports.merge import merge, question_for_nodes
from rocm_exporter.reports.prices import Prices
from rocm_exporter.reports.query import NodeUsage, UsageQuery
from rocm_exporter.simulator import cards, nics, tenants
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.nic_faults import NIC_FAULTS
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.sources import remote
from rocm_exporter.store.database import FILE_NAME
from rocm_exporter.store.usage_queries import read_usage
from rocm_exporter.store.usage_writes import add_hours
from rocm_exporter.usage.conditions import Conditions
from rocm_exporter.usage.hours import HOUR, HourlyUsage, UsageSums
from tests.fleet.reports import (
    NO_PERIOD,
    FleetCommands,
    answer_of,
    held_seconds,
    report_of,
    sum_hours,
)
from tests.support.billed import pod_at_work, work
from tests.support.components import CHECKOUT
from tests.support.fleet import NODE_TOKEN, TOKEN, on_sqlite_only
from tests.support.holders import Hooks
from tests.support.stored_use import StoredNode, job
from tests.support.waiting import wait_for

PAST_HOURS = 60
ODD = "o'hara; --\x1b<U+0041>:x"
ALL_KEYS = (*KEYS, "label:team")


def random_tenant(chance, number, start):
    if chance.random() < 0.5:
        user, account = chance.choice(["ada", "bob", ODD]), chance.choice(["physics", "math"])
        array = {"slurm_array_job_id": "900", "slurm_array_task_id": str(number)}
        return job(number, start, user, account, **array if user == "bob" else {})
    workload = chance.choice(["web", "train", ""])
    return Container(
        id=f"{number:064x}",
        name="main",
        pod=f"pod{number}",
        namespace=chance.choice(["lab", "prod"]),
        workload=workload,
        workload_kind=workload and "Deployment",
        labels=chance.choice([{}, {"team": "vision"}, {"team": ODD}]),
    )


def add_node_with_past(fleet, name, chance, cluster="", has_models=True):
    gpus = boards(chance.choice([cards.MI300X, cards.MI355X]), 2)
    use = HourlyUsage(cluster=cluster, gpu_counts={fleet.now - PAST_HOURS * HOUR: 2})
    for gpu in gpus:
        gpu.serial = str(chance.getrandbits(40))
        at = fleet.now - PAST_HOURS * HOUR
        while at < fleet.now:
            end = min(fleet.now, at + chance.uniform(0.2, 7) * HOUR)
            seconds, load = end - at, chance.random()
            if chance.random() < 0.7:
                busy, lost = seconds * load, seconds * chance.choice([0, 0, 0.1])
                sums = UsageSums(seconds - lost, seconds - lost, busy, busy * 700, busy / 3, busy)
                tenant = random_tenant(chance, chance.getrandbits(30), at)
                met = Conditions(throttle_watched_seconds=seconds, thermal_seconds=busy / 2)
                sums = sums._replace(unavailable=lost)
                use.add(tenant, gpu.address, at, end, sums, chance.getrandbits(36), met)
            elif chance.random() < 0.7:
                use.add(None, gpu.address, at, end, UsageSums(joules=seconds * 90, free=seconds))
            at = end
    if has_models:
        use.models = {gpu.address: gpu.card.name for gpu in gpus}
    image = StoredNode(fleet.folder, name, boot=f"past-of-{name}")
    image._write(lambda database: add_hours(database, use))
    record = {"id": "", "hostname": name, "saved_at": 0, "saved_time": fleet.now, "saved_steady": 0}
    image.execute("REPLACE INTO node VALUES ('boot', ?)", json.dumps(record))
    return fleet.add_node(name, gpus, image=image.folder, cluster=cluster)


def nodes_report(fleet, query, prices):
    question = question_for_nodes(query, prices)
    answers = [read_usage(node.folder, question, now=fleet.now) for node in fleet.nodes]
    return merge(answers, query, prices, NO_PERIOD, {})


def random_query(fleet, chance):
    step = chance.choice([1, HOUR, HOUR])
    first = fleet.now // HOUR * HOUR - PAST_HOURS * HOUR
    since, until = first + chance.randrange(0, 12 * HOUR, step), fleet.now
    if chance.random() < 0.7:
        until = first + chance.randrange(13 * HOUR, PAST_HOURS * HOUR, step)
    zone = chance.choice(["0", "19800", "-28800", f"3600,{first + 30 * HOUR:.0f}:7200"])
    query = {"since": since, "until": until, "utc_offsets": zone, "where": {}}
    for key in chance.sample(ALL_KEYS, chance.choice([0, 0, 1, 2])):
        rows = read_usage(chance.choice(fleet.nodes).folder, UsageQuery(by=key)).rows
        values = [chance.choice(rows).key for _ in range(2)]
        query["where"][key] = [v.split()[-1] for v in values] if key == "model" else values
    one_job = chance.choice(read_usage(fleet.nodes[0].folder, UsageQuery(by="job")).rows).key
    subjects = [{"job": "900"}, {"job": one_job}, {"job": f"900_{one_job}"}, {"job": "7"}]
    subjects += [{"workload": "lab/train"}, {"namespace": "lab"}, *[{}] * 12]
    query |= chance.choice(subjects)
    is_explained = query.keys() & {"job", "workload"} and chance.random() < 0.5
    keys = ["gpu"] if is_explained else chance.sample(ALL_KEYS, chance.choice([1, 1, 2, 3]))
    return UsageQuery(by=",".join(keys), **query)


def assert_alike(got, wanted, where):
    if isinstance(wanted, dict):
        assert got.keys() == wanted.keys(), where
        for key in wanted:
            assert_alike(got[key], wanted[key], (*where, key))
    elif isinstance(wanted, list | tuple):
        assert len(got) == len(wanted), where
        for index, each in enumerate(wanted):
            assert_alike(got[index], each, (*where, index))
    elif isinstance(wanted, float):
        assert got == pytest.approx(wanted, rel=1e-12, abs=1e-6), where
    elif where[-1] != "model":  # a node leaves it out of a job's rows from release 0.2
        assert got == wanted, where


def assert_same_report(fleet, query, prices=Prices()):  # noqa: B008 - it is frozen
    answer = answer_of(fleet, question_for_nodes(query, prices))
    reports = merge([answer], query, prices, NO_PERIOD, {}), nodes_report(fleet, query, prices)
    for each in reports:
        each.rows.sort(key=lambda row: (row.keys, row.job.start if row.job else 0))
        if query.filters:  # the service names only the nodes that it need have asked
            each.nodes, each.simulated = [], True
        each.lag_seconds = 0.0
    assert_alike(*map(msgspec.to_builtins, reports), (query,))
    return reports[0]


def test_random_queries_are_answered_as_by_the_nodes(fleet, monkeypatch):
    monkeypatch.setattr(report, "PAGE_ROWS", 40)
    monkeypatch.setattr(report, "NODES_AT_ONCE", 2)
    chance = random.Random(fleet.database.startswith("postgres"))
    add_node_with_past(fleet, "a", chance, "east")
    add_node_with_past(fleet, "b", chance, has_models=False)
    fleet.send()
    sum_hours(fleet)
    add_node_with_past(fleet, "c", chance, "west")
    for node in fleet.nodes:
        Hooks(node).prolog(7, [0])
        work(node, tenants.slurm_job(7))
        pod_at_work(node, "live", gpu=1)
    fleet.run(60, step=10)
    fleet.send()

    prices, with_rows = Prices(1.0, 0.2, {"MI355X": 4.0}), 0
    for index in range(80):
        if index == 25:
            sum_hours(fleet)
        if index == 55:  # so that only some hours are summed
            fleet.run(20, step=10)
            fleet.send()
        query = random_query(fleet, chance)
        with_rows += bool(assert_same_report(fleet, query, chance.choice([prices, Prices()])).rows)
    assert with_rows > 50


def test_a_job_finds_its_nodes_and_their_faults(fleet, capsys, monkeypatch):
    first, second, _ = (fleet.add_node(name) for name in ("gpu1", "gpu2", "idle"))
    second.node.replug_nic(nics.in_slot(nics.CONNECTX7_ROCE, 0, load=0.25))
    fleet.run(900, step=30)
    for node in (first, second):
        Hooks(node).prolog(7, [0, 1])
        work(node, tenants.slurm_job(7))
    fleet.run(30)
    with (
        FAULTS["ecc_uncorrectable"](first.node, first.gpu),
        NIC_FAULTS["nic_down"](second.node, second.node.nics[0]),
    ):
        fleet.run(150, step=5)
    fleet.send()

    found = assert_same_report(fleet, UsageQuery(job="7", by="gpu"))
    assert [cause.kind for cause in found.explanations[0].causes][:2] == ["gpu_failed", "network"]
    assert {row.model for row in found.rows} == {cards.MI300X.name}
    commands = FleetCommands(fleet, capsys, monkeypatch)
    text = commands.usage("--job=7", form="table").out
    assert "Job 7 on 2 nodes" in text
    assert "Fault on gpu2/mlx5_0: nic_down" in text
    assert f"Fault on gpu1/{first.gpu.address}: ecc_uncorrectable" in text
    assert "nothing is recorded of a job '8'" in commands.usage("--job=8").err


def test_a_workload_meets_only_the_faults_of_its_own_gpus_and_time(fleet):
    node, _ = fleet.add_node("a"), fleet.add_node("b")
    for index, gpu in enumerate(node.node.gpus):
        process = pod_at_work(node, f"train{index}", index)
        fleet.run(30)
        if index:
            node.node.stop(process.pid)
            fleet.run(60)
        with FAULTS["ecc_uncorrectable"](node.node, gpu):
            fleet.run(40)
    node.stop()
    named = "UPDATE tenants SET workload = 'train'"  # no API server runs on a fake clock
    with contextlib.closing(sqlite3.connect(node.folder / FILE_NAME)) as store, store:
        store.execute(named)
    fleet.query(named)
    fleet.send()

    found = assert_same_report(fleet, UsageQuery(workload="lab/train", by="gpu"))
    assert {fault.gpu for fault in found.job.faults} == {f"a/{node.gpu.address}"}


def test_nodes_of_one_name_stay_apart(fleet):
    places = [("gpu1", "east"), ("gpu1", "west"), ("gpu2", "east"), ("twin", ""), ("twin", "")]
    for name, cluster in places:
        pod_at_work(fleet.add_node(name, 1, cluster=cluster), "train")
    fleet.run(20)
    fleet.send()

    labels = ["east/gpu1", "gpu2", "twin#4", "twin#5", "west/gpu1"]
    assert report_of(fleet).nodes == list(held_seconds(report_of(fleet, by="node"))) == labels
    assert len(report_of(fleet, by="gpu").rows) == 5
    for name, wanted in (("gpu1", ["east/gpu1", "west/gpu1"]), ("west/gpu1", ["west/gpu1"])):
        assert list(held_seconds(report_of(fleet, by="node", where={"node": [name]}))) == wanted


def test_the_views_agree_with_the_report(fleet):
    add_node_with_past(fleet, "a", random.Random(5), "east")
    fleet.send()
    sum_hours(fleet)

    rows = report_of(fleet, by="label:team").rows
    wanted = {row.key: (row.held_gpu_hours, row.idle_gpu_hours, row.energy_kwh) for row in rows}
    team = """CASE WHEN is_unattributed THEN '(unattributed)'
        ELSE coalesce(labels ->> 'team', '(none)') END"""
    sums = "sum(held_gpu_hours), sum(idle_gpu_hours), sum(energy_kwh)"
    for view in ("use_by_tenant", "use_by_day", "use_by_team"):
        found = fleet.query(f"SELECT {team}, {sums} FROM {view} GROUP BY 1")
        assert_alike({name: rest for name, *rest in found}, wanted, (view,))
    fleet.query("UPDATE nodes SET last_contact = 1")
    states = fleet.query("SELECT node, cluster, state, gpus FROM node_states")
    assert states == [("a", "east", "silent", 2)]


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_the_manuals_role_reads_the_views_and_nothing_else(fleet, postgres):
    fleet.add_node().send()
    manual = (CHECKOUT / "docs/fleet.md").read_text()
    [script] = [part for part in manual.split("```") if part.startswith("sql\nCREATE ROLE")]
    postgres.run("psql", "-v", "ON_ERROR_STOP=1", "-c", script[4:], fleet.database)

    def as_reader(sql):
        url = fleet.database.replace("//fleet@", "//fleet_reader@")
        return postgres.run("psql", "-Atc", sql, url)

    views = fleet.query("SELECT viewname FROM pg_views WHERE schemaname = 'public'")
    assert len(views) >= 4
    as_reader("".join(f"SELECT * FROM {name};" for (name,) in views))
    for sql in ("SELECT * FROM tenants", "UPDATE node_states SET node = 'x'"):
        with pytest.raises(Exception, match="permission denied"):
            as_reader(sql)


@on_sqlite_only
def test_bad_questions_and_broken_answers_are_refused(fleet, capsys, monkeypatch):
    commands = FleetCommands(fleet, capsys, monkeypatch)
    assert "no node has reported" in commands.usage().json["missing"][0]
    fleet.add_node().send()
    for question in ("by=record", "by=nothing", "after=1", "since=x", "by=gpu&by=node"):
        assert fleet.request(f"/api/v1/usage?{question}")[0] == 400, question
    assert fleet.request("/api/v1/usage", token=NODE_TOKEN)[0] == 401
    twice = commands.usage(f"--url={fleet.url.replace('127.0.0.1', 'localhost')}")
    assert (twice.status, "ask it alone" in twice.err) == (2, True)

    fleet.query("DROP TABLE gpu_counts")  # which is read after the rows
    broken = commands.usage()
    assert (broken.status, broken.json["complete"], broken.json["rows"]) == (1, False, [])
    assert "no such table" in broken.err


def test_a_slow_report_outlasts_the_usual_wait_and_ends_when_its_reader_leaves(fleet, monkeypatch):
    ended = []

    async def one_page_only(*_):
        try:
            yield NodeUsage(next=report.MORE)
            await asyncio.sleep(seconds)
        finally:
            ended.append(seconds)

    monkeypatch.setattr(bills, "usage_pages", one_page_only)
    monkeypatch.setattr(bills, "HEARTBEAT_SECONDS", 0.02)
    seconds, headers = 3600, {"Authorization": f"Bearer {TOKEN}"}
    for _ in range(4):  # more than there are connections
        with urlopen(Request(f"{fleet.url}/api/v1/usage", headers=headers)) as answer:
            assert json.loads(next(line for line in answer if line.strip()))["next"]
    wait_for(lambda: len(ended) == 4)

    seconds = 1.5
    monkeypatch.setattr(remote, "USAGE_TIMEOUT_SECONDS", 1)
    with pytest.raises(HistoryError, match="its answer is cut short"):
        report_of(fleet)
