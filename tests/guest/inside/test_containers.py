"""Real engines' containers on cgroup v2. Only their use of a GPU is simulated."""

from pathlib import Path

import pytest

from rocm_exporter.simulator.workloads import Workload, steady
from tests.support.components import run

VRAM_BYTES = 3 << 30
AS_TENANT = ["runuser", "--user=tenant", "--", "env", "--chdir=/", "XDG_RUNTIME_DIR=/run/user/1000"]


@pytest.fixture
def start_container(node, busybox):
    """Takes the engine's command. Returns the container's id, and its process's cgroup."""
    started = []

    def start(*engine):
        run(*engine, "import", busybox, "localhost/trainer:1")
        options = ["--detach", "--name=train", "--network=none", "--label=team=vision"]
        own_id = run(*engine, "run", *options, "localhost/trainer:1", "/busybox", "sleep", "1d")
        started.append(engine)
        pid = int(run(*engine, "inspect", "--format={{.State.Pid}}", "train"))
        with node.lock:
            node.start(
                Workload(gpu=node.gpus[0], demand=steady(0.6), vram_bytes=VRAM_BYTES, pid=pid)
            )
        return own_id.strip(), Path(f"/proc/{pid}/cgroup").read_text()

    yield start
    for engine in started:
        run(*engine, "kill", "train")
        run(*engine, "rm", "--force", "train")


def check_attribution(unit, own_id, runtime):
    def is_named_and_busy(snapshot):
        return any(c.name and c.usage[0].utilization_ratio == 0.6 for c in snapshot.containers)

    unit.wait(is_named_and_busy)
    scrape = unit.scrape()
    assert scrape.value("container_memory_used_bytes", container_id=own_id) == VRAM_BYTES
    assert scrape.all("container_info", container_id=own_id)[0].labels == {
        "container_id": own_id,
        "container": "train",
        "runtime": runtime,
        "image": "localhost/trainer:1",
        "label_team": "vision",
    }


def test_a_docker_container_is_attributed_and_named(node, unit, start_container):
    own_id, cgroup = start_container("docker")
    assert cgroup == f"0::/system.slice/docker-{own_id}.scope\n"
    unit.start(node, container_labels="team")
    check_attribution(unit, own_id, "docker")


def test_so_is_a_rootless_podman_container_whose_user_logs_in_later(node, unit, start_container):
    socket = Path("/run/user/1000/podman/podman.sock")
    unit.start(node, container_labels="team", docker_socket=socket)
    unit.wait()
    assert not socket.parents[1].exists()
    run("loginctl", "enable-linger", "tenant")
    run("systemctl", "start", "user@1000.service")
    run(*AS_TENANT, "systemctl", "--user", "start", "podman.socket")
    own_id, cgroup = start_container(*AS_TENANT, "podman")
    assert cgroup.startswith("0::/user.slice/user-1000.slice/")
    unit.wait(lambda snapshot: "not found" not in snapshot.exporter.features["docker"].detail)
    check_attribution(unit, own_id, "podman")
