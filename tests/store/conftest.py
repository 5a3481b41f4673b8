import shutil

import pytest

from rocm_exporter.store import checks
from tests.store import small


@pytest.fixture(scope="session")
def pristine(tmp_path_factory):
    return small.small_store(tmp_path_factory.mktemp("pristine") / "state")


@pytest.fixture
def folder(pristine, tmp_path, monkeypatch):
    """A small store of the test's own."""
    monkeypatch.setattr(checks, "PAUSE_SECONDS", 0)
    return shutil.copytree(pristine, tmp_path / "state")
