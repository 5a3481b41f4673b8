"""What the fleet remembers comes back to the node, and raises no false alarm."""

import random
import shutil
from dataclasses import dataclass
from unittest import mock

import pytest

from rocm_exporter.fleet.ingest import batches
from rocm_exporter.fleet.sender.outbox import RECALL_BATCHES
from rocm_exporter.history.hearing import AWAITED_SECONDS
from rocm_exporter.simulator import cards, nics
from rocm_exporter.simulator.nic_faults import NIC_FAULTS
from rocm_exporter.simulator.node import SimulatedNode
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.views.schedulable import Service, lacks_history, service_of
from tests.fleet.boards import ask, catch_up, fail_and_reboot, swap, talk
from tests.support.fleet import on_sqlite_only
from tests.support.one_shot import run_command, run_on
from tests.support.processes import Exporter
from tests.support.remembered import (
    DAY,
    HOUR,
    ack,
    cordon,
    inflict,
    reasons,
    rebuild,
    silence,
    states,
)


def command(node, *words):
    return run_on(node.node, *words, rocm=None, state_dir=str(node.folder))


def make_recurring(node):
    fail_and_reboot(node)
    fail_and_reboot(node)
    assert reasons(node.snapshot) == ["recurring"]


def reimage(node, image=None):
    node.kill()
    node.reboot()
    node.wipe(image)
    node.sample()


def with_serials(*serials, card=cards.MI300X):
    gpus = boards(card, len(serials))
    for gpu, serial in zip(gpus, serials, strict=True):
        gpu.serial = serial
    return gpus


def count_of_faults(fleet):
    return fleet.query("SELECT count(*) FROM faults")[0][0]


def test_a_reimaged_node_keeps_its_bad_boards_out(fleet):
    node = fleet.add_node(gpus=8)
    make_recurring(node)
    cordon(node, "1", note="slow")
    inflict(node, "lost", node.node.gpus[7])
    talk(fleet)
    before = [gpu.health for gpu in node.snapshot.gpus]
    reimage(node)
    assert {each.status for each in service_of(node.snapshot).values()} == {Service.UNKNOWN}
    talk(fleet)
    assert states(node.snapshot) == ["unhealthy"] * 2 + ["healthy"] * 5 + ["unhealthy"]
    for was, gpu in zip(before, node.snapshot.gpus, strict=True):
        assert [(f.reason, f.since) for f in was.findings] == [
            (f.reason, f.since) for f in gpu.health.findings
        ]
    fleet.stop()  # it goes on with what it has heard
    node.reboot()
    node.run(10)
    check = command(node, "check")
    assert check.returncode == 2
    assert all(word in check.stdout for word in ("recurring", "cordoned", "lost"))
    # This command's clock is behind that of the cordon.
    assert run_command("cordon", "1", "--undo", "--state-dir", node.folder).returncode == 0
    assert states(node.run(10))[1] == "healthy"
    fleet.start()
    talk(fleet)
    assert sorted(fleet.query("SELECT reason FROM open_findings")) == [("lost",), ("recurring",)]
    assert count_of_faults(fleet) == 3


def test_a_board_that_has_moved_and_fails_again_is_to_be_replaced(fleet):
    first, second = fleet.add_node("a"), fleet.add_node("b")
    serial = first.gpu.serial
    make_recurring(first)
    ack(first)
    talk(fleet)
    swap(fleet, first, second, 0, 1)
    talk(fleet)
    assert states(first.snapshot) == states(second.snapshot) == ["healthy"] * 2
    inflict(second, "ecc_uncorrectable", second.node.gpus[1])
    talk(fleet)
    check = command(second, "check")
    assert check.returncode == 2 and "3 separate occasions" in check.stdout
    assert {finding.action for finding in second.snapshot.gpus[1].health.findings} == {"replace"}
    assert ask(fleet, "history", serial).stdout.count("unhealthy: ecc_uncorrectable") == 3


@on_sqlite_only
def test_the_real_exporter_hears_before_it_calls_a_gpu_healthy(fleet, tmp_path):
    old = fleet.add_node()
    make_recurring(old)
    old.stop()
    fleet.now = old.wall
    node = SimulatedNode(tmp_path / "node", with_serials(old.gpu.serial, "692499000001"))
    settings = {"fleet_url": fleet.url, "fleet_token_file": str(fleet.node_token_file)}
    seen = set()

    def has_heard(snapshot):
        seen.update(states(snapshot)[:1])
        return states(snapshot) == ["unhealthy", "healthy"]

    fleet.stop()
    assert "fleet_history" in run_on(node, "status", "--json", rocm=None, **settings).stdout
    settings["state_dir"] = str(tmp_path / "state")
    assert run_on(node, "check", rocm=None, **settings).returncode == 3
    with Exporter.on(node, rocm=None, **settings) as exporter:
        exporter.wait(lambda snapshot: snapshot.node_read)
        check = run_on(node, "check", rocm=None, state_dir=settings["state_dir"])
        assert check.returncode == 3, check.stdout
    fleet.start()
    with Exporter.on(node, rocm=None, **settings) as exporter:
        assert reasons(exporter.wait(has_heard)) == ["recurring"]
    assert "healthy" not in seen


@on_sqlite_only
def test_an_absent_service_holds_new_boards_only_briefly(fleet):
    node = fleet.add_node()
    node.run(AWAITED_SECONDS - 20, 50)
    node.restart_exporter()
    assert states(node.sample()) == ["unknown"] * 2
    assert states(node.sample(20)) == ["healthy"] * 2 and lacks_history(node.snapshot)
    assert command(node, "check").returncode == 0
    talk(fleet)
    node.reboot()
    assert states(node.sample()) == ["healthy"] * 2 and not lacks_history(node.snapshot)


@on_sqlite_only
@pytest.mark.parametrize(("days", "expected"), [(29, True), (31, False)])
def test_faults_in_two_nodes_are_dated_by_the_calendar(fleet, days, expected):
    first, second = fleet.add_node(), fleet.add_node()
    second.sample(100 * DAY)
    catch_up(fleet)
    second.wipe()  # its timeline starts again
    fail_and_reboot(first)
    swap(fleet, first, second)
    talk(fleet)
    assert not reasons(second.sample(days * DAY))
    assert ("recurring" in reasons(inflict(second, "ecc_uncorrectable"))) is expected


@on_sqlite_only
@pytest.mark.parametrize("reason", ["ecc_uncorrectable", "reset_failed", "lost"])
def test_a_wiped_store_that_finds_a_fault_again_counts_it_once_and_keeps_its_ack(fleet, reason):
    node = fleet.add_node()
    inflict(node, reason)
    silence(node, reason=reason)
    fleet.run(3600, 1800)
    talk(fleet)
    node.wipe()
    node.sample()
    talk(fleet)
    assert "recurring" not in reasons(node.snapshot) and count_of_faults(fleet) == 1
    assert [each.finding.reason for each in node.snapshot.acknowledged] == [reason]
    listed = fleet.get_json(f"/api/v1/history?node={node.name}")["entries"]
    assert [each["name"] for each in listed if each["kind"] == "finding"].count(reason) == 1
    ack(node, reason=reason, is_undo=True)
    assert not node.run(10).acknowledged


@on_sqlite_only
def test_a_loss_that_was_acknowledged_stays_so_and_a_mended_finding_ends(fleet):
    node = fleet.add_node(gpus=3)
    inflict(node, "lost", node.node.gpus[2])
    ack(node, "2")
    inflict(node, "ecc_uncorrectable")
    talk(fleet)
    reimage(node)
    talk(fleet)
    talk(fleet)
    assert states(node.snapshot) == ["healthy"] * 2
    assert fleet.query("SELECT reason FROM open_findings") == [("lost",)]


@on_sqlite_only
@pytest.mark.parametrize("fate", ["moved", "replaced", "replaced in another slot"])
def test_a_board_that_has_left_is_not_missed(fleet, fate):
    node = fleet.add_node(gpus=3)
    gone = node.node.gpus[2].serial
    cordon(node, "2")
    talk(fleet)
    node.stop()
    changes = {"on_bus": False} if fate == "moved" else {"serial": "692499000001"}
    rebuild(node, gpu2=changes | ({"address": "0000:f1:00.0"} if "slot" in fate else {}))
    node.kill()
    catch_up(fleet)
    if fate == "moved":
        other = fleet.add_node(gpus=with_serials(gone))
        talk(fleet)
        assert reasons(other.snapshot) == ["cordoned"]
    reimage(node)
    talk(fleet)
    assert set(states(node.snapshot)) == {"healthy"}


@on_sqlite_only
@pytest.mark.parametrize(
    ("card", "old", "new", "cluster"),
    [
        (cards.MI300X, ("6924001", "6924002"), ("6924003",), "east"),
        (cards.MI300X, ("6924001", "6924002"), ("6924003",), "west"),
        (cards.MI300X_VF, ("6924001", "6924002"), ("6924001",), "east"),
        (cards.MI300X, ("N/A", "0000"), ("N/A",), "east"),
    ],
)
def test_a_name_that_other_hardware_takes_brings_nothing_with_it(fleet, card, old, new, cluster):
    with mock.patch("rocm_exporter.simulator.gpu.SimulatedGpu.unique_id", 0):
        first = fleet.add_node("gpu1", with_serials(*old, card=card), cluster="east")
        cordon(first)
        inflict(first, "lost", first.node.gpus[1])
        first.stop()
        fleet.run(600, 600)
        second = fleet.add_node("gpu1", with_serials(*new, card=card), cluster=cluster)
        talk(fleet)
    assert states(second.snapshot) == ["healthy"]


def test_a_serial_that_two_boards_have_at_once_follows_neither(fleet):
    first = fleet.add_node(gpus=with_serials("6924001", "6924002"))
    make_recurring(first)
    talk(fleet)
    second = fleet.add_node(gpus=with_serials("6924001", "6924003"))
    talk(fleet)
    assert states(second.snapshot) == ["healthy"] * 2
    for _ in range(12):
        fleet.run(60, 60)
        fleet.send()
    first.stop()
    fail_and_reboot(second)
    talk(fleet)
    assert states(second.snapshot) == ["healthy"] * 2
    reimage(first)
    talk(fleet)
    assert reasons(first.snapshot) == ["recurring"]
    assert sorted(fleet.query("SELECT count(*) FROM faults GROUP BY board_id")) == [(1,), (2,)]


@on_sqlite_only
@pytest.mark.parametrize("hours", [-8, 8])
def test_a_wrong_clock_makes_no_two_boards_of_one(fleet, hours):
    first = fleet.add_node()
    make_recurring(first)
    catch_up(fleet)
    second = fleet.add_node()
    # `talk` would wait for the clocks to agree.
    second.clock_error += hours * HOUR
    for node in (first, second):
        node.sample(HOUR)
    fleet.now += HOUR
    fleet.send()
    serials = first.gpu.serial, second.gpu.serial
    for node, serial in zip((second, first), serials, strict=True):
        rebuild(node, gpu0={"serial": serial})
    fleet.now += 160
    for seconds in (5, 5, 9 * HOUR, 5, 5):
        fleet.now += seconds
        for node in (first, second):
            node.sample(seconds)
        fleet.send()
    assert (reasons(first.snapshot), reasons(second.snapshot)) == ([], ["recurring"])
    assert not fleet.query("SELECT 1 FROM boards WHERE is_shared")


@on_sqlite_only
def test_a_store_from_long_ago_waits_for_what_it_has_missed(fleet):
    node = fleet.add_node()
    talk(fleet)
    node.kill()
    backup = shutil.copytree(node.folder, fleet.folder / "backup")
    node.restart_exporter()
    node.sample(DAY)
    make_recurring(node)
    talk(fleet)
    reimage(node, backup)
    assert states(node.snapshot) == ["unknown"] * 2
    talk(fleet)
    assert states(node.snapshot) == ["unhealthy", "healthy"]


def nic_findings(node):
    return {(each.nic, each.reason): each.since for each in node.snapshot.node_findings}


def test_a_reimaged_node_knows_which_ports_should_work(fleet):
    node = fleet.add_node("gpu1", 4, nic_card=nics.CONNECTX7_ROCE)
    dead, slow, later, gone = node.node.nics
    node.run(100, 50)
    talk(fleet)
    for name, nic in (("nic_down", dead), ("nic_slow", slow)):
        NIC_FAULTS[name](node.node, nic).__enter__()
    node.run(200, 50)
    talk(fleet)
    before = nic_findings(node)
    assert [reason for _, reason in before] == ["nic_down", "nic_slow"]
    later.set_link(up=False)  # as if the new image lacked its settings
    gone.on_bus = False
    node.node.replug_nic(gone)
    reimage(node)
    talk(fleet)
    assert nic_findings(node) == before
    node.run(1000, 100)
    talk(fleet)
    assert nic_findings(node).keys() - before.keys() == {
        (n.name, "nic_down") for n in (later, gone)
    }
    assert before.items() < nic_findings(node).items() and count_of_faults(fleet) == 4
    dead.set_link(up=True)
    node.run(1000, 100)
    talk(fleet)
    assert len(nic_findings(node)) == len(fleet.query("SELECT 1 FROM open_findings")) == 3


@on_sqlite_only
def test_a_guest_that_takes_a_name_gets_no_ports_with_it(fleet):
    options = {"nic_card": nics.CONNECTX7}
    with mock.patch("rocm_exporter.simulator.gpu.SimulatedGpu.unique_id", 0):
        first = fleet.add_node("gpu1", with_serials("", "", card=cards.MI300X_VF), **options)
        first.run(100, 50)
        talk(fleet)
        first.stop()
        second = fleet.add_node("gpu1", with_serials("", card=cards.MI300X_VF), **options)
        talk(fleet)
        second.run(1000, 100)
    assert not nic_findings(second) and len(fleet.query("SELECT 1 FROM nodes")) == 1


@on_sqlite_only
def test_an_unchanged_memory_is_seldom_worked_out_and_late_news_still_comes(fleet):
    first, second = fleet.add_node(), fleet.add_node()
    talk(fleet)
    make_recurring(first)
    swap(fleet, first, second)
    first.is_on = False  # so it sends nothing
    talk(fleet)
    assert states(second.snapshot) == ["healthy"] * 2
    first.send()
    with mock.patch.object(batches, "recall", wraps=batches.recall) as recall:
        for _ in range(RECALL_BATCHES):
            second.send()
    assert recall.call_count == 1 and reasons(second.run(10)) == ["recurring"]


_FAULT = {"number": 1, "name": "reset_failed", "steady": 0}
BAD_BOARDS = [
    "text",
    [{"id": 1, "faults": [_FAULT | {"time": 1e300}, _FAULT | {"time": 2e300}]}],
    [{"device": {"address": "../x"}}],
    [{"device": {"address": "0000:f1:00.0", "info": {"compute_units": 10**30}}}],
    [{"id": 1, "cordon": {"time": 1, "by": "x" * (9 << 20)}}],
    [{}] * 1000,
]
_ENTRY = {"id": 1, "kind": "finding", "name": "nic_down", "boot": "", "start": 1, "steady": 1}
BAD_MEMORIES = [
    *({"boards": boards} for boards in BAD_BOARDS),
    {"boards": [], "ports": {str(n): {"name": "mlx5_0", "number": 1} for n in range(1000)}},
    {"boards": [], "port_findings": [_ENTRY | {"message": "", "port_key": "of no known port"}]},
]


@on_sqlite_only
def test_a_bad_answer_costs_nothing_else(fleet, caplog):
    node = fleet.add_node()
    talk(fleet)
    for bad in BAD_MEMORIES:
        node.restart_exporter()
        node.sample()
        with mock.patch.object(batches, "recall", return_value={"digest": 1, **bad}):
            node.send()
        assert states(node.run(10)) == ["healthy"] * 2
    assert caplog.text.count("word on the boards is unreadable") == len(BAD_MEMORIES)


@dataclass
class Truth:
    faults: int = 0
    is_waived: bool = False
    is_cordoned: bool = False

    @property
    def is_recurring(self):
        return self.faults >= 2 and not self.is_waived


@pytest.mark.parametrize("seed", [1])
def test_moves_wipes_clones_and_restores(fleet, seed):
    chance, truths, images = random.Random(f"{seed} {'://' in fleet.database}"), {}, []
    for _ in range(2):
        fleet.add_node()
    for step in range(20):
        nodes = [each for each in fleet.nodes if each.is_on]
        node, other = chance.sample(nodes, 2)
        index = chance.randrange(2)
        gpu = node.node.gpus[index]
        truth = truths.setdefault(gpu.serial, Truth())
        own_images = [image for owner, image in images if owner is node]
        match chance.choice(["fail", "move"] * 2 + ["wipe", "copy", "restore", "ack", "cordon"]):
            case "fail":
                node.reboot()
                node.run(chance.choice([0, 5]))
                inflict(node, "ecc_uncorrectable", gpu)
                truth.faults, truth.is_waived = truth.faults + 1, False
            case "move":
                swap(fleet, node, other, index, chance.randrange(2))
            case "wipe" | "restore" as what:
                image = chance.choice(own_images) if own_images and what == "restore" else None
                chance.choice([reimage, type(node).wipe])(node, image)
            case "copy":
                node.kill()
                images.append((node, shutil.copytree(node.folder, fleet.folder / f"image{step}")))
                node.restart_exporter()
                if len(nodes) < 3:
                    fleet.add_node(image=images[-1][1])
            case "ack" if truth.is_recurring:
                ack(node, gpu.address, "recurring")
                truth.is_waived = True
            case "cordon":
                cordon(node, gpu.address, is_undo=truth.is_cordoned)
                truth.is_cordoned = not truth.is_cordoned
        talk(fleet)
        for each in fleet.nodes:
            assert len(each.snapshot.gpus) == 2
            for place, board in enumerate(each.node.gpus):
                true, found = truths.get(board.serial, Truth()), reasons(each.snapshot, place)
                assert ("recurring" in found) == true.is_recurring, (step, board.serial, true)
                assert ("cordoned" in found) == true.is_cordoned, (step, board.serial, true)
                assert not {"lost", "no_data"}.intersection(found), step
        counted = dict(fleet.query("SELECT serial, count(*) FROM faults GROUP BY serial"))
        assert counted == {serial: t.faults for serial, t in truths.items() if t.faults}, step
