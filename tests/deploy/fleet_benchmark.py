"""Times the rules and the fleet dashboard on real Prometheus.

Every target serves the latest scrape of one running demo, cut down to what the rules read.
"""

import json
import re
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

import click

from dashboards.source.boards import FLEET
from dashboards.source.promql import JOB
from tests.deploy.boards import filled
from tests.deploy.rules import RULE_FILES
from tests.support.processes import COMMAND, Exporter, Prometheus, Running, free_port, get

GPUS_OF_NODE = 8
SCRAPE_SECONDS = 30
# Until then, some series have no sample in the minute before the one that the rules are about.
WARM_UP_SECONDS = SCRAPE_SECONDS + 130


def _copy_scrape(demo, used, folder):
    lines = demo.scrape().text.splitlines(keepends=True)
    (folder / "next").write_text("".join(n for n in lines if re.split("[{ ]", n)[0] in used))
    (folder / "next").replace(folder / "metrics")


def _groups_if_run_since(prometheus, moment):
    if time.time() < moment:
        return None
    url = f"{prometheus.url}/api/v1/rules?exclude_alerts=true"
    groups = json.loads(get(url))["data"]["groups"]
    oldest = min(datetime.fromisoformat(group["lastEvaluation"]) for group in groups)
    return groups if oldest.timestamp() >= moment else None


def _report(prometheus, groups, slowest):
    rules = [rule for group in groups for rule in group["rules"]]
    if failed := [f"{r['name']}: {r.get('lastError')}" for r in rules if r["health"] != "ok"]:
        raise click.ClickException("\n".join(failed))
    print(prometheus.query("job:amdgpu_gpus:count")[0]["value"][1], "GPUs. The slowest rules:")
    for rule in sorted(rules, key=lambda rule: -rule["evaluationTime"])[:slowest]:
        print(f"{rule['evaluationTime']:6.2f} s  {rule['name']}")
    print("One evaluation of:")
    for group in groups:
        print(f"{group['evaluationTime']:6.2f} s  {group['name']}")
    print(f"{sum(group['evaluationTime'] for group in groups):6.2f} s  all rules and alerts")
    start = time.monotonic()
    for target in (target for panel in FLEET["panels"] for target in panel["targets"]):
        prometheus.query(filled("fleet", target["expr"], __range="6h"))
    print(f"{time.monotonic() - start:6.2f} s  the fleet dashboard's queries, one after another")


@click.command()
@click.option("--gpus", default=10_000, show_default=True)
@click.option("--slowest", default=8, show_default=True, help="How many rules to list.")
@click.argument("rule_files", nargs=-1, type=click.Path(exists=True, path_type=Path))
def main(gpus, slowest, rule_files):
    """Time the shipped rules, or those in RULE_FILES."""
    rule_files = [file.resolve() for file in rule_files or RULE_FILES]
    used = set(re.findall(r"amdgpu_\w+", "".join(file.read_text() for file in rule_files)))
    port = free_port()
    targets = [
        {"targets": [f"127.0.0.1:{port}"], "labels": {"instance": f"node-{index}"}}
        for index in range(gpus // GPUS_OF_NODE)
    ]
    config = {
        "global": {"scrape_interval": f"{SCRAPE_SECONDS}s", "evaluation_interval": "30s"},
        "rule_files": list(map(str, rule_files)),
        "scrape_configs": [{"job_name": JOB, "static_configs": targets}],
    }
    server = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", port]
    with tempfile.TemporaryDirectory() as temporary, Exporter([COMMAND, "demo"]) as demo:
        folder = Path(temporary)
        demo.wait(lambda snapshot: snapshot.sequence > 3)
        _copy_scrape(demo, used, folder)
        with Running(server, cwd=folder), Prometheus(folder / "prometheus", config) as prometheus:
            warm_at = time.time() + WARM_UP_SECONDS
            while not (groups := _groups_if_run_since(prometheus, warm_at)):
                time.sleep(5)
                _copy_scrape(demo, used, folder)
            _report(prometheus, groups, slowest)


if __name__ == "__main__":
    main()
