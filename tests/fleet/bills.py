"""The sums that a bill is made of, by the service's tables and by a node's."""

import pytest

from rocm_exporter.store.database import FILE_NAME, reading
from rocm_exporter.store.usage_rows import SUM_COLUMNS


def billed(fleet, figure="held", by="container_id"):
    """By a column of `tenants`. It also checks that the daily sums are those of the hours."""
    sums = ", ".join(f"sum({name})" for name in SUM_COLUMNS)
    hourly, daily = (
        fleet.query(f"SELECT {day}, run, usage_group, {sums} FROM {table} GROUP BY 1, 2, 3")
        for day, table in (("hour / 24", "usage_hours"), ("day", "usage_days"))
    )
    assert sorted(daily) == [pytest.approx(row, abs=1e-6, rel=1e-12) for row in sorted(hourly)]
    rows = "usage_hours JOIN tenants ON tenants.id = tenant"
    found = fleet.query(f'SELECT "{by}", sum({figure}) FROM {rows} GROUP BY 1')
    return {name: total for name, total in found if abs(total) > 1e-6}


def stored(node, figure="held", by="container_id"):
    with reading(node.folder / FILE_NAME) as database:
        sql = (
            f"SELECT {by}, sum({figure}) FROM usage JOIN tenants ON tenants.id = tenant GROUP BY 1"
        )
        return {name: total for name, total in database.execute(sql) if abs(total) > 1e-6}


def by_group(fleet, key):
    """The held seconds, from the daily sums alone."""
    rows = "usage_days JOIN usage_groups ON usage_groups.id = usage_group"
    found = fleet.query(f'SELECT "{key}", sum(held) FROM {rows} GROUP BY 1')
    return {name: total for name, total in found if abs(total) > 1e-6}
