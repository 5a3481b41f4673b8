"""Chromium, for the tests of the page: the machine's own, or else one that is fetched."""

import re
import shutil
from pathlib import Path

from tests.components.core import LIBRARIES
from tests.support.components import apt, component, require, unpack_debs

COMMANDS = ("chromium-headless-shell", "chromium", "google-chrome", "chromium-browser")


def installed():
    return next(filter(None, map(shutil.which, COMMANDS)), None)


@component
def chromium(folder):
    """The system's own suite has it. Whatever it needs and the system lacks comes along."""
    if installed():  # Debian's headless shell may conflict with it
        return
    suite = re.search(r"VERSION_CODENAME=(\w+)", Path("/etc/os-release").read_text())[1]
    plan = apt(
        suite,
        "apt-get",
        "-oDir::State::status=/var/lib/dpkg/status",
        *("install", "--simulate", "--no-install-recommends"),
        *("chromium-headless-shell", "fonts-dejavu-core"),
    )
    needed = re.findall(r"^Inst (\S+)", plan, re.MULTILINE)
    unpack_debs(folder, suite, *{"chromium-headless-shell", "chromium-common", *needed})


def launch_options():
    if path := installed():
        return {"executable_path": path}
    folder = require("chromium")
    libraries = [folder / LIBRARIES, folder / LIBRARIES / "pulseaudio"]
    return {
        "executable_path": folder / "usr/lib/chromium/chromium-headless-shell",
        "env": {
            "LD_LIBRARY_PATH": ":".join(map(str, libraries)),
            "XDG_DATA_HOME": str(folder / "usr/share"),  # where fontconfig also looks
        },
    }
