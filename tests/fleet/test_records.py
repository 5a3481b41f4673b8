"""Each kind of record reaches the service as the node has it."""

import pytest

from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.store.database import FILE_NAME, reading
from rocm_exporter.store.usage_rows import FIGURE_COLUMNS
from rocm_exporter.usage.conditions import MAXIMA
from tests.fleet.bills import billed, stored
from tests.support.billed import pod_at_work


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
