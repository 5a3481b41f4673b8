"""A store that the last release wrote."""

import contextlib
import json
import os
import sqlite3
import time

import pytest

from rocm_exporter.history.report import Acknowledgement
from rocm_exporter.reports.query import UsageQuery
from rocm_exporter.settings import DAY
from rocm_exporter.simulator import cards
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.store import backups, database
from rocm_exporter.store.acknowledge import acknowledge
from rocm_exporter.store.database import FILE_NAME, MIGRATIONS
from rocm_exporter.store.queries import read_history
from rocm_exporter.store.usage_queries import read_usage
from tests.store import small
from tests.support.billed import held_seconds
from tests.support.remembered import reasons


@pytest.fixture
def old(tmp_path):
    return small.released(tmp_path / "state")


def dump(path):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0], list(connection.iterdump())


def assert_has_the_released_bill(folder):
    for by, rows in json.loads((small.RELEASED / "bill.json").read_text()).items():
        found = read_usage(folder, UsageQuery(by=by)).rows
        for row, expected in zip(found, rows, strict=True):
            assert {name: getattr(row, name) for name in expected} == pytest.approx(expected)


def test_it_gives_the_same_bill_and_history_before_and_after(old):
    assert_has_the_released_bill(old)
    rows, history = small.rows_of(old), read_history(old, None)
    with small.held(old) as file:
        assert [given.note for given in file.stored.from_operators.acknowledgements.values()] == [
            "RMA 4711"
        ]
    assert dump(old / FILE_NAME)[0] == len(MIGRATIONS)
    assert_has_the_released_bill(old)
    assert (small.rows_of(old), read_history(old, None)) == (rows, history)


def test_its_waiting_jobs_are_billed_as_that_release_billed_them(old, lockstep):
    bench = lockstep(boards(cards.MI300X, 3), rocm=None, state_dir=str(old), interval=30)
    bench.clock_error = 6000
    assert reasons(bench.run(60)) == ["recurring"]
    assert held_seconds(bench, "user") == {"(none)": 3615, "ada": 7200, "bo": 1500, "cy": 1800}


def test_a_copy_stays_for_a_rollback_and_then_goes(old):
    before, copy = dump(old / FILE_NAME), old / f"{FILE_NAME}.format-2"
    with small.held(old):
        backups.remove_old_formats(old / FILE_NAME)
    assert dump(copy) == before
    os.utime(copy, (0, time.time() - 31 * DAY))
    backups.remove_old_formats(old / FILE_NAME)
    assert not copy.exists()


def test_a_reader_reads_the_file_itself_and_no_copy_in_memory(old):
    with database.reading(old / FILE_NAME) as connection:
        assert connection.execute("PRAGMA database_list").fetchone()[2] == str(old / FILE_NAME)


def test_no_command_converts_it_under_an_older_exporter(old, tmp_path):
    acknowledge(old, small.GPUS[0], None, Acknowledgement(time=small.NOW, by="me"), "", ())
    backups.back_up(old, tmp_path / "backup")
    assert dump(old / FILE_NAME)[0] == dump(tmp_path / "backup")[0] == 2


def test_a_damaged_one_is_salvaged_into_the_new_format(old):
    rows = small.records_of(old)
    small.overwrite_page(old, 1)
    with small.held(old):
        assert small.records_of(old) == rows
