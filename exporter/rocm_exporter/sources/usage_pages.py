"""Gathers the pages of an exporter's answer about use. A broken exporter cannot keep that going."""

import asyncio
import re

from msgspec.structs import replace

from rocm_exporter.history.report import HistoryError
from rocm_exporter.reports.query import NodeUsage, UsageQuery
from rocm_exporter.sources.remote import RemoteExporter

# Pages by key each read the whole period, so no sound exporter could give more in the time.
MAX_ROWS_BY_TIME, MAX_ROWS_BY_KEY = 5_000_000, 500_000
MAX_SECONDS = 1800
# A sound exporter ends a page this early only after 20 s of work.
SHORT_PAGE_ROWS, MAX_SHORT_PAGES = 5000, 90


async def fetch_whole_usage(exporter: RemoteExporter, query: UsageQuery) -> NodeUsage:
    """A key may be in several of its rows. Raises HistoryError."""
    url = exporter.url.parent / "usage"
    try:
        async with asyncio.timeout(MAX_SECONDS):
            return await _fetch_pages(exporter, replace(query, paging="time"))
    except TimeoutError:
        raise HistoryError(f"{url}: its pages did not end in {MAX_SECONDS} s") from None
    except ValueError as error:
        raise HistoryError(f"{url}: {error}") from None


async def _fetch_pages(exporter: RemoteExporter, query: UsageQuery) -> NodeUsage:
    page = await exporter.fetch_usage(query)
    if not page.node or not page.store_id:
        raise ValueError("its answer names no node, so it has no working store")
    whole, short_pages = replace(page, rows=[], cut_gpu_hours=0.0), 0
    while True:
        if any(len(row.keys) != len(query.keys) for row in page.rows):
            raise ValueError(f"its rows are not by {query.by}")
        whole.rows += page.rows
        whole.cut_gpu_hours += page.cut_gpu_hours
        whole.missing = list(dict.fromkeys([*whole.missing, *page.missing]))
        if page.next is None:
            return replace(whole, next=None)
        short_pages += len(page.rows) < SHORT_PAGE_ROWS
        is_stuck = not page.rows or (query.after is not None and page.next <= query.after)
        most_rows = MAX_ROWS_BY_TIME if _is_time_in(query, page.next) else MAX_ROWS_BY_KEY
        if is_stuck or short_pages > MAX_SHORT_PAGES or len(whole.rows) > most_rows:
            raise ValueError("its pages do not end")
        query, before = replace(query, after=page.next), page
        page = await exporter.fetch_usage(query)
        if (page.store_id, page.node, page.filters) != (whole.store_id, whole.node, whole.filters):
            raise ValueError("its pages are not all from one store")
        if len(page.rows) >= SHORT_PAGE_ROWS and page.rows == before.rows:
            raise ValueError("its pages do not end")


def _is_time_in(query: UsageQuery, cursor: str) -> bool:
    return bool(re.fullmatch("[0-9]{12}", cursor)) and query.since < int(cursor) < query.until
