"""Keeps what the plugin knows of the node up to date."""

import asyncio
import contextlib
import time
from collections.abc import Mapping

from rocm_exporter.embedding import HistoryError, cordoned_gpus
from rocm_exporter_backendai.availability import Availability
from rocm_exporter_backendai.boards import Board, Survey, find_boards
from rocm_exporter_backendai.feed import Feed, until
from rocm_exporter_backendai.log import log
from rocm_exporter_backendai.settings import PluginSettings
from rocm_exporter_backendai.slots import Slots

FIRST_READING_SECONDS = 15  # the most that the agent's start is held up
RESURVEY_SECONDS = 60  # while the snapshots and the last survey disagree

PartitionLayout = set[tuple[str, int]]  # each GPU's address, and into how many units it is divided


class NodeWatcher:
    """Owns the feed of snapshots, and surveys the boards again when those show a change."""

    def __init__(self, settings: PluginSettings, survey: Survey) -> None:
        self._settings = settings
        self._tasks: list[asyncio.Task[None]] = []
        self._has_tried_the_store = False
        self.first_survey = survey
        by_partition = settings.slot_unit == "partition"
        self.slots = Slots(survey.boards, settings.device_mask, by_partition=by_partition)
        self.availability = Availability(self.slots, withhold_unhealthy=settings.withhold_unhealthy)
        self.feed = Feed(settings, self._boards_in_use)

    async def start(self) -> None:
        """Waits for readings, since the agent asks for its running sessions' figures at once."""
        jobs = self.feed.run(), self._follow(), self._follow_cordons()
        self._tasks = [asyncio.create_task(job) for job in jobs]
        for task in self._tasks:
            task.add_done_callback(_log_failure)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(FIRST_READING_SECONDS):
                await until(lambda: self.feed.snapshot.node_read and self._has_tried_the_store)

    async def stop(self) -> None:
        tasks, self._tasks = self._tasks, []
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def withheld(self) -> Mapping[str, str]:
        """Why each board that is not offered just now is not, by its id."""
        self.availability.note_snapshot(self.feed.snapshot, self.feed.reduced)
        return self.availability.withheld

    async def resurvey(self) -> Survey:
        survey = await find_boards(self._settings)
        self.availability.note_survey(survey)
        return survey

    def _boards_in_use(self) -> list[Board]:
        return [b for key, b in self.availability.present.items() if key in self.slots.offered]

    async def _follow(self) -> None:
        before: PartitionLayout = set()
        due_at, pause = time.monotonic() + RESURVEY_SECONDS, RESURVEY_SECONDS
        while True:
            await asyncio.sleep(min(self._settings.interval, 1))
            snapshot = self.feed.snapshot
            self.availability.note_snapshot(snapshot, self.feed.reduced)
            seen = {(gpu.address, len(gpu.partitions) or 1) for gpu in snapshot.gpus if gpu.up}
            if seen != self._surveyed() and (seen != before or time.monotonic() > due_at):
                survey = await self.resurvey()
                # One that hangs may leave a process in the kernel, so those come ever more rarely.
                pause = pause * 2 if survey.failed else RESURVEY_SECONDS
                due_at = time.monotonic() + pause
            before = seen

    async def _follow_cordons(self) -> None:
        """From the node's store, since the plugin's own sampler keeps none by default."""
        problem = ""
        while True:
            try:
                gpus = await asyncio.to_thread(cordoned_gpus, self._settings, time.time())
                self.availability.note_cordons(gpus)
                problem = ""
            except HistoryError as error:
                if problem != str(error) and not self._settings.exporter_url:
                    log.warning("the ROCm plugin sees no cordons; set exporter_url: %s", error)
                problem = str(error)
            self._has_tried_the_store = True
            await asyncio.sleep(self._settings.interval)

    def _surveyed(self) -> PartitionLayout:
        boards = self.availability.present.values()
        return {(die.address, len(die.units)) for board in boards for die in board.dies}


def _log_failure(task: asyncio.Task[None]) -> None:
    if not task.cancelled():
        log.error("the ROCm plugin has stopped following the node", exc_info=task.exception())
