"""A real Podman with storage, settings and a parent cgroup of its own."""

import contextlib
import os
import shutil
import tarfile
from pathlib import Path

from tests.support.components import require, run, unavailable
from tests.support.waiting import wait_for

_CONFIG = """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
netns = "none"
[network]
network_backend = "cni"
network_config_dir = "{folder}/networks"
cni_plugin_dirs = ["{podman}/usr/lib/cni"]
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
tmp_dir = "{folder}/tmp"
runtime = "runc"
conmon_path = ["{podman}/wrapped/conmon"]
[engine.runtimes]
runc = ["{podman}/wrapped/runc"]
"""


class Podman:
    """Use in a `with` block. `folder` must be short, since it holds sockets."""

    def __init__(self, folder):
        self._podman, self.folder = require("podman"), folder
        if os.geteuid() or not os.access("/sys/fs/cgroup", os.W_OK):
            unavailable("Podman needs root and a writable cgroup tree")
        self.cgroup_parent = f"/rocm-exporter-test-{folder.name}"
        (folder / "containers.conf").write_text(_CONFIG.format(folder=folder, podman=self._podman))
        self.policy = folder / "policy.json"
        self.policy.write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
        self.command = [
            "env",
            f"CONTAINERS_CONF={folder}/containers.conf",
            f"{self._podman}/wrapped/podman",
            f"--root={folder}/storage",
            f"--runroot={folder}/run",
            "--storage-driver=vfs",
        ]

    def __call__(self, *arguments):
        return run(*self.command, *arguments).strip()

    def import_busybox(self, name):
        with tarfile.open(self.folder / "busybox.tar", "w") as image:
            busybox = shutil.which("busybox", path=f"{self._podman}/bin:{self._podman}/usr/bin")
            image.add(busybox, "bin/busybox")
        self("import", "--signature-policy", self.policy, self.folder / "busybox.tar", name)

    def start(self, *arguments):
        """Returns the container's id."""
        return self("run", "--detach", f"--cgroup-parent={self.cgroup_parent}", *arguments)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self("rm", "--all", "--force", "--time=0")
        for pattern in ("", "/*"):
            for parent in Path("/sys/fs/cgroup").parent.glob(
                f"cgroup{pattern}{self.cgroup_parent}"
            ):
                for group, _, _ in os.walk(parent, topdown=False):
                    _remove_cgroup(group)


def _remove_cgroup(group):
    def removed():
        with contextlib.suppress(FileNotFoundError):  # one hierarchy can have two names
            os.rmdir(group)  # busy until conmon has exited
        return True

    wait_for(removed)
