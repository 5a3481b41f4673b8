"""Puts the service together: its database, its gate and its routes."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Callable

from aiohttp import web
from aiohttp.typedefs import Handler

from rocm_exporter.fleet.bills.team_hours import keep_summing
from rocm_exporter.fleet.database.opening import opened
from rocm_exporter.fleet.database.transaction import FleetDatabaseError
from rocm_exporter.fleet.database.views import NodeState, node_state
from rocm_exporter.fleet.protocol import MAX_BATCH_BYTES, ROUTE
from rocm_exporter.fleet.service.access import FleetGate
from rocm_exporter.fleet.service.bills import add_bill_routes
from rocm_exporter.fleet.service.faults import add_fault_routes
from rocm_exporter.fleet.service.intake import Intake
from rocm_exporter.fleet.service.metrics import ServiceMetrics
from rocm_exporter.fleet.service.page.routes import add_fleet_page
from rocm_exporter.fleet.service.state import SERVICE, FleetService, FleetSettings
from rocm_exporter.outputs.http.listener import listening
from rocm_exporter.outputs.http.refusals import refusal
from rocm_exporter.outputs.http.routes import refuse_repeated_parameters
from rocm_exporter.outputs.http.security.guard import Guard

PROBE_SECONDS = 3
_SILENT = f"""SELECT count(*) FROM nodes
    WHERE {node_state(":now")} IN ('{NodeState.SILENT}', '{NodeState.STALLED}')"""


@contextlib.asynccontextmanager
async def serving_fleet(
    settings: FleetSettings, clock: Callable[[], float] = time.time
) -> AsyncIterator[int]:
    """Gives its port. Entering raises SettingsError or FleetDatabaseError."""
    guard = Guard(settings.web_config_file) if settings.web_config_file else None
    middlewares = (
        FleetGate(settings, guard).admit,
        refuse_repeated_parameters,
        _explain_database_errors,
    )
    app = web.Application(middlewares=middlewares, client_max_size=MAX_BATCH_BYTES + 1)
    if guard:
        guard.install(app)
    async with opened(settings.database) as database:
        app[SERVICE] = FleetService(database, clock)
        _add_routes(app)
        summing = asyncio.create_task(keep_summing(database))
        try:
            async with listening(app, settings.listen, guard) as port:
                yield port
        finally:
            summing.cancel()
            await asyncio.wait([summing])


def _add_routes(app: web.Application) -> None:
    metrics = ServiceMetrics()
    probe = _DatabaseProbe(app[SERVICE])

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        if await probe.answers():
            return web.Response(text="ok\n")
        return web.Response(status=503, text="the database does not answer\n")

    async def own_metrics(_: web.Request) -> web.Response:
        metrics.database_up.set(is_up := await probe.answers())
        metrics.silent_nodes.set(await _silent_nodes(app[SERVICE]) if is_up else math.nan)
        return metrics.response()

    app.router.add_get("/healthz", healthz)
    app.router.add_get("/readyz", readyz)
    app.router.add_get("/metrics", own_metrics)
    app.router.add_post(ROUTE, Intake(app[SERVICE], metrics).post)
    add_bill_routes(app)
    add_fleet_page(app)
    add_fault_routes(app)


async def _silent_nodes(service: FleetService) -> float:
    """NaN if it cannot be told. It asks on a writer's connection, as the probe does."""
    try:
        async with asyncio.timeout(PROBE_SECONDS), service.database.writing() as transaction:
            return float(await transaction.fetch_value(_SILENT, now=service.clock()))
    except (FleetDatabaseError, TimeoutError):
        return math.nan


class _DatabaseProbe:
    """Strangers may ask, so one answer serves for a second."""

    def __init__(self, service: FleetService) -> None:
        self._database, self._turn = service.database, asyncio.Lock()
        self._answers, self._asked_at = False, -float("inf")

    async def answers(self) -> bool:
        async with self._turn:
            if time.monotonic() - self._asked_at > 1:
                self._answers, self._asked_at = await self._ask(), time.monotonic()
            return self._answers

    async def _ask(self) -> bool:
        """On a writer's connection, since slow reports may have all the others."""
        try:
            async with asyncio.timeout(PROBE_SECONDS), self._database.writing() as transaction:
                await transaction.execute("SELECT version FROM fleet_format")
        except (FleetDatabaseError, TimeoutError):
            return False
        return True


@web.middleware
async def _explain_database_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except FleetDatabaseError as error:
        return refusal(503, error)
