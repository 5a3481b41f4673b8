"""Reads a fleet service's answer about use, which has all its pages, one to a line."""

import asyncio
from collections.abc import AsyncIterator

import aiohttp
import msgspec

from rocm_exporter._helpers.http_answer import MAX_BYTES
from rocm_exporter.reports.query import NodeUsage, UsageRow

MAX_ROWS, MAX_SECONDS = 5_000_000, 1900  # the service gives up first, and says so
SILENT_SECONDS = 60  # it writes an empty line every few


class _Failure(msgspec.Struct):
    error: str = ""


async def read_pages(response: aiohttp.ClientResponse) -> NodeUsage:
    """As one. Raises ValueError, since a part of a bill must not pass for the whole."""
    rows: list[UsageRow] = []
    try:
        async with asyncio.timeout(MAX_SECONDS):
            async for line in _lines(response):
                if why := msgspec.json.decode(line, type=_Failure).error:
                    raise ValueError(why)
                page = msgspec.json.decode(line, type=NodeUsage)
                rows += page.rows
                if page.next is None:
                    return msgspec.structs.replace(page, rows=rows)
                if len(rows) > MAX_ROWS:
                    raise ValueError(f"it has over {MAX_ROWS:,} rows; ask for less")
    except TimeoutError:
        raise ValueError("its answer does not end") from None
    raise ValueError("its answer is cut short")


async def _lines(response: aiohttp.ClientResponse) -> AsyncIterator[bytearray]:
    rest = bytearray()
    while not response.content.at_eof():
        async with asyncio.timeout(SILENT_SECONDS):
            chunk = await response.content.readany()
        rest += chunk
        if len(rest) > MAX_BYTES:
            raise ValueError(f"a page is larger than {MAX_BYTES >> 20} MiB")
        if b"\n" in chunk:
            *lines, rest = rest.split(b"\n")
            for line in filter(None, lines):
                yield line
