"""The page's files, and the state that it polls for. Only `/` is promised to stay."""

import asyncio
import time
from collections.abc import AsyncIterator
from importlib.resources import files

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from rocm_exporter.outputs.http.page.history import History
from rocm_exporter.sources.source import Source

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def add_page(app: web.Application, source: Source, interval: float) -> None:
    history = History(interval)

    async def keep_history(_: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(history.follow(source))
        yield
        task.cancel()

    async def state(_: web.Request) -> web.Response:
        from rocm_exporter.views.node import overview

        snapshot = source.snapshot
        answer = {
            "node": overview(snapshot),
            "plots": history.plots(snapshot, time.monotonic()),
            "interval": snapshot.interval_seconds,
        }
        body = msgspec.json.encode(answer)
        return web.Response(body=body, content_type="application/json", headers=_HEADERS)

    app.cleanup_ctx.append(keep_history)
    app.router.add_get("/", _file("index.html", "text/html"))
    app.router.add_get("/page/page.css", _file("page.css", "text/css"))
    app.router.add_get("/page/page.js", _file("page.js", "text/javascript"))
    app.router.add_get("/page/icon.svg", _file("icon.svg", "image/svg+xml"))
    app.router.add_get("/page/state", state)


def _file(name: str, content_type: str) -> Handler:
    async def send(_: web.Request) -> web.Response:
        text = files("rocm_exporter.outputs.http.page").joinpath(name).read_text("utf-8")
        return web.Response(text=text, content_type=content_type, headers=_HEADERS)

    return send
