"""The store's size, and how long `usage` takes, after 400 days of Slurm jobs on one node.

Each job holds 1, 2 or 4 GPUs for 1 to 15 minutes, or one in fifty for up to 6 hours. They are
written by the exporter's own code, an hour at a time. Give the jobs a day as arguments.
"""

import datetime
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rocm_exporter.model import Container
from rocm_exporter.store.database import FILE_NAME, open_for_writing, transaction
from rocm_exporter.store.locked_store import LockedStore
from rocm_exporter.store.usage_writes import add_hours
from rocm_exporter.usage.hours import HOUR, HourlyUsage, UsageSums
from tests.support.processes import COMMAND

DAYS = 400
END = datetime.datetime(2026, 12, 1, tzinfo=datetime.UTC).timestamp()
GPUS = [f"0000:{5 + 30 * index:02x}:00.0" for index in range(8)]
MONTH = ("--since", "2026-11-01T00:00Z", "--until", "2026-12-01T00:00Z")


def fill(folder: Path, jobs_a_day: int) -> int:
    """Returns the last job's number."""
    chance, number = random.Random(0), 0
    database = open_for_writing(folder / FILE_NAME)
    database.execute("PRAGMA synchronous = OFF")
    for hour in range(DAYS * 24):
        hours, began = HourlyUsage(), END - (DAYS * 24 - hour) * HOUR
        for gpu in GPUS:
            hours.add(
                None, gpu, began, began + HOUR, UsageSums(joules=chance.random(), recorded=HOUR)
            )
        while number < jobs_a_day * (hour + 1) / 24:
            number += 1
            user = chance.randrange(200)
            job = Container(
                id=f"job_{number}",
                slurm_job_id=str(number),
                slurm_user=f"user{user}",
                slurm_account=f"account{user % 20}",
                slurm_partition="gpu",
            )
            start = began + chance.uniform(0, HOUR)
            seconds = chance.uniform(60, 6 * HOUR if chance.random() < 0.02 else 900)
            busy = seconds * chance.random()
            use = UsageSums(held=seconds, watched=seconds, busy=busy, joules=busy * 700)
            for gpu in chance.sample(GPUS, chance.choice([1, 1, 1, 2, 4])):
                hours.add(job, gpu, start, start + seconds, use, chance.randrange(1 << 37))
        with transaction(database):
            add_hours(database, hours)
    database.close()
    return number


def seconds_of(folder: Path, *arguments: str) -> float:
    """The whole command, as the best of three."""
    command, times = [COMMAND, "usage", "--state-dir", str(folder), *arguments], []
    for _ in range(3):
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        times.append(time.perf_counter() - started)
    return min(times)


def main(jobs_a_day: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        last_job = fill(folder, jobs_a_day)
        mib = (folder / FILE_NAME).stat().st_size / (1 << 20)
        print(f"{DAYS} days of {jobs_a_day:,} jobs a day: {mib:.0f} MiB")
        started, file = time.perf_counter(), LockedStore(folder, "")
        file.keep_open()
        print(f"  the exporter opens it: {time.perf_counter() - started:.2f} s")
        for words, arguments in {
            "a month by user": (*MONTH, "--by", "user"),
            "a month by job, as CSV": (*MONTH, "--by", "job", "--format", "csv"),
            "a month by job, as a table": (*MONTH, "--by", "job"),
            "all 400 days by account": ("--since", "2025-01", "--by", "account"),
            "one job": ("--job", str(last_job // 2)),
        }.items():
            print(f"  {words}: {seconds_of(folder, *arguments):.2f} s", flush=True)
        file.close()
        file.unlock()


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or (1000, 10_000)):
        main(count)
