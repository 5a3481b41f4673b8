"""The part of a source that a caller may see. The routes read the source only through this."""

import functools

from aiohttp import web
from msgspec.structs import replace

from rocm_exporter.history.report import History, narrowed
from rocm_exporter.metrics.catalogue import CATALOGUE
from rocm_exporter.metrics.selection import without
from rocm_exporter.model import Reduction, Snapshot
from rocm_exporter.outputs.http.access.callers import Caller, Role
from rocm_exporter.outputs.http.access.gate import CALLER
from rocm_exporter.reports.query import NodeUsage, UsageQuery
from rocm_exporter.settings import ServeSettings
from rocm_exporter.sources.public import public_view, without_tenants
from rocm_exporter.sources.source import Source, history_of, usage_of
from rocm_exporter.sources.tenant import TenantFilter

REMEMBERED_NAMESPACES = 512
_TO_SEE_ALL = "send the exporter's token, or ask as root at localhost"


class CallersParts:
    """Owns a filter for each namespace that asks, which remembers the GPUs that it was on."""

    def __init__(self, source: Source, settings: ServeSettings) -> None:
        self._source = source
        served = {metric.prometheus_name for metric in without(CATALOGUE, settings.exclude_metrics)}
        self._names_are_public = "amdgpu_container_info" in served
        self._filter_of = functools.lru_cache(REMEMBERED_NAMESPACES)(
            lambda namespace: TenantFilter(namespace, None, None)
        )

    def snapshot(self) -> Snapshot:
        caller, whole = CALLER.get(), self._source.snapshot
        if caller.role is Role.OPERATOR:
            return whole
        if caller.role is Role.POD:
            view = self._filter_of(caller.namespace).view(whole)
            return replace(view, reduced=_reduction(caller))
        view = public_view(whole)
        return view if self._names_are_public else without_tenants(view)

    async def history(self, gpu: str | None) -> History:
        """Raises HistoryError, or the refusal."""
        caller = CALLER.get()
        if caller.role is Role.OPERATOR:
            return await history_of(self._source, gpu)
        if caller.role is not Role.POD:
            raise _refusal("the history is not public")
        whole = await history_of(self._source, None)
        own = self._filter_of(caller.namespace).history(whole, self.snapshot())
        return narrowed(own, gpu)

    async def usage(self, query: UsageQuery) -> NodeUsage:
        """Raises HistoryError, or the refusal."""
        caller = CALLER.get()
        if caller.role is Role.OPERATOR:
            return await usage_of(self._source, query)
        if caller.role is Role.POD:
            whose = f"the namespace {caller.namespace}"
            if query.namespace not in ("", caller.namespace):
                raise _refusal(f"this pod may read only the use of {whose}")
            own = replace(query, namespace=caller.namespace)
        else:
            raise _refusal("usage is not public")
        usage = await usage_of(self._source, own)
        if query.after is not None or own == query:
            return usage
        if query.job and not usage.job:
            raise _refusal(f"no job of that number is recorded for {whose}")
        if not query.job:
            usage.missing.append(f"only the use of {whose} is shown; for all, {_TO_SEE_ALL}")
        return usage


def _reduction(pod: Caller) -> Reduction:
    note = f"Reduced to the namespace {pod.namespace} and its GPUs. To see all, {_TO_SEE_ALL}."
    return Reduction(note=note, namespace=pod.namespace)


def _refusal(why: str) -> web.HTTPForbidden:
    return web.HTTPForbidden(text=f"{why}; for more, {_TO_SEE_ALL}\n")
