"""What waits, what is dropped, and where the store should not be."""

import contextlib
import errno
import os
import sqlite3
import time
from pathlib import Path

import pytest

from rocm_exporter.history.report import HistoryError
from rocm_exporter.reports.query import UsageQuery
from rocm_exporter.settings import SamplerSettings
from rocm_exporter.simulator import cards
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.slurm import job_files
from rocm_exporter.store import database, losses, writes
from rocm_exporter.store.database import FILE_NAME
from rocm_exporter.store.filesystems import unfitness
from rocm_exporter.store.queries import read_history
from rocm_exporter.store.usage_queries import read_usage
from tests.store import small
from tests.support.billed import HOUR, held_seconds, usage
from tests.support.holders import Hooks
from tests.support.lockstep import SteppedStore
from tests.support.one_shot import run_command, run_on


@pytest.fixture
def store(folder):
    store = SteppedStore(SamplerSettings(state_dir=str(folder)), lambda: 0.0)
    yield store
    store.close()


def test_an_open_reader_does_not_grow_the_journal_and_costs_nothing(folder, store):
    with contextlib.closing(sqlite3.connect(folder / FILE_NAME)) as reader:
        reader.executescript("BEGIN; SELECT * FROM node")
        for number in range(700):
            store.save(small.sample(number, "finding" if number == 600 else None))
            store.step()
        assert (folder / f"{FILE_NAME}-wal").stat().st_size <= 4 << 20
        assert "keeps reading" in store.feature.detail
        assert 1600 in [entry.id for entry in read_history(folder, None).entries]
        assert store.unwritten_in((0, small.NOW)) and not store.unwritten_in((0, 1))
    store.step()
    assert store.feature.up
    [row] = [row for row in read_usage(folder, UsageQuery()).rows if row.key == "live"]
    assert row.held_gpu_hours * HOUR == pytest.approx(700)


def test_rows_that_waited_too_long_are_counted_and_unknown(folder, store, monkeypatch):
    monkeypatch.setattr(writes, "MAX_WAITING_ROWS", 30)
    monkeypatch.setattr(writes, "MAX_WAITING_ENTRIES", 4)
    first = small.FIRST_HOUR + small.HOURS
    for number in range(10):
        store.save(small.sample(number, "event", small.held_hour(first + number)))
    store.step()
    stored = [
        row for row in small.rows_of(folder) if row[0] == "usage" and 0 <= row[1] - first < 10
    ]
    words = store.features["store_records"].detail
    assert words.startswith(f"{60 - len(stored)} rows of usage") and "6 findings" in words
    found = read_usage(
        folder, UsageQuery(since=first * HOUR, until=(first + 10) * HOUR), now=small.NOW
    )
    assert found.missing == [words]
    assert sum(row.held_gpu_hours for row in found.rows) + found.unknown_gpu_hours == 30
    assert not read_usage(folder, UsageQuery(since=(first + 8) * HOUR)).missing


@pytest.mark.parametrize("restarts", [0, 1, 2])
def test_rows_that_wait_for_a_full_disk_are_written_or_their_loss_is_told(
    folder, monkeypatch, restarts
):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def start():
        return SteppedStore(SamplerSettings(state_dir=str(folder)), lambda: 0.0)

    def missing(hour):
        return read_usage(folder, UsageQuery(since=hour * HOUR, until=(hour + 1) * HOUR)).missing

    first, store = small.FIRST_HOUR + small.HOURS, start()
    hours = range(first, first + max(1, restarts))
    with monkeypatch.context() as full:
        for target in ((writes, "write"), (losses, "record"), (Path, "touch")):
            full.setattr(*target, fail)
        for hour in hours:
            store.save(small.sample(hour - first, None, small.held_hour(hour)))
            store.step()
            if restarts:
                store.close()
                store = start()
        assert all(map(missing, hours))
    for _ in range(2):
        store.step()
    assert ("store_records" in store.features) == bool(restarts)
    store.close()
    assert [len(missing(hour)) for hour in hours] == [bool(restarts)] * len(hours)
    assert not missing(first - 1) and not missing(hours[-1] + 1)
    done = run_command(
        "usage", "--state-dir", str(folder), "--since=2020-01-01", "--until=2040-01-01"
    )
    assert (done.returncode, "INCOMPLETE" in done.stdout) == (bool(restarts), bool(restarts))


def test_so_is_the_loss_of_a_run_that_never_could_open_the_store(folder, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    settings = SamplerSettings(state_dir=str(folder))
    with monkeypatch.context() as full:
        full.setattr(database, "open_for_reading", fail)
        SteppedStore(settings, lambda: 0.0).close()
    SteppedStore(settings, lambda: 0.0).close()
    [words] = read_usage(folder, UsageQuery(since=time.time() - 60)).missing
    assert "could not be written" in words


def test_job_records_past_the_limit_are_counted_once(lockstep, tmp_path, monkeypatch):
    monkeypatch.setattr(job_files, "MAX_WAITING", 3)
    folder = tmp_path / "live"
    bench = lockstep(boards(cards.MI300X, 1), rocm=None, state_dir=str(folder))
    bench.sample()
    hooks, began = Hooks(bench), bench.wall
    bench.close_store()
    for number in range(1, 6):
        hooks.prolog(number, [0])
        bench.node.step(100)
        hooks.epilog(number)
        [record] = folder.glob(f"jobs/{number}-*")
        os.utime(record, (number, number))  # a file's own time is too coarse to order them
    [words] = usage(bench).missing
    assert words.startswith("2 records of Slurm jobs")
    with pytest.raises(HistoryError, match="start it"):
        losses.acknowledge(folder, bench.wall)
    bench.restart_exporter()
    bench.run(10)
    assert held_seconds(bench) == {"job_3": 100, "job_4": 100, "job_5": 100}
    assert usage(bench).missing == [words] and not usage(bench, since=began + 200).missing
    assert len(losses.acknowledge(folder, bench.wall)) == 1
    bench.sample()
    assert "store_records" not in bench.store.features


@pytest.mark.parametrize(("kind", "words"), [("nfs4", "second host"), ("ext4", None)])
def test_a_network_file_system_is_named(tmp_path, kind, words):
    device = tmp_path.stat().st_dev
    (mounts := tmp_path / "mountinfo").write_text(
        "20 1 0:99999 / /run rw shared:2 - tmpfs tmpfs rw\n"
        f"21 1 {os.major(device)}:{os.minor(device)} / /a\\040b rw shared:1 - {kind} host:/x rw\n"
    )
    found = unfitness(tmp_path, mounts)
    assert words in found if words else found is None


def test_doctor_reports_a_folder_in_memory(make_node):
    node = make_node(boards(cards.MI300X, 1))
    done = run_on(node, "doctor", rocm=None, state_dir="/dev/shm", simulated="false")
    assert "is in memory (tmpfs), so a reboot erases" in " ".join(done.stdout.split())
