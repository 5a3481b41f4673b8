"""The publisher against an API server that errs, on a clock that skips each wait.

tests/deploy/test_chart.py has it against the real one.
"""

import asyncio
import inspect
import itertools
import json
import re
import selectors
import socket
import ssl
import time
from types import SimpleNamespace
from unittest.mock import Mock

import aiohttp
import pytest
from aiohttp import web
from aioresponses import CallbackResult, aioresponses

from rocm_exporter.kubernetes import client
from rocm_exporter.kubernetes.account import account_of
from rocm_exporter.kubernetes.client import ApiClient, ApiError
from rocm_exporter.model import Finding, Snapshot
from rocm_exporter.outputs.node_condition import publisher
from rocm_exporter.outputs.node_condition.api import NodeApi
from rocm_exporter.outputs.output import outputs_of
from rocm_exporter.settings import ServeSettings, SettingsError
from rocm_exporter.settings_parser import validate
from tests.support.components import run
from tests.support.secured import Authority, FixedSource

POD = {"NODE_NAME": "node-1", "KUBERNETES_SERVICE_HOST": "127.0.0.1"}
NODE = {"metadata": {"uid": "u"}, "status": {}}
WELL = Snapshot(sequence=1, interval_seconds=3600, node_read=True)
MISSING = Finding(reason="gpus_missing", state="unhealthy", action="reboot", evidence="", since=0)
SICK = Snapshot(sequence=1, interval_seconds=3600, node_read=True, node_findings=(MISSING,))


class Response(aiohttp.ClientResponse):
    """aioresponses 0.7.9 does not give the `stream_writer` that aiohttp 3.14 wants."""

    def __init__(self, *arguments, **options):
        if "stream_writer" in inspect.signature(aiohttp.ClientResponse).parameters:
            options.setdefault("stream_writer", Mock(output_size=0))
        super().__init__(*arguments, **options)


class SkippingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        self.now += timeout or 0
        return super().select(0)


class Bench:
    """A publisher, and the requests that it has made. `trouble` has a reply for each method."""

    def __init__(self, loop, source):
        self._loop, self.source = loop, source
        self.requests, self.trouble = [], {}

    def answer(self, method):
        def callback(_url, *, data, headers, **_):
            seen = {"at": self._loop.time(), "body": json.loads(data), "headers": headers}
            self.requests.append(SimpleNamespace(method=method, **seen))
            fine = {"payload": NODE, "status": 201 if method == "POST" else 200}
            reply = self.trouble.get(method, fine)
            if isinstance(reply, Exception):
                raise reply
            return CallbackResult(**reply, response_class=Response)

        return callback

    def run(self, seconds, snapshot=None):
        """The requests of that time."""
        self.requests = []
        if snapshot:
            self.source._publish(snapshot)
        self._loop.run_until_complete(asyncio.sleep(seconds))
        return self.requests

    @property
    def link(self):
        return self.source.snapshot.exporter.features["node_condition"]


@pytest.fixture
def folder(tmp_path):
    Authority(tmp_path)
    (tmp_path / "ca.pem").rename(tmp_path / "ca.crt")
    (tmp_path / "token").write_text("first\n")
    return tmp_path


@pytest.fixture
def bench(folder, monkeypatch):
    async def in_this_thread(function):
        return function()

    selector = SkippingSelector()
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.now
    clock = SimpleNamespace(
        monotonic=loop.time, strftime=time.strftime, gmtime=lambda: time.gmtime(loop.time())
    )
    monkeypatch.setattr(publisher, "time", clock)
    monkeypatch.setattr(client, "time", clock)
    monkeypatch.setattr(asyncio, "to_thread", in_this_thread)  # or the clock would run on
    bench = Bench(loop, FixedSource(WELL))
    serving = publisher.Publisher(account_of("node_condition", POD, folder), 60).serving(
        bench.source
    )
    with aioresponses() as server:
        for method in ("PATCH", "POST"):
            server.add(re.compile(".*"), method, callback=bench.answer(method), repeat=True)
        loop.run_until_complete(serving.__aenter__())
        yield bench
        loop.run_until_complete(serving.__aexit__(None, None, None))
    loop.close()


def gaps(requests):
    return [later.at - earlier.at for earlier, later in itertools.pairwise(requests)]


def conditions(requests):
    return [r.body["status"]["conditions"][0] for r in requests if "status" in r.body]


def test_a_steady_node_sends_one_request_in_five_to_six_minutes(bench):
    assert [each["status"] for each in conditions(bench.run(60))] == ["False"]
    hours = bench.run(7200)
    assert all(300 <= gap <= 365 for gap in gaps(hours))
    assert len(set(gaps(hours))) > 2  # nodes that started together drift apart
    assert len({each["lastTransitionTime"] for each in conditions(hours)}) == 1
    assert len({each["lastHeartbeatTime"] for each in conditions(hours)}) == len(hours)


@pytest.mark.parametrize(
    ("reply", "detail"),
    [
        ({"status": 401, "payload": {"message": "Unauthorized"}}, "HTTP 401: Unauthorized"),
        (
            {"status": 403, "payload": {"message": "no\n\x1bway" + "!" * 999}},
            "HTTP 403: no <U+001B>way!",
        ),
        ({"status": 404, "payload": []}, "HTTP 404"),
        ({"status": 409}, "HTTP 409"),
        ({"status": 502, "body": b"<html>\xff", "reason": "Bad Gateway"}, "HTTP 502: Bad Gateway"),
        ({"status": 503, "headers": {"Retry-After": "soon"}}, "HTTP 503"),
        ({"status": 307, "headers": {"Location": "https://127.0.0.2/"}}, "HTTP 307"),
        ({"body": "<html>"}, "the answer is not what was asked for"),
        (aiohttp.ServerDisconnectedError(), "no connection"),
        (TimeoutError(), "no answer in 30 s"),
        (KeyError("ours"), "internal error"),
    ],
)
def test_it_backs_off_says_why_once_and_recovers(bench, caplog, reply, detail):
    bench.trouble["PATCH"] = reply
    waits = gaps(bench.run(1500, SICK))
    assert waits[:8] == sorted(waits[:8])
    assert len(waits) < 13
    assert 300 <= waits[-1] <= 365
    assert not bench.link.up
    assert bench.link.detail.startswith(f"node-1: {detail}")
    assert len(bench.link.detail) < 450
    assert caplog.text.count("cannot publish") == 1
    assert bool(bench.source.snapshot.exporter.errors) is (detail == "internal error")

    bench.trouble.clear()
    assert conditions(bench.run(375))[0]["status"] == "True"
    assert bench.link.up


@pytest.mark.parametrize(("asked", "least"), [("120", 120), ("9" * 400, 900)], ids=["2m", "absurd"])
def test_retry_after_is_honoured_even_when_there_is_news(bench, asked, least):
    bench.run(60)
    bench.trouble["PATCH"] = {"status": 429, "headers": {"Retry-After": asked}}
    requests = [*bench.run(10, SICK), *bench.run(1200, WELL)]
    wait = gaps([request for request in requests if request.method == "PATCH"])[0]
    assert least <= wait <= least * 1.2 + 5


def test_a_write_whose_answer_was_lost_is_put_right(bench):
    bench.run(10)
    bench.trouble["PATCH"] = TimeoutError()
    tries = conditions(bench.run(30, SICK))
    assert len(tries) > 1
    assert len({each["lastTransitionTime"] for each in tries}) == 1
    bench.run(70, WELL)
    bench.trouble.clear()
    assert [each["status"] for each in conditions(bench.run(160))] == ["False"]


def test_the_token_is_read_for_each_request(bench, folder):
    assert bench.run(60)[-1].headers["Authorization"] == "Bearer first"
    (folder / "token").unlink()
    assert bench.run(400) == []
    assert "token: No such file" in bench.link.detail
    (folder / "token").write_text("second")
    assert bench.run(400)[0].headers["Authorization"] == "Bearer second"


def test_a_refused_event_is_given_up_and_does_not_hold_up_the_condition(bench, caplog):
    bench.run(60)
    bench.trouble["POST"] = {"status": 403, "payload": {"message": "exceeded quota"}}
    requests = [*bench.run(10, SICK), *bench.run(70, WELL)]
    assert [each["status"] for each in conditions(requests)] == ["True", "False"]
    posts = [r.body for r in [*requests, *bench.run(3600)] if r.method == "POST"]
    assert [post["reason"] for post in posts] == ["AMDGPUUnhealthy"] * 8 + ["AMDGPUCleared"] * 8
    assert len({post["metadata"]["name"] for post in posts}) == 2
    assert "gave up the Event AMDGPUCleared: HTTP 403: exceeded quota" in caplog.text


def test_an_event_that_has_already_arrived_is_not_sent_again(bench):
    bench.trouble["POST"] = {"status": 409}
    assert [request.method for request in bench.run(200, SICK)].count("POST") == 1


async def test_it_reaches_an_old_clusters_server_over_ipv6_and_no_stranger(folder):
    try:
        listener = socket.create_server(("::1", 0), family=socket.AF_INET6)
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")

    def issue(name, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt", "-subj", f"/CN={name}"]
        run("openssl", "req", "-x509", *key, *files, *options, cwd=folder)

    async def node(_request):
        return web.json_response(NODE)

    issue("old")  # with no key usage, as MicroK8s made its CA
    issue("server", "-CA", "old.crt", "-CAkey", "old.key", "-addext", "subjectAltName=IP:::1")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(folder / "server.crt", folder / "server.key")
    runner = web.ServerRunner(web.Server(node))
    await runner.setup()
    await web.SockSite(runner, listener, ssl_context=tls).start()
    port = str(listener.getsockname()[1])
    pod = POD | {"KUBERNETES_SERVICE_HOST": "::1", "KUBERNETES_SERVICE_PORT": port}
    api = NodeApi(ApiClient(account_of("node_condition", pod, folder)))
    try:
        with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
            await api.read_condition()
        (folder / "old.crt").rename(folder / "ca.crt")
        assert await api.read_condition() is None
    finally:
        await runner.cleanup()


@pytest.mark.parametrize(
    ("variables", "files", "message"),
    [
        ({"NODE_NAME": ""}, {}, "set NODE_NAME"),
        ({"NODE_NAME": "$(NODE)"}, {}, "NODE_NAME is no name of a Node"),
        ({"KUBERNETES_SERVICE_HOST": ""}, {}, "KUBERNETES_SERVICE_HOST is not set"),
        ({"KUBERNETES_SERVICE_PORT": "https"}, {}, "no address"),
        ({}, {"token": None}, "service account.*token: No such file"),
        ({}, {"token": "two\nlines"}, "token: not a token$"),
        ({}, {"ca.crt": ""}, "ca.crt: not unencrypted PEM"),
    ],
)
def test_what_the_pod_lacks_is_named(folder, variables, files, message):
    for name, text in files.items():
        (folder / name).unlink()
        if text is not None:
            (folder / name).write_text(text)
    with pytest.raises(SettingsError, match=message):
        account_of("node_condition", POD | variables, folder)


@pytest.mark.parametrize("name", ["url", "namespace", "container"])
def test_a_sidecar_may_not_speak_for_the_node(name):
    settings = validate({"node_condition": True, "listen": "off", name: "x"}, ServeSettings)
    with pytest.raises(SettingsError, match=f"cannot go with {name}"):
        list(outputs_of(settings))
