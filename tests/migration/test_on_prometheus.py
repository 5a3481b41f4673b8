"""Holds the verdicts of `migrate` to what real Prometheus finds on the demo.

`MIGRATE_FILES=FOLDER` adds a folder of any dashboards and rules.
"""

import csv
import os
import re
import threading
import urllib.error
import urllib.parse
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from rocm_exporter.metrics.compat.amd_peer import AMD
from rocm_exporter.metrics.compat.dcgm_peer import DCGM
from rocm_exporter.migration import grafana, names, promql, rewrite
from rocm_exporter.migration.scalars import edited
from rocm_exporter.simulator import cards
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.node import SimulatedNode
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.scene import Scene
from rocm_exporter.simulator.tenants import pod, slurm_job
from rocm_exporter.simulator.workloads import Workload, steady
from tests.support.components import CHECKOUT
from tests.support.migrating import dashboard, report, rule_file
from tests.support.processes import COMMAND, Exporter, Prometheus, animated, variables
from tests.support.shared_data import DATA, needs_captures
from tests.support.waiting import wait_for

FILES = os.environ.get("MIGRATE_FILES")
XID, UTIL = "DCGM_FI_DEV_XID_ERRORS", "DCGM_FI_DEV_GPU_UTIL"
# As dcgm-exporter's series are after a scrape with no `honor_labels`.
NVIDIA_LABELS = (
    'gpu="0",device="nvidia0",Hostname="nvidia",pod="dcgm-exporter-x",exported_pod="llm-train-1"'
)
NVIDIA = {
    UTIL: 40,
    XID: 95,
    "DCGM_FI_DEV_FB_USED": 1,
    "DCGM_FI_DEV_FB_FREE": 2,
    "DCGM_FI_DEV_FB_RESERVED": 4,
    "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION": 5,
    "dcgm_gpu_temp": 60,
}


class NvidiaNode(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        lines = (f"{name}{{{NVIDIA_LABELS}}} {value}\n" for name, value in NVIDIA.items())
        self.wfile.write("".join(lines).encode())

    def log_message(self, *_):
        pass


def job(route, *urls, name=None):
    targets = [urllib.parse.urlsplit(url).netloc for url in urls]
    static = [{"targets": targets, "labels": {"cluster_name": "lab"}}]
    return {"job_name": name or route, "metrics_path": route, "static_configs": static}


def slurm_in_a_pod(root):
    """The demo has no such job, and on an MI250X it has its job on a die with no power figure."""
    node = SimulatedNode(root, boards(cards.MI250X, 1))
    cgroup = slurm_job(7, inside=pod(node, "slurm", "worker-0", "slurmd"))
    node.start(Workload(gpu=node.gpus[0], cgroup=cgroup, demand=steady(0.5)))
    return node


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Two demos in which every GPU has an error, a node with one job, and an NVIDIA node."""
    with ExitStack() as running:
        nvidia = running.enter_context(HTTPServer(("127.0.0.1", 0), NvidiaNode))
        threading.Thread(target=nvidia.serve_forever, daemon=True).start()
        running.callback(nvidia.shutdown)
        node = slurm_in_a_pod(Path(running.enter_context(TemporaryDirectory(dir="/dev/shm"))))
        running.enter_context(animated(node))
        exporters, prefixes = [], ("", "amd_") if FILES else ("",)
        for prefix in prefixes:
            settings = {"interval": 1, "amd_prefix": prefix}
            for profile in ("mi300x", "mi250x"):
                faults = ["--fault=ecc_uncorrectable"] * 8
                env = {"NODE_NAME": prefix + profile} | variables(**settings)
                demo = Exporter([COMMAND, "demo", "--profile", profile, *faults], env)
                exporters.append(running.enter_context(demo))
            exporters.append(running.enter_context(Exporter.on(node, rocm=None, **settings)))
        urls = [exporter.url for exporter in exporters]
        jobs = [
            job("/metrics/amd", *urls),
            job("/metrics/dcgm", *urls[:3]),
            job("/", f"http://127.0.0.1:{nvidia.server_port}", name="nvidia"),
        ]
        folder = tmp_path_factory.mktemp("fleet")
        prometheus = running.enter_context(Prometheus(folder, {"scrape_configs": jobs}))
        sick = 'count_over_time(({__name__=~".*gpu_health"} == 0)[1m:1s]) > 2'
        wait_for(lambda: len(prometheus.query(sick)) >= 16 * len(prefixes))
        yield prometheus


def as_grafana_sends(query):
    """With "All" chosen in each variable, and in the syntax of Prometheus 2."""
    query = re.sub(r"\$\{g_metrics_prefix\}", "", query)
    query = re.sub(r'\{"(\w+)"(?:, *|(?=\}))', r"\1{", query)
    has_variable = rf'"[^"\n]*(?:{grafana.VARIABLE})[^"\n]*"'
    query = re.sub(rf"!(?:=|~)\s*{has_variable}", '!="none"', query)
    query = re.sub(rf"=~?\s*{has_variable}", '=~".+"', query)
    query = re.sub(rf"\[(?:{grafana.VARIABLE})\w*", "[1m", query)
    return re.sub(grafana.VARIABLE, "1", query)


def on_amd(fleet, query):
    return [row for row in fleet.query(query) if row["metric"].get("Hostname") != "nvidia"]


def rows(name):
    with (DATA / "peers" / name).open() as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


@needs_captures
def test_we_invent_no_family_and_account_for_each_of_amds():
    theirs = {row["name"] for row in rows("amd-exporter-metrics.tsv")}
    assert AMD.metrics.keys() <= theirs
    assert [name for name in theirs - AMD.metrics.keys() if not AMD.gap_of(name)] == []


@needs_captures
def test_the_peers_own_queries_find_data_unless_they_are_blockers(fleet, tmp_path):
    queries = [row["query"] for row in rows("amd-exporter-queries.tsv") + rows("dcgm-queries.tsv")]
    path = dashboard(tmp_path / "d.json", *queries)
    wrong = []
    # The node with one job is an MI250X too.
    for profile, hosts in (("mi300x", 'hostname="mi300x"'), ("mi250x", 'hostname!~".*mi300x|"')):
        entries = report(path, "--gpu", profile)["queries"]
        assert {entry["verdict"] for entry in entries} == {"as_is", "mechanical", "blocker"}
        for entry in entries:
            before, after = (
                finds_series(fleet, entry.get(key, entry["query"]), hosts)
                for key in ("query", "rewritten")
            )
            expected = entry["verdict"] == "as_is", entry["verdict"] != "blocker"
            if (before, after) != expected:
                wrong.append(f"{profile}: {entry['query']}: {entry['why']}")
    assert not wrong, "\n".join(wrong)


def finds_series(fleet, query, hosts):
    query = as_grafana_sends(query).replace(" or vector(0)", "")
    edits = [
        edit
        for selector in promql.parse(query).selectors.values()
        for edit in rewrite._with_matcher(selector, hosts)
    ]
    return bool(fleet.query(edited(query, edits)))


def test_a_served_name_is_on_the_demo_or_says_when_it_is_absent(fleet):
    found = {row["metric"]["__name__"] for row in on_amd(fleet, '{job=~"/metrics.*"}')}
    for peer in (AMD, DCGM):
        absent = [name for name in peer.metrics if name not in found]
        assert [n for n in absent if not re.search("Only|absent", str(peer.caveats_of(n)))] == []
        assert [name for name in found - peer.metrics.keys() if peer.gap_of(name)] == []


# Each with the number of series that it should find on the AMD nodes.
MECHANICAL = {
    f"{XID} > 0": 16,
    f"max_over_time({XID}[1m]) == 48 or {XID} == 95 or {XID} > 90": 16,
    "dcgm_gpu_temp": 17,
    f"sum by (Hostname, exported_pod) ({UTIL}{{exported_pod=~'llm.*'}})": 2,
    'rate(DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{exported_pod=~"llm.*"}[1m])': 6,
    'DCGM_FI_DEV_FB_USED{exported_pod=~"llm.*"} / DCGM_FI_DEV_FB_FREE': 8,
    "DCGM_FI_DEV_FB_USED + DCGM_FI_DEV_FB_FREE + DCGM_FI_DEV_FB_RESERVED": 17,
}


def test_a_rewrite_finds_our_series_and_gives_the_nvidia_node_what_it_had(fleet, tmp_path):
    def on_nvidia(query):
        found = [row for row in fleet.query(query) if row["metric"]["Hostname"] == "nvidia"]
        return [(row["metric"], row["value"][1]) for row in found]

    entries = report(dashboard(tmp_path / "d.json", *MECHANICAL))["queries"]
    assert not [query for query in MECHANICAL if on_amd(fleet, query)]
    assert {e["query"]: len(on_amd(fleet, e["rewritten"])) for e in entries} == MECHANICAL
    for entry in entries:
        assert on_nvidia(entry["rewritten"]) == on_nvidia(entry["query"]) != []
    assert len(fleet.query(f"abs({entries[-1]['rewritten']} - DCGM_FI_DEV_FB_TOTAL) < 1")) == 17


def test_in_a_mixed_fleet_each_gpu_gives_its_own_sensor_once(fleet, tmp_path):
    # Eight MI300X, and nine MI250X dies with four stacks each, of which five have a power figure.
    counts = {"gpu_edge_temperature": 17, "gpu_hbm_temperature": 44, "gpu_package_power": 13}
    path = dashboard(tmp_path / "d.json", *counts)
    entries = report(path, "--gpu=mi300x", "--gpu=mi250x")["queries"]
    assert {e["query"]: len(fleet.query(e["rewritten"])) for e in entries} == counts


def test_a_blocker_finds_nothing(fleet, tmp_path):
    queries = [
        f"{XID} == 95",
        f'{UTIL}{{modelName=~".*A100.*"}}',
        f'{UTIL}{{team="a"}}',
        f"DCGM_FI_DEV_ECC_DBE_VOL_TOTAL > 0 and {UTIL}{{pod!=''}} > 0",
        'DCGM_FI_DEV_ECC_DBE_VOL_TOTAL{pod!=""}',
        'gpu_gfx_busy_instantaneous{xcc_index="0"}',
        'gpu_clock{clock_type="GPU_CLOCK_TYPE_SYSTEM"}',
    ]
    entries = report(dashboard(tmp_path / "d.json", *queries))["queries"]
    assert {entry["verdict"] for entry in entries} == {"blocker"}
    assert not [query for query in queries if on_amd(fleet, query)]


def test_the_alerts_fire_on_their_faults_and_not_before(make_node, tmp_path):
    more = rule_file(
        tmp_path / "more.yaml",
        {"alert": "OffTheBus", "expr": f"{XID} == 79"},
        {"alert": "NewXid", "expr": f"increase({XID}[5m]) > 0"},
    )
    for path in (more, CHECKOUT / "examples/migration"):
        report(path, "--write", tmp_path / "new")
    node = make_node("mi300x")
    Scene(node).advance()
    with ExitStack() as repaired_last, ExitStack() as running:
        lock = running.enter_context(animated(node))
        exporter = running.enter_context(Exporter.on(node, interval=1))
        config = {
            "scrape_configs": [job("/metrics/dcgm", exporter.url)],
            "rule_files": [f"{tmp_path}/new/*.yaml"],
        }
        prometheus = running.enter_context(Prometheus(tmp_path / "prometheus", config))

        def have_fired():
            found = prometheus.query('max_over_time(ALERTS{alertstate="firing"}[1h])')
            return {(row["metric"]["alertname"], row["metric"].get("gpu")) for row in found}

        wait_for(lambda: prometheus.query("count_over_time(amdgpu_nearest_xid[1m]) > 3"))
        assert have_fired() == set()
        faults = ("ecc_uncorrectable", "page_fault", "pcie_width", "lost")
        with lock:
            for name, gpu in zip(faults, node.gpus, strict=False):
                repaired_last.enter_context(FAULTS[name](node, gpu))
        expected = {("GpuDoubleBitError", "0"), ("OffTheBus", "3")}
        expected |= {(alert, gpu) for alert in ("GpuXid", "NewXid") for gpu in "013"}
        wait_for(lambda: have_fired() >= expected)
        assert have_fired() == expected


@pytest.mark.skipif(not FILES, reason="MIGRATE_FILES names no folder")
def test_a_folder_of_other_teams_files(fleet):
    """Their own targets, and their other exporters, are not here. So each selector is tried."""
    found = report(FILES)
    entries = [entry for entry in found["queries"] if entry["verdict"] != "unrelated"]
    recorded = {entry["name"] for entry in found["queries"] if entry["kind"] == "recording"}
    wrong = []
    for entry in entries:
        query = entry.get("rewritten", entry["query"])
        query = as_grafana_sends(
            grafana.unwrap(query).promql if entry["kind"] == "variable" else query
        )
        for matcher, label in re.findall(r"give our targets `((\w+)=[^`]+)`", entry["why"]):
            query = query.replace(matcher, f'{label}=~".*"')
        try:
            fleet.query(query)
            lacks = [text for text in gpu_selectors(query, recorded) if not on_amd(fleet, text)]
        except (urllib.error.HTTPError, promql.ParseError) as error:
            lacks = [repr(error)]
        if entry["verdict"] != "blocker" and lacks and not has_fallback(entry):
            wrong.append((entry["verdict"], query, lacks))
        if (
            entry["verdict"] == "blocker"
            and not lacks
            and not re.search("label|rule", entry["why"])
        ):
            wrong.append((entry["verdict"], query, entry["why"]))
    print(found["counts"], *wrong, sep="\n")
    assert entries
    assert not wrong


def has_fallback(entry):
    """A part that finds nothing is said to, or is there for NVIDIA nodes beside AMD's names."""
    return entry.get("is_partial") or (
        "DCGM_" in entry["query"] and "/metrics/amd" in entry["routes"]
    )


def gpu_selectors(query, recorded):
    for selector in promql.parse(query).selectors.values():
        text = query[selector.tokens[0].start : selector.tokens[-1].end]
        is_gpu = names.meaning(selector.name) if selector.name else "DCGM" in text or "gpu_" in text
        if is_gpu and selector.name not in recorded and "device!~" not in text:
            yield text
