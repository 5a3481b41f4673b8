"""A real container's process, registered in the simulated KFD tree."""

from rocm_exporter.simulator import workloads
from rocm_exporter.simulator.cards import GIB
from tests.support.podman import Podman
from tests.support.processes import Exporter, Running, animated
from tests.support.waiting import wait_for

AWKWARD = 'say "hi"\\\n<b>{{ü}}'


def test_a_real_container_is_attributed_and_named(make_node, new_root):
    node = make_node("mi300x")
    gpu, socket = node.gpus[2], new_root() / "podman.sock"
    with (
        Podman(socket.parent) as podman,
        Running([*podman.command, "system", "service", "--time=0", f"unix://{socket}"]),
    ):
        podman.import_busybox("localhost/trainer:1")
        labels = ["--label=ai.backend.session-id=s-17", f"--label=team.example/name={AWKWARD}"]
        container = podman.start(
            "--name=tenant", *labels, "trainer:1", "/bin/busybox", "sleep", "600"
        )
        pid = int(podman("inspect", "--format={{.State.Pid}}", container))
        node.start(
            workloads.Workload(gpu=gpu, demand=workloads.steady(0.6), vram_bytes=3 * GIB, pid=pid)
        )
        node.step(1)
        wait_for(socket.exists)
        settings = {
            "procfs": "/proc",
            "docker_socket": socket,
            "container_labels": "team.example/name",
        }
        with animated(node), Exporter.on(node, **settings) as exporter:
            exporter.wait(lambda snapshot: any(c.named for c in snapshot.containers))
            scrape = exporter.scrape()
            podman("rm", "--force", "--time=0", container)  # KFD's folder outlasts the process
            after = exporter.wait(lambda snapshot: not snapshot.processes)

    own = {"gpu": gpu.address, "container_id": container, "container": "tenant"}
    assert scrape.value("container_utilization_ratio", **own) == 0.6
    assert scrape.value("container_memory_used_bytes", **own) == 3 * GIB
    assert scrape.value("container_power_watts", **own) == round(gpu.watts)
    assert scrape.all("container_info")[0].labels == {
        "container_id": container,
        "container": "tenant",
        "runtime": "podman",
        "image": "localhost/trainer:1",
        "backendai_session_id": "s-17",
        "label_team_example_name": AWKWARD.replace("\n", "<U+000A>"),
    }
    assert [usage.memory_used_bytes for usage in after.containers[0].usage] == [None]
