"""The page's files, and the state that it polls for. Only `/` is promised to stay.

The views are imported at the first request, so that a page that nobody opens costs no memory.
"""

import asyncio
import base64
import hashlib
import time
from collections.abc import AsyncIterator
from importlib.resources import files

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from rocm_exporter.history.report import HistoryError
from rocm_exporter.outputs.http.access.parts import CallersParts
from rocm_exporter.outputs.http.page.plots import PlotPoints
from rocm_exporter.outputs.http.refusals import history_refusal
from rocm_exporter.sources.source import Source

_POLICY = "default-src 'self'; base-uri 'none'; form-action 'none'"
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_SCRIPTS = ("page.js", "cards.js", "colours.js", "dom.js")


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
        body = msgspec.json.encode(answer)
        return web.Response(body=body, content_type="application/json", headers=_HEADERS)

    async def runbook(_: web.Request) -> web.Response:
        from rocm_exporter.outputs.http.page import documents

        return _text(documents.runbook(), "text/html")

    async def history(request: web.Request) -> web.Response:
        from rocm_exporter.outputs.http.page import documents

        try:
            found = await parts.history(request.query.get("gpu", ""))
        except HistoryError as error:
            return history_refusal(error)
        return _text(documents.board_history(found), "text/html")

    app.cleanup_ctx.append(keep_points)
    get = app.router.add_get
    get("/", _index)
    get("/page/page.css", _file("page.css", "text/css"))
    get("/page/icon.svg", _file("icon.svg", "image/svg+xml"))
    for script in _SCRIPTS:
        get(f"/page/{script}", _file(script, "text/javascript"))
    get("/page/state", state)
    get("/page/runbook", runbook)
    get("/page/history", history)


async def _index(_: web.Request) -> web.Response:
    """Its one inline script is allowed by its hash."""
    text = _read("index.html")
    script = text.partition("<script>")[2].partition("</script>")[0]
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    response = _text(text, "text/html")
    response.headers["Content-Security-Policy"] = f"{_POLICY}; script-src 'self' 'sha256-{digest}'"
    return response


def _file(name: str, content_type: str) -> Handler:
    async def send(_: web.Request) -> web.Response:
        return _text(_read(name), content_type)

    return send


def _read(name: str) -> str:
    return files("rocm_exporter.outputs.http.page").joinpath(name).read_text("utf-8")


def _text(text: str, content_type: str) -> web.Response:
    return web.Response(text=text, content_type=content_type, headers=_HEADERS)
