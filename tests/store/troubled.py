"""Runs the store's thread under `troubled_disk.c`, once for each call that it makes on its files.

Each function returns how many runs it made.
"""

import ctypes
import logging
import os
import shutil
import signal
import sys
from pathlib import Path

from rocm_exporter.settings import SamplerSettings
from rocm_exporter.store import checks
from rocm_exporter.store.database import FILE_NAME, PAGE_BYTES, reading
from rocm_exporter.store.usage_parts import parts_of
from tests.store import small
from tests.support.lockstep import SteppedStore

MAX_CALLS = 2000


def knob(name):
    return ctypes.c_long.in_dll(ctypes.CDLL(None), name)


def run(source, folder, first_bad=-1, bad_calls=1, tries=3):
    """A start, two samples and a stop. Returns whether the trouble came."""
    if source:
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(source, folder)
    knob("calls").value, knob("first_bad").value = 0, first_bad
    knob("bad_calls").value = bad_calls
    store = SteppedStore(SamplerSettings(state_dir=str(folder)), lambda: 0.0)
    for _ in range(tries):
        assert store.stored or store.is_awaited, "a sick board would look healthy"
        if not store.stored:
            store.step()
    assert len(store.stored.history.boards[0].occasions) == 2
    for update in (small.sample(1, "finding"), small.sample(2)):
        store.save(update)
        store.step()
    for _ in range(tries):
        store.step()
    assert store.feature.up, store.feature
    store.close()
    knob("first_bad").value = -1
    return knob("calls").value > first_bad


def rows_but_losses(folder):
    """A failure begins a new run, so who wrote a row may differ. Its parts still add up to it."""
    with reading(folder / FILE_NAME) as database:
        owners = database.execute("SELECT run, hour FROM run_hours").fetchall()
        parts = sum(part.row.use.held for each in owners for _, part in parts_of(database, *each))
        [held] = database.execute("SELECT total(held) FROM usage").fetchone()
        assert not owners or abs(parts - held) < 1e-6
    rows, ends = small.rows_of(folder), {"usage": -1, "entries": -2}
    passed_over = ("losses", "runs", "run_hours", "usage_parts")
    records = {row[: ends.get(row[0])] for row in rows if row[0] not in passed_over}
    return records, sum(row[0] == "losses" for row in rows)


def fail_each(source, folder):
    run(source, folder)
    expected = rows_but_losses(folder)
    for number in range(MAX_CALLS):
        if not run(source, folder, number):
            break
        assert rows_but_losses(folder) == expected, f"when call {number} failed"
        assert len(list(folder.glob("*.ruined-*[0-9]"))) == expected[1]
    return number


def fail_from_each(source, folder):
    """The disk goes away for a while, so that the retry and the tidying up fail too."""
    run(source, folder)
    expected, _ = rows_but_losses(folder)
    for number in range(MAX_CALLS):
        if not run(source, folder, number, bad_calls=8, tries=9):
            break
        assert rows_but_losses(folder)[0] == expected, f"when calls failed from {number}"
    return number


def kill_at_each(source, folder):
    """Of a start. The next one must come to what an undisturbed one does."""
    run(source, folder)
    expected = rows_but_losses(folder)
    for number in range(MAX_CALLS):
        shutil.rmtree(folder)
        shutil.copytree(source, folder)
        if not (pid := os.fork()):
            try:
                knob("calls").value, knob("first_bad").value = 0, number
                knob("bad_calls").value = knob("kills").value = 1
                with small.held(folder):
                    pass
            finally:
                os._exit(0)
        if os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) != -signal.SIGKILL:
            break
        run(None, folder)
        assert rows_but_losses(folder) == expected, f"after a kill at call {number}"
        assert not list(folder.glob("*.partial*")) + list(folder.glob("*.successor"))
    return number


def bad_sector(source, folder):
    """It costs what a page of zeros does."""
    page = small.leaves_of(source, "usage")[2]
    checks.request_check(source)
    knob("bad_offset").value = (page - 1) * PAGE_BYTES
    shutil.copytree(source, folder)
    with small.held(folder):
        knob("bad_offset").value = -1
    small.overwrite_page(source, page)
    with small.held(source):
        assert rows_but_losses(folder) == rows_but_losses(source)
    return 1


def bad_sector_in_a_migration(source, folder):
    """A start reads no usage, so only the copy meets it."""
    knob("bad_offset").value = (small.root_of(source, "usage") - 1) * PAGE_BYTES
    shutil.copytree(source, folder)
    store = SteppedStore(SamplerSettings(state_dir=str(folder)), lambda: 0.0)
    for _ in range(4):
        store.step()
    store.close()
    assert list(folder.glob("*.ruined-*")), store.feature
    return 1


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    checks.PAUSE_SECONDS = 0
    print(globals()[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3])))
