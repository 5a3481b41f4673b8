"""The sampler: reads the node at an even pace, and publishes snapshots."""

import asyncio
import contextlib
import time
from typing import Any

from rocm_exporter.containers.directory import Directory
from rocm_exporter.health.events import EventHistory
from rocm_exporter.health.facts import LONGEST_RESET_SECONDS
from rocm_exporter.health.kernel_log import KernelLog
from rocm_exporter.sampling.changes import ChangeLog
from rocm_exporter.sampling.pipeline import Pipeline
from rocm_exporter.sampling.source import Source
from rocm_exporter.sampling.supervisor import Supervisor
from rocm_exporter.settings import SamplerSettings, validate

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
        directory, events, supervisor = Directory(settings), EventHistory(), Supervisor(settings)
        kernel_log = KernelLog(settings.kmsg, events, self._want_ecc)
        try:
            async with asyncio.TaskGroup() as tasks:
                for job in directory.jobs():
                    tasks.create_task(job)
                tasks.create_task(kernel_log.follow())
                await kernel_log.caught_up.wait()  # or a sick GPU would start out healthy
                await self._sample(supervisor, Pipeline(settings, directory, events), events)
        finally:
            await supervisor.close()

    async def _sample(
        self, supervisor: Supervisor, pipeline: Pipeline, events: EventHistory
    ) -> None:
        changes, interval = ChangeLog(), self._settings.interval
        first_tick = extra_at = time.monotonic()
        while True:
            started = time.monotonic()
            wanted, self._ecc_wanted = frozenset(self._ecc_wanted), set()
            self._urgent.clear()
            supervisor.resetting = events.open_resets(started - LONGEST_RESET_SECONDS)
            outcome = await supervisor.read(wanted)
            now = time.monotonic()
            snapshot = pipeline.update(outcome, now, time.time(), now - started)
            self._publish(snapshot)
            changes.note(snapshot)
            if outcome.retry_in is not None:
                self._ecc_wanted |= wanted
                await asyncio.sleep(outcome.retry_in)
                continue
            # Ticks stay on one grid, and those that a slow sample overran are skipped.
            next_tick = now + interval - (now - first_tick + 0.002) % interval + 0.002
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(next_tick - time.monotonic()):
                    await self._urgent.wait()
                    await asyncio.sleep(extra_at - time.monotonic())
                    extra_at = time.monotonic() + EXTRA_SAMPLE_SECONDS

    def _want_ecc(self, address: str) -> None:
        self._ecc_wanted.add(address)
        self._urgent.set()
