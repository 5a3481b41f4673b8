"""Which source the plugin reads, and when it takes the node as read.

An exporter here serves a twin of the plugin's node, so that a fault can strike one of the two.
"""

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from msgspec.structs import replace

from rocm_exporter.model import Feature
from rocm_exporter.simulator.cards import MI300X
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.sources.public import public_view
from rocm_exporter_backendai.settings import PluginSettings
from rocm_exporter_backendai.watch import NodeWatcher
from tests.plugin.nodes import survey_of
from tests.support.processes import Exporter, animated
from tests.support.remembered import cordon
from tests.support.secured import FixedSource
from tests.support.stand_in import add_to_wrapper, stand_in_rocm
from tests.support.waiting import LIMIT_SECONDS, until


@asynccontextmanager
async def watching(node, **settings):
    watch = NodeWatcher(PluginSettings(**node.settings, interval=0.25, **settings), survey_of(node))
    try:
        await watch.start()
        yield watch
    finally:
        await watch.stop()


def all_read(watch):
    return (gpus := watch.feed.snapshot.gpus) and all(gpu.readings for gpu in gpus)


class Replay(FixedSource):
    """A sampler's snapshots from before and after it has read the second GPU, which is sick."""

    def __init__(self, rig):
        with FAULTS["ecc_uncorrectable"](rig.node, rig.node.gpus[1]):
            early, self._whole = rig.sample(only=rig.gpu.address), rig.sample()
        assert [bool(gpu.readings) for gpu in early.gpus] == [True, False]
        super().__init__(early)
        self.looks = 0

    @property
    def snapshot(self):
        self.looks += 1
        return super().snapshot

    def read_the_rest(self):
        self._publish(self._whole)


@pytest.fixture
def rig(lockstep):
    return lockstep(boards(MI300X, 2), interval=3600)


@pytest.fixture
def kept(lockstep, new_root):
    kept = lockstep(boards(MI300X, 2), rocm=None, state_dir=str(new_root() / "state"))
    kept.run(10)
    return kept


async def test_the_start_waits_until_every_gpu_has_been_read(rig, monkeypatch):
    source = Replay(rig)
    monkeypatch.setattr("rocm_exporter_backendai.feed.local_source", lambda _: source)
    monkeypatch.setattr("rocm_exporter_backendai.watch.FIRST_READING_SECONDS", LIMIT_SECONDS)

    async def withheld_at_the_start():
        async with watching(rig.node, withhold_unhealthy=True) as watch:
            return [*watch.withheld()]

    start = asyncio.create_task(withheld_at_the_start())
    await until(lambda: source.looks > 5 or start.done())
    source.read_the_rest()
    assert await start == [rig.node.gpus[1].serial]


async def test_another_nodes_exporter_is_passed_over(make_node):
    ours, theirs = make_node(boards(MI300X, 1)), boards(MI300X, 1)
    theirs[0].serial = "1"
    with Exporter.on(make_node(theirs), rocm=None, interval=5) as exporter:
        exporter.wait(lambda snapshot: snapshot.node_read)
        async with watching(ours, exporter_url=exporter.url) as watch:
            (gpu,) = await until(lambda: watch.feed.snapshot.gpus)
    assert gpu.info.serial == ours.gpus[0].serial
    assert f"does not report this node's board {gpu.info.serial}" in watch.feed.detour


async def test_an_exporter_is_read_only_once_it_has_read_every_gpu(make_node, rig, monkeypatch):
    ours = make_node(boards(MI300X, 2))
    exporter = Replay(rig)
    monkeypatch.setattr("rocm_exporter_backendai.feed.remote_source", lambda *_: exporter)
    with animated(ours):
        async with watching(ours, exporter_url="http://127.0.0.1:9477") as watch:
            assert "has not read every GPU yet" in watch.feed.detour
            await until(lambda: all_read(watch))
            exporter.read_the_rest()
            await until(lambda: not watch.feed.detour)
            assert watch.feed.snapshot.gpus[1].health.state == "unhealthy"


async def test_an_exporter_that_answers_and_can_read_no_gpu_is_passed_over(make_node):
    ours, twin = make_node(boards(MI300X, 1)), make_node(boards(MI300X, 1))
    add_to_wrapper(  # which is code that the exporter's worker runs
        twin,
        "from rocm_exporter.hardware.sysfs import SysfsGpu\n"
        "SysfsGpu.has_crash_dump = lambda self: 1 / 0\n",
    )
    settings = {"rocm": None, "rocm_path": stand_in_rocm(twin), "interval": 2}
    with animated(ours), Exporter.on(twin, **settings) as exporter:
        exporter.wait(lambda snapshot: snapshot.node_read and not snapshot.gpus[0].readings)
        async with watching(ours, exporter_url=exporter.url) as watch:
            assert "gives no fresh readings" in watch.feed.detour
            await until(lambda: all_read(watch))


async def test_with_no_settings_it_follows_the_cordons_in_the_nodes_store(kept, monkeypatch):
    monkeypatch.setattr("rocm_exporter.store.database.USUAL_FOLDER", Path(kept.settings.state_dir))
    cordon(kept, "1")
    async with watching(kept.node) as watch:
        assert watch.withheld() == {kept.node.gpus[1].serial: "it is cordoned"}
        cordon(kept, "1", is_undo=True)
        await until(lambda: not watch.withheld())


async def test_a_reduced_snapshot_is_never_read(make_node, rig, monkeypatch):
    whole = rig.sample()
    exporter = FixedSource(whole)
    monkeypatch.setattr("rocm_exporter_backendai.feed.remote_source", lambda *_: exporter)
    with animated(ours := make_node(boards(MI300X, 2))):
        async with watching(ours, exporter_url="http://127.0.0.1:9477") as watch:
            assert not watch.feed.detour
            exporter._publish(public_view(whole))
            assert not watch.feed.snapshot.gpus
            await until(lambda: watch.feed.detour and all_read(watch))
            assert "reduced snapshot (set remote.token_file)" in watch.feed.detour
            assert not watch.feed.snapshot.reduced


async def test_cordons_are_followed_in_a_reduced_snapshot(kept, monkeypatch):
    """An agent that is not root cannot read the store either."""

    def served():
        snapshot = kept.run(5)
        state = replace(snapshot.exporter, features={"store": Feature(True)})
        return public_view(replace(snapshot, exporter=state))

    cordon(kept, "1")
    exporter = FixedSource(served())
    monkeypatch.setattr("rocm_exporter_backendai.feed.remote_source", lambda *_: exporter)
    async with watching(kept.node, exporter_url="http://127.0.0.1:9477") as watch:
        assert watch.feed.detour
        assert watch.withheld() == {kept.node.gpus[1].serial: "it is cordoned"}
        cordon(kept, "1", is_undo=True)
        exporter._publish(served())
        assert watch.withheld() == {}
