"""How old each fact about a process may be.

Each sample:       which ROCm processes live, how many queues each has, their VRAM and evictions
                   where they work, occupancy, and the fdinfo of graphics and video clients.
DETAILS_SECONDS:   names and cgroups, a queue that took another's place, and new processes' open
                   files. Old processes' open files too, while a GPU may have an unknown client.
GTT_SECONDS:       the fdinfo of a ROCm process that has never drawn, which adds only its GTT.
BACKSTOP_SECONDS:  what is otherwise read only on a sign, which is a change in the memory that no
                   known process holds: VRAM on other GPUs, and old processes' open files.
"""

DETAILS_SECONDS = 10
GTT_SECONDS = 30
BACKSTOP_SECONDS = 60
_JITTER = 0.005  # of a period; a sample that comes so early must not put a read off to the next


def is_due(period: float, last: float, now: float) -> bool:
    return now - last >= period * (1 - _JITTER)
