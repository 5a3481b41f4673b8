import contextlib
import os
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from rocm_exporter.simulator.faults import FAULTS, NotOnThisGpuError
from rocm_exporter.simulator.profiles import PROFILES
from rocm_exporter.simulator.scene import Scene
from rocm_exporter.simulator.tree import Tree
from tests.support.one_shot import run_command
from tests.support.processes import COMMAND, Exporter

# The finding that shows a fault, where it has another name.
REASONS = {"ecc_hang": "unresponsive", "poison_consumed": "ecc_uncorrectable"}
WITHOUT_FINDING = {
    "page_fault": lambda snapshot, gpu: gpu and gpu.event_counts["page_fault"],
    "occupancy_hang": lambda snapshot, gpu: snapshot.exporter.errors.get("worker_hang"),
}
# A reset hides its hive's other faults for a while, and so runs alone.
TOGETHER = [name for name in FAULTS if name != "reset"]


def demo(*arguments, **options):
    return Exporter([COMMAND, "demo", "--interval", "0.5", *arguments], **options)


@pytest.mark.parametrize("profile", PROFILES)
def test_profile(profile, tmp_path):
    with demo("--profile", profile, env={"TMPDIR": str(tmp_path)}) as exporter:
        snapshot = exporter.wait(lambda s: s.allocations and any(c.name for c in s.containers))
        assert os.listdir(tmp_path)
    assert snapshot.simulated
    assert [gpu.health.state for gpu in snapshot.gpus] == ["healthy"] * len(PROFILES[profile]())
    assert (exporter.process.returncode, os.listdir(tmp_path)) == (0, [])


@pytest.mark.parametrize("faults", [["reset"], *(TOGETHER[start::4] for start in range(4))])
def test_faults_show(faults):
    unseen = dict(enumerate(faults))

    def all_seen(snapshot):
        gpus = {gpu.address: gpu for gpu in snapshot.gpus}
        for index, name in list(unseen.items()):
            gpu = gpus.get(PROFILES["mi300x"]()[index].address)
            findings = gpu.health.findings if gpu else snapshot.node_findings
            shown = REASONS.get(name, name) in [finding.reason for finding in findings]
            if shown or (name in WITHOUT_FINDING and WITHOUT_FINDING[name](snapshot, gpu)):
                del unseen[index]
        return not unseen

    with demo(*(f"--fault={name}" for name in faults)) as exporter:
        exporter.wait(all_seen)


def test_a_fault_that_the_profile_cannot_have():
    with demo("--profile", "radeon", "--fault", "pages_pending") as exporter:
        assert exporter.process.wait(60) == 2
        assert "has no ECC" in exporter.log


def test_a_fault_on_a_gpu_that_another_has_removed():
    with demo(
        "--profile=radeon",
        "--fault=unbound",
        "--fault=gpus_missing",
        "--fault=unbound",
        "--fault=unbound",
    ) as exporter:
        assert exporter.process.wait(60) == 2
        assert "--fault unbound: not on 0000:c5:00.0: another fault has removed it" in exporter.log


def test_a_desktop_can_lose_its_card_while_its_apu_hangs():
    with demo("--profile=radeon", "--fault=lost", "--fault=unresponsive") as exporter:
        exporter.wait(lambda s: [gpu.health.state for gpu in s.gpus] == ["unhealthy"] * 2)


@pytest.mark.parametrize("profile", PROFILES)
def test_every_fault_is_injected_or_refused_with_a_reason(make_node, profile):
    node = make_node(PROFILES[profile]()[:2])
    injected = set()
    for name, inject in FAULTS.items():
        with contextlib.suppress(NotOnThisGpuError), inject(node, node.gpus[1]):
            injected.add(name)
    assert injected >= {"lost", "unresponsive"}


@pytest.mark.parametrize("on_pipes", [False, True])
@pytest.mark.parametrize("repairs", [("unresponsive", "lost"), ("lost", "unresponsive")])
def test_a_gpu_that_hung_and_was_then_lost_is_repaired_in_any_order(make_node, on_pipes, repairs):
    node = make_node(PROFILES["mi300x"]()[:1])
    node.tree.hangs_on_pipes = on_pipes
    faults = {name: contextlib.ExitStack() for name in ("unresponsive", "lost")}
    for name, stack in faults.items():
        stack.enter_context(FAULTS[name](node, node.gpus[0]))
    for name in repairs:
        faults[name].close()
        node.step(1)
    table = node.root / node.gpus[0].folder / "gpu_metrics"
    assert table.is_file()
    assert table.read_bytes()


def test_tenants_come_go_and_share(lockstep):
    bench = lockstep("mi300x", rocm=None)
    scene, running, methods = Scene(bench.node), [], set()
    for _ in range(14):
        scene.advance()
        containers = bench.sample(10).containers
        running.append(any(c.running and c.runtime == "slurm" for c in containers))
        methods |= {use.method for container in containers for use in container.usage}
    assert (running[0], running[7], running[10]) == (True, False, True)
    assert {"exclusive", "occupancy"} <= methods


def test_a_hang_on_a_pipe_outlasts_the_renewal_of_leases(tmp_path, monkeypatch):
    monkeypatch.setattr("rocm_exporter.simulator.tree.LEASE_RENEWAL_SECONDS", 0)
    tree = Tree(tmp_path)
    tree.hangs_on_pipes = True
    tree.write("gpu", {"power": 5})
    tree.hang("gpu/power")
    with ThreadPoolExecutor() as pool:
        reading = pool.submit((tmp_path / "gpu/power").read_text)
        for value in range(6, 9):
            tree.write("gpu", {"power": value})
            tree.renew_hangs()
            waiting = wait([reading], timeout=0.05).not_done
        tree.release("gpu/power")
    assert waiting
    assert (tmp_path / "gpu/power").read_text() == "5\n"


def test_its_help_gives_its_own_defaults():
    words = " ".join(run_command("demo", "--help").stdout.split())
    assert "[default: 127.0.0.1:9477]" in words
    assert "[default: 2.0]" in words
