"""Files as people save them, the copies of `--write`, and the report."""

import json
import os
import re
import textwrap

import click
import pytest
import yaml

from tests.support.components import CHECKOUT
from tests.support.migrating import dashboard, report, rule_file, run
from tests.support.one_shot import run_command

EXAMPLE = CHECKOUT / "examples/migration/alerts.yaml"
XID, UTIL = "DCGM_FI_DEV_XID_ERRORS", "DCGM_FI_DEV_GPU_UTIL"
BOTH = f'{{__name__=~"{XID}|amdgpu_nearest_xid"}}'
IN_QUOTES = BOTH.replace('"', '\\"')
BOARD = {
    "title": "GPUs 😀",
    "annotations": {"list": [{"name": "XIDs", "expr": f"changes({XID}[1m]) > 0"}]},
    "panels": [
        {"type": "row", "title": "Row", "panels": [{"title": "Ä", "targets": [{"expr": XID}]}]},
        {"title": "Log", "datasource": {"type": "loki"}, "targets": [{"expr": f'{{a="{XID}"}}'}]},
        {"title": "Old alert", "alert": {"name": "x"}, "targets": [{"expr": UTIL}]},
    ],
    "templating": {
        "list": [
            {
                "name": "gpu",
                "type": "query",
                "definition": f"label_values({XID}, gpu)",
                "query": {"query": f"label_values({XID}, gpu)"},
            }
        ]
    },
}
IN_BOARD = [
    ("annotation", "XIDs", "mechanical"),
    ("panel", "Ä", "mechanical"),
    ("panel", "Log", "unrelated"),
    ("alert", "Old alert", "as_is"),
    ("variable", "gpu", "mechanical"),
]


def config_map(text):
    return {"kind": "ConfigMap", "data": {"notes": "{ no JSON", "gpus.json": text}}


PRETTY = json.dumps(BOARD, indent=2, ensure_ascii=False)
IN_BLOCK = "kind: ConfigMap\ndata:\n  gpus.json: | # é\n" + textwrap.indent(PRETTY, "    ")
LAYOUTS = {
    "exported.json": PRETTY,
    "tabs.json": json.dumps(BOARD, indent="\t").replace(">", "\\u003e"),
    "api.json": json.dumps({"meta": {"version": 1}, "dashboard": BOARD}),
    "block.yaml": IN_BLOCK,
    "quoted.yaml": yaml.safe_dump(config_map(PRETTY), default_style='"', width=50),
    "single.yaml": yaml.safe_dump(config_map(json.dumps(BOARD)), default_style="'", width=50),
    "list.json": json.dumps({"kind": "List", "items": [config_map(PRETTY)]}),
    "operator.yaml": yaml.safe_dump({"kind": "GrafanaDashboard", "spec": {"json": PRETTY}}),
}


def found(*paths):
    return [(e["kind"], e["name"], e["verdict"]) for e in report(*paths)["queries"]]


def board_in(document):
    for key in ("dashboard", "items", 0, "data", "gpus.json", "spec", "json"):
        if (key == 0 and isinstance(document, list)) or (key != 0 and key in document):
            document = document[key]
            document = json.loads(document) if isinstance(document, str) else document
    return document


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_dashboard_is_read_and_rewritten_in_each_layout(tmp_path, name):
    (path := tmp_path / name).write_text(LAYOUTS[name])
    assert found(path, "--write", tmp_path / "new") == IN_BOARD
    assert path.read_text() == LAYOUTS[name]
    load = json.loads if name.endswith(".json") else yaml.safe_load
    expected = json.loads(PRETTY.replace(XID, IN_QUOTES))
    expected["panels"][1] = BOARD["panels"][1]
    assert board_in(load((tmp_path / "new" / name).read_text())) == expected


def test_a_line_in_a_config_map_is_the_files_own(tmp_path):
    (path := tmp_path / "map.yaml").write_text(IN_BLOCK)
    lines = IN_BLOCK.splitlines()
    assert all(json.dumps(e["query"]) in lines[e["line"] - 1] for e in report(path)["queries"])


def test_grafanas_own_alert_rules_and_its_second_schema(tmp_path):
    rule = {"title": "Sick", "condition": "B", "data": [{"model": {"expr": XID}}]}
    query = {"kind": "DataQuery", "group": "prometheus", "spec": {"expr": UTIL}}
    listed = {"kind": "DataQuery", "spec": {"query": f"label_values({UTIL}, gpu)"}}
    spec = {
        "elements": {"panel-1": {"spec": {"title": "Load", "data": {"queries": [query]}}}},
        "variables": [{"kind": "QueryVariable", "spec": {"name": "gpu", "query": listed}}],
    }
    (path := tmp_path / "two.json").write_text(json.dumps({"rules": [rule]}) + json.dumps(spec))
    assert found(path) == [
        ("alert", "Sick", "mechanical"),
        ("panel", "Load", "as_is"),
        ("variable", "gpu", "as_is"),
    ]


RULES = """\
# Règles 😀
kind: PrometheusRule
spec:
  groups:
  - rules:
    - {alert: Flow, expr: %s > 0}
    - alert: Plain   # DCGM_FI_DEV_XID_ERRORS
      expr: %s
    - &base
      alert: Anchored
      expr: &shared max(%s)
        > 0
    - {<<: *base, alert: Merged}
    - {alert: Aliased, expr: *shared}
---
groups:
- rules:
  - alert: Single
    expr: 'up{job=''a''} and on (node) %s'
  - alert: Double
    expr: "up{job=\\"\\u00e9\\"}\\n and on (node) \\
      %s"
  - alert: Block
    expr: |-2  # why
        # DCGM_FI_DEV_XID_ERRORS, in a comment
      %s

      > 0
  - alert: Folded
    expr: >
      max(
      %s)
"""
BEFORE = RULES % (XID, f"{XID} != 0 and on (node) up{{b='c'}}", *[XID] * 5)
AFTER = RULES.replace("%s > 0}", "'%s > 0'}") % (
    BOTH,
    f"'{BOTH} != 0 and on (node) up{{b=''c''}}'",
    BOTH,
    BOTH,
    IN_QUOTES,
    BOTH,
    BOTH,
)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_copy_differs_only_by_the_changes(tmp_path, encoding, ending):
    (path := tmp_path / "rules.yml").write_bytes(BEFORE.replace("\n", ending).encode(encoding))
    entries = report(path, "--write", tmp_path / "new")["queries"]
    assert [entry["line"] for entry in entries] == [6, 8, 11, 11, 11, 19, 21, 24, 30]
    copy = tmp_path / "new/rules.yml"
    assert copy.read_bytes() == AFTER.replace("\n", ending).encode(encoding)
    assert {verdict for *_, verdict in found(copy)} == {"as_is"}


def test_copies_keep_their_places_and_overwrite_nothing(tmp_path):
    for team in "ab":
        (tmp_path / team).mkdir()
        rule_file(tmp_path / team / "rules.yaml", {"alert": team, "expr": XID})
    new = tmp_path / "a/new"
    for _ in range(2):
        assert len(found(tmp_path / "a", tmp_path / "b/rules.yaml", "--write", new)) == 2
    assert found(new) == [("alert", "a", "as_is"), ("alert", "b", "as_is")]
    (new / "b/rules.yaml").write_text("edited by hand")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.yaml")}
    for arguments in (
        (tmp_path / "a", tmp_path / "b", "--write", new),
        (tmp_path / "b", "--write", tmp_path / "b"),
        (tmp_path / "b/rules.yaml", "--write", tmp_path / "b"),
    ):
        with pytest.raises(click.UsageError, match="give another folder"):
            run(*arguments)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.yaml")} == before


ALIASES = "a0: &a0 [{expr: up}]\n" + "".join(
    f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 30)
)
MERGES = "a0: &a0 {k: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: *a{n}, k{n}: 1}}\n" for n in range(12_000)
)
LONG = f"a: &long {'a' * 100_000}\nb:\n" + "- expr: *long\n" * 300
TOO_MANY = "more than 500,000 values"
UNREADABLE = {
    "aliases.yaml": (ALIASES.encode(), TOO_MANY),
    "merges.yaml": (MERGES.encode(), TOO_MANY),
    "held.json": (
        json.dumps({"kind": "ConfigMap", "data": {"a": LONG, "b": LONG}}).encode(),
        TOO_MANY,
    ),
    "tiny.yaml": (b"[" + b"a," * 8_000_000 + b"]", TOO_MANY),
    "tiny.json": (b"[" + b"0," * 8_000_000 + b"0]", TOO_MANY),
    "queries.yaml": (b"- expr: a\n" * 20_001, "more than 20,000 queries"),
    "cut.json": (b'{\n"panels": [', "line 2: not JSON"),
    "deep.json": (b"[" * 100_000, "more than 100 levels"),
    "deeper.json": (b"[" * 150 + b"]" * 150, "more than 100 levels"),
    "deep.yaml": (b"- " * 100_000, "more than 100 levels"),
    "huge.yaml": (b"#" * (16 << 20) + b"\n", "larger than 16 MiB"),
    "latin.yaml": (b"a: 1\n# \xe9\n", "line 2: not UTF-8"),
    "binary.yaml": (b"abc: \x01\x02", "control characters"),
    "tab.yaml": (b"groups:\n\t- name: a", "line 2: not YAML at '\\t'"),
    "included.yaml": (b'metadata:\n  name: {{ include "name" . }}', "helm template"),
    "helm.yaml": (b"- alert: A\n  expr: {{ .Values.query }}", "helm template"),
    "joined.yaml": (b"groups: []\ngroups: []", "line 2: 'groups' is set twice"),
    "typo.yaml": (b"- alert: A\n  exp: up\n  for: 1m", "the rule A has no text as its `expr`"),
    "alias.yaml": (b"a: *b", "no anchor"),
    "map.yaml": (b'kind: ConfigMap\ndata:\n  d: |\n    {"expr": "up",\n    ]', "line 5: not JSON"),
}


def test_a_file_that_cannot_be_read_is_named_and_the_rest_go_on(tmp_path):
    for name, (content, _) in UNREADABLE.items():
        (tmp_path / name).write_bytes(content)
    os.mkfifo(tmp_path / "pipe.yaml")
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "values.yaml").write_text("replicas: 1")
    (tmp_path / ".git").mkdir()
    rule_file(tmp_path / ".git/old.yaml", {"alert": "Hidden", "expr": XID})
    rule_file(tmp_path / "zz.YML", {"alert": "Good", "expr": UTIL})
    result = report(tmp_path, tmp_path / "absent.json")
    causes = {os.path.basename(each["file"]): each["why"] for each in result["unreadable"]}
    expected = {name: cause for name, (_, cause) in UNREADABLE.items()}
    expected |= {"pipe.yaml": "not a regular file", "absent.json": "No such file"}
    assert causes.keys() == expected.keys()
    assert {name: why for name, why in causes.items() if expected[name] not in why} == {}
    assert [entry["query"] for entry in result["queries"]] == [UTIL]
    assert result["without_queries"] == [str(tmp_path / "values.yaml")]


def test_a_part_that_cannot_be_read_costs_only_itself(tmp_path):
    documents = [
        config_map('{"expr": '),
        {"kind": "GrafanaDashboard", "spec": {"gzipJson": "H4sI"}},
        {"route": {"match": {"alert": "Alertmanager's"}}},
        {"rules": [{"alert": "Partial", "expr": f"{XID} == 95 or {UTIL} > 99"}]},
        {"triggers": [{"metadata": {"serverAddress": "prometheus", "query": XID}}]},
    ]
    (path := tmp_path / "rendered.yaml").write_text(yaml.safe_dump_all(documents))
    result = report(path)
    assert [each["why"].split(": ")[1] for each in result["unreadable"]] == [
        "not JSON",
        "a dashboard is encoded; give its JSON instead",
    ]
    assert [entry["verdict"] for entry in result["queries"]] == ["as_is", "mechanical"]
    assert re.search(r"silent on AMD nodes:\n  Partial \(.*\): in part\n", run(path).stdout)


def test_the_exit_status(tmp_path):
    ready = dashboard(tmp_path / "d.json", XID, UTIL)
    (empty := tmp_path / "empty.yaml").touch()
    statuses = [[ready], [EXAMPLE, "absent"], [ready, "absent"], [empty]]
    assert [run(*paths).return_value for paths in statuses] == [0, 1, 2, 2]


def test_an_alert_fails_the_run_until_it_is_rewritten(tmp_path):
    path = rule_file(tmp_path / "r.yaml", {"alert": "Hot", "expr": "gpu_edge_temperature > 85"})
    runs = [[path], [path, "--gpu=MI250X"], [path, "--write", tmp_path / "new"], [tmp_path / "new"]]
    assert [run(*arguments).return_value for arguments in runs] == [1, 0, 0, 0]


def test_each_format_opens_with_the_gpus_and_lists_the_doubtful_alerts(tmp_path):
    slow = {"alert": "Slow", "expr": "DCGM_FI_DEV_SM_CLOCK < 1400"}
    stuck = {"alert": "Stuck", "expr": f"DCGM_FI_DEV_SM_CLOCK < 1500 and {UTIL} > 80"}
    path = rule_file(tmp_path / "r.yaml", slow, stuck)
    assert [*report(path).items()][:2] == [("gpus", {"mi300x": "MI300X"}), ("gpus_assumed", True)]
    text = run(path, "--gpu=mi300x", "--gpu=mi250x", "--gpu=mi300x").stdout
    assert text.startswith("Judged for: MI300X (--gpu mi300x), MI250X (--gpu mi250x).\n")
    assert re.search(r"on a healthy GPU:\n  Slow \S+\n\n.*partitioned.*\n  Stuck \S+\n\n", text)


def test_the_report_opens_with_the_score_and_the_silent_alerts():
    done = run_command("migrate", EXAMPLE)
    lines = done.stdout.replace(str(EXAMPLE), "FILE").splitlines()
    assert (done.returncode, done.stderr) == (1, "")
    assert lines[:7] == [
        "Judged for: MI300X (--gpu mi300x). None was named; give yours with --gpu.",
        "Readiness: 50 % of the GPU queries work as they are, and 75 % once rewritten.",
        "  2 as it is, 1 mechanical, 1 blocked; 1 unrelated",
        "",
        "Alerts that would go silent on AMD nodes:",
        "  GpuXid (FILE:6): until it is rewritten",
        "  GpuRowRemapFailed (FILE:12): blocked",
    ]
    place = lines.index("    line 6, alert GpuXid")
    assert lines[place + 1 : place + 3] == [f"      - {XID} > 0", f"      + {BOTH} > 0"]


def test_a_name_cannot_write_to_the_terminal(tmp_path):
    path = rule_file(tmp_path / "r.yaml", {"alert": "a\x1b]0;b\nc", "expr": XID})
    assert "line 5, alert a<U+001B>]0;b<U+000A>c" in run(path).stdout


def test_a_label_that_only_a_legend_or_an_annotation_lacks_is_a_caveat(tmp_path):
    notes = {"summary": "{{ $labels.rack }}"}
    path = rule_file(tmp_path / "r.yaml", {"alert": "A", "expr": UTIL, "annotations": notes})
    [entry] = report(path)["queries"]
    assert (entry["verdict"], "`rack` is not served" in entry["why"]) == ("as_is", True)
