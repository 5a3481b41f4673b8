"""The HTTP routes. None touches the hardware or writes. `access/gate.py` says who may use each."""

import functools
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from rocm_exporter._helpers.error_counts import OUTPUT, ErrorCounts
from rocm_exporter.history.report import HistoryError
from rocm_exporter.metrics.catalogue import CATALOGUE
from rocm_exporter.metrics.metric import Metric
from rocm_exporter.metrics.process import PROCESS_METRICS
from rocm_exporter.metrics.selection import without
from rocm_exporter.outputs.http.access.parts import CallersParts
from rocm_exporter.outputs.http.page.routes import add_page
from rocm_exporter.outputs.http.prometheus import OPENMETRICS, TEXT, Exposition
from rocm_exporter.outputs.http.refusals import history_refusal, refusal
from rocm_exporter.reports.query import UsageQuery
from rocm_exporter.settings import DAY, ServeSettings
from rocm_exporter.sources.source import Source, status_of

USUAL_PERIOD_SECONDS = 30 * DAY


def add_routes(app: web.Application, source: Source, settings: ServeSettings) -> None:
    parts = CallersParts(source, settings)

    async def snapshot(_: web.Request) -> web.Response:
        body = msgspec.json.encode(parts.snapshot())
        return web.Response(body=body, content_type="application/json")

    async def history(request: web.Request) -> web.Response:
        return await _from_store(parts.history(request.query.get("gpu")))

    async def usage(request: web.Request) -> web.Response:
        try:
            query = usage_query_of(request, time.time())
        except ValueError as error:
            return refusal(400, error)
        # Release 0.2 sends an empty `job`, and would print one tenant's rows as the node's bill.
        return await _from_store(parts.usage(query, may_narrow=request.query.get("job") != ""))

    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    is_ready = False

    async def ready(_: web.Request) -> web.Response:
        nonlocal is_ready
        # A sidecar stays ready while its node's exporter restarts, so that it is still scraped.
        is_ready = is_ready or source.snapshot.node_read
        if is_ready:
            return web.Response(text="ok\n")
        return web.Response(status=503, text="the node has not been read yet\n")

    def own_table() -> Sequence[Metric]:
        return without((*CATALOGUE, *PROCESS_METRICS), settings.exclude_metrics)

    def amd_table() -> Sequence[Metric]:
        from rocm_exporter.metrics.compat.amd import amd_metrics

        return amd_metrics(settings.amd_prefix)

    def dcgm_table() -> Sequence[Metric]:
        from rocm_exporter.metrics.compat.dcgm import dcgm_metrics

        return dcgm_metrics()

    app.middlewares.append(_counting(status_of(source).errors))
    app.middlewares.append(refuse_repeated_parameters)
    get = app.router.add_get
    get("/metrics", _scrape(source, own_table, openmetrics=True))
    # OpenMetrics would not allow their names, and neither of those exporters speaks it.
    get("/metrics/amd", _scrape(source, amd_table, openmetrics=False))
    get("/metrics/dcgm", _scrape(source, dcgm_table, openmetrics=False))
    get("/api/v1/snapshot", snapshot)
    get("/api/v1/history", history)
    get("/api/v1/usage", usage)
    get("/healthz", alive)
    get("/readyz", ready)
    add_page(app, source, parts, settings.interval)


def usage_query_of(request: web.Request, now: float) -> UsageQuery:
    """Raises ValueError."""
    usual_period = {} if "job" in request.query else {"since": now - USUAL_PERIOD_SECONDS}
    return UsageQuery.from_parameters({**usual_period, **request.query})


async def _from_store(reading: Awaitable[object]) -> web.Response:
    try:
        found = await reading
    except HistoryError as error:
        return history_refusal(error)
    return web.Response(body=msgspec.json.encode(found), content_type="application/json")


@web.middleware
async def refuse_repeated_parameters(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Scrapes read no parameter, and may carry another exporter's, such as `collect[]`."""
    if not request.path.startswith("/metrics"):
        for name, count in Counter(name for name, _ in request.query.items()).items():
            if count > 1:
                return refusal(400, ValueError(f"the parameter {name!r:.80} is given twice"))
    return await handler(request)


def _counting(errors: ErrorCounts) -> Middleware:
    @web.middleware
    async def count(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except web.HTTPException:
            raise
        except Exception as error:
            errors.add(OUTPUT, f"the route {request.path}", error)
            return web.Response(status=500, text="this failed; see the exporter's log\n")

    return count


def _scrape(source: Source, table: Callable[[], Sequence[Metric]], *, openmetrics: bool) -> Handler:
    # It is built at the first scrape.
    exposition = functools.cache(lambda: Exposition(table(), status_of(source).errors))

    async def scrape(request: web.Request) -> web.Response:
        accepted = _qualities(request.headers.get("Accept", ""))
        wanted = accepted.get("application/openmetrics-text", 0) if openmetrics else 0
        form = OPENMETRICS if wanted and wanted >= accepted.get("text/plain", 0) else TEXT
        compress = _qualities(request.headers.get("Accept-Encoding", "")).get("gzip", 0) > 0
        headers = {"Content-Type": form.content_type, "Vary": "Accept, Accept-Encoding"}
        if compress:
            headers["Content-Encoding"] = "gzip"
        body = exposition().render(source.snapshot, form, compress=compress)
        return web.Response(body=body, headers=headers)

    return scrape


@functools.lru_cache(maxsize=16)
def _qualities(header: str) -> dict[str, float]:
    """The highest q of each item in an Accept or Accept-Encoding header."""
    qualities: dict[str, float] = {}
    for item in header.lower().split(","):
        name, quality = item.partition(";")[0].strip(), re.search(r";\s*q=([01](\.\d*)?)", item)
        qualities[name] = max(qualities.get(name, 0), float(quality[1]) if quality else 1)
    return qualities
