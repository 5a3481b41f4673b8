"""Real reads, writes and syncs fail under the real SQLite, and journals are torn."""

import os
import random
import shutil
import subprocess
import sys

import pytest

from rocm_exporter.store import checks
from rocm_exporter.store.database import FILE_NAME, PAGE_BYTES
from rocm_exporter.store.writes import WriteBatch
from tests.store import small
from tests.support.components import CHECKOUT, require


def troubled(how, source):
    shim = {"LD_PRELOAD": str(require("troubled_disk") / "troubled_disk.so")}
    command = [sys.executable, "-m", "tests.store.troubled", how, source, f"{source}-copy"]
    done = subprocess.run(
        command, cwd=CHECKOUT, env=os.environ | shim, capture_output=True, text=True, check=False
    )
    assert not done.returncode, done.stderr
    return int(done.stdout)


def as_after_a_crash(folder, samples):
    """Returns a folder that has a journal, and the rows after each commit."""
    with small.held(folder) as file:
        states = [small.rows_of(folder)]
        for number in range(-samples, 0):
            file.write(WriteBatch.of(*small.sample(number, "event")))
            states.append(small.rows_of(folder))
        return shutil.copytree(folder, folder.with_name("crashed")), states


@pytest.mark.parametrize("how", ["fail_each", "fail_from_each"])
def test_no_failed_call_of_a_start_or_a_sample_loses_or_doubles_a_row(folder, how):
    crashed, _ = as_after_a_crash(folder, 1)
    assert troubled(how, crashed) > 100


@pytest.mark.parametrize("how", ["fail_each", "kill_at_each"])
def test_a_migration_survives_at_each_call(tmp_path, how):
    assert troubled(how, small.released(tmp_path / "state")) > 40


@pytest.mark.parametrize("how", ["fail_each", "kill_at_each"])
def test_a_repair_survives_at_each_call(tmp_path, how):
    crashed, _ = as_after_a_crash(small.released(tmp_path / "state"), 1)
    small.overwrite_page(crashed, small.root_of(tmp_path / "state", "acknowledgements"))
    assert troubled(how, crashed) > 40


def test_a_sector_that_cannot_be_read_costs_only_its_page(folder):
    assert troubled("bad_sector", folder)


def test_nor_does_it_hold_up_a_migration_for_good(tmp_path):
    assert troubled("bad_sector_in_a_migration", small.released(tmp_path / "state"))


@pytest.mark.parametrize("is_damaged_too", [False, True])
def test_a_torn_journal_costs_only_the_commits_past_the_tear(folder, is_damaged_too):
    crashed, states = as_after_a_crash(folder, 8)
    journal, chance = (crashed / f"{FILE_NAME}-wal").read_bytes(), random.Random(0)
    if is_damaged_too:  # so that the salvage reads the journal, in place of SQLite
        small.overwrite_page(crashed, small.root_of(folder, "acknowledgements_by_entry"))
    commit_bytes, reached = len(journal) / 8, set()
    for length in (0, 31, len(journal), *chance.sample(range(len(journal)), 20)):
        torn = shutil.copytree(crashed, folder.with_name(f"torn-{length}"))
        tail = chance.choice([b"", chance.randbytes(PAGE_BYTES), bytes(len(journal) - length)])
        (torn / f"{FILE_NAME}-wal").write_bytes(journal[:length] + tail)
        with small.held(torn) as file:
            assert len(file.losses) == is_damaged_too
        checks.check_whole(torn / FILE_NAME)
        commits = states.index({row for row in small.rows_of(torn) if row[0] != "losses"})
        assert abs(commits + 0.5 - length / commit_bytes) <= 1
        reached.add(commits)
    assert {0, 8} < reached
