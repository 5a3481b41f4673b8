"""The Backend.AI agent in a venv of its own, with etcd, Valkey and the plugin that ours replaces.

BACKEND_AI_SERIES chooses the agent. Our own code is never kept here: the tests build it anew.
"""

import os

from tests.support.components import CHECKOUT, UV, component, pip_install, run

SERIES = os.environ.get("BACKEND_AI_SERIES", "26.9")
NAME = f"backend_ai_{SERIES}"


def uv_pip(folder, action, *arguments):
    return run(UV, "pip", action, "--python", folder / "venv/bin/python", *arguments)


def fetch(folder):
    programs = ("python=3.13", "etcd", "valkey-server")
    run("micromamba", "create", "-y", "-p", folder / "conda", "-c", "conda-forge", *programs)
    run(UV, "venv", "--python", folder / "conda/bin/python", folder / "venv")
    uv_pip(folder, "install", f"backend.ai-agent=={SERIES}.*")
    (folder / "agent-alone.txt").write_text(uv_pip(folder, "freeze"))
    uv_pip(folder, "install", CHECKOUT)
    uv_pip(folder, "uninstall", "rocm-exporter")
    uv_pip(folder, "install", "pytest", "pytest-timeout")
    pip_install(folder / "builder", "hatchling")
    # Its code is the same since 25.19, and it had no release for 25.15.
    old_plugin = "backend.ai-accelerator-rocm==26.9.*"
    uv_pip(folder, "install", "--no-deps", "--target", folder / "old_plugin", old_plugin)


fetch.__name__ = NAME
component(fetch)
