"""Watches against a server that errs. tests/deploy/test_api_server.py has the real one."""

import asyncio
import json
import ssl
from collections import defaultdict

import pytest
from aiohttp import web
from yarl import URL

from rocm_exporter.kubernetes import client, watch
from rocm_exporter.kubernetes.account import Account
from rocm_exporter.kubernetes.client import ApiClient, ApiObject
from rocm_exporter.kubernetes.pod_watch import PodWatch
from rocm_exporter.model import Container
from rocm_exporter.settings import SamplerSettings
from rocm_exporter.tenants.pods import DELETED_SECONDS, PodDirectory, PodMetadata
from tests.support.secured import Authority
from tests.support.waiting import until

PODS = "/api/v1/pods"
GONE = {"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}


def pod(name, version="1", **more):
    return {"metadata": {"name": name, "uid": name, "resourceVersion": version, **more}}


def listing(version, *items):
    return {"metadata": {"resourceVersion": version}, "items": items}


class Server:
    """`answers` are by path, and a number is a refusal. A watch sends what is put in `events`."""

    def __init__(self):
        self.answers, self.requests = {PODS: listing("1")}, []
        self.events = defaultdict(asyncio.Queue)

    def send(self, *events):
        for event in events:
            self.events[PODS].put_nowait(event)

    async def handle(self, request):
        verb = "watch" if "watch" in request.query else "get"
        self.requests.append((verb, request.query.get("resourceVersion")))
        answer = self.answers.get(request.path, 404)
        if isinstance(answer, int):
            return web.json_response({"message": "refused"}, status=answer)
        if verb == "get":
            return web.json_response(answer)
        response = web.StreamResponse()
        await response.prepare(request)
        while (event := await self.events[request.path].get()) != "cut":
            await response.write(json.dumps(event).encode() + b"\n")
            if event["type"] == "ERROR":
                return response
        request.transport.abort()
        return response


@pytest.fixture
async def server(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "FIRST_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(watch, "PAUSE_SECONDS", 0.01)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(*Authority(tmp_path).issue("server").values())
    (tmp_path / "ca.pem").rename(tmp_path / "ca.crt")
    (tmp_path / "token").write_text("token")
    server, tasks = Server(), []
    runner = web.ServerRunner(web.Server(server.handle, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    url = URL(f"https://127.0.0.1:{runner.addresses[0][1]}")
    server.account = Account("node-1", url, tmp_path, "test")
    server.start = lambda job: tasks.append(asyncio.create_task(job.run())) or job
    yield server
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    await runner.cleanup()


def watching(server, scope=watch.WatchScope("pods"), on_change=lambda: None):  # noqa: B008
    return server.start(watch.Watch(ApiClient(server.account), scope, ApiObject, on_change))


def names(watched):
    return {name for _, name in watched.objects}


async def test_it_resumes_after_a_cut_and_relists_after_a_410(server, caplog):
    server.answers[PODS] = listing("1", pod("old"))
    pods = watching(server)
    large = pod("large", "2", annotations={"text": "x" * (1 << 20)})
    server.send({"type": "ADDED", "object": large}, {"type": "BOOKMARK", "object": pod("", "7")})
    await until(lambda: names(pods) == {"old", "large"})
    await asyncio.sleep(0.05)
    server.send("cut")
    await until(lambda: len(server.requests) == 3 and pods.attempts.feature.up)
    assert server.requests == [("get", "0"), ("watch", "1"), ("watch", "7")]

    caplog.clear()
    server.answers[PODS] = listing("9", pod("new"))
    server.send(GONE)
    await until(lambda: len(server.requests) == 5)
    assert (server.requests[3:], names(pods)) == ([("get", "0"), ("watch", "9")], {"new"})
    assert "cannot" not in caplog.text


async def test_it_backs_off_with_jitter_says_why_once_and_recovers(server, caplog, monkeypatch):
    waits, wait_of = [], client.retry_wait
    monkeypatch.setattr(client, "retry_wait", lambda *a: waits.append(wait_of(*a)) or waits[-1])
    server.answers[PODS] = 403
    pods = watching(server)
    await until(lambda: len(waits) >= 5)
    assert all(1 < wait / (0.01 * 2**n) <= 1.2 for n, wait in enumerate(waits))
    assert pods.attempts.feature.detail == "cannot watch pods: HTTP 403: refused"
    assert caplog.text.count("cannot watch") == 1
    server.answers[PODS] = listing("1")
    await until(lambda: pods.attempts.feature.up)


@pytest.mark.parametrize("version", ["v1", "v1beta2", "v1alpha3"])
async def test_it_takes_whichever_version_has_the_resource(server, version):
    rules = watching(server, watch.WatchScope("devicetaintrules", "g"))
    await until(lambda: "offers no devicetaintrules" in str(rules.attempts.feature))
    versions = ["g/v1", "g/v1beta2", "g/v1alpha3"]
    server.answers["/apis/g"] = {"versions": [{"groupVersion": each} for each in versions]}
    for each in versions:
        offered = "devicetaintrules" if each == f"g/{version}" else "resourceslices"
        server.answers[f"/apis/{each}"] = {"resources": [{"name": offered}]}
    server.answers[f"/apis/g/{version}/devicetaintrules"] = listing("1", pod("rule"))
    await until(lambda: names(rules) == {"rule"})
    assert rules.api_version == f"g/{version}"


async def test_a_job_that_cannot_be_read_costs_only_the_workload(server):
    owners = [{"kind": "Job", "name": "j", "uid": "j"}]
    own = pod("p", namespace="n", ownerReferences=owners, labels={"team": "a", "other": "b"})
    static = pod("s", annotations={"kubernetes.io/config.mirror": "0abc"})
    job = "/apis/batch/v1/namespaces/n/jobs/j"
    server.answers |= {PODS: listing("1", own, static), job: 403}
    pods = PodDirectory(is_watched=True)
    settings = SamplerSettings(pod_metadata=True, pod_labels=("team",))
    server.start(PodWatch(server.account, settings, pods))

    def described(uid="p"):
        container = pods.described(Container(id="c", pod_uid=uid))
        return container.workload_kind, container.workload, container.labels

    await until(lambda: pods.feature)
    assert "cannot read a pod's Job: HTTP 403" in pods.feature.detail
    assert (described(), described("0abc")) == (("", "", {"team": "a"}), ("Pod", "s", {}))
    del server.answers[job]
    await until(lambda: pods.feature and pods.feature.up)
    assert described() == ("Job", "j", {"team": "a"})


def test_a_deleted_pod_is_kept_for_a_while_and_apart_from_its_namesake():
    pods = PodDirectory(is_watched=True)
    old, new = PodMetadata("1", "n", "shard-0"), PodMetadata("2", "n", "shard-0")
    pods.update([old], 0)
    pods.update([new], 1)
    pods.update([new], DELETED_SECONDS)
    assert pods.pod_of(Container(id="", pod_uid="1")) == old
    assert pods.pod_of(Container(id="", namespace="n", pod="shard-0")) == new
    pods.update([new], DELETED_SECONDS + 1)
    assert pods.pod_of(Container(id="", pod_uid="1", namespace="n", pod="shard-0")) is None
