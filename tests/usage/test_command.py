"""`usage` and its route, on stores that lockstep nodes have filled."""

import csv
import datetime
import io
import json
import time
import urllib.error
from types import SimpleNamespace

import pytest

from rocm_exporter.cli.period import parse_time
from rocm_exporter.reports.query import UsageQuery
from rocm_exporter.simulator import cards, tenants
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.sources import store_client
from rocm_exporter.sources.sampler import Sampler
from rocm_exporter.sources.source import usage_of
from tests.support.billed import HOUR, pod_at_work, work
from tests.support.holders import Hooks
from tests.support.lockstep import Lockstep
from tests.support.one_shot import run_command
from tests.support.processes import COMMAND, Exporter, free_port, get
from tests.support.remembered import inflict

FORMULA = '=cmd|"/c calc"!A1,é'
MIDNIGHT = datetime.datetime(2025, 12, 1, tzinfo=datetime.UTC).timestamp()
PERIOD = "--since", "2025-11-30", "--until", "2025-12-02"


def filled_node(folder, name):
    """From 23:50 UTC, for 20 minutes: job 7 uses one of two GPUs, and job 8 and a pod one each."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NODE_NAME", name)
        state = folder / "state"
        bench = Lockstep(folder / "node", boards(cards.MI300X, 4), rocm=None, state_dir=str(state))
    bench.clock_error = MIDNIGHT - 620 - bench.wall
    hooks = Hooks(bench)
    bench.run(20)
    hooks.prolog(7, [0, 1], array_job_id=5, array_task_id=1)
    hooks.prolog(8, [2], job_user=FORMULA, array_job_id=5, array_task_id=2)
    works = [
        work(bench, tenants.slurm_job(7), 0, load=0.8),
        work(bench, tenants.slurm_job(8), 2, load=0.9),
        pod_at_work(bench, "train", 3, load=0.5),
    ]
    bench.run(1190, step=10)
    inflict(bench, "ecc_uncorrectable", bench.node.gpus[2])
    bench.sample()
    for each in works:
        bench.node.stop(each.pid)
    hooks.epilog(7)
    hooks.epilog(8)
    bench.run(10)
    bench.close_store()
    return SimpleNamespace(node=bench.node, state=state)


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    return [filled_node(tmp_path_factory.mktemp(name), name) for name in ("n1", "n2")]


@pytest.fixture(scope="module")
def exporters(nodes):
    first, second = (
        Exporter.on(each.node, rocm=None, state_dir=each.state, env={"NODE_NAME": f"n{number}"})
        for number, each in enumerate(nodes, 1)
    )
    with first, second:
        first.wait(), second.wait()
        yield first, second


def usage(*arguments, zone="UTC"):
    return run_command("usage", *arguments, env={"TZ": zone})


def report(*arguments, **options):
    return json.loads(usage(*arguments, "--format", "json", **options).stdout)


def held(found):
    return {row["key"]: round(row["held_gpu_hours"] * HOUR) for row in found["rows"]}


def test_a_bill_for_a_spreadsheet(nodes):
    prices = "--gpu-hour-price", "3", "--kwh-price", "0.5"
    printed = usage("--state-dir", nodes[0].state, *PERIOD, "--by=user", "--format=csv", *prices)
    rows = {row["user"]: row for row in csv.DictReader(io.StringIO(printed.stdout))}
    assert list(rows) == ["ada", f"'{FORMULA}", "(none)", "(unattributed)"]
    ada = {name: float(rows["ada"][name]) for name in list(rows["ada"])[1:10]}
    assert ada["held_gpu_hours"] == pytest.approx(2 / 3)
    assert ada["busy_gpu_hours"] == pytest.approx(0.8 / 3, rel=0.001)
    assert ada["peak_memory_bytes"] == 2 << 30
    assert ada["cost"] == pytest.approx(2 + ada["energy_kwh"] / 2)
    for words in ("The zone is UTC", "Estimated", "Unattributed", "Unknown"):
        assert words in printed.stderr


def test_a_month_ends_in_the_zone_that_the_report_names(nodes):
    november = "--state-dir", nodes[0].state, "--since", "2025-11", "--until", "2025-12", "--by=job"
    assert held(report(*november))["7"] == 1200
    assert held(report(*november, zone="EST5"))["7"] == 2400
    assert "(zone: EST)" in usage(*november, zone="EST5").stdout
    assert held(report(*november, zone="KST-9")) == {}


@pytest.mark.parametrize(
    ("key", "name"),
    [
        *[("container", "lab/train/main"), ("pod", "lab/train"), ("namespace", "lab")],
        *[("job", "8"), ("account", "physics"), ("project", "(none)")],
        *[("gpu", "0000:05:00.0"), ("node", "n1")],
    ],
)
def test_every_key_has_the_same_total(nodes, key, name):
    found = held(report("--state-dir", nodes[0].state, *PERIOD, "--by", key))
    assert found[name] >= 1195
    assert sum(found.values()) == pytest.approx(4800, abs=5)


def test_a_jobs_report_is_whole_after_the_clock_was_set_back(lockstep, tmp_path):
    bench = lockstep(boards(cards.MI300X, 2), rocm=None, state_dir=str(tmp_path / "state"))
    bench.clock_error = time.time() + HOUR - bench.wall - 1300
    hooks = Hooks(bench)
    bench.run(1200, step=300)
    hooks.prolog(6, [1])
    bench.run(10)
    bench.clock_error -= HOUR
    hooks.prolog(7, [0])
    bench.run(30)
    hooks.epilog(7)
    bench.sample()
    found = report("--state-dir", bench.settings.state_dir, "--job", "7")
    assert found["total"]["held_gpu_hours"] * HOUR == pytest.approx(30, abs=1)


def test_a_jobs_report(nodes):
    wasteful, failed = (usage("--state-dir", nodes[0].state, "--job", job).stdout for job in "78")
    gpus = [gpu.address for gpu in nodes[0].node.gpus]
    assert f"{gpus[0]} 0.3333 80% 2.0 GiB" in " ".join(wasteful.split())
    assert f"{gpus[1]} was held and never used" in wasteful
    assert "used 1 of its 2 GPUs" in wasteful and "Fault" not in wasteful
    assert f"Fault on {gpus[2]}: ecc_uncorrectable" in failed and "A GPU failed" in failed
    assert len(report("--state-dir", nodes[0].state, "--job", "5")["rows"]) == 3
    assert list(held(report("--state-dir", nodes[0].state, "--job", "5_2"))) == [gpus[2]]


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        (["--since", "last tuesday"], "--since: expected a time"),
        (["--since", "30"], "--since: expected a time"),
        (["--since", "2025-12-02", "--until", "2025-12-01"], "must come before"),
        (["--gpu-hour-price", "nan"], "0 or more"),
        (["--job", "99"], "nothing is recorded of a job '99'"),
        (["--url", "localhost:1"], "cannot go with"),
        (["--state-dir", "/nonexistent"], "has no history.sqlite3"),
    ],
)
def test_bad_input_is_named(nodes, arguments, why):
    folder = [] if "--state-dir" in arguments else ["--state-dir", nodes[0].state]
    refused = usage(*folder, *arguments)
    assert refused.returncode and not refused.stdout
    assert why in refused.stderr


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *[("30d", -30 * 86400), ("90m ago", -5400), (" NOW ", 0)],
        *[("2025-12-01T09:00+09:00", 0), ("2025-12-01 01:00 UTC", 3600), ("2025-12-01T00:00z", 0)],
    ],
)
def test_times_as_people_type_them(text, seconds):
    now = datetime.datetime.fromtimestamp(MIDNIGHT, datetime.UTC)
    assert parse_time("--since", text, now).timestamp() == MIDNIGHT + seconds


def test_nodes_are_merged_and_none_counts_twice(exporters, tmp_path):
    first, second = (exporter.url for exporter in exporters)
    silent = f"127.0.0.1:{free_port()}"
    lines = ["\ufeff# rack 1", first, first.replace("127.0.0.1", "localhost"), "", f" {second} "]
    (tmp_path / "nodes").write_text("\r\n".join(lines))
    listed = "--url-file", tmp_path / "nodes", *PERIOD, "--format=json"
    whole, partial = usage(*listed, "--by=job"), usage(*listed, "--url", silent, "--job=7")
    assert (whole.returncode, partial.returncode) == (0, 1)
    assert held(json.loads(whole.stdout))["7"] == 4800
    assert "3 of 3 exporters have answered" in whole.stderr and "counted already" in whole.stderr
    found = json.loads(partial.stdout)
    assert [key.split("/")[0] for key in held(found)] == ["n1", "n1", "n2", "n2"]
    assert list(found["unanswered"]) == [silent] and silent in partial.stderr


def test_a_sidecar_serves_only_its_tenant(exporters):
    tenant = "--namespace", "lab", "--pod", "train"
    with Exporter([COMMAND, "--url", exporters[0].url, *tenant]) as sidecar:
        assert list(held(report("--url", sidecar.url, *PERIOD))) == ["lab/train/main"]
        for query in ("since=0&namespace=&pod=&by=user", "job=7&by=gpu"):
            answer = get(f"{sidecar.url}/api/v1/usage?{query}").decode()
            assert "ada" not in answer and "(unattributed)" not in answer
        both = report("--url", sidecar.url, "--url", exporters[0].url, *PERIOD)
        assert held(both) == held(report("--url", exporters[0].url, *PERIOD))


def test_two_sidecars_of_one_node_give_both_tenants(exporters):
    node = COMMAND, "--url", exporters[0].url
    with Exporter([*node, "--namespace=lab"]) as one, Exporter([*node, "--container=job_7"]) as two:
        found = held(report("--url", f"{one.url},{two.url}", *PERIOD))
    assert found == pytest.approx({"job_7": 2400, "lab/train/main": 1200}, abs=5)


def test_an_exporter_whose_store_does_not_work_fails_the_bill(make_node, tmp_path):
    (tmp_path / "history.sqlite3").mkdir()
    with Exporter.on(make_node(boards(cards.MI300X, 1)), rocm=None, state_dir=tmp_path) as exporter:
        printed = usage("--url", exporter.url, "--format=json")
    assert (printed.returncode, json.loads(printed.stdout)["complete"]) == (1, False)


@pytest.mark.parametrize(
    "query",
    [
        *["by=user;DROP", "since=yesterday", "since=nan", "colour=red", "utc_offsets=99999"],
        *["where=ada", "where={%22x%22:[]}", "where=" + "[" * 5000],
    ],
    ids=lambda query: query[:20],
)
def test_the_route_refuses_a_bad_query(exporters, query):
    with pytest.raises(urllib.error.HTTPError, match="400"):
        get(f"{exporters[0].url}/api/v1/usage?{query}")


async def test_pages_cover_every_row_once(nodes, monkeypatch):
    monkeypatch.setattr(store_client, "PAGE_ROWS", 3)
    async with Sampler(**nodes[0].node.settings | {"state_dir": str(nodes[0].state)}) as sampler:
        await anext(aiter(sampler))
        first = await usage_of(sampler, UsageQuery(until=time.time()))
        second = await usage_of(sampler, UsageQuery(until=time.time(), after=first.next))
    keys = [[row.key for row in page.rows] for page in (first, second)]
    assert keys == [["(unattributed)", "job_7", "job_8"], ["lab/train/main"]]
    assert second.next is None
