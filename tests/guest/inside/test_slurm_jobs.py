"""Real Slurm's jobs, recorded with the lines of docs/slurm.md."""

import json
import os
import re
import shutil
import stat
import subprocess
import time
from collections import defaultdict
from datetime import datetime
from pathlib import Path

import pytest

from rocm_exporter.simulator.node import SimulatedNode
from rocm_exporter.simulator.profiles import PROFILES
from rocm_exporter.simulator.workloads import Workload, steady
from tests.guest.slurm import CONF, FOLDER, Cluster, blocks, paste
from tests.guest.unit import PATIENCE_SECONDS
from tests.support.components import run
from tests.support.processes import animated
from tests.support.waiting import wait_for

COMMAND = "/opt/rocm-exporter/bin/rocm-exporter"
GRES = CONF.with_name("gres.conf")
RUNS = FOLDER / "controller/runs.log"
SETTINGS = f"""\
GresTypes=gpu,shard
SelectTypeParameters=CR_CPU
MinJobAge=3600
JobCompType=jobcomp/filetxt
JobCompLoc={RUNS}
"""
REAL_CGROUPS = "BindReadOnlyPaths=/sys/fs/cgroup"


@pytest.fixture
def node():
    node = SimulatedNode(Path("/run/node"), PROFILES["mi300x"]())
    with animated(node, step_seconds=2) as node.lock:
        yield node
    shutil.rmtree(node.root)


@pytest.fixture
def cluster(node):
    """gres.conf lists the GPUs backwards, so that no number is a GPU's place on the bus.

    Debian's Slurm lacks ROCm SMI, so its AutoDetect changes nothing.
    """
    Path("/dev/dri").mkdir(exist_ok=True)
    files = {128 + gpu.minor: f"/dev/dri/renderD{128 + gpu.minor}" for gpu in node.gpus[::-1]}
    for minor, file in files.items():
        os.mknod(file, stat.S_IFCHR | 0o666, os.makedev(226, minor))
    listed = "".join(f"Name=gpu File={file}\n" for file in files.values())
    GRES.write_text(f"AutoDetect=rsmi\n{listed}")
    cluster = Cluster()
    cluster.start("CPUs=8 Gres=gpu:8,shard:64", SETTINGS)
    scripts, settings, reconfigure = blocks("Record jobs")
    paste(scripts)
    paste(*blocks("Job arrays and shards"))
    for hook in ("prolog", "epilog"):  # the one addition: where the simulated GPUs are
        run("sed", "-i", f"1a export ROCM_EXPORTER_SYSFS={node.root}/sys", script(hook))
    report = blocks("Report on a Slurm job", "usage.md")[-1]
    script("epilog").write_text(script("epilog").read_text().replace("exit 0", report + "exit 0"))
    cluster.configure(settings)
    paste(reconfigure)
    yield cluster
    cluster.remove()
    # The next cluster numbers its jobs from 1 again.
    for file in (GRES, *files.values(), *Path("/run").glob("job-*")):
        os.unlink(file)


def script(hook):
    return Path(f"/usr/local/sbin/gpu-{hook}")


def patiently(condition):
    return wait_for(lambda: time.sleep(2) or condition(), 3 * PATIENCE_SECONDS)


def submit(count, seconds, *options, gres="gpu"):
    command = f"--wrap=echo $$ $SLURM_JOB_GPUS >/run/job-$SLURM_JOB_ID; exec sleep {seconds}"
    usual = "--parsable", "--output=/dev/null", "--account=physics", f"--gres={gres}:{count}"
    return run("sbatch", *usual, *options, command).strip()


def put_to_work(node, job):
    """On the first of its GPUs, which is returned."""
    pid, numbers = patiently(lambda: Path(f"/run/job-{job}").read_text().split())
    gpu = node.gpus[::-1][int(numbers.split(",")[0])]
    with node.lock:
        node.start(Workload(gpu=gpu, demand=steady(0.8), pid=int(pid)))
    return gpu.address


def slurms_gpu_seconds():
    """By job, once all have ended."""
    patiently(lambda: not run("squeue", "--noheader"))
    listing = "squeue", "--noheader", "--states=all", "--array", "--format=%A %S %e %b"
    jobs = [line.split() for line in run("env", "SLURM_TIME_FORMAT=%s", *listing).splitlines()]
    return {job: (int(end) - int(start)) * int(gres[-1]) for job, start, end, gres in jobs}


def our_gpu_seconds(*arguments):
    rows = json.loads(run(COMMAND, "usage", "--format=json", *arguments))["rows"]
    seconds = defaultdict(float)
    for row in rows:  # each run of a requeued job may have its own
        seconds[row["key"]] += row["held_gpu_hours"] * 3600
    return {key: round(value) for key, value in seconds.items() if key[0] != "("}


def test_held_time_is_slurms_own(cluster, node, unit):
    unit.start(node, drop_in=REAL_CGROUPS, interval=5)
    unit.wait()
    wasteful, idle, busy, cancelled = (submit(gpus, 900) for gpus in (4, 2, 1, 1))
    used = put_to_work(node, wasteful)
    put_to_work(node, busy)
    snapshot = unit.wait(lambda s: len(s.allocations) == 8 and len(s.containers) == 2)
    assert (used, f"job_{wasteful}") in {(a.gpu, a.container_id) for a in snapshot.allocations}
    info = unit.scrape().all("container_info", slurm_job_id=idle)[0].labels
    assert (info["slurm_user"], info["slurm_partition"]) == ("root", "all")

    run("scancel", cancelled)
    short, array = submit(1, 30), submit(1, 10, "--array=1-3")
    patiently(lambda: run("squeue", "--noheader", f"--jobs={short}", "--format=%T") == "RUNNING\n")
    unit.stop()  # so one job ends, and the array runs, with no exporter
    patiently(lambda: len(run("squeue", "--noheader").splitlines()) == 3)
    unit.start(node, drop_in=REAL_CGROUPS, interval=5)
    unit.wait(lambda s: len(s.allocations) == 7 and s.sequence > 6)
    run("scancel", wasteful, idle, busy)

    slurms = slurms_gpu_seconds()
    unit.wait(lambda snapshot: not snapshot.allocations)
    print(f"GPU-seconds by Slurm: {slurms}")
    assert len(slurms) == 8
    assert our_gpu_seconds("--by=job") == slurms
    assert our_gpu_seconds("--by=user") == {"root": sum(slurms.values())}
    assert len(our_gpu_seconds("--by=job", f"--job={array}")) == 3
    assert "used 1 of its 4 GPUs" in run(COMMAND, "usage", "--job", wasteful)
    assert "used 1 of its 4 GPUs" in Path("/var/log/gpu-jobs.log").read_text()
    assert "used no GPU" in run(COMMAND, "usage", "--job", idle)


def test_a_lost_epilog_ends_with_the_jobs_cgroup(cluster, node, unit):
    script("epilog").write_text("#!/bin/sh\n")
    unit.start(node, drop_in=REAL_CGROUPS, interval=5)
    unit.wait()
    job = submit(1, 30)
    unit.wait(lambda snapshot: snapshot.allocations)
    slurms = slurms_gpu_seconds()
    unit.wait(lambda snapshot: not snapshot.allocations)
    assert our_gpu_seconds("--by=job") == {job: pytest.approx(slurms[job], abs=5)}


def slurms_runs():
    """The seconds of each run, by job, once all have ended."""
    patiently(lambda: not run("squeue", "--noheader"))
    runs = defaultdict(list)
    for job, *times in re.findall(r"JobId=(\d+).* StartTime=(\S+) EndTime=(\S+)", RUNS.read_text()):
        start, end = map(datetime.fromisoformat, times)
        runs[job].append((end - start).total_seconds())
    return runs


def test_a_pause_shards_and_a_requeue(cluster, node, unit):
    def holders(snapshot):
        return {each.container_id: each.gpu for each in snapshot.allocations}

    unit.start(node, drop_in=REAL_CGROUPS, interval=10, source="sysfs")  # it is slow enough
    unit.wait()
    steps = "srun sleep 15; touch /run/paused; sleep 100; srun sleep 15"
    with subprocess.Popen(["salloc", "--gres=gpu:1", "sh", "-c", steps]) as salloc:
        [paused] = holders(unit.wait(holders))
        requeued = submit(2, 60, "--requeue")
        used = put_to_work(node, requeued)
        snapshot = unit.wait(lambda s: len(s.allocations) == 3)
        assert (used, f"job_{requeued}") in {(a.gpu, a.container_id) for a in snapshot.allocations}
        with node.lock:
            node.stop(node.workloads[0].pid)
        run("scontrol", "requeue", requeued)
        small, large = submit(1, 80, gres="shard"), submit(7, 50, gres="shard")
        held = holders(unit.wait(lambda s: {f"job_{small}", f"job_{large}"} <= holders(s).keys()))
        assert held[f"job_{small}"] == held[f"job_{large}"]
        paused_at = patiently(lambda: Path("/run/paused").stat().st_mtime)
        time.sleep(max(0, paused_at + 85 - time.time()))
        assert paused in holders(unit.wait())
    assert salloc.returncode == 0

    runs = slurms_runs()
    unit.wait(lambda snapshot: not snapshot.allocations)
    sizes = {paused.removeprefix("job_"): 1, requeued: 2, small: 1 / 8, large: 7 / 8}
    slurms = {job: size * sum(runs[job]) for job, size in sizes.items()}
    ours = our_gpu_seconds("--by=job")
    print(f"Slurm's runs: {dict(runs)}; its GPU-seconds: {slurms}; ours: {ours}")
    assert len(runs[requeued]) == 2
    assert ours == pytest.approx(slurms, abs=1)
