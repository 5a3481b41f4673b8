"""`store backup`, `restore` and `verify`."""

import shutil
import sqlite3
import stat
from functools import partial
from pathlib import Path

import pytest

from rocm_exporter.history.report import Acknowledgement, HistoryError
from rocm_exporter.reports.query import UsageQuery
from rocm_exporter.simulator import cards
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.slurm import job_files
from rocm_exporter.store import backups, checks
from rocm_exporter.store.acknowledge import acknowledge
from rocm_exporter.store.database import FILE_NAME
from rocm_exporter.store.usage_queries import read_usage
from rocm_exporter.store.writes import WriteBatch
from tests.store import small
from tests.support.billed import held_seconds, usage
from tests.support.holders import Hooks
from tests.support.one_shot import run_command


@pytest.fixture
def backup(tmp_path):
    return tmp_path / "odd ?#% näme"


def store(folder, *arguments):
    return run_command("store", *arguments, "--state-dir", folder)


def test_a_backup_beside_a_writer_is_one_private_file_with_everything(folder, backup, tmp_path):
    with small.held(folder) as file:
        file.write(WriteBatch.of(*small.sample(1, "finding")))
        assert store(folder, "backup", backup).returncode == 0
        assert "stop it first" in store(folder, "restore", backup).stderr
    assert {path.name for path in tmp_path.iterdir()} == {"state", backup.name}
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert store(new := tmp_path / "new", "restore", backup).returncode == 0
    assert {row for row in small.rows_of(new) if row[0] != "losses"} == small.rows_of(folder)
    assert len(list(new.glob("jobs/*"))) == 2
    with pytest.raises(HistoryError, match="exists already"):
        backups.back_up(folder, backup)


def test_newer_records_are_put_aside_only_by_force(folder, backup):
    backups.back_up(folder, backup)
    with small.held(folder) as file:
        file.write(WriteBatch.of(*small.sample(1)))
    content = (folder / FILE_NAME).read_bytes()
    refused = store(folder, "restore", backup)
    assert refused.returncode == 1 and "that the backup lacks; --force" in refused.stderr
    assert (folder / FILE_NAME).read_bytes() == content
    assert "It lacks the records from" in store(folder, "restore", backup, "--force").stdout
    assert [path.read_bytes() for path in folder.glob("*.replaced-*")] == [content]


@pytest.mark.parametrize("first", ["the same", "a later one"])
def test_a_second_restore_still_says_what_the_first_put_aside(folder, backup, first):
    backups.back_up(folder, backup)
    for number, name in ((100, "later"), (200, "last")):
        with small.held(folder) as file:
            file.write(WriteBatch.of(*small.sample(number)))
        backups.back_up(folder, backup.with_name(name))
    for each in (backup if first == "the same" else backup.with_name("later"), backup):
        backups.restore(folder, each, overrides_newer=True)
    assert read_usage(folder, UsageQuery(since=small.NOW + 150, until=small.NOW + 200)).missing


def test_a_job_that_is_booked_during_the_copy_waits_in_the_backup(folder, backup, monkeypatch):
    class BookingMeanwhile(sqlite3.Connection):
        def backup(self, target):
            super().backup(target)
            with job_files.locked(folder) as files:
                files.mark_booked([job for job, booked in job_files.read_all(folder) if not booked])

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=BookingMeanwhile))
        backups.back_up(folder, backup)
    backups.restore(folder, backup, overrides_newer=False)
    assert len(list(folder.glob("jobs/*"))) == 2


def test_a_newer_acknowledgement_counts_too(folder, backup):
    backups.back_up(folder, backup)
    assert backups.restore(folder, backup, overrides_newer=False)[1] is None
    acknowledge(folder, small.GPUS[0], None, Acknowledgement(time=small.NOW, by="me"), "", ())
    with pytest.raises(backups.NewerRecordsError, match="acknowledgements"):
        backups.restore(folder, backup, overrides_newer=False)


def test_and_so_does_a_newer_cordon(folder, backup):
    backups.back_up(folder, backup)
    assert run_command("cordon", small.GPUS[2], "--state-dir", folder).returncode == 0
    with pytest.raises(backups.NewerRecordsError, match="cordons"):
        backups.restore(folder, backup, overrides_newer=False)


@pytest.mark.parametrize("content", [None, b"", b"no store" * 100, "cut"])
def test_a_bad_backup_changes_nothing(folder, backup, content):
    before = (folder / FILE_NAME).read_bytes()
    if content is not None:
        backup.write_bytes(before[:-5000] if content == "cut" else content)
    with pytest.raises(HistoryError, match="näme"):
        backups.restore(folder, backup, overrides_newer=True)
    assert (folder / FILE_NAME).read_bytes() == before


def test_verify_and_backup_find_what_a_start_does_not(folder, backup):
    small.overwrite_page(folder, small.leaves_of(folder, "usage")[1])
    with small.held(folder) as file:
        assert not file.losses
    for arguments in (["verify"], ["backup", backup]):
        done = store(folder, *arguments)
        assert done.returncode == 1 and f"damaged: {folder / FILE_NAME}" in done.stderr
    assert not backup.exists() and checks.is_check_requested(folder)


@pytest.mark.parametrize("job_folders", ["as they are", "lost", "from before the backup"])
def test_a_restored_store_bills_no_job_twice(lockstep, tmp_path, backup, job_folders):
    folder = tmp_path / "live"
    bench = lockstep(boards(cards.MI300X, 2), rocm=None, state_dir=str(folder))
    hooks = Hooks(bench)
    hooks.prolog(7, [0])
    hooks.prolog(8, [1])
    bench.run(20)
    hooks.epilog(7)
    early = Path(shutil.copytree(folder / "jobs", tmp_path / "early"))
    bench.run(20)
    backups.back_up(folder, backup)
    backed_up_at = bench.wall
    bench.run(20)
    hooks.epilog(8)
    bench.run(20)
    bench.close_store()
    if job_folders != "as they are":
        shutil.rmtree(folder / "jobs")
        shutil.rmtree(folder / "jobs-booked")
    if job_folders == "from before the backup":
        early.rename(folder / "jobs")
    backups.restore(folder, backup, overrides_newer=True)
    hooks.epilog(7, seconds_late=60)  # Slurm runs them again
    hooks.epilog(8, seconds_late=20)
    bench.restart_exporter()
    bench.run(20)
    assert held_seconds(bench) == {"job_7": 20, "job_8": 60}
    assert usage(bench).missing and not usage(bench, until=backed_up_at).missing
