"""What is counted as the command's, against the simulator's truth."""

import random
import subprocess
import sys

import pytest

from rocm_exporter.hardware import drm_clients
from rocm_exporter.hardware.command_scan import HOST_PID_NAMESPACE, CommandScanner
from rocm_exporter.simulator.cards import GIB, MI300A, MI300X, MIB, RX7900XTX, STRIX_HALO
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import add_process
from tests.run.conftest import REAPER, SHELL
from tests.support.processes import COMMAND


def assert_true_to(row, works, rel=0.03):
    assert row.busy_gpu_hours * 3600 == pytest.approx(sum(w.true_busy_seconds for w in works), rel)
    assert row.energy_kwh * 3.6e6 == pytest.approx(sum(w.true_joules for w in works), rel)


def in_container(lockstep_run, gpus, new_root):
    """Returns the run, and a function that shows a process in the container under a new PID."""
    procfs = new_root()
    run = lockstep_run(gpus, procfs=str(procfs))

    def show(host_pid, pid):
        (procfs / str(pid)).symlink_to(run.node.root / f"proc/{host_pid}")

    show(REAPER, REAPER)
    show(SHELL, SHELL)
    return run, show


def test_descendants_count_and_nobody_else(lockstep_run):
    run = lockstep_run(boards(MI300X, 4))
    run.stranger(3), run.stranger(2, 0.3)
    run.sample(2)
    add_process(run.node.tree, 950, "torchrun", "/", parent=SHELL)
    grandchild, sharer = run.start(0, parent=950), run.start(2, 0.6)
    orphan = run.start(1, 0.5, parent=REAPER, cgroup="/elsewhere", uid=7)
    run.sample(40)
    run.node.tree.remove(f"proc/{REAPER}")  # as it has when the last sample is taken
    run.node.stop(grandchild.pid)
    run.stranger(0, pid=grandchild.pid)
    run.sample(5)
    rows = run.rows()
    assert list(rows) == [0, 1, 2]
    assert_true_to(rows[0], [grandchild])
    assert_true_to(rows[1], [orphan])
    assert_true_to(rows[2], [sharer], rel=0.15)
    assert rows[2].estimated_busy_gpu_hours == rows[2].busy_gpu_hours
    assert rows[2].peak_memory_bytes == sharer.vram_bytes
    assert "It left 2 programs on the GPUs" in run.report().text


def test_a_stranger_that_hidepid_hides_keeps_its_load(lockstep_run):
    run = lockstep_run(boards(MI300X, 1))
    own, other = run.start(0, 0.2), run.stranger(0, 0.7)
    procfs = run.node.root / "proc"
    (procfs / "self/ns").mkdir(parents=True)
    (procfs / "self/ns/pid").symlink_to(HOST_PID_NAMESPACE)
    for hidden in ("2/comm", f"{other.pid}/stat"):
        (procfs / hidden).unlink()
    run.sample(40)
    assert_true_to(run.rows()[0], [own], rel=0.25)


radeons = pytest.mark.parametrize("card", [RX7900XTX, STRIX_HALO], ids=["gpu", "apu"])


@radeons
def test_a_desktop_takes_no_more_than_its_own_time(lockstep_run, card):
    run = lockstep_run(boards(card, 1))
    run.stranger(0, 0.02, kind="gfx")
    run.sample(2)
    own = run.start(0, 0.7)
    run.sample(40)
    assert_true_to(run.rows()[0], [own])


@pytest.fixture
def unprivileged(monkeypatch):
    """The open files of PIDs 7 and 8 are denied, which the tests' root cannot be shown."""
    listed = drm_clients.open_files

    def open_files(folder):
        if folder.endswith(("/7/fd", "/8/fd")):
            raise PermissionError
        return listed(folder)

    monkeypatch.setattr(drm_clients, "open_files", open_files)


@radeons
def test_a_hidden_clients_load_does_not_pass_for_the_commands(lockstep_run, unprivileged, card):
    run = lockstep_run(boards(card, 1))
    run.stranger(0, 0.8, kind="gfx", pid=7, vram_bytes=100 * MIB)
    run.sample()
    run.start(0, 0.1)
    run.sample(20)
    row, text = run.rows()[0], run.report().text
    assert (row.busy_gpu_hours, row.idle_gpu_hours, row.energy_kwh) == (0, 0, 0)
    assert "a user that is hidden from here" in text
    assert "\nThe command's use was not measured.\n" in text


def test_a_hidden_client_that_comes_later_shows_by_its_memory(lockstep_run, unprivileged):
    run = lockstep_run(boards(RX7900XTX, 1))
    run.stranger(0, 0.02, kind="gfx", pid=7)  # a quiet desktop, which costs the report nothing
    run.sample(2)
    own = run.start(0, 0.3)
    run.sample(40)
    assert run.record.missing() == []
    assert_true_to(run.rows()[0], [own], rel=0.1)
    game = run.stranger(0, 0.6, kind="gfx", pid=8)
    run.sample(10)
    run.node.stop(game.pid)
    run.sample(10)
    row = run.rows()[0]
    assert row.busy_gpu_hours / row.watched_gpu_hours == pytest.approx(0.33, abs=0.02)
    assert run.record.missing()[0].startswith("for 45 s, ")


@pytest.mark.parametrize("card", [MI300X, MI300A], ids=["gpu", "apu"])
def test_in_a_container_its_processes_are_found_by_their_memory(lockstep_run, new_root, card):
    run, show = in_container(lockstep_run, boards(card, 3), new_root)
    other = run.stranger(2, vram_bytes=20 * GIB)
    run.sample(2)
    twins = [run.start(0, 0.4, vram_bytes=20 * GIB) for _ in range(2)]
    alone = run.start(1, vram_bytes=20 * GIB)
    show(twins[0].pid, 20), show(twins[1].pid, 21)
    show(alone.pid, other.pid)  # the stranger's number on the host
    show(alone.pid, 22)  # a forked child, with the same open files
    run.sample(20)
    assert list(run.rows()) == [0, 1]
    assert_true_to(run.rows()[0], twins)
    assert_true_to(run.rows()[1], [alone])
    assert run.record.missing() == []


def test_in_a_container_a_double_is_not_guessed_at(lockstep_run, new_root):
    run, show = in_container(lockstep_run, boards(MI300X, 1), new_root)
    run.stranger(0, 0.8)
    show(run.start(0, 0.1).pid, 20)
    run.sample(6)
    text = run.report().text
    assert run.rows() == {}
    assert "INCOMPLETE: for 20 s, in this container" in text
    assert "used no GPU" not in text


@pytest.mark.parametrize("seed", range(6))
def test_in_a_container_no_stranger_is_ever_taken_for_the_command(lockstep_run, new_root, seed):
    chance, own, seen = random.Random(seed), set(), set()
    run, show = in_container(lockstep_run, boards(MI300X, 2), new_root)
    sizes = [0, 2 * MIB, GIB, GIB + MIB, 8 * GIB, 30 * GIB]
    for _ in range(40):
        start = chance.choice([run.start, run.stranger])
        work = start(chance.randrange(2), 0.1, vram_bytes=chance.choice(sizes))
        if start == run.start:
            own.add(work.pid)
            show(work.pid, work.pid + 1)
        chance.choice(run.node.workloads).vram_bytes = chance.choice(sizes)
        if len(run.node.workloads) > 4:
            run.node.stop(chance.choice(run.node.workloads).pid)
        run.sample()
        seen |= {p.pid for p in run.record.snapshot.processes if p.container_id == "command"}
    assert seen
    assert seen <= own


def test_an_apus_memory_is_no_part_of_its_small_vram(lockstep_run):
    run = lockstep_run(boards(STRIX_HALO, 1))
    run.start(0, vram_bytes=20 * GIB)
    run.sample(3)
    assert "20.0 GiB  " in run.report().text
    assert not run.record.curves.limits["memory"]


def test_a_gpu_that_was_only_opened_is_left_out(lockstep_run):
    run = lockstep_run(boards(MI300X, 2))
    run.start(1, kind="memory", vram_bytes=2 * MIB, pid=run.start(0).pid)
    run.sample(10)
    assert list(run.rows()) == [0]
    assert "No cause was found: the command kept its GPUs busy." in run.report().text


# Says which of the PIDs in its arguments are the command's, by the real /proc.
ASK = f"""
import sys
from {CommandScanner.__module__} import CommandScanner
ancestor, *pids = map(int, sys.argv[1:])
print(*map(CommandScanner("/sys", "/proc", ancestor)._is_descendant, pids))
"""


def test_real_orphans_are_the_commands_and_an_earlier_child_is_not():
    inner = """orphan=$(setsid sh -c 'sleep 60 >/dev/null 2>&1 & echo $!')
        "$PYTHON" -c "$ASK" $PPID $$ $orphan $EARLIER; kill $orphan $EARLIER"""
    outer = f'sleep 60 & export EARLIER=$!; exec {COMMAND} run sh -c "$0"'
    environment = {"PYTHON": sys.executable, "ASK": ASK, "ROCM_EXPORTER_SYSFS": "/nowhere"}
    done = subprocess.run(
        ["sh", "-c", outer, inner], env=environment, capture_output=True, check=True
    )
    assert done.stdout == b"True True False\n"
