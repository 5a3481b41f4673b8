"""A source that shows only one tenant's part of another."""

from msgspec.structs import replace

from rocm_exporter.history.report import History, narrowed
from rocm_exporter.reports.query import NodeUsage, UsageQuery
from rocm_exporter.sources.source import Source, history_of, status_of, usage_of
from rocm_exporter.sources.tenant import TenantFilter


class TenantSource(Source):
    """It runs `origin`. What it publishes expires as the originals do."""

    def __init__(self, origin: Source, tenant: TenantFilter) -> None:
        super().__init__(origin.snapshot.interval_seconds)
        self._origin, self._tenant = origin, tenant
        self._status = status_of(origin)

    async def _run(self) -> None:
        async with self._origin:
            async for snapshot in self._origin:
                self._publish(self._tenant.view(snapshot))

    async def _history(self, gpu: str | None) -> History:
        whole = await history_of(self._origin, None)
        return narrowed(self._tenant.history(whole, self._latest), gpu)

    async def _usage(self, query: UsageQuery) -> NodeUsage:
        return await usage_of(self._origin, replace(query, **self._tenant.selection._asdict()))
