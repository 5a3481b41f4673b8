"""Keeps each hour's and day's sums over all nodes, so that a bill reads few rows in any zone.

A batch only notes which hours it has changed, so no two nodes wait for one row. Until such an hour
is summed again, reports read its own rows.
"""

import asyncio
import logging

from rocm_exporter.fleet.bills.unknown_time import booked_in_hour
from rocm_exporter.fleet.database.transaction import FleetDatabase, FleetDatabaseError, Transaction
from rocm_exporter.fleet.database.views import IDLE, TEAM_COLUMNS
from rocm_exporter.fleet.ingest.usage import DAY_HOURS
from rocm_exporter.store.usage_rows import SUM_COLUMNS
from rocm_exporter.usage.hours import HOUR

log = logging.getLogger(__name__)

EVERY_SECONDS = 60

_TEAM = ", ".join(TEAM_COLUMNS)
_COLUMNS = f"{_TEAM}, idle, peak_bytes, {', '.join(SUM_COLUMNS)}"
_SUMS = "max(peak_bytes) AS peak_bytes, " + ", ".join(f"sum({n}) AS {n}" for n in SUM_COLUMNS)
_SUM_HOUR = f"""INSERT INTO team_hours (hour, {_COLUMNS})
    SELECT CAST(:hour AS integer), {_TEAM}, sum(idle), {_SUMS} FROM usage_groups JOIN (
        SELECT usage_group, sum({IDLE}) AS idle, {_SUMS}
        FROM usage_hours WHERE hour = :hour GROUP BY usage_group
    ) AS sums ON usage_groups.id = usage_group GROUP BY {_TEAM}"""
_SUM_DAY = f"""INSERT INTO team_days (day, {_COLUMNS})
    SELECT CAST(:day AS integer), {_TEAM}, sum(idle), {_SUMS} FROM team_hours
    WHERE hour BETWEEN :day * {DAY_HOURS} AND (:day + 1) * {DAY_HOURS} - 1 GROUP BY {_TEAM}"""


async def keep_summing(database: FleetDatabase) -> None:
    while True:
        await asyncio.sleep(EVERY_SECONDS)
        try:
            await sum_changed_hours(database)
        except FleetDatabaseError as error:
            log.warning("reports are slower until the latest hours can be summed: %s", error)


async def sum_changed_hours(database: FleetDatabase) -> None:
    """The latest first, each in a transaction of its own."""
    async with database.writing() as transaction:
        hours = await transaction.fetch("SELECT DISTINCT hour FROM changed_hours ORDER BY 1 DESC")
    for (hour,) in hours:
        async with database.writing() as transaction:
            await transaction.prepare_for_sums()
            await _sum_hour(transaction, hour)


async def _sum_hour(transaction: Transaction, hour: int) -> None:
    """The notes go first, so a batch that commits meanwhile leaves its own for the next time."""
    await transaction.execute("SELECT version FROM fleet_format FOR UPDATE")  # one service at once
    if not await transaction.fetch("SELECT 1 FROM changed_hours WHERE hour = :h LIMIT 1", h=hour):
        return
    for table in ("changed_hours", "team_hours", "summed_hours"):
        await transaction.execute(f"DELETE FROM {table} WHERE hour = :hour", hour=hour)
    await transaction.execute(_SUM_HOUR, hour=hour)
    await transaction.execute("DELETE FROM team_days WHERE day = :day", day=hour // DAY_HOURS)
    await transaction.execute(_SUM_DAY, day=hour // DAY_HOURS)
    booked = await booked_in_hour(transaction, hour, hour * HOUR, (hour + 1) * HOUR)
    await transaction.execute(
        "INSERT INTO summed_hours VALUES (:hour, :booked)", hour=hour, booked=booked
    )
