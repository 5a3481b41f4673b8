"""How it is sent, and what happens when the receiver is at fault."""

import asyncio
import contextlib
import gc
import logging
import ssl
import time
from email.utils import formatdate
from pathlib import Path

import grpc
import pytest
from aiohttp import web
from google.rpc import error_details_pb2, status_pb2

from rocm_exporter.model import Container, Snapshot, Usage
from rocm_exporter.outputs.otlp.config import read_config
from rocm_exporter.outputs.otlp.messages import PushBatch
from rocm_exporter.outputs.otlp.over_grpc import GrpcTransport
from rocm_exporter.outputs.otlp.over_http import HttpTransport
from rocm_exporter.outputs.otlp.pusher import Pusher
from rocm_exporter.outputs.otlp.transport import ExportRequest, ExportResponse, PushError
from tests.support.otlp import Receiver
from tests.support.secured import Authority, FixedSource
from tests.support.waiting import until

TOKEN = "Authorization=Bearer%20s3cret-token"
USE = dict.fromkeys(("utilization_ratio", "power_watts", "energy_joules", "busy_seconds"), 1.0)
NEVER = 3_600_000
REJECTION = ExportResponse(
    partial_success={"rejected_data_points": 2, "error_message": "s3cret-token"}
)
STATUS = {
    "body": status_pb2.Status(code=3, message="no tenant s3cret-token").SerializeToString(),
    "content_type": "application/x-protobuf",
}
both_ways = pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])


@pytest.fixture
def receiver():
    return Receiver()


def listening(receiver, protocol):
    return receiver.over_grpc() if protocol == "grpc" else receiver.over_http()


@contextlib.asynccontextmanager
async def pushing(url, protocol="http/protobuf", interval=20, snapshot=None, **variables):
    """Yields a function that gives the exporter's state."""
    variables |= {"PROTOCOL": protocol}
    environ = {f"OTEL_EXPORTER_OTLP_{name}": value for name, value in variables.items()}
    pusher = Pusher(read_config(url, environ | {"OTEL_METRIC_EXPORT_INTERVAL": str(interval)}))
    async with FixedSource(snapshot) as source, pusher.serving(source):
        yield lambda: source.snapshot.exporter


def replying(**response):
    async def answer(_):
        return web.Response(**response)

    return answer


def aborting(code, retry_seconds=None):
    status = status_pb2.Status()
    if retry_seconds:
        status.details.add().Pack(
            error_details_pb2.RetryInfo(retry_delay={"seconds": retry_seconds})
        )
    trailers = [("grpc-status-details-bin", status.SerializeToString())] if retry_seconds else []
    return lambda context: context.abort(grpc.StatusCode[code], "s3cret-token?", tuple(trailers))


async def rejecting(_):
    return REJECTION


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json", "grpc"])
async def test_sends_headers_and_its_own_counts(receiver, protocol):
    async with (
        listening(receiver, protocol) as url,
        pushing(url, protocol, HEADERS=TOKEN, COMPRESSION="gzip") as state,
    ):
        await until(lambda: state().otlp.successes >= 2)
    assert receiver.headers[0]["authorization"] == "Bearer s3cret-token"
    assert receiver.headers[0]["user-agent"].startswith("rocm-exporter/")
    assert receiver.pushes[1].one("amdgpu.exporter.otlp_successes").value == 1
    if protocol != "grpc":
        assert receiver.headers[0]["content-encoding"] == "gzip"
        assert receiver.paths[0] == "/v1/metrics"


@both_ways
async def test_mutual_tls_and_a_rotated_certificate(receiver, protocol, tmp_path):
    ca = Authority(tmp_path)
    own, client = ca.issue("server"), Authority(tmp_path, "other").issue("client")
    if protocol == "grpc":
        cert, key, root = (Path(path).read_bytes() for path in (*own.values(), ca.file))
        server = receiver.over_grpc(grpc.ssl_server_credentials([(key, cert)], root, True))
    else:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=ca.file)
        tls.load_cert_chain(*own.values())
        tls.verify_mode = ssl.CERT_REQUIRED
        server = receiver.over_http(tls)
    files = {"CLIENT_CERTIFICATE": client["cert_file"], "CLIENT_KEY": client["key_file"]}
    async with server as url:
        async with pushing(url, protocol, CERTIFICATE=ca.file, **files) as state:
            await until(lambda: state().otlp.failures)
            assert not receiver.pushes
            ca.issue("client")
            await until(lambda: state().otlp.successes)
        async with pushing(url, protocol, **files) as state:
            await until(lambda: state().otlp.failures)
            assert "verif" in state().features["otlp"].detail.lower()


@pytest.mark.parametrize(
    ("protocol", "answer", "words"),
    [
        ("http/protobuf", replying(status=401, reason="Bad s3cret-token"), "HTTP 401: Bad ***"),
        ("http/protobuf", replying(status=503), "HTTP 503"),
        ("http/protobuf", replying(status=400, text="out of bounds\n"), "400: out of bounds"),
        ("http/protobuf", replying(status=400, **STATUS), "400: no tenant ***"),
        ("http/protobuf", replying(status=413, text="<p>", content_type="text/html"), "Too Large"),
        ("http/protobuf", replying(status=302, headers={"Location": "/login"}), "HTTP 302"),
        ("http/protobuf", replying(text="<html>", content_type="text/html"), "a web page"),
        ("http/protobuf", replying(body=b"x" * (5 << 20)), "over 4 MiB"),
        ("http/protobuf", replying(body=REJECTION.SerializeToString()), "rejected: 2: ***"),
        (
            "http/json",
            replying(
                text='{"partialSuccess": {"rejectedDataPoints": "3"}}',
                content_type="application/json",
            ),
            "rejected: 3",
        ),
        ("grpc", aborting("UNAUTHENTICATED"), "UNAUTHENTICATED: ***?"),
        ("grpc", rejecting, "rejected: 2: ***"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_refusal_is_logged_once_and_sending_resumes(
    receiver, protocol, answer, words, caplog
):
    caplog.set_level(logging.INFO, "rocm_exporter")
    receiver.answer = answer
    async with listening(receiver, protocol) as url, pushing(url, protocol, HEADERS=TOKEN) as state:
        await until(lambda: state().otlp.failures >= 3)
        assert (state().otlp.successes, state().features["otlp"].up) == (0, False)
        assert "s3cret" not in state().features["otlp"].detail
        receiver.answer = None
        await until(lambda: state().otlp.successes >= 2)
        assert state().features["otlp"].up
    failed, resumed = caplog.messages
    assert words in failed
    assert resumed.startswith("pushing OTLP to")
    assert "s3cret" not in caplog.text


async def test_a_warning_is_logged_once_and_is_no_failure(receiver, caplog):
    async def warn(_):
        words = f"{len(receiver.pushes)} labels of s3cret-token were cut"
        return web.Response(
            body=ExportResponse(partial_success={"error_message": words}).SerializeToString()
        )

    receiver.answer = warn
    async with receiver.over_http() as url, pushing(url, HEADERS=TOKEN) as state:
        await until(lambda: state().otlp.successes >= 3)
    assert caplog.messages == ["the OTLP receiver warns: 1 labels of *** were cut"]


def crowded(pods):
    containers = [
        Container(
            id=f"{number:064x}",
            name="main",
            pod=f"inference-server-7d9f6b5c4-{number}",
            namespace="serving",
            usage=(Usage(gpu="0000:05:00.0", **USE),),
        )
        for number in range(pods)
    ]
    now = time.time()
    return Snapshot(sequence=1, time=now, interval_seconds=3600, containers=tuple(containers))


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json"])
async def test_a_large_push_is_split_and_a_refused_part_holds_back_no_other(receiver, protocol):
    async def refuse_the_first(_):
        return web.Response(status=400 if len(receiver.pushes) == 1 else 200)

    receiver.answer = refuse_the_first
    async with (
        receiver.over_http() as url,
        pushing(url, protocol, NEVER, crowded(1000)) as state,
    ):
        await until(lambda: state().otlp.failures)
        parts = list(receiver.pushes)
    assert len(parts) > 1
    assert max(int(headers["content-length"]) for headers in receiver.headers) < 1 << 20
    energy = [point for part in parts for point in part.all("amdgpu.container.energy")]
    assert len({point.attributes["container.id"] for point in energy}) == len(energy) == 1000
    ranges = [extreme(point.time for point in part) for part in parts for extreme in (min, max)]
    assert ranges == sorted(ranges)


async def test_a_proxy_is_used_and_netrc_is_not(receiver, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password s3cret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    proxy = Receiver()
    async with receiver.over_http() as url, proxy.over_http() as proxy_url:
        monkeypatch.setenv("http_proxy", proxy_url)
        for no_proxy, reached in (("", proxy), ("127.0.0.1", receiver)):
            monkeypatch.setenv("no_proxy", no_proxy)
            async with pushing(url):
                await until(lambda reached=reached: reached.pushes)
            assert not [name for name in reached.headers[0] if "authorization" in name]


@both_ways
async def test_a_silent_receiver_times_out_and_nothing_piles_up(receiver, protocol, caplog):
    receiver.answer = receiver.hang
    async with listening(receiver, protocol) as url, pushing(url, protocol, TIMEOUT="30") as state:
        await until(lambda: state().otlp.failures >= 20)
        gc.collect()
        # grpcio 1.66 holds on to a failed call or two, however many have failed.
        assert sum(type(thing) is PushBatch for thing in gc.get_objects()) <= 5
    assert "no answer in 0.03 s" in caplog.messages[0]


@both_ways
async def test_shutdown_pushes_once_more(receiver, protocol, monkeypatch):
    monkeypatch.setattr("rocm_exporter.outputs.otlp.pusher.FLUSH_SECONDS", 60)
    async with listening(receiver, protocol) as url, pushing(url, protocol, NEVER) as state:
        await until(lambda: state().otlp.successes)
    assert len(receiver.pushes) == 2


@both_ways
async def test_shutdown_does_not_wait_for_a_silent_receiver(
    receiver, protocol, monkeypatch, caplog
):
    monkeypatch.setattr("rocm_exporter.outputs.otlp.pusher.FLUSH_SECONDS", 0.05)
    receiver.answer = receiver.hang
    async with listening(receiver, protocol) as url, pushing(url, protocol) as state:
        await until(lambda: receiver.pushes)
    assert state().otlp.failures == 0  # so it did not wait for the time-out
    assert caplog.messages == ["gave up the last OTLP push after 0.05 s"]


@pytest.mark.parametrize(
    ("answer", "interval", "retried"),
    [
        (replying(status=503), NEVER, True),
        (replying(status=500), NEVER, False),
        (replying(status=429, headers={"Retry-After": "600"}), 1, False),
    ],
)
async def test_when_the_next_attempt_comes(receiver, answer, interval, retried, monkeypatch):
    monkeypatch.setattr("rocm_exporter.outputs.otlp.pusher.FIRST_RETRY_SECONDS", 0.001)
    receiver.answer, clock = answer, Receiver()
    async with receiver.over_http() as url, pushing(url, interval=interval) as state:
        await until(lambda: state().otlp.failures >= 1 + retried)
        async with clock.over_http() as other, pushing(other):
            await until(lambda: len(clock.pushes) >= 5)
        assert (len(receiver.pushes) > 1) == retried


@pytest.mark.parametrize(
    ("protocol", "answer", "seconds"),
    [
        *[("http/protobuf", replying(status=status), 0) for status in (429, 502, 503, 504)],
        *[("http/protobuf", replying(status=status), None) for status in (400, 413, 500)],
        ("http/protobuf", replying(status=503, headers={"Retry-After": "7"}), 7),
        ("http/protobuf", replying(status=503, headers={"Retry-After": "soon"}), 0),
        (
            "http/protobuf",
            replying(
                status=429, headers={"Retry-After": formatdate(time.time() + 1e6, usegmt=True)}
            ),
            pytest.approx(1e6, rel=0.01),
        ),
        ("grpc", aborting("UNAVAILABLE"), 0),
        ("grpc", aborting("INVALID_ARGUMENT", 7), None),
        ("grpc", aborting("RESOURCE_EXHAUSTED"), None),
        ("grpc", aborting("RESOURCE_EXHAUSTED", 7), 7),
    ],
)
async def test_what_otlp_lets_us_retry(receiver, protocol, answer, seconds):
    receiver.answer = answer
    async with listening(receiver, protocol) as url:
        config = read_config(url, {"OTEL_EXPORTER_OTLP_PROTOCOL": protocol})
        transport = (GrpcTransport if protocol == "grpc" else HttpTransport)(config)
        empty = ExportRequest(resource_metrics=[{"scope_metrics": [{}]}])
        with pytest.raises(PushError) as failure:
            async with asyncio.timeout(60):
                await transport.send(transport.serialize(empty))
    assert failure.value.retry_after == seconds
