"""The guest's Debian system. It is built once, and again when this file or a dependency changes."""

import hashlib
import os
import re
import shutil
import tomllib
from pathlib import Path

from tests.support.components import CACHE, CHECKOUT, UV, apt, run, unpack_debs

SUITE, PYTHON = "trixie", "3.13"
PACKAGES = [
    *("systemd-sysv", "udev", "kmod", "procps", "python3-venv"),
    "linux-image-amd64",  # the cloud kernel has no DRM and no soft-RoCE
    *("docker.io", "docker-cli", "busybox-static"),
    *("podman", "crun", "uidmap", "libpam-systemd", "dbus", "dbus-user-session"),
    *("slurmctld", "slurmd", "slurm-client", "munge", "sudo", "iproute2"),
    *("ibverbs-utils", "ibverbs-providers", "pciutils"),
    *("qemu-system-x86", "qemu-utils"),  # run from here, so that the host needs none
]
NEW_KERNEL_SUITE = "forky"  # the soft-RoCE of Linux 6.12 counts no bytes
TEST_TOOLS = ["pytest", "pytest-timeout", "trustme"]
VENV = "opt/rocm-exporter"

FOLDER = CACHE / "guest"
ROOT, DISK = FOLDER / "root", FOLDER / "root.img"
FILES = {
    "etc/hostname": "guest",
    "etc/hosts": "127.0.0.1 localhost guest",
    "etc/fstab": "/dev/vdb /opt ext4 defaults",
    # Emulation is slow, and slower on a busy host.
    "etc/systemd/system.conf.d/slow.conf": (
        "[Manager]\nDefaultTimeoutStartSec=600\nDefaultDeviceTimeoutSec=600"
    ),
    "etc/docker/daemon.json": '{"iptables": false, "ip6tables": false, "bridge": "none"}',
    "etc/initramfs-tools/conf.d/small": "MODULES=list",
    "etc/initramfs-tools/modules": "virtio_pci\nvirtio_blk\next4",
    "etc/systemd/system/tests.service": (
        "[Unit]\nAfter=multi-user.target\n[Service]\nExecStart=/opt/checkout/tests/guest/boot.sh\n"
        "[Install]\nWantedBy=multi-user.target"
    ),
}


def build():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    requirements = [*project["dependencies"], *project["optional-dependencies"]["grpc"]]
    recipe = hashlib.sha256(Path(__file__).read_bytes() + repr(requirements).encode()).hexdigest()
    stamp = FOLDER / ".built"
    if stamp.exists() and stamp.read_text() == recipe:
        return
    print("building the guest's system", flush=True)
    shutil.rmtree(FOLDER, ignore_errors=True)
    _install_debian()
    _install_new_kernel()
    _install_python(requirements + TEST_TOOLS)
    run("mke2fs", "-q", "-t", "ext4", "-d", ROOT, DISK, "4G")
    stamp.write_text(recipe)


def inside(*command, binds=None):
    """The command line that runs a program of the guest's on the host, at the host's speed."""
    mounts = [f'mount --bind "{source}" "$0{target}"' for target, source in (binds or {}).items()]
    script = " && ".join([*mounts, 'exec chroot "$0" "$@"'])
    return ["unshare", "--mount", "sh", "-c", script, ROOT, *command]


def _install_debian():
    tools, files = FOLDER / "tools", FOLDER / "files"
    unpack_debs(tools, "bookworm", "mmdebstrap")
    for name, content in FILES.items():
        (files / name).parent.mkdir(parents=True, exist_ok=True)
        (files / name).write_text(content + "\n")
    apt(SUITE, "apt-get", "check")  # writes the suite's sources.list
    run(
        *("unshare", "--mount"),  # an interrupted build must not leave /sys mounted in the cache
        tools / "usr/bin/mmdebstrap",
        "--variant=apt",
        f"--include={','.join(PACKAGES)}",
        "--dpkgopt=force-confold",
        f"--essential-hook=sync-in {files} /",
        *(SUITE, ROOT, CACHE / "apt" / SUITE / "sources.list"),
        env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"},
    )
    run(*inside("systemctl", "enable", "tests.service"))
    # A test that needs one of these starts it.
    run(*inside("systemctl", "disable", "docker", "containerd", "slurmctld", "slurmd", "munge"))
    shutil.rmtree(ROOT / "etc/systemd/system/timers.target.wants")
    run(*inside("useradd", "--create-home", "--uid", "1000", "tenant"))


def _install_new_kernel():
    """Beside the suite's own, as /vmlinuz.new and /initrd.img.new."""
    needs = apt(NEW_KERNEL_SUITE, "apt-cache", "depends", "--recurse", "-i", "linux-image-amd64")
    parts = re.findall(r"(?m)^(linux-\w+-(\d\S+\d-amd64))$", needs)
    unpack_debs(ROOT, NEW_KERNEL_SUITE, *(package for package, _ in parts))
    version = parts[0][1]
    (ROOT / "vmlinuz.new").symlink_to(f"usr/lib/modules/{version}/vmlinuz")
    run(*inside("depmod", version))
    run(*inside("mkinitramfs", "-o", "/initrd.img.new", version, binds={"/dev": "/dev"}))


def _install_python(requirements):
    run(*inside("python3", "-m", "venv", f"/{VENV}"))
    packages = f"{VENV}/lib/python{PYTHON}/site-packages"
    install = ["pip", "install", "--python-version", PYTHON, "--link-mode", "copy"]
    run(UV, *install, "--target", ROOT / packages, *requirements)
    run(*inside("python3", "-m", "compileall", "-q", f"/{packages}"))
