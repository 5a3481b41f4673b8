"""Installed outside the checkout. The packages come from uv's cache, which `make` has filled."""

import os
import sys

import pytest

from tests.support.components import CHECKOUT, UV, run
from tests.support.processes import Exporter


def built_wheel(folder):
    run(UV, "build", "--offline", "--out-dir", folder, CHECKOUT)  # by way of the sdist
    return next(folder.glob("*.whl"))


def git_url(folder):
    run("git", "clone", "--quiet", CHECKOUT, folder)
    return f"git+file://{folder}"


@pytest.mark.parametrize("origin", [built_wheel, git_url])
def test_the_demo_serves_metrics(origin, tmp_path):
    venv = tmp_path / "venv"
    run(UV, "venv", "--python", sys.executable, venv)
    cached = tmp_path / "constraints.txt"
    cached.write_text(run(UV, "pip", "freeze", "--exclude-editable", "--python", sys.executable))
    install = ["install", "--offline", "--python", venv, "--constraints", cached]
    run(UV, "pip", *install, origin(tmp_path / "origin"))
    where = run(venv / "bin/python", "-c", "import rocm_exporter as r; print(r.__file__)", cwd=venv)
    assert where.startswith(str(venv))
    # With no capabilities, root may do no more than any user.
    unprivileged = (
        ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    )
    with Exporter([*unprivileged, venv / "bin/rocm-exporter", "demo"], cwd=tmp_path) as exporter:
        exporter.wait(lambda snapshot: snapshot.containers)
        scrape = exporter.scrape()
    assert len(scrape.all("power_watts")) == 8
    assert len(scrape.all("info", simulated="true")) == 8
