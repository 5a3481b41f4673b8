"""The HTTP listener, of an exporter and of the fleet service."""

import asyncio
import logging
import os
import re
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from aiohttp import web
from aiohttp.http import HttpProcessingError

from rocm_exporter.outputs.http.connections import Connections, CurrentTls
from rocm_exporter.settings import SettingsError

if TYPE_CHECKING:  # it brings bcrypt and YAML
    from rocm_exporter.outputs.http.security.guard import Guard

log = logging.getLogger(__name__)

SHUTDOWN_SECONDS = 1
BACKLOG = 1024


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp would log each malformed request, quoting it, with any password in it."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


log.addFilter(_is_our_fault)


@asynccontextmanager
async def listening(
    app: web.Application, address: str, guard: "Guard | None"
) -> AsyncIterator[int]:
    """Serves it while the block lasts, and gives the port. Raises SettingsError."""
    tls: CurrentTls = guard.current_tls if guard else _no_tls
    connections = Connections(tls)
    app.on_response_prepare.append(connections.note_answer)
    runner = web.AppRunner(
        app,
        access_log=None,
        logger=log,
        shutdown_timeout=SHUTDOWN_SECONDS,
        auto_decompress=False,  # a handler limits what it unpacks
        handler_cancellation=True,  # a client that has left waits for no password check
    )
    async with AsyncExitStack() as stack:
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        assert runner.server
        listeners = [stack.enter_context(each) for each in await _listen(address)]
        serving = asyncio.create_task(connections.serve(listeners, runner.server))
        stack.push_async_callback(asyncio.wait, [serving])
        stack.callback(serving.cancel)
        host, port = listeners[0].getsockname()[:2]
        shown = f"[{host}]" if ":" in host else host
        log.info("serving on %s://%s:%d", "https" if tls() else "http", shown, port)
        yield port


def _no_tls() -> None:
    return None


async def _listen(address: str) -> list[socket.socket]:
    """asyncio binds each address of the host, and we take the sockets over."""
    host, port = parse_listen(address)
    loop = asyncio.get_running_loop()
    try:
        if host and re.fullmatch("[0:]*::[0:]*", host):  # asyncio would refuse IPv4 clients there
            return [_dual_stack(port)]
        async with await loop.create_server(
            asyncio.Protocol, host, port, start_serving=False
        ) as bound:
            listeners = [each.dup() for each in bound.sockets]
        for listener in listeners:
            listener.listen(BACKLOG)
    except OSError as error:
        known = error.errno and not isinstance(error, socket.gaierror)
        reason = os.strerror(error.errno or 0) if known else error.strerror or error
        raise SettingsError(f"cannot listen on {address}: {reason}") from None
    return listeners


def _dual_stack(port: int) -> socket.socket:
    listener = socket.create_server(
        ("::", port),
        family=socket.AF_INET6,
        backlog=BACKLOG,
        dualstack_ipv6=socket.has_dualstack_ipv6(),  # else, with no IPv6, a ValueError
    )
    listener.setblocking(False)
    return listener


def parse_listen(text: str) -> tuple[str | None, int]:
    """No host means every address."""
    match = re.fullmatch(
        r"(?:\[([\w:.%]+)\]|((?:[\w-]{1,63}\.)*[\w-]{0,63})):(\d{1,5})", text, re.ASCII
    )
    if not match or int(match[3]) > 65535:
        raise SettingsError(f"listen: expected HOST:PORT, [IPV6]:PORT or :PORT, got {text!r:.80}")
    return match[1] or match[2] or None, int(match[3])
