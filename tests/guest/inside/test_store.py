"""The unit's store, over a real reboot and a power cut."""

import json
import stat
import time
from pathlib import Path

from rocm_exporter.simulator.faults import FAULTS
from tests.guest.unit import STATE
from tests.support.components import run
from tests.support.processes import COMMAND

UNSYNCED = Path("/var/lib/unsynced")


def wait_for_findings(unit, gpu, *reasons):
    """Returns its health, once it has read the GPU and finds it unhealthy for just these."""

    def health(snapshot):
        return next(each.health for each in snapshot.gpus if each.address == gpu.address)

    def met(snapshot):
        if not snapshot.node_read or not all(each.up for each in snapshot.gpus):
            return False
        return {f.reason for f in health(snapshot).findings if f.state == "unhealthy"} == {*reasons}

    return health(unit.wait(met))


def errors_in_history(gpu):
    """As root reads them, with no flags."""
    entries = json.loads(run(COMMAND, "history", gpu.address, "--json"))["entries"]
    return [e for e in entries if (e["kind"], e["name"]) == ("finding", "ecc_uncorrectable")]


def test_faults_outlast_a_reboot_and_a_power_cut_and_the_second_is_recurring(machine, node, unit):
    """Each boot makes the node anew: the same boards, with counts of 0."""
    sick = node.gpus[0]
    error = FAULTS["ecc_uncorrectable"](node, sick)
    unit.start(node, health_incident_seconds=0)

    if machine.reboots == 0:
        assert wait_for_findings(unit, sick).state == "healthy"
        assert stat.S_IMODE(STATE.stat().st_mode) == 0o700
        with node.lock:
            error.__enter__()
        wait_for_findings(unit, sick, "ecc_uncorrectable")
        machine.reboot()

    if machine.reboots == 1:
        assert wait_for_findings(unit, sick).state == "healthy"
        (first,) = errors_in_history(sick)
        assert first["end"] >= first["start"]
        with node.lock:
            error.__enter__()
        wait_for_findings(unit, sick, "ecc_uncorrectable", "recurring")
        UNSYNCED.write_text("only in memory")
        time.sleep(1)  # the store's promise
        machine.cut_power()

    assert not UNSYNCED.exists() or not UNSYNCED.read_text(), "the cut lost nothing"
    (finding,) = wait_for_findings(unit, sick, "recurring").findings
    assert finding.action == "replace"
    errors = errors_in_history(sick)
    assert len(errors) == len({each["boot"] for each in errors}) == 2
    assert all(each["end"] for each in errors)

    run(COMMAND, "ack", sick.address, "--in-service")
    unit.wait(lambda snapshot: [gpu.health.state for gpu in snapshot.gpus] == ["healthy"] * 2)
