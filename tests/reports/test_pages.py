"""Pages of a large store, and the memory that they take."""

import subprocess
import sys

import pytest
from msgspec.structs import replace

from rocm_exporter.reports.keys import KEYS
from rocm_exporter.reports.query import UsageQuery
from rocm_exporter.reports.rows import summed
from rocm_exporter.store import usage_sums
from rocm_exporter.store.usage_queries import read_usage
from tests.support.components import CHECKOUT
from tests.support.many_jobs import END, fill


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    fill(folder := tmp_path_factory.mktemp("store"), days=3, jobs_a_day=100)
    return folder


def pages(folder, query, page_rows):
    while True:
        yield (page := read_usage(folder, query, page_rows=page_rows))
        if page.next is None:
            return
        assert query.after is None or page.next > query.after  # release 0.2 insists
        query = replace(query, after=page.next)


def held(rows):
    return {row.key: round(row.held_gpu_hours, 6) for row in rows}


@pytest.mark.parametrize("by", [*KEYS, "day,user", "account,job,gpu"])
def test_either_way_of_paging_gives_the_whole_answer(folder, by):
    query = UsageQuery(since=END - 250_000, until=END - 1000, by=by, utc_offsets="19800")
    whole = read_usage(folder, query)
    by_key = list(pages(folder, query, 70))
    assert max(len(page.rows) for page in by_key) <= 70
    assert [row.key for page in by_key for row in page.rows] == [row.key for row in whole.rows]
    for paged in (by_key, list(pages(folder, replace(query, paging="time"), 5))):
        assert held(summed([row for page in paged for row in page.rows])) == held(whole.rows)
        assert sum(page.cut_gpu_hours for page in paged) == pytest.approx(whole.cut_gpu_hours)


def test_pages_by_time_read_each_hour_once(folder, monkeypatch):
    read, add = [], usage_sums.PageReader._add_stored
    monkeypatch.setattr(
        usage_sums.PageReader, "_add_stored", lambda self, *s: read.append(s) or add(self, *s)
    )
    assert len(list(pages(folder, UsageQuery(by="job", paging="time"), 40))) > 4
    assert sum(until - since for since, until in read) == 3 * 86400


def test_memory_follows_the_answer_and_not_the_period(tmp_path):
    """SQLite is allowed 4 MiB. Sorting these rows at once takes it more than twice that."""
    fill(tmp_path, days=60, jobs_a_day=1000)
    script = f"""
import pathlib, sqlite3
from rocm_exporter.reports.query import UsageQuery
from rocm_exporter.store.usage_queries import read_usage
sqlite3.connect(":memory:").execute("PRAGMA hard_heap_limit = {4 << 20}")
print(len(read_usage(pathlib.Path({str(tmp_path)!r}), UsageQuery(by="account")).rows))"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=CHECKOUT, capture_output=True, text=True, check=False
    )
    assert done.stdout == "21\n", done.stderr
