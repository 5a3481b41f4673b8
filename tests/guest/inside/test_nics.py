"""Soft-RoCE and QEMU's PCIe tree, through a real kernel. `run.py --nics` boots their machine."""

import re
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from rocm_exporter.doctor.pci_survey import acs_redirects, iommu_mode
from rocm_exporter.network.pairing import paths_from, place_of
from tests.support.components import run

MESSAGES, MESSAGE_BYTES = 200, 16384


@pytest.fixture
def soft_roce():
    """One port, on a cable whose other end is v1. That leads nowhere else."""
    run("modprobe", "--all", "veth", "rdma_rxe")
    run("ip", "link", "add", "v0", "type", "veth", "peer", "name", "v1")
    run("ip", "address", "add", "192.0.2.1/24", "dev", "v0")
    for end in ("v0", "v1"):
        run("ip", "link", "set", end, "up")
    run("rdma", "link", "add", "rxe0", "type", "rxe", "netdev", "v0")
    yield
    run("ip", "link", "delete", "v0")


def ping_pong():
    command = f"ibv_rc_pingpong -d rxe0 -g 1 -n {MESSAGES} -s {MESSAGE_BYTES}".split()
    with subprocess.Popen(command) as server:
        try:
            while ":18515" not in run("ss", "--listening", "--tcp", "--numeric"):
                assert server.poll() is None
                time.sleep(0.5)
            run(*command, "127.0.0.1")
            assert server.wait(60) == 0
        finally:
            server.kill()


def test_traffic_is_counted_and_a_lost_link_is_found(soft_roce, unit, tmp_path):
    health = {"nic_bring_up_seconds": 0, "sustain_seconds": 3, "recovery_seconds": 3}
    settings = {f"health_{name}": value for name, value in health.items()}
    # An empty BindPaths gives the unit the guest's own /sys back.
    unit.start(SimpleNamespace(root=tmp_path), drop_in="BindPaths=", source="sysfs", **settings)
    (before,) = unit.wait(lambda snapshot: snapshot.nics and snapshot.nics[0].readings).nics
    assert (before.name, before.info.netdev, before.readings.link_up) == ("rxe0", "v0", True)

    ping_pong()
    counters = Path("/sys/class/infiniband/rxe0/ports/1/hw_counters")
    sent, received = (int((counters / f"{way}_bytes").read_text()) for way in ("sent", "rcvd"))
    unit.wait(lambda snapshot: snapshot.nics[0].readings.transmit_bytes == sent)
    scrape, payload = unit.scrape(), 2 * MESSAGES * MESSAGE_BYTES  # both ends use the one port
    assert scrape.value("nic_receive_bytes_total") == received
    assert payload <= scrape.value("nic_transmit_bytes_total") < 1.2 * payload
    assert payload <= received < 1.2 * payload

    run("ip", "link", "set", "v1", "down")
    snapshot = unit.wait(lambda snapshot: any(f.nic for f in snapshot.node_findings))
    assert [(f.reason, f.nic) for f in snapshot.node_findings if f.nic] == [("nic_down", "rxe0")]
    assert unit.scrape().value("nic_link_up") == 0

    run("ip", "link", "set", "v1", "up")
    (after,) = unit.wait(lambda snapshot: not any(f.nic for f in snapshot.node_findings)).nics
    assert after.readings.link_up
    assert after.readings.errors["link_down"] == before.readings.errors["link_down"] + 1


@pytest.fixture
def places():
    """Of the two devices behind the switch."""
    addresses = re.findall(r"(?m)^\S+", run("lspci", "-D", "-d", "1b36:0005"))
    return [place_of("/sys", address) for address in addresses]


def test_a_switch_that_a_guest_is_shown_gives_a_path(places):
    first, second = places
    assert first.cpu_vendor is None
    assert paths_from(first, {"other": second})["other"].kind == "PIX"


def test_acs_is_read_as_lspci_reads_it(places):
    port = places[0].chain[0]
    address = Path(port).name
    assert re.search(r"ACSCtl:.*ReqRedir\+", run("lspci", "-vv", "-s", address))
    assert acs_redirects(port) is True

    script = f"from {acs_redirects.__module__} import *; print(acs_redirects({port!r}))"
    without_right = ("setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin")
    assert run(*without_right, sys.executable, "-c", script).strip() == "None"

    run("setpci", "-s", address, "ECAP_ACS+6.w=0")  # the fix that `doctor` gives
    assert acs_redirects(port) is False
    assert acs_redirects(places[0].chain[2]) is False  # the switch's port has no ACS


def test_the_iommus_mode_is_read(places):
    assert iommu_mode(places[0].chain[-1]) == "identity"

    device = "/sys/bus/pci/devices/0000:00:00.0"  # it has no driver, so its mode can be changed
    Path(device, "iommu_group/type").write_text("DMA")
    assert iommu_mode(device) == "DMA"
