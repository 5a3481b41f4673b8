"""What the store has lost: recording it, and saying which bills it touches."""

import sqlite3
import time
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rocm_exporter.history.report import HistoryError, Loss
from rocm_exporter.slurm.job_files import DroppedJobs, read_dropped
from rocm_exporter.slurm.job_reader import JobReader
from rocm_exporter.store.database import FILE_NAME, reading
from rocm_exporter.store.replacing import changing
from rocm_exporter.store.unwritten import HourRange, marked_hours
from rocm_exporter.usage.hours import HOUR

NAMED_PERIODS = 3
UNREADABLE_JOB = "job-record-"  # with the record's key, the id of its loss
DAMAGE = "damage-"  # these two begin the id of a repair's loss
UNSENT_DAMAGE = "damage-unsent-"  # the store has usage that it can no longer send

Period = tuple[float, float]


def record(database: sqlite3.Connection, loss: Loss) -> None:
    database.execute(
        "REPLACE INTO losses VALUES (?, ?, ?)",
        (loss.id, loss.seen_time, msgspec.json.encode(replace(loss, seen_time=None)).decode()),
    )


def load(database: sqlite3.Connection, folder: Path) -> list[Loss]:
    """Oldest first, with the one that Slurm's hooks have noted and no exporter has taken up."""
    losses = {}
    for seen_time, body in database.execute("SELECT seen_time, body FROM losses"):
        loss = replace(msgspec.json.decode(body, type=Loss), seen_time=seen_time)
        losses[loss.id] = loss
    if dropped := read_dropped(folder):
        losses[dropped.id] = of_dropped_jobs(dropped)
    return sorted(losses.values(), key=lambda loss: loss.time)


def unseen(database: sqlite3.Connection, folder: Path) -> list[Loss]:
    return [loss for loss in load(database, folder) if loss.seen_time is None]


def missing_from(database: sqlite3.Connection, folder: Path, period: Period) -> list[str]:
    """In words. A bill is known to lack these for good, and may lack the rest until it is seen."""
    hours = marked_hours(folder)  # first, since the mark goes once its loss is recorded
    known = *load(database, folder), *([of_unwritten(hours)] if hours else ())
    return [loss.message for loss in known if touches(loss, period)]


def touches(loss: Loss, period: Period) -> bool:
    return any(overlap(period, lost) for lost in loss.periods) or (
        loss.may_touch_any_period and loss.seen_time is None and period[0] < loss.time
    )


def acknowledge(folder: Path, now: float) -> list[Loss]:
    """Returns those that had not been seen. Raises HistoryError."""
    with reading(folder / FILE_NAME) as database:
        stored = {name for (name,) in database.execute("SELECT id FROM losses")}
        found = unseen(database, folder)
    if any(loss.id not in stored for loss in found):
        raise HistoryError("no exporter has taken up the dropped jobs yet; start it, and try again")
    if found:
        with changing(folder / FILE_NAME) as database:
            rows = [(now, loss.id) for loss in found]
            database.executemany("UPDATE losses SET seen_time = ? WHERE id = ?", rows)
    return found


def of_dropped_jobs(dropped: DroppedJobs) -> Loss:
    periods = ((dropped.since, dropped.until),)
    message = (
        f"{dropped.count} records of Slurm jobs {in_words(periods)} were dropped, "
        "since no exporter had collected them"
    )
    return Loss(id=dropped.id, time=dropped.time, message=message, periods=periods)


def of_unwritten(hours: HourRange) -> Loss:
    periods = periods_of([hours])
    message = f"usage {in_words(periods)} is missing, since the store could not be written"
    name = "unwritten-{}-{}".format(*hours)
    return Loss(id=name, time=time.time(), message=message, periods=periods)


def note_unreadable_jobs(database: sqlite3.Connection, jobs: JobReader) -> bool:
    """Returns whether that is news. A loss goes if its record is read after all."""
    rows = database.execute(f"SELECT id FROM losses WHERE id GLOB '{UNREADABLE_JOB}*'")
    noted, now = {name.removeprefix(UNREADABLE_JOB) for (name,) in rows}, time.time()
    mended = [key for key in noted if jobs.has_read(key)]
    new = {key: start for key, start in jobs.unreadable.items() if key not in noted}
    for key in mended:
        database.execute("DELETE FROM losses WHERE id = ?", (UNREADABLE_JOB + key,))
    for key, start in new.items():
        periods = ((start, max(now, start + 1)),)
        message = (
            f"the record of Slurm job {key.partition('-')[0]} cannot be read, "
            f"so its time {in_words(periods)} may not be billed"
        )
        record(database, Loss(id=UNREADABLE_JOB + key, time=now, message=message, periods=periods))
    return bool(mended or new)


def periods_of(hours: Iterable[tuple[int, int]]) -> tuple[Period, ...]:
    """From pairs of a first and a last hour. Those that meet become one."""
    periods: list[Period] = []
    for first, last in sorted(hours):
        since, until = float(first * HOUR), float((last + 1) * HOUR)
        if periods and since <= periods[-1][1]:
            since, before = periods.pop()
            until = max(until, before)
        periods.append((since, until))
    return tuple(periods)


def overlap(one: Period, other: Period) -> bool:
    return one[0] < other[1] and other[0] < one[1]


def in_words(periods: tuple[Period, ...]) -> str:
    if len(periods) > NAMED_PERIODS:
        return f"in {len(periods)} periods {in_words(((periods[0][0], periods[-1][1]),))}"
    return " and ".join(
        f"from {utc_minute(since)} to {utc_minute(until)} UTC" for since, until in periods
    )


def utc_minute(unix_time: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.gmtime(unix_time))
