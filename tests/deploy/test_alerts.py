"""The rules under promtool, on written series and on what the exporter makes of each fault."""

import re
from collections import defaultdict

import pytest
import yaml

from dashboards.generate import files
from dashboards.source.hints import CAP_SHARE, CLOCK_SHARE, POWER_SHARE, VERSIONS
from rocm_exporter.fleet.service.metrics import ServiceMetrics
from rocm_exporter.health.rules import BY_REASON
from rocm_exporter.metrics.catalogue import CATALOGUE
from rocm_exporter.simulator.cards import MI300X
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.tenants import slurm_job
from rocm_exporter.simulator.workloads import Workload, steady
from tests.deploy.cluster import write_yaml
from tests.deploy.rules import (
    DASHBOARDS,
    RULE_FILES,
    only_alerts,
    promtool,
    replayed,
    shipped_alerts,
    shipped_groups,
)
from tests.support.components import CHECKOUT
from tests.support.remembered import cordon, silence

EVER_FIRED = 'count by (alertname, gpu) (max_over_time(ALERTS{alertstate="firing"}[1h]))'


@pytest.mark.parametrize("name", list(files()))
def test_generated_files_match_their_source(name):
    assert (DASHBOARDS / name).read_text() == files()[name], "run `make dashboards`"


def test_the_recording_rules_pass_their_cases():
    assert "SUCCESS" in promtool("test", "rules", DASHBOARDS / "tests/recording.yaml")


@pytest.mark.timeout(600)
def test_the_alerts_pass_their_cases(tmp_path):
    cases, suites = defaultdict(list), []
    for case in yaml.safe_load((DASHBOARDS / "tests/alerts.yaml").read_text())["tests"]:
        cases[frozenset(check["alertname"] for check in case["alert_rule_test"])].append(case)
    for number, (alerts, tests) in enumerate(cases.items()):
        rules = only_alerts(tmp_path / f"rules-{number}.yaml", alerts)
        suites += [write_yaml(tmp_path / f"{number}.yaml", {"rule_files": [rules], "tests": tests})]
    assert promtool("test", "rules", *suites).count("SUCCESS") == len(suites)


def test_each_alert_is_shown_firing_and_quiet():
    tests = yaml.safe_load((DASHBOARDS / "tests/alerts.yaml").read_text())["tests"]
    shown = {(c["alertname"], bool(c["exp_alerts"])) for t in tests for c in t["alert_rule_test"]}
    assert shown == {(rule["alert"], fires) for rule in shipped_alerts() for fires in (True, False)}


def test_each_runbook_link_has_its_entry():
    reasons = BY_REASON.keys() - {"cordoned"}  # the runbook is made from these
    headings = re.findall(r"^### (\w+)$", (CHECKOUT / "docs/alerts.md").read_text(), re.MULTILINE)
    entries = {f"docs/runbook.md#{reason}" for reason in reasons - {"hive_reset"}}
    entries |= {f"docs/alerts.md#{heading.lower()}" for heading in headings}
    assert {rule["annotations"]["runbook_url"] for rule in shipped_alerts()} == entries


def test_rules_read_only_metrics_that_exist():
    rules = [rule for group in shipped_groups() for rule in group["rules"]]
    known = {metric.prometheus_name for metric in CATALOGUE} | {r.get("record") for r in rules}
    known |= set(re.findall(r"amdgpu_\w+", ServiceMetrics().response().body.decode()))
    used = {name for r in rules for name in re.findall(r"[\w:]*amdgpu_[\w:]+", r["expr"])}
    assert used - known == {"amdgpu_exporter_pushed_gpus"}  # which only a push has


def read_by_rules(series):
    """The others would only slow promtool down."""
    read = set(re.findall(r"amdgpu_\w+", "".join(file.read_text() for file in RULE_FILES)))
    return [each for each in series if each["series"].partition("{")[0] in {"up", *read}]


def assert_alerts_ever_fired(folder, scrapes, expected):
    """Replay scrapes, a minute apart. `expected` has pairs of an alert and its GPU, if one."""
    test = {
        "interval": "1m",
        "input_series": read_by_rules(replayed(scrapes)),
        "promql_expr_test": [
            {
                "expr": EVER_FIRED,
                "eval_time": f"{len(scrapes) - 1}m",
                "exp_samples": [
                    {
                        "labels": f'{{alertname="{name}",gpu="{gpu}"}}'
                        if gpu
                        else f'{{alertname="{name}"}}',
                        "value": 1,
                    }
                    for name, gpu in expected
                ],
            }
        ],
    }
    rules = only_alerts(folder / "rules.yaml", [rule["alert"] for rule in shipped_alerts()])
    suite = {"rule_files": [rules], "tests": [test]}
    promtool("test", "rules", write_yaml(folder / "replay.yaml", suite))


@pytest.fixture
def hive(lockstep):
    """Eight busy GPUs. A minute is one sample."""
    hive = lockstep("mi300x", interval=60, expect_gpus=8)
    for gpu in hive.node.gpus:
        hive.node.start(Workload(gpu=gpu, demand=steady(0.8), vram_bytes=1 << 30))
    hive.run(120)
    return hive


def minutes(hive, count):
    return [hive.scrape() for _ in range(count)]


@pytest.mark.parametrize(
    ("fault", "alert"),
    [
        ("lost", "AMDGPULost"),
        ("unbound", "AMDGPUUnbound"),
        ("ecc_uncorrectable", "AMDGPUEccUncorrectable"),
        ("reset_failed", "AMDGPUResetFailed"),
        ("temperature_critical", "AMDGPUTemperatureCritical"),
        ("firmware_frozen", "AMDGPUFirmwareFrozen"),
        ("clock_stuck", "AMDGPUClockStuck"),
        ("poison_consumed", "AMDGPUEccUncorrectable"),
        ("firmware_unresponsive", "AMDGPUFirmwareUnresponsive"),
        ("hardware_error", "AMDGPUHardwareError"),
        ("ring_timeout", "AMDGPURingTimeout"),
        ("page_fault", None),
    ],
)
def test_a_fault_raises_one_alert(hive, tmp_path, fault, alert):
    gpu = hive.node.gpus[3]
    with FAULTS[fault](hive.node, gpu):
        scrapes = minutes(hive, 17)
    assert_alerts_ever_fired(tmp_path, scrapes, [(alert, gpu.address)] if alert else [])


@pytest.mark.parametrize(
    ("cause", "alert"),
    [("ring_timeout", "AMDGPUReset"), ("ecc_uncorrectable", "AMDGPUEccUncorrectable")],
)
def test_a_fault_that_resets_eight_gpus_raises_one_alert(hive, tmp_path, cause, alert):
    gpu = hive.node.gpus[3]
    with FAULTS[cause](hive.node, gpu):
        with FAULTS["reset"](hive.node, gpu):
            scrapes = minutes(hive, 1)
        assert set(scrapes[0].by("gpu", "health_state", state="healthy").values()) == {0}
        scrapes += minutes(hive, 16)
    assert_alerts_ever_fired(tmp_path, scrapes, [(alert, gpu.address)])


@pytest.mark.parametrize("gpus", ["radeon", []], ids=["sleeping GPUs", "no GPU"])
def test_a_quiet_node_raises_none(lockstep, tmp_path, gpus):
    node = lockstep(gpus, rocm=None, interval=60)
    assert_alerts_ever_fired(tmp_path, minutes(node, 20), [])


@pytest.mark.timeout(600)
def test_a_healthy_mixed_fleet_is_silent(lockstep, tmp_path):
    """Each node runs one job on all of its GPUs, at loads from half to full."""
    series = []
    for number, profile in enumerate(("mi300x", "mi300x", "mi250x", "mi300a", "radeon")):
        node = lockstep(profile, rocm=None, interval=60)
        for index, gpu in enumerate(node.node.gpus):
            load, job = (1, 0.97, 0.85, 0.5)[index % 4], slurm_job(number // 2)
            node.node.start(Workload(gpu=gpu, cgroup=job, demand=steady(load)))
        series += read_by_rules(replayed(minutes(node, 80), f"node-{number}"))
    compared = " and on () ".join((CLOCK_SHARE, CAP_SHARE, POWER_SHARE, VERSIONS))
    checks = [EVER_FIRED.replace("1h", "2h"), f"absent({compared})"]
    tests = [{"expr": check, "eval_time": "79m", "exp_samples": []} for check in checks]
    test = {"interval": "1m", "input_series": series, "promql_expr_test": tests}
    suite = {"rule_files": list(map(str, RULE_FILES)), "tests": [test]}
    promtool("test", "rules", write_yaml(tmp_path / "fleet.yaml", suite))


def test_a_hive_that_never_comes_back_pages_once(hive, tmp_path):
    with FAULTS["reset"](hive.node, hive.gpu):
        scrapes = minutes(hive, 20)
    # Every GPU of the hive is stuck in the reset, so the one alert is the node's.
    assert_alerts_ever_fired(tmp_path, scrapes, [("AMDGPUResetFailed", None)])


def test_a_fatal_error_that_was_scraped_once_pages_after_its_host_has_died(hive, tmp_path):
    scrapes = minutes(hive, 1)
    with FAULTS["ecc_uncorrectable"](hive.node, hive.gpu):
        scrapes += [*minutes(hive, 1), *[None] * 4]
    assert_alerts_ever_fired(tmp_path, scrapes, [("AMDGPUEccUncorrectable", hive.gpu.address)])


def test_a_silenced_loss_and_a_cordon_raise_none(lockstep, new_root, tmp_path):
    folder = str(new_root() / "state")
    node = lockstep(boards(MI300X, 2), rocm=None, interval=60, expect_gpus=2, state_dir=folder)
    node.run(120)
    with FAULTS["lost"](node.node, node.gpu):
        node.sample()
        silence(node, node.gpu.address)
        cordon(node, node.node.gpus[1].address)
        scrapes = minutes(node, 17)
    assert set(scrapes[-1].by("gpu", "health_state", state="unhealthy").values()) == {1}
    assert_alerts_ever_fired(tmp_path, scrapes, [])
