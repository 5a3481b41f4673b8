"""Reading another exporter: whatever it answers is refused in one line, or works everywhere."""

import asyncio
import contextlib
import json
import re

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from rocm_exporter.cli.check import judge
from rocm_exporter.metrics.catalogue import CATALOGUE
from rocm_exporter.metrics.compat.amd import amd_metrics
from rocm_exporter.metrics.compat.dcgm import dcgm_metrics
from rocm_exporter.model import Event, Feature, Finding, Health, Pushes, Snapshot
from rocm_exporter.outputs.http.prometheus import OPENMETRICS
from rocm_exporter.outputs.otlp.batches import Batcher
from rocm_exporter.pipeline.freshness import aged
from rocm_exporter.settings import RemoteSettings, SettingsError
from rocm_exporter.simulator import tenants
from rocm_exporter.simulator.profiles import PROFILES
from rocm_exporter.simulator.workloads import Workload, steady
from rocm_exporter.sources import remote
from rocm_exporter.sources.remote import (
    RemoteError,
    RemoteExporter,
    RemoteSampler,
    decode_snapshot,
)
from rocm_exporter.sources.tenant import TenantFilter
from tests.support.scrape import rendered
from tests.support.waiting import until

PLAIN = RemoteSettings()
ODD = {
    str: st.text(max_size=8) | st.sampled_from(["", '"\\\n', "\0", "\ud800", "0000:05:00.0"]),
    int: st.integers() | st.sampled_from([-1, 0, 2**63, 2**64 - 1, 10**400]),
    float: st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from([1e308, -1e308]),
    bool: st.booleans(),
}
shares_its_fixture = settings(suppress_health_check=list(HealthCheck), max_examples=150)


@pytest.fixture
def snapshot(lockstep):
    """One with something in every part."""
    run = lockstep(PROFILES["mi300x-cpx"]()[:1], rocm=None, container_labels=["team"])
    cgroup = tenants.pod(run.node, "research", "train-0", "main")
    run.node.start(Workload(gpu=run.gpu, partition=1, cgroup=cgroup, demand=steady(0.5)))
    run.look_up()
    made = run.run(15)
    finding = Finding(reason="hot", state="degraded", action="watch", evidence="", since=1.0)
    return replace(
        made,
        gpus=(replace(made.gpus[0], health=Health(state="degraded", findings=(finding,))),),
        node_findings=(finding,),
        events=(Event(event="reset", time=1.0, message="", gpu=run.gpu.address, pid=1),),
    )


def places(document):
    """Each value's parent and key."""
    for key, value in document.items() if isinstance(document, dict) else enumerate(document):
        yield document, key
        if isinstance(value, dict | list):
            yield from places(value)


def use_in_every_output(snapshot):
    tables = (CATALOGUE, amd_metrics(""), dcgm_metrics())
    for table in tables:
        text = rendered(table, snapshot)
        samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
        assert all(float(sample.value) == float(sample.value) for sample in samples)  # no NaN
    assert rendered(CATALOGUE, snapshot, OPENMETRICS).endswith("# EOF\n")
    for view in (aged(snapshot, 1), TenantFilter("research", None, None).view(snapshot)):
        assert Batcher(1, delta=True).batch(view, 2).request.SerializeToString()
        assert msgspec.json.encode(judge(view, 1))
    assert not any(gpu.readings for gpu in aged(snapshot, 4 * 3600).gpus)
    assert decode_snapshot(msgspec.json.encode(snapshot)) == snapshot


def decoded(body):
    try:
        return decode_snapshot(body)
    except ValueError as error:
        assert re.match("not a snapshot|its snapshots have schema", str(error))
        return None


@settings(shares_its_fixture, max_examples=100)
@given(data=st.data())
def test_odd_values_break_no_output(snapshot, data):
    document = json.loads(msgspec.json.encode(snapshot))
    changes = st.lists(st.sampled_from(range(len(found := list(places(document))))), max_size=25)
    for parent, key in (found[index] for index in data.draw(changes)):
        value = parent[key]
        if isinstance(value, list):
            value.extend(value[:1])
        elif isinstance(value, dict) and value:
            value[data.draw(ODD[str])] = next(iter(value.values()))
        elif type(value) in ODD:
            parent[key] = data.draw(ODD[type(value)])
    if odd := decoded(json.dumps(document).encode()):
        use_in_every_output(odd)


@pytest.mark.parametrize(
    "odd",
    [
        {float: 1.7e308},
        {float: -1.7e308},
        {int: 2**64 - 1},
        {int: -(2**63)},
        {str: ""},
        {str: '"\\\n\0é'},
    ],
    ids=str,
)
def test_one_extreme_everywhere_breaks_no_output(snapshot, odd):
    document = json.loads(msgspec.json.encode(snapshot))
    for parent, key in places(document):
        if key not in ("schema_version", "interval_seconds", "age_seconds"):
            parent[key] = odd.get(type(parent[key]), parent[key])
    use_in_every_output(decode_snapshot(json.dumps(document).encode()))


@shares_its_fixture
@given(data=st.data())
def test_one_cut_short_is_refused(snapshot, data):
    body = msgspec.json.encode(snapshot)
    assert decoded(body[: data.draw(st.integers(0, len(body) - 1))]) is None


@shares_its_fixture
@given(data=st.data(), junk=st.binary(min_size=1, max_size=4))
def test_damage_is_refused_or_harmless(snapshot, data, junk):
    body = msgspec.json.encode(snapshot)
    at = data.draw(st.integers(0, len(body)))
    if damaged := decoded(body[:at] + junk + body[at + len(junk) :]):
        use_in_every_output(damaged)


@given(st.binary() | st.text().map(lambda text: json.dumps({"schema_version": text}).encode()))
def test_garbage_is_refused(body):
    assert decoded(body) is None


@pytest.mark.parametrize(
    "fields",
    [
        '"interval_seconds": 0',
        '"interval_seconds": 1e999',
        '"interval_seconds": 5, "age_seconds": -1e9',
        '"interval_seconds": 5, "gpus": [{"address": "a", "readings": {}}]',
        '"interval_seconds": 5, "gpus": [{"address": "a", "readings": {}, "age_seconds": -1e9}]',
        f'"interval_seconds": 5, "sequence": {2**64}',
        f'"interval_seconds": 5, "new": {"[" * 100_000}{"]" * 100_000}',
    ],
    ids=lambda fields: fields[-40:],
)
def test_out_of_range_is_refused(fields):
    assert decoded(f'{{"schema_version": 1, {fields}}}'.encode()) is None


def test_new_fields_are_ignored_and_a_new_schema_is_refused(snapshot):
    document = json.loads(msgspec.json.encode(snapshot))
    document["new"] = document["gpus"][0]["readings"]["new"] = {"a": [1]}
    assert decode_snapshot(json.dumps(document).encode()) == snapshot
    with pytest.raises(ValueError, match="have schema 2, and we read 1"):
        decode_snapshot(b'{"schema_version": 2, "gpus": {}}')


@contextlib.asynccontextmanager
async def answering(handler):
    async with RawTestServer(handler) as server:
        yield str(server.make_url(""))


async def endless(request):
    response = web.StreamResponse()
    await response.prepare(request)
    while True:
        await response.write(b" " * (1 << 20))


async def redirecting(_):
    raise web.HTTPFound("/elsewhere")


@pytest.mark.parametrize(
    ("handler", "seconds", "words"),
    [
        (endless, 120, "larger than 64 MiB"),
        (redirecting, 120, "HTTP 302"),
        (lambda _: asyncio.Event().wait(), 0.05, "no answer in"),
    ],
)
async def test_a_bad_answer(handler, seconds, words, monkeypatch):
    monkeypatch.setattr(remote, "TIMEOUT_SECONDS", seconds)
    async with answering(handler) as url:
        with pytest.raises(RemoteError, match=words):
            await RemoteExporter(url, PLAIN).fetch()


async def test_an_outage_is_logged_once_and_the_remotes_pushes_are_not_ours(caplog):
    snapshot = Snapshot(sequence=9, interval_seconds=0.01)
    state = replace(snapshot.exporter, otlp=Pushes(), features={"otlp": Feature(False)})
    status = 503

    async def handler(_):
        body = msgspec.json.encode(replace(snapshot, exporter=state))
        return web.Response(status=status, body=body)

    async with answering(handler) as url, RemoteSampler(url, PLAIN, 0.01) as source:
        await until(lambda: source.snapshot.sequence > 3)
        status = 200
        await until(lambda: source.snapshot.exporter.features == {"remote": Feature(True)})
        assert source.snapshot.exporter.otlp is None
    (warning,) = caplog.messages
    assert "HTTP 503" in warning


@pytest.mark.parametrize(
    "text", ["n:1", "http://n:1/", "http://n:1/metrics", "n:1/api/v1/snapshot"]
)
def test_urls_as_people_give_them(text):
    assert str(RemoteExporter(text, PLAIN).url) == "http://n:1/api/v1/snapshot"


@pytest.mark.parametrize(
    ("url", "values", "words"),
    [
        ("ftp://n", {}, "url: expected"),
        ("http://u:p@n", {}, "give credentials as remote.username"),
        ("https://n", {"username": "u"}, "go together"),
        ("https://n", {"username": "u", "password_file": "/no"}, "password_file: /no: No such"),
        ("https://n", {"key_file": "k"}, "needs remote.cert_file"),
        ("https://n", {"ca_file": __file__}, "not unencrypted PEM"),
        ("n:9477", {"ca_file": "ca.pem"}, "need a url with https://"),
    ],
)
def test_wrong_settings_are_refused_at_the_start(url, values, words):
    with pytest.raises(SettingsError, match=words):
        RemoteExporter(url, RemoteSettings(**values))
