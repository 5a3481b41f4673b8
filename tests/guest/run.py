"""Installs this checkout in the guest, boots it, and shows what pytest says there.

The arguments are pytest's. The cached system is never written to, so each run starts clean.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.components.core import LIBRARIES
from tests.guest import image
from tests.support.components import CACHE, CHECKOUT, UV, run

LIMIT_SECONDS = 3600
CONSOLE = CACHE / "guest-console.log"
# The guest's own C and C++ libraries are new enough.
ROCM_LIBRARIES = ("libamd_smi*", "libe_smi*", "libmnl*", "libnl*", "libdrm*")


def make_opt_disk(work, pytest_arguments):
    """The guest's /opt: the exporter as docs/install.md installs it, ROCm, and the tests."""
    opt = work / "opt"
    run("cp", "--archive", image.ROOT / "opt", opt)
    for name in ("tests", "systemd"):
        shutil.copytree(CHECKOUT / name, opt / "checkout" / name)
    (opt / "pytest-arguments").write_text("".join(f"{each}\n" for each in pytest_arguments))

    run(UV, "build", "--wheel", "--out-dir", opt, CHECKOUT)
    (wheel,) = opt.glob("*.whl")
    install = [f"/{image.VENV}/bin/pip", "install", "--no-index", f"/opt/{wheel.name}[grpc]"]
    run(*image.inside(*install, binds={"/opt": opt}))

    shutil.copytree(CACHE / "amdsmi/rocm/share", opt / "rocm/share")
    (opt / "rocm/lib").mkdir()
    for pattern in ROCM_LIBRARIES:
        for library in (CACHE / "amdsmi" / LIBRARIES).glob(pattern):
            shutil.copy(library, opt / "rocm/lib", follow_symlinks=False)
    run("mke2fs", "-q", "-t", "ext4", "-d", opt, work / "opt.img", "1G")


def boot(work):
    """Returns once the guest has powered off. Its disks keep their changes over a reboot."""
    (work / "tmp").mkdir()
    CONSOLE.touch()
    (work / "console").touch()
    qemu = [
        *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem", "-smp", "2", "-m", "2048"),
        *("-nodefaults", "-display", "none", "-snapshot"),  # so no network card either
        *("-kernel", "/vmlinuz", "-initrd", "/initrd.img"),
        *("-append", "root=/dev/vda rw console=ttyS0 quiet"),
        *("-drive", f"file=/media/{image.DISK.name},format=raw,if=virtio"),
        *("-drive", "file=/mnt/opt.img,format=raw,if=virtio"),
        *("-serial", "file:/mnt/console", "-serial", "stdio", "-serial", "file:/mnt/status"),
    ]
    binds = {
        "/dev": "/dev",
        "/media": image.FOLDER,
        "/mnt": work,
        "/mnt/console": CONSOLE,
        "/var/tmp": work / "tmp",
    }
    command = image.inside(*qemu, binds=binds)
    subprocess.run(command, stdin=subprocess.DEVNULL, timeout=LIMIT_SECONDS, check=True)


def main():
    if os.geteuid():
        sys.exit("building the guest needs root")
    image.build()
    with tempfile.TemporaryDirectory(prefix="guest-") as folder:
        work = Path(folder)
        make_opt_disk(work, sys.argv[1:])
        print(f"booting; the guest's console is in {CONSOLE}", flush=True)
        boot(work)
        status = (work / "status").read_text().strip()
    sys.exit(int(status) if status else "the guest stopped before its tests had ended")


if __name__ == "__main__":
    main()
