"""Who holds a GPU and leaves it idle, and who has lately let go of theirs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from rocm_exporter.model import Container, Frozen, Hold, Process, Snapshot, Usage
from rocm_exporter.tenants.holders import key_of
from rocm_exporter.views.figures import ago, date, duration, is_resting, now_of, percent
from rocm_exporter.views.names import display_name, place_name
from rocm_exporter.views.occupants import NAMED_PROCESSES
from rocm_exporter.views.schedulable import Unit, units_of

IDLE_RATIO = 0.01  # as in the alert AMDGPUHeldButIdle
# These two keep a job that is starting, or between two steps, from being called idle.
SHORTEST_SECONDS = 60
MOSTLY_IDLE_RATIO = 0.3


class HoldView(Frozen, frozen=True, kw_only=True):
    key: str
    name: str
    places: Mapping[str, str]  # by name, the address of its GPU if that has a card
    detail: str
    processes: Mapping[int, str]  # names by PID, of the first few
    more_processes: int


def held_and_idle(snapshot: Snapshot) -> list[HoldView]:
    idle = {_place(unit) for unit in units_of(snapshot) if _is_idle(unit)}
    uses = {(c.id, use.gpu, use.partition): use for c in snapshot.containers for use in c.usage}
    watched = {gpu.address for gpu in snapshot.gpus if gpu.processes_known}
    processes = defaultdict(list)
    for process in sorted(snapshot.processes, key=lambda process: process.pid):
        processes[process.container_id, process.gpu, process.partition].append(process)
    now, holdings = now_of(snapshot), []
    for hold in snapshot.holds:
        place = hold.gpu, hold.partition
        if hold.has_ended or place not in idle or now - _since(hold) < SHORTEST_SECONDS:
            continue
        use, own = uses.get((hold.holder.id, *place)), processes[hold.holder.id, *place]
        # Its counters outlive its processes. A reduced snapshot shows those only by their memory.
        has_process = bool(own or (use and use.memory_used_bytes is not None))
        if hold.gpu not in watched and not (snapshot.reduced and has_process):
            continue
        if words := _idleness(use, now) if has_process else "no process on it":
            key = f"{key_of(hold.holder)} {place}"
            holdings.append(_holding(snapshot, [hold], words, own, key=key))
    return sorted(holdings, key=lambda holding: (list(holding.places), holding.key))


def ended(snapshot: Snapshot) -> list[HoldView]:
    """A snapshot keeps a holding for five minutes after its end."""
    by_name = defaultdict(list)  # since a pod's holding goes on under its id once it has started
    for hold in snapshot.holds:
        by_name[display_name(hold.holder)].append(hold)
    running = {container.id for container in snapshot.containers if container.running}
    return [
        _holding(snapshot, holds, "", [], key=name)
        for name, holds in sorted(by_name.items())
        if all(hold.has_ended and hold.holder.id not in running for hold in holds)
    ]


def _place(unit: Unit) -> tuple[str, int | None]:
    return unit.gpu.address, unit.partition.index if unit.partition else None


def _is_idle(unit: Unit) -> bool:
    gpu, load = unit.gpu, unit.load.utilization_ratio
    if not gpu.up:
        return False
    return gpu.asleep or is_resting(gpu) or (load is not None and load < IDLE_RATIO)


def _idleness(use: Usage | None, now: float) -> str:
    """Empty unless the holder is known to have done little."""
    if not use or use.busy_seconds is None or use.start_time is None:
        return ""
    seconds = now - use.start_time
    if seconds < SHORTEST_SECONDS or use.busy_seconds >= MOSTLY_IDLE_RATIO * seconds:
        return ""
    # It may have shared the GPU earlier, and then its busy time is an estimate.
    mark = "~" if use.busy_seconds else ""
    return f"busy for {mark}{percent(use.busy_seconds / seconds)} of the last {duration(seconds)}"


def _holding(
    snapshot: Snapshot, holds: Sequence[Hold], words: str, processes: Sequence[Process], *, key: str
) -> HoldView:
    in_order = sorted(holds, key=lambda hold: (hold.gpu, hold.partition or 0))
    listed = {gpu.address for gpu in snapshot.gpus}
    places = {
        place_name(snapshot, hold.gpu, hold.partition): hold.gpu if hold.gpu in listed else ""
        for hold in in_order
    }
    held = _how_long(snapshot, holds)
    return HoldView(
        key=key,
        name=_with_user(holds[0].holder),
        places=places,
        detail=f"{held}; {words}" if words else held,
        processes={process.pid: process.name for process in processes[:NAMED_PROCESSES]},
        more_processes=len(processes[NAMED_PROCESSES:]),
    )


def _since(hold: Hold) -> float:
    return hold.held_since or hold.start_time


def _how_long(snapshot: Snapshot, holds: Sequence[Hold]) -> str:
    """The time that passed, and not `held_seconds`, which is the holder's part of the bill."""
    if any(hold.has_ended and hold.end_time is None for hold in holds):
        return "ended"  # an older exporter does not say when
    now, seconds, end = now_of(snapshot), 0.0, 0.0
    for since, until in sorted((_since(hold), hold.end_time or now) for hold in holds):
        seconds, end = seconds + max(until - max(since, end), 0), max(end, until)
    watched_since = (snapshot.exporter.start_time or now) + snapshot.interval_seconds
    may_be_older = min(map(_since, holds)) <= watched_since
    held = f"held for {'at least ' if may_be_older else ''}{duration(seconds)}"
    return f"{held}, until {date(end)} ({ago(now - end)})" if holds[0].has_ended else held


def _with_user(holder: Container) -> str:
    name = display_name(holder)
    return f"{name} of {holder.slurm_user}" if holder.slurm_user else name
