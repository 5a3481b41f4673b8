"""Open faults carry on over an upgrade, a lost file, and a checkpoint that is partly unreadable."""

import json
import shutil
from pathlib import Path

import pytest

from rocm_exporter.simulator.kernels import LINUX_7_3
from tests.history.test_restarts import verdicts
from tests.support.remembered import findings, inflict, reasons
from tests.usage.test_checkpoint import changed, node_table

SLOTS = Path(__file__).with_name("slots-1.json")  # as 0.2.0 left them after the first test's faults


def test_faults_carry_on_over_the_upgrade_which_reads_the_old_state_once(bench):
    inflict(bench, "reset_failed")
    inflict(bench, "firmware_frozen", bench.node.gpus[1])
    before = bench.run(135, step=15)
    assert ("reset_failed" in reasons(before, 0), reasons(before, 1)) == (True, ["firmware_frozen"])
    bench.wrap_log()
    with node_table(bench) as rows:
        del rows["checkpoint"]
        slots = json.loads(SLOTS.read_text())
        rows["boot"] = json.dumps(json.loads(rows["boot"]) | {"slots": slots})
    assert verdicts(bench.sample()) == verdicts(before)
    with node_table(bench) as rows:
        assert "slots" not in json.loads(rows["boot"])
    assert verdicts(bench.sample()) == verdicts(before)


@pytest.fixture
def poisoned(with_store):
    """This kernel has no count of it, so only the checkpoint still knows."""
    bench = with_store(kernel=LINUX_7_3)
    inflict(bench, "poison_consumed")
    bench.wrap_log()
    return bench


@pytest.mark.parametrize("damage", [{"version": 99}, {"totals": 7}], ids=str)
def test_poison_outlasts_the_counters(poisoned, damage):
    with node_table(poisoned) as rows:
        rows["checkpoint"] = changed(rows["checkpoint"], **damage)
    assert "ecc_uncorrectable" in reasons(poisoned.run(10))


def test_poison_is_in_a_new_file_before_the_next_sample(poisoned):
    shutil.rmtree(poisoned.settings.state_dir)
    poisoned.store.step()
    poisoned.restart_exporter()
    assert "ecc_uncorrectable" in reasons(poisoned.run(10))


def test_poison_is_taken_from_a_store_that_is_read_late(poisoned):
    poisoned.restart_exporter()
    store, poisoned.store = poisoned.store, None
    assert "ecc_uncorrectable" not in reasons(poisoned.sample())
    poisoned.store = store
    assert "ecc_uncorrectable" in reasons(poisoned.sample())


def test_an_unreadable_health_state_costs_no_counter_and_no_record(bench, caplog):
    before = inflict(bench, "ecc_uncorrectable").gpus[0].readings.counters
    entries = [(entry.id, entry.start, entry.end) for entry in findings(bench)]
    with node_table(bench) as rows:
        rows["checkpoint"] = changed(rows["checkpoint"], health={"monitor": 7})
    assert bench.sample().gpus[0].readings.counters.energy_joules > before.energy_joules > 0
    assert "health state cannot be read" in caplog.text
    assert [(entry.id, entry.start, entry.end) for entry in findings(bench)] == entries
