"""Samples the NICs under the GPUs' supervision policy, with workers of their own."""

import asyncio
import math
import time
from collections.abc import Callable

from msgspec.structs import replace

from rocm_exporter.hardware.messages import RawNode
from rocm_exporter.network.discovery import list_bus, list_nics
from rocm_exporter.network.ports import SLOW_SECONDS
from rocm_exporter.settings import SamplerSettings
from rocm_exporter.supervision.events import Round, SampleDue
from rocm_exporter.supervision.supervisor import Supervisor

MODULE = "rocm_exporter.network.worker"
LEAD_SECONDS = 0.25  # ahead of the GPUs, whose round makes the snapshot and waits for no NIC


class NicSupervisor:
    """Starts no worker until the node has a NIC. Its rounds have NICs in place of GPUs."""

    def __init__(self, settings: SamplerSettings, on_round: Callable[[Round], None]) -> None:
        self._settings, self._on_round = settings, on_round

    async def run(self, first_tick: float) -> None:
        """Until it is cancelled. `first_tick` is the GPUs', on the monotonic clock."""
        sysfs, bus_at = self._settings.sysfs, -math.inf
        while not list_nics(sysfs):
            if time.monotonic() - bus_at >= SLOW_SECONDS:  # the last boot's NICs may be missing
                self._on_round(Round(reading=RawNode(pci_devices=list_bus(sysfs))))
                bus_at = time.monotonic()
            await self._sleep_until_due(first_tick)
        supervisor = Supervisor(replace(self._settings, source="sysfs"), self._on_round, MODULE)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(supervisor.run())
            while True:
                supervisor.sample(SampleDue())
                await self._sleep_until_due(first_tick)

    async def _sleep_until_due(self, first_tick: float) -> None:
        interval = self._settings.interval
        since_first = time.monotonic() - first_tick + min(LEAD_SECONDS, interval / 4)
        # One that comes a moment early is not taken twice.
        await asyncio.sleep(interval - (since_first + 0.002) % interval + 0.002)
