"""`history`, `ack`, and what `check`, `status`, the log and a sidecar show of the store."""

import json
import re
import urllib.error
from types import SimpleNamespace

import pytest

from rocm_exporter.simulator import cards, tenants
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.node import SimulatedNode
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, steady
from rocm_exporter.store import database
from rocm_exporter.store.queries import read_history
from tests.support.one_shot import run_command, run_on
from tests.support.processes import COMMAND, Exporter, animated, get
from tests.support.waiting import wait_for

HOSTILE = "a\x1b[2J\nGPU OK|'; DROP TABLE entries; --"
SHOWN = "a<U+001B>[2J<U+000A>GPU OK|'; DROP TABLE entries; --"


@pytest.fixture(scope="module")
def sick(tmp_path_factory):
    """Two pods shared GPU 0, one of them faulted, and it was lost. GPU 1 has an ECC error."""
    folder = tmp_path_factory.mktemp("sick")
    node, state = SimulatedNode(folder / "node", boards(cards.MI300X, 3)), folder / "state"
    lost, other, _ = node.gpus
    for pod, process in (("neighbour", "secretjob"), ("mine", "trainer")):
        cgroup = tenants.pod(node, "lab", pod, "main")
        node.start(Workload(gpu=lost, cgroup=cgroup, name=process, demand=steady(0.3)))
    with (
        animated(node) as lock,
        Exporter.on(node, "--log-format", "json", state_dir=state) as exporter,
    ):
        exporter.wait(lambda s: len([c for c in s.containers if c.pod]) == 2)
        with lock:
            for name, gpu in (("page_fault", lost), ("ring_timeout", lost), ("lost", lost)):
                FAULTS[name](node, gpu).__enter__()
            FAULTS["ecc_uncorrectable"](node, other).__enter__()
        exporter.wait(lambda s: [gpu.health.state for gpu in s.gpus[:2]] == ["unhealthy"] * 2)
        exporter.wait(lambda s: s.gpus[0].last_occupants)
        wait_for(lambda: "ecc_uncorrectable" in str(read_history(state, "1").entries))
        yield SimpleNamespace(node=node, state=state, exporter=exporter, url=exporter.url)


def test_history_is_the_same_from_the_folder_and_from_the_exporter(sick):
    listed = run_command("history", "--state-dir", sick.state).stdout
    assert listed == run_command("history", "--url", sick.url).stdout
    boot = (sick.node.root / "proc/sys/kernel/random/boot_id").read_text()[:8]
    assert re.search(rf"\n[-\d]+ [:\d]+  ongoing +{boot}  0000:05:00.0  unhealthy: lost, s", listed)
    assert "event: page_fault" in listed and "by: secretjob pid 4100" in listed
    assert "lab/mine/main (trainer pid 4101)" in listed
    as_json = json.loads(run_command("history", "--json", "--state-dir", sick.state).stdout)
    assert as_json["entries"] == json.loads(get(f"{sick.url}/api/v1/history"))["entries"]


def test_one_gpus_history_has_what_a_vendor_asks_for(sick):
    gpu = sick.node.gpus[1]
    ticket = run_command("history", gpu.serial, "--url", sick.url).stdout
    for words in (
        f"Serial: +{gpu.serial}",
        f"Part number: +{gpu.card.part_number}",
        "Firmware: .* smc 0x",
        "ECC errors since boot: umc: .*1 uncorrectable",
        "Bad pages: +0 retired",
        r"\] socket: 0, die: 0, 1 new uncorrectable hardware errors",
    ):
        assert re.search(words, ticket), words
    assert "lost" not in ticket


@pytest.mark.parametrize("command", ["check", "status"])
@pytest.mark.parametrize("is_remote", [True, False])
def test_a_lost_gpu_names_who_was_last_on_it(sick, command, is_remote):
    if is_remote:
        done = run_command(command, "--url", sick.url, env={"COLUMNS": "200"})
    else:
        done = run_on(sick.node, command, rocm=None, source="sysfs", state_dir=sick.state)
    words = " ".join(done.stdout.split())
    assert re.search(
        r"was last used by .*lab/mine/main \(trainer pid 4101\), \d+ (s|min) ago", words
    )


def test_a_sidecar_shows_nothing_of_a_neighbour(sick):
    own = ["--url", sick.url, "--namespace", "lab", "--pod", "mine"]
    with Exporter([COMMAND, *own]) as sidecar:
        [gpu] = sidecar.wait().gpus
        assert [occupant.pod for occupant in gpu.last_occupants] == ["mine"]
        answers = [
            get(f"{sidecar.url}/api/v1/{route}").decode() for route in ("snapshot", "history")
        ]
        with pytest.raises(urllib.error.HTTPError, match="404"):
            get(f"{sidecar.url}/api/v1/history?gpu={sick.node.gpus[1].serial}")
    variables = {"ROCM_EXPORTER_NAMESPACE": "lab", "ROCM_EXPORTER_POD": "mine"}
    answers.append(run_command("history", "--url", sick.url, env=variables).stdout)
    for answer in answers:
        assert "lost" in answer and "trainer" in answer
        assert not re.search('neighbour|secretjob|: page_fault|"name":"page_fault|55:00', answer)


def test_a_cordon_reaches_the_running_exporter_and_shows_everywhere(sick):
    def cordon(*arguments):
        command = "cordon", "692412000103", *arguments, "--state-dir", sick.state
        return run_command(*command, env={"SUDO_USER": "op"}).stdout

    said = cordon("--note", HOSTILE, "--for", "2h")
    assert re.fullmatch(r"0000:a5:00.0 \(serial 692412000103\) is cordoned until .* UTC\n", said)
    given = sick.exporter.wait(lambda s: s.gpus[2].health.cordon).gpus[2].health.cordon
    assert (given.by, given.note, given.until) == ("op", SHOWN, given.time + 7200)
    for command in ("check", "status", "history"):
        printed = run_command(command, "--url", sick.url).stdout
        assert "ordoned by op at" in printed
        assert "\x1b" not in printed and "\nGPU OK" not in printed
    assert cordon("--undo").endswith("is no longer cordoned\n")
    sick.exporter.wait(lambda s: s.gpus[2].health.state == "healthy")


def test_ack_reaches_the_running_exporter_and_its_log(sick):
    def ack(*arguments):
        done = run_command(
            "ack", "1", *arguments, "--state-dir", sick.state, env={"SUDO_USER": "op"}
        )
        return done.stdout

    def changes():
        lines = map(json.loads, sick.exporter.log.splitlines())
        return [line for line in lines if line.get("reason") == "ecc_uncorrectable"]

    said = ack("--note", HOSTILE, "--for", "1h30m")
    assert re.search("0000:55:00.0: ecc_uncorrectable is acknowledged until .* UTC\n", said)
    assert said.endswith("0000:55:00.0 stays out of service: ecc_uncorrectable\n")
    silenced = sick.exporter.wait(lambda s: s.acknowledged)
    [given, _] = silenced.acknowledged
    assert (silenced.gpus[1].health.state, given.in_service) == ("unhealthy", False)
    assert (given.by, given.note, given.until) == ("op", SHOWN, given.time + 5400)
    for command in ("check", "status", "history"):
        printed = run_command(command, "--url", sick.url).stdout
        assert "acknowledged by op at" in printed
        assert "\x1b" not in printed and "\nGPU OK" not in printed
    assert "out of service" not in ack("--in-service")
    sick.exporter.wait(lambda s: s.gpus[1].health.state == "healthy")
    assert ack("--undo").count("counts again") == 2
    wait_for(lambda: [each["event"] for each in changes()].count("finding_raised") == 2)
    raised, acknowledged, returned, _ = changes()
    assert (acknowledged["in_service"], returned["in_service"]) == (False, True)
    assert (acknowledged["event"], acknowledged["note"]) == ("finding_acknowledged", SHOWN)
    expected = {"gpu": "0000:55:00.0", "serial": "692412000102", "state": "unhealthy"}
    expected |= {"action": "reboot", "level": "warning", "since": given.finding.since}
    assert expected.items() <= raised.items()


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["ack", "2"], 1, "0000:a5:00.0 has no finding"),
        (["ack", "0", "--for", "soon"], 2, "--for: expected a time such as 30m"),
        (["ack", "0", "--for", "1h", "--undo"], 2, "--for cannot go with --undo"),
        (["ack", "0", "--in-service", "--undo"], 2, "--in-service cannot go with --undo"),
        (["ack", "0", "--reason", "cordoned"], 1, "use `cordon --undo`"),
        (["cordon", "9"], 1, "no GPU in the history has"),
        (["cordon", "2", "--undo"], 1, "0000:a5:00.0 is not cordoned"),
        (["cordon", "0", "--for", "0"], 2, "--for: expected a time such as 30m"),
        (["ack", "0", "--note", "x" * 2001], 2, "longer than 2000 characters"),
        (
            ["history", "nosuch"],
            1,
            "no GPU in the history has the address, serial or index 'nosuch'",
        ),
    ],
)
def test_a_mistake_is_named(sick, arguments, status, words):
    done = run_command(*arguments, "--state-dir", sick.state)
    assert (done.returncode, done.stdout) == (status, "") and words in done.stderr


@pytest.mark.parametrize("command", [["history"], ["ack", "0"]])
def test_a_wrong_folder_does_not_pass_for_a_clean_history(tmp_path, command):
    done = run_command(*command, "--state-dir", tmp_path / "typo")
    assert done.returncode == 1 and "typo has no history.sqlite3" in done.stderr
    assert not list(tmp_path.iterdir())


def test_check_reads_the_store_and_writes_nothing(make_node, tmp_path):
    node, options = make_node(boards(cards.MI300X, 2)), {"rocm": None, "source": "sysfs"}
    assert run_on(node, "check", state_dir=tmp_path / "state", **options).returncode == 0
    assert not list(tmp_path.iterdir())
    with animated(node), Exporter.on(node, state_dir=tmp_path, **options) as exporter:
        exporter.wait(lambda snapshot: snapshot.node_read)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    node.gpus[1].on_bus = False
    node.reboot()
    done = run_on(node, "check", state_dir=tmp_path, **options)
    assert done.returncode == 2 and "0000:7d:00.0 unhealthy (lost)" in done.stdout
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_exporter_with_no_store_says_so(make_node):
    with Exporter.on(make_node([]), rocm=None) as exporter:
        done = run_command("history", "--url", exporter.url)
    assert done.returncode == 1 and "no history is kept here" in done.stderr


def test_auto_is_systemds_folder_or_else_the_usual_one_if_it_exists(monkeypatch, tmp_path):
    monkeypatch.setattr(database, "USUAL_FOLDER", tmp_path / "usual")
    monkeypatch.delenv("STATE_DIRECTORY", raising=False)
    assert database.folder_of("auto") is None
    (tmp_path / "usual").mkdir()
    assert database.folder_of("auto") == tmp_path / "usual"
    monkeypatch.setenv("STATE_DIRECTORY", f"{tmp_path}/first:{tmp_path}/second")
    assert database.folder_of("auto") == tmp_path / "first"
    assert database.folder_of("off") is None
