"""The part of a source that a caller may see. The routes read the source only through this."""

import asyncio
import functools
import time

from aiohttp import web
from msgspec.structs import replace

from rocm_exporter._helpers.text import escaped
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
from rocm_exporter.tenants.selection import Selection
from rocm_exporter.tenants.user_names import UserNames

REMEMBERED_CALLERS = 512  # of each kind
NAMING_SECONDS = 4  # then a user goes by its number
_TO_SEE_ALL = "send the exporter's token, or ask as root at localhost"


class CallersParts:
    """Owns what is remembered of callers: the GPUs that a namespace was on, and users' names."""

    def __init__(self, source: Source, settings: ServeSettings) -> None:
        self._source, self._tenant = source, TenantFilter.of(settings)
        served = {metric.prometheus_name for metric in without(CATALOGUE, settings.exclude_metrics)}
        self._names_are_public = "amdgpu_container_info" in served
        self._filter_of = functools.lru_cache(REMEMBERED_CALLERS)(
            lambda namespace: TenantFilter(namespace, None, None)
        )
        # One for each uid, so that it can be forgotten: a user may have thousands of subuids.
        self._names_for = functools.lru_cache(REMEMBERED_CALLERS)(
            lambda _uid: UserNames(settings.procfs, NAMING_SECONDS)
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

    def tenant(self) -> Selection | None:
        """Whose part a sidecar has. It has no names for a caller who may not see them."""
        if not self._tenant:
            return None
        may_see = self._names_are_public or CALLER.get().role is Role.OPERATOR
        return self._tenant.selection if may_see else Selection()

    async def history(self, gpu: str | None) -> History:
        """Raises HistoryError, or the refusal."""
        caller = CALLER.get()
        if caller.role is Role.OPERATOR:
            return await history_of(self._source, gpu)
        if caller.role is not Role.POD:
            raise _refusal("the history is not public")
        whole = await history_of(self._source, None)
        own = self._filter_of(caller.namespace).history(whole, self.snapshot())
        return replace(narrowed(own, gpu), reduced=_reduction(caller))

    async def usage(self, query: UsageQuery, *, may_narrow: bool) -> NodeUsage:
        """Raises HistoryError, or the refusal. `may_narrow` if the client shows `missing`."""
        caller = CALLER.get()
        if caller.role is Role.OPERATOR:
            return await usage_of(self._source, query)
        if caller.role is Role.POD:
            whose, own = (
                f"the namespace {caller.namespace}",
                replace(query, namespace=caller.namespace),
            )
            asked_for = {*query.where.get("namespace", ()), query.namespace} - {
                "",
                caller.namespace,
            }
        elif caller.uid is not None:
            user = await self._name_of(caller.uid)
            whose, own = f"the user {user}", query.narrowed_to("user", user)
            asked_for = set(query.where.get("user", ())) - {user}
        else:
            raise _refusal("usage is not public")
        if asked_for or (own != query and not may_narrow):
            raise _refusal(f"you may read only the use of {whose}")
        usage = await usage_of(self._source, own)
        if query.after is not None or own == query:
            return usage
        if not query.subject:
            usage.missing.append(f"only the use of {whose} is shown; for all, {_TO_SEE_ALL}")
        elif not usage.rows and usage.next is None:
            raise _refusal(f"no such job or workload is recorded for {whose}")
        return usage

    async def _name_of(self, uid: int) -> str:
        """As the store shows it."""
        names = self._names_for(uid)
        while (name := names.name_of(uid, time.monotonic())) is None:  # noqa: ASYNC110 - no event
            await asyncio.sleep(0.01)
        return escaped(name)


def _reduction(pod: Caller) -> Reduction:
    note = f"Reduced to the namespace {pod.namespace} and its GPUs. To see all, {_TO_SEE_ALL}."
    return Reduction(note=note, namespace=pod.namespace)


def _refusal(why: str) -> web.HTTPForbidden:
    return web.HTTPForbidden(text=f"{why}; for more, {_TO_SEE_ALL}\n")
