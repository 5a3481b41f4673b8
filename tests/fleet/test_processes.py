"""The installed commands, in real time."""

import random
import re

import pytest

from rocm_exporter.fleet.sender.client import FleetClient
from rocm_exporter.fleet.sender.sender import LONGEST_RETRY_SECONDS, RandomBackoff
from rocm_exporter.settings import ServeSettings, SettingsError
from rocm_exporter.simulator import cards, tenants
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, steady
from tests.fleet.bills import billed, stored
from tests.support.fleet import on_sqlite_only
from tests.support.one_shot import run_command
from tests.support.processes import COMMAND, Exporter, Running, animated
from tests.support.waiting import wait_for

HELD = "SELECT sum(held) FROM usage_hours"


@pytest.fixture
def node(make_node):
    node = make_node(boards(cards.MI300X, 2))
    pod = tenants.pod(node, "lab", "train", "main")  # under a Slurm job, a stop is no goodbye
    node.start(Workload(gpu=node.gpus[0], cgroup=pod, demand=steady(1)))
    with animated(node) as node.lock:
        yield node


def exporter_of(fleet, node, *arguments, **settings):
    settings = {"fleet_token_file": fleet.node_token_file} | settings
    return Exporter.on(node, "--fleet-url", fleet.url, *arguments, rocm=None, **settings)


def link(snapshot):
    return snapshot.exporter.features.get("fleet")


@on_sqlite_only
def test_with_no_store_a_finding_goes_at_once_and_the_rest_at_the_stop(fleet, node, new_root):
    temporary = {"TMPDIR": str(folder := new_root())}
    with exporter_of(fleet, node, state_dir="off", fleet_interval="1h", env=temporary) as exporter:
        assert link(exporter.wait(link)).up
        with node.lock:
            (fault := FAULTS["ecc_uncorrectable"](node, node.gpus[1])).__enter__()
        wait_for(lambda: fleet.query("SELECT 1 FROM entries WHERE kind = 'finding'"))
        before = sum(billed(fleet).values())
        last = exporter.wait(lambda s: s.time > fleet.query("SELECT booked_until FROM nodes")[0][0])
    with node.lock:
        fault.__exit__(None, None, None)
    [(goodbye, booked_until)] = fleet.query("SELECT goodbye_time, booked_until FROM nodes")
    assert goodbye and booked_until >= last.time - 0.01
    assert sum(billed(fleet).values()) > before
    assert not list(folder.iterdir())


def test_kills_of_both_sides_lose_and_double_nothing(fleet, node, tmp_path):
    fleet.stop()
    fleet.start_reading()
    tokens = "--token-file", fleet.token_file, "--node-token-file", fleet.node_token_file
    command = [COMMAND, "fleet", "--listen", fleet.settings.listen, *tokens]
    variables = {"ROCM_EXPORTER_FLEET_SERVICE_DATABASE": fleet.database}
    node.folder, sums = tmp_path / "state", [0]
    for is_last in (False, True):
        with Running(command, variables) as service:
            wait_for(lambda: "serving on" in service.log)
            with exporter_of(fleet, node, state_dir=node.folder, fleet_interval=0.1) as exporter:
                wait_for(lambda: (fleet.query(HELD)[0][0] or 0) > sums[-1] + 0.5)
                if not is_last:
                    service.process.kill()
                    exporter.wait(lambda snapshot: not link(snapshot).up)
                    exporter.process.kill()
        sums.append(sum(stored(node).values()))
    assert service.process.returncode == exporter.process.returncode == 0
    assert billed(fleet) == pytest.approx(stored(node))


@on_sqlite_only
def test_a_wrong_token_shows_in_doctor_and_costs_no_metric(fleet, node):
    with exporter_of(fleet, node, state_dir="off", fleet_token_file=fleet.token_file) as exporter:
        assert "HTTP 401" in link(exporter.wait(link)).detail
        assert exporter.scrape().value("exporter_feature_up", feature="fleet") == 0
        assert exporter.scrape().value("exporter_feature_up", feature="store") == 1
        assert "fleet_token_file" in run_command("doctor", "--url", exporter.url).stdout


def test_nothing_of_it_is_imported_when_it_is_off(make_node, tmp_path):
    timed = {"PYTHONPROFILEIMPORTTIME": "1"}
    with Exporter.on(make_node("radeon"), rocm=None, env=timed, state_dir=tmp_path) as exporter:
        exporter.wait()
        imported = set(re.findall(r"\| +([\w.]+)$", exporter.log, re.MULTILINE))
    assert "rocm_exporter.store.runs" in imported
    assert not [name for name in imported if re.search("fleet|asyncpg", name)]


def test_a_sidecar_may_not_speak_for_the_node():
    done = run_command("--fleet-url", "127.0.0.1:1", "--namespace", "lab", "--listen", "off")
    assert (done.returncode, "cannot go with namespace" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("fleet", "http://fleet:9479/api/v1/records"),
        (" https://fleet.example/ ", "https://fleet.example/api/v1/records"),
        ("https://example/gpus/api/v1/records", "https://example/gpus/api/v1/records"),
        ("http://fd00::1:9479", "http://[fd00::1]:9479/api/v1/records"),
    ],
)
def test_the_url_as_people_type_it(typed, meant):
    assert str(FleetClient(ServeSettings(fleet_url=typed)).url) == meant


@pytest.mark.parametrize("typed", ["ftp://fleet", "http://", "http://me:secret@fleet", "a:b"])
def test_a_wrong_url_is_refused_and_not_quoted(typed):
    with pytest.raises(SettingsError, match="fleet_url") as refusal:
        FleetClient(ServeSettings(fleet_url=typed))
    assert "secret" not in str(refusal.value)


def test_nodes_that_fail_together_spread_out_and_heed_retry_after():
    tries = [RandomBackoff(random.Random(number)) for number in range(5000)]
    rounds = [sorted(each.next_wait(5) for each in tries) for _ in range(10)]
    assert min(rounds[0]) > 5
    assert rounds[4][-1] - rounds[4][0] > 45
    assert (
        LONGEST_RETRY_SECONDS / 2 < rounds[-1][2500] < rounds[-1][-1] <= LONGEST_RETRY_SECONDS + 5
    )
