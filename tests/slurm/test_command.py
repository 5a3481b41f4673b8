"""`slurm health`, with a stand-in for scontrol that prints what the real one did."""

import pytest
from click.testing import CliRunner

from rocm_exporter.cli import slurm_health
from rocm_exporter.model import (
    DEGRADED,
    HEALTHY,
    UNHEALTHY,
    UNKNOWN,
    ExporterState,
    Feature,
    Gpu,
    Health,
    Snapshot,
)
from rocm_exporter.simulator import cards
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.slurm import scontrol as calls
from tests.slurm.shown import SHOWN
from tests.support.one_shot import run_command, run_on
from tests.support.processes import Exporter, animated, free_port

SHOW, UPDATE = ["show", "node", "gpu1"], ["update", "NodeName=gpu1"]
MISSING = "gpus_missing; action: reboot (rocm-exporter)"


class StandIn:
    def __init__(self, folder):
        self._folder = folder
        (folder / "calls").touch()

    def shows(self, text, update=":"):
        (self._folder / "shown").write_text(text, errors="surrogateescape")
        self.runs(f'if [ "$1" = show ]; then /bin/cat {self._folder}/shown; else {update}; fi')

    def runs(self, script):
        record = f"printf '%s\\0' \"$@\" '' >>{self._folder}/calls"
        (self._folder / "scontrol").write_text(f"#!/bin/sh\n{record}\n{script}\n")
        (self._folder / "scontrol").chmod(0o755)

    @property
    def calls(self):
        text = (self._folder / "calls").read_text(errors="surrogateescape")
        return [call.split("\0") for call in text.split("\0\0") if call]


@pytest.fixture
def scontrol(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SLURMD_NODENAME", "gpu1")
    return StandIn(tmp_path)


@pytest.fixture
def health(monkeypatch):
    """Runs the command in this process, on GPUs in the given states."""

    def run(states, *arguments, **changes):
        gpus = tuple(Gpu(address=str(n), health=Health(state=s)) for n, s in enumerate(states))
        fields = {"sequence": 1, "interval_seconds": 5, "node_read": True, "gpus": gpus} | changes
        monkeypatch.setattr(slurm_health, "take_snapshot", lambda _: Snapshot(**fields))
        return CliRunner().invoke(slurm_health.health, arguments, catch_exceptions=False)

    return run


def test_a_fault_at_a_running_exporter_drains_the_node(make_node, scontrol):
    node = make_node(boards(cards.MI300X, 2))
    scontrol.shows(SHOWN["mixed"])
    with (
        FAULTS["ecc_uncorrectable"](node, node.gpus[1]),
        animated(node),
        Exporter.on(node, rocm=None, interval=5) as exporter,
    ):
        exporter.wait(lambda snapshot: snapshot.node_read)
        done = run_command("slurm", "health", "--url", exporter.url)
    reason = "0000:7d:00.0 ecc_uncorrectable; action: reboot (rocm-exporter, simulated)"
    assert scontrol.calls == [SHOW, [*UPDATE, "State=DRAIN", f'Reason="{reason}"']]
    assert (done.returncode, reason in done.stdout) == (0, True)


def test_a_healthy_node_that_it_reads_itself_is_resumed(make_node, scontrol):
    scontrol.shows(SHOWN["ours_rebooted"])
    done = run_on(make_node(boards(cards.MI300X, 1)), "slurm", "health", "--resume", rocm=None)
    assert (done.returncode, done.stdout) == (0, "gpu1: 1 healthy (simulated); resumed\n")
    assert scontrol.calls == [SHOW, [*UPDATE, "State=UNDRAIN"]]


def test_with_no_exporter_it_does_nothing_and_says_why(scontrol):
    scontrol.shows(SHOWN["ours"])
    url = f"127.0.0.1:{free_port()}"
    done = run_command("slurm", "health", "--resume", "--expect-gpus", "8", "--url", url)
    assert (done.returncode, scontrol.calls) == (3, [])
    assert url in done.stderr


@pytest.mark.parametrize(
    ("states", "arguments", "changes", "status"),
    [
        ([HEALTHY], [], {}, 0),
        ([HEALTHY, DEGRADED], ["--resume"], {}, 0),
        ([HEALTHY, UNKNOWN], ["--resume"], {}, 3),
        ([], ["--resume"], {}, 3),
        ([HEALTHY], ["--resume"], {"age_seconds": 60}, 3),
        ([HEALTHY], ["--resume"], {"node_read": False}, 3),
    ],
    ids=["not asked", "degraded", "unknown", "no GPU", "stale", "partly read"],
)
def test_slurm_is_not_even_asked(scontrol, health, states, arguments, changes, status):
    scontrol.shows(SHOWN["ours"])
    assert (health(states, *arguments, **changes).exit_code, scontrol.calls) == (status, [])


@pytest.mark.parametrize("state", [HEALTHY, UNHEALTHY])
def test_an_operators_drain_is_left(scontrol, health, state):
    scontrol.shows(SHOWN["operator_drained"])
    done = health([state], "--resume")
    assert (done.exit_code, scontrol.calls) == (0, [SHOW])
    assert "left as IDLE+DRAIN ('fan 3" in done.output


@pytest.mark.parametrize(
    ("fault", "is_resumed"),
    [("lost", True), ("recurring", False), ("cordoned", False), ("lost and 1 more", False)],
)
def test_an_unreadable_store_keeps_only_a_drain_that_it_may_know_more_of(
    scontrol, health, fault, is_resumed
):
    scontrol.shows(SHOWN["ours"].replace("ecc_uncorrectable", fault))
    exporter = ExporterState(features={"store_history": Feature(False)})
    assert health([HEALTHY], "--resume", exporter=exporter).exit_code == 0
    assert ([*UPDATE, "State=UNDRAIN"] in scontrol.calls) == is_resumed


def test_a_drain_stays_until_the_fleet_service_has_told_of_the_boards(scontrol, health):
    scontrol.shows(SHOWN["ours"].replace("ecc_uncorrectable", "lost"))
    exporter = ExporterState(features={"fleet_history": Feature(False)})
    done = health([HEALTHY], "--resume", exporter=exporter)
    assert (done.exit_code, scontrol.calls) == (0, []) and "fleet service" in done.output


def test_an_operators_words_go_back_as_they_came(scontrol, health):
    words = '$(date) `id` caf\udce9 "6.12"'
    scontrol.shows(SHOWN["operator_reboot_pending"].replace("new kernel", words))
    assert health([HEALTHY], "--expect-gpus", "2").exit_code == 0
    assert scontrol.calls[1] == [*UPDATE, "State=DRAIN", f'Reason="{MISSING} : {words}"']


def test_a_range_of_nodes_is_not_drained(scontrol, health):
    scontrol.shows(SHOWN["range"])
    done = health([UNHEALTHY], "--node", "gpu[1-2]")
    assert (done.exit_code, scontrol.calls) == (1, [["show", "node", "gpu[1-2]"]])


def test_without_slurms_variables_it_uses_the_usual_path_and_the_hosts_name(
    scontrol, health, monkeypatch, tmp_path
):
    scontrol.shows(SHOWN["idle"])
    monkeypatch.delenv("PATH")
    monkeypatch.delenv("SLURMD_NODENAME")
    monkeypatch.setattr(calls, "USUAL_PATH", str(tmp_path))
    monkeypatch.setattr("socket.gethostname", lambda: "gpu1.example.org")
    assert health([UNHEALTHY]).exit_code == 0
    assert scontrol.calls[1][:3] == [*UPDATE, "State=DRAIN"]


def test_a_missing_scontrol_shows_while_all_is_well(scontrol, health):
    done = health([HEALTHY])
    assert (done.exit_code, "set PATH" in done.output) == (1, True)


def test_a_refused_drain_is_a_failure(scontrol, health):
    scontrol.shows(SHOWN["idle"], update="echo slurm_update error: Invalid user id >&2; exit 1")
    done = health([UNHEALTHY])
    assert (done.exit_code, "Invalid user id" in done.output) == (1, True)


def test_a_controller_that_does_not_answer(scontrol, health, monkeypatch):
    scontrol.runs("exec /bin/sleep 600")
    monkeypatch.setattr(calls, "TIMEOUT_SECONDS", 0.1)
    done = health([UNHEALTHY])
    assert (done.exit_code, "scontrol show: no answer" in done.output) == (1, True)
