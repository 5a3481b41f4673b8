"""Addresses, sidecars, clones, older exporters, and answers that are broken or incomplete."""

import itertools
import shutil

import pytest
from msgspec.structs import replace

from rocm_exporter.reports.query import UsageQuery
from rocm_exporter.settings import SettingsError
from rocm_exporter.simulator import cards
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.sources.addresses import expanded, exporter_url
from rocm_exporter.store.usage_queries import read_usage
from tests.support.billed import pod_at_work
from tests.support.stored_use import StoredNode, at, job, pod

NOON = at("2025-11-10T12:00")


@pytest.fixture
def node(tmp_path):
    node = StoredNode(tmp_path, "n1").holds(pod("lab", "a"), NOON, 1)
    return node.holds(pod("lab", "b"), NOON, 2, gpu=1).holds(pod("web", "c"), NOON + 3600, 4)


@pytest.mark.parametrize(
    ("text", "urls"),
    [
        ("gpu[09-10,12]", "http://gpu09:9477 http://gpu10:9477 http://gpu12:9477"),
        ("r[1-2]n[1]:9500,big", "http://r1n1:9500 http://r2n1:9500 http://big:9477"),
        ("https://gpu[1-2].lab/amd", "https://gpu1.lab/amd https://gpu2.lab/amd"),
        ("n:80,http://n", "http://n http://n"),
        ("[::1],[::1]:1,fd00::5", "http://[::1]:9477 http://[::1]:1 http://[fd00::5]:9477"),
    ],
)
def test_host_lists_and_the_usual_port(text, urls):
    assert [str(exporter_url(each)) for each in expanded(text)] == urls.split()


@pytest.mark.parametrize(
    "text", ["gpu[4-1]", "gpu[1-", "gpu[a-c]", "gpu[]", "n[0-99999][0-99999]", ",", "gpu[1-2]"]
)
def test_what_is_no_one_address_is_refused(text):
    with pytest.raises(SettingsError, match="url: "):
        exporter_url(text)


@pytest.mark.parametrize(
    ("tenants", "hours"),
    [
        ([{"namespace": "lab"}, {"namespace": "web"}], 7),
        ([{"namespace": "lab", "pod": "a"}, {"namespace": "lab"}], 3),
        ([{"namespace": "lab", "pod": "a"}, {"container": "lab-a"}, {"container": "web-c"}], 5),
        ([{"namespace": "web"}, {"namespace": "web"}], 4),
        ([{"namespace": "web"}, {}], 7),
    ],
)
def test_sidecars_of_one_node_give_each_tenant_once(usage, serving, node, tenants, hours):
    urls = [serving(node.folder, **tenant) for tenant in tenants]
    found = usage(*urls, "--by=node", "--gpu-hour-price=Instinct=2")
    assert (found.status, found.column(), found.column("cost")) == (
        0,
        {"n1": hours},
        {"n1": 2 * hours},
    )
    assert found.json["narrowed_nodes"] == ["n1"] * ({} not in tenants)


@pytest.mark.parametrize("name", ["n2", "n1"])
@pytest.mark.parametrize("since", ["2025-01", "2025-11-10T12:00", "2025-11-10T13:00"])
def test_a_clone_is_billed_only_for_its_own_rows(usage, serving, tmp_path, name, since):
    original = StoredNode(tmp_path, "n1").holds(pod("old", "a"), NOON, 1.25, joules=1234.5)
    shutil.copytree(original.folder, tmp_path / "clone")
    clone = StoredNode(tmp_path, name, boot="clone")
    clone.holds(pod("new", "b"), NOON + 5400, 0.5, joules=99.1)
    for each in (original, clone):  # a job on both, while neither measured anything
        each.holds(job(7, NOON + 7200), NOON + 7200, 2)
    urls = serving(original.folder), serving(clone.folder)
    found = usage(*urls, "--by=namespace", f"--since={since}")
    old = 0.25 if since.endswith("13:00") else 1.25
    assert (found.status, found.column()) == (0, {"old": old, "new": 0.5, "(none)": 4})


@pytest.mark.parametrize("since", ["2025-01", "2025-11-10T12:00"])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_tenant_that_ran_as_the_image_was_made_counts_once(
    usage, serving, lockstep, tmp_path, restarts, since
):
    def start(name, time):
        bench = lockstep(boards(cards.MI300X, 1), rocm=None, state_dir=str(tmp_path / name))
        bench.clock_error = time - bench.wall
        bench.run(10)
        pod_at_work(bench, name)
        bench.run(180)
        return bench

    original = start("original", NOON)
    shutil.copytree(tmp_path / "original", tmp_path / "clone")
    if restarts:
        original.restart_exporter()
    original.run(180)
    start("clone", NOON + 600)
    urls = serving(tmp_path / "clone"), serving(tmp_path / "original")
    found = usage(*urls, "--by=pod", f"--since={since}").column()
    assert found == pytest.approx({"lab/original": 0.1, "lab/clone": 0.05}, abs=0.002)


def test_a_clone_of_a_real_exporters_folder(usage, serving, lockstep, tmp_path, monkeypatch):
    def run(name, tenant, seconds):
        monkeypatch.setenv("NODE_NAME", name)
        bench = lockstep(boards(cards.MI300X, 1), rocm=None, state_dir=str(tmp_path / name))
        bench.clock_error = next(starts) - bench.wall
        bench.run(10)
        work = pod_at_work(bench, tenant)
        bench.run(seconds)
        bench.node.stop(work.pid)
        bench.run(20)
        bench.close_store()

    starts = itertools.count(NOON, 600)
    run("image", "old", 180)
    for name in ("n1", "n2"):
        shutil.copytree(tmp_path / "image", tmp_path / name)
        run(name, name, 90)
    found = usage(serving(tmp_path / "n1"), serving(tmp_path / "n2"), "--by=pod").column()
    assert found == pytest.approx({"lab/old": 0.05, "lab/n1": 0.025, "lab/n2": 0.025}, abs=0.002)


def older(parameters):
    """As release 0.2.0 answers."""
    known = {"since", "until", "by", "job", "namespace", "pod", "container", "after"}
    if parameters.keys() - known or parameters.get("by") not in ("job", "user", "gpu"):
        return 400, b"Invalid enum value - at `$.by`"
    key = {"job": "7", "user": "ada", "gpu": "0000:05:00.0"}[parameters["by"]]
    facts = {"user": "ada", "account": "physics", "start": NOON + 1, "end": NOON + 3600}
    return {
        "schema_version": 1,
        "node": "old",
        "store_id": "1",
        "is_whole_node": "job" not in parameters,
        "rows": [{"key": key, "held_gpu_hours": 1}],
        "job": facts if "job" in parameters else None,
    }


def test_an_older_exporter_is_read_or_named(usage, serving, answering, tmp_path):
    node = StoredNode(tmp_path, "n1").holds(job(7, NOON), NOON, 2)
    urls = serving(node.folder), answering(older)
    found = usage(*urls, "--by=user", "--gpu-hour-price=2")
    assert (found.status, found.column("cost"), found.json["older_nodes"]) == (
        0,
        {"ada": 6},
        ["old"],
    )
    rows = usage(*urls, "--by=job", form="csv").csv
    assert [(row["held_gpu_hours"], row["user"], row["nodes"]) for row in rows] == [
        ("2.0", "ada", "n1"),
        ("1.0", "", "old"),
    ]
    assert all("old" in row["cautions"] and "unavailable time" in row["cautions"] for row in rows)
    assert [row["cautions"] for row in usage(urls[0], "--by=job", form="csv").csv] == [""]
    assert usage(*urls, "--job=7", form="table").out.count("Job 7 on 2 nodes") == 1
    for newer in ("--where=user=bob", "--gpu-hour-price=MI300X=2"):
        refused = usage(*urls, "--by=user", newer)
        assert refused.status == 1 and "an older release" in refused.json["missing"][0]


def sound(**more):
    rows = [{"key": "x", "keys": ["x"], "held_gpu_hours": 1} | more.pop("row", {})]
    return {"node": "bad", "store_id": "2", "filters": [], "rows": rows} | more


def full_page(after):
    rows = [{"key": "", "keys": [f"{len(after)}/{number}"]} for number in range(10_000)]
    return sound(rows=rows, next=after + "a")


BROKEN = {
    "empty": lambda _: {},
    "no store": lambda _: sound(node=""),
    "a list": lambda _: [],
    "deep": lambda _: b'{"x":' + b"[" * 200_000,
    "huge": lambda _: b'{"node":"' + b"x" * (65 << 20),
    "vast": lambda _: sound(row={"held_gpu_hours": 1e308}),
    "long number": lambda _: sound(row={"peak_memory_bytes": 1 << 63}),
    "negative": lambda _: sound(row={"held_gpu_hours": -1}),
    "negative unknown": lambda _: sound(unknown_gpu_hours=-1),
    "infinite": lambda _: b'{"node":"n","store_id":"2","rows":[{"key":"","energy_kwh":1e999}]}',
    "nan": lambda _: b'{"node":"n","store_id":"2","rows":[{"key":"","energy_kwh":NaN}]}',
    "no date": lambda _: sound(row={"job": {"start": 0, "end": 1e18}}),
    "other keys": lambda _: sound(row={"keys": ["x", "y"]}),
    "the same page": lambda _: sound(next="a"),
    "ever more pages": lambda given: sound(next=given.get("after", "") + "a"),
    "ever more full pages": lambda given: full_page(given.get("after", "")),
    "empty pages": lambda given: sound(rows=[], next=given.get("after", "") + "a"),
    "another store": lambda given: sound(store_id="3") if "after" in given else sound(next="a"),
    "not utf-8": lambda _: b'{"node":"\xff"}',
}


@pytest.mark.parametrize("answer", BROKEN.values(), ids=BROKEN)
def test_a_broken_answer_fails_that_node_alone(usage, serving, answering, node, answer):
    bad = answering(answer)
    found = usage(serving(node.folder), bad, "--by=namespace")
    assert (found.status, found.column()) == (1, {"web": 4, "lab": 3})
    assert list(found.json["unanswered"]) == [bad.removeprefix("--url=")]


def test_the_answer_that_those_are_made_from_is_taken(usage, answering):
    assert usage(answering(lambda _: sound())).column() == {"x": 1}


@pytest.mark.parametrize("lack", ["a node", "every node", "part of a store"])
def test_an_incomplete_bill_says_so_in_every_format(usage, serving, answering, node, lack):
    whole = read_usage(node.folder, UsageQuery())
    urls, words = {
        "a node": ([serving(node.folder), answering(lambda _: (503, b"no disk"))], "no disk"),
        "every node": ([answering(lambda _: (404, b"no store"))], "no store"),
        "part of a store": ([answering(lambda _: replace(whole, missing=["May"]))], "n1: May"),
    }[lack]
    table, csv, json = printed = [usage(*urls, form=form) for form in ("table", "csv", "json")]
    assert [each.status for each in printed] == [1, 1, 1]
    assert words in table.out.partition("INCOMPLETE: ")[2]
    assert {row["complete"] for row in csv.csv} == {"false"} and words in csv.csv[-1]["missing"]
    assert json.json["complete"] is False and words in json.json["missing"][0]


def test_a_store_that_has_recorded_nothing_is_no_complete_bill(usage, node):
    node.execute("DELETE FROM node WHERE key = 'boot'")
    found = usage(node.option)
    assert (found.status, found.json["complete"]) == (1, False)
