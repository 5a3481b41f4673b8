"""Hostile text is planted at each entry, and each output is searched for it."""

import asyncio
import csv
import http.server
import json
import logging
import re
import shutil
import sqlite3
import sys
import threading
import unicodedata
from contextlib import closing, contextmanager
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocm_exporter._helpers.text import clean, escaped
from rocm_exporter.cli.log import JsonFormatter, TextFormatter
from rocm_exporter.cli.main import _run
from rocm_exporter.hardware.procfs import read_cgroups
from rocm_exporter.model import Finding, Gpu, Health, Snapshot
from rocm_exporter.outputs.node_condition.verdict import verdict_on
from rocm_exporter.outputs.otlp.batches import Batcher
from rocm_exporter.reports.query import UsageQuery
from rocm_exporter.simulator import cards, tenants
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.node import SimulatedNode
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, steady
from rocm_exporter.slurm.environment import parse_environment
from rocm_exporter.slurm.reason import describe
from rocm_exporter.sources.remote import decode_snapshot
from rocm_exporter.store.database import FILE_NAME
from rocm_exporter.store.usage_queries import read_usage
from rocm_exporter_backendai.health import judge
from rocm_exporter_backendai.slots import Slots
from tests.support.components import CHECKOUT
from tests.support.holders import slurmd_environment
from tests.support.one_shot import run_on
from tests.support.otlp import Points
from tests.support.processes import Exporter, animated, get
from tests.support.waiting import wait_for

HOSTILE = "\x1b\x07\x9b\u2028\u2029\u202e\u2066\u200b\ufeff\U000e0041"
SHOWN = "<U+001B><U+0007><U+009B><U+2028><U+2029><U+202E><U+2066><U+200B><U+FEFF><U+E0041>"
ORDINARY = [
    "학습-訓練 (x) \\ <b>",
    "\u0600\u0661 تدريب",
    "می\u200cخواهم PDF\u200cها",  # noqa: RUF001
    "അവന്\u200d ක්\u200dෂ",
    "ភាសា\u200bខ្មែរ",
    "葛\U000e0100",
    "👩🏽\u200d💻 ❤\ufe0f\u200d🔥 1\ufe0f\u20e3",
    "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
]
PERSIAN = ORDINARY[2]
TWINS = {
    "twin": "twin",
    "twin\0a": "twin<U+0000>a",
    "twin\0b": "twin<U+0000>b",
    "twin\x1b": "twin<U+001B>",
    "twin\u200d": "twin<U+200D>",
    "twin<U+001B>": "twin<U+003C>U+001B>",
}
TRICKY = st.text("a1<U+>001B \x1b\u200b\u200c\u200d\ufe0f\u20e3\u202eیก🏴\U000e0067\U000e007f")


@pytest.fixture(autouse=True)
def restored_log_level(caplog):
    """A command that runs in this process silences the log."""
    caplog.set_level("NOTSET", "rocm_exporter")


def assert_harmless(text):
    assert not set(text) & set(HOSTILE + "\0")


def parsed(document):
    """What a program such as jq would print of it."""
    return all_text(json.loads(document))


def all_text(value):
    if isinstance(value, dict):
        value = [*value, *value.values()]
    return " ".join(map(all_text, value)) if isinstance(value, list) else str(value)


def test_every_control_and_invisible_character_is_written_out():
    drawn = "ARABIC (?!LETTER MARK)|SYRIAC|KAITHI|EGYPTIAN"  # format characters that can be seen
    for character in map(chr, range(sys.maxunicode + 1)):
        if unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp"):
            is_drawn = re.match(drawn, unicodedata.name(character, ""))
            expected = character if is_drawn else f"<U+{ord(character):04X}>"
            assert clean([f"a{character}b"]) == [f"a{expected}b"]


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_is_kept(text):
    assert clean(text) == escaped(text) == text


@given(TRICKY | st.text())
def test_escaping_loses_nothing_and_cleaning_again_changes_nothing(text):
    assert unescaped(escaped(text)) == text
    assert clean(escaped(text)) == escaped(text)
    assert clean(clean(text)) == clean(text)


def unescaped(text, write=str):
    return re.sub(r"<U\+([0-9A-F]{4,5})>", lambda found: write(chr(int(found[1], 16))), text)


def test_names_that_differ_in_bytes_that_are_no_utf8_stay_apart(tmp_path):
    (tmp_path / "1").mkdir()
    (tmp_path / "1/cgroup").write_bytes(b"2:cpu:/m\xfcller\n1:memory:/m\xf6ller\n")
    assert read_cgroups(str(tmp_path), 1) == (r"/m\xfcller", r"/m\xf6ller")
    assert (
        parse_environment(slurmd_environment(1, [0], job_user="m\udcfcller")).user == r"m\xfcller"
    )


@contextmanager
def docker_api(node):
    with asyncio.Runner() as runner:
        engine, loop = runner.run(tenants.serve_docker_api(node)), runner.get_loop()
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            runner.run(engine.cleanup())


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    node, state = SimulatedNode(folder / "n", boards(cards.MI300X, 2)), folder / "state"
    labels = {"team": f"label{HOSTILE}", "ai.backend.owner-project-id": f"project{HOSTILE}"}
    cgroups = [
        tenants.docker(node, f"name{HOSTILE}\ud800", image=f"image{HOSTILE}", labels=labels),
        f"/lxc.payload.cgroup{HOSTILE}",
        tenants.slurm_job(7),
        *(tenants.docker(node, name) for name in (*TWINS, PERSIAN)),
    ]
    for cgroup in cgroups:
        node.start(
            Workload(gpu=node.gpus[0], cgroup=cgroup, name="p\x1b\u202e", demand=steady(0.1))
        )
    job = slurmd_environment(7, [0], job_user=f"user{HOSTILE}", job_account=f"account{HOSTILE}")
    run_on(node, "slurm", "prolog", rocm=None, state_dir=state, env=job)
    settings = {"state_dir": state, "container_labels": "team", "log_format": "json"}
    settings["docker_socket"] = node.root / "docker.sock"
    with (
        docker_api(node),
        animated(node) as lock,
        Exporter.on(node, rocm=None, **settings) as exporter,
    ):
        exporter.wait(
            lambda s: sum(bool(c.name or c.slurm_user) for c in s.containers) == len(cgroups)
        )
        with lock:
            node.log(node.gpus[0], f"ring gfx timeout kernel{HOSTILE}")
            FAULTS["page_fault"](node, node.gpus[0]).__enter__()
            FAULTS["ecc_uncorrectable"](node, node.gpus[1]).__enter__()
        ack = ["ack", "1", f"--note=note{HOSTILE}", f"--state-dir={state}"]
        wait_for(lambda: _run(ack) == 0)
        exporter.wait(lambda s: s.acknowledged and s.events)
        wait_for(lambda: len(read_usage(state, UsageQuery()).rows) > len(cgroups))
        yield SimpleNamespace(exporter=exporter, state=state, url=exporter.url)


@pytest.fixture(scope="module")
def older_url(planted):
    """Answers as 0.2.0 does, with the characters themselves."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = get(planted.url + self.path).decode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(unescaped(body, lambda each: json.dumps(each)[1:-1]).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("command", "entries"),
    [
        ("status", "name cgroup kernel note"),
        ("status --json", "name cgroup image label user account project kernel note"),
        ("check", "note"),
        ("check --json", "note"),
        ("history", "kernel note"),
        ("history 0", "kernel name"),
        ("history --json", "kernel name note"),
        ("usage", "name cgroup"),
        ("usage --format=csv", "name cgroup"),
        ("usage --format=csv --by=project", "project"),
        ("usage --format=json --by=user", "user"),
        ("usage --job=7", "user account"),
    ],
)
def test_commands(planted, older_url, capsys, command, entries):
    origins = [f"--url={planted.url}", f"--url={older_url}"]
    if command.startswith(("history", "usage")):
        origins.append(f"--state-dir={planted.state}")
    for origin in origins:
        _run([*command.split(), origin])
        out, err = capsys.readouterr()
        text = parsed(out) if "json" in command else out
        assert_harmless(text + err)
        for entry in entries.split():
            assert entry + SHOWN in "".join(text.split()), (origin, entry)


@pytest.mark.parametrize(
    "route",
    [
        "metrics",
        "metrics/amd",
        "metrics/dcgm",
        "api/v1/snapshot",
        "api/v1/history",
        "api/v1/usage",
        "page/state",
        "page/history?gpu=0",
    ],
)
def test_routes(planted, route):
    text = get(f"{planted.url}/{route}").decode()
    assert_harmless(parsed(text) if text.startswith("{") else text)
    assert "U+202E" in text or route.startswith("metrics/")  # the peers name only pods and jobs


def test_twins_have_a_series_and_a_row_each(planted, older_url, capsys):
    names = {*TWINS.values(), PERSIAN}
    assert names <= planted.exporter.scrape().by("container", "container_memory_used_bytes").keys()
    for origin in (f"--state-dir={planted.state}", f"--url={planted.url}", f"--url={older_url}"):
        _run(["usage", "--format=csv", origin])
        assert names <= {row[0] for row in csv.reader(capsys.readouterr().out.splitlines())}


def test_a_tenant_is_picked_by_the_name_that_is_shown(planted):
    for shown in TWINS.values():
        assert [row.key for row in read_usage(planted.state, UsageQuery(container=shown)).rows] == [
            shown
        ]


def test_pages_of_usage_lose_and_repeat_no_row(planted):
    keys, after = [], ""
    while after is not None:
        page = read_usage(planted.state, UsageQuery(after=after), page_rows=1)
        keys, after = keys + [row.key for row in page.rows], page.next
    assert keys == sorted(row.key for row in read_usage(planted.state, UsageQuery()).rows)


def test_otlp(planted):
    snapshot = planted.exporter.snapshot()
    points = Points(Batcher(0, delta=False).batch(snapshot, snapshot.time).request)
    text = all_text([point.attributes for point in points])
    assert_harmless(text)
    assert all(entry + SHOWN in text for entry in ("name", "image", "label", "user", "cgroup"))


def test_the_exporters_log(planted):
    text = " ".join(map(parsed, planted.exporter.log.splitlines()))
    assert_harmless(text)
    assert f"note{SHOWN}" in text


@pytest.mark.parametrize(("formatter", "read"), [(TextFormatter, str), (JsonFormatter, parsed)])
def test_any_line_of_the_log(formatter, read):
    error = ValueError(f"error{HOSTILE}")
    record = {"msg": f"a\nb{HOSTILE}", "levelname": "INFO", "exc_info": (ValueError, error, None)}
    text = read(formatter().format(logging.makeLogRecord(record)))
    assert_harmless(text)
    assert f"a<U+000A>b{SHOWN}" in text and f"error{SHOWN}" in text


def test_a_remote_finding_in_the_condition_the_drain_reason_and_the_plugin():
    words = f"x{HOSTILE}"
    finding = Finding(reason=words, state="unhealthy", action="reboot", evidence=words, since=0)
    gpu = Gpu(address="0", health=Health(state="unhealthy", findings=(finding,)))
    snapshot = decode_snapshot(msgspec.json.encode(Snapshot(interval_seconds=5, gpus=(gpu,))))
    for text in (
        verdict_on(snapshot).message,
        describe({"0": snapshot.gpus[0].health}, (), simulated=False),
        all_text(list(judge(snapshot, Slots()))),
    ):
        assert_harmless(text)
        assert SHOWN in text


@pytest.mark.parametrize("by", ["container", "pod", "namespace", "job", "user", "account"])
def test_a_store_of_the_last_release(tmp_path, capsys, by):
    shutil.copy(CHECKOUT / "tests/store/format-2.sqlite3", tmp_path / FILE_NAME)
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as database, database:
        database.execute(f"UPDATE tenants SET {by} = ?", (f"old{HOSTILE}\0",))
    period = "--since=2020-01", "--until=2040-01"
    _run(["usage", *period, f"--by={by}", "--format=csv", f"--state-dir={tmp_path}"])
    out = capsys.readouterr().out
    assert_harmless(out)
    assert f"old{SHOWN}<U+0000>" in out
