"""`demo --nodes`, by the commands that it prints."""

import os
import re
import shlex
import subprocess

import pytest
from click.testing import CliRunner

from rocm_exporter.cli.demo import demo
from rocm_exporter.simulator.fleet_story import fleet_story
from tests.support.processes import COMMAND, Exporter
from tests.support.waiting import wait_for

# What each command's comment promises.
PROMISED = {
    "lacks a silent node": "INCOMPLETE: cloud/sim-04",
    "is gone": "sim-04 is retired",
    "a GPU failed": "Likeliest cause: A GPU failed",
    "heat slowed": "Likeliest cause: Heat slowed",
    "idle": "For the user to mend",
    "failed in two nodes": "unhealthy: recurring",
    "worst boards": "692412000104",
}


def test_each_command_that_it_prints_does_what_it_says(tmp_path):
    (token := tmp_path / "a token").write_text("secret")
    with Exporter([COMMAND, "demo", "--nodes=4", "--token-file", token]) as running:
        wait_for(lambda: "reliability" in running.log)
        exported = shlex.split(re.search(r"export (.*)", running.log)[1])
        env = os.environ | dict(each.split("=", 1) for each in exported)
        printed = re.findall(r"^  rocm-exporter (.*) # (.*)", running.log, re.MULTILINE)
        for (command, comment), (promise, words) in zip(printed, PROMISED.items(), strict=True):
            arguments = [COMMAND, *shlex.split(command)]
            output = subprocess.run(
                arguments, env=env, capture_output=True, text=True, check=False
            ).stdout
            assert (promise in comment, words in output) == (True, True), output
            assert "(simulated)" in output or command.startswith("retire")


@pytest.mark.parametrize("count", [4, 5, 32])
def test_no_gpu_has_two_jobs_and_no_serial_two_places_at_once(count):
    nodes = fleet_story(count, 1_800_000_000)
    for node in nodes:
        assert all(a.end <= b.start for a, b in zip(node.jobs, node.jobs[1:], strict=False))
    last = [b.serial for node in nodes for b in node.boards if b.until > 1_800_000_000]
    assert len(set(last)) == len(last) == 8 * count


@pytest.mark.parametrize("options", ["--nodes=3", "--nodes=4 --fault=reset", "--nodes=4 --run"])
def test_what_it_cannot_simulate_is_refused(options):
    result = CliRunner().invoke(demo, options)
    assert (result.exit_code, "--nodes" in result.output) == (2, True)
