"""Each kind of record reaches the service as the node has it."""

import json

import pytest

from rocm_exporter.fleet.protocol import SenderStatus
from rocm_exporter.fleet.sender import changes
from rocm_exporter.simulator import cards, tenants
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.store import usage_writes
from rocm_exporter.store.database import FILE_NAME, reading
from rocm_exporter.store.usage_rows import FIGURE_COLUMNS
from rocm_exporter.usage.conditions import MAXIMA
from tests.fleet.bills import billed, by_group, stored
from tests.store import small
from tests.support.billed import HOUR, pod_at_work, work
from tests.support.holders import Hooks, slurmd_environment
from tests.support.remembered import cordon, findings, history, silence


def test_every_column_of_usage_arrives_through_restarts(fleet):
    node = fleet.add_node()
    pod_at_work(node, "train")
    for _ in range(2):
        fleet.run(30)
        fleet.send()
        node.restart_exporter()
    fleet.run(30)
    fleet.send()

    assert billed(fleet) == pytest.approx(stored(node))
    assert sum(billed(fleet).values()) == pytest.approx(90, abs=5)
    with reading(node.folder / FILE_NAME) as database:
        columns = [name for _, name, *_ in database.execute("PRAGMA table_info(usage)")]
        keys = {"hour", "tenant", "gpu", "model", "cluster", "revision"}
        assert {*FIGURE_COLUMNS, *keys} == set(columns)
        ways = dict.fromkeys(("peak_bytes", "last", *MAXIMA), "max") | {"first": "min"}
        figures = ", ".join(f"{ways.get(name, 'sum')}({name})" for name in FIGURE_COLUMNS)
        own = database.execute(f"SELECT {figures} FROM usage").fetchone()
    assert fleet.query(f"SELECT {figures} FROM usage_hours") == [pytest.approx(own)]
    assert fleet.query("SELECT name, has_backlog, goodbye_time FROM nodes") == [("node1", 0, None)]
    assert fleet.query("SELECT gpus FROM gpu_counts") == [(2,)]


def test_a_fault_arrives_with_its_board_and_its_strike(fleet):
    node = fleet.add_node()
    fleet.run(10)
    with FAULTS["ecc_uncorrectable"](node.node, node.gpu):
        fleet.run(40)
    node.stop()

    assert fleet.query(
        "SELECT boards.serial, name, end_time FROM entries JOIN boards ON boards.key = board "
        "WHERE kind = 'finding' AND name = 'ecc_uncorrectable'"
    ) == [(node.gpu.serial, "ecc_uncorrectable", None)]
    assert fleet.query("SELECT name FROM strikes") == [("ecc_uncorrectable",)]
    assert fleet.query("SELECT goodbye_time FROM nodes") == [(fleet.now,)]


def test_acknowledgements_and_cordons_arrive_once_and_a_finding_ends(fleet):
    node = fleet.add_node()
    with FAULTS["pcie_width"](node.node, node.gpu):
        fleet.run(90, 30)
        silence(node, note="ticket 7")
        cordon(node, "1", note="to be swapped")
        fleet.send()
    node.restart_exporter()
    fleet.run(120, 30)
    fleet.send()

    [(body, end)] = fleet.query(
        "SELECT given.body, end_time FROM acknowledgements AS given JOIN entries ON key = entry"
    )
    assert "ticket 7" in body
    assert end == findings(node)[0].end is not None
    assert fleet.query("SELECT serial, is_undo FROM cordons") == [(node.node.gpus[1].serial, 0)]


def test_names_that_come_late_move_the_earlier_rows_to_their_group(fleet):
    node = fleet.add_node(interval=1800)
    work(node, tenants.pod(node.node, "lab", "train", "main"))
    logs = node.node.root / "var/log/containers"
    logs.rename(hidden := logs.with_name("hidden"))
    fleet.run(17 * HOUR)
    fleet.send()
    assert by_group(fleet, "namespace").keys() == {""}

    hidden.rename(logs)
    node.restart_exporter()
    fleet.run(HOUR)
    fleet.send()
    assert billed(fleet, by="pod") == {"train": pytest.approx(stored(node, by="pod")["train"])}
    assert by_group(fleet, "namespace") == pytest.approx(stored(node, by="namespace"))
    assert len(fleet.query("SELECT DISTINCT day FROM usage_days")) == 2


@pytest.mark.parametrize("restarts", [False, True])
def test_a_job_with_no_prolog_ends_up_with_its_owner(fleet, restarts):
    node = fleet.add_node()
    hooks, process = Hooks(node), work(node, tenants.slurm_job(7))
    hooks._running[7] = slurmd_environment(7, [0], job_start_time=int(node.wall))
    fleet.run(60)
    fleet.send()
    if restarts:
        node.restart_exporter()
    fleet.run(60)
    node.node.stop(process.pid)
    hooks.epilog(7)
    fleet.run(30)
    fleet.send()

    [user] = stored(node, by="user")
    assert billed(fleet, by="user") == by_group(fleet, "user") == {user: pytest.approx(120)}
    assert billed(fleet, "joules", "user") == pytest.approx(stored(node, "joules", "user"))
    assert restarts or fleet.query("SELECT 1 FROM usage_hours GROUP BY tenant") == [(1,)] * 2


def test_a_quiet_minute_sends_only_the_rows_that_changed(fleet):
    node = fleet.add_node()
    process = pod_at_work(node, "brief")
    fleet.run(30)
    node.node.stop(process.pid)
    fleet.run(120, 30)
    fleet.send()
    fleet.run(60, 30)

    batch = node.sender._outbox.offer(SenderStatus()).batch
    assert [(len(each.usage), each.tenants) for each in batch.changes] == [(2, [])]
    assert (batch.boards, batch.gpu_counts, batch.losses, len(batch.runs)) == ([], [], None, 2)


def test_a_released_store_sends_its_whole_past_in_small_batches(fleet, tmp_path, monkeypatch):
    monkeypatch.setattr(changes, "BATCH_RECORDS", 25)
    node = fleet.add_node(gpus=boards(cards.MI300X, 3), image=small.small_store(tmp_path / "old"))
    node.clock_error += 20_000
    fleet.run(20_010, 10)
    fleet.send()

    assert billed(fleet) == pytest.approx(stored(node))
    assert len(billed(fleet)) > small.HOURS
    assert fleet.query("SELECT max(sequence) > 15 FROM runs") == [(True,)]
    assert fleet.query("SELECT count(*) FROM entries") == [(len(history(node).entries),)]
    assert "RMA 4711" in fleet.query("SELECT body FROM acknowledgements")[0][0]
    # Format 2 kept no free time: it is what was measured and not held.
    [(free,)] = fleet.query(
        "SELECT sum(free) FROM usage_hours JOIN runs ON runs.id = run WHERE kind = 'past'"
    )
    assert free > 0


def test_pruning_deletes_nothing_and_what_it_drops_unsent_is_named(fleet, monkeypatch):
    monkeypatch.setattr(usage_writes, "KEEP_HOURS", 3)
    node = fleet.add_node(interval=1200)
    pod_at_work(node, "train")
    for _ in range(6):
        fleet.run(HOUR)
        fleet.send()
    assert sum(stored(node).values()) <= 3 * HOUR
    assert sum(billed(fleet).values()) == pytest.approx(6 * HOUR, abs=600)
    assert fleet.query("SELECT * FROM losses") == []

    sent_until = fleet.now
    fleet.run(6 * HOUR)
    fleet.send()
    [(body,)] = fleet.query("SELECT body FROM losses")
    [(since, until)] = json.loads(body)["periods"]
    assert since == sent_until
    assert sum(billed(fleet).values()) + until - since == pytest.approx(12 * HOUR, abs=600)
