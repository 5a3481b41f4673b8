"""Sums the stored hours into one page of rows, in memory that follows the page and not the period.

SQLite sorts all the rows that it groups, in memory. So it is given a few hours at a time.
"""

import functools
import heapq
import json
import math
import sqlite3
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from rocm_exporter._helpers.text import clean, escaped
from rocm_exporter.history.report import HistoryError
from rocm_exporter.reports.days import Calendar
from rocm_exporter.reports.keys import RECORD, WORKLOAD, is_model_among, sql_of
from rocm_exporter.reports.query import FIGURES, UsageQuery, UsageRow
from rocm_exporter.reports.sums import JOULES_PER_KWH, RowSums, job_columns
from rocm_exporter.store import queries
from rocm_exporter.store.runs import RunKind, load_runs
from rocm_exporter.tenants.selection import Selection
from rocm_exporter.usage.conditions import CONDITIONS, MAXIMA
from rocm_exporter.usage.hours import HOUR

SLICE_HOURS = 6
PAGE_SECONDS = 20  # after which a page by time ends, however few rows it has

# The part of a row's time that lies between :since and :until. It is 1 unless they cut the row.
PART = f"""CASE
    WHEN hour * {HOUR} + first >= :since AND hour * {HOUR} + last < :until THEN 1.0
    WHEN last <= first THEN 0.0
    ELSE max(0, min(hour * {HOUR} + last, :until) - max(hour * {HOUR} + first, :since))
        / (last - first) END"""
# In the order of FIGURES.
SUMS = f"""
    total(held * part) / {HOUR},
    total(watched * part) / {HOUR},
    total(max(0, watched - max(0, busy)) * part) / {HOUR},
    total(busy * part) / {HOUR},
    total(joules * part) / {JOULES_PER_KWH},
    coalesce(max(peak_bytes), 0),
    total(estimated_busy * part) / {HOUR},
    total(estimated_joules * part) / {JOULES_PER_KWH},
    total(unavailable * part) / {HOUR}"""
_SUMMED = """hour, gpu, first, last, held, watched, busy, joules, peak_bytes, estimated_busy,
    estimated_joules, unavailable"""
# What a report on one job has besides. Unlike `total`, `sum` gives NULL if no row has a value.
_OF_JOB = "group_concat(DISTINCT gpu), max(model), " + ", ".join(
    f"max({name})" if name in MAXIMA else f"sum({name} * part)" for name in CONDITIONS
)
_SUMMED_OF_JOB = f"{_SUMMED}, usage.model AS model, {', '.join(CONDITIONS)}"
# The tests for '' let SQLite use the partial indexes.
TENANTS_OF_JOB = """FROM tenants WHERE (job != '' AND job = :job) OR (array_job != ''
    AND array_job = substr(:job, 1, instr(:job || '_', '_') - 1)
    AND :job IN (array_job, array_job || '_' || array_task))"""
# The second pair of tables has held time that is not stored yet; see `job_queries.py`.
_STORED = "usage LEFT JOIN tenants ON tenants.id = tenant"
_UNBOOKED = "unbooked_usage AS usage JOIN unbooked_tenants AS tenants ON tenants.id = tenant"

_Group = tuple[str, ...]  # the keys' values as they are stored, and then those of `job_columns`


class UsagePage(NamedTuple):
    rows: list[UsageRow]
    next: str | None
    cut_gpu_hours: float
    gpus: dict[str, set[str]]  # of each job, by its number


class PageReader:
    """Owns the sums of one page. `limit` is its most rows; a page by time may pass it a little."""

    def __init__(
        self, database: sqlite3.Connection, query: UsageQuery, node: str, limit: int | None
    ) -> None:
        self._database, self._query, self._limit = database, query, limit or math.inf
        self._is_by_time = query.paging == "time" and not query.job  # a job is read by its index
        self._calendar = Calendar(query.utc_offsets)
        self._columns = [*map(sql_of, query.keys), *job_columns(query)]
        self._values: dict[str, Any] = {"node": node, "job": query.job, "day": ""}
        self._values["workload"] = query.workload
        self._sums: dict[_Group, RowSums] = {}
        self._gpus: dict[str, set[str]] = {}
        self._since = query.since
        self._after: _Group | None = None  # a page by key has the groups between these two
        self._last: _Group | None = None
        try:
            if query.after and self._is_by_time:
                self._since = max(query.since, int(query.after))
            elif query.after:
                self._after = tuple(bytes.fromhex(x).decode() for x in query.after.split("."))
        except ValueError:
            raise HistoryError("after: expected the `next` of a page of the same query") from None
        _add_functions(database, query)
        if "model" in (*query.keys, *query.where):
            _add_board_models(database)
        if RECORD in (*query.keys, *query.where):
            _add_live_runs(database)

    def read(self, unbooked: tuple[float, float] | None = None) -> UsagePage:
        """`unbooked` is the start and the end of what the tables of unbooked time have."""
        if unbooked:
            since, until = max(self._since, unbooked[0]), min(self._query.until, unbooked[1] + 1)
            for day in self._days(since, until):
                self._add(_UNBOOKED, "1", day)
        ends_at, following = time.monotonic() + PAGE_SECONDS, None
        for since, until in self._slices():
            is_slow = self._limit < math.inf and time.monotonic() > ends_at
            if self._is_by_time and self._sums and (is_slow or len(self._sums) >= self._limit):
                following = f"{int(since):012}"
                break
            self._add_stored(since, until)
        self._drop_later_groups()
        if self._last:  # hex keeps the order, and is safe wherever the cursor is shown
            following = ".".join(value.encode().hex() for value in self._last)
        rows = [self._row(group, self._sums[group]) for group in sorted(self._sums)]
        cut = max(0.0, sum(sums.cut for sums in self._sums.values()))
        return UsagePage(rows, following, cut, self._gpus)

    def _slices(self) -> Iterator[tuple[float, float]]:
        """Those parts of the period that have rows. They meet on the hour."""
        since, until = self._since, self._query.until
        if self._query.job:
            first, last = self._database.execute(
                f"SELECT min(first_hour), max(last_hour) + 1 {TENANTS_OF_JOB}", self._values
            ).fetchone()
            since, until = max(since, (first or 0) * HOUR), min(until, (last or 0) * HOUR)
        while since < until:
            (hour,) = self._database.execute(
                "SELECT min(hour) FROM usage WHERE hour >= ?", (int(since // HOUR),)
            ).fetchone()
            if hour is None or hour * HOUR >= until:
                return
            yield max(since, hour * HOUR), min(until, (hour + SLICE_HOURS) * HOUR)
            since = (hour + SLICE_HOURS) * HOUR

    def _days(self, since: float, until: float) -> Iterator[dict[str, Any]]:
        """The parameters for each day of that time, or for all of it if days do not matter."""
        by_day = "day" in (*self._query.keys, *self._query.where)
        while since < until:
            day = self._calendar.day_at(since)
            end = min(until, day.until) if by_day else until
            yield {"since": since, "until": end, "day": day.date}
            since = end

    def _add_stored(self, since: float, until: float) -> None:
        condition = "hour BETWEEN :first_hour AND :last_hour"
        if self._query.job:
            condition += f" AND tenant IN (SELECT id {TENANTS_OF_JOB})"
        for day in self._days(since, until):
            day["first_hour"] = int(day["since"] // HOUR)
            day["last_hour"] = math.ceil(day["until"] / HOUR) - 1
            self._add(_STORED, condition, day)

    def _add(self, tables: str, condition: str, day: dict[str, Any]) -> None:
        names = ", ".join(f"k{index}" for index in range(len(self._columns)))
        columns = ", ".join(f"{sql} AS k{index}" for index, sql in enumerate(self._columns))
        conditions = [condition, *_filters(self._query)]
        values = self._values | day
        for name, group, sign in (("lowest", self._after, ">="), ("highest", self._last, "<=")):
            if group:
                conditions.append(f"{self._columns[0]} {sign} :{name}")
                values[name] = group[0]
        of_job, summed = (_OF_JOB, _SUMMED_OF_JOB) if self._query.subject else ("''", _SUMMED)
        # The offset keeps the two SELECTs apart. As one, they copy an older file's every tenant.
        found = self._database.execute(
            f"""SELECT {names},
                min(max(hour * {HOUR} + first, :since)), max(min(hour * {HOUR} + last, :until)),
                total(CASE WHEN part < 1 THEN held * part END) / {HOUR}, {SUMS}, {of_job}
            FROM (
                SELECT {columns}, {PART} AS part, {summed}
                FROM {tables} WHERE {" AND ".join(conditions)} LIMIT -1 OFFSET 0)
            WHERE part > 0 GROUP BY {names}""",
            values,
        )
        count = len(self._columns)
        for row in found:
            group, (start, end, cut, *rest) = row[:count], row[count:]
            if (self._after and group <= self._after) or (self._last and group > self._last):
                continue
            if not (sums := self._sums.get(group)):
                sums = self._sums[group] = RowSums()
            sums.add(start, end, cut, rest[: len(FIGURES)])
            if self._query.subject:
                gpus, model, *met = rest[len(FIGURES) :]
                sums.add_conditions(model, met)
                self._gpus.setdefault(group[len(self._query.keys)], set()).update(gpus.split(","))
            if len(self._sums) > 1.5 * self._limit:
                self._drop_later_groups()

    def _drop_later_groups(self) -> None:
        if not self._is_by_time and len(self._sums) > self._limit:
            kept = heapq.nsmallest(int(self._limit), self._sums)
            self._sums, self._last = {group: self._sums[group] for group in kept}, kept[-1]

    def _row(self, group: _Group, sums: RowSums) -> UsageRow:
        sums.model = escaped(sums.model)
        return sums.row(self._query, tuple(map(escaped, group)))


def _filters(query: UsageQuery) -> Iterator[str]:
    if query.workload:
        yield f"{WORKLOAD} = :workload"
    if any(query.selection):
        names = (f"CAST({n} AS BLOB)" for n in ("container_id", "container", "pod", "namespace"))
        yield f"tenant != 0 AND picked({', '.join(names)})"
    for index, key in enumerate(query.where):
        yield f"wanted({index}, CAST({sql_of(key)} AS BLOB))"


def _add_functions(database: sqlite3.Connection, query: UsageQuery) -> None:
    """They compare names as they are shown. They take bytes, since sqlite3 cuts text at a NUL."""
    selection = Selection(*clean(query.selection))
    where = [(key, set(clean(values))) for key, values in query.where.items()]

    @functools.lru_cache(maxsize=4096)
    def shown(name: bytes | None) -> str:
        return escaped((name or b"").decode())

    @functools.lru_cache(maxsize=4096)
    def wanted(index: int, name: bytes | None) -> bool:
        key, values = where[index]
        return is_model_among(shown(name), values) if key == "model" else shown(name) in values

    @functools.lru_cache(maxsize=4096)
    def label_value(labels: str | None, key: str) -> str | None:
        """An SQLite as old as RHEL 8's may have no JSON functions."""
        return json.loads(labels).get(key) if labels else None

    database.create_function("label_value", 2, label_value)
    database.create_function("wanted", 2, wanted)
    database.create_function("picked", 4, lambda *names: selection.picks(*map(shown, names)))


def _add_board_models(database: sqlite3.Connection) -> None:
    """The model at each address, from the hour in which its board was first seen."""
    database.execute(
        "CREATE TEMP TABLE board_models "
        "(address TEXT, since_hour INTEGER, model TEXT, PRIMARY KEY (address, since_hour))"
    )
    addresses = set()
    for board in sorted(queries.load_boards(database), key=lambda board: board.first_seen):
        hour = int(board.first_seen // HOUR) if board.address in addresses else 0
        addresses.add(board.address)
        database.execute(
            "REPLACE INTO board_models VALUES (?, ?, ?)", (board.address, hour, board.info.model)
        )


def _add_live_runs(database: sqlite3.Connection) -> None:
    database.execute("CREATE TEMP TABLE live_runs (run INTEGER PRIMARY KEY, run_id TEXT)")
    live = [run for run in load_runs(database) if run.record.kind is RunKind.LIVE]
    database.executemany(
        "INSERT INTO live_runs VALUES (?, ?)", ((run.number, run.record.id[:16]) for run in live)
    )
