"""The HTTP listener."""

import logging
import os
import re
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from rocm_exporter.outputs.routes import routes
from rocm_exporter.sampling.source import Source
from rocm_exporter.settings import ServeSettings, SettingsError

log = logging.getLogger(__name__)

SHUTDOWN_SECONDS = 1
BACKLOG = 1024


@asynccontextmanager
async def http_server(source: Source, settings: ServeSettings) -> AsyncIterator[None]:
    host, port = parse_listen(settings.listen)
    app = web.Application()
    app.add_routes(routes(source, settings))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=SHUTDOWN_SECONDS)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=BACKLOG).start()
        except OSError as error:
            known = error.errno and not isinstance(error, socket.gaierror)
            reason = os.strerror(error.errno or 0) if known else error.strerror or error
            raise SettingsError(f"cannot listen on {settings.listen}: {reason}") from None
        bound_host, bound_port = runner.addresses[0][:2]
        shown = f"[{bound_host}]" if ":" in bound_host else bound_host
        log.info("serving on http://%s:%d", shown, bound_port)
        yield
    finally:
        await runner.cleanup()


def parse_listen(text: str) -> tuple[str | None, int]:
    """No host means every address."""
    match = re.fullmatch(
        r"(?:\[([\w:.%]+)\]|((?:[\w-]{1,63}\.)*[\w-]{0,63})):(\d{1,5})", text, re.ASCII
    )
    if not match or int(match[3]) > 65535:
        raise SettingsError(f"listen: expected HOST:PORT, [IPV6]:PORT or :PORT, got {text!r:.80}")
    return match[1] or match[2] or None, int(match[3])
