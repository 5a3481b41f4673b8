"""Keeps each hour's sums over all nodes, so that a large fleet's bill reads few rows in any zone.

A batch only notes which hours it has changed, so no two nodes wait for one row. Until such an hour
is summed again, reports read its own rows.
"""

import asyncio
import logging

from rocm_exporter.fleet.bills.unknown_time import booked_in_hour
from rocm_exporter.fleet.database.transaction import FleetDatabase, FleetDatabaseError, Transaction
from rocm_exporter.fleet.database.views import IDLE, TEAM_COLUMNS
from rocm_exporter.store.usage_rows import SUM_COLUMNS
from rocm_exporter.usage.hours import HOUR

log = logging.getLogger(__name__)

EVERY_SECONDS = 60

_TEAM = ", ".join(TEAM_COLUMNS)
_SUM_TEAMS = f"""INSERT INTO team_hours (hour, {_TEAM}, peak_bytes, idle, {", ".join(SUM_COLUMNS)})
    SELECT hour, {_TEAM}, max(peak_bytes), sum({IDLE}),
        {", ".join(f"sum({name})" for name in SUM_COLUMNS)}
    FROM usage_hours JOIN usage_groups ON usage_groups.id = usage_group
    WHERE hour = :hour GROUP BY hour, {_TEAM}"""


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
            await _sum_hour(transaction, hour)


async def _sum_hour(transaction: Transaction, hour: int) -> None:
    """The notes go first, so a batch that commits meanwhile leaves its own for the next time."""
    await transaction.execute("SELECT version FROM fleet_format FOR UPDATE")  # one service at once
    if not await transaction.fetch("SELECT 1 FROM changed_hours WHERE hour = :h LIMIT 1", h=hour):
        return
    for table in ("changed_hours", "team_hours", "summed_hours"):
        await transaction.execute(f"DELETE FROM {table} WHERE hour = :hour", hour=hour)
    await transaction.execute(_SUM_TEAMS, hour=hour)
    booked = await booked_in_hour(transaction, hour, hour * HOUR, (hour + 1) * HOUR)
    await transaction.execute(
        "INSERT INTO summed_hours VALUES (:hour, :booked)", hour=hour, booked=booked
    )
