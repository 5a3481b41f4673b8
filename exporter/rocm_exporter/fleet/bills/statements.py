"""The SQL that sums one slice of a period by a query's keys.

It first sums by the rows' own numbers, and looks up names only for those sums. The keys'
expressions are those of a node's store.
"""

from collections.abc import Iterator
from typing import Any

from rocm_exporter._helpers.text import clean
from rocm_exporter.fleet.bills.slices import PeriodSlice, UsageTable, needs_tenants
from rocm_exporter.fleet.database.views import IDLE, TEAM_COLUMNS
from rocm_exporter.fleet.ingest.usage import DAY_HOURS
from rocm_exporter.reports.keys import NONE, sql_of
from rocm_exporter.reports.query import UsageQuery
from rocm_exporter.reports.sums import JOULES_PER_KWH, job_columns
from rocm_exporter.usage.conditions import CONDITIONS, MAXIMA
from rocm_exporter.usage.hours import HOUR

START, END = (f"(CAST(hour AS bigint) * {HOUR} + {edge})" for edge in ("first", "last"))
# The part of a row's time that lies between :since and :until.
PART = f"""CASE WHEN {START} >= :since AND {END} < :until THEN 1.0 WHEN last <= first THEN 0.0
    ELSE greatest(0, least({END}, :until) - greatest({START}, :since)) / (last - first) END"""
# The tests for '' let both databases use their partial indexes.
_OF_JOB = """((job != '' AND job = :job) OR (array_job != '' AND array_job = :array
    AND :job IN (array_job, array_job || '_' || array_task)))"""
_OF_WORKLOAD = "(workload != '' AND namespace = :namespace AND workload = :workload)"
SELECTED_NAMES = ("container_id", "container", "pod", "namespace")

# In the order of FIGURES, each with what it is divided by.
_UNITS = {
    **dict.fromkeys(("held", "watched", "idle", "busy"), HOUR),
    "joules": JOULES_PER_KWH,
    "peak_bytes": 1,
    "estimated_busy": HOUR,
    "estimated_joules": JOULES_PER_KWH,
    "unavailable": HOUR,
}
_MAXIMA = ("peak_bytes", *MAXIMA)
_OWN_KEYS = {"model": f"coalesce(nullif(usage.model, ''), '{NONE}')", "node": "''", "day": "''"}
_FILTERED_LATER = ("model", "gpu", "node", "day")


def subject_filter(query: UsageQuery) -> tuple[str, dict[str, str]]:
    """A condition on `tenants`, and its parameters."""
    if query.job:
        job = clean(query.job)
        return _OF_JOB, {"job": job, "array": job.partition("_")[0]}
    namespace, _, name = clean(query.workload).partition("/")
    return _OF_WORKLOAD, {"namespace": namespace, "workload": name}


class SumStatements:
    """A row has `columns`, its start, end and cut, `FIGURES`, and for a subject `CONDITIONS`."""

    def __init__(self, query: UsageQuery) -> None:
        self._query, keys = query, {*query.keys, *query.where}
        self._has_tenants = needs_tenants(query)
        self._has_gpus = bool("gpu" in keys or query.subject)
        self._has_nodes = self._has_gpus or "node" in query.keys or bool(job_columns(query))
        self._figures = [*_UNITS, *(CONDITIONS if query.subject else ())]
        self.columns = [
            "tenant = 0",
            "usage.node" if self._has_nodes else "0",
            "gpu" if self._has_gpus else "''",
            _OWN_KEYS["model"] if "model" in keys or query.subject else "''",
            *(f"coalesce({name}, '')" for name in SELECTED_NAMES if any(query.selection)),
            *(_OWN_KEYS.get(key) or sql_of(key) for key in query.keys),
            *job_columns(query),
        ]

    def of(self, part: PeriodSlice, runs: list[int] | None) -> tuple[str, dict[str, Any]]:
        """With its parameters. `runs` narrows it to those."""
        values: dict[str, Any] = {"hours": part.hours, "runs": runs}
        values["days"] = sorted({hour // DAY_HOURS for hour in part.hours})
        values["since"], values["until"] = part.cut or (0, 0)
        conditions = ["day IN (:days)" if part.table.is_by_day else "hour IN (:hours)"]
        if runs is not None:
            conditions.append("run IN (:runs)")
        if self._query.subject:
            condition, names = subject_filter(self._query)
            conditions.append(f"tenant IN (SELECT id FROM tenants WHERE {condition})")
            values |= names
        if part.cut:
            conditions.append(f"{PART} > 0")
        filters = ["1 = 1"]
        for index, (key, wanted) in enumerate(self._query.where.items()):
            if key not in _FILTERED_LATER:
                filters.append(f"{sql_of(key)} IN (:wanted{index})")
                values[f"wanted{index}"] = clean(wanted)
        sums = f"""SELECT {", ".join(self._numbers(part))}, {", ".join(self._sums(part))}
            FROM {part.table} WHERE {" AND ".join(conditions)}
            GROUP BY {", ".join(self._numbers(part))}"""
        totals = (
            f"CAST(max({name}) AS bigint)"
            if name in _MAXIMA
            else f"sum({name}) / {_UNITS.get(name, 1)}"
            for name in self._figures
        )
        places = ", ".join(str(place + 1) for place in range(len(self.columns)))
        sql = f"""SELECT {", ".join(self.columns)},
                min(start), max(finish), sum(cut) / {HOUR}, {", ".join(totals)}
            FROM {self._named(part, sums)} WHERE {" AND ".join(filters)} GROUP BY {places}"""
        return sql, values

    def _numbers(self, part: PeriodSlice) -> list[str]:
        if part.table.is_by_team:
            return list(TEAM_COLUMNS)
        needed = {"run": self._has_nodes, "gpu": self._has_gpus, "tenant": self._has_tenants}
        return ["usage_group", *(name for name, is_needed in needed.items() if is_needed)]

    def _sums(self, part: PeriodSlice) -> Iterator[str]:
        zero = "CAST(0 AS double precision)"
        start, end, cut, share = START, END, zero, ""
        if part.cut:
            start, end = f"greatest({START}, :since)", f"least({END}, :until)"
            share = f" * {PART}"
            cut = f"sum(CASE WHEN {PART} < 1 THEN held{share} ELSE 0 END)"
        if job_columns(self._query):
            yield f"min({start}) AS start, max({end}) AS finish, {cut} AS cut"
        else:
            yield f"{zero} AS start, {zero} AS finish, {cut} AS cut"
        for name in self._figures:
            value = IDLE if name == "idle" and part.table is UsageTable.HOURS else name
            yield f"max({name}) AS {name}" if name in _MAXIMA else f"sum({value}{share}) AS {name}"

    def _named(self, part: PeriodSlice, sums: str) -> str:
        """The table `usage`, and `tenants` if it is needed."""
        tenant = "CASE WHEN is_unattributed THEN 0 ELSE 1 END AS tenant"
        if part.table.is_by_team:
            return f"(SELECT *, {tenant} FROM ({sums}) AS sums) AS usage"
        names = "names.cluster, names.model" if self._has_tenants else f"names.*, {tenant}"
        tables = f"({sums}) AS sums JOIN usage_groups AS names ON names.id = usage_group"
        if self._has_nodes:
            names, tables = f"{names}, runs.node", f"{tables} JOIN runs ON runs.id = run"
        tenants = " LEFT JOIN tenants ON tenants.id = tenant" if self._has_tenants else ""
        return f"(SELECT sums.*, {names} FROM {tables}) AS usage{tenants}"
