"""The HTTP listener."""

import asyncio
import logging
import os
import re
import socket
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from weakref import WeakKeyDictionary

from aiohttp import web
from aiohttp.http import HttpProcessingError

from rocm_exporter.outputs.routes import add_routes
from rocm_exporter.sampling.source import Source
from rocm_exporter.settings import ServeSettings, SettingsError

log = logging.getLogger(__name__)

SHUTDOWN_SECONDS = 1
BACKLOG = 1024
HANDSHAKE_SECONDS = 10
IDLE_SECONDS = 30.0  # to take in an answer and complete the next request


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp would log each malformed request, quoting it, with any password in it."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


log.addFilter(_is_our_fault)


@asynccontextmanager
async def http_server(source: Source, settings: ServeSettings) -> AsyncIterator[None]:
    app, idle, tls = web.Application(), _IdleConnections(), None
    if settings.web_config_file:
        from rocm_exporter.outputs.security.guard import protect

        tls = protect(app, settings.web_config_file)
    app.on_response_prepare.append(idle.note_answer)
    add_routes(app, source, settings)
    runner = web.AppRunner(
        app,
        access_log=None,
        logger=log,
        shutdown_timeout=SHUTDOWN_SECONDS,
        handler_cancellation=True,  # a client that has left waits for no password check
    )
    async with AsyncExitStack() as stack:
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        assert runner.server
        listener = await _listen(runner.server, settings.listen, tls)
        stack.callback(listener.close)
        stack.callback(asyncio.create_task(idle.keep_dropping(runner.server)).cancel)
        host, port = listener.sockets[0].getsockname()[:2]
        shown = f"[{host}]" if ":" in host else host
        log.info("serving on %s://%s:%d", "https" if tls else "http", shown, port)
        yield


async def _listen(server: web.Server, address: str, tls: ssl.SSLContext | None) -> asyncio.Server:
    host, port = parse_listen(address)
    try:
        return await asyncio.get_running_loop().create_server(
            server,
            host,
            port,
            backlog=BACKLOG,
            ssl=tls,
            ssl_handshake_timeout=HANDSHAKE_SECONDS if tls else None,
        )
    except OSError as error:
        known = error.errno and not isinstance(error, socket.gaierror)
        reason = os.strerror(error.errno or 0) if known else error.strerror or error
        raise SettingsError(f"cannot listen on {address}: {reason}") from None


class _IdleConnections:
    """aiohttp's own time-out spares a client that asks and then never reads."""

    def __init__(self) -> None:
        self._since: WeakKeyDictionary[asyncio.BaseTransport, float] = WeakKeyDictionary()

    async def note_answer(self, request: web.Request, _: web.StreamResponse) -> None:
        if request.transport:
            self._since[request.transport] = time.monotonic()

    async def keep_dropping(self, server: web.Server) -> None:
        while True:
            await asyncio.sleep(IDLE_SECONDS / 6)
            now = time.monotonic()
            for transport in filter(None, [each.transport for each in server.connections]):
                if now - self._since.setdefault(transport, now) >= IDLE_SECONDS:
                    transport.abort()


def parse_listen(text: str) -> tuple[str | None, int]:
    """No host means every address."""
    match = re.fullmatch(
        r"(?:\[([\w:.%]+)\]|((?:[\w-]{1,63}\.)*[\w-]{0,63})):(\d{1,5})", text, re.ASCII
    )
    if not match or int(match[3]) > 65535:
        raise SettingsError(f"listen: expected HOST:PORT, [IPV6]:PORT or :PORT, got {text!r:.80}")
    return match[1] or match[2] or None, int(match[3])
