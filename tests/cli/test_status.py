import json
import os
import pty
import re
import select
import signal
import subprocess

import pytest
from rich.cells import cell_len
from rich.console import Console

from rocm_exporter.cli.status_lines import render
from rocm_exporter.simulator.cards import GIB
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.tenants import pod, slurm_job
from rocm_exporter.simulator.workloads import Workload, steady
from rocm_exporter.views.node import overview
from tests.support.one_shot import run_command, run_on
from tests.support.processes import COMMAND, Exporter, Running, animated, free_port, variables
from tests.support.waiting import wait_for


def test_piped_it_shows_everything_cleanly_in_80_columns(make_node):
    node = make_node("mi300x-cpx")
    long_name = "[bold]" + "training-" * 12
    node.start(
        Workload(
            gpu=node.gpus[1],
            partition=5,
            cgroup=pod(node, "team", long_name, "main"),
            name="\x1b[2J학습\r:x:",
            demand=steady(0.6),
            vram_bytes=3 * GIB,
        )
    )
    with FAULTS["ecc_uncorrectable"](node, node.gpus[0]), animated(node):
        done = run_on(node, "status")
    assert (done.returncode, done.stderr) == (0, "")
    text = done.stdout
    assert all(cell_len(line) <= 80 and line == line.rstrip() for line in text.split("\n"))
    assert text.replace("\n", "").isprintable()
    assert re.search(r"(?m)^  0  0000:05:00.0  unhealthy +0% +283 MiB +192 GiB +\d+ W", text)
    assert re.search(r"(?m)^  1  CPX NPS1( +0%){5} +60%( +0%){2}$", text)
    assert re.search(
        r"(?m)^ +60% of P5 +3.0 GiB +~\d+ W +PID 4100 <U\+001B>\[2J학습<U\+000D>:x:$", text
    )
    assert f"team/{long_name}/main" in "".join(text.split())
    for words in ("1 unhealthy, 7 healthy", "Simulated", "Action: reboot", "RECENT EVENTS"):
        assert words in text


def test_it_marks_estimates_and_leaves_nothing_out_in_silence(lockstep):
    bench = lockstep("mi250x", rocm=None, expect_gpus=9)
    node = bench.node
    idle, _, ending = (
        node.start(Workload(gpu=node.gpus[index], cgroup=slurm_job(index), demand=steady(load)))
        for index, load in enumerate((0, 0.9, 0.5))
    )
    bench.run(70)
    node.stop(ending.pid)
    for pid in range(7000, 7011):
        node.log(bench.gpu, "[gfxhub0] no-retry page fault (src_id:0 ring:24 vmid:3 pasid:1)")
        node.log(bench.gpu, node.kernel.process.format("python", pid))
    with FAULTS["reset"](node, bench.gpu):
        bench.sample()
    lines = [line.plain for line in render(Console(width=80), overview(bench.run(10)))]
    assert max(map(cell_len, lines)) <= 80
    text = " ".join(" ".join(lines).split())
    for words in (
        "1 node finding, 8 degraded",
        r"0000:05:00.0 degraded 0% .*? \d+ W\* .* \* The power of both dies\.",
        rf"0% \S+ .iB ~0 W Slurm job 0 \(exclusive\) 0% \S+ .iB ~0 W PID {idle.pid} ",
        "exclusive: It alone has work",
        rf"reset, degraded Since 2027-\S+ \S+ UTC \(\d+ s ago\), serial {bench.gpu.serial}",
        "HELD AND IDLE Slurm job 0 on GPU 0: held for",
        "ENDED IN THE LAST 5 MINUTES Slurm job 2 on GPU 2",
        r"UTC GPU 0 reset: .*? \(It has ended",
        r"by PID 7002 python \.\.\. and 2 earlier",
    ):
        assert re.search(words, text), words


def test_url_and_json(make_node):
    node = make_node("mi300a")
    with animated(node), Exporter.on(node) as exporter:
        exporter.wait()
        snapshot = json.loads(run_command("status", "--json", "--url", exporter.url).stdout)
        assert [gpu["address"] for gpu in snapshot["gpus"]] == [gpu.address for gpu in node.gpus]
        with Running([COMMAND, "status", "--watch", "--json", "--url", exporter.url]) as watch:
            wait_for(lambda: watch.log.count("\n") >= 3)
            sequences = [json.loads(line)["sequence"] for line in watch.log.split("\n")[:3]]
        assert sequences == sorted(set(sequences))


def test_an_unreachable_exporter_is_one_line_and_watch_waits_for_it():
    url = f"127.0.0.1:{free_port()}"
    done = run_command("status", "--url", url)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert url in done.stderr
    with Running([COMMAND, "status", "--watch", "--url", url, "--interval", "0.1"]) as watch:
        wait_for(lambda: watch.log.count("Cannot reach the exporter") >= 2)
        assert "\x1b" not in watch.log


def test_no_gpus_is_said_with_the_reason(make_node):
    assert "No GPUs: no AMD GPU found" in run_on(make_node([]), "status", rocm=None).stdout


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 0), (signal.SIGHUP, 0)]
)
def test_watch_redraws_a_terminal_and_gives_it_back(make_node, number, status):
    node = make_node("radeon")
    work = node.start(Workload(gpu=node.gpus[0], demand=steady(0.31)))
    ours, theirs = pty.openpty()
    screen = bytearray()

    def shows(wanted):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 1 << 16))
        return wanted in screen

    env = variables(**node.settings, interval=0.25) | {"TERM": "xterm"}
    command = ["env", "--default-signal=HUP,INT", COMMAND, "status", "--watch"]
    with animated(node), subprocess.Popen(command, env=env, stdout=theirs, stderr=theirs) as watch:
        try:
            wait_for(lambda: shows(b" 31% "))
            work.demand = steady(0.82)
            wait_for(lambda: shows(b" 82% "))
        finally:
            watch.send_signal(number)
        wait_for(lambda: shows(b"\x1b[?1049l"))  # leaves the alternate screen
    os.close(ours)
    os.close(theirs)
    assert watch.returncode == status
    assert b"Traceback" not in screen
