"""Podman and what it runs containers with, from the system's own Debian suite."""

import platform
import re

from tests.components.core import LIBRARIES
from tests.support.components import apt, component, unpack_debs


@component
def podman(folder):
    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    wanted = ["podman", "runc", "conmon", "busybox-static", "golang-github-containers-common"]
    install = ["install", "--simulate", "--no-install-recommends", *wanted]
    plan = apt(suite, "apt-get", "-oDir::State::status=/var/lib/dpkg/status", *install)
    lacking = re.findall(r"^Inst (lib\S+) \(", plan, re.MULTILINE)
    unpack_debs(folder, suite, *wanted, "containernetworking-plugins", *lacking)
    # Podman clears the environment of what it starts, so each program sets its own library path.
    (folder / "wrapped").mkdir()
    for program in ("usr/bin/podman", "usr/bin/conmon", "usr/sbin/runc"):
        wrapper = folder / "wrapped" / program.rpartition("/")[2]
        libraries = f"{folder / LIBRARIES}:{folder / LIBRARIES.removeprefix('usr/')}"
        wrapper.write_text(
            f'#!/bin/sh\nLD_LIBRARY_PATH="{libraries}" exec "{folder / program}" "$@"\n'
        )
        wrapper.chmod(0o755)
