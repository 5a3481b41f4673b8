"""The token, the default for a new route, a socket's owner, and what a stranger's snapshot has."""

import base64
import contextlib
import os
import socket
import struct

import aiohttp
import msgspec
import pytest
from aiohttp import web
from msgspec.structs import replace

from rocm_exporter.health.rules import ACTIONS
from rocm_exporter.metrics.compat.amd import amd_metrics
from rocm_exporter.metrics.compat.dcgm import dcgm_metrics
from rocm_exporter.model import Allocation, Container, Hold, Reduction, Snapshot
from rocm_exporter.outputs.http import server
from rocm_exporter.outputs.http.access import callers, sockets
from rocm_exporter.outputs.http.routes import add_routes
from rocm_exporter.reports.query import NodeUsage
from rocm_exporter.settings import RemoteSettings, ServeSettings, SettingsError
from rocm_exporter.simulator import tenants
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.scene import Scene
from rocm_exporter.simulator.workloads import Workload, steady
from rocm_exporter.sources.public import public_view
from rocm_exporter.sources.remote import RemoteError, RemoteExporter
from rocm_exporter.views.holds import held_and_idle
from tests.support.processes import free_port
from tests.support.remembered import ack
from tests.support.scrape import Scrape, rendered
from tests.support.secured import Authority, FixedSource, write_web_config

AS_STRANGER = {"Forwarded": "for=192.0.2.7"}


@pytest.fixture
async def serve():
    async with contextlib.AsyncExitStack() as stack:

        async def start(snapshot=None, **settings):
            address = f"127.0.0.1:{free_port()}"
            source = await stack.enter_async_context(FixedSource(snapshot))
            output = server.HttpServer(ServeSettings(listen=address, **settings))
            await stack.enter_async_context(output.serving(source))
            return address

        yield start


@pytest.fixture
def token(tmp_path):
    (tmp_path / "token").write_text("first-token\n")
    return tmp_path / "token"


async def status(address, route="/metrics", authorization="", method="GET", headers=AS_STRANGER):
    headers = headers | ({"Authorization": authorization} if authorization else {})
    async with aiohttp.request(method, f"http://{address}{route}", headers=headers) as response:
        return response.status


async def test_a_route_that_is_added_later_is_for_operators(serve, monkeypatch):
    async def secret(_):
        return web.Response(text="secret")

    def add_more(app, *arguments):
        add_routes(app, *arguments)
        for route in ("/api/v1/new", "/metrics/new", "/page/new.js"):
            app.router.add_get(route, secret)
        app.router.add_post("/healthz", secret)

    monkeypatch.setattr(server, "add_routes", add_more)
    address = await serve()
    for route in ("/api/v1/new", "/metrics/new", "/page/new.js", "/healthz"):
        method = "POST" if route == "/healthz" else "GET"
        assert await status(address, route, method=method) == 403
        assert await status(address, route, method=method, headers={}) == 200


async def test_a_scrape_looks_nobody_up(serve, token, monkeypatch):
    monkeypatch.setattr(callers.Callers, "identify", None)
    assert await status(await serve()) == 200
    assert await status(await serve(token_file=str(token)), "/metrics", "Bearer first-token") == 200


async def test_the_token_is_read_anew_and_an_empty_file_admits_nobody(serve, token, caplog):
    address = await serve(token_file=str(token))
    as_password = "Basic " + base64.b64encode(b"anyone:first-token").decode()
    for right in ("Bearer first-token", "bearer  first-token", as_password):
        assert await status(address, authorization=right) == 200
    for wrong in ("", "Bearer", "Bearer first", "Bearer é", "first-token", "Basic é", "Basic Og=="):
        assert await status(address, authorization=wrong) == 401
    token.write_bytes(b"\xef\xbb\xbfother-token\r\n")
    assert await status(address, authorization="Bearer first-token") == 401
    assert await status(address, authorization="Bearer other-token") == 200
    token.write_text("\n")
    for given in ("Bearer other-token", "Bearer other-token", "Bearer ", ""):
        assert await status(address, authorization=given) == 401
    assert caplog.messages == [
        f"no token is accepted for now: token_file: {token}: the file is empty"
    ]


@pytest.mark.parametrize(
    ("content", "why"),
    [(b" \n", "empty"), (b"a\nb", "one word"), (b"\xff", "ASCII"), (b"a" * 5000, "larger")],
)
async def test_a_bad_token_file_is_refused_at_the_start(serve, token, content, why):
    token.write_bytes(content)
    with pytest.raises(SettingsError, match=f"token_file: .*{why}"):
        await serve(token_file=str(token))
    with pytest.raises(SettingsError, match=f"remote.token_file: .*{why}"):
        RemoteExporter("localhost", RemoteSettings(token_file=str(token)))


async def test_public_metrics_opens_nothing_else(serve, token):
    address = await serve(token_file=str(token), public_metrics=True)
    assert [await status(address, f"/metrics{end}") for end in ("", "/amd", "/dcgm")] == [200] * 3
    assert [await status(address, route) for route in ("/", "/api/v1/snapshot")] == [401] * 2


async def test_refused_callers_do_not_use_up_the_rate_limit(serve, token, tmp_path):
    config = write_web_config(tmp_path, rate_limit={"interval": "1h", "burst": 1})
    address = await serve(token_file=str(token), web_config_file=config)
    assert [await status(address) for _ in range(2)] == [401, 401]
    assert [await status(address, "/", "Bearer first-token") for _ in range(2)] == [200, 429]


async def test_a_client_checks_the_services_name_at_a_pods_address(serve, token, tmp_path):
    ca, name = Authority(tmp_path), "rocm-exporter.monitoring.svc"
    config = write_web_config(tmp_path, tls_server_config=ca.issue("server", name))
    url = f"https://{await serve(token_file=str(token), web_config_file=config)}"
    remote = RemoteSettings(ca_file=ca.file, token_file=str(token), server_name=name)
    assert (await RemoteExporter(url, remote).fetch()).sequence
    for wrong in (None, "other.svc"):
        with pytest.raises(RemoteError, match="mismatch"):
            await RemoteExporter(url, replace(remote, server_name=wrong)).fetch()
    with pytest.raises(SettingsError, match="server_name needs a url with https"):
        RemoteExporter("localhost", RemoteSettings(server_name=name))


async def test_one_namespaces_part_is_not_taken_for_the_node_or_for_another(serve):
    part = Snapshot(interval_seconds=5, reduced=Reduction(note="less", namespace="lab"))
    exporter = RemoteExporter(await serve(part), RemoteSettings())
    assert (await exporter.fetch()).reduced == part.reduced
    assert (await exporter.fetch("lab")).reduced is None
    for needed in ("", "other"):
        with pytest.raises(RemoteError, match="only the namespace lab"):
            await exporter.fetch(needed)


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
@pytest.mark.parametrize("ending", ["close", "reset", "reset, then listen"])
def test_a_socket_that_has_closed_has_no_owner(host, ending):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server((host, 0), family=family))
        client = socket.create_connection(listener.getsockname()[:2])
        connection = stack.enter_context(listener.accept()[0])
        ends = sockets.ends_of(connection)
        assert sockets.owner_of_peer(ends) == os.geteuid()
        assert sockets.is_established(connection)
        if ending != "close":
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.close()
        if ending.endswith("listen"):
            stack.enter_context(socket.create_server((host, ends.peer.port), family=family))
        assert sockets.owner_of_peer(ends) is None
        assert not sockets.is_established(connection)


@pytest.fixture
def busy(lockstep, tmp_path):
    """The demo's tenants, a fault that names a process, an acknowledged one, and a lost GPU."""
    bench = lockstep(rocm=None, state_dir=str(tmp_path), expect_gpus=9)
    Scene(bench.node).advance()
    bench.look_up()
    bench.run(20)
    for name, gpu in zip(
        ("ecc_uncorrectable", "ring_timeout", "lost"), bench.node.gpus[:3], strict=True
    ):
        FAULTS[name](bench.node, gpu).__enter__()
    bench.run(10)
    ack(bench, note="a note")
    return bench.run(10)


def texts_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return {text for each in value for text in texts_in(each)}
    return {value} if isinstance(value, str) else set()


def test_a_strangers_snapshot_has_all_of_the_metrics_and_no_other_text(busy):
    public = public_view(busy)
    assert busy.processes and busy.events and busy.acknowledged
    assert any(gpu.last_occupants for gpu in busy.gpus)
    assert Scrape.of(public).samples == Scrape.of(busy).samples
    scraped = str(Scrape.of(busy).samples)
    for table in (amd_metrics(""), dcgm_metrics()):
        assert rendered(table, public) == rendered(table, busy)
        scraped += rendered(table, busy)
    own = {public.reduced.note, "the details are withheld", *ACTIONS}
    own |= texts_in(msgspec.to_builtins([(gpu.info, gpu.partitions) for gpu in busy.gpus]))
    texts = texts_in(msgspec.to_builtins(public)) - own
    assert {text for text in texts if text not in scraped} == set()


def test_of_a_containers_names_a_stranger_gets_just_those_in_the_metrics():
    names = {f.name: f"<{f.name}>" for f in msgspec.structs.fields(Container) if f.type is str}
    whole = Snapshot(sequence=1, interval_seconds=5, containers=(Container(**names),))
    scraped, public = str(Scrape.of(whole).samples), str(public_view(whole))
    assert {n for n in names.values() if n in public} == {n for n in names.values() if n in scraped}


async def test_names_that_are_kept_out_of_the_metrics_are_not_in_the_snapshot(serve, busy):
    assert "llm-train-0" in str(public_view(busy))
    address = await serve(busy, exclude_metrics=("amdgpu_container_*",))
    async with aiohttp.request(
        "GET", f"http://{address}/api/v1/snapshot", headers=AS_STRANGER
    ) as r:
        assert r.headers["Cache-Control"] == "no-store"
        assert "llm-train-0" not in await r.text()


def test_a_stranger_is_not_told_of_holders_what_the_metrics_leave_out():
    """Access to all GPUs has no series, and a pod that has not started has no info series."""
    gpu = "0000:05:00.0"
    waiting = Container(id="", pod="p", workload="secret", labels={"team": "secret"})
    whole = Snapshot(
        sequence=1,
        interval_seconds=5,
        access=(Allocation(gpu=gpu, container_id="c", container="secret"),),
        holds=(Hold(holder=waiting, gpu=gpu, held_seconds=1, start_time=1),),
    )
    assert "secret" not in str(Scrape.of(whole).samples)
    assert "secret" not in str(public_view(whole))
    assert Scrape.of(public_view(whole)).samples == Scrape.of(whole).samples


def test_withheld_processes_are_not_called_known(lockstep):
    """A reader that knows nothing of `reduced` would give a busy container no memory or power."""
    bench = lockstep(rocm=None)
    gpu, cgroup = bench.node.gpus[0], tenants.pod(bench.node, "lab", "notebook", "main")
    bench.node.start(Workload(gpu=gpu, cgroup=cgroup, name="python", demand=steady(0)))
    bench.run(5)
    bench.look_up()
    whole = bench.run(90)
    public = public_view(whole)
    assert all(each.processes_known for each in whole.gpus)
    assert [each.address for each in public.gpus if not each.processes_known] == [gpu.address]
    [idle] = held_and_idle(whole)
    assert idle.processes and held_and_idle(public) == [replace(idle, processes={})]


async def test_usage_is_not_narrowed_for_a_client_that_would_not_say_so(serve, monkeypatch):
    async def as_pod(*_, **__):
        return callers.Caller(callers.Role.POD, namespace="lab")

    async def no_rows(*_):
        return NodeUsage()

    monkeypatch.setattr(callers.Callers, "identify", as_pod)
    monkeypatch.setattr(FixedSource, "_usage", no_rows)
    address, as_in_0_2 = await serve(), "/api/v1/usage?by=pod&job=&pod=&container=&namespace="
    assert await status(address, as_in_0_2) == 403
    assert await status(address, f"{as_in_0_2}lab") == 200
    assert await status(address, "/api/v1/usage?by=pod") == 200
