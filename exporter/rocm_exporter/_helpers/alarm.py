"""A sleep that another task can cut short."""

import asyncio
import time


class Alarm:
    """Not `asyncio.timeout`: that would cancel the task at each turn of its loop, which is dear."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()
        self._wanted = False

    def ring(self) -> None:
        self._wanted = True
        self._rung.set()

    def reset(self) -> None:
        """Forgets a ring that has come before."""
        self._wanted = False
        self._rung.clear()

    async def sleep(self, until: float, *, at_least_until: float) -> bool:
        """Times are on the monotonic clock. Returns whether a ring has ended it early."""
        timer = asyncio.get_running_loop().call_later(until - time.monotonic(), self._rung.set)
        try:
            await self._rung.wait()
        finally:
            timer.cancel()
            if not self._wanted:
                self._rung.clear()
        if self._wanted:
            await asyncio.sleep(min(at_least_until, until) - time.monotonic())
        return self._wanted and at_least_until < until
