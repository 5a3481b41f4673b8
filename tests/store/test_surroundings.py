"""The running exporter, on a store that is full, read-only, hung, shared or taken away."""

import contextlib
import fcntl
import json
import re
import shutil
import signal
import sqlite3
import subprocess
import urllib.error
from pathlib import Path

import pytest

from rocm_exporter.simulator import cards
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.store.database import FILE_NAME
from rocm_exporter.store.queries import read_history
from rocm_exporter.store.writes import WriteBatch
from tests.store import small
from tests.support.components import unavailable
from tests.support.processes import COMMAND, Exporter, animated, get, variables
from tests.support.real_library import UNSHARE
from tests.support.waiting import wait_for


@pytest.fixture
def node(make_node):
    node = make_node(boards(cards.MI300X, 2))
    with animated(node) as node.lock:
        yield node


def exporter_on(node, folder):
    return Exporter.on(node, rocm=None, source="sysfs", state_dir=folder)


def exporter_after(script, node, folder):
    """In a mount namespace of its own, after a script that has the folder as $1."""
    if subprocess.run([*UNSHARE, "true"], check=False).returncode:
        unavailable("this machine allows no private mount namespace")
    settings = node.settings | {"interval": 0.25, "source": "sysfs", "state_dir": folder}
    command = [*UNSHARE, "sh", "-c", f'{script} && exec "$2"', "sh", folder, COMMAND]
    return Exporter(command, variables(**settings))


def store_of(snapshot):
    return snapshot.exporter.features.get("store")


def wait_for_store(exporter, *, up):
    return store_of(exporter.wait(lambda s: s.node_read and store_of(s) and store_of(s).up is up))


def break_a_gpu(node, exporter, fault="reset_failed"):
    """It is seen and served, whatever the store does."""
    with node.lock:
        FAULTS[fault](node, node.gpus[0]).__enter__()
    exporter.wait(lambda s: fault in [finding.reason for finding in s.gpus[0].health.findings])
    scrape = exporter.scrape()
    assert scrape.value("health_finding", reason=fault) == 1
    assert scrape.value("up", gpu=node.gpus[1].address) == 1


def recorded(folder):
    return [e.name for e in read_history(folder, None).entries if e.kind == "finding"]


def test_a_full_disk_costs_nothing_once_there_is_room_again(node, tmp_path):
    with exporter_after('mount -t tmpfs -o size=1m tmpfs "$1"', node, tmp_path) as exporter:
        wait_for_store(exporter, up=True)
        filler = Path(f"/proc/{exporter.process.pid}/root{tmp_path}/filler")
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(2 << 20))
        break_a_gpu(node, exporter)
        assert (
            "disk is full" in wait_for(lambda: re.search("store does not work.*", exporter.log))[0]
        )
        assert exporter.scrape().value("exporter_feature_up", feature="store") == 0
        filler.unlink()
        wait_for_store(exporter, up=True)
        entries = json.loads(get(f"{exporter.url}/api/v1/history"))["entries"]
        assert ("finding", "reset_failed") in [(each["kind"], each["name"]) for each in entries]


def test_a_read_only_store_still_tells_what_it_has(node, tmp_path):
    with exporter_on(node, tmp_path) as exporter:
        exporter.wait(lambda snapshot: snapshot.node_read)
        break_a_gpu(node, exporter, "bad_page_limit")
    (node.root / "dev/kmsg").write_bytes(b"")
    with exporter_after('mount --bind -o ro "$1" "$1"', node, tmp_path) as exporter:
        assert str(tmp_path) in wait_for_store(exporter, up=False).detail
        assert exporter.snapshot().gpus[0].health.findings[0].reason == "bad_page_limit"
        exporter.wait(lambda snapshot: snapshot.gpus[1].health.state == "healthy")
        break_a_gpu(node, exporter)


def test_a_start_on_a_full_disk_knows_each_gpus_health(make_node, folder):
    node = make_node(boards(cards.MI300X, 3))
    script = (
        'cd "$1" && mount -t tmpfs -o size=1m tmpfs "$1" && cp history.sqlite3 "$1" '
        '&& cd / && ! cp /dev/zero "$1/filler"'
    )
    with animated(node), exporter_after(script, node, folder) as exporter:
        wait_for_store(exporter, up=False)
        snapshot = exporter.wait(lambda snapshot: snapshot.gpus[2].health.state == "healthy")
    assert snapshot.gpus[0].health.findings[0].reason == "recurring"


def hang(path):
    """Until the result is closed, opening the file blocks: Linux waits for a lease's holder."""
    holder = path.open("a")
    fcntl.fcntl(holder, fcntl.F_SETSIG, signal.SIGURG)  # which, unlike SIGIO, is ignored
    fcntl.fcntl(holder, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    return holder


def test_a_hung_store_holds_up_no_sample_and_no_scrape_and_catches_up(node, tmp_path):
    with hang(tmp_path / FILE_NAME) as holder, exporter_on(node, tmp_path) as exporter:
        exporter.wait(lambda snapshot: snapshot.node_read)
        break_a_gpu(node, exporter)
        [unread] = exporter.snapshot().gpus[1].health.findings  # it may be `recurring`
        assert unread.state == "unknown" and "the store" in unread.evidence
        with pytest.raises(urllib.error.HTTPError, match="503"):
            get(f"{exporter.url}/api/v1/history")
        assert "does not answer" in wait_for_store(exporter, up=False).detail
        holder.close()
        exporter.wait(lambda snapshot: snapshot.gpus[1].health.state == "healthy")
        wait_for(lambda: "reset_failed" in recorded(tmp_path))


def test_nor_the_exit(node, tmp_path):
    with hang(tmp_path / FILE_NAME), exporter_on(node, tmp_path) as exporter:
        exporter.wait(lambda snapshot: snapshot.node_read)
    assert exporter.process.returncode == 0


def test_a_write_that_another_holds_up_is_made_later(node, tmp_path):
    with exporter_on(node, tmp_path) as exporter:
        wait_for_store(exporter, up=True)
        with contextlib.closing(sqlite3.connect(tmp_path / FILE_NAME)) as other:
            other.execute("BEGIN IMMEDIATE")
            break_a_gpu(node, exporter)
            assert "locked" in wait_for_store(exporter, up=False).detail
        wait_for(lambda: "reset_failed" in recorded(tmp_path))


def test_a_second_exporter_says_so_and_takes_over_when_the_first_has_gone(node, tmp_path):
    with contextlib.ExitStack() as first_runs:
        first = first_runs.enter_context(exporter_on(node, tmp_path))
        wait_for_store(first, up=True)
        with exporter_on(node, tmp_path) as second:
            assert "another exporter is using" in wait_for_store(second, up=False).detail
            break_a_gpu(node, first, "ring_timeout")
            [finding] = first.snapshot().gpus[0].health.findings
            first_runs.close()
            wait_for_store(second, up=True)
            second.wait(lambda snapshot: snapshot.gpus[0].health.findings == (finding,))
            assert "keeps no state" in second.log
    entries = read_history(tmp_path, None).entries
    assert sorted((each.kind, each.count) for each in entries) == [("event", 1), ("finding", 1)]


def test_nor_does_it_call_a_board_healthy_that_the_store_keeps_out_of_service(make_node, folder):
    node = make_node(boards(cards.MI300X, 3))
    with small.held(folder), animated(node), exporter_on(node, folder) as second:
        assert "another exporter is using" in wait_for_store(second, up=False).detail
        snapshot = second.wait(lambda snapshot: snapshot.gpus[2].health.state == "healthy")
    health = snapshot.gpus[0].health
    assert health.state == "unknown" and "recurring" in health.findings[0].evidence


def test_a_read_only_copy_that_lacks_the_journals_index_says_what_to_do(folder, tmp_path):
    if subprocess.run([*UNSHARE, "true"], check=False).returncode:
        unavailable("this machine allows no private mount namespace")
    with small.held(folder) as file:
        file.write(WriteBatch.of(*small.sample(1)))
        copy = shutil.copytree(folder, tmp_path / "copy", ignore=shutil.ignore_patterns("*-shm"))
    script = 'mount --bind -o ro "$1" "$1" && exec "$2" history --state-dir "$1"'
    command = [*UNSHARE, "sh", "-c", script, "sh", copy, COMMAND]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "copy the whole folder" in done.stderr


def test_a_folder_that_is_deleted_is_made_again_with_what_still_holds(node, tmp_path):
    folder = tmp_path / "state"
    with exporter_on(node, folder) as exporter:
        wait_for_store(exporter, up=True)
        break_a_gpu(node, exporter, "bad_page_limit")
        wait_for(lambda: recorded(folder))
        folder.rename(tmp_path / "gone")
        shutil.rmtree(tmp_path / "gone")
        assert wait_for(lambda: recorded(folder)) == ["bad_page_limit"]
        assert len(read_history(folder, None).gpus) == 2
