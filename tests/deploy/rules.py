"""The shipped rules, for tests."""

import functools
import json
import os
import re
from collections import defaultdict

import yaml

from tests.deploy.cluster import write_yaml
from tests.support.components import CHECKOUT, require, run

DASHBOARDS = CHECKOUT / "dashboards"
RULE_FILES = [DASHBOARDS / f"prometheus/{name}.yaml" for name in ("recording", "alerts")]


def promtool(*arguments):
    environment = os.environ | {"GOGC": "800"}  # or a third of its time goes to collecting garbage
    return run(require("prometheus") / "usr/bin/promtool", *arguments, env=environment)


def replayed(scrapes, instance="n"):
    """As the `input_series` of a test for promtool. None is a scrape that failed."""
    up = ["0" if scrape is None else "1" for scrape in scrapes]
    values = defaultdict(lambda: ["stale"] * len(scrapes), {"up{": up})
    for step, scrape in enumerate(scrapes):
        for sample in () if scrape is None else scrape.samples:
            labels = "".join(f"{k}={json.dumps(v)}," for k, v in sample.labels.items() if v)
            values[f"{sample.name}{{{labels}"][step] = f"{sample.value:f}"
    return [
        {"series": f'{series}job="rocm-exporter",instance="{instance}"}}', "values": " ".join(each)}
        for series, each in values.items()
    ]


@functools.cache
def shipped_groups():
    return [group for file in RULE_FILES for group in yaml.safe_load(file.read_text())["groups"]]


def shipped_alerts():
    return [rule for group in shipped_groups() for rule in group["rules"] if "alert" in rule]


def only_alerts(file, names):
    """A file of those alerts and the recorded series that they rest on, which is far quicker."""
    groups, needed = shipped_groups(), set(names)
    texts = defaultdict(str)
    for rule in (rule for group in groups for rule in group["rules"]):
        texts[_name_of(rule)] += f" {rule['expr']} {rule.get('annotations')}"  # both hold queries
    waiting = list(needed)
    while waiting:
        read = set(re.findall(r"[\w:]+", texts[waiting.pop()])) & texts.keys()
        waiting += read - needed
        needed |= read
    groups = [g | {"rules": [r for r in g["rules"] if _name_of(r) in needed]} for g in groups]
    file.write_text(json.dumps({"groups": groups}))
    return str(file)


def _name_of(rule):
    return rule.get("alert") or rule["record"]


def sped_up(folder):
    """A file of the same rules, in which a minute takes two seconds."""
    groups = yaml.safe_dump(shipped_groups(), width=10_000).replace("for: 30s", "for: 1s")
    groups = re.sub(r"\b(\d+)m\b", lambda minutes: f"{int(minutes[1]) * 2}s", groups)
    return str(write_yaml(folder / "rules.yaml", {"groups": yaml.safe_load(groups)}))
