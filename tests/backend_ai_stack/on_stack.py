"""Sessions under the real manager, agent daemon and Docker, over the real libamd_smi.

`make test-backend-ai` runs these; CI does not. tests/plugin has a quick test of each case.
"""

import json
import re
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from rocm_exporter.simulator.cards import GIB, MI300X
from rocm_exporter.simulator.profiles import PROFILES, boards
from tests.backend_ai_stack.cluster import AGENT_ID, Cluster, eventually
from tests.backend_ai_stack.engine import docker, engine
from tests.backend_ai_stack.manager import THRESHOLD_PERCENT, manager
from tests.deploy.kubelet import require_private_host
from tests.plugin.installation import build_wheel, install
from tests.plugin.nodes import stray_load
from tests.support.components import CHECKOUT
from tests.support.processes import Exporter, animated, children

pytestmark = pytest.mark.timeout(1800)
SESSION_LABEL = "ai.backend.session-id"


@pytest.fixture(scope="module")
def stack():
    """The manager, and a folder in which our wheel is installed."""
    require_private_host()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)  # for PostgreSQL's user
        install(build_wheel(folder), folder / "site")
        with engine(folder), manager(folder) as running:
            yield running, folder / "site"


@pytest.fixture
def cluster_of(stack, make_node, tmp_path):
    """Takes a list of GPUs. The agent's log is left in the test's folder."""
    running, site = stack
    with ExitStack() as cleanup:

        def make(gpus):
            node = make_node(gpus)
            cluster = Cluster(running, tmp_path, site, node, cleanup.enter_context(animated(node)))
            cleanup.callback(cluster.stop_agent)
            cleanup.callback(cluster.end_sessions)
            return cluster

        yield make


def survives(session, percent):
    """The idle checker has gone by that figure, and would have ended it on its CPU's alone."""
    judged = session.judged
    print(f"the idle checker's averages: {judged}")
    assert session.status == "RUNNING", session.reason
    assert judged["cpu_util"] < THRESHOLD_PERCENT
    assert judged["rocm_util"] == pytest.approx(percent, abs=1.5)


def figure(stats, key):
    return float(stats[key]["current"]), float(stats[key]["capacity"])


def mapped_by_family(pid):
    return Path(f"/proc/{pid}/maps").read_text() + "".join(map(mapped_by_family, children(pid)))


def in_the_manual(start):
    """The GraphQL example that starts so."""
    examples = re.findall(
        r"```graphql\n(.*?)```", (CHECKOUT / "docs/backend-ai.md").read_text(), re.S
    )
    (example,) = [text for text in examples if text.startswith(start)]
    return example


def test_live_statistics_and_the_end_of_a_session_that_falls_idle(cluster_of):
    cluster = cluster_of(boards(MI300X, 2))
    cluster.start_agent()
    cluster.offers(2)
    session = cluster.start(1)
    work = session.run(0.42, vram_bytes=10 * GIB)
    (gpu,) = session.gpus
    stats = session.shows(42)
    assert figure(stats, "rocm_util") == (pytest.approx(42, abs=1), 100)
    assert figure(stats, "rocm_mem") == (10 * GIB, MI300X.memory_bytes)
    of_cap = 100 * gpu.watts / MI300X.cap_watts
    assert figure(stats, "gpu_power_util") == (pytest.approx(of_cap, rel=0.03), 100)
    node = eventually(
        lambda: cluster.agent_json("live_stat"),
        lambda now: figure(now["node"], "rocm_util") == (pytest.approx(42, abs=1), 200),
    )
    assert node["devices"]["rocm_temperature"].keys() == {gpu.serial for gpu in cluster.node.gpus}
    slot = cluster.manager.call("GET", "/config/resource-slots/details")["rocm.device"]
    assert (slot["display_unit"], slot["display_icon"]) == ("GPU", "rocm")
    assert "libamd_smi.so" in mapped_by_family(cluster.agent.process.pid)

    with cluster.lock:
        cluster.node.stop(work.pid)
    session.ends_as_idle()


def test_the_manuals_queries(cluster_of):
    cluster = cluster_of(boards(MI300X, 2))
    cluster.start_agent()
    assert cluster.manager.query(in_the_manual("mutation")) == {"ok": True}
    preset = cluster.manager.query('{resource_preset(name: "rocm-1") {resource_slots}}')
    assert float(json.loads(preset["resource_slots"])["rocm.device"]) == 1

    def health():
        answer = cluster.manager.query(in_the_manual("{agent").replace("AGENT_ID", AGENT_ID))
        return json.loads(answer["hardware_metadata"])["rocm"]

    eventually(health, lambda now: now["status"] == "healthy")
    gpu = cluster.node.gpus[1]
    with cluster.fault("ecc_uncorrectable", gpu):
        sick = eventually(health, lambda now: now["metadata"][f"{gpu.address}.ecc_uncorrectable"])
        cluster.offers(1)
    assert sick["status"] == "degraded"
    cluster.offers(2)


def test_a_busy_session_survives_the_exporters_end(cluster_of):
    cluster = cluster_of(boards(MI300X, 2))
    with Exporter.on(cluster.node, interval=2) as exporter:
        exporter.wait()
        url = exporter.url
        cluster.start_agent(exporter_url=url)
        session = cluster.start(1, load=0.42)
        session.shows(42)
        assert "samples by itself" not in cluster.agent.log
    cluster.let_the_idle_checker_judge()
    survives(session, 42)
    session.run(0.2)  # so the figure is a fresh one, and not the last
    session.shows(62)
    with Exporter.on(cluster.node, interval=2, listen=url.removeprefix("http://")):
        log = eventually(lambda: cluster.agent.log, lambda text: "reads it again" in text)
        assert log.count("samples by itself") == 1
        session.run(0.2)
        session.shows(82)


def test_a_busy_session_survives_load_with_no_process_on_its_other_board(cluster_of):
    cluster = cluster_of(boards(MI300X, 3))
    cluster.start_agent()
    session = cluster.start(2, load=0.9)
    with cluster.lock:
        stray_load(cluster.node, session.gpus[1], 0.08)
    assert figure(session.shows(98), "rocm_util")[1] == 200
    cluster.let_the_idle_checker_judge()
    survives(session, 49)
    assert cluster.agent.log.count(f"{session.container_id[:12]}: rocm_util is the reading") == 1


def test_a_lost_board_is_not_offered_or_handed_out(cluster_of):
    cluster = cluster_of(boards(MI300X, 4))
    cluster.start_agent()
    cluster.offers(4)
    lost = cluster.node.gpus[0]
    with cluster.fault("lost", lost):
        one, two = cluster.start(1, load=0.5), cluster.start(2, load=0.5)
        cluster.offers(3)
        assert {*one.gpus, *two.gpus} == set(cluster.node.gpus[1:])
        waiting = cluster.request(1)
        print(eventually(lambda: waiting.scheduling_results, lambda all: set(all) - {"SUCCESS"}))
        assert waiting.status == "PENDING"
    waiting.wait_until_running()
    assert waiting.gpus == [lost]
    cluster.offers(4)
    with cluster.fault("lost", one.gpus[0]):
        eventually(lambda: cluster.agent.log, lambda text: text.count("is not offered") == 2)
        waiting.end()
        cluster.uses(3)
        cluster.offers(4)
        assert one.status == "RUNNING"
        one.end()
        cluster.uses(2)
        cluster.offers(3)


def test_a_session_placed_before_the_manager_hears_of_a_loss_takes_no_board(cluster_of):
    cluster = cluster_of(boards(MI300X, 2))
    cluster.start_agent()
    cluster.offers(2)
    lost, sound = cluster.node.gpus
    with cluster.fault("lost", lost):
        eventually(lambda: cluster.agent.log, lambda text: "is not offered" in text)
        early = cluster.request(2)
        cluster.offers(1)
        print(f"the session that needs the lost board is {early.status}")
        assert early.status in ("CREATING", "PENDING")  # the second if the manager heard in time
        assert docker("ps", "--all", "--quiet", f"--filter=label={SESSION_LABEL}={early.id}") == ""
        cluster.end_sessions()
        later = cluster.start(1)
        assert later.gpus == [sound]
        assert docker("ps", "--quiet", f"--filter=label={SESSION_LABEL}={later.id}")


def test_a_busy_session_survives_a_hung_board(cluster_of):
    cluster = cluster_of(boards(MI300X, 2))
    cluster.start_agent()
    session = cluster.start(1, load=0.7)
    session.shows(70)
    with cluster.fault("unresponsive", session.gpus[0]):
        eventually(lambda: cluster.agent.log, lambda text: "rocm_util is the last value" in text)
        cluster.let_the_idle_checker_judge()
        survives(session, 70)


def test_two_sessions_on_two_partitions_of_one_board(cluster_of):
    cluster = cluster_of(PROFILES["mi300x-cpx"]())
    cluster.start_agent(slot_unit="partition", interval=5, deadline=30)
    cluster.offers(64)
    busy = cluster.start(1)
    busy.run(0.8, vram_bytes=3 * GIB)
    idle = cluster.start(1)
    assert busy.gpus == idle.gpus
    assert len(busy.units) == len(idle.units) == 1 and busy.units != idle.units
    assert (busy.gpu_files, idle.gpu_files) == (busy.device_files, idle.device_files)
    assert figure(busy.shows(80), "rocm_mem") == (3 * GIB, MI300X.memory_bytes / 8)
    assert figure(idle.shows(0), "rocm_mem") == (0, MI300X.memory_bytes / 8)
    idle.ends_as_idle()
    survives(busy, 80)


def test_sessions_are_restored_over_restarts_of_the_agent(cluster_of):
    cluster = cluster_of(PROFILES["mi300x-cpx"]()[:2])
    cluster.start_agent()
    whole = cluster.start(1, load=0.96)
    whole.run(0.96, partition=5)
    whole.shows(24)

    cluster.start_agent(slot_unit="partition")
    cluster.offers(1 + 8)
    part = cluster.start(3, load=0.6)
    assert len(whole.units) == 8 and not {*whole.gpus} & {*part.gpus}

    cluster.start_agent(slot_unit="partition")
    part.run(0.3)  # so the figure is the new agent's
    part.shows(90)
    rest = cluster.start(5)
    assert len({*whole.units, *part.units, *rest.units}) == 16
    cluster.uses(9)
    rest.ends_as_idle()
    survives(whole, 24)
    survives(part, 30)
