"""What each scheduler does when the store has been unreadable since the exporter started."""

import asyncio
import errno

import pytest
from msgspec.structs import replace

from rocm_exporter.cli.check import exit_status, judge
from rocm_exporter.outputs.device_plugin import HealthSocket
from rocm_exporter.outputs.node_condition.verdict import ConditionStatus, NodeVerdict, verdict_on
from rocm_exporter.simulator import cards
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.store import checks, database
from rocm_exporter_backendai.availability import Availability
from tests.outputs.test_device_plugin import healths
from tests.outputs.test_device_taints import Cluster
from tests.plugin.nodes import slots_of
from tests.support.remembered import cordon, states
from tests.support.secured import FixedSource
from tests.support.waiting import until


class Story:
    """The first GPU is cordoned. Then the disk fails, and the second is hot for a while."""

    def __init__(self, bench, monkeypatch):
        def fail(_):
            raise OSError(errno.EIO, "Input/output error")

        def served(seconds):
            snapshot = bench.run(seconds, seconds / 2)
            state = replace(snapshot.exporter, features=bench.store.features)
            return replace(snapshot, exporter=state)

        self.node, bench.expects_errors = bench.node, True
        bench.run(10)
        cordon(bench)
        self.before = served(10)
        with monkeypatch.context() as patch:
            patch.setattr(database, "open_for_reading", fail)
            bench.restart_exporter()
            self.unread = served(400)
            assert not bench.store.is_awaited and states(self.unread) == ["healthy"] * 2
            with FAULTS["temperature_critical"](bench.node, bench.node.gpus[1]):
                self.hot = served(60)
            self.cooled = served(400)
        bench.run(10)
        cordon(bench, is_undo=True)
        self.mended = served(10)


@pytest.fixture
def story(lockstep, tmp_path, monkeypatch):
    bench = lockstep(boards(cards.MI300X, 2), rocm=None, state_dir=str(tmp_path / "state"))
    monkeypatch.setattr(checks, "PAUSE_SECONDS", 0)
    return Story(bench, monkeypatch)


def test_the_taint_stays_and_a_good_gpu_comes_back(story):
    [cordoned] = Cluster().run(5, story.before)
    cluster = Cluster(cordoned)
    assert cluster.run(600, story.unread) == {cordoned}
    assert len(cluster.run(5, story.hot)) == 2
    assert cluster.run(600, story.cooled) == {cordoned}
    assert not cluster.run(600, story.mended)


def test_and_so_in_backend_ai(story):
    availability = Availability(slots_of(story.node))
    for snapshot, count in [
        (story.before, 1),
        (story.hot, 2),
        (story.cooled, 1),
        (story.mended, 0),
    ]:
        availability.note_snapshot(snapshot)
        assert availability.withheld.keys() == {gpu.serial for gpu in story.node.gpus[:count]}


async def test_and_for_the_device_plugin_which_remembers_nothing(request, tmp_path):
    story, path = await asyncio.to_thread(request.getfixturevalue, "story"), tmp_path / "socket"

    async def told(*snapshots):
        async with FixedSource() as source, HealthSocket(str(path)).serving(source):
            for snapshot in snapshots:
                source._publish(snapshot)
                words = await asyncio.to_thread(healths, path)
        return list(words.values())

    assert await told(story.before) == ["unhealthy", "healthy"]
    await until(lambda: list(tmp_path.glob("*withdrawn*")))
    assert await told(story.hot, story.cooled) == ["unhealthy", "healthy"]
    assert await told(story.mended) == ["healthy", "healthy"]
    await until(lambda: not list(tmp_path.glob("*withdrawn*")))


def test_the_condition_stays_only_for_a_recurring_board_and_check_cannot_tell(story):
    recurring = NodeVerdict(ConditionStatus.TRUE, "Recurring", "GPU a: recurring; action: replace.")
    assert verdict_on(story.hot, recurring) == verdict_on(story.cooled, recurring) == recurring
    assert verdict_on(story.cooled, verdict_on(story.hot))[:2] == ("Unknown", "NoHistory")
    assert verdict_on(story.mended, recurring).status == "False"
    report = judge(story.unread, None)
    assert (exit_status(report, None), exit_status(report, "unhealthy")) == (3, 2)
