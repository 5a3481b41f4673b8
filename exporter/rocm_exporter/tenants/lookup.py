"""A source of names or allocations, polled in the background so that it delays no sample."""

import asyncio
import logging
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from rocm_exporter._helpers.alarm import Alarm
from rocm_exporter.model import Container, Feature
from rocm_exporter.settings import AUTO, OFF

log = logging.getLogger(__name__)

SHORTEST_POLL_SECONDS, POLL_SECONDS = 2.0, 10.0  # within these, it is the sampling interval
SOONEST_SECONDS = 0.5  # between polls that an unnamed container asks for
TIMEOUT_SECONDS = 5.0
FAILURES_TO_FORGET = 3  # then its last answer is too old to say who holds a GPU


class DeviceHolder(NamedTuple):
    device: str  # as the lookup spells it
    holder: Container  # its names; the id is empty where the lookup has none


class LookupResult(NamedTuple):
    """What any lookup answers with."""

    names: Mapping[str, Container] = {}  # by container id
    holdings: Sequence[DeviceHolder] = ()


class LookupFailedError(Exception):
    """The message says why, in words for the log."""


class Lookup(ABC):
    """Owns the last answer, and whether its source is on this node and works."""

    FEATURE: str
    USUAL_PATHS: Sequence[str]

    def __init__(self, setting: str) -> None:
        self.enabled = setting != OFF
        self.found = LookupResult()
        self.found_at: float | None = None  # on the monotonic clock; None while it has no answer
        self.feature: Feature | None = None  # None while it is not on this node
        self.may_answer = self.enabled
        self._setting = setting
        self._paths = self.USUAL_PATHS if setting == AUTO else [setting]
        self._alarm = Alarm()
        self._failures = 0

    def ask_soon(self) -> None:
        self._alarm.ring()

    def missing(self) -> Feature:
        return Feature(False, f"not found: {' or '.join(self._paths)}")

    async def poll(self, interval: float = POLL_SECONDS) -> None:
        seconds = min(max(interval, SHORTEST_POLL_SECONDS), POLL_SECONDS)
        try:
            while True:
                self._alarm.reset()
                await self.poll_once(stay_connected=True)
                now = time.monotonic()
                await self._alarm.sleep(now + seconds, at_least_until=now + SOONEST_SECONDS)
        finally:
            await self._disconnect()

    async def poll_once(
        self, clock: Callable[[], float] = time.monotonic, *, stay_connected: bool = False
    ) -> None:
        asked_at = clock()
        self.feature = await self._ask() if self.enabled else None
        self.may_answer = self.feature is not None
        self._failures = 0 if self.feature and self.feature.up else self._failures + 1
        if not self._failures:
            self.found_at = asked_at
        elif self._failures >= FAILURES_TO_FORGET:
            self.found, self.found_at = LookupResult(), None
        if self._failures or not stay_connected:
            await self._disconnect()

    @abstractmethod
    async def _fetch(self, paths: Sequence[str]) -> LookupResult:
        """Ask at the paths, which exist."""

    async def _disconnect(self) -> None:  # noqa: B027 - most lookups keep nothing open
        """Close what `_fetch` keeps open from one poll to the next."""

    async def _ask(self) -> Feature | None:
        paths = [path for path in self._paths if os.path.exists(path)]
        if len(paths) > 1:  # /var/run is a link to /run
            paths = sorted(set(map(os.path.realpath, paths)))
        if not paths:  # one that has gone is down; one that was never there is not on this node
            return self.missing() if self._setting != AUTO or self.feature else None
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                self.found = await self._fetch(paths)
        except TimeoutError:
            return Feature(False, f"{', '.join(paths)}: no answer in {TIMEOUT_SECONDS:g} s")
        except (LookupFailedError, OSError) as error:
            return Feature(False, f"{', '.join(paths)}: {error}")
        except Exception as error:  # a fault of ours must not end the sampling
            failure = Feature(False, f"{', '.join(paths)}: internal error: {error!r}")
            if failure != self.feature:
                log.exception("the lookup %s failed, and the rest goes on", self.FEATURE)
            return failure
        return Feature(True)
