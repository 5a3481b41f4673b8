"""A bad record costs only itself, and a bad batch gets a clear refusal."""

import gzip
import json
import sqlite3
from contextlib import closing
from unittest import mock

import pytest
from aiohttp import web

from rocm_exporter.fleet.protocol import MAX_BATCH_BYTES, ROUTE, Receipt, SenderStatus, pack
from rocm_exporter.fleet.sender.client import SendError
from rocm_exporter.fleet.service.intake import Intake
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.store.database import FILE_NAME
from tests.fleet.bills import billed, by_group, stored
from tests.support.billed import pod_at_work
from tests.support.fleet import NODE_TOKEN, on_sqlite_only


@pytest.fixture
def node(fleet):
    """The service knows it, and lacks two tenants and a finding."""
    node = fleet.add_node()
    node.send()
    pod_at_work(node, "one")
    pod_at_work(node, "two", 1)
    with FAULTS["ecc_uncorrectable"](node.node, node.gpu):
        fleet.run(30)
    return node


def next_batch(node):
    return json.loads(gzip.decompress(pack(node.sender._outbox.offer(SenderStatus()).batch)))


def post(fleet, batch):
    status, body = fleet.request(ROUTE, gzip.compress(json.dumps(batch).encode()), NODE_TOKEN)
    return json.loads(body) if status == 200 else (status, body.decode())


def test_each_bad_record_costs_only_itself(fleet, node):
    batch = next_batch(node)
    changes = max(batch["changes"], key=lambda each: len(each["usage"]))
    row, entry = next(row for row in changes["usage"] if row[1]), changes["entries"][0]
    changes["usage"] += [
        row,
        [0, 0, *row[2:]],
        [1 << 40, *row[1:]],
        [row[0], 0, "\ud800\\ud800😀", *row[3:]],
    ]
    changes["usage"] += ["row", [*row[:8], [1e300], []], [row[0], 0, "a\0b", *row[3:]]]
    changes["tenants"] += [{"id": 5, "names": {"pod": "\udfff"}}, {"id": 1 << 63, "names": {}}]
    changes["entries"] += [entry, {"board": None, "body": {}}]
    odd = {"name": "a\0" + "é" * 9000, "pid": 1 << 70, "count": 1 << 70, "start": -1e300}
    changes["entries"].append(entry | {"body": entry["body"] | odd})
    batch |= {"boards": [{"id": 1 << 70, "address": "\0", "first_seen": 0}, 7]}
    batch |= {"cordons": [{"time": 0, "by": "\ud800"}], "gpu_counts": [[0, 1 << 40]]}
    batch["losses"] = [{"id": "restore-\0", "time": 0, "message": "", "periods": [[-1e99, 1e99]]}]

    assert post(fleet, batch)["refused"]
    node.send()
    assert billed(fleet) == pytest.approx(stored(node))
    gpus = {gpu for (gpu,) in fleet.query("SELECT gpu FROM usage_hours")}
    assert {"a<U+0000>b", "<U+003C>U+D800>\\ud800😀"} < gpus
    assert fleet.query("SELECT count(*) FROM entries WHERE state = 'unhealthy'") == [(1,)]
    assert b"amdgpu_fleet_refused_records_total 7.0" in fleet.request("/metrics")[1]


def test_odd_names_and_damage_in_the_store_block_no_queue(fleet, node, caplog):
    with closing(sqlite3.connect(node.folder / FILE_NAME, isolation_level=None)) as store:
        labels = json.dumps({"team": "a\0\ud800'"})
        store.execute("UPDATE tenants SET namespace = ?, labels = ?", ("x\0y", labels))
        store.execute("UPDATE tenants SET project = CAST(x'ff' AS TEXT)")
        store.execute("UPDATE entries SET body = '{\"id\": ' WHERE id = 1")
    node.send()

    assert by_group(fleet, "namespace") == {"x<U+0000>y": pytest.approx(60, abs=5)}
    teams = fleet.query("SELECT DISTINCT label_value(labels, :key) FROM usage_groups", key="team")
    assert set(teams) == {("a<U+0000><U+D800>'",), (None,)}
    assert "1 records are damaged" in caplog.text


def test_a_replay_changes_nothing_and_says_no_late_goodbye(fleet, node):
    batch = next_batch(node)
    batch["status"]["is_stopping"] = True
    post(fleet, batch)
    fleet.run(30)
    node.send()
    post(fleet, batch)
    node.restart_exporter()
    fleet.run(30)
    node.send()
    post(fleet, batch | {"sequence": 1000})

    assert billed(fleet) == pytest.approx(stored(node))
    assert fleet.query("SELECT goodbye_time FROM nodes") == [(None,)]


@on_sqlite_only
def test_a_newer_node_may_add_fields_and_figures(fleet, node):
    batch = next_batch(node) | {"novelty": 1}
    for row in (row for changes in batch["changes"] for row in changes["usage"]):
        row[-1].append(1.0)
        row[-2].append(1.0)
    assert post(fleet, batch)["refused"] == []
    assert billed(fleet) == pytest.approx(stored(node))


@on_sqlite_only
def test_what_is_no_batch_is_refused_with_its_reason(fleet, node):
    batch = next_batch(node)
    packed = gzip.compress(json.dumps(batch).encode())
    cases = {
        gzip.compress(b" " * (20 * MAX_BATCH_BYTES), 1): (413, "may have 8 MiB"),
        json.dumps(batch).encode(): (400, "not gzip"),
        packed[:-20]: (400, "cut short"),
        gzip.compress(b"[" * 100_000): (400, "cannot be read"),
        gzip.compress(b'{"a":' + b"[" * 100_000): (400, "cannot be read"),
        gzip.compress(b'{"version": 2}'): (400, "version 2 of the protocol, and this service 1"),
        gzip.compress(json.dumps(batch | {"runs": []}).encode()): (400, "does not describe"),
    }
    for body, (status, words) in cases.items():
        answer = fleet.request(ROUTE, body, NODE_TOKEN)
        assert (answer[0], words in answer[1].decode()) == (status, True), answer
    too_long = {"Content-Length": str(MAX_BATCH_BYTES + 1)}
    assert fleet.request(ROUTE, b"x", NODE_TOKEN, **too_long)[0] == 413
    assert billed(fleet) == {}


@on_sqlite_only
def test_what_a_proxy_answers_is_explained_and_costs_nothing(fleet, node):
    answers = {
        "not a fleet service's": web.Response(text="<html>Sign in</html>"),
        "is not a fleet service's": web.json_response({"status": "ok"}),
        "302: it redirects to /login": web.Response(status=302, headers={"Location": "/login"}),
    }
    fleet.stop()
    with mock.patch.object(Intake, "post", mock.AsyncMock(side_effect=list(answers.values()))):
        fleet.start()
    for words in answers:
        with pytest.raises(SendError, match=words):
            node.send()
    fleet.stop()
    fleet.start()
    node.send()
    assert billed(fleet) == pytest.approx(stored(node))
    assert not fleet.query("SELECT id FROM losses")


@on_sqlite_only
def test_services_that_keep_forgetting_get_no_flood(node):
    """As when each behind one address has a file of its own."""
    known = node.sender._outbox._revisions
    answers = [Receipt(revisions=known, has_forgotten=True), Receipt(revisions=known)] * 5
    answering = mock.patch.object(node.sender._client, "post", side_effect=answers)
    with answering, pytest.raises(SendError, match="one database"):
        node.send()
