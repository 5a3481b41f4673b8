"""The commands that print and exit."""

import os
import subprocess

from tests.support.processes import COMMAND, variables
from tests.support.real_library import on_real_library


def run_command(*arguments, wrapper=(), env=None):
    return subprocess.run(
        [str(part) for part in (*wrapper, COMMAND, *arguments)],
        env=os.environ | {"COLUMNS": "80"} | (env or {}),
        capture_output=True,
        text=True,
        check=False,
    )


def run_on(node, *arguments, rocm="amdsmi", wrapper=(), env=None, **settings):
    """On a simulated node: through the real library, or with `rocm=None` through sysfs."""
    settings = node.settings | settings
    if rocm:
        wrapper, settings["sysfs"] = on_real_library(node.root, *wrapper, rocm=rocm), "/sys"
    return run_command(*arguments, wrapper=wrapper, env=variables(**settings) | (env or {}))
