"""Where the plugin's snapshots come from: `exporter_url` while that serves, else its own sampler.

Only one source is read at a time, and the plugin takes no counter from either, so a switch can
make no figure jump or count twice.
"""

import asyncio
import time
from collections.abc import Callable, Iterable

from rocm_exporter import Snapshot
from rocm_exporter.embedding import UNKNOWN, SettingsError, Source, local_source, remote_source
from rocm_exporter_backendai.boards import Board
from rocm_exporter_backendai.log import log
from rocm_exporter_backendai.settings import PluginSettings

FIRST_ANSWER_SECONDS = 5
CHECK_SECONDS = 0.2


class Feed:
    """Owns the sources. `boards` gives those that an exporter must report to be this node's."""

    def __init__(self, settings: PluginSettings, boards: Callable[[], Iterable[Board]]) -> None:
        self._settings = settings
        self._boards = boards
        self._source: Source | None = None
        self._exporter: Source | None = None
        self.detour: str | None = None  # why `exporter_url` is not being read

    @property
    def snapshot(self) -> Snapshot:
        # An exporter can start to reduce its answers between two checks.
        if self._source and not (snapshot := self._source.snapshot).reduced:
            return snapshot
        return Snapshot(interval_seconds=self._settings.interval)

    @property
    def reduced(self) -> Snapshot | None:
        """The exporter's snapshot, if it is reduced. Its findings are whole even so."""
        if self._exporter and (snapshot := self._exporter.snapshot).reduced:
            return snapshot
        return None

    async def run(self) -> None:
        """Until cancelled."""
        if remote := self._remote():
            async with remote:
                self._exporter = remote
                await self._follow(remote)
        else:
            async with local_source(self._settings) as local:
                self._source = local
                await asyncio.Future()

    def _remote(self) -> Source | None:
        settings = self._settings
        if not settings.exporter_url:
            return None
        try:
            return remote_source(settings.exporter_url, settings.remote, settings.interval)
        except SettingsError as error:
            log.error("exporter_url is ignored, and the ROCm plugin samples by itself: %s", error)
            return None

    async def _follow(self, remote: Source) -> None:
        url, give_up_at = self._settings.exporter_url, time.monotonic() + FIRST_ANSWER_SECONDS
        await until(lambda: remote.snapshot.sequence > 0 or time.monotonic() > give_up_at)
        while True:
            while not (problem := self._problem(remote.snapshot)):
                self._source = remote
                await asyncio.sleep(CHECK_SECONDS)
            self.detour = f"{url} {problem}, so the ROCm plugin samples by itself"
            log.warning("%s", self.detour)
            async with local_source(self._settings) as local:
                self._source = local
                await until(lambda: not self._problem(remote.snapshot))
                self._source, self.detour = remote, None
                log.info("%s is back, and the ROCm plugin reads it again", url)

    def _problem(self, snapshot: Snapshot) -> str | None:
        if snapshot.reduced:  # a busy session that it leaves out would be ended as idle
            return "gives only a reduced snapshot (set remote.token_file)"
        # A GPU that is known to be sick is an answer too: our own sampler would fare no better.
        tells = any(gpu.readings or gpu.health.state != UNKNOWN for gpu in snapshot.gpus)
        if snapshot.stale or not tells:
            link = snapshot.exporter.features.get("remote")
            return "gives no fresh readings" + (f" ({link.detail})" if link and not link.up else "")
        if not snapshot.node_read:
            return "has not read every GPU yet"
        gpus = {gpu.address: gpu for gpu in snapshot.gpus}
        for board in self._boards():
            if not all(address in gpus and board.has(gpus[address]) for address in board.addresses):
                return f"does not report this node's board {board.id}"
        return None


async def until(condition: Callable[[], object]) -> None:
    """Polls, because a snapshot goes stale with no event to wait for."""
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(CHECK_SECONDS)
