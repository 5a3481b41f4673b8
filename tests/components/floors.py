"""The exporter, installed with the oldest dependencies that pyproject.toml allows."""

import sys
import tomllib

from tests.support.components import CHECKOUT, UV, component, run

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
EXTRAS = PROJECT["project"]["optional-dependencies"]
REQUIRED = [*PROJECT["project"]["dependencies"], *EXTRAS["grpc"], *EXTRAS["migrate"]]
REQUIRED += EXTRAS["fleet"]
FLOORS = [requirement.replace(">=", "==") for requirement in REQUIRED]


@component
def floors(folder):
    """A changed floor is not fetched again until this folder is removed. Its test says so."""
    run(UV, "venv", "--python", sys.executable, folder / "venv")
    tools = [name for name in PROJECT["dependency-groups"]["dev"] if name not in ("mypy", "ruff")]
    run(UV, "pip", "install", "--python", folder / "venv", "--editable", CHECKOUT, *FLOORS, *tools)
