"""The routes of bills: reports of use, and the retirement of nodes."""

import asyncio
import contextlib
import logging

import msgspec
from aiohttp import web

from rocm_exporter.fleet.bills.completeness import retire
from rocm_exporter.fleet.bills.report import usage_pages
from rocm_exporter.fleet.database.transaction import FleetDatabaseError
from rocm_exporter.fleet.service.state import SERVICE, FleetService
from rocm_exporter.outputs.http.refusals import refusal
from rocm_exporter.outputs.http.routes import usage_query_of
from rocm_exporter.reports import retirement
from rocm_exporter.reports.keys import RECORD
from rocm_exporter.reports.query import PAGE_STREAM, UsageQuery

log = logging.getLogger(__name__)

REPORT_SECONDS = 1800
WRITE_SECONDS = 60  # a reader that stalls must not keep a connection to the database
HEARTBEAT_SECONDS = 5


def add_bill_routes(app: web.Application) -> None:
    app.router.add_get("/api/v1/usage", _usage, allow_head=False)
    app.router.add_post(retirement.ROUTE, _retire)


async def _usage(request: web.Request) -> web.StreamResponse:
    """A page to a line, all of one moment. Empty lines keep proxies waiting, and find out
    whether the reader has left."""
    service = request.app[SERVICE]
    try:
        query = usage_query_of(request, service.clock())
        if query.after is not None or RECORD in (*query.keys, *query.where):
            raise ValueError("a fleet service takes neither `after` nor the key `record`")
    except ValueError as error:
        return refusal(400, error)
    response = web.StreamResponse(
        headers={"Content-Type": PAGE_STREAM, "Cache-Control": "no-store"}
    )
    await response.prepare(request)
    writing = asyncio.create_task(_write_pages(response, service, query))
    try:
        with contextlib.suppress(ConnectionError, TimeoutError):
            while not (await asyncio.wait([writing], timeout=HEARTBEAT_SECONDS))[0]:
                await _write(response, b"")
            await writing
    finally:
        writing.cancel()
    return response


async def _write_pages(
    response: web.StreamResponse, service: FleetService, query: UsageQuery
) -> None:
    try:
        async with (
            asyncio.timeout(REPORT_SECONDS),
            service.database.reading() as transaction,
            contextlib.aclosing(usage_pages(transaction, query, service.clock())) as pages,
        ):
            async for page in pages:
                await _write(response, msgspec.json.encode(page))
    except (FleetDatabaseError, TimeoutError) as error:
        why = str(error) or "the report took too long; ask for a shorter period"
        log.warning("a report failed: %s", why)
        await _write(response, msgspec.json.encode({"error": why}))


async def _write(response: web.StreamResponse, line: bytes) -> None:
    async with asyncio.timeout(WRITE_SECONDS):
        await response.write(line + b"\n")


async def _retire(request: web.Request) -> web.Response:
    service = request.app[SERVICE]
    try:
        order = msgspec.json.decode(await request.read(), type=retirement.Retirement)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        return refusal(400, error)
    async with service.database.writing() as transaction:
        done = await retire(transaction, order, service.clock())
    if done.nodes or done.losses:
        verb = "undid the retirement of" if order.undo else "retired"
        log.info(
            "%s %s %d nodes and %d losses",
            request.remote,
            verb,
            *map(len, (done.nodes, done.losses)),
        )
    return web.Response(body=msgspec.json.encode(done), content_type="application/json")
