"""The installed `slurm prolog` and `epilog`, with no exporter, as slurmd runs them."""

import os
import subprocess
import time

import pytest

from rocm_exporter.simulator import cards
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.slurm import job_files
from rocm_exporter.slurm.job_reader import JobReader
from tests.support.holders import slurmd_environment
from tests.support.one_shot import run_on
from tests.support.processes import COMMAND
from tests.support.waiting import wait_for


@pytest.fixture
def node(make_node):
    return make_node(boards(cards.MI300X, 2))


@pytest.fixture
def state(new_root):
    return new_root() / "state"


def hook(name, node, state, *more, **told):
    """Returns what it said. It must exit 0."""
    roots = ["--sysfs", node.settings["sysfs"], "--procfs", node.settings["procfs"]]
    folder = [] if "--state-dir" in more else ["--state-dir", str(state)]
    command = [COMMAND, "slurm", name, *folder, *roots, *more]
    python = {name: value for name, value in os.environ.items() if name.startswith("PYTHON")}
    environment = python | slurmd_environment(told.pop("number", 7), [1], **told)
    return subprocess.run(
        command, env=environment, check=True, capture_output=True, text=True
    ).stderr


def jobs(node, state):
    boot = (node.root / "proc/sys/kernel/random/boot_id").read_text().strip()
    return JobReader(state, node.settings["sysfs"], boot).jobs(time.monotonic()) or ()


def test_a_job_is_recorded_and_reported_with_no_exporter(node, state):
    start = int(time.time()) - 36
    hook("prolog", node, state, job_start_time=start, job_user="=ada\n\x1b[2J")
    [job] = wait_for(lambda: jobs(node, state))
    assert (job.id, job.places, job.has_ended) == ("7", ((node.gpus[1].address, None),), False)
    hook("epilog", node, state, job_start_time=start, job_end_time=start + 36)
    wait_for(lambda: jobs(node, state)[0].has_epilog)
    report = run_on(node, "usage", "--job", "7", rocm=None, state_dir=state).stdout
    assert f"{node.gpus[1].address}      0.0100" in report
    assert "use was not measured" in report and "\x1b" not in report
    assert state.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("name", ["prolog", "epilog"])
@pytest.mark.parametrize(
    ("arguments", "told", "why"),
    [
        (["--state-dri", "x"], {}, "No such option"),
        (["--config", "/nonexistent"], {}, "/nonexistent"),
        (["--state-dir", "/proc/nowhere"], {}, "/proc/nowhere"),
        (["--state-dir", "off"], {}, "no state folder"),
        ([], {"number": "../7"}, "SLURM_JOB_ID"),
        ([], {"job_gpus": "all"}, "SLURM_JOB_GPUS"),
        ([], {"script_context": "prolog_task"}, "name it as Prolog"),
    ],
)
def test_whatever_is_wrong_it_says_so_and_exits_0(node, state, name, arguments, told, why):
    wait_for(lambda: why in hook(name, node, state, *arguments, **told))  # a slow run says less
    assert not jobs(node, state)


def test_a_job_with_no_gpu_leaves_nothing(node, state):
    hook("prolog", node, state, job_gpus="")
    assert not state.exists()


def test_a_hung_folder_holds_up_no_job_and_loses_none(node, state):
    with job_files.locked(state):
        assert "has not answered" in hook("prolog", node, state)
        assert not jobs(node, state)
    assert wait_for(lambda: jobs(node, state))[0].user == "ada"


def test_a_damaged_record_costs_only_itself(node, state, caplog):
    hook("prolog", node, state)
    wait_for(lambda: jobs(node, state))
    (state / job_files.WAITING / "8-1-x.json").write_bytes(b'{"key": \xff')
    assert [job.id for job in jobs(node, state)] == ["7"]
    assert "8-1-x.json cannot be read" in caplog.text


def test_a_hook_imports_nothing_slow(node, state):
    finished = run_on(node, "slurm", "prolog", rocm=None, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.split("|")[-1].strip() for line in finished.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"asyncio", "aiohttp", "rocm_exporter.pipeline.pipeline"}
