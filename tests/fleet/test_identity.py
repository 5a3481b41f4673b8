"""Which runs are one node, and what copies of a store count for."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from rocm_exporter.simulator import cards
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.store import backups, checks
from rocm_exporter.store.database import FILE_NAME, PAGE_BYTES
from tests.fleet.bills import billed, stored
from tests.fleet.reports import report_of
from tests.store import small
from tests.support.billed import pod_at_work
from tests.support.fleet import on_sqlite_only
from tests.support.remembered import findings


def names(fleet):
    return [name for (name,) in fleet.query("SELECT name FROM nodes ORDER BY id")]


def test_a_node_stays_one_through_a_new_name_and_a_new_image(fleet):
    node = fleet.add_node("old")
    node.stop()
    node.name = "new"
    node.reboot()
    fleet.run(200)
    node.stop()
    node.reboot()
    node.wipe()
    fleet.run(200)
    fleet.send()
    assert fleet.query("SELECT name, goodbye_time FROM nodes") == [("new", None)]


def test_one_name_on_other_hardware_is_another_node(fleet):
    for cluster in ("east", "west", "west"):
        fleet.add_node("gpu01", cluster=cluster).send()
    assert names(fleet) == ["gpu01"] * 3


@on_sqlite_only
def test_one_firmware_id_for_every_machine_joins_no_two_nodes(fleet):
    for name in "ab":
        node = fleet.add_node(name)
        node.node.tree.write("sys/class/dmi/id", {"product_uuid": "03000200-0400-0500"})
        node.wipe()
        node.sample()
        node.send()
    assert fleet.query("SELECT DISTINCT machine FROM runs") == [("03000200-0400-0500",)]
    assert names(fleet) == ["a", "b"]


@pytest.mark.parametrize("first", [0, 1])
def test_a_clone_adds_nothing_of_the_original_and_ends_none_of_its_findings(fleet, tmp_path, first):
    original = fleet.add_node("gpu01")
    pod_at_work(original, "train")
    with FAULTS["ecc_uncorrectable"](original.node, original.node.gpus[1]):
        fleet.run(60)
        image = shutil.copytree(original.folder, tmp_path / "image")
        fleet.run(30)
        clone = fleet.add_node("gpu01", image=image)
        fleet.run(30)
        for node in (original, clone)[:: -1 if first else 1]:
            node.send()

    assert billed(fleet) == pytest.approx(stored(original))
    [(own, *_), (cloned, cloned_from)] = fleet.query(
        "SELECT id, cloned_from FROM nodes ORDER BY id"
    )
    assert cloned_from == own
    found = fleet.query("SELECT node, end_time FROM entries WHERE kind = 'finding'")
    assert found == [(own, None)] * len(findings(original)) != []
    serials = fleet.query("SELECT serial FROM boards WHERE node = :node ORDER BY 1", node=cloned)
    assert serials == [(gpu.serial,) for gpu in clone.node.gpus]


def test_copies_of_a_released_store_count_its_past_once(fleet, tmp_path):
    image = small.small_store(tmp_path / "old")
    for jobs in image.glob("jobs*"):
        shutil.rmtree(jobs)
    fleet.now += 20_000
    nodes = [fleet.add_node(gpus=boards(cards.MI300X, 3), image=image), fleet.add_node(image=image)]
    nodes[0].send()
    once = billed(fleet, "joules")
    nodes[1].send()
    assert billed(fleet, "joules") == once == pytest.approx(stored(nodes[0], "joules"))


@pytest.mark.parametrize("stops_cleanly", [False, True])
def test_a_restore_bills_nothing_twice_and_names_only_what_was_unsent(
    fleet, tmp_path, stops_cleanly
):
    node = fleet.add_node()
    lasting = pod_at_work(node, "lasting")
    fleet.run(60)
    backups.back_up(node.folder, tmp_path / "backup")
    brief = pod_at_work(node, "brief", 1, 0.5)
    fleet.run(60)
    node.node.stop(brief.pid)
    fleet.run(60)
    node.send()
    sent_until = node.wall
    fleet.run(30)
    node.stop() if stops_cleanly else node.kill()
    backups.restore(node.folder, tmp_path / "backup", overrides_newer=True)
    node.restart_exporter()
    fleet.run(60)
    node.send()

    assert "brief" not in stored(node, by="pod")
    assert billed(fleet, by="pod") == pytest.approx({"lasting": 270, "brief": 60}, abs=5)
    assert billed(fleet, "busy", "pod")["lasting"] == pytest.approx(
        lasting.true_busy_seconds, abs=5
    )
    lacking = [json.loads(body)["periods"] for (body,) in fleet.query("SELECT body FROM losses")]
    assert lacking == ([] if stops_cleanly else [[[sent_until, sent_until + 30]]])


def test_time_that_only_a_clone_still_has_is_not_billed_twice(fleet, tmp_path):
    node = fleet.add_node()
    pod_at_work(node, "train")
    fleet.run(60)
    backup = shutil.copytree(node.folder, tmp_path / "backup")
    fleet.run(60)
    image = shutil.copytree(node.folder, tmp_path / "image")
    fleet.run(60)
    node.wipe(backup)
    fleet.run(60)
    node.send()
    assert billed(fleet, by="pod") == {"train": pytest.approx(240)}

    fleet.add_node(image=image).send()
    assert billed(fleet, by="pod") == {"train": pytest.approx(240)}


def test_a_restored_database_fills_again_from_a_node_that_runs_on(fleet):
    node = fleet.add_node()
    pod_at_work(node, "train")
    fleet.run(30)
    node.restart_exporter()
    with FAULTS["ecc_uncorrectable"](node.node, node.gpu):
        fleet.run(30)
    fleet.send()
    tables = "nodes runs tenants usage_groups usage_hours usage_days boards strikes entries"
    counts = {table: fleet.query(f"SELECT count(*) FROM {table}") for table in tables.split()}
    for table in counts:
        fleet.query(f"DELETE FROM {table}")

    fleet.send()
    assert {table: fleet.query(f"SELECT count(*) FROM {table}") for table in counts} == counts
    assert billed(fleet) == pytest.approx(stored(node))


def test_a_clock_that_was_wrong_costs_no_later_time(fleet):
    node = fleet.add_node()
    right = node.clock_error
    node.clock_error -= node.wall
    node.wipe()
    pod_at_work(node, "train")
    for error in (node.clock_error, right + 3e9, right, right, right):
        node.clock_error = error
        node.run(30)
        node.send()
        node.node.step(20)
        node.restart_exporter()

    assert billed(fleet) == pytest.approx(stored(node))
    [times] = fleet.query("SELECT first_time, booked_until FROM nodes")
    assert times == pytest.approx((fleet.now, fleet.now), abs=300)


@pytest.mark.parametrize("sends_meanwhile", [True, False])
@pytest.mark.parametrize("error", [-7200, 3e8])
def test_a_clock_that_is_wrong_over_a_restart_costs_nothing(fleet, error, sends_meanwhile):
    node = fleet.add_node(interval=60)
    pod_at_work(node, "train")
    for step in (0, error, None, -error, None, None):
        if step is None:
            node.restart_exporter()
        else:
            node.clock_error += step
        node.run(120)
        if sends_meanwhile:
            node.send()
    node.send()

    assert billed(fleet) == pytest.approx(stored(node))


@on_sqlite_only
def test_a_repair_that_loses_what_is_unsent_shows_in_the_fleets_bill(fleet):
    node = fleet.add_node(interval=60)
    pod_at_work(node, "train")
    fleet.run(120)
    node.kill()
    with closing(sqlite3.connect(node.folder / FILE_NAME)) as store:
        [(page,)] = store.execute("SELECT rootpage FROM sqlite_master WHERE name = 'run_hours'")
    with open(node.folder / FILE_NAME, "r+b") as file:
        file.seek((page - 1) * PAGE_BYTES)
        file.write(b"\xff" * PAGE_BYTES)
    (node.folder / checks.REQUEST).touch()
    node.restart_exporter()
    fleet.run(120)
    node.send()

    assert sum(billed(fleet).values()) < sum(stored(node).values())
    assert not report_of(fleet).complete
