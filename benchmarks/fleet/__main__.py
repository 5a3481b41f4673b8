"""The fleet service on PostgreSQL at its defaults. Give numbers of nodes, from 200, as arguments.

The service and `usage` are the real commands. The past is written in SQL: every row of the last two
days, and for the rest of the month copies of a day's sums, which is all that a bill reads of it.
"""

import asyncio
import contextlib
import datetime
import json
import os
import re
import resource
import sys
import tempfile
import time
import zoneinfo
from pathlib import Path

import aiohttp
import msgspec

from benchmarks.fleet import tenancy
from rocm_exporter.fleet.bills.team_hours import sum_changed_hours
from rocm_exporter.fleet.database.opening import opened
from rocm_exporter.fleet.ingest.usage import DAY_SUMS
from rocm_exporter.fleet.protocol import ROUTE, Receipt
from rocm_exporter.reports.query import UsageQuery
from rocm_exporter.settings import RemoteSettings
from rocm_exporter.sources.remote import RemoteExporter
from tests.support.postgres import Postgres
from tests.support.processes import COMMAND, Running, children, free_port
from tests.support.waiting import wait_for

MONTH_DAYS, AT_ONCE, SAMPLED_NODES = 30, 32, 40
ZONES = "UTC", "America/Los_Angeles", "Asia/Kolkata"
# The nodes' clocks say that it is late today, when a day's sums cost the most to keep.
TODAY = int(time.time() // 86400)
FIRST_DAY, LIVE_HOUR = TODAY - MONTH_DAYS - 2, TODAY * 24 + 22
FILLED_HOURS = range((TODAY - 1) * 24, LIVE_HOUR)


def cpu_seconds(pid: int) -> float:
    """With its children, living and ended."""
    with contextlib.suppress(OSError):
        ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
        own = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
        return own + sum(map(cpu_seconds, children(pid)))
    return 0.0


def own_cpu_seconds() -> float:
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


class FleetBench:
    def __init__(self, count, database, url, service, postgres):
        self.database, self.url, self.service, self.postgres = database, url, service, postgres
        self.nodes = [tenancy.MadeUpNode(number, FIRST_DAY * 86400.0) for number in range(count)]

    @contextlib.contextmanager
    def timed(self, words):
        def clocks():
            pids = self.service, self.postgres
            return time.monotonic(), *map(cpu_seconds, pids), own_cpu_seconds()

        before = clocks()
        yield
        wall, service, postgres, client = (b - a for a, b in zip(before, clocks(), strict=True))
        cpu = f"service {service:.2f}, PostgreSQL {postgres:.2f}, client {client:.2f}"
        print(f"  {words}: {wall:.2f} s (CPU s: {cpu})", flush=True)

    async def sql(self, statement, **values):
        async with self.database.writing() as transaction:
            await transaction.execute("SET LOCAL work_mem = '256MB'")  # only for filling
            return await transaction.fetch_value(statement, **values)

    async def send(self, batches):
        """Each on a new connection, as a node does."""
        waiting, headers = iter(batches), {"Content-Type": "application/json"}

        async def keep_sending(session):
            for batch in waiting:
                async with session.post(self.url + ROUTE, data=batch, headers=headers) as answer:
                    assert answer.status == 200, await answer.text()
                    receipt = msgspec.json.decode(await answer.read(), type=Receipt)
                    assert not receipt.refused, receipt
                    assert not receipt.has_forgotten

        connector = aiohttp.TCPConnector(force_close=True)
        async with aiohttp.ClientSession(connector=connector) as session:
            await asyncio.gather(*(keep_sending(session) for _ in range(AT_ONCE)))

    async def fill(self):
        first, last = FILLED_HOURS[0], FILLED_HOURS[-1]
        await self.sql(tenancy.ADD_GROUPS)
        await self.sql(tenancy.ADD_TENANCIES.format(first=first, last=last))
        await self.sql("ANALYZE")
        await self.sql(tenancy.ADD_TENANTS)
        await self.sql(tenancy.NAME_JOB, first=first - 1)
        for hour in FILLED_HOURS:
            await self.sql(tenancy.ADD_HOUR, hour=hour)
        await self.sql("DROP TABLE tenancies")
        await self.sql("ANALYZE")
        await self.sql(f"""INSERT INTO usage_days (day, run, usage_group, {", ".join(DAY_SUMS)})
            SELECT hour / 24, run, usage_group, {", ".join(DAY_SUMS.values())}
            FROM usage_hours GROUP BY 1, 2, 3""")
        await self.sql(f"INSERT INTO changed_hours SELECT generate_series({first}, {last})")
        with self.timed(f"summing {len(FILLED_HOURS)} hours by team; it sums one each minute"):
            await sum_changed_hours(self.database)
        for back in range(1, TODAY - FIRST_DAY):
            for table in ("usage_days", "team_days"):
                await self.copy(table, "day", TODAY - 1, TODAY - 1, back)
            for table in ("team_hours", "summed_hours"):
                await self.copy(table, "hour", first, first + 23, back * 24)
        cut = int(month_in(ZONES[-1])[0] // 3600)  # an hour that a bill reads row by row
        await self.copy("usage_hours", "hour", *[first + cut % 24] * 2, first + cut % 24 - cut)
        await self.sql("ANALYZE")

    async def copy(self, table, column, first, last, back):
        others = await self.sql(
            "SELECT string_agg(column_name, ', ') FROM information_schema.columns "
            f"WHERE table_name = '{table}' AND column_name != '{column}'"
        )
        await self.sql(f"""INSERT INTO {table} ({column}, {others})
            SELECT {column} - {back}, {others} FROM {table}
            WHERE {column} BETWEEN {first} AND {last}""")

    async def size(self, table):
        return await self.sql(f"SELECT pg_total_relation_size('{table}')")

    async def measure_disk(self):
        hours = len(FILLED_HOURS)
        days = {"usage_hours": (hours + 1) / 24, "tenants": hours / 24}
        days |= dict.fromkeys(("usage_days", "team_hours", "team_days"), TODAY - FIRST_DAY + 1)
        year = {name: await self.size(name) / days[name] * 365 / 2**30 for name in days}
        parts = ", ".join(f"{name} {gib:.1f}" for name, gib in year.items())
        print(f"  disk, extrapolated to a year: {sum(year.values()):.0f} GiB ({parts})")
        return year

    async def measure_updates(self, year):
        """Rows that are updated each minute take more room, until a vacuum gives it back."""
        some, before = self.nodes[:SAMPLED_NODES], await self.size("usage_hours")
        for minute in range(60):
            await self.send([node.minute(LIVE_HOUR + 1, minute) for node in some])
        grown = (await self.size("usage_hours") - before) / len(some) * len(self.nodes)
        most = sum(year.values()) - year["usage_hours"] + grown * 24 * 365 / 2**30
        print(f"  the same from an hour of {len(some)} nodes' sends, unvacuumed: {most:.0f} GiB")

    async def measure_sends(self):
        for minute, words in enumerate(("an hour's first minute of sends", "its next minute")):
            batches = [node.minute(LIVE_HOUR, minute) for node in self.nodes]
            with self.timed(words):
                await self.send(batches)

    async def command(self, words, zone, *arguments):
        with self.timed(f"{words}, by the command"):
            process = await asyncio.create_subprocess_exec(
                *(COMMAND, "usage", f"--url={self.url}", "--format=json", *arguments),
                env=os.environ | {"TZ": zone},
                stdout=asyncio.subprocess.PIPE,
            )
            output, _ = await process.communicate()
        assert process.returncode == 0
        return json.loads(output)

    async def route(self, words, **query):
        with self.timed(f"{words}, by the route"):
            return await RemoteExporter(self.url, RemoteSettings()).fetch_usage(UsageQuery(**query))

    async def measure_reports(self):
        for zone in ZONES:
            since, until = month_in(zone)
            days = [f"--{n}={date_of(t, zone)}" for n, t in (("since", since), ("until", until))]
            bill = await self.command(f"a month by team in {zone}", zone, "--by=label:team", *days)
            true = len(self.nodes) * len(tenancy.SLOTS) * (until - since) / 3600
            assert abs(bill["total"]["held_gpu_hours"] / true - 1) < 1e-9, bill["total"]
            assert bill["unknown_gpu_hours"] == 0
        job = await self.route("one job", job=tenancy.JOB, by="gpu")
        assert len(job.rows) == 4 * tenancy.JOB_NODES, len(job.rows)
        await self.command("one job", "UTC", f"--job={tenancy.JOB}")
        since, until = month_in("UTC")
        for by in ("day,label:team", "account,user"):
            await self.route(f"a month by {by}", since=since, until=until, by=by)
        await self.route("a month by team until now", since=since, by="label:team")
        day = {"since": FILLED_HOURS[0] * 3600, "until": FILLED_HOURS[24] * 3600}
        rows = (await self.route("a day by container", **day)).rows
        status = Path(f"/proc/{self.service}/status").read_text()
        peak = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024
        print(f"  the service's peak memory, after those {len(rows):,} rows: {peak:.0f} MiB")


def month_in(zone):
    """It ends at a midnight of that zone within yesterday."""
    end = datetime.datetime.fromtimestamp(TODAY * 86400 - 1, zoneinfo.ZoneInfo(zone))
    end = end.replace(hour=0, minute=0, second=0)
    return (end - datetime.timedelta(MONTH_DAYS)).timestamp(), end.timestamp()


def date_of(moment, zone):
    return datetime.datetime.fromtimestamp(moment, zoneinfo.ZoneInfo(zone)).date()


async def measure(count, place, *servers):
    async with opened(place) as database:
        bench = FleetBench(count, database, *servers)
        with bench.timed("first contact"):
            await bench.send([node.greeting() for node in bench.nodes])
        with bench.timed("filling the past"):
            await bench.fill()
        year = await bench.measure_disk()
        await bench.measure_sends()
        await bench.measure_reports()
        await bench.measure_updates(year)


def main(count):
    print(f"{count:,} nodes of 8 GPUs", flush=True)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        postgres = Postgres(Path(folder), settings={})
        postgres.start()
        stack.callback(postgres.stop)
        place, address = postgres.new_database(), f"127.0.0.1:{free_port()}"
        command = [COMMAND, "fleet", "--database", place, "--listen", address]
        service = stack.enter_context(Running(command))
        wait_for(lambda: "serving on" in service.log)
        asyncio.run(measure(count, place, f"http://{address}", service.process.pid, postgres.pid))


if __name__ == "__main__":
    for nodes in sys.argv[1:] or (500, 5000):
        main(int(nodes))
