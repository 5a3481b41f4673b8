"""The installed command, with real workers, on a simulated node."""

import os
import resource
import subprocess
from contextlib import contextmanager

import pytest
from click.testing import CliRunner

from rocm_exporter.cli.demo import demo
from rocm_exporter.run.ranks import Rank, rank_in
from rocm_exporter.run.report_file import ReportTarget
from rocm_exporter.simulator import training
from rocm_exporter.simulator.cards import MI300X
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, steady
from tests.support.processes import COMMAND, animated, variables
from tests.support.real_library import on_real_library
from tests.support.waiting import wait_for

UNPRIVILEGED = ["unshare", "--map-user=65534", "--map-group=65534"]
AWAIT_INPUT = ["sh", "-c", "echo $PPID; read _; exit 5"]


@contextmanager
def measured(node, command, **environment):
    """Yields once the command's work on the first GPU has been sampled a few times."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with (
        animated(node) as lock,
        subprocess.Popen(command, env=os.environ | environment, text=True, **pipes) as process,
    ):
        reaper = int(process.stdout.readline())
        with lock:
            work = node.start(Workload(gpu=node.gpus[0], demand=steady(0.8), parent=reaper))
        queues = node.root / f"sys/class/kfd/kfd/proc/{work.pid}/queues"
        for number in range(3):  # a change in its queues has them listed in the next sample
            os.utime(queues, (0, number))
            wait_for(lambda: queues.stat().st_atime)
        yield process, lock


def test_an_unprivileged_rank_beside_an_exporter(make_node, tmp_path):
    node = make_node(boards(MI300X, 2))
    node.start(Workload(gpu=node.gpus[1], demand=steady(1)))
    (tmp_path / "config.yaml").write_text("not: [yaml")
    nodes = {
        "config": tmp_path / "config.yaml",
        "state_dir": tmp_path,
        "url": "::",
        "interval": "x",
    }
    settings = variables(**node.settings | nodes | {"sysfs": "/sys"})
    settings |= {"STATE_DIRECTORY": str(tmp_path), "SLURM_PROCID": "3", "SLURM_STEP_NUM_TASKS": "8"}
    run = [COMMAND, "run", "--interval", "0.2", "--report", tmp_path / "r.html", "--", *AWAIT_INPUT]
    command = on_real_library(node.root, *UNPRIVILEGED, *run)
    with measured(node, command, **settings) as (process, _):
        output, report = process.communicate("")
    assert (process.returncode, output) == (5, "")
    assert "(simulated), rank 3 of 8: sh -c 'echo $PPID; read _; exit 5'\n" in report
    assert node.gpus[0].address in report
    assert node.gpus[1].address not in report
    assert "Energy: " in report
    assert sorted(os.listdir(tmp_path)) == ["config.yaml", "r.3.html"]
    assert "<svg" in (tmp_path / "r.3.html").read_text()


def test_a_gpu_that_hangs_at_the_end_costs_neither_the_report_nor_the_status(make_node):
    node = make_node(boards(MI300X, 1))
    node.tree.hangs_on_pipes = True
    command = [COMMAND, "run", "--interval", "0.2", *AWAIT_INPUT]
    with measured(node, command, **variables(**node.settings)) as (process, lock):
        with lock:
            (hang := FAULTS["unresponsive"](node, node.gpus[0])).__enter__()
        _, report = process.communicate("")
    assert process.returncode == 5
    assert node.gpus[0].address in report
    assert "a reading was late" in report
    assert "It left" not in report  # by a sample from before its end
    hang.__exit__(None, None, None)


def test_the_demo_names_its_cause(monkeypatch, tmp_path, capfd):
    for name, seconds in {"SECONDS": 6, "WORKS_FROM": 0, "WARMS_FROM": 0.5}.items():
        monkeypatch.setattr(training, name, seconds)
    monkeypatch.setattr(training, "THROTTLED_FROM", 1)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(demo, ["--run", "--report", "r.html"]).exit_code == 0
    report = capfd.readouterr().err
    assert "(simulated): sh train.sh" in report
    assert "Likeliest cause: Heat slowed a GPU." in report
    assert "of a simulated node" in (tmp_path / "r.html").read_text()


def test_with_nothing_to_plot_an_earlier_report_stays(tmp_path):
    (tmp_path / "r.html").write_text("earlier")
    command = [COMMAND, "run", "--report", tmp_path / "r.html", "true"]
    done = subprocess.run(command, env=variables(sysfs=tmp_path), capture_output=True, check=True)
    assert b"Nothing was measured" in done.stderr
    assert (tmp_path / "r.html").read_text() == "earlier"


def test_a_report_to_standard_output_follows_the_commands_own(tmp_path):
    with (tmp_path / "log").open("w") as log:
        command = [COMMAND, "run", "--report", "/dev/stdout", "echo", "ran"]
        subprocess.run(command, env=variables(sysfs=tmp_path), stdout=log, check=True)
    assert (tmp_path / "log").read_text().startswith("ran\n<!doctype html>")


def test_a_file_that_is_read_only_is_refused(tmp_path):
    (tmp_path / "r.html").touch(0o444)
    command = [*UNPRIVILEGED, COMMAND, "run", "--report", tmp_path / "r.html", "echo", "ran"]
    done = subprocess.run(command, capture_output=True, check=False)
    assert (done.returncode, done.stdout) == (125, b"")
    assert b"Permission denied" in done.stderr


def test_a_report_is_replaced_whole_or_not_at_all(tmp_path):
    (real := tmp_path / "real.html").write_text("earlier")
    real.chmod(0o600)
    (tmp_path / "link.html").symlink_to(real)
    file, limits = (
        ReportTarget(f"{tmp_path}/link.html", None),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (4, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            file.write(b"much later")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (real.read_text(), len(os.listdir(tmp_path))) == ("earlier", 2)
    file.write(b"later")
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("later", 0o600)


@pytest.mark.parametrize(
    ("environment", "rank"),
    [
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, None),  # a batch script
        ({"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}, None),
        ({"RANK": "../x", "WORLD_SIZE": "8"}, None),
        (
            {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2", "RANK": "9", "WORLD_SIZE": "16"},
            Rank(9, 16),
        ),
    ],
)
def test_ranks(environment, rank):
    assert rank_in(environment) == rank
