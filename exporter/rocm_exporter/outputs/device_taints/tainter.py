"""Keeps the node's DeviceTaintRules as the snapshots say."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator

from rocm_exporter.kubernetes.account import Account
from rocm_exporter.kubernetes.client import (
    DRA_GROUP,
    ApiClient,
    ApiObject,
    Attempts,
    ObjectMeta,
    combined,
)
from rocm_exporter.kubernetes.watch import Watch, WatchScope
from rocm_exporter.outputs.device_taints import rules
from rocm_exporter.outputs.device_taints.plan import TaintPlan, plan_taints
from rocm_exporter.sources.source import Source, status_of
from rocm_exporter.sources.status import Link
from rocm_exporter.tenants.devices import DRA_DRIVER

log = logging.getLogger(__name__)

LONGEST_TICK_SECONDS = 2.0


class DeviceTaints:
    """The output."""

    def __init__(self, account: Account, settle_seconds: float) -> None:
        self._client, self._settle_seconds = ApiClient(account), settle_seconds

    @contextlib.asynccontextmanager
    async def serving(self, source: Source) -> AsyncIterator[None]:
        """Leaving deletes nothing: to stop, as for an update or a reboot, mends no GPU."""
        task = asyncio.create_task(_Tainter(self._client, source, self._settle_seconds).run())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])


class _Tainter:
    """Watches the rules too, so that one which somebody deletes comes back."""

    def __init__(self, client: ApiClient, source: Source, settle_seconds: float) -> None:
        self._client, self._source, self._settle_seconds = client, source, settle_seconds
        self._node = node = client.account.node
        own_rules = f"{rules.NODE_LABEL}={rules.node_label(node)}"
        scope = WatchScope(rules.RESOURCE, DRA_GROUP, labels=own_rules, only_metadata=True)
        self._rules = Watch(client, scope, ApiObject, self._report)
        own_slices = f"spec.nodeName={node},spec.driver={DRA_DRIVER}"
        scope = WatchScope("resourceslices", DRA_GROUP, fields=own_slices)
        self._slices = Watch(client, scope, rules.ResourceSlice, self._report)
        self._writes = Attempts("write a DeviceTaintRule", self._report)
        self._plan = TaintPlan()

    async def run(self) -> None:
        tick = min(self._source.snapshot.interval_seconds, LONGEST_TICK_SECONDS)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._rules.run())
            tasks.create_task(self._slices.run())
            while True:
                async with self._writes.attempt():
                    if self._rules.is_listed and self._slices.attempts.feature:
                        await self._write_changes()
                        self._writes.succeeded()
                await asyncio.sleep(tick)

    async def _write_changes(self) -> None:
        tainted = set(map(rules.device_of, self._rules.objects.values()))
        published = rules.published_devices(self._slices.objects.values())
        snapshot, now = self._source.snapshot, time.monotonic()
        self._plan = plan_taints(
            self._plan, snapshot, published, tainted, self._settle_seconds, now
        )
        for device in sorted(self._plan.wanted - tainted):
            await self._taint(device)
        if self._slices.is_listed:  # else it is not known whose a device is
            for device in sorted(tainted - self._plan.wanted):
                await self._untaint(device)

    async def _taint(self, device: str) -> None:
        uid = await asyncio.to_thread(self._client.account.node_uid)
        rule = rules.rule_for(self._node, uid, device, self._rules.api_version)
        await self._client.create(self._rules.path, rule)
        name = rules.rule_name(self._node, device)
        if not self._rules.is_current:  # else each tick would write it again
            self._rules.objects["", name] = ApiObject(metadata=ObjectMeta(name=name))
        log.info("tainted the device %s", device)

    async def _untaint(self, device: str) -> None:
        name = rules.rule_name(self._node, device)
        await self._client.delete(f"{self._rules.path}/{name}")
        self._rules.objects.pop(("", name), None)
        log.info("removed the taint of the device %s", device)

    def _report(self) -> None:
        if feature := combined(self._rules.attempts, self._slices.attempts, self._writes):
            status_of(self._source).links[Link.DEVICE_TAINTS] = feature
