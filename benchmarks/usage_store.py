"""The store's size after 400 days of Slurm jobs on one node, and what reports on it take.

Each answer is made as the route makes it, in a process of its own. The figures are its CPU time,
and how far it raised the process's peak memory. Give the jobs a day as arguments.
"""

import multiprocessing
import re
import sys
import tempfile
import time
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rocm_exporter.reports.query import UsageQuery
from rocm_exporter.sources.store_client import PAGE_ROWS
from rocm_exporter.store.database import FILE_NAME
from rocm_exporter.store.usage_queries import read_usage
from tests.support.many_jobs import END, fill

DAYS = 400
MONTH = UsageQuery(since=END - 30 * 86400, until=END)
YEAR = UsageQuery(since=END - 399 * 86400, until=END)
# With whether all its pages are read, or only the first.
QUESTIONS = {
    "a month by account": (replace(MONTH, by="account"), True),
    "a month by day, user and model": (replace(MONTH, by="day,user,model", paging="time"), True),
    "a month by job, all pages by time": (replace(MONTH, by="job", paging="time"), True),
    "399 days by account": (replace(YEAR, by="account"), True),
    "399 days by job, one page by key": (replace(YEAR, by="job"), False),
    "one job": (UsageQuery(job="200000", by="gpu"), True),
}


def peak_mib() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(folder: Path, query: UsageQuery, all_pages: bool) -> str:
    started, before, rows, pages = time.process_time(), peak_mib(), 0, 0
    while pages == 0 or (all_pages and query.after):
        page = read_usage(folder, query, page_rows=PAGE_ROWS)
        msgspec.json.encode(page)
        query, rows, pages = replace(query, after=page.next), rows + len(page.rows), pages + 1
        del page
    seconds, more = time.process_time() - started, peak_mib() - before
    return f"{seconds:.2f} CPU s, {more:.0f} MiB more, {rows:,} rows in {pages} pages"


def main(jobs_a_day: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        fill(folder, DAYS, jobs_a_day)
        mib = (folder / FILE_NAME).stat().st_size / (1 << 20)
        print(f"{DAYS} days of {jobs_a_day:,} jobs a day: {mib:.0f} MiB", flush=True)
        for words, question in QUESTIONS.items():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(f"  {words}: {pool.apply(measure, (folder, *question))}", flush=True)


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or (1000, 10_000)):
        main(count)
