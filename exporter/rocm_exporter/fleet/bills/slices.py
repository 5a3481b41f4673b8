"""Divides a period into slices, each to be read from the smallest table that can answer."""

import enum
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rocm_exporter.fleet.database.transaction import Transaction
from rocm_exporter.fleet.ingest.usage import DAY_HOURS
from rocm_exporter.reports.days import Calendar
from rocm_exporter.reports.query import UsageQuery
from rocm_exporter.usage.hours import HOUR

_TEAM_KEYS = {"cluster", "model", "namespace", "account", "project", "label", "day"}
_GROUP_KEYS = _TEAM_KEYS | {"user", "workload", "workload_kind", "node"}
_HOURS = """SELECT hour, booked FROM summed_hours WHERE hour BETWEEN :first AND :last"""
_CHANGED = "SELECT DISTINCT hour, NULL FROM changed_hours WHERE hour BETWEEN :first AND :last"

# Those of a period that have rows, each with its booked GPU-seconds, or None if it is not summed.
StoredHours = Mapping[int, float | None]


class UsageTable(enum.StrEnum):
    TEAM_DAYS = "team_days"
    TEAM_HOURS = "team_hours"
    DAYS = "usage_days"
    HOURS = "usage_hours"

    @property
    def is_by_team(self) -> bool:
        return self in (UsageTable.TEAM_DAYS, UsageTable.TEAM_HOURS)

    @property
    def is_by_day(self) -> bool:
        return self in (UsageTable.TEAM_DAYS, UsageTable.DAYS)


class PeriodSlice(NamedTuple):
    table: UsageTable
    hours: list[int]
    date: str  # in the report's zone, if its days matter
    cut: tuple[float, float] | None = None  # the part of its one hour that counts, unless all does


async def stored_hours(transaction: Transaction, since: float, until: float) -> StoredHours:
    ends = {"first": int(since // HOUR), "last": int(-(-until // HOUR)) - 1}
    found = [*await transaction.fetch(_HOURS, **ends), *await transaction.fetch(_CHANGED, **ends)]
    return dict(sorted(dict(map(tuple, found)).items()))


def needs_tenants(query: UsageQuery) -> bool:
    return bool(query.subject or any(query.selection) or not _kinds(query) <= _GROUP_KEYS)


def slices_of(query: UsageQuery, hours: StoredHours) -> Iterator[PeriodSlice]:
    for date, parts in itertools.groupby(_parts(query, hours), lambda part: part[0]):
        whole = []
        for _, hour, since, until in parts:
            if until - since < HOUR:
                yield PeriodSlice(UsageTable.HOURS, [hour], date, (since, until))
            else:
                whole.append(hour)
        yield from _of_whole_hours(query, whole, hours, date)


def _kinds(query: UsageQuery) -> set[str]:
    return {key.partition(":")[0] for key in (*query.keys, *query.where)}


def _parts(query: UsageQuery, hours: StoredHours) -> Iterator[tuple[str, int, float, float]]:
    """Each hour's time within the period, with its date. Midnight may divide one in two."""
    calendar, is_by_day = Calendar(query.utc_offsets), "day" in _kinds(query)
    for hour in hours:
        since, end = max(query.since, hour * HOUR), min(query.until, (hour + 1) * HOUR)
        while since < end:
            date, until = calendar.day_at(since) if is_by_day else ("", end)
            if date in query.where.get("day", [date]):
                yield date, hour, since, min(until, end)
            since = until


def _of_whole_hours(
    query: UsageQuery, whole: list[int], stored: StoredHours, date: str
) -> Iterator[PeriodSlice]:
    """A slice has at most a day of hourly rows, since SQLite groups them in memory."""
    has_groups = not needs_tenants(query)
    has_teams = has_groups and _kinds(query) <= _TEAM_KEYS
    summed: dict[UsageTable, list[int]] = defaultdict(list)
    for day, own in itertools.groupby(whole, lambda hour: hour // DAY_HOURS):
        hours, of_day = list(own), range(day * DAY_HOURS, (day + 1) * DAY_HOURS)
        unsummed = [hour for hour in hours if not has_teams or stored[hour] is None]
        is_inside = query.since <= of_day.start * HOUR and of_day.stop * HOUR <= query.until
        is_whole = is_inside and len(hours) == sum(hour in stored for hour in of_day)
        if has_groups and is_whole:
            summed[UsageTable.DAYS if unsummed else UsageTable.TEAM_DAYS] += hours
            continue
        summed[UsageTable.TEAM_HOURS] += [hour for hour in hours if hour not in unsummed]
        if unsummed:
            yield PeriodSlice(UsageTable.HOURS, unsummed, date)
    yield from (PeriodSlice(table, hours, date) for table, hours in summed.items() if hours)
