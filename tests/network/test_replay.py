"""A capture replays the NICs as they were, and has no address that names one."""

import pytest

from rocm_exporter.capture.format import load, save
from rocm_exporter.capture.recorder import record
from rocm_exporter.capture.replay import Replay
from rocm_exporter.hardware.messages import ReadRequest
from rocm_exporter.network.reader import NetworkReader
from rocm_exporter.simulator import cards, nics
from rocm_exporter.simulator.profiles import boards
from tests.support.processes import animated

MAC, GUID = "0c42a1b2c3d4", "0c42a10300b2c3d4"


@pytest.fixture
def bench(lockstep):
    return lockstep(boards(cards.MI300X, 2), rocm=None, nic_card=nics.CONNECTX7_ROCE)


def read(sysfs):
    request = ReadRequest(sysfs=sysfs, procfs="", interval=5)
    found = NetworkReader(lambda *_: None).read(request).nics
    return {
        nic.device.address: (nic.device.driver, nic.model, nic.firmware, nic.paths, nic.ports)
        for nic in found
    }


def replayed(bench, folder):
    save(record(bench.settings, bench.snapshot), folder / "capture.json")
    return Replay(load(folder / "capture.json"), folder / "replay")


def test_each_kind_of_nic_reads_the_same_in_a_replay(bench, tmp_path):
    kinds = (nics.CONNECTX7, nics.THOR2, nics.POLLARA, nics.CASSINI, nics.SOFT_ROCE)
    for index, card in enumerate(kinds, 2):
        bench.node.replug_nic(nics.in_slot(card, index, load=0.5))
    bench.node.nics[1].set_link(up=False)
    bench.sample()
    original = read(bench.settings.sysfs)
    assert len(original) == 7
    assert read(replayed(bench, tmp_path).settings["sysfs"]) == original


def test_traffic_goes_on_and_no_address_is_kept(bench, tmp_path):
    nic = bench.node.nics[0]
    nic.name, nic.netdev, nic.load = f"rocex{GUID}", f"enx{MAC}", 0.5
    bench.node.replug_nic(nic)
    secrets = {"node_guid": GUID, "sys_image_guid": GUID, "ports/1/gids/0": GUID}
    bench.node.tree.write(f"{nic.folder}/{nic.class_path}", secrets)
    bench.node.tree.write(f"{nic.folder}/net/{nic.netdev}", {"address": MAC})
    bench.sample()
    with animated(bench.node):
        replay = replayed(bench, tmp_path)
    assert "b2c3d4" not in (tmp_path / "capture.json").read_text()
    (before,) = read(replay.settings["sysfs"])[nic.address][-1]
    replay.advance()
    (after,) = read(replay.settings["sysfs"])[nic.address][-1]
    assert after.traffic["transmit_bytes"].value > before.traffic["transmit_bytes"].value
    assert "link_down" in after.errors  # so the netdev has one name throughout


def test_a_name_outside_ascii_spoils_no_capture(bench, tmp_path):
    nic = bench.node.nics[0]
    nic.netdev = "réseau0"
    bench.node.replug_nic(nic)
    bench.sample()
    (port,) = read(replayed(bench, tmp_path).settings["sysfs"])[nic.address][-1]
    assert "link_down" in port.errors
