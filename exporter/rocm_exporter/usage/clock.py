"""Dates what is booked. Durations are monotonic, so the node's clock only says in which hour.

When that clock is set back, following it would book the same hours twice. So this one goes on
from where it was, and lets the node's clock catch up.
"""

import msgspec

EARLIEST_TIME = 1_577_836_800  # 2020; a clock that is before it has not been set
LONGEST_LEAD_SECONDS = 26 * 3600  # more than a wrong time zone explains; then the node's clock wins
CATCH_UP_RATE = 0.001  # while a GPU is held; while none is, this clock waits
LEAP_SECONDS = 60
TRIAL_SECONDS = 900  # a leap that is undone this soon was a mistake, as before NTP at a boot


class ClockState(msgspec.Struct, kw_only=True):
    """Of one boot. It is part of the checkpoint."""

    to_wall: float | None = None  # added to a monotonic time, it gives Unix time
    set_at: float = 0.0
    leapt_at: float = 0.0
    before_leap: float = 0.0  # what `to_wall` was


def follow_clock(state: ClockState, now: float, wall: float, idle_seconds: float) -> float:
    """Returns `to_wall`. In the last `idle_seconds` that were booked, no GPU was held."""
    by_node, to_wall = wall - now, state.to_wall
    if to_wall is None or by_node > to_wall + LEAP_SECONDS:
        state.leapt_at, state.before_leap = now, to_wall or 0.0
    lead = 0.0 if to_wall is None else to_wall - by_node
    if to_wall is None or lead <= 0 or (lead > LONGEST_LEAD_SECONDS and wall > EARLIEST_TIME):
        to_wall = by_node
    elif wall > EARLIEST_TIME:
        if now - state.leapt_at < min(TRIAL_SECONDS, lead):
            to_wall = min(to_wall, state.before_leap)
        to_wall = max(by_node, to_wall - idle_seconds - CATCH_UP_RATE * (now - state.set_at))
    state.to_wall, state.set_at = to_wall, now
    return to_wall


def clock_after(last_time: float, now: float) -> ClockState:
    """Of a boot that follows one which was booked until `last_time`."""
    return ClockState(to_wall=last_time, set_at=now, leapt_at=now, before_leap=last_time)
