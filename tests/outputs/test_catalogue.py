"""No row of the catalogue is dead: each gives a series on some simulated node."""

import asyncio

from rocm_exporter import Sampler
from rocm_exporter.metrics.catalogue import CATALOGUE
from rocm_exporter.model import Pushes
from rocm_exporter.simulator import tenants
from rocm_exporter.simulator.cards import MI355X
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.nics import CONNECTX7
from rocm_exporter.simulator.profiles import PROFILES, boards
from rocm_exporter.simulator.scene import Scene
from rocm_exporter.sources.source import status_of
from tests.support.remembered import ack, inflict
from tests.support.waiting import until


def silent(metrics, snapshot):
    return [
        metric
        for metric in metrics
        if all(value is None for _, value in metric.selector.series(snapshot))
    ]


async def on_a_running_sampler(node):
    """Only this has workers, and asks Docker."""
    Scene(node).advance()
    docker = await tenants.serve_docker_api(node)
    async with Sampler(
        **node.settings | {"docker_socket": str(node.root / "docker.sock")}
    ) as sampler:
        status_of(sampler).pushes = Pushes()
        await until(lambda: sampler.snapshot.allocations)
        await docker.cleanup()
        return sampler.snapshot


def test_every_row_yields_a_series_on_some_profile(lockstep, make_node, tmp_path):
    unseen = silent(CATALOGUE, asyncio.run(on_a_running_sampler(make_node("mi300a"))))
    for profile in (*PROFILES, boards(MI355X, 1)):
        if unseen:
            bench = lockstep(profile, expect_gpus=99)
            Scene(bench.node).advance()
            bench.look_up()
            with FAULTS["ring_timeout"](bench.node, bench.gpu):
                unseen = silent(unseen, bench.run(25))
    bench = lockstep(boards(MI355X, 1), rocm=None, state_dir=str(tmp_path), nic_card=CONNECTX7)
    inflict(bench, "ring_timeout")
    ack(bench)
    unseen = silent(unseen, bench.sample())
    bench.node.nics[0].set_link(up=False)
    bench.run(120, 60)
    assert [metric.name for metric in silent(unseen, bench.sample())] == []
