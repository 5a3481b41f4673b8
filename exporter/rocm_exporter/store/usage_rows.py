"""A row of use as the store and the fleet's database have it. Its columns are listed only here."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import astuple

from rocm_exporter.usage.conditions import CONDITIONS, MAXIMA, conditions_of
from rocm_exporter.usage.hours import HOUR, HourRow, UsageSums

SUM_COLUMNS = UsageSums._fields
FIGURE_COLUMNS = ("peak_bytes", "first", "last", *SUM_COLUMNS, *CONDITIONS)
COLUMNS = ", ".join(("gpu", "model", "cluster", *FIGURE_COLUMNS))  # after the hour and the tenant
MARKS = ", ".join("?" * (3 + len(FIGURE_COLUMNS)))
ROUNDING = 1e-6  # what may be left of a sum that was booked and taken back

# A condition is NULL only if it is in both.
_COMBINED = {n: f"max({n}, excluded.{n})" for n in MAXIMA}
_WITH_CONDITIONS = ", ".join(
    f"{n} = coalesce({_COMBINED.get(n, f'{n} + excluded.{n}')}, {n}, excluded.{n})"
    for n in CONDITIONS
)
ADDED_UP = f"""
    revision = excluded.revision,
    model = coalesce(nullif(excluded.model, ''), model),
    cluster = coalesce(nullif(excluded.cluster, ''), cluster),
    peak_bytes = max(peak_bytes, excluded.peak_bytes),
    first = min(first, excluded.first),
    last = max(last, excluded.last),
    {", ".join(f"{name} = {name} + excluded.{name}" for name in SUM_COLUMNS)},
    {_WITH_CONDITIONS}"""


class StoredUse(NamedTuple):
    hour: int
    tenant: int  # 0 is nobody
    gpu: str
    model: str
    cluster: str
    row: HourRow

    @classmethod
    def of(cls, values: Sequence[Any]) -> "StoredUse":
        """From the hour, the tenant and `COLUMNS`."""
        hour, tenant, gpu, model, cluster, peak, first, last, *rest = values
        use = UsageSums._make(value or 0.0 for value in rest[: len(SUM_COLUMNS)])
        conditions = conditions_of(rest[len(SUM_COLUMNS) :])
        row = HourRow(use, peak or 0, first or 0.0, last or 0.0, conditions)
        return cls(hour, tenant, gpu, model or "", cluster or "", row)

    @property
    def figures(self) -> tuple[float | None, ...]:
        """In the order of `FIGURE_COLUMNS`."""
        row = self.row
        return row.peak_bytes, row.first, row.last, *row.use, *astuple(row.conditions)

    @property
    def values(self) -> tuple[Any, ...]:
        """What `of` takes."""
        return *self[:5], *self.figures

    @property
    def is_empty(self) -> bool:
        return not self.row.peak_bytes and all(abs(value) < ROUNDING for value in self.row.use)

    def times(self, part: float) -> "StoredUse":
        use = UsageSums._make(value * part for value in self.row.use)
        return self._with(use=use, conditions=self.row.conditions.times(part))

    def divided_at(self, time: float) -> tuple["StoredUse | None", "StoredUse | None"]:
        """What lies before that Unix time, and what after. Its use is taken to be even."""
        at, first, last = time - self.hour * HOUR, self.row.first, self.row.last
        if at >= last or at <= first:
            return (self, None) if at >= last else (None, self)
        part = (at - first) / (last - first)
        return self.times(part)._with(last=at), self.times(1 - part)._with(first=at)

    def _with(self, **fields: Any) -> "StoredUse":
        return self._replace(row=self.row._replace(**fields))
