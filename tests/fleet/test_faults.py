"""What the service says of faults: the history, reliability, what needs attention, the views."""

import csv
import json

import pytest

from rocm_exporter.fleet.faults.chains import Component, FindingSpan, Strike, chains_of
from rocm_exporter.simulator import cards, nics
from rocm_exporter.simulator.nic_faults import NIC_FAULTS
from rocm_exporter.simulator.workloads import Workload, steady
from tests.fleet.boards import ask, catch_up, fail_and_reboot, iso, swap, talk
from tests.support.fleet import on_sqlite_only
from tests.support.one_shot import run_command
from tests.support.remembered import DAY, HOUR, ack, cordon, inflict, silence, states

INF = float("inf")


def report(fleet, query="since=0"):
    talk(fleet)
    return fleet.get_json(f"/api/v1/reliability?{query}")


def flash(node, version):
    """New firmware, which shows after a reboot."""
    node.reboot()
    for path in node.node.root.glob("sys/bus/pci/devices/*/vbios_version"):
        path.write_text(version)
    node.sample()


def test_a_ticket_follows_a_serial_through_every_node(fleet):
    first, second = fleet.add_node("a", cluster="east"), fleet.add_node("b")
    serial = first.gpu.serial
    fail_and_reboot(first)
    swap(fleet, first, second, 0, 1)
    flash(second, "113-NEW")
    moved = second.wall
    inflict(second, "reset_failed", second.node.gpus[1])
    inflict(first, "ring_timeout", first.node.gpus[1])
    talk(fleet)
    ticket = ask(fleet, "history", serial).stdout
    assert f"Part number:           {cards.MI300X.part_number}" in ticket
    assert ticket.count("Was in:") == 2 and "ring_timeout" not in ticket
    _, before, after = (
        ticket.replace("unhealthy: ecc_unc", "|").replace("y: reset_f", "|").split("|")
    )
    assert " in east/a;" in before and "firmware vbios" in before.splitlines()[2]
    assert "113-NEW" not in before.splitlines()[2] and "113-NEW" in after.splitlines()[2]
    assert f"at {second.node.gpus[1].address} in b;" in after
    later = fleet.get_json(f"/api/v1/history?gpu={serial}&since={moved}")
    assert {entry["node"] for entry in later["entries"]} == {"b"}
    by_address = fleet.get_json(f"/api/v1/history?gpu={second.node.gpus[1].address}&node=b")
    assert {entry["node"] for entry in by_address["entries"]} == {"a", "b"}
    assert {e["node"] for e in fleet.get_json("/api/v1/history?node=a")["entries"]} == {"a"}
    assert fleet.request("/api/v1/history?gpu=nonesuch")[0] == 404


@on_sqlite_only
def test_a_node_answers_for_itself(fleet):
    node = fleet.add_node()
    fail_and_reboot(node)
    fleet.run(DAY, HOUR)
    inflict(node, "reset_failed", node.node.gpus[1])
    node.sample(HOUR)
    node.stop()
    here = "--state-dir", node.folder, "--since"
    listed = run_command("history", *here, iso(node.wall - 2 * HOUR)).stdout
    assert "reset_failed" in listed and "ecc_uncorrectable" not in listed
    period = "2020-01-01", "--until", iso(node.wall), "--format", "json"
    own = json.loads(run_command("reliability", *here, *period).stdout)
    assert own == json.loads(ask(fleet, "reliability", "--since", *period).stdout)
    assert own["total"]["faults"] == 2 and own["complete"]


def test_exposure_follows_firmware_and_moves_and_leaves_out_time_off(fleet):
    first, second = fleet.add_node("a"), fleet.add_node("b")
    serial = first.gpu.serial
    fleet.run(2 * DAY, DAY)
    fail_and_reboot(first)
    swap(fleet, first, second)
    second.reboot(off_seconds=3 * DAY)
    flash(second, "113-NEW")
    catch_up(fleet)
    flashed = fleet.now
    fleet.run(DAY, DAY)
    inflict(second, "reset_failed")
    found = report(fleet)
    new, old = found["by_firmware"]
    assert "113-NEW" in new["firmware"] and (new["faults"], old["faults"]) == (1, 1)
    assert (new["gpu_days"], old["gpu_days"]) == pytest.approx((2, 2 * (2 + 2 + 3 + 1)), abs=0.04)
    assert new["faults_per_1000_gpu_days"] == pytest.approx(500, rel=0.01)
    [board] = found["boards"]
    assert (board["serial"], board["faults"], board["node"]) == (serial, 2, "b")
    assert report(fleet, f"since={flashed}")["total"]["gpu_days"] == pytest.approx(4, abs=0.04)
    assert report(fleet, "since=0&node=a")["total"]["faults"] == 1
    assert report(fleet, "since=0&limit=1")["notes"] == [
        "Of 2 nodes with faults, the worst 1 are listed."
    ]
    rates = fleet.query("SELECT faults, faults_per_1000_gpu_days FROM reliability ORDER BY 2")
    assert rates == [pytest.approx((1, r["faults_per_1000_gpu_days"])) for r in (old, new)]
    assert fleet.query("SELECT serial, node, reason FROM faults ORDER BY time") == [
        (serial, "a", "ecc_uncorrectable"),
        (serial, "b", "reset_failed"),
    ]
    assert fleet.query(
        "SELECT node FROM board_list WHERE is_present AND serial = :s", s=serial
    ) == [("b",)]
    [(days,)] = fleet.query("SELECT sum(end_time - start_time) / 86400 FROM board_stays")
    assert days == pytest.approx(found["total"]["gpu_days"])


def test_a_chain_is_one_fault_with_the_jobs_and_hours_of_its_hive(fleet):
    node = fleet.add_node(gpus=3)
    for pid, gpu in enumerate(node.node.gpus, 100):
        cgroup = f"/system.slice/docker-{pid:064}.scope"
        node.node.start(Workload(pid=pid, gpu=gpu, cgroup=cgroup, demand=steady(0.5)))
    node.run(20)
    for reason in ("ecc_uncorrectable", "reset", "reset_failed", "lost"):
        inflict(node, reason)
    assert states(node.sample(2 * HOUR)) == ["unhealthy"] * 3  # the hive's reset never ends
    found = report(fleet)
    [board], [rate] = found["boards"], found["by_reason"]
    assert (rate["reason"], board["faults"], board["jobs_hit"]) == ("ecc_uncorrectable", 1, 3)
    assert board["gpu_hours_lost"] == pytest.approx(6, abs=0.05)
    ack(node)  # the node is to do without it
    node.sample(5 * HOUR)
    assert report(fleet)["total"]["gpu_hours_lost"] == pytest.approx(6 + 2 * 5, abs=0.05)


@on_sqlite_only
def test_a_nics_fault_counts_for_its_node_and_the_report_says_what_it_lacks(fleet):
    node = fleet.add_node("=cmd", 4, nic_card=nics.CONNECTX7_ROCE)
    silent = fleet.add_node("quiet")
    talk(fleet)
    silent.kill()
    with NIC_FAULTS["nic_down"](node.node, node.node.nics[0]):
        node.run(150, 10)
    fleet.run(300, 300)
    found = report(fleet)
    assert [(n["faults"], n["nic_faults"]) for n in found["nodes"]] == [(1, 1)]
    assert not found["boards"] and not found["total"]["faults"]
    period = "--since", "2020-01-01", "--until", iso(fleet.now)
    table = ask(fleet, "reliability", *period)
    assert table.returncode == 1 and "INCOMPLETE: quiet: it has not reported" in table.stdout
    lines = csv.DictReader(ask(fleet, "reliability", *period, "--format=csv").stdout.splitlines())
    by_section = {line["section"]: line for line in lines}
    assert by_section["node"]["node"] == "'=cmd" and by_section["total"]["complete"] == "false"
    assert by_section["missing"]["note"].startswith("quiet: ")
    for query in ("since=nan", "limit=1e9", "format=xml", "sinse=1", f"since={fleet.now + 1}"):
        assert fleet.request(f"/api/v1/reliability?{query}")[0] == 400
    assert fleet.request("/api/v1/reliability?node=%00")[0] == 404


def test_a_store_that_was_replaced_unsent_leaves_it_incomplete_until_retired(fleet):
    node = fleet.add_node("gpu1")
    talk(fleet)
    before = fleet.now
    fail_and_reboot(node)  # the service never hears of it
    node.wipe()
    node.sample()
    talk(fleet)
    [gap] = report(fleet)["missing"]
    assert gap.startswith("gpu1: its store was replaced")
    for untouched in (f"until={before - 10}", f"since={fleet.now - 1}"):
        assert fleet.get_json(f"/api/v1/reliability?{untouched}")["complete"]
    assert fleet.request("/api/v1/retire", b'{"nodes": ["gpu1"]}')[0] == 200
    assert report(fleet)["complete"]


def test_what_needs_attention(fleet):
    sick, calm, quiet = (fleet.add_node(name) for name in ("sick", "calm", "quiet"))
    talk(fleet)
    quiet.kill()
    fail_and_reboot(sick)
    inflict(sick, "ecc_uncorrectable")
    inflict(calm, "bad_page_limit")
    silence(calm, until=calm.wall + HOUR)
    cordon(calm, "1", note="slow")
    fleet.run(1200, 600)
    talk(fleet)
    found = fleet.get_json("/api/v1/attention")
    assert sorted(
        (f["acknowledged"], f["node"], f["reason"], f["action"]) for f in found["findings"]
    ) == [
        (False, "sick", "ecc_uncorrectable", "replace"),
        (False, "sick", "recurring", "replace"),
        (True, "calm", "bad_page_limit", "replace"),
    ]
    assert found["findings"][-1]["acknowledged"]
    assert [(c["node"], c["evidence"]) for c in found["cordons"]] == [("calm", "by operator: slow")]
    assert [node["node"] for node in found["silent_nodes"]] == ["quiet"]
    cordon(calm, "1", is_undo=True)
    sick.stop()
    fleet.run(DAY + 60, DAY)
    talk(fleet)
    found = fleet.get_json("/api/v1/attention")
    assert [(f["node"], f["acknowledged"]) for f in found["findings"]] == [("calm", False)]
    assert not found["cordons"]


A, B, ALONE = Component("a", 1, "hive"), Component("b", 2, "hive"), Component("c", 3)


def out(part, reason, start, end):
    return FindingSpan(part, reason, start, end, end, ())


@pytest.mark.parametrize(
    ("strikes", "findings", "expected"),
    [
        ([(A, "reset", 0), (A, "reset", 20), (A, "lost", 90)], [], [("lost", 0)]),
        ([(A, "reset", 0), (A, "reset", 700)], [], [("reset", 0), ("reset", 0)]),
        (
            [],
            [out(A, "unresponsive", 0, 50), out(A, "firmware_frozen", 10, 70)],
            [("unresponsive", 70)],
        ),
        ([(A, "lost", 9)], [out(B, "unresponsive", 0, 50), out(A, "lost", 9, 19)], [("lost", 60)]),
        (
            [(A, "lost", 9)],
            [out(ALONE, "unresponsive", 0, 50)],
            [("lost", 0), ("unresponsive", 50)],
        ),
        ([], [out(B, "unresponsive", 0, 50), out(B, "hive_reset", 5, 5)], []),
        ([], [out(A, "lost", 0, 50)], []),  # an operator has removed it
        ([(A, "lost", 0)], [out(A, "lost", 0, 50), out(A, "recurring", 0, INF)], [("lost", INF)]),
    ],
)
def test_chains(strikes, findings, expected):
    chains = chains_of([Strike(*each) for each in strikes], findings)
    assert [(c.reason, sum(end - start for start, end in c.outages)) for c in chains] == expected
