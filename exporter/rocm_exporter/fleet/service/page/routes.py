"""The page's files, and what it asks for. Only `/` is promised to stay."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from aiohttp import web
from aiohttp.typedefs import Handler

from rocm_exporter.fleet.database.transaction import Transaction
from rocm_exporter.fleet.faults.history import fleet_history
from rocm_exporter.fleet.ingest.records import column_text
from rocm_exporter.fleet.service.page import reports
from rocm_exporter.fleet.service.page.overview import fleet_overview
from rocm_exporter.fleet.service.state import SERVICE
from rocm_exporter.history.report import NoSuchGpuError
from rocm_exporter.outputs.http.page.documents import board_history
from rocm_exporter.outputs.http.page.files import add_page_files, page_json, page_text
from rocm_exporter.outputs.http.refusals import refusal
from rocm_exporter.views.usage import as_csv

ANSWER_SECONDS = 120

_Choices = Mapping[str, str]
_Responder = Callable[[Transaction, _Choices, float], Awaitable[web.Response]]


def add_fleet_page(app: web.Application) -> None:
    files = "fleet.js", "reports.js", "zones.js", "fleet.css"
    add_page_files(app, "rocm_exporter.fleet.service.page", *files, links=["metrics"])
    answers = {"overview": _overview, "boards": _boards, "history": _history}
    for name, answer in (answers | {"use": _use, "use.csv": _use_as_csv, "job": _job}).items():
        app.router.add_get(f"/page/{name}", _reading(answer))


def _reading(answer: _Responder) -> Handler:
    async def handler(request: web.Request) -> web.Response:
        service = request.app[SERVICE]
        try:
            async with asyncio.timeout(ANSWER_SECONDS), service.database.reading() as transaction:
                return await answer(transaction, request.query, service.clock())
        except NoSuchGpuError as error:
            return refusal(404, error)
        except ValueError as error:
            return refusal(400, error)
        except TimeoutError:
            return refusal(503, TimeoutError("this takes too long for the page; use the command"))

    return handler


async def _overview(transaction: Transaction, _: _Choices, now: float) -> web.Response:
    return page_json(await fleet_overview(transaction, now))


async def _boards(transaction: Transaction, _: _Choices, now: float) -> web.Response:
    return page_json(await reports.worst_boards(transaction, now))


async def _history(transaction: Transaction, given: _Choices, _: float) -> web.Response:
    found = await fleet_history(transaction, column_text(given.get("gpu", "")), "", 0)
    return page_text(board_history(found), "text/html")


async def _use(transaction: Transaction, given: _Choices, now: float) -> web.Response:
    query = reports.month_query(given, now)
    return page_json(await reports.months_use(transaction, query, now))


async def _use_as_csv(transaction: Transaction, given: _Choices, now: float) -> web.Response:
    query = reports.month_query(given, now)
    report = await reports.usage_report(transaction, query, now)
    response = page_text(await asyncio.to_thread(as_csv, report), "text/csv")
    name = "simulated-" * report.simulated + f"gpu-use-{report.since[:7]}"
    name += "-incomplete" * (not report.complete)
    response.headers["Content-Disposition"] = f'attachment; filename="{name}.csv"'
    return response


async def _job(transaction: Transaction, given: _Choices, now: float) -> web.Response:
    query = reports.job_query(column_text(given.get("job", "")), now)
    report = await reports.usage_report(transaction, query, now)
    return page_json(reports.shown_job(report, query.subject))
