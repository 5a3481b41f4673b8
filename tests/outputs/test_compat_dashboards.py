"""The peers' own lists of metrics and their dashboards' queries, on real Prometheus."""

import csv
import re
import string
import urllib.parse
from contextlib import ExitStack

from rocm_exporter.metrics.compat.amd import amd_metrics
from rocm_exporter.metrics.compat.dcgm import dcgm_metrics
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.tenants import pod, slurm_job
from rocm_exporter.simulator.workloads import Workload, steady
from tests.support.components import CHECKOUT
from tests.support.processes import Exporter, Prometheus, animated
from tests.support.shared_data import DATA, needs_captures
from tests.support.waiting import wait_for

pytestmark = needs_captures
MIGRATION = (CHECKOUT / "docs/migration.md").read_text()
PROFILER = re.compile(r"gpu_prof_|DCGM_FI_PROF_")  # needs the profiler's counters


def rows(name):
    with (DATA / "peers" / name).open() as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def is_documented(name):
    """The page writes families of names with a star."""
    patterns = re.findall(r"`((?:gpu|pcie|DCGM)_[\w*]+)`", MIGRATION)
    return any(re.fullmatch(pattern.replace("*", ".+"), name) for pattern in patterns)


def test_we_invent_no_family_and_the_page_accounts_for_every_one():
    theirs = {row["name"] for row in rows("amd-exporter-metrics.tsv")}
    ours = {metric.name for metric in amd_metrics("")}
    assert ours <= theirs
    names = theirs | {metric.name for metric in dcgm_metrics()}
    assert [name for name in sorted(names) if not is_documented(name)] == []


def for_prometheus_2(query):
    """Without its fallback a query shows whether it found anything."""
    query = query.replace(" or vector(0)", "").replace("$__interval", "1m")
    return re.sub(r'^\{"([^"]+)", ', r"\1{", query)


def test_every_dashboard_query_finds_data_but_the_profilers(make_node, tmp_path):
    queries = [row["query"] for row in rows("amd-exporter-queries.tsv") + rows("dcgm-queries.tsv")]
    waiting = {for_prometheus_2(query) for query in queries if not PROFILER.search(query)}
    assert len(waiting) > 150
    with ExitStack() as running:
        targets, choices = [], []
        for profile in ("mi300x", "mi250x"):
            node = make_node(profile)
            tenants = {0: pod(node, "team", "train-0", "main"), 2: slurm_job(77)}
            for index, cgroup in tenants.items():
                node.start(Workload(gpu=node.gpus[index], cgroup=cgroup, demand=steady(0.5)))
                running.enter_context(FAULTS["ecc_uncorrectable"](node, node.gpus[index]))
            running.enter_context(animated(node))
            exporter = Exporter.on(node, amd_prefix="amd_", env={"NODE_NAME": profile}, interval=1)
            running.enter_context(exporter)
            targets.append(urllib.parse.urlsplit(exporter.url).netloc)
            choices.append(
                {
                    "g_metrics_prefix": "amd_",
                    "g_cluster_name": "lab",
                    "g_hostname": profile,
                    "g_gpu_id": "0",
                    "g_gpu_uuid": exporter.wait().gpus[0].info.uuid,
                    "g_job_id": "77",
                    "g_pod": "train-0",
                    "instance": targets[-1],
                    "gpu": "0",
                }
            )
        static = [{"targets": targets, "labels": {"cluster_name": "lab"}}]
        jobs = [
            {"job_name": peer, "metrics_path": f"/metrics/{peer}", "static_configs": static}
            for peer in ("amd", "dcgm")
        ]
        prometheus = running.enter_context(Prometheus(tmp_path, {"scrape_configs": jobs}))
        wait_for(lambda: len(prometheus.query("count_over_time(up[1m]) > 2")) == 4)

        def all_answered():
            for query in list(waiting):
                if any(prometheus.query(string.Template(query).substitute(c)) for c in choices):
                    waiting.remove(query)
            print("unanswered:", waiting)
            return not waiting

        wait_for(all_answered)
        assert len(prometheus.query("rate(DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION[1m]) > 0")) == 12
