"""The routes about faults: the history, reliability, and what needs attention."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

import msgspec
from aiohttp import web

from rocm_exporter.fleet.database.transaction import Transaction
from rocm_exporter.fleet.faults.attention import attention
from rocm_exporter.fleet.faults.history import fleet_history
from rocm_exporter.fleet.faults.reliability import NoSuchNodeError, ReliabilityQuery, reliability
from rocm_exporter.fleet.ingest.records import column_text
from rocm_exporter.fleet.service.state import SERVICE
from rocm_exporter.history.report import NoSuchGpuError
from rocm_exporter.outputs.http.refusals import refusal
from rocm_exporter.reports.reliability import MAX_ROWS, USUAL_ROWS
from rocm_exporter.settings import DAY
from rocm_exporter.views.reliability import as_csv

REPORT_SECONDS = 60
USUAL_PERIOD_SECONDS = 30 * DAY
LAST_TIME = 1 << 36

_Parameters = Mapping[str, str]
_FaultQuestion = Callable[[Transaction, _Parameters, float], Awaitable[object]]


class _BadParameterError(ValueError):
    """The message says why."""


def add_fault_routes(app: web.Application) -> None:
    def add(name: str, question: _FaultQuestion, *parameters: str) -> None:
        async def handler(request: web.Request) -> web.Response:
            return await _answer(request, question, set(parameters))

        app.router.add_get(f"/api/v1/{name}", handler)

    add("history", _history, "gpu", "node", "since")
    add("reliability", _reliability, "since", "until", "node", "cluster", "limit", "format")
    add("attention", _attention)


async def _answer(request: web.Request, question: _FaultQuestion, known: set[str]) -> web.Response:
    service = request.app[SERVICE]
    parameters = {name: column_text(text) for name, text in request.query.items()}
    try:
        if parameters.keys() - known:
            raise _BadParameterError(f"expected only the parameters {sorted(known)}")
        async with asyncio.timeout(REPORT_SECONDS), service.database.reading() as transaction:
            found = await question(transaction, parameters, service.clock())
    except _BadParameterError as error:
        return refusal(400, error)
    except (NoSuchGpuError, NoSuchNodeError) as error:
        return refusal(404, error)
    except TimeoutError:
        return refusal(503, ValueError("the report took too long; ask for a shorter period"))
    if isinstance(found, str):
        return web.Response(text=found, content_type="text/csv")
    return web.Response(body=msgspec.json.encode(found), content_type="application/json")


async def _history(transaction: Transaction, parameters: _Parameters, _: float) -> object:
    since = _number(parameters, "since", 0.0, LAST_TIME)
    return await fleet_history(
        transaction, parameters.get("gpu"), parameters.get("node", ""), since
    )


async def _reliability(transaction: Transaction, parameters: _Parameters, now: float) -> object:
    until = _number(parameters, "until", now, LAST_TIME)
    query = ReliabilityQuery(
        since=_number(parameters, "since", until - USUAL_PERIOD_SECONDS, until),
        until=until,
        node=parameters.get("node", ""),
        cluster=parameters.get("cluster", ""),
        limit=max(1, int(_number(parameters, "limit", USUAL_ROWS, MAX_ROWS))),
    )
    if (form := parameters.get("format", "json")) not in ("json", "csv"):
        raise _BadParameterError("format: expected json or csv")
    report = await reliability(transaction, query, now)
    return as_csv(report) if form == "csv" else report


async def _attention(transaction: Transaction, _: _Parameters, now: float) -> object:
    return await attention(transaction, now)


def _number(parameters: _Parameters, name: str, default: float, most: float) -> float:
    try:
        if name not in parameters or 0 <= float(parameters[name]) <= most:
            return float(parameters.get(name, default))
    except ValueError:
        pass
    raise _BadParameterError(f"{name}: expected a number from 0 to {most:.0f}")
