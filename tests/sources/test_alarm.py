"""The sleep between samples, and between polls."""

import asyncio
import time

from rocm_exporter._helpers.alarm import Alarm

NEVER = 3600


async def test_with_no_ring_each_sleep_lasts_to_its_end():
    alarm = Alarm()
    for _ in range(2):
        end = time.monotonic() + 0.02
        assert not await alarm.sleep(end, at_least_until=0)
        assert time.monotonic() >= end


async def test_a_ring_ends_it_but_not_before_its_least():
    alarm, least = Alarm(), time.monotonic() + 0.02
    asyncio.get_running_loop().call_soon(alarm.ring)
    assert await alarm.sleep(least + NEVER, at_least_until=least)
    assert time.monotonic() >= least


async def test_a_ring_never_makes_it_longer():
    alarm, end = Alarm(), time.monotonic() + 0.02
    alarm.ring()
    assert not await alarm.sleep(end, at_least_until=end + NEVER)


async def test_a_ring_that_was_reset_is_forgotten():
    alarm = Alarm()
    alarm.ring()
    alarm.reset()
    assert not await alarm.sleep(time.monotonic() + 0.02, at_least_until=0)
