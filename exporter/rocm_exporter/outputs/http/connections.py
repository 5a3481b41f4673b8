"""Accepts connections, and bounds how many there are and how long each may keep us waiting.

asyncio's server takes any number, at 300 KiB each under TLS, and aiohttp's time-out spares a
client that asks and then never reads.
"""

import asyncio
import contextlib
import logging
import resource
import socket
import ssl
import time
from collections.abc import Callable

from aiohttp import web

log = logging.getLogger(__name__)

IDLE_SECONDS = 30.0  # to take in an answer, or shake hands, and complete the next request
MAX_CONNECTIONS = 4096
MAX_TLS_CONNECTIONS = 128
SPARE_DESCRIPTORS = 128  # for sampling

CurrentTls = Callable[[], ssl.SSLContext | None]  # gives the context for a new connection


class Connections:
    """Owns every open connection, and decides which to close when there are too many."""

    def __init__(self, tls: CurrentTls) -> None:
        self._tls = tls
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        most = MAX_TLS_CONNECTIONS if tls() else MAX_CONNECTIONS
        self._most = min(most, max(descriptors - SPARE_DESCRIPTORS, descriptors // 2))
        # By descriptor, with when it was accepted or last answered; the longest ago comes first.
        self._open: dict[int, tuple[socket.socket, float]] = {}

    async def serve(self, listeners: list[socket.socket], server: web.Server) -> None:
        async with asyncio.TaskGroup() as tasks:
            for listener in listeners:
                tasks.create_task(self._accept(listener, server, tasks))
            while True:
                await asyncio.sleep(IDLE_SECONDS / 6)
                limit = time.monotonic() - IDLE_SECONDS
                for descriptor in [fd for fd, (_, since) in self._open.items() if since < limit]:
                    self._drop(descriptor)

    async def note_answer(self, request: web.Request, _: web.StreamResponse) -> None:
        shown = request.get_extra_info("socket")
        if shown and (entry := self._open.get(shown.fileno())):
            self._touch(entry[0])

    async def _accept(
        self, listener: socket.socket, server: web.Server, tasks: asyncio.TaskGroup
    ) -> None:
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # the client has left already, or the system has no descriptors
                await asyncio.sleep(0.1)
                continue
            self._touch(connection)
            if len(self._open) > self._most:
                self._open = {fd: each for fd, each in self._open.items() if each[0].fileno() >= 0}
            if len(self._open) > self._most:
                self._drop(next(iter(self._open)))  # not the newcomer, who may be the scraper
            tasks.create_task(self._hand_over(connection, server))
            await asyncio.sleep(0)  # with a queue of them, accepting never yields

    async def _hand_over(self, connection: socket.socket, server: web.Server) -> None:
        loop = asyncio.get_running_loop()
        try:
            await loop.connect_accepted_socket(server, connection, ssl=self._tls())
        except OSError as failed_handshake:
            # Its frames are in a cycle with the TLS buffers, which would wait for the collector.
            failed_handshake.__traceback__ = None
        except Exception:  # one connection must not end the listener
            log.exception("could not take a connection")
            connection.close()

    def _touch(self, connection: socket.socket) -> None:
        self._open.pop(connection.fileno(), None)
        self._open[connection.fileno()] = connection, time.monotonic()

    def _drop(self, descriptor: int) -> None:
        """Its transport sees the end of the stream, and closes it."""
        connection, _ = self._open.pop(descriptor)
        with contextlib.suppress(OSError):  # it has been closed
            connection.shutdown(socket.SHUT_RDWR)
