"""A Docker engine with an image for sessions, on the private host that the test runs on."""

import json
import os
import stat
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.components import require, run
from tests.support.processes import Running
from tests.support.waiting import wait_for

IMAGE = "stable/session:1.0-ubuntu22.04"
LABELS = {
    "kernelspec": "1",
    "features": "batch query uid-match",
    "base-distro": "ubuntu22.04",
    "runtime-type": "app",
    "runtime-path": "/bin/false",
    "accelerators": "rocm",
    "resource.min.cpu": "1",
    "resource.min.mem": "256m",
    "resource.min.rocm.device": "0",
}


def path():
    folder = require("docker_engine")
    return f"{folder}/usr/bin:{folder}/usr/sbin:{os.environ['PATH']}"


def docker(*arguments, **options):
    return run("docker", *arguments, env={"PATH": path()}, **options)


def host_config(container_id):
    return json.loads(docker("inspect", container_id))[0]["HostConfig"]


@contextmanager
def engine(folder):
    cgroup = os.environ["KUBELET_CGROUP"]  # private_host.sh makes it, and removes it afterwards
    _give_the_host_gpu_files()
    command = ["dockerd", "--bridge=none", "--iptables=false", "--ip-forward=false"]
    command += [f"--data-root={folder}/docker", f"--cgroup-parent=/{cgroup}"]
    with Running(command, {"PATH": path()}) as daemon:
        wait_for(lambda: "API listen on" in daemon.log, 180)
        labels = " ".join(f'ai.backend.{key}="{value}"' for key, value in LABELS.items())
        files = ["tar", "--create", "--directory", require("docker_engine") / "image", "."]
        with subprocess.Popen(files, stdout=subprocess.PIPE) as tar:
            docker("import", "--change", f"LABEL {labels}", "-", IMAGE, stdin=tar.stdout)
        yield


def _give_the_host_gpu_files():
    """Docker hands on only true device files, so these are /dev/null under the GPUs' names."""
    dev = Path("/run/dev")
    dev.mkdir()
    run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", dev)
    for folder in ("pts", "shm", "dri"):
        (dev / folder).mkdir()
    for folder in ("pts", "shm"):
        run("mount", "--bind", f"/dev/{folder}", dev / folder)
    (dev / "fd").symlink_to("/proc/self/fd")
    sources = {name: name for name in ("null", "zero", "full", "random", "urandom", "ptmx")}
    sources |= dict.fromkeys(["kfd", *(f"dri/renderD{n}" for n in range(128, 192))], "null")
    for name, source in sources.items():
        os.mknod(dev / name, stat.S_IFCHR, os.stat(f"/dev/{source}").st_rdev)
        (dev / name).chmod(0o666)
    run("mount", "--move", dev, "/dev")
