"""The NICs' workers, as real processes."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

from rocm_exporter import Sampler
from rocm_exporter.hardware.messages import ReadRequest
from rocm_exporter.network.reader import NetworkReader
from rocm_exporter.network.supervisor import MODULE
from rocm_exporter.simulator import cards, nics
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.supervision.pending_round import PendingRound
from tests.support.one_shot import run_on
from tests.support.processes import COMMAND, Exporter, children
from tests.support.waiting import until

FAST = {"source": "sysfs", "interval": 0.5, "deadline": 1}


def nic_workers():
    lines = [Path(f"/proc/{pid}/cmdline").read_text() for pid in children(os.getpid())]
    return [line for line in lines if MODULE in line]


def read_nics(sampler):
    return [nic.name for nic in sampler.snapshot.nics if nic.readings]


async def test_a_worker_starts_only_once_there_is_a_nic(make_node):
    node = make_node(boards(cards.MI300X, 1))
    async with Sampler(**node.settings, **FAST) as sampler:
        await until(lambda: sampler.snapshot.sequence > 1)
        assert not nic_workers() and "nics" not in sampler.snapshot.exporter.features
        node.replug_nic(nics.in_slot(nics.THOR2, 0))
        await until(lambda: read_nics(sampler) == ["bnxt_re0"])
        assert len(nic_workers()) == 1
    assert not nic_workers()


def test_errors_are_not_lost_when_two_readings_fall_into_one_round(make_node):
    node = make_node([])
    node.replug_nic(nics.in_slot(nics.CONNECTX7, 0))
    reader, pending = NetworkReader(lambda *_: None), PendingRound()
    for _ in range(2):  # as after a slow start
        pending.node = reader.read(ReadRequest(sysfs=node.settings["sysfs"], procfs="", interval=5))
        pending.add(pending.node)
    assert "symbol" in pending.take().nics[0].ports[0].errors


async def test_a_hung_nic_costs_no_gpu_a_sample_and_no_other_nic_for_long(make_node):
    node = make_node(boards(cards.MI300X, 3), nic_card=nics.CONNECTX7)
    node.tree.hangs_on_pipes = True
    async with Sampler(**node.settings, **FAST) as sampler:
        await until(lambda: len(read_nics(sampler)) == 3 and sampler.snapshot.node_read)
        node.tree.hang(node.nics[0].state_file)
        seen = []
        async with asyncio.timeout(60):
            async for snapshot in sampler:
                node.step(0.5)
                seen.append(snapshot)
                is_known = snapshot.exporter.features["nics"].detail == "mlx5_0: it does not answer"
                if is_known and len(seen) > 8 and read_nics(sampler) == ["mlx5_1", "mlx5_2"]:
                    break
        for gpu in range(3):
            assert all(each.gpus[gpu].up and not each.gpus[gpu].read_errors for each in seen)
            read_at = {round(each.gpus[gpu].last_success_time, 2) for each in seen}
            assert len(read_at) >= len({each.exporter.samples for each in seen})
        assert not any(each.node_findings for each in seen)
        node.tree.release(node.nics[0].state_file)
        await until(lambda: len(read_nics(sampler)) == 3)
        await until(lambda: sampler.snapshot.exporter.features["nics"].up)


async def test_a_nic_whose_error_counts_hang_is_read_without_them(make_node):
    node = make_node(boards(cards.MI300X, 1), nic_card=nics.CONNECTX7)
    node.tree.hangs_on_pipes = True
    node.tree.hang(node.nics[0].state_file.replace("state", "counters/symbol_error"))
    async with Sampler(**node.settings, **FAST) as sampler:
        readings = await until(lambda: sampler.snapshot.nics and sampler.snapshot.nics[0].readings)
    assert (readings.link_up, readings.transmit_bytes, readings.errors) == (True, 0, {})


def test_the_worker_imports_little():
    program = f"import sys, {MODULE}; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    heavy = {"asyncio", "logging", "rocm_exporter.settings", "rocm_exporter.hardware.library"}
    assert MODULE in modules and not heavy.intersection(modules)


def test_the_demo_has_nics_and_their_faults():
    with Exporter([COMMAND, "demo", "--interval", "0.5", "--fault", "nic_down"]) as exporter:
        snapshot = exporter.wait(lambda snapshot: snapshot.node_findings)
    assert [(each.nic, each.reason) for each in snapshot.node_findings] == [("mlx5_0", "nic_down")]
    assert sum(nic.readings.link_up for nic in snapshot.nics) == 7
    assert snapshot.nics[1].readings.transmit_bytes > 0


def test_a_command_that_reads_once_waits_for_the_nics(make_node):
    node = make_node(boards(cards.MI300X, 1), nic_card=nics.POLLARA)
    said = run_on(node, "status", rocm=None, source="sysfs").stdout
    assert "ionic_0 up healthy 400 Gb/s" in " ".join(said.split())
