"""The store's file: its format, its size, and what becomes of one that is ruined or newer."""

import contextlib
import random
import shutil
import sqlite3
import stat
from pathlib import Path

import pytest

from rocm_exporter.history.records import BootRecord, HistoryChanges, HistoryEntry
from rocm_exporter.history.report import HistoryError
from rocm_exporter.model import Container
from rocm_exporter.reports.query import UsageQuery
from rocm_exporter.store import database, usage_writes, writes
from rocm_exporter.store.database import FILE_NAME
from rocm_exporter.store.locked_store import LockedStore
from rocm_exporter.store.queries import read_history
from rocm_exporter.store.usage_queries import read_usage
from rocm_exporter.store.writes import WriteBatch
from rocm_exporter.usage.hours import HOUR, HourlyUsage, UsageSums
from tests.store.small import held

FORMAT_1 = Path(__file__).with_name("format-1.sqlite3")  # never rewritten: users have such files


def entry(number, name="page_fault", kind="event", **fields):
    fields = {"start": 0.0, "steady": 0.0, "end": 1.0, "message": "m", "board": 1} | fields
    return HistoryEntry(id=number, kind=kind, name=name, boot="b", **fields)


def batch(*entries):
    boot = BootRecord(id="b", saved_at=1.0, saved_time=1.0, saved_steady=1.0)
    return WriteBatch.of(HistoryChanges(boot=boot, boards=(), entries=entries))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def kept(tmp_path):
    folder = tmp_path / "odd ?#% näme"
    folder.mkdir()
    (folder / FILE_NAME).write_bytes(FORMAT_1.read_bytes())
    return folder


def assert_is_whole(folder):
    found = read_history(folder, None)
    assert [(board.info.serial, board.replaced) for board in found.gpus] == [
        ("692412000101", False),
        ("692412000102", False),
        ("692412000103", False),
    ]
    findings = [(e.name, e.board, e.end is None) for e in found.entries if e.kind == "finding"]
    assert sorted(findings) == [
        ("ecc_uncorrectable", 1, False),
        ("hardware_error", 1, False),
        ("lost", 1, True),
        ("pages_retired", 2, True),
        ("recurring", 1, True),
    ]
    by_name = {entry.name: entry for entry in found.entries if entry.kind == "finding"}
    assert by_name["pages_retired"].acknowledgements[0].note == "RMA 4711"
    assert by_name["ecc_uncorrectable"].workloads[0].pod == "trainer"
    assert "1 new uncorrectable" in by_name["ecc_uncorrectable"].log[0][1]
    assert len({entry.boot for entry in found.entries}) == 2


def test_a_kept_file_of_format_1_opens_whole(kept):
    assert_is_whole(kept)
    with held(kept) as file:
        assert [each.name for each in file.stored.history.boards[0].occasions] == [
            "ecc_uncorrectable",
            "lost",
        ]
        assert "device_lost" in file.stored.checkpoint.health.lines["0000:05:00.0"]
        assert [given.note for given in file.stored.from_operators.acknowledgements.values()] == [
            "RMA 4711"
        ]
    assert_is_whole(kept)


def test_a_file_of_format_1_has_no_use_yet(kept):
    assert read_usage(kept, UsageQuery()).rows == []


def test_a_kept_file_of_format_2_opens_whole(tmp_path):
    shutil.copy(FORMAT_1.with_name("format-2.sqlite3"), tmp_path / FILE_NAME)
    shutil.copytree(FORMAT_1.with_name("jobs"), tmp_path / "jobs")
    with held(tmp_path) as file:
        file.read_jobs(0)
        [job], checkpoint = file.stored.jobs, file.stored.checkpoint
    assert (job.id, job.user, job.held_seconds, len(job.places)) == ("7", "ada", 1200, 2)
    [total] = checkpoint.totals.usage["job_7"].values()
    assert total.busy_seconds == pytest.approx(960)
    assert len(checkpoint.counters) == 4
    rows = {row.key: row for row in read_usage(tmp_path, UsageQuery(by="user")).rows}
    assert list(rows) == ["(none)", "(unattributed)", "ada", "bo"]
    figures = rows["ada"].held_gpu_hours, rows["ada"].busy_gpu_hours, rows["ada"].energy_kwh
    assert figures == pytest.approx((0.6667, 0.2667, 0.2089), abs=1e-4)
    assert "ecc_uncorrectable" in [each.name for each in read_history(tmp_path, None).entries]


def test_only_the_newest_hours_are_kept_with_their_tenants(tmp_path, monkeypatch):
    monkeypatch.setattr(usage_writes, "KEEP_HOURS", 3)
    with held(tmp_path) as file:
        for hour in range(5):
            hours = HourlyUsage()
            for name in ("lasting", f"brief-{hour}"):
                hours.add(
                    Container(id=name), "gpu", hour * HOUR, (hour + 1) * HOUR, UsageSums(held=HOUR)
                )
            file.write(batch()._replace(hours=hours))
    rows = {row.key: row.held_gpu_hours for row in read_usage(tmp_path, UsageQuery()).rows}
    assert rows == {"brief-2": 1, "brief-3": 1, "brief-4": 1, "lasting": 3}
    with database.reading(tmp_path / FILE_NAME) as connection:
        assert connection.execute("SELECT count(*) FROM tenants").fetchone() == (4,)


def test_reading_changes_nothing(kept):
    before = contents(kept)
    read_history(kept, None)
    LockedStore(kept, "").read()
    LockedStore(kept / "missing", "").read()
    assert contents(kept) == before


def format_of(folder):
    with contextlib.closing(sqlite3.connect(folder / FILE_NAME)) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0]


def test_a_migration_keeps_everything_and_a_reader_needs_none(kept, monkeypatch):
    later = (*database.MIGRATIONS, "ALTER TABLE boards ADD COLUMN rack TEXT", "CREATE TABLE t (c)")
    monkeypatch.setattr(database, "MIGRATIONS", later)
    assert_is_whole(kept)
    assert format_of(kept) == 1
    with held(kept):
        assert format_of(kept) == len(later)
    assert_is_whole(kept)


def test_a_migration_that_fails_changes_nothing(kept, monkeypatch):
    with monkeypatch.context() as patch:
        broken = "DELETE FROM entries; INSERT INTO boards VALUES (1, 'twice')"
        patch.setattr(database, "MIGRATIONS", (*database.MIGRATIONS, broken))
        with pytest.raises(sqlite3.IntegrityError):
            database.open_for_writing(kept / FILE_NAME)
    assert_is_whole(kept)


def test_a_newer_format_is_left_untouched(kept):
    with contextlib.closing(sqlite3.connect(kept / FILE_NAME)) as connection:
        connection.executescript("DROP TABLE entries; PRAGMA user_version = 99")
    before = contents(kept)
    with pytest.raises(HistoryError, match="has format 99, from a newer release"), held(kept):
        pass
    assert contents(kept) == before


def another_programs(path):
    path.unlink()
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE precious (c)")


def overwritten(start, noise):
    def ruin(path):
        with path.open("r+b") as file:
            file.seek(start(path.read_bytes()))
            file.write(noise)

    return ruin


RUINS = {
    "noise": lambda path: path.write_bytes(random.Random(0).randbytes(20_000)),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:10_000]),
    "a page of zeros": overwritten(lambda _: 3 * 4096, bytes(4096)),
    "a broken record": overwritten(lambda content: content.rindex(b'"occasions"'), b"{{{{"),
    "not UTF-8": overwritten(lambda content: content.rindex(b'"occasions"') + 2, b"\xff\xfe"),
    "another program's": another_programs,
}


@pytest.mark.parametrize("ruin", RUINS)
def test_a_ruined_file_is_kept_and_its_loss_is_told(kept, ruin, caplog):
    RUINS[ruin](kept / FILE_NAME)
    ruined = (kept / FILE_NAME).read_bytes()
    with held(kept) as file:
        file.write(batch(entry(100)))
    [set_aside] = kept.glob("*.ruined-*")
    assert set_aside.read_bytes() == ruined and set_aside.name in caplog.text
    found = read_history(kept, None)
    assert 100 in [each.id for each in found.entries]
    assert [set_aside.name in loss.message for loss in found.losses] == [True]


def test_one_damaged_entry_costs_only_itself(tmp_path):
    with held(tmp_path) as file:
        file.write(batch(entry(1), entry(2, message="here"), entry(3)))
    overwritten(lambda content: content.index(b"here"), b'"\xff')(tmp_path / FILE_NAME)
    found = read_history(tmp_path, None)
    assert ([each.id for each in found.entries], found.omitted) == ([1, 3], 1)


def test_it_is_private(tmp_path):
    folder = tmp_path / "new/state"
    with held(folder) as file:
        file.write(batch(entry(1)))
        modes = {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()}
    assert (stat.S_IMODE(folder.stat().st_mode), modes) == (0o700, {0o600})


@pytest.mark.parametrize("message", ["x" * 300, "語" * 100], ids=["ascii", "wide"])
def test_a_storm_stays_within_the_size_and_pushes_out_nothing_else(tmp_path, monkeypatch, message):
    monkeypatch.setattr(writes, "MAX_BYTES", 1 << 20)
    with held(tmp_path) as file:
        file.write(batch(entry(1, "lost", "finding"), entry(2, "reset")))
        for first in range(3, 10_003, 100):
            file.write(batch(*(entry(n, message=message) for n in range(first, first + 100))))
    assert 1 << 19 < (tmp_path / FILE_NAME).stat().st_size < 1.2 * (1 << 20)
    numbers = [each.id for each in read_history(tmp_path, None).entries]
    assert numbers == [1, 2, *range(numbers[2], 10_003)]
    limited = read_history(tmp_path, None, limit=2)
    assert ([each.id for each in limited.entries], limited.omitted) == (
        [1, 10_002],
        len(numbers) - 2,
    )


def test_what_waits_for_a_failing_disk_is_bounded_and_findings_go_last():
    waiting = batch(entry(1, "lost", "finding", end=None), entry(2, "reset", "finding"))
    for first in range(3, 20_003, 1000):
        waiting = waiting.followed_by(batch(*map(entry, range(first, first + 1000))))
    assert len(waiting.entries) == writes.MAX_WAITING_ENTRIES
    assert {1, 2, 20_002} <= waiting.entries.keys()
