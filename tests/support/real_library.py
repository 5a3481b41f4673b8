"""Runs a command on the real libamd_smi, with a simulated node as its /sys and /dev."""

import functools
import os
import subprocess

from tests.components.core import LIBRARIES
from tests.support.components import require, unavailable

# The overlay gives every program the newer glibc that the library needs.
_ENTER = """
set -e
node=$1 libraries=$2 system=$3; shift 3
for device in null zero urandom; do
    touch "$node/dev/$device"; mount --bind /dev/$device "$node/dev/$device"
done
mkdir -p "$node/dev/shm"; mount --bind /dev/shm "$node/dev/shm"
mount --bind "$node/sys" /sys
mount --rbind "$node/dev" /dev
mount -t overlay overlay -o "ro,lowerdir=$libraries:$system" "$system"
exec "$@"
"""
UNSHARE = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]


@functools.cache
def _can_mount():
    probe = [*UNSHARE, "mount", "-t", "overlay", "-o", "ro,lowerdir=/usr:/etc", "overlay", "/mnt"]
    return subprocess.run(probe, capture_output=True, check=False).returncode == 0


def with_troubled_reads():
    """The variables under which a read meets with the simulator's `Trouble`."""
    return {"LD_PRELOAD": str(require("troubled_reads") / "troubled_reads.so")}


def on_real_library(root, *command, rocm="amdsmi"):
    """The command line that does so. The command keeps the process id, so signals reach it."""
    libraries = require("amdsmi") / LIBRARIES
    if not _can_mount():
        unavailable("this machine allows no private mount namespace")
    enter = [*UNSHARE, "sh", "-c", _ENTER, "sh", root, libraries, f"/{LIBRARIES}"]
    return [str(part) for part in (*enter, "env", f"ROCM_PATH={require(rocm)}/rocm", *command)]
