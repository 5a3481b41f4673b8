"""Which runs of a node knew of each other. Their times cannot tell, since a clock may be wrong."""

from typing import NamedTuple

from rocm_exporter.fleet.database.transaction import Transaction
from rocm_exporter.fleet.ingest.records import column_text
from rocm_exporter.store.runs import RunKind, RunRecord

SAME_TIME_SECONDS = 0.001


class _RunRow(NamedTuple):
    key: str
    parent: str
    kind: str
    start_time: float
    resumed_from: float
    booked_until: float


class Lineage:
    """It reads all of a node's runs, so ask only where their times suggest an overlap."""

    def __init__(self, runs: list[_RunRow]) -> None:
        self._runs = {run.key: run for run in runs}

    @classmethod
    async def of(cls, transaction: Transaction, node: int) -> "Lineage":
        sql = f"SELECT {', '.join(_RunRow._fields)} FROM runs WHERE node = :node ORDER BY id"
        return cls([_RunRow(*row) for row in await transaction.fetch(sql, node=node)])

    def forgotten_until(self, run: RunRecord) -> float:
        """The end of the latest earlier run of which its store lacked some, or else 0."""
        known = self._ancestors(run)
        forgotten = [
            (other.start_time, other.booked_until)
            for other in self._runs.values()
            if other.kind != RunKind.CATCH_UP
            and other.start_time < run.start
            and other.booked_until > known.get(other.key, 0) + SAME_TIME_SECONDS
        ]
        return max(forgotten, default=(0.0, 0.0))[1]

    def starts_in_line_with(self, run: RunRecord, booked_until: float) -> set[float]:
        """Of the runs that came before it in its store, and of those whose store had all of it."""
        key, heirs = column_text(run.id), set()
        for other in self._runs.values():  # a parent is added before its children
            has_all = other.parent == key and booked_until <= other.resumed_from + SAME_TIME_SECONDS
            if has_all or other.parent in heirs:
                heirs.add(other.key)
        return {self._runs[each].start_time for each in (*heirs, *self._ancestors(run))}

    def _ancestors(self, run: RunRecord) -> dict[str, float]:
        """By key, until when the run's store had each."""
        known: dict[str, float] = {}
        key, until = column_text(run.parent), run.resumed_from
        while key in self._runs and key not in known:
            known[key] = until
            key, until = self._runs[key].parent, self._runs[key].resumed_from
        return known
