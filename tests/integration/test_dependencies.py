"""What pyproject.toml declares, against the imports, the locks and the floors themselves."""

import ast
import asyncio
import re
import sys
from importlib.metadata import distribution

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.components.floors import FLOORS, PROJECT, REQUIRED
from tests.support.components import CHECKOUT, UV, require, run
from tests.support.migrating import dashboard
from tests.support.otlp import Receiver
from tests.support.processes import Exporter
from tests.support.waiting import wait_for

NOT_OURS_TO_INSTALL = ("rocm_exporter", "ai.backend")


def versions(text):
    pins = re.findall(r"^([\w.-]+)==([^\s;]+)", text, re.MULTILINE)
    return {canonicalize_name(name): Version(version) for name, version in pins}


def imported():
    for file in (*CHECKOUT.glob("exporter/**/*.py"), *CHECKOUT.glob("plugin/**/*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module


def test_every_import_is_of_a_declared_package():
    files = [file for each in REQUIRED for file in distribution(Requirement(each).name).files]
    modules = {
        ".".join(file.parts[:end]).removesuffix(".py")
        for file in files
        for end in range(1, len(file.parts) + 1)
    }
    foreign = {
        name
        for name in imported()
        if name.split(".")[0] not in sys.stdlib_module_names
        and not name.startswith(NOT_OURS_TO_INSTALL)
    }
    assert {"yarl", "opentelemetry.sdk.resources"} <= foreign
    assert foreign - modules == set()


@pytest.mark.parametrize("lock", ["image", "tools"])
def test_a_lock_has_what_is_declared_and_no_address(lock):
    text = (CHECKOUT / f"locks/{lock}.txt").read_text()
    assert all(re.fullmatch(r"[\w.-]+==[\w.]+( ; [^:/@]+)?", line) for line in text.splitlines())
    locked, tools = versions(text), PROJECT["dependency-groups"]["dev"] if lock == "tools" else []
    for needed in map(Requirement, [*REQUIRED, *tools]):
        assert locked[canonicalize_name(needed.name)] in needed.specifier, "run `make lock`"


def test_the_image_has_the_versions_that_are_tested():
    image, tools = (versions((CHECKOUT / f"locks/{n}.txt").read_text()) for n in ("image", "tools"))
    assert image.items() <= tools.items()


async def test_it_serves_pushes_and_migrates_on_its_floors(tmp_path):
    venv = require("floors") / "venv"
    installed = versions(run(UV, "pip", "freeze", "--python", venv))
    assert versions("\n".join(FLOORS)).items() <= installed.items(), "remove .cache/floors"
    command = venv / "bin/rocm-exporter"
    receiver = Receiver()
    async with receiver.over_grpc() as url:
        env = {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc", "OTEL_METRIC_EXPORT_INTERVAL": "500"}
        with Exporter([command, "demo", "--otlp-endpoint", url], env) as demo:
            await asyncio.to_thread(
                wait_for, lambda: any(len(push.all("hw.power")) == 8 for push in receiver.pushes)
            )
            assert len(demo.scrape().all("power_watts")) == 8
            assert "llm-train-0" in run(command, "status", "--url", demo.url)
    board = dashboard(tmp_path / "d.json", "DCGM_FI_DEV_XID_ERRORS > 0")
    assert "1 mechanical" in run(command, "migrate", board)
