"""Installs our wheel beside the real agent, and runs the tests of in_agent/ on its Python."""

import shutil
import subprocess
import zipfile

import pytest

from rocm_exporter import __version__
from tests.components.backend_ai import NAME, uv_pip
from tests.plugin.installation import build_wheel, install
from tests.support.components import CHECKOUT, require
from tests.support.processes import Running, free_port, get
from tests.support.real_library import on_real_library
from tests.support.waiting import wait_for

IN_AGENT = CHECKOUT / "tests/plugin/in_agent"
BESIDE_OLD_PLUGIN = "test_beside_old_plugin.py"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    programs, folder = require(NAME) / "conda/bin", tmp_path_factory.mktemp("servers")
    etcd_port, valkey_port = free_port(), free_port()
    url = f"http://127.0.0.1:{etcd_port}"
    etcd = [programs / "etcd", "--listen-client-urls", url, "--advertise-client-urls", url]
    etcd += ["--listen-peer-urls", "http://127.0.0.1:0"]
    valkey = [programs / "valkey-server", "--bind", "127.0.0.1", "--port", valkey_port]
    with Running(etcd, cwd=folder), Running(valkey, cwd=folder) as running:
        wait_for(lambda: get(f"{url}/health") and "Ready to accept" in running.log)
        yield [f"ETCD_PORT={etcd_port}", f"VALKEY_PORT={valkey_port}"]


@pytest.fixture(scope="module")
def bytecode(tmp_path_factory):
    """Or each run would compile the agent, and each survey and worker all that it imports."""
    return ["PYTHONDONTWRITEBYTECODE=", f"PYTHONPYCACHEPREFIX={tmp_path_factory.mktemp('pyc')}"]


@pytest.fixture
def run_in_agent(wheel, servers, bytecode, new_root, tmp_path):
    def run(module):
        root = new_root()
        for folder in ("sys", "dev"):
            (root / folder).mkdir()
        env = [*servers, f"NODE_ROOT={root}", f"DOCKER_HOST=unix://{root}/engine.sock"]
        command = [*env, *bytecode, *install(wheel, tmp_path), "-m", "pytest", IN_AGENT / module]
        done = subprocess.run(on_real_library(root, *command), cwd=tmp_path, check=False)
        assert done.returncode == 0, "see the captured output"

    return run


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "module", sorted({path.name for path in IN_AGENT.glob("test_*.py")} - {BESIDE_OLD_PLUGIN})
)
def test_in_agent(run_in_agent, module):
    run_in_agent(module)


def test_beside_the_old_plugin(run_in_agent, tmp_path):
    shutil.copytree(require(NAME) / "old_plugin", tmp_path, dirs_exist_ok=True)
    run_in_agent(BESIDE_OLD_PLUGIN)


def test_installing_changes_none_of_the_agents_packages(wheel):
    """The component installed our dependencies; today's wheel must want nothing else."""
    folder = require(NAME)
    before = (folder / "agent-alone.txt").read_text().splitlines()
    assert any(line.startswith("backend-ai-agent==") for line in before)
    assert set(before) <= set(uv_pip(folder, "freeze").splitlines())
    pip = [folder / "conda/bin/pip", "--python", folder / "venv/bin/python"]
    dry_run = [*pip, "install", "--dry-run", "--no-index", wheel]
    plan = subprocess.run(dry_run, capture_output=True, text=True, check=False)
    assert plan.returncode == 0, f"if a dependency is new, delete {folder}: {plan.stderr}"
    assert plan.stdout.split("Would install")[1].split() == [f"rocm-exporter-{__version__}"]


def test_no_file_of_ours_is_also_the_agents_or_the_old_plugins(wheel):
    folder = require(NAME)
    sites = folder / "old_plugin", folder / "venv/lib/python3.13/site-packages"
    ours = zipfile.ZipFile(wheel).namelist()
    assert (sites[0] / "ai/backend/accelerator/rocm/plugin.py").exists()
    assert [name for name in ours for site in sites if (site / name).exists()] == []
    assert {name.rpartition("/")[0] for name in ours if name.startswith("ai/")} == {
        "ai/backend/accelerator/rocm/exporter"
    }
