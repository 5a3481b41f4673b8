"""Pushes at an even pace. Nothing is queued: each attempt sends the snapshot of that moment."""

import asyncio
import contextlib
import logging
import os
import random
import re
import time
from collections.abc import AsyncIterator, Iterator

from msgspec.structs import replace

from rocm_exporter._helpers.error_counts import OUTPUT
from rocm_exporter.metrics.catalogue import CATALOGUE
from rocm_exporter.metrics.selection import without
from rocm_exporter.model import Feature, Pushes, Snapshot
from rocm_exporter.outputs.otlp.as_scraped import ScrapeBatcher
from rocm_exporter.outputs.otlp.batches import Batcher
from rocm_exporter.outputs.otlp.config import GRPC, OtlpConfig
from rocm_exporter.outputs.otlp.messages import PushBatch
from rocm_exporter.outputs.otlp.over_http import HttpTransport
from rocm_exporter.outputs.otlp.transport import PushError, Transport
from rocm_exporter.settings import ServeSettings, SettingsError
from rocm_exporter.sources.source import Source, status_of
from rocm_exporter.sources.status import Link, StatusBoard

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 1.0
MAX_RETRY_AFTER_SECONDS = 900.0  # however long a receiver asks us to stay away
FLUSH_SECONDS = 3.0
MAX_REQUEST_BYTES = 1_000_000  # before compression. nginx refuses more than 1 MiB by default


class Pusher:
    """The OTLP output. It owns the transport, and the record of what has been delivered."""

    def __init__(self, config: OtlpConfig, batcher: Batcher | ScrapeBatcher | None = None) -> None:
        self._config = config
        self._transport = _transport(config)
        self._batcher = batcher or Batcher(time.time(), delta=config.delta)
        self._warning = ""  # the receiver's last
        self._cause: str | None = None  # of the last push's failure; empty if it succeeded
        self._stopping = asyncio.Event()

    @contextlib.asynccontextmanager
    async def serving(self, source: Source) -> AsyncIterator[None]:
        """Leaving pushes once more, and gives up after a bound."""
        status_of(source).pushes = Pushes()
        task = asyncio.create_task(self._run(source))
        try:
            yield
        except asyncio.CancelledError:  # by a signal, so the rules must not miss this node
            if isinstance(self._batcher, ScrapeBatcher):
                self._batcher.is_stopping = True
            raise
        finally:
            self._stopping.set()
            if not source.snapshot.sequence:
                task.cancel()
            await asyncio.wait([task], timeout=FLUSH_SECONDS)
            if task.cancel() and source.snapshot.sequence:
                log.warning("gave up the last OTLP push after %g s", FLUSH_SECONDS)
            await asyncio.wait([task])

    async def _run(self, source: Source) -> None:
        async for _ in source:  # before the first sample there is nothing to say
            break
        interval, backoff = self._config.interval, FIRST_RETRY_SECONDS
        while not self._stopping.is_set():
            due = time.monotonic() + interval
            failure = await self._push(source)
            wait = due - time.monotonic()
            if failure and failure.retry_after is not None:
                asked = min(failure.retry_after, MAX_RETRY_AFTER_SECONDS)
                wait = max(asked, min(backoff, interval) * random.uniform(0.5, 1))
                backoff = min(backoff * 2, interval)
            else:
                backoff = FIRST_RETRY_SECONDS
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await self._stopping.wait()
        await self._push(source)

    async def _push(self, source: Source) -> PushError | None:
        failure = None
        try:
            await self._deliver(source.snapshot)
        except PushError as error:
            failure = error
        except Exception as error:  # a fault of ours must show, and must not end the pushing
            status_of(source).errors.add(OUTPUT, "an OTLP push", error)
            failure = PushError("internal error", repr(error))
        self._note(failure, status_of(source))
        return failure

    async def _deliver(self, snapshot: Snapshot) -> None:
        """A refusal of one part does not hold back the others. An outage does."""
        refusal = None
        for part, body in await asyncio.to_thread(self._encode, snapshot, time.time()):
            try:
                await self._send(part, body)
            except PushError as error:
                if error.retry_after is not None:
                    raise
                refusal = refusal or error
        if refusal:
            raise refusal

    async def _send(self, part: PushBatch, body: bytes) -> None:
        timeout = self._config.timeout
        try:
            async with asyncio.timeout(timeout):
                answer = (await self._transport.send(body)).partial_success
        except TimeoutError:
            raise PushError(f"no answer in {timeout:g} s", retry_after=0) from None
        self._batcher.delivered(part)  # even in part: OTLP forbids sending any of it again
        if rejected := answer.rejected_data_points:
            raise PushError("points were rejected", f"{rejected}: {answer.error_message}")
        self._pass_on(self._config.loggable(answer.error_message))

    def _pass_on(self, warning: str) -> None:
        """Its numbers may differ with each push, and do not make it a new one."""
        if warning and (words := re.sub(r"\d+", "", warning)) != self._warning:
            self._warning = words
            log.warning("the OTLP receiver warns: %s", warning)

    def _encode(self, snapshot: Snapshot, now: float) -> list[tuple[PushBatch, bytes]]:
        return list(self._parts(self._batcher.batch(snapshot, now)))

    def _parts(self, batch: PushBatch) -> Iterator[tuple[PushBatch, bytes]]:
        body = self._transport.serialize(batch.request)
        if len(body) <= MAX_REQUEST_BYTES or len(batch.entries) == 1:
            yield batch, self._transport.compress(body)
        else:
            for half in batch.halves():
                yield from self._parts(half)

    def _note(self, failure: PushError | None, status: StatusBoard) -> None:
        url, pushes = self._config.url.with_query(None), status.pushes or Pushes()
        if failure:
            status.pushes = replace(pushes, failures=pushes.failures + 1)
            feature = Feature(False, f"{url}: {self._config.loggable(str(failure))}")
        else:
            status.pushes, feature = replace(pushes, successes=pushes.successes + 1), Feature(True)
        status.links[Link.OTLP] = feature
        cause = failure.cause if failure else ""
        if cause != self._cause and failure:
            log.warning("cannot push OTLP to %s", feature.detail)
        elif cause != self._cause:
            log.info("pushing OTLP to %s", url)
        self._cause = cause


def pusher_of(config: OtlpConfig, settings: ServeSettings) -> Pusher:
    metrics = without(CATALOGUE, settings.exclude_metrics)
    if settings.otlp_names == "opentelemetry":
        return Pusher(config, Batcher(time.time(), delta=config.delta, metrics=metrics))
    if config.delta:
        raise SettingsError("otlp_names: `prometheus` needs cumulative temporality, not delta")
    return Pusher(config, ScrapeBatcher(metrics, is_sidecar=settings.url is not None))


def _transport(config: OtlpConfig) -> Transport:
    if config.protocol != GRPC:
        return HttpTransport(config)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # or its core logs every failed handshake
    try:
        from rocm_exporter.outputs.otlp.over_grpc import GrpcTransport
    except ModuleNotFoundError:
        raise SettingsError("OTLP over gRPC: install rocm-exporter with its `grpc` extra") from None
    return GrpcTransport(config)
