"""The service's process: who may ask, how it starts, and what it does when it cannot keep up."""

import asyncio
import base64
import contextlib
import sqlite3
import threading

import pytest
from msgspec.structs import replace

from rocm_exporter.fleet.database import opening, schema
from rocm_exporter.fleet.database.opening import opened
from rocm_exporter.fleet.database.transaction import FleetDatabaseError
from rocm_exporter.fleet.protocol import ROUTE
from rocm_exporter.fleet.sender.client import SendError
from rocm_exporter.fleet.sender.sender import Sender
from rocm_exporter.fleet.service import intake
from rocm_exporter.fleet.service.app import serving_fleet
from tests.fleet.bills import billed, stored
from tests.store import small
from tests.support.billed import pod_at_work
from tests.support.fleet import NODE_TOKEN, TOKEN, on_sqlite_only
from tests.support.one_shot import run_command
from tests.support.processes import free_port
from tests.support.secured import Authority, hashed, write_web_config
from tests.support.waiting import wait_for


def restart(fleet, **settings):
    fleet.stop()
    fleet.settings = replace(fleet.settings, **settings)
    fleet.start()


@on_sqlite_only
def test_each_token_opens_only_its_own_routes(fleet):
    routes = ("/metrics", "/", "/api/v1/usage", "/api/v1/history", "/api/v1/reliability")
    for token in (NODE_TOKEN, "wrong", ""):
        assert {fleet.request(route, token=token)[0] for route in routes} == {401}
        assert {fleet.request(probe, token=token)[0] for probe in ("/healthz", "/readyz")} == {200}
    assert fleet.request("/metrics")[0] == 200
    assert fleet.request(ROUTE, token=NODE_TOKEN)[0] == 401
    assert [fleet.request(ROUTE, b"x", each)[0] for each in (TOKEN, NODE_TOKEN)] == [401, 400]
    fleet.token_file.write_text(NODE_TOKEN)  # a rotation that has gone wrong
    assert fleet.request("/metrics", token=NODE_TOKEN)[0] == 401
    fleet.node_token_file.write_text("another")
    assert fleet.request(ROUTE, b"x", NODE_TOKEN)[0] == 401


@on_sqlite_only
def test_with_no_tokens_no_other_site_can_use_a_local_browser(fleet):
    restart(fleet, token_file=None, node_token_file=None)
    assert fleet.request("/metrics", token="")[0] == 200
    assert fleet.request("/metrics", Host="rebound.example")[0] == 403
    assert fleet.request(ROUTE, b"x", **{"Content-Type": "text/plain"})[0] == 415


@on_sqlite_only
def test_tls_comes_from_the_web_config_and_a_certificate_makes_no_reader(fleet, tmp_path):
    ca, node = Authority(tmp_path), fleet.add_node()
    users = {"grafana": hashed("secret")}
    config = write_web_config(tmp_path, tls_server_config=ca.mutual_tls(), basic_auth_users=users)
    restart(fleet, web_config_file=config)
    url, files = fleet.url.replace("http", "https"), ca.issue("node")
    settings = replace(fleet.node_settings, fleet_url=url, fleet_ca_file=ca.file)
    with pytest.raises(SendError):
        fleet.call(Sender(settings, lambda: node.store).send_all())
    settings = replace(settings, **{f"fleet_{key}": path for key, path in files.items()})
    fleet.call(Sender(settings, lambda: node.store).send_all())
    assert fleet.query("SELECT name FROM nodes") == [(node.name,)]

    async def status(authorization):
        reader, writer = await asyncio.open_connection(
            *fleet.settings.listen.split(":"), ssl=ca.trusted(**files)
        )
        with contextlib.closing(writer):
            writer.write(b"GET /metrics HTTP/1.0\r\nAuthorization: " + authorization + b"\r\n\r\n")
            return int((await reader.readline()).split()[1])

    given = (b"", b"Bearer " + NODE_TOKEN.encode(), b"Basic " + base64.b64encode(b"grafana:secret"))
    assert [fleet.call(status(each)) for each in given] == [401, 401, 200]


def test_it_refuses_to_start_with_a_reason_and_no_password(tmp_path):
    (token := tmp_path / "token").write_text("same")
    local, store = ("--listen", "127.0.0.1:0"), small.released(tmp_path / "old") / "history.sqlite3"
    file, away = tmp_path / "fleet.sqlite3", f"127.0.0.1:{free_port()}"
    cases = {
        (file,): "listen on loopback alone",
        (file, "--token-file", token, *local): "--node-token-file: is needed too",
        (file, "--token-file", token, "--node-token-file", token, *local): "are the same",
        (store, *local): "is a node's store",
        (f"postgresql://me:hunter2@{away}/bills", *local): f"postgresql://{away}/bills: ",
        (f"postgresql://me@{away}/bills?password=hunter2@x", *local): "every user of this machine",
        (f"postgresql://127.0.0.1:hunter2/x@{away}/bills", *local): "written as %40",
        ("mysql://me:hunter2@127.0.0.1/bills", *local): "begins with postgresql://",
    }
    for arguments, words in cases.items():
        done = run_command("fleet", "--database", *arguments)
        assert done.returncode and words in done.stderr, done.stderr
        assert "hunter2" not in done.stderr and "Traceback" not in done.stderr
    assert not file.exists()


def test_several_start_together_and_the_older_go_on_while_one_converts(fleet, monkeypatch):
    node = fleet.add_node()
    node.send()
    newer = (*schema.MIGRATIONS, "ALTER TABLE runs ADD COLUMN novelty text")

    async def start():
        async with opened(fleet.database):
            pass

    async def start_several():
        await asyncio.gather(*(start() for _ in range(4)))

    with monkeypatch.context() as patch:
        patch.setattr(opening, "MIGRATIONS", newer)
        fleet.call(start_several())
    pod_at_work(node, "train")
    node.restart_exporter()
    fleet.run(30)
    fleet.send()
    assert billed(fleet) == pytest.approx(stored(node))
    with pytest.raises(FleetDatabaseError, match=f"format {len(newer)}, from a newer release"):
        fleet.call(start())


async def test_several_make_an_empty_database_once(database):
    async def versions():
        async with opened(database) as each, each.reading() as transaction:
            return len(await transaction.fetch("SELECT * FROM fleet_format"))

    assert await asyncio.gather(*(versions() for _ in range(6))) == [len(schema.MIGRATIONS)] * 6


async def test_a_new_file_that_another_service_is_switching_to_wal_is_waited_for(tmp_path):
    file = tmp_path / "fleet.sqlite3"
    with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        asyncio.get_running_loop().call_later(0.2, other.rollback)
        async with opened(str(file)) as database, database.reading() as transaction:
            assert await transaction.fetch_value("PRAGMA journal_mode") == "wal"


def test_clones_that_send_to_two_services_at_once_count_their_image_once(fleet):
    original = fleet.add_node()
    pod_at_work(original, "train")
    fleet.run(60)
    original.kill()
    fleet.run(30)
    clones = [fleet.add_node(image=original.folder) for _ in range(4)]

    async def send(node, url):
        sender = Sender(replace(fleet.node_settings, fleet_url=url), lambda: node.store)
        for _ in range(5):
            with contextlib.suppress(SendError):  # one that loses a race for a new run tries again
                return await sender.send_all()
        raise AssertionError("it never got through")

    async def send_together():
        async with serving_fleet(replace(fleet.settings, listen="127.0.0.1:0")) as port:
            urls = (fleet.url, f"http://127.0.0.1:{port}")
            await asyncio.gather(*(send(n, urls[i % 2]) for i, n in enumerate([original, *clones])))

    fleet.call(send_together())
    assert billed(fleet) == pytest.approx(stored(original))
    assert fleet.query("SELECT count(*) FROM nodes") == [(5,)]


@on_sqlite_only
def test_it_turns_away_what_it_has_no_room_for(fleet, monkeypatch):
    monkeypatch.setattr(intake, "MAX_WAITING_BATCHES", 1)
    intakes, take = [], intake.Intake._take
    monkeypatch.setattr(intake.Intake, "_take", lambda *a: intakes.append(a[0]) or take(*a))
    first, second = fleet.add_node(), fleet.add_node()
    with contextlib.closing(sqlite3.connect(fleet.database, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        (waiting := threading.Thread(target=first.send)).start()
        wait_for(lambda: intakes)  # a request of ours could take the one place
        with pytest.raises(SendError, match="HTTP 503: the service is busy") as refusal:
            second.send()
    waiting.join()
    assert refusal.value.retry_after == intake.RETRY_AFTER_SECONDS
    second.send()
    assert fleet.query("SELECT count(*) FROM nodes") == [(2,)]


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_it_outlives_a_crash_of_postgres(fleet, postgres):
    node = fleet.add_node()
    pod_at_work(node, "train")
    node.send()
    postgres.stop()
    try:
        fleet.run(30)
        with pytest.raises(SendError, match="HTTP 503: the service's database failed"):
            node.send()
        assert [fleet.request(probe)[0] for probe in ("/healthz", "/readyz")] == [200, 503]
        assert b"amdgpu_fleet_database_up 0.0" in fleet.request("/metrics")[1]
    finally:
        postgres.start()
    node.send()
    assert billed(fleet) == pytest.approx(stored(node))
