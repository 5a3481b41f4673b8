"""The sampler: reads the node at an even pace, and publishes snapshots."""

import asyncio
import os
import time
from typing import TYPE_CHECKING, Unpack

from rocm_exporter._helpers.alarm import Alarm
from rocm_exporter._helpers.error_counts import PIPELINE
from rocm_exporter._helpers.text import escaped
from rocm_exporter.health.events import LONGEST_RESET_SECONDS, EventHistory
from rocm_exporter.health.kernel_log import KernelLog
from rocm_exporter.history.report import History
from rocm_exporter.kubernetes.account import account_of
from rocm_exporter.model import Snapshot
from rocm_exporter.network.supervisor import NicSupervisor
from rocm_exporter.pipeline.pipeline import Pipeline
from rocm_exporter.reports.query import NodeUsage, UsageQuery
from rocm_exporter.settings import OFF, SamplerSettings
from rocm_exporter.settings_parser import validate
from rocm_exporter.sources.changes import ChangeLog
from rocm_exporter.sources.keywords import SamplerKeywords
from rocm_exporter.sources.source import Source
from rocm_exporter.supervision.events import Round, SampleDue
from rocm_exporter.supervision.supervisor import Supervisor
from rocm_exporter.tenants.names import Lookups

if TYPE_CHECKING:
    from rocm_exporter.sources.store_client import StoreClient
    from rocm_exporter.store.thread import StoreThread

EXTRA_SAMPLE_SECONDS = 2.0  # at least this between the samples that kernel log lines ask for


class Sampler(Source):
    """Samples the node's AMD GPUs in the background, for as long as its `async with` lasts.

        async with Sampler(interval=1) as sampler:
            async for snapshot in sampler:
                print([gpu.health.state for gpu in snapshot.gpus])

    The keywords are the config file's sampling keys; a wrong one raises ValueError. Entering
    returns at once. The hardware is read in a child process, so no GPU can block the event loop.
    """

    _keeps_state = True
    _command_ancestor: int | None = None  # for `run`, the PID that its command descends from

    def __init__(self, **settings: Unpack[SamplerKeywords]) -> None:
        self._settings = validate(settings, SamplerSettings)
        super().__init__(self._settings.interval)
        self._account = (
            account_of("pod_metadata", os.environ) if self._settings.pod_metadata else None
        )
        self._ecc_wanted: set[str] = set()
        self._urgent = Alarm()
        self._store: StoreClient | None = None
        self._has_fleet = False

    async def _run(self) -> None:
        if self._settings.state_dir == OFF:
            return await self._sample()
        from rocm_exporter.sources.store_client import StoreClient

        self._store = StoreClient(self._settings, self._keeps_state, self._urgent.ring)
        if self._has_fleet:
            self._store.thread.hear(None)
        async with self._store.running():
            return await self._sample()

    async def _history(self, gpu: str | None) -> History:
        return await (self._store.history(gpu) if self._store else super()._history(gpu))

    async def _usage(self, query: UsageQuery) -> NodeUsage:
        return await (self._store.usage(query) if self._store else super()._usage(query))

    async def _sample(self) -> None:
        settings, store = self._settings, self._store
        lookups, events, errors = Lookups(settings), EventHistory(), self._status.errors
        pipeline, changes = Pipeline(settings, lookups, events, errors), ChangeLog()
        kernel_log = KernelLog(settings.kmsg, events, self._want_ecc, errors)

        def publish(outcome: Round) -> None:
            with errors.containing(PIPELINE, "the making of a snapshot"):
                snapshot = escaped(self._update(pipeline, outcome, time.monotonic(), time.time()))
                self._publish(snapshot)
                changes.note(snapshot)

        def take_nics(outcome: Round) -> None:
            with errors.containing(PIPELINE, "the counting for the NICs"):
                pipeline.observe_nics(outcome)
                if self._latest.nics_pending:  # whoever wants one snapshot is waiting for them
                    self._urgent.ring()

        supervisor = Supervisor(settings, publish, command_ancestor=self._command_ancestor)
        async with asyncio.TaskGroup() as tasks:
            for job in (*lookups.jobs(), kernel_log.follow(), supervisor.run()):
                tasks.create_task(job)
            if self._account:
                from rocm_exporter.kubernetes.pod_watch import PodWatch

                tasks.create_task(PodWatch(self._account, settings, lookups.pods).run())
            await kernel_log.caught_up.wait()  # or a sick GPU would start out healthy
            if store:  # before any read, since it may know of a reset that the log has lost
                store.restore(pipeline, time.monotonic(), time.time())
            first_tick = time.monotonic()
            if settings.nics:
                tasks.create_task(NicSupervisor(settings, take_nics).run(first_tick))
            await self._keep_pace(supervisor, events, first_tick)

    def _update(self, pipeline: Pipeline, outcome: Round, now: float, wall: float) -> Snapshot:
        if self._store:
            return self._store.update(pipeline, outcome, now, wall)
        return pipeline.update(outcome, now, wall)

    async def _keep_pace(
        self, supervisor: Supervisor, events: EventHistory, first_tick: float
    ) -> None:
        interval = self._settings.interval
        extra_at = first_tick
        while True:
            now = time.monotonic()
            resetting = events.open_resets(now - LONGEST_RESET_SECONDS)
            supervisor.sample(SampleDue(frozenset(self._ecc_wanted), resetting))
            self._ecc_wanted.clear()
            self._urgent.reset()
            # Ticks stay on one grid. One that comes a moment early is not taken twice.
            next_tick = now + interval - (now - first_tick + 0.002) % interval + 0.002
            if await self._urgent.sleep(next_tick, at_least_until=extra_at):
                extra_at = time.monotonic() + EXTRA_SAMPLE_SECONDS

    def _want_ecc(self, address: str) -> None:
        self._ecc_wanted.add(address)
        self._urgent.ring()


class ReadOnlySampler(Sampler):
    """For a command that may run beside the exporter. It reads the store, and writes nothing."""

    _keeps_state = False


def expect_fleet(sampler: Sampler) -> None:
    """Before it runs. A board that is new to the store then waits for the service's word."""
    sampler._has_fleet = True


def store_of(sampler: Sampler) -> "StoreThread | None":
    """None until it runs. It is no attribute, since a `Sampler`'s are promised to users."""
    return sampler._store.thread if sampler._store else None
