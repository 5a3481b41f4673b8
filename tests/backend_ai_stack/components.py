"""What the whole stack needs besides CI's components. Run it to fetch them."""

import platform
import shutil
from pathlib import Path

from tests.components.backend_ai import uv_pip
from tests.support.components import CHECKOUT, UV, component, fetch_all, run, unpack_debs

SITE = "venv/lib/python3.13/site-packages"


def guard_venv(folder):
    shutil.copy(Path(__file__).with_name("probe_guard.py"), folder / SITE)
    (folder / SITE / "probe_guard.pth").write_text("import probe_guard; probe_guard.install()\n")


@component
def backend_ai_stack(folder):
    """The manager and the agent in one venv, with their servers."""
    programs = ("python=3.13", "etcd", "valkey-server", "postgresql")
    run("micromamba", "create", "-y", "-p", folder / "conda", "-c", "conda-forge", *programs)
    run(UV, "venv", "--python", folder / "conda/bin/python", folder / "venv")
    guard_venv(folder)
    daemons = ("backend.ai-agent==26.9.*", "backend.ai-manager==26.9.*")
    uv_pip(folder, "install", "--compile-bytecode", *daemons, CHECKOUT)
    uv_pip(folder, "uninstall", "rocm-exporter")
    uv_pip(folder, "install", "--no-deps", "backend.ai-install==26.9.*")  # for its fixtures


@component
def docker_engine(folder):
    """Docker, and in `image` the files of the smallest image that a session can run."""
    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    unpack_debs(folder, suite, "docker.io", "containerd", "runc", "tini")
    image = folder / "image"
    unpack_debs(image, suite, "busybox-static", "bash", "libc6", "libc-bin", "libtinfo6")
    unpack_debs(image, suite, "libstdc++6", "libgcc-s1", "libcrypt1")
    for applet in run(image / "bin/busybox", "--list").split():
        # With /bin/ash, the agent's entry point would take the image for Alpine.
        if applet != "ash" and not (image / "bin" / applet).exists():
            (image / "bin" / applet).symlink_to("busybox")
    (image / "etc/passwd").write_text(
        "root:x:0:0::/root:/bin/bash\nwork:x:1100:1100::/home/work:/bin/bash\n"
    )
    (image / "etc/group").write_text("root:x:0:\nwork:x:1100:\n")
    (image / "tmp").mkdir()
    (image / "tmp").chmod(0o1777)


if __name__ == "__main__":
    needed = ["amdsmi", "prometheus", "backend_ai_26.9", "backend_ai_stack", "docker_engine"]
    fetch_all(needed)
