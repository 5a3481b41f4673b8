"""A bill is true, or names what it lacks, until that comes or an operator gives it up."""

import shutil
import subprocess

import pytest

from rocm_exporter.fleet.sender import changes
from rocm_exporter.fleet.sender.client import FleetClient, SendError
from rocm_exporter.simulator import tenants
from rocm_exporter.simulator.workloads import add_process
from tests.fleet.reports import FleetCommands, held_seconds, iso, report_of, sum_hours
from tests.reports.conftest import Printed
from tests.support.billed import pod_at_work, work
from tests.support.fleet import NODE_TOKEN, on_sqlite_only
from tests.support.holders import Hooks
from tests.support.processes import COMMAND, variables


@pytest.fixture
def commands(fleet, capsys, monkeypatch):
    return FleetCommands(fleet, capsys, monkeypatch)


def busy_node(fleet, name, **settings):
    node = fleet.add_node(name, 1, interval=30, **settings)
    node.process = pod_at_work(node, name)
    return node


def pass_time(fleet, seconds):
    fleet.run(seconds)
    fleet.send()


def test_one_node_is_scaled_away_and_one_reimaged(fleet):
    nodes = [busy_node(fleet, f"gpu{number}") for number in range(4)]
    pass_time(fleet, 600)
    nodes[0].stop()
    shutil.rmtree(nodes[0].folder)
    nodes[1].node.stop(nodes[1].process.pid)
    nodes[1].stop()
    pass_time(fleet, 300)
    nodes[1].wipe()
    nodes[1].sample(0)
    pod_at_work(nodes[1], "later")
    pass_time(fleet, 300)

    options = "--since=2027-01", f"--until={iso(fleet.now)}", "--by=node", "--format=json"
    done = subprocess.run(
        [COMMAND, "usage", "--url", fleet.url, *options],
        env=variables(remote_token_file=fleet.token_file),
        capture_output=True,
        text=True,
        check=False,
    )
    bill = Printed(done.returncode, done.stdout, done.stderr)
    assert (bill.status, bill.err, bill.json["complete"]) == (0, "", True)
    true = {"gpu0": 600, "gpu1": 900, "gpu2": 1200, "gpu3": 1200}
    assert bill.column() == pytest.approx({n: s / 3600 for n, s in true.items()}, abs=16 / 3600)
    assert bill.json["unknown_gpu_hours"] * 3600 == pytest.approx(300, abs=1)  # of the new image


def test_a_silent_node_is_named_in_every_format_until_it_returns(fleet, commands):
    node, _ = busy_node(fleet, "gpu1", cluster="east"), busy_node(fleet, "gpu2", cluster="west")
    pass_time(fleet, 120)
    last_word = fleet.now
    node.kill()
    pass_time(fleet, 60)
    recent = commands.usage(form="table")
    assert (recent.status, "Not yet sent: up to the last 60 s" in recent.out) == (0, True)
    assert report_of(fleet).unknown_gpu_hours == 0
    pass_time(fleet, 240)

    words = "east/gpu1: it has not reported since 2027-01-15 08:02 UTC, and said no goodbye"
    table, csv, json = (commands.usage(form=form) for form in ("table", "csv", "json"))
    assert table.status == csv.status == json.status == 1
    assert f"INCOMPLETE: {words}" in table.out
    assert {row["complete"] for row in csv.csv} == {"false"}
    assert [csv.csv[-1]["missing"]] == json.json["missing"] == [words]
    assert json.json["unknown_gpu_hours"] * 3600 == pytest.approx(300)
    assert not report_of(fleet, since=fleet.now - 10).complete
    for untouched in ({"until": last_word}, {"where": {"cluster": ["west"]}}):
        assert report_of(fleet, **untouched).complete

    node.reboot(0)
    node.sample(0)
    pass_time(fleet, 400)
    assert commands.usage().status == 0


def test_a_pool_of_dead_nodes_is_retired_at_once_and_that_is_undone(fleet, commands):
    nodes = [busy_node(fleet, name) for name in ("spot-1", "spot-2", "spot-3", "big")]
    pass_time(fleet, 60)
    for node in (nodes[0], nodes[1], nodes[3]):
        node.kill()
    pass_time(fleet, 300)
    before = held_seconds(report_of(fleet))

    assert "none of these" in commands.run("retire", "*", "--silent-for=1h").out
    assert commands.run("retire", "spot-*").out == "spot-1 is retired\nspot-2 is retired\n"
    assert [words.partition(":")[0] for words in report_of(fleet).missing] == ["big"]
    wrong = commands.run("retire", "big", "bug")
    assert (wrong.status, wrong.out, "no node bug" in wrong.err) == (1, "big is retired\n", True)
    pass_time(fleet, 60)
    table = commands.usage(form="table")
    assert (table.status, "missing records of big,spot-1,spot-2." in table.out) == (0, True)
    assert report_of(fleet).unknown_gpu_hours * 3600 == pytest.approx(3 * 300)
    assert held_seconds(report_of(fleet, until=fleet.now - 60)) == pytest.approx(before)
    assert not report_of(fleet, since=fleet.now - 30).retired_nodes

    assert commands.run("retire", "--undo", "spot-[2-3]").out == "spot-2 is no longer retired\n"
    assert commands.usage().status == 1
    assert fleet.request("/api/v1/retire", b'{"nodes":["*"]}', token=NODE_TOKEN)[0] == 401
    for body in (b"", b'{"nodes":[]}', b'{"nodes":["a"],"all":1}', b'{"nodes":["\xff"]}'):
        assert fleet.request("/api/v1/retire", body)[0] == 400


def test_what_a_reimaged_node_never_sent_stays_missing(fleet, commands):
    node = busy_node(fleet, "gpu1")
    pass_time(fleet, 120)
    fleet.run(600)
    node.node.stop(node.process.pid)
    node.wipe()
    node.sample(0)
    pass_time(fleet, 120)

    [words] = report_of(fleet).missing
    assert words == (
        "gpu1: its store was replaced, and had not sent its records "
        "from 2027-01-15 08:02 to 2027-01-15 08:12 UTC"
    )
    assert report_of(fleet, since=fleet.now - 60).complete
    assert commands.run("retire", "gpu1").out == f"accepted: {words}\n"
    node.restart_exporter()
    pass_time(fleet, 60)
    assert (report_of(fleet).complete, report_of(fleet).retired_nodes) == (True, ["gpu1"])
    commands.run("retire", "gpu1", "--undo")
    assert report_of(fleet).missing == [words]


def test_a_stop_during_a_slurm_job_is_no_goodbye(fleet):
    node, other = fleet.add_node("gpu1", 1, interval=30), fleet.add_node("gpu2", 1, interval=30)
    hooks, others = Hooks(node), Hooks(other)
    others.prolog(6, [0])
    pass_time(fleet, 60)
    others.epilog(6)
    pass_time(fleet, 60)
    hooks.prolog(7, [0])
    process = work(node, tenants.slurm_job(7))
    pass_time(fleet, 60)
    node.stop()
    other.stop()
    fleet.run(7200)
    node.node.stop(process.pid)
    hooks.epilog(7)

    for query in ({}, {"job": "7"}):
        assert [words[:29] for words in report_of(fleet, **query).missing] == [
            "gpu1: it has not reported sin"
        ]
    assert report_of(fleet, job="6").complete
    sum_hours(fleet)
    node.restart_exporter()
    pass_time(fleet, 60)
    found = report_of(fleet, by="account")
    assert (found.complete, held_seconds(found)) == (True, {"physics": pytest.approx(7320, abs=2)})


@on_sqlite_only
def test_an_exporter_that_stops_before_slurmd_is_missed_for_the_jobs_that_follow(fleet):
    node = fleet.add_node("gpu1", 1, interval=30)
    hooks = Hooks(node)
    add_process(node.node.tree, 900, "slurmd", "/system.slice/slurmd.service")
    pass_time(fleet, 60)
    node.stop()
    fleet.run(3600)
    hooks.prolog(7, [0], job_end_time=int(fleet.now) + 9 * 86400)
    fleet.run(3 * 86400)
    hooks.epilog(7)
    assert not report_of(fleet).complete

    node.restart_exporter()
    fleet.run(60)
    node.node.tree.remove("proc/900")
    node.stop()
    fleet.run(3600)
    found = report_of(fleet, by="job")
    assert (found.complete, held_seconds(found)) == (True, {"7": pytest.approx(3 * 86400, abs=2)})
    assert found.unknown_gpu_hours == pytest.approx(1, abs=0.01)  # before the job


@on_sqlite_only
def test_a_node_that_has_yet_to_send_its_past_is_named(fleet, monkeypatch):
    node = busy_node(fleet, "gpu1")
    fleet.run(60)
    node.restart_exporter()
    fleet.run(60)
    monkeypatch.setattr(changes, "BATCH_RECORDS", 2)
    post, sent = FleetClient.post, []

    async def post_only_two(client, packed):
        sent.append(packed)
        if len(sent) > 2:
            raise SendError("no answer")
        return await post(client, packed)

    with monkeypatch.context() as patch, pytest.raises(SendError):
        patch.setattr(FleetClient, "post", post_only_two)
        node.send()
    [words] = report_of(fleet, until=fleet.now - 90).missing
    assert words.startswith("gpu1: it has yet to send its records since 2027-01-15")
    node.send()
    assert report_of(fleet).complete


@on_sqlite_only
def test_a_restored_database_says_that_it_may_lack_nodes(fleet, commands):
    busy_node(fleet, "stays")
    pass_time(fleet, 120)
    backed_up = fleet.now
    fleet.stop()
    backup = shutil.copy(fleet.database, f"{fleet.database}-backup")
    fleet.start()
    brief = busy_node(fleet, "brief")
    pass_time(fleet, 300)
    brief.stop()
    fleet.stop()
    fleet.use_database(backup)
    fleet.start()
    assert report_of(fleet).missing[0].startswith("stays: it has not reported")
    pass_time(fleet, 60)

    assert report_of(fleet).missing == [
        "(database): it was restored or replaced, and lacks any node that left "
        "from 2027-01-15 08:02 to 2027-01-15 08:08 UTC"
    ]
    assert report_of(fleet, until=backed_up).complete
    assert commands.run("retire", "(database)").status == commands.usage().status == 0


@on_sqlite_only
def test_a_node_whose_records_stand_still_is_named(fleet):
    node = busy_node(fleet, "gpu1")
    pass_time(fleet, 60)
    fleet.now += 1000
    node.send()
    assert "gpu1: it has recorded nothing since" in report_of(fleet).missing[0]


@pytest.mark.parametrize("days", [-40, 40])
def test_use_that_a_wrong_clock_has_put_in_another_month_is_missed(fleet, commands, days):
    node = busy_node(fleet, "gpu1")
    pass_time(fleet, 120)
    before, right = fleet.now, node.clock_error
    for error in (days * 86400, days * 86400, 0):
        node.clock_error = right + error
        node.run(120)
        fleet.now += 120
        node.send()
    [words] = report_of(fleet).missing
    assert "clock was wrong, so its use from 2027-01-15 08:02 to 2027-01-15 08:06 UTC" in words
    assert report_of(fleet, until=before).complete
    assert report_of(fleet, since=fleet.now - 60).complete
    assert commands.run("retire", "gpu1").status == 0 and report_of(fleet).complete
