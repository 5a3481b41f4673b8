"""Keys, filters, prices, days and zones."""

import shutil
from pathlib import Path

import msgspec
import pytest

from rocm_exporter.history.records import BoardRecord
from rocm_exporter.model import GpuInfo
from rocm_exporter.reports.query import UsageQuery
from rocm_exporter.store.usage_queries import read_usage
from rocm_exporter.tenants.devices import Device
from rocm_exporter.tenants.jobs import Job
from tests.support.stored_use import GPUS, MODELS, StoredNode, at, job, pod

NOON = at("2025-11-10T12:00")
MI300X, MI355X = MODELS


@pytest.fixture
def node(tmp_path):
    node = StoredNode(tmp_path, "n1")
    node.holds(job(1, NOON), NOON, 2).holds(job(1, NOON), NOON, 2, gpu=1)
    node.holds(job(2, NOON + 7200, "bob"), NOON + 7200, 4, held=3 * 3600, unavailable=3600)
    return node.holds(pod("web", "a"), NOON + 7200, 1, gpu=1)


def test_several_keys_have_a_column_each(usage, node):
    rows = usage(node.option, "--by", "User, cluster,model", form="csv").csv
    assert [(*list(row.values())[:4], row["unavailable_gpu_hours"]) for row in rows] == [
        ("bob", "lab", MI300X, "3.0", "1.0"),
        ("ada", "lab", MI300X, "2.0", "0.0"),
        ("ada", "lab", MI355X, "2.0", "0.0"),
        ("(none)", "(none)", MI355X, "1.0", "0.0"),
    ]
    assert {row["complete"] for row in rows} == {"true"}


def test_the_released_columns_keep_their_places(usage, node):
    assert usage(node.option, "--by=namespace", "--kwh-price=1", form="csv").out.startswith(
        "namespace,held_gpu_hours,watched_gpu_hours,idle_gpu_hours,busy_gpu_hours,energy_kwh,"
        "peak_memory_bytes,estimated_busy_gpu_hours,estimated_energy_kwh,cost,since,until,"
    )


@pytest.mark.parametrize(
    ("conditions", "held"),
    [
        (["user=ada"], {"ada": 4}),
        (["user=ada", "user=bob"], {"ada": 4, "bob": 3}),
        (["account=physics", "model=mi355x"], {"ada": 2}),
        (["cluster=(none)"], {"(none)": 1}),
        (["day=2025-11-11"], {}),
        (["user=ada' OR 1 --"], {}),
    ],
)
def test_filters(usage, serving, node, conditions, held):
    for origin in (node.option, serving(node.folder)):
        assert usage(origin, "--by=user", *(f"--where={x}" for x in conditions)).column() == held


@pytest.mark.parametrize(
    "query",
    [
        UsageQuery(by="user,job"),
        UsageQuery(where={"user": ["ada", "bob"]}, by="user"),
        UsageQuery(where={"user": ["ada"]}),
        UsageQuery(job="1", by="gpu"),
        UsageQuery(job="9", by="gpu"),
    ],
)
def test_a_query_narrowed_to_a_user_shows_nobody_else(node, query):
    places = (Device(GPUS[0], None),)
    times = {"start": NOON, "start_at": 0, "held_until_at": 60}
    waiting = Job(key="9", id="9", user="ada", places=places, boot="b", **times)
    whole, own = (
        read_usage(node.folder, each, jobs=[waiting])
        for each in (query, query.narrowed_to("user", "bob"))
    )
    assert whole.rows and not own.is_whole_node and own.unattributed is None
    assert b"ada" not in msgspec.json.encode(own)
    assert [row.held_gpu_hours for row in own.rows] == [3] * query.by.startswith("user")


@pytest.mark.parametrize(
    ("prices", "costs"),
    [
        (["2"], {"ada": 8, "bob": 6, "(none)": 2}),
        (["MI300X=2", "mi355x = 5"], {"ada": 14, "bob": 6, "(none)": 5}),
        (["1", "MI355X=5"], {"ada": 12, "bob": 3, "(none)": 5}),
        (["Instinct=1", "Instinct MI355X=0"], {"ada": 2, "bob": 3, "(none)": 0}),
    ],
)
def test_prices_by_model_and_unavailable_hours_are_free(usage, node, prices, costs):
    found = usage(node.option, "--by=user", *(f"--gpu-hour-price={each}" for each in prices))
    assert found.column("cost") == costs
    assert found.json["total"]["cost"] == sum(costs.values())


def test_a_price_that_fits_no_model_is_named(usage, node):
    prices = "--gpu-hour-price=1", "--gpu-hour-price=MI300=3"
    assert "the price of MI300." in usage(node.option, *prices, form="table").out


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        (["--gpu-hour-price=MI300X=2"], f"{MI355X} was held, and has no price"),
        (["--gpu-hour-price=AMD=2", "--gpu-hour-price=MI300X=3"], "prices of AMD and of MI300X"),
        (["--gpu-hour-price=1", "--gpu-hour-price=2"], "more than once"),
        (["--gpu-hour-price=MI300X=2,5"], "0 or more"),
        (["--gpu-hour-price==2"], "MODEL=X"),
        (["--by=user,colour"], "'colour' is not one of the keys"),
        (["--by=user,user"], "a key twice"),
        (["--where=ada"], "KEY=VALUE"),
        (["--where=day=Monday"], "a day such as"),
    ],
)
def test_bad_options_are_refused(usage, node, arguments, why):
    refused = usage(node.option, *arguments)
    assert refused.status and not refused.out and why in refused.err


def test_rows_with_no_model_take_that_of_the_board_that_was_there(usage, node):
    node.execute("UPDATE usage SET model = ''")
    for number, (model, seen) in enumerate([("old", NOON + 60), ("new", NOON + 7200)]):
        board = BoardRecord(id=number, address=GPUS[0], first_seen=seen, info=GpuInfo(model=model))
        node.execute("INSERT INTO boards VALUES (?, ?)", number, msgspec.json.encode(board))
    assert usage(node.option, "--by=model").column() == {"old": 2, "new": 3, "(none)": 3}


def test_a_released_store_is_priced_by_model(usage, tmp_path):
    shutil.copy(Path(__file__).parents[1] / "store/released-2/history.sqlite3", tmp_path)
    total = usage(f"--state-dir={tmp_path}", "--gpu-hour-price=MI300X=2").json["total"]
    assert total["cost"] == pytest.approx(2 * total["held_gpu_hours"]) and total["cost"] > 1


@pytest.mark.parametrize(
    ("zone", "since", "hours"),
    [
        ("Europe/Berlin", "2025-03-29", [24, 23, 24]),
        ("America/New_York", "2025-11-01", [24, 25, 24]),
        ("America/Santiago", "2025-04-04", [24, 25, 24]),  # the clocks change at midnight
        ("Australia/Lord_Howe", "2025-04-05", [24, 24.5, 24]),
        ("Asia/Kolkata", "2025-04-05", [24, 24, 24]),
        ("CET-1CEST,M3.5.0,M10.5.0/3", "2025-10-25", [24, 25, 24]),
    ],
)
def test_days_are_those_of_the_zone(usage, serving, tmp_path, zone, since, hours):
    node = StoredNode(tmp_path, "n1").holds(pod("web", "a"), at(f"{since}T00:00") - 86400, 120)
    found = usage(serving(node.folder), "--by=day", zone=zone).column()
    days = list(found)
    assert days == sorted(days) and sum(found.values()) == 120
    assert [found[day] for day in days[days.index(since) :][:3]] == hours


def test_a_half_hour_zone_divides_the_hour_at_its_midnight(usage, tmp_path):
    node = StoredNode(tmp_path, "n1").holds(pod("web", "a"), at("2025-11-10T18:15"), 0.75)
    found = usage(node.option, "--by=day", zone="Asia/Kolkata")
    assert found.column() == {"2025-11-10": 0.25, "2025-11-11": 0.5}
    assert found.json["cut_gpu_hours"] == 0.75


@pytest.mark.parametrize("zone", ["Europe/Berln", "europe/berlin", "CEST", "Europe", "/etc/passwd"])
def test_an_unknown_zone_is_refused(usage, node, zone):
    refused = usage(node.option, zone=zone)
    assert (refused.status, refused.out) == (2, "") and "knows no zone" in refused.err


@pytest.mark.parametrize("zone", ["", ":Asia/Tokyo", "<+0530>-5:30", "UTC0"])
def test_other_ways_to_give_a_zone(usage, node, zone):
    assert usage(node.option, zone=zone).status == 0


def test_the_heading_names_the_last_day(usage, node):
    period = "--since=2025-11-01", "--until=2025-11-10"
    assert "The last day included is 2025-11-09." in usage(node.option, *period, form="table").out
    found = usage(node.option, *period)
    assert (found.json["last_day"], found.column()) == ("2025-11-09", {})


def test_a_jobs_report_is_in_the_zone(usage, node):
    report = usage(node.option, "--job=1", form="table", zone="Asia/Tokyo").out
    assert "from 2025-11-10 21:00:00 JST until 2025-11-10 23:00:00 JST" in report
