"""The listener, with and without a web config."""

import asyncio
import base64
import contextlib
import logging
import socket
import ssl
import threading

import aiohttp
import bcrypt
import pytest
from aiohttp import web

from rocm_exporter.model import Snapshot
from rocm_exporter.outputs.http import connections, server
from rocm_exporter.outputs.http.routes import add_routes
from rocm_exporter.outputs.http.security.passwords import Passwords
from rocm_exporter.settings import ServeSettings
from tests.support.processes import free_port
from tests.support.secured import Authority, FixedSource, hashed, write_web_config
from tests.support.waiting import until

USERS = {"prom": hashed("right"), "jürgen": hashed("pä:ß" * 30)}


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


RIGHT = basic("prom", "right")


@pytest.fixture
def ca(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
async def serve(tmp_path):
    """Takes the web config's sections, and returns the port."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(snapshot=None, **sections):
            port = free_port()
            path = write_web_config(tmp_path, **sections) if sections else None
            settings = ServeSettings(listen=f"127.0.0.1:{port}", web_config_file=path)
            source = await stack.enter_async_context(FixedSource(snapshot))
            await stack.enter_async_context(server.HttpServer(settings).serving(source))
            return port

        yield start


async def ask(port, authorization=None, route="/metrics", tls=None, method="GET"):
    url = f"{'https' if tls else 'http'}://127.0.0.1:{port}{route}"
    headers = {"Authorization": authorization} if authorization else {}
    async with (
        aiohttp.ClientSession() as session,
        session.request(method, url, headers=headers, ssl=tls or True) as response,
    ):
        await response.read()
        return response


async def status(*arguments, **options):
    """None if the handshake fails."""
    with contextlib.suppress(aiohttp.ClientConnectionError):
        return (await ask(*arguments, **options)).status


def every_route():
    app = web.Application()
    add_routes(app, FixedSource(), ServeSettings())
    assert {route.method for route in app.router.routes()} == {"GET", "HEAD"}
    return {resource.canonical for resource in app.router.resources()}


async def test_every_route_but_the_probes_needs_both_credentials(serve, ca):
    port = await serve(basic_auth_users=USERS, tls_server_config=ca.mutual_tls())
    known, anonymous = ca.trusted(**ca.issue("client")), ca.trusted()
    for route in every_route() | {"/nowhere", "/healthz/", "/healthz/%2e%2e/metrics"}:
        is_open = route in ("/healthz", "/readyz")
        assert await status(port, None, route, known) == (200 if is_open else 401), route
        assert await status(port, RIGHT, route, anonymous) == (200 if is_open else 403), route
    assert await status(port, RIGHT, tls=known) == 200
    assert await status(port, RIGHT, tls=known, method="POST") == 405
    assert await status(port, RIGHT) is None


async def test_passwords(serve, caplog):
    port = await serve(basic_auth_users=USERS)
    wrong = [basic("prom", "wrong"), basic("prom", ""), basic("jürgen", "right"), basic("", "")]
    wrong += [basic("nobody", p) for p in ("right", "pä:ß" * 30)] + [basic("prom", "x\0" * 999)]
    wrong += ["Basic", "Basic é", "Basic /w==", "Basic cHJvbQ==", RIGHT.replace("Basic", "Bearer")]
    for _ in ("hashed", "remembered"):
        assert await status(port, RIGHT.replace("Basic", "basic")) == 200
        assert await status(port, basic("jürgen", "pä:ß" * 30)) == 200
        assert [await status(port, header) for header in wrong] == [401] * len(wrong)
    assert (await ask(port)).headers["WWW-Authenticate"].startswith("Basic realm=")
    assert not caplog.messages


async def test_a_changed_password_takes_effect_at_once(serve, tmp_path):
    port = await serve(basic_auth_users=USERS)
    assert [await status(port, basic("prom", p)) for p in ("right", "new")] == [200, 401]
    write_web_config(tmp_path, basic_auth_users={"prom": hashed("new")})
    assert [await status(port, basic("prom", p)) for p in ("right", "new")] == [401, 200]


class SlowBcrypt:
    """The real check, which waits to be let through."""

    def __init__(self, monkeypatch):
        self.passwords, self.turns, self._check = [], threading.Semaphore(0), bcrypt.checkpw
        monkeypatch.setattr(bcrypt, "checkpw", self)

    def __call__(self, password, hashed):
        self.passwords.append(password)
        assert self.turns.acquire(timeout=60)
        return self._check(password, hashed)


async def test_a_flood_holds_up_neither_probes_nor_a_known_scraper(serve, monkeypatch):
    port = await serve(basic_auth_users=USERS)
    assert await status(port, RIGHT) == 200
    slow = SlowBcrypt(monkeypatch)
    flood = asyncio.gather(*(status(port, basic("prom", guess)) for guess in range(50)))
    await until(lambda: slow.passwords)
    assert [await status(port, RIGHT), await status(port, route="/healthz")] == [200, 200]
    assert len(slow.passwords) == 1
    slow.turns.release(50)
    assert set(await flood) == {401}


@pytest.mark.parametrize(("user", "peer"), [("prom", "stranger"), ("guess{}", "scraper")])
async def test_a_new_scraper_does_not_wait_for_the_whole_flood(user, peer, monkeypatch):
    slow = SlowBcrypt(monkeypatch)
    with contextlib.closing(Passwords()) as passwords:
        checks = [passwords.accepts(USERS, basic(user.format(n), n), peer) for n in range(50)]
        answers = asyncio.gather(*checks, passwords.accepts(USERS, RIGHT, "scraper"))
        await until(lambda: slow.passwords)
        slow.turns.release(51)
        assert await answers == [False] * 50 + [True]
    assert slow.passwords.index(b"right") == 1


async def test_wrong_guesses_push_no_right_one_out(monkeypatch):
    monkeypatch.setattr("rocm_exporter.outputs.http.security.passwords.REMEMBERED", 2)
    slow = SlowBcrypt(monkeypatch)
    slow.turns.release(99)
    with contextlib.closing(Passwords()) as passwords:
        for password in ("right", "a", "b", "c", "c", "right", "a"):
            await passwords.accepts(USERS, basic("prom", password), "peer")
    assert slow.passwords == [b"right", b"a", b"b", b"c", b"a"]


async def test_client_certificates(serve, ca, tmp_path):
    allowed = ["prom.example", "::1", "ops@example.org"]
    port = await serve(tls_server_config=ca.mutual_tls() | {"client_allowed_sans": allowed})
    for name in allowed:
        assert await status(port, tls=ca.trusted(**ca.issue("client", "x.example", name))) == 200
    unlisted = ca.issue("client", "x.example", common_name="prom.example")
    assert await status(port, tls=ca.trusted(**unlisted)) == 403
    foreign = Authority(tmp_path, "other").issue("client", "prom.example")
    assert await status(port, tls=ca.trusted(**foreign)) is None


async def test_an_optional_certificate_is_still_verified(serve, ca, tmp_path):
    optional = {"client_auth_type": "VerifyClientCertIfGiven"}
    port = await serve(tls_server_config=ca.mutual_tls() | optional)
    assert await status(port, tls=ca.trusted()) == 200
    assert await status(port, tls=ca.trusted(**Authority(tmp_path, "other").issue("c"))) is None


async def test_versions(serve, ca):
    port = await serve(tls_server_config=ca.issue("server") | {"min_version": "TLS13"})
    old = ca.trusted()
    old.maximum_version = ssl.TLSVersion.TLSv1_2
    assert [await status(port, tls=tls) for tls in (old, ca.trusted())] == [None, 200]


async def test_new_certificates_take_over_and_old_connections_end(serve, ca, tmp_path):
    port = await serve(tls_server_config=ca.mutual_tls())
    old, url = ca.trusted(**ca.issue("client")), f"https://127.0.0.1:{port}/metrics"
    async with aiohttp.ClientSession() as kept_alive:
        await (await kept_alive.get(url, ssl=old)).read()
        new = Authority(tmp_path)
        new.issue("server")
        await (await kept_alive.get(url, ssl=old)).read()
        with pytest.raises(aiohttp.ClientConnectorCertificateError):
            await kept_alive.get(url, ssl=old)
    assert await status(port, tls=new.trusted(**ca.issue("client"))) is None
    assert await status(port, tls=new.trusted(**new.issue("client"))) == 200


async def test_headers_go_on_every_answer_and_the_pages_policy_stands(serve, tmp_path):
    own = (await ask(await serve(), route="/")).headers["Content-Security-Policy"]
    sections = {
        "basic_auth_users": USERS,
        "http_server_config": {"headers": {"X-Frame-Options": "deny"}},
    }
    port = await serve(**sections)
    assert (await ask(port)).headers["X-Frame-Options"] == "deny"
    assert (await ask(port, RIGHT, "/")).headers["Content-Security-Policy"] == own
    sections["http_server_config"]["headers"] = {"Content-Security-Policy": "sandbox"}
    write_web_config(tmp_path, **sections)
    assert (await ask(port, RIGHT, "/")).headers.getall("Content-Security-Policy") == ["sandbox"]


async def test_the_rate_limit_is_not_spent_by_strangers_or_probes(serve, tmp_path):
    port = await serve(basic_auth_users=USERS, rate_limit={"interval": "1h", "burst": 2})
    for _ in range(3):
        assert [await status(port), await status(port, route="/readyz")] == [401, 200]
    assert [await status(port, RIGHT) for _ in range(3)] == [200, 200, 429]
    assert 3000 < int((await ask(port, RIGHT)).headers["Retry-After"]) <= 3600
    write_web_config(tmp_path, basic_auth_users=USERS, rate_limit={"interval": "1us", "burst": 1})
    await ask(port, RIGHT)
    assert await status(port, RIGHT) == 200


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0.2)


async def keep_sending_until_dropped(port, start, more):
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(start)

        def dropped():
            with contextlib.suppress(ConnectionError):
                connection.send(more)
            state = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)
            return state != b"\x01"  # no longer ESTABLISHED

        return await until(dropped, seconds=25)  # sooner than aiohttp or asyncio would


@pytest.mark.parametrize(
    ("start", "more"),
    [
        (b"", b""),
        (b"GET /metrics HTTP/1.1\r\nHost: x\r\nA: ", b"a"),
        (b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n", b""),
        (b"GET /api/v1/snapshot HTTP/1.1\r\nHost: x\r\n\r\n", b"\r\n"),
    ],
    ids=["silent", "dripping", "idle after a request", "not reading"],
)
async def test_slow_and_idle_connections_are_dropped(serve, impatient, start, more):
    port = await serve(Snapshot(interval_seconds=5, hostname="x" * (16 << 20)))
    assert await keep_sending_until_dropped(port, start, more)


async def test_a_stalled_handshake_is_dropped(serve, impatient, ca):
    port = await serve(tls_server_config=ca.issue("server"))
    assert await keep_sending_until_dropped(port, b"\x16\x03\x01", b"")


async def test_past_the_limit_the_longest_idle_makes_room(serve, ca, monkeypatch, caplog):
    monkeypatch.setattr(connections, "MAX_TLS_CONNECTIONS", 4)
    monkeypatch.setattr(connections, "IDLE_SECONDS", 3600)
    port = await serve(tls_server_config=ca.issue("server"))
    silent = [await asyncio.open_connection("127.0.0.1", port) for _ in range(10)]
    assert await status(port, tls=ca.trusted()) == 200
    await until(lambda: [reader.at_eof() for reader, _ in silent] == [True] * 7 + [False] * 3)
    for _, writer in silent:
        writer.close()
    assert not caplog.records


async def test_a_malformed_request_is_not_logged(serve, caplog):
    port = await serve()
    caplog.set_level(logging.INFO)
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"GET / HTTP/1.1\r\nAuthorization : Basic hunter2\r\n\r\n")
    assert b" 400 " in await reader.readline()
    writer.close()
    assert not caplog.records
