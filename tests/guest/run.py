"""Installs this checkout in the guest, boots it, and shows what pytest says there.

The arguments are pytest's, but for `--nics`, which boots the machine for the NICs' tests and runs
only those. The cached system is never written to, so each run starts clean.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.components.core import LIBRARIES
from tests.guest import image
from tests.guest.reboots import POWER_CUT
from tests.support.components import CACHE, CHECKOUT, UV, run

LIMIT_SECONDS = 3600
CONSOLE = CACHE / "guest-console.log"
# The guest's own C and C++ libraries are new enough.
ROCM_LIBRARIES = ("libamd_smi*", "libe_smi*", "libmnl*", "libnl*", "libdrm*")
KERNEL_OPTIONS = "root=/dev/vda rw console=ttyS0 quiet"
USUAL_MACHINE = ("-kernel", "/vmlinuz", "-initrd", "/initrd.img", "-append", KERNEL_OPTIONS)
# It has an IOMMU, and two devices behind one PCIe switch.
NICS_MACHINE = (
    *("-kernel", "/vmlinuz.new", "-initrd", "/initrd.img.new"),
    *("-append", f"{KERNEL_OPTIONS} intel_iommu=on iommu=pt", "-machine", "q35"),
    *("-device", "intel-iommu", "-device", "pcie-root-port,id=root,chassis=1,addr=10"),
    *("-device", "x3130-upstream,id=switch,bus=root"),
    *("-device", "xio3130-downstream,id=a,bus=switch,chassis=2", "-device", "pci-testdev,bus=a"),
    *("-device", "xio3130-downstream,id=b,bus=switch,chassis=3", "-device", "pci-testdev,bus=b"),
)


def make_opt_disk(work, pytest_arguments):
    """The guest's /opt: the exporter as docs/install.md installs it, ROCm, and the tests."""
    opt = work / "opt"
    run("cp", "--archive", image.ROOT / "opt", opt)
    for name in ("tests", "systemd", "docs"):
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


def make_root_disk(work):
    """It takes the guest's changes. Those of QEMU's own -snapshot would not outlast a power cut."""
    create = ["qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", f"/media/{image.DISK.name}"]
    run(*image.inside(*create, "/mnt/root.qcow2", binds={"/media": image.FOLDER, "/mnt": work}))


def power_on(work, machine, give_up_at):
    """Returns the guest's last word, once it has powered off or has had its power cut."""
    status = work / "status"
    status.write_text("")
    (work / "console").touch()
    command = [
        *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem", "-smp", "2", "-m", "2048"),
        *("-nodefaults", "-display", "none"),  # so no network card either
        *machine,
        *("-drive", "file=/mnt/root.qcow2,format=qcow2,if=virtio"),
        *("-drive", "file=/mnt/opt.img,format=raw,if=virtio"),
        *("-chardev", "file,id=console,path=/mnt/console,append=on"),
        *("-serial", "chardev:console", "-serial", "stdio", "-serial", "file:/mnt/status"),
    ]
    binds = {"/dev": "/dev", "/media": image.FOLDER, "/mnt": work, "/mnt/console": CONSOLE}
    # Each program on the way to QEMU execs the next, so this process is QEMU.
    with subprocess.Popen(image.inside(*command, binds=binds), stdin=subprocess.DEVNULL) as qemu:
        try:
            while qemu.poll() is None and POWER_CUT not in status.read_text():
                if time.monotonic() > give_up_at:
                    sys.exit(f"the guest was still running after {LIMIT_SECONDS} s")
                time.sleep(0.1)
        finally:
            qemu.kill()
    return status.read_text().strip()


def main():
    if os.geteuid():
        sys.exit("building the guest needs root")
    image.build()
    arguments = [each for each in sys.argv[1:] if each != "--nics"]
    if "--nics" in sys.argv:
        machine, arguments = NICS_MACHINE, ["test_nics.py", *arguments]
    else:
        machine, arguments = USUAL_MACHINE, ["--ignore=test_nics.py", *arguments]
    with tempfile.TemporaryDirectory(prefix="guest-") as folder:
        work = Path(folder)
        make_opt_disk(work, arguments)
        make_root_disk(work)
        CONSOLE.write_text("")
        print(f"booting; the guest's console is in {CONSOLE}", flush=True)
        give_up_at = time.monotonic() + LIMIT_SECONDS
        while (status := power_on(work, machine, give_up_at)) == POWER_CUT:
            print("\nthe power was cut; booting again", flush=True)
    sys.exit(int(status) if status else "the guest stopped before its tests had ended")


if __name__ == "__main__":
    main()
