"""Says when the state folder is on a file system that is not fit for a store."""

import os
from pathlib import Path

TEMPORARY_PREFIX = "rocm-exporter-queue-"  # of a folder that is not meant to last
_IN_MEMORY = {"tmpfs", "ramfs", "rootfs", "devtmpfs"}
_ON_A_NETWORK = {
    *("nfs", "nfs4", "cifs", "smb3", "ceph", "lustre", "gpfs", "beegfs", "wekafs"),
    *("fuse.glusterfs", "fuse.ceph-fuse", "fuse.sshfs"),
}


def unfitness(folder: Path, mounts: Path = Path("/proc/self/mountinfo")) -> str | None:
    """In words. None if it is fit, or if there is no telling."""
    try:
        device, lines = folder.stat().st_dev, mounts.read_text(errors="replace").splitlines()
    except OSError:
        return None
    number = f"{os.major(device)}:{os.minor(device)}"
    kinds = (line.partition(" - ")[2].split()[0] for line in lines if line.split()[2] == number)
    kind = next(kinds, None)
    if kind in _IN_MEMORY and not folder.name.startswith(TEMPORARY_PREFIX):
        risk = f"in memory ({kind}), so a reboot erases every bill and fault"
    elif kind in _ON_A_NETWORK:
        risk = f"on a network file system ({kind}), where use from a second host damages the store"
    else:
        return None
    return f"{folder} is {risk}; give `state_dir` a folder on a local disk"
