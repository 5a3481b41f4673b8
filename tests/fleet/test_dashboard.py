"""The Grafana dashboard's SQL on real PostgreSQL, as a role that can read only the views."""

import asyncio
import contextlib
import itertools
import json
import re
import time
import urllib.parse
from dataclasses import replace

import asyncpg
import msgspec
import pytest

from docs.generate import DOCS
from rocm_exporter.fleet.ingest.batches import take_batch
from rocm_exporter.history.report import Loss
from rocm_exporter.simulator import fleet_story as story
from rocm_exporter.simulator.fleet_records import StorySender
from tests.deploy.rules import DASHBOARDS
from tests.support.demo_fleet import HOSTILE, held_hours, story_with_a_hostile_team, tell
from tests.support.fleet import Fleet, folder_in_memory

BOARD = json.loads((DASHBOARDS / "grafana-postgres/records.json").read_text())
QUERIES = {panel["title"]: panel["targets"][0]["rawSql"] for panel in BOARD["panels"]}
QUERIES |= {variable["name"]: variable["query"] for variable in BOARD["templating"]["list"][1:]}
NOW = int(time.time()) // 3600 * 3600  # the views go by the database's own clock
SINCE = NOW - 16 * story.DAY


def expanded(sql, variables):
    """Variables first, as in scenes' formatRegistry.ts. Then the macros of sql_engine.go and of
    macros.go, which know nothing of quotes."""
    sql = re.sub(
        r"\$\{(\w+):percentencode\}", lambda m: urllib.parse.quote(variables[m[1]], safe=""), sql
    )
    sql = sql.replace("$__unixEpochFrom()", str(SINCE)).replace("$__unixEpochTo()", str(NOW))
    sql = re.sub(r"\$__unixEpochFilter\((\w+)\)", rf"\1 >= {SINCE} AND \1 <= {NOW}", sql)
    assert "$" not in sql
    return sql


@pytest.fixture(scope="module")
def told(postgres):
    url = postgres.new_database()
    with folder_in_memory() as folder, contextlib.closing(Fleet(url, folder)) as fleet:
        fleet.now = float(NOW)
        fleet.story = story_with_a_hostile_team(fleet)
        fleet.story[2] = replace(fleet.story[2], cluster=HOSTILE)
        tell(fleet, fleet.story)
        fleet.query("UPDATE nodes SET send_interval = 3600")  # or all would be silent by now
        grant = re.search(r"GRANT [^;]* TO", (DOCS / "fleet.md").read_text())[0]
        fleet.query("CREATE ROLE panels LOGIN")
        fleet.query(f"{grant} panels")
        yield fleet
    postgres.drop_database(url)


def ask(fleet, name, **chosen):
    async def fetch():
        connection = await asyncpg.connect(fleet.database.replace("fleet@", "panels@"))
        try:
            sql = expanded(QUERIES[name], {"site": "all", "by": "account"} | chosen)
            return [tuple(row) for row in await connection.fetch(sql)]
        finally:
            await connection.close()

    return asyncio.run(fetch())


@pytest.mark.parametrize("name", QUERIES)
def test_each_query_has_an_answer(told, name):
    assert any(ask(told, name)[0])


def test_use_is_the_storys(told):
    whole = held_hours(told.story, SINCE, NOW)
    assert ask(told, "GPU-hours held") == [(pytest.approx(whole),)]
    by_day = ask(told, "GPU-hours held by day")
    assert sum(held for *_, held in by_day) == pytest.approx(whole)
    day = NOW // story.DAY * story.DAY - 4 * story.DAY
    of_day = sum(held for start, _, held in by_day if start == day)
    assert of_day == pytest.approx(held_hours(told.story, day, day + story.DAY))
    keys = dict(ask(told, "by"))
    for key, nodes in (("account", told.story[:2]), ("label:team", told.story[2:])):
        held = {name: hours for name, hours, *_ in ask(told, "Use", by=keys[key])}
        assert held[HOSTILE] == pytest.approx(held_hours(nodes, SINCE, NOW, HOSTILE))
    rows = ask(told, "Use")
    [(idle,)] = ask(told, "GPU-hours idle")
    assert idle == pytest.approx(whole - sum(busy for _, _, busy, *_ in rows))


def test_faults_and_silence_are_the_storys(told):
    assert ask(told, "Worst boards")[0][:4] == (story.FAILING_SERIAL, "sim-01, sim-02", 2, 2)
    [(faults,)] = ask(told, "Faults")
    assert faults == sum(row[2] for row in ask(told, "Worst nodes")) >= 2
    days = sum(8 * (min(node.end, NOW) - node.start) for node in told.story) / story.DAY
    assert sum(row[3] for row in ask(told, "Faults by model and firmware")) == pytest.approx(days)
    assert ask(told, "Nodes with records missing") == [(1,)]
    [(*silent, since, _)] = ask(told, "Missing records")
    assert (silent, since.timestamp()) == (["cloud", "sim-04", "silent"], told.story[3].end)


def test_lost_records_show_while_they_touch_the_range(told):
    sequence = itertools.count(100)

    async def lose(name, **when):
        loss = Loss(id=name, time=NOW - 3600, message=name, **when)
        raw = msgspec.Raw(msgspec.json.encode(loss))
        batch, now = StorySender(told.story[0]).batch(told.now)
        batch = msgspec.structs.replace(batch, sequence=next(sequence), losses=[raw])
        async with told.db.writing() as transaction:
            await take_batch(transaction, batch, now)
            await transaction.execute("UPDATE nodes SET send_interval = 3600")

    told.call(lose("before", periods=((SINCE - 7200, SINCE),)))
    assert ask(told, "Nodes with records missing") == [(1,)]
    told.call(lose("within", periods=((SINCE - 7200, SINCE + 60),)))
    told.call(lose("any", may_touch_any_period=True))
    try:
        assert ask(told, "Nodes with records missing") == [(2,)]
        lost = [row[2] for row in ask(told, "Missing records") if row[1] == "sim-01"]
        assert lost == ["any", "within"]
        told.query("UPDATE losses SET accepted_time = 1")
        assert ask(told, "Nodes with records missing") == [(1,)]
        assert "retired: within" in [row[2] for row in ask(told, "Missing records")]
    finally:
        told.query("DELETE FROM losses")


def test_a_hostile_name_is_only_a_name(told):
    [(held,)] = ask(told, "GPU-hours held", site=dict(ask(told, "site"))[HOSTILE])
    assert held == pytest.approx(held_hours(told.story[2:3], SINCE, NOW))
    for name in QUERIES:  # as from a link that someone has crafted
        ask(told, name, site=HOSTILE, by=HOSTILE)
    assert ask(told, "GPU-hours held", site="all') OR ('' = '") == [(None,)]
