"""The page's files, and the state that it polls for. Only `/` is promised to stay.

The views are imported at the first request, so that a page that nobody opens costs no memory.
"""

import asyncio
import time
from collections.abc import AsyncIterator

from aiohttp import web

from rocm_exporter.history.report import HistoryError
from rocm_exporter.outputs.http.access.parts import CallersParts
from rocm_exporter.outputs.http.page.files import NODE_PAGE, add_page_files, page_json, page_text
from rocm_exporter.outputs.http.page.plots import PlotPoints
from rocm_exporter.outputs.http.refusals import history_refusal
from rocm_exporter.sources.source import Source


def add_page(app: web.Application, source: Source, parts: CallersParts, interval: float) -> None:
    points = PlotPoints(interval)

    async def keep_points(_: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(points.follow(source))
        yield
        task.cancel()

    async def state(_: web.Request) -> web.Response:
        from rocm_exporter.views.node import overview

        snapshot = parts.snapshot()
        answer = {
            "node": overview(snapshot, parts.tenant()),
            "plots": points.plots(snapshot, time.monotonic()),
            "interval": snapshot.interval_seconds,
        }
        return page_json(answer)

    async def history(request: web.Request) -> web.Response:
        from rocm_exporter.outputs.http.page import documents

        try:
            found = await parts.history(request.query.get("gpu", ""))
        except HistoryError as error:
            return history_refusal(error)
        return page_text(documents.board_history(found), "text/html")

    app.cleanup_ctx.append(keep_points)
    links = "metrics", "metrics/amd", "metrics/dcgm", "api/v1/snapshot"
    add_page_files(app, NODE_PAGE, "page.js", "cards.js", links=links)
    app.router.add_get("/page/state", state)
    app.router.add_get("/page/history", history)
