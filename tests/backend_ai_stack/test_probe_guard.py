"""These import a stand-in that contacts nothing, on a Python that has no Backend.AI."""

import subprocess
import sys
from pathlib import Path

import pytest

STAND_IN = "import asyncio; print(asyncio.get_running_loop().is_running())"
IMPORT = "import ai.backend.common.identity"
IN_A_LOOP = f"import asyncio\nasync def main(): {IMPORT}\nasyncio.run(main())"


@pytest.fixture
def guarded(tmp_path):
    """Runs code in a new process that sees those network interfaces."""
    folder = tmp_path / "ai/backend/common"
    folder.mkdir(parents=True)
    (folder / "identity.py").write_text(STAND_IN)

    def run(code, *interfaces):
        start = f"import socket; socket.if_nameindex = lambda: {list(enumerate(interfaces))}\n"
        start += "import probe_guard; probe_guard.install()\n"
        env = {"PYTHONPATH": f"{tmp_path}:{Path(__file__).parent}"}
        command = [sys.executable, "-S", "-c", start + code]
        return subprocess.run(command, env=env, capture_output=True, text=True, check=False)

    return run


@pytest.mark.parametrize("code", [IMPORT, IN_A_LOOP], ids=["at the top", "in a loop"])
def test_the_probing_module_always_finds_a_running_loop(guarded, code):
    done = guarded(code, "lo")
    assert done.stdout == "True\n", done.stderr


def test_it_is_refused_where_there_is_a_network(guarded):
    done = guarded(IMPORT, "lo", "eth0")
    assert done.stdout == ""
    assert "refused outside a network namespace with only loopback" in done.stderr
