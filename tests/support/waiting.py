"""Waits for a condition. The limits only end a test that has failed; they measure nothing."""

import asyncio
import time

LIMIT_SECONDS = 60


def wait_for(condition, seconds=LIMIT_SECONDS):
    """Returns the condition's first true value. A connection error counts as false."""
    give_up_at = time.monotonic() + seconds
    while True:
        try:
            if value := condition():
                return value
        except OSError:
            if time.monotonic() > give_up_at:
                raise
        assert time.monotonic() < give_up_at, f"still false after {seconds} s"
        time.sleep(0.05)


async def until(condition, seconds=LIMIT_SECONDS):
    give_up_at = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up_at, f"still false after {seconds} s"
        await asyncio.sleep(0.02)
    return value
