"""Verdicts that depend on the team's GPUs, and what Prometheus makes of the same queries."""

import json
import random
import re

import pytest

from rocm_exporter.migration.names import PEERS
from rocm_exporter.migration.profiles import OTHER_SENSORS
from rocm_exporter.simulator.profiles import PROFILES
from tests.deploy.cluster import write_yaml
from tests.deploy.rules import promtool
from tests.migration import recording
from tests.support.migrating import dashboard, report, rule_file
from tests.support.scrape import rendered

UTIL, CLOCK, POWER = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_SM_CLOCK", "DCGM_FI_DEV_POWER_USAGE"
XID, TEMP, USED = "DCGM_FI_DEV_XID_ERRORS", "DCGM_FI_DEV_GPU_TEMP", "DCGM_FI_DEV_FB_USED"
EDGE, JUNCTION = "gpu_edge_temperature", "gpu_junction_temperature"
AVERAGE, PACKAGE = "gpu_average_package_power", "gpu_package_power"
CPX, MIXED = "mi300x-cpx", "mi300x mi250x"


def alerts(folder, gpus, *queries, more=()):
    rules = [{"alert": "A", "expr": query} for query in queries]
    path = rule_file(folder / "rules.yaml", *rules, *more)
    return report(path, *(f"--gpu={name}" for name in gpus.split()))["queries"][: len(queries)]


def test_the_record_is_what_the_exporter_serves():
    assert recording.FILE.read_text() == recording.text(), "run python -m tests.migration.recording"


CASES = [
    ("", f"sum({XID}) == 95", "blocker", "No fault has the XID"),
    ("", f"avg_over_time({XID}[5m]) * 2 == 190", "blocker", "No fault has the XID"),
    ("", f"sum({XID}) > 200", "mechanical", "stands in"),
    ("", f"{XID} > 119", "blocker", "No fault has the XID"),
    ("", f"sum({XID} == bool 95) > 0", "blocker", "never true"),
    ("", f"{XID} == $code", "mechanical", "stands in"),
    ("", f"{POWER} < $floor", "as_is", "dcgm"),
    ("", f"{POWER} < 50", "blocker", "the value is 106 to 900"),
    ("", f"120 < {TEMP}", "blocker", "`> 120` is never true"),
    ("", f"-{TEMP} < -90", "as_is", "dcgm"),
    ("", "DCGM_FI_DEV_FB_USED_PERCENT > 90", "blocker", "0 to 1"),
    ("", "gpu_health == 2", "blocker", "never true"),
    ("", f"count({UTIL}) == 0", "blocker", "1 or more"),
    ("", f"(count({UTIL}) or vector(0)) == 0", "as_is", "dcgm"),
    ("", f"{TEMP} > 120 or {TEMP} > 90", "as_is", "A part finds nothing"),
    ("", f"{TEMP} > 90 unless {POWER} > 2000", "as_is", "dcgm"),
    ("", "count(up) < 0", "unrelated", "no GPU"),
    ("", "gpu_gfx_voltage > 1200", "blocker", "no series on an MI300X"),
    ("", '{__name__=~"gpu_.*_voltage"}', "blocker", "that we serve for an MI300X"),
    ("", 'gpu_hbm_temperature{hbm_index="0"} > 95', "blocker", "no series"),
    ("", 'amdgpu_temperature_celsius{sensor="edge"} > 85', "blocker", "`hotspot`"),
    ("", "amdgpu_health_finding", "as_is", "`/metrics`"),
    ("", "gpu_clock < 500 and gpu_gfx_activity > 80", "blocker", "label `clock_type`"),
    ("", f"{JUNCTION} - {EDGE} > 30", "blocker", "no series"),
    ("", f"(sum({AVERAGE}) or vector(0)) + (sum({PACKAGE}) or vector(0)) > 5000", "as_is", "amd"),
    ("", f'{UTIL}{{GPU_I_ID!=""}} < 5', "blocker", "matches no series of an MI300X"),
    ("", f'{TEMP}{{modelName=~".*MI250.*"}} > 90', "blocker", "matches no series"),
    ("", f'{AVERAGE}{{card_model!~"102-G30211-00|102-G30211-0C"}}', "blocker", "matches no series"),
    ("", f'{PACKAGE}{{card_model="102-G30213-00"}}', "as_is", "amd"),
    ("mi300x-vf", f'{PACKAGE}{{card_model="102-G30213-00"}}', "blocker", "matches no series"),
    ("mi250x", f"{AVERAGE} > 700", "blocker", "never true"),
    ("mi250x", f"{USED} > 70000", "blocker", "never true"),
    ("mi300a", f"{USED} > 70000", "blocker", "no series on an MI300A"),
    ("mi300x radeon", "gpu_ecc_uncorrect_total > 0", "blocker", "no series on a Radeon"),
    ("mi300x radeon", 'gpu_ecc_uncorrect_total{card_series!~".*Radeon.*"} > 0', "as_is", "amd"),
    (MIXED, f'{POWER}{{modelName=~".*MI300.*"}} > 800', "as_is", "dcgm"),
    (MIXED, f'{POWER}{{modelName=~".*MI300.*"}} > 800 or {POWER} > 2000', "blocker", "MI250X"),
    (MIXED, f"{EDGE} > 85 or {JUNCTION} > 100", "as_is", "amd"),
    (MIXED, f'{{__name__=~"{EDGE}|{JUNCTION}"}} > 90', "as_is", "amd"),
    (CPX, f"{CLOCK} < 1500 and {UTIL} > 80", "blocker", "no series pair up"),
    (CPX, f"{CLOCK} < 1500 and on (gpu, GPU_I_ID) {UTIL} > 80", "blocker", "no series pair up"),
    (CPX, f"{CLOCK} < 1500 and ignoring (GPU_I_ID) {UTIL} > 80", "blocker", "workload's"),
    (CPX, f"{POWER} / on (instance, gpu) {UTIL} > 50", "blocker", "several series"),
    (CPX, f'{POWER}{{pod!=""}} > 800', "blocker", "names no workload"),
    (CPX, f"{POWER} * on (pod) group_left kube_pod_info", "blocker", "names no workload"),
    (CPX, f"{POWER} > 800 and on (gpu, pod) {TEMP} > 90", "as_is", "dcgm"),
    (CPX, 'gpu_health{gpu_compute_partition_type="spx"} == 0', "blocker", "matches no series"),
    (CPX, f"count by (Hostname) ({UTIL}) < 8", "blocker", "the value is 8 or more"),
    (CPX, f'count(max_over_time({UTIL}{{job="a"}}[5m])) < 8', "blocker", "8 or more"),
    (CPX, f"count by (Hostname) ({TEMP}) < 8", "as_is", "dcgm"),
    (CPX, f"count(max by (UUID) ({UTIL})) < 8", "as_is", "dcgm"),
    (CPX, f"count by (UUID) ({UTIL}) < 8", "as_is", "dcgm"),
    (CPX, f"count by (pod) ({UTIL}) < 8", "as_is", "dcgm"),
    (CPX, f"count({UTIL} > 5) < 8", "as_is", "dcgm"),
    (CPX, f"count(topk(3, {UTIL})) < 8", "as_is", "dcgm"),
    (CPX, f"count({UTIL} and on (pod) kube_pod_info) < 8", "as_is", "dcgm"),
    (CPX, f'count({UTIL}{{pod=""}}) < 2', "as_is", "dcgm"),
    ("", f"count by (Hostname) ({UTIL}) < 8", "as_is", "If you partition"),
    ("", f"{EDGE} > 85 or {JUNCTION} < 5", "as_is", "A part finds nothing"),
    (f"mi300x {CPX}", f'{UTIL}{{GPU_I_ID!=""}} < 5', "as_is", "dcgm"),
]


@pytest.mark.parametrize(("gpus", "query", "verdict", "words"), CASES, ids=range(len(CASES)))
def test_verdict(tmp_path, gpus, query, verdict, words):
    [entry] = alerts(tmp_path, gpus, query)
    assert (entry["verdict"], words in entry["why"]) == (verdict, True), entry["why"]


REWRITES = [
    ("", f"{EDGE} > 85", f"{JUNCTION} > 85"),
    ("", "max(amd_gpu_hbm_temperature) > 95", "max(amd_gpu_memory_temperature) > 95"),
    ("", f'{{"${{p}}{AVERAGE}", gpu_id="0"}} > 700', f'{{"${{p}}{PACKAGE}", gpu_id="0"}} > 700'),
    ("", f"absent({EDGE})", f"absent({JUNCTION})"),
    (
        "",
        f'{EDGE}{{exported_pod="a"}}',
        f'label_replace({JUNCTION}{{pod="a"}}, "exported_pod", "$1", "pod", "(.*)")',
    ),
    ("mi250x", f"{PACKAGE} > 500", f"{AVERAGE} > 500"),
    (
        MIXED,
        f"max_over_time({EDGE}[5m]) > 85",
        f"(max_over_time({EDGE}[5m]) or max_over_time({JUNCTION}[5m])) > 85",
    ),
    (
        MIXED,
        "gpu_hbm_temperature > 95",
        "(gpu_hbm_temperature or ignoring (hbm_index) gpu_memory_temperature) > 95",
    ),
    (MIXED, f"absent({EDGE})", f'absent({{__name__=~"{EDGE}|{JUNCTION}"}})'),
]


@pytest.mark.parametrize(("gpus", "query", "rewritten"), REWRITES, ids=range(len(REWRITES)))
def test_a_rewrite_takes_the_sensor_that_exists(tmp_path, gpus, query, rewritten):
    before, after = alerts(tmp_path, gpus, query, rewritten)
    assert before.get("rewritten") == rewritten, before["why"]
    assert (after["verdict"], after.get("is_partial")) == ("as_is", None)


def test_a_sensor_is_not_counted_twice_in_a_panel_or_a_recorded_series(tmp_path):
    panel = {"targets": [{"expr": f"sum({name})"} for name in (AVERAGE, PACKAGE)]}
    (path := tmp_path / "d.json").write_text(json.dumps([panel, {"targets": [{"expr": AVERAGE}]}]))
    assert [e["verdict"] for e in report(path)["queries"]] == ["as_is", "as_is", "mechanical"]
    rules = [{"record": "watts", "expr": name} for name in (AVERAGE, PACKAGE)]
    alerts(tmp_path, "", "watts > 800", more=rules)
    assert {e["verdict"] for e in report(tmp_path / "rules.yaml")["queries"]} == {"as_is"}


@pytest.mark.parametrize(
    ("beside", "verdicts"),
    [
        ('gpu_gfx_busy_instantaneous{card_model!~"102-D65209-0C"}', ["unrelated", "as_is"]),
        ('gpu_gfx_voltage{card_model!~"102-D65209-0C"}', ["blocker", "blocker"]),
        ("gpu_health", ["blocker", "as_is"]),
    ],
)
def test_a_panel_may_have_a_query_for_each_model(tmp_path, beside, verdicts):
    mi250x = {"expr": 'gpu_gfx_activity{card_model=~"102-D65209-0C"}'}
    panels = [{"targets": [mi250x, {"expr": beside}]}, {"targets": [mi250x]}]
    (path := tmp_path / "d.json").write_text(json.dumps(panels))
    assert [entry["verdict"] for entry in report(path)["queries"]] == [*verdicts, "blocker"]


def test_a_panels_alert_is_not_saved_by_a_query_that_it_may_not_use(tmp_path):
    targets = [{"refId": "A", "expr": EDGE}, {"refId": "B", "expr": JUNCTION}]
    alert = {"conditions": [{"query": {"params": ["A", "5m", "now"]}}]}
    panel = {"title": "Hot", "alert": alert, "targets": targets}
    (path := tmp_path / "d.json").write_text(json.dumps(panel))
    assert [entry["verdict"] for entry in report(path)["queries"]] == ["mechanical", "as_is"]


FALSE_ALARMS = [
    ("", f"{CLOCK} < 1400", "`< 1400` is true when idle: the value is about 132."),
    ("", f"count(avg_over_time({CLOCK}[5m]) * 1e6 < 1.4e9) > 0", "when idle"),
    ("", f"sum by (Hostname, gpu) ({CLOCK}) < 1400", "when idle"),
    ("", f"{CLOCK} < 1400 unless on (node) in_maintenance", "when idle"),
    ("", f"{CLOCK} * on (node) group_left kube_node_info < 1400", "when idle"),
    ("", "clock < 1400", "when idle"),
    ("", f"{AVERAGE} > 700", "at full load: the value is about 750."),
    ("", f"{POWER} / DCGM_FI_DEV_POWER_MGMT_LIMIT > 0.95", "at full load"),
    ("", "increase(DCGM_FI_DEV_POWER_VIOLATION[5m]) > 0", "at full load"),
    ("", f"{TEMP} > 80 or {XID} > 0", "at full load"),
    ("", f"{USED} > 100", "about 283"),
    ("radeon", "pcie_speed < pcie_max_speed", "when idle"),
    (CPX, "DCGM_FI_DEV_FB_FREE < 30000", "when idle"),
    (CPX, f"{CLOCK} < 1500 and on (instance, gpu) {UTIL} > 80", "with one partition busy"),
    ("", f"{CLOCK} < 1500 and {UTIL} > 80", None),
    ("", f"{CLOCK} < 1500 unless {UTIL} < 80", None),
    ("", f"{CLOCK} < 1500 and rate(DCGM_FI_DEV_THERMAL_VIOLATION[5m]) > 0", None),
    ("", f"{POWER} < 200 and {UTIL} < 5", None),
    ("", f"{UTIL} < 5", None),
    ("", "(min(gpu_health) or vector(0)) == 0", None),
    ("", f"({POWER} or on () vector(0)) < 50", None),
    ("", f"(min({CLOCK}) or vector(0)) < 1400", "when idle: the value is about 132."),
    ("", f"{USED} / DCGM_FI_DEV_FB_TOTAL > 0.9", None),
    ("mi250x", f"{TEMP} > 80", None),
]


@pytest.mark.parametrize(("gpus", "query", "words"), FALSE_ALARMS, ids=range(len(FALSE_ALARMS)))
def test_a_threshold_that_a_healthy_gpu_crosses(tmp_path, gpus, query, words):
    [entry] = alerts(tmp_path, gpus, query, more=[{"record": "clock", "expr": f"min({CLOCK})"}])
    assert entry["verdict"] != "blocker"
    assert words in " ".join(entry["false_alarms"]) if words else "false_alarms" not in entry


def test_a_panel_raises_no_alarm(tmp_path):
    [entry] = report(dashboard(tmp_path / "d.json", f"{CLOCK} < 1400"))["queries"]
    assert "healthy" not in entry["why"]


# Each with thresholds around its values. The two groups are of the two routes.
MEASURES = (
    {
        CLOCK: (100, 1400, 5000),
        POWER: (50, 300, 700),
        TEMP: (35, 80, 120),
        "DCGM_FI_DEV_PCIE_LINK_WIDTH": (8, 16),
        "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL": (0, 1),
        "rate(DCGM_FI_DEV_POWER_VIOLATION[15s])": (0, 2e9),
        UTIL: (5, 80, 100),
    },
    {
        **dict.fromkeys((EDGE, JUNCTION, "gpu_hbm_temperature"), (20, 50, 95)),
        **dict.fromkeys((AVERAGE, PACKAGE), (50, 300, 700)),
        'gpu_clock{clock_type="system"}': (100, 1400),
        "gpu_health": (0, 1),
        "gpu_gfx_busy_instantaneous": (5, 80),
    },
)
OF_USE = re.compile("UTIL|busy")


def random_alerts(chance):
    for _ in range(120):
        measures = chance.choice(MEASURES)
        names = chance.sample(list(measures), chance.choice((1, 1, 2)))
        form = chance.choice(("{}", "{}", "max by (instance) ({})"))
        series = [form.format(name) for name in names]
        conditions = (
            f"{each} {chance.choice(('<', '>', '>='))} {chance.choice(measures[name])}"
            for name, each in zip(names, series, strict=True)
        )
        yield " and ".join(conditions)


def input_series(states):
    """Each state's two scrapes, and then a step with none."""
    wanted = " ".join([*MEASURES[0], *MEASURES[1], *(name for name, _ in OTHER_SENSORS.values())])
    table = [metric for peer in PEERS for name, metric in peer.metrics.items() if name in wanted]
    steps, values = [each for pair in states.values() for each in (*pair, None)], {}
    for step, snapshot in enumerate(steps):
        for line in rendered(table, snapshot).splitlines() if snapshot else ():
            if not line.startswith("#"):
                series, value = line.rsplit(" ", 1)
                values.setdefault(series, ["stale"] * len(steps))[step] = f"{float(value):f}"
    return [{"series": series, "values": " ".join(each)} for series, each in values.items()]


def claims(entry, state):
    """What the verdict says that Prometheus finds on a healthy GPU: a query, and whether any."""
    query = entry.get("rewritten", entry["query"])
    is_reported = any(state in why for why in entry.get("false_alarms", ()))
    # Until a pod holds a GPU, its series pair up with those that never name one.
    pairs_for_now = "workload's labels" in entry["why"] and state == "when idle"
    if entry["verdict"] != "as_is" and not pairs_for_now:
        yield entry["query"], False
    if entry["verdict"] != "blocker":
        yield re.sub(r" [<>]=? [\d.]+", "", query), True
        if is_reported or not OF_USE.search(query):
            yield query, is_reported


@pytest.mark.parametrize("profile", PROFILES)
def test_prometheus_agrees_on_random_alerts(tmp_path, profile):
    states = recording.snapshots(profile)
    entries = alerts(tmp_path, profile, *random_alerts(random.Random(profile)))
    assert {entry["verdict"] for entry in entries} == {"as_is", "mechanical", "blocker"}
    assert any("false_alarms" in entry for entry in entries)
    checks = [
        {
            "expr": f"count({query}) * 0 + 1 or vector(0)",
            "eval_time": f"{(3 * index + 1) * recording.STEP_SECONDS}s",
            "exp_samples": [{"labels": "{}", "value": int(finds)}],
        }
        for index, state in enumerate(states)
        for entry in entries
        for query, finds in claims(entry, state)
    ]
    test = {
        "interval": f"{recording.STEP_SECONDS}s",
        "input_series": input_series(states),
        "promql_expr_test": checks,
    }
    write_yaml(tmp_path / "test.yaml", {"evaluation_interval": test["interval"], "tests": [test]})
    promtool("test", "rules", tmp_path / "test.yaml")
