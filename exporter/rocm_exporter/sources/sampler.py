"""The sampler: reads the node at an even pace, and publishes snapshots."""

import asyncio
import contextlib
import time
from typing import Any

from rocm_exporter._helpers.error_counts import PIPELINE
from rocm_exporter.containers.names import Lookups
from rocm_exporter.health.events import EventHistory
from rocm_exporter.health.facts import LONGEST_RESET_SECONDS
from rocm_exporter.health.kernel_log import KernelLog
from rocm_exporter.pipeline.pipeline import Pipeline
from rocm_exporter.settings import SamplerSettings, validate
from rocm_exporter.sources.changes import ChangeLog
from rocm_exporter.sources.source import Source
from rocm_exporter.supervision.events import Round, SampleDue
from rocm_exporter.supervision.supervisor import Supervisor

EXTRA_SAMPLE_SECONDS = 2.0  # at least this between the samples that kernel log lines ask for


class Sampler(Source):
    """Samples the node's AMD GPUs in the background, for as long as its `async with` lasts.

        async with Sampler(interval=1) as sampler:
            async for snapshot in sampler:
                print([gpu.health.state for gpu in snapshot.gpus])

    The keywords are the config file's sampling keys; a wrong one raises ValueError. Entering
    returns at once. The hardware is read in a child process, so no GPU can block the event loop.
    """

    def __init__(self, **settings: Any) -> None:
        self._settings = validate(settings, SamplerSettings)
        super().__init__(self._settings.interval)
        self._ecc_wanted: set[str] = set()
        self._urgent = asyncio.Event()

    async def _run(self) -> None:
        settings = self._settings
        lookups, events, errors = Lookups(settings), EventHistory(), self._status.errors
        pipeline, changes = Pipeline(settings, lookups, events, errors), ChangeLog()

        def publish(outcome: Round) -> None:
            with errors.containing(PIPELINE, "the making of a snapshot"):
                snapshot = pipeline.update(outcome, time.monotonic(), time.time())
                self._publish(snapshot)
                changes.note(snapshot)

        supervisor = Supervisor(settings, publish)
        kernel_log = KernelLog(settings.kmsg, events, self._want_ecc, errors)
        async with asyncio.TaskGroup() as tasks:
            for job in (*lookups.jobs(), kernel_log.follow(), supervisor.run()):
                tasks.create_task(job)
            await kernel_log.caught_up.wait()  # or a sick GPU would start out healthy
            await self._keep_pace(supervisor, events)

    async def _keep_pace(self, supervisor: Supervisor, events: EventHistory) -> None:
        interval = self._settings.interval
        first_tick = extra_at = time.monotonic()
        while True:
            now = time.monotonic()
            resetting = events.open_resets(now - LONGEST_RESET_SECONDS)
            supervisor.sample(SampleDue(frozenset(self._ecc_wanted), resetting))
            self._ecc_wanted.clear()
            self._urgent.clear()
            # Ticks stay on one grid. One that comes a moment early is not taken twice.
            next_tick = now + interval - (now - first_tick + 0.002) % interval + 0.002
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(next_tick - time.monotonic()):
                    await self._urgent.wait()
                    await asyncio.sleep(extra_at - time.monotonic())
                    extra_at = time.monotonic() + EXTRA_SAMPLE_SECONDS

    def _want_ecc(self, address: str) -> None:
        self._ecc_wanted.add(address)
        self._urgent.set()
