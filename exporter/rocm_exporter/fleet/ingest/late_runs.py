"""Takes back what a catch-up has booked, when a run that its store had forgotten comes after all.

That happens when a clone or another backup still has the run.
"""

from rocm_exporter.fleet.database.transaction import Transaction
from rocm_exporter.fleet.ingest.lineage import SAME_TIME_SECONDS, Lineage
from rocm_exporter.fleet.ingest.runs import KnownRun
from rocm_exporter.fleet.ingest.usage import count_only_from
from rocm_exporter.store.runs import RunKind

_LATER_CATCH_UPS = f"""SELECT id, start_time, resumed_from, counts_from FROM runs
    WHERE node = :node AND kind = '{RunKind.CATCH_UP}' AND start_time > :start
    ORDER BY start_time"""


async def make_way_for(transaction: Transaction, run: KnownRun) -> None:
    """Call it when more of the run has come."""
    if run.sent.record.kind is RunKind.CATCH_UP:
        return
    later = await transaction.fetch(_LATER_CATCH_UPS, node=run.node, start=run.sent.record.start)
    if not later or run.booked_until <= later[0]["resumed_from"] + SAME_TIME_SECONDS:
        return
    lineage = await Lineage.of(transaction, run.node)
    in_line = lineage.starts_in_line_with(run.sent.record, run.booked_until)
    later = [each for each in later if each["start_time"] not in in_line]
    for number, _, _, counts_from in later:
        time = min(run.booked_until, later[0]["start_time"])
        if (counts_from or 0) < time:
            await transaction.execute(
                "UPDATE runs SET counts_from = :time WHERE id = :run", time=time, run=number
            )
            await count_only_from(transaction, number, time)
