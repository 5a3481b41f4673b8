"""The checkout's current code as a wheel, installed beside the agent and leaving its venv alone."""

import os
import sys

from tests.components.backend_ai import NAME, uv_pip
from tests.support.components import CHECKOUT, require, run, unavailable
from tests.support.loopback import has_only_loopback


def build_wheel(folder):
    env = {**os.environ, "PYTHONPATH": str(require(NAME) / "builder")}
    run(sys.executable, "-m", "hatchling", "build", "-twheel", "-d", folder, cwd=CHECKOUT, env=env)
    return next(folder.glob("*.whl"))


def install(wheel, site):
    """Returns the command that runs the agent's Python with `site` on its path."""
    if not has_only_loopback():
        unavailable("Backend.AI is run only where there is no network: use `make test`")
    uv_pip(require(NAME), "install", "--offline", "--no-cache", "--no-deps", "-t", site, wheel)
    return ["env", f"PYTHONPATH={site}:{CHECKOUT}", require(NAME) / "venv/bin/python"]
