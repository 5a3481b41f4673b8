"""The route that nodes post to. It turns away at once what it has no room for."""

import asyncio
import logging
import time

import msgspec
from aiohttp import web

from rocm_exporter.fleet.database.transaction import FleetDatabaseError
from rocm_exporter.fleet.ingest.batches import take_batch
from rocm_exporter.fleet.protocol import (
    MAX_BATCH_BYTES,
    BadBatchError,
    LargeBatchError,
    Receipt,
    unpack,
)
from rocm_exporter.fleet.service.metrics import BUSY, FAILED, INVALID, TAKEN, ServiceMetrics
from rocm_exporter.fleet.service.state import FleetService
from rocm_exporter.outputs.http.refusals import refusal

log = logging.getLogger(__name__)

MAX_WAITING_BATCHES, MAX_WAITING_BYTES = 100, 32 << 20
BATCH_SECONDS = 25  # a node waits for 30
RETRY_AFTER_SECONDS = 5
TOLD_REFUSALS = 5
LOG_SECONDS = 60  # between two lines about the database


class Intake:
    """Owns the count of what waits. Only a batch that has a connection to write on is unpacked."""

    def __init__(self, service: FleetService, metrics: ServiceMetrics) -> None:
        self._service, self._metrics = service, metrics
        self._turns = asyncio.Semaphore(service.database.writers)
        self._batches = self._bytes = 0
        self._logged_at = -float("inf")
        metrics.waiting.set_function(lambda: self._batches)

    async def post(self, request: web.Request) -> web.Response:
        size = MAX_BATCH_BYTES if request.content_length is None else request.content_length
        if size > MAX_BATCH_BYTES:
            return self._refusal(INVALID, 413, LargeBatchError())
        if self._batches >= MAX_WAITING_BATCHES or self._bytes + size > MAX_WAITING_BYTES:
            return self._refusal(BUSY, 503, "the service is busy")
        self._batches, self._bytes, began = self._batches + 1, self._bytes + size, time.monotonic()
        try:
            async with asyncio.timeout(BATCH_SECONDS):
                receipt = await self._take(await request.read())
        except BadBatchError as error:
            return self._refusal(INVALID, 413 if isinstance(error, LargeBatchError) else 400, error)
        except (FleetDatabaseError, TimeoutError) as error:
            if began - self._logged_at > LOG_SECONDS:
                self._logged_at = began
                log.warning("a batch was not taken: %s", str(error) or "it took too long")
            return self._refusal(FAILED, 503, "the service's database failed; see its log")
        finally:
            self._batches, self._bytes = self._batches - 1, self._bytes - size
        self._metrics.batches.labels(TAKEN).inc()
        self._metrics.refused.inc(len(receipt.refused))
        self._metrics.seconds.observe(time.monotonic() - began)
        del receipt.refused[TOLD_REFUSALS:]
        return web.Response(body=msgspec.json.encode(receipt), content_type="application/json")

    async def _take(self, body: bytes) -> Receipt:
        async with self._turns:
            batch = unpack(body)
            async with self._service.database.writing() as transaction:
                return await take_batch(transaction, batch, self._service.clock())

    def _refusal(self, outcome: str, status: int, why: object) -> web.Response:
        self._metrics.batches.labels(outcome).inc()
        response = refusal(status, ValueError(why))
        if status == 503:
            response.headers["Retry-After"] = str(RETRY_AFTER_SECONDS)
        return response
