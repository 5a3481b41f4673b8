"""The exporter's HTTP server."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from rocm_exporter.outputs.http.access.gate import Gate
from rocm_exporter.outputs.http.listener import listening
from rocm_exporter.outputs.http.routes import add_routes
from rocm_exporter.settings import ServeSettings
from rocm_exporter.sources.source import Source


class HttpServer:
    """The output that answers scrapes, the API and the page."""

    def __init__(self, settings: ServeSettings, *, is_demo: bool = False) -> None:
        self._settings, self._is_demo = settings, is_demo

    @asynccontextmanager
    async def serving(self, source: Source) -> AsyncIterator[None]:
        settings = self._settings
        app = web.Application()
        guard = None
        if settings.web_config_file:
            from rocm_exporter.outputs.http.security.guard import Guard

            guard = Guard(settings.web_config_file)
            guard.install(app)
        Gate(settings, guard, is_demo=self._is_demo).install(app)
        add_routes(app, source, settings)
        async with listening(app, settings.listen, guard):
            yield
