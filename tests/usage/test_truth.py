"""A short form of `make bench-accounting`, and the recording rules over the same kind of life."""

import pytest

from benchmarks.accounting import HOUR, INTERVAL, Life, measure
from rocm_exporter.reports.query import UsageQuery
from rocm_exporter.store.usage_queries import read_usage
from tests.deploy.cluster import write_yaml
from tests.deploy.rules import RULE_FILES, promtool, replayed
from tests.support.scrape import Scrape

SAMPLES_TO_A_SCRAPE = 6
FAILING_SCRAPE = 19  # one in this many fails, as in a restart


@pytest.mark.timeout(600)
def test_usage_is_close_to_the_truth(new_root):
    errors = measure(new_root(), hours=3, reboot_hours=1)
    worst = {kind: max(found) for kind, found in errors.held_seconds.items()}
    assert worst.pop("Slurm job") <= 1
    assert {"pod", "container"} < worst.keys()  # and some that a reboot ended
    assert max(worst.values()) <= INTERVAL
    assert max(errors.busy_ratios + errors.energy_ratios) < 0.01
    assert 0 < errors.months_held_seconds <= INTERVAL
    assert max(errors.boards_busy_ratio, errors.boards_energy_ratio) < 0.01
    reported, true = errors.unknown_seconds
    assert reported == pytest.approx(true, rel=0.1)


@pytest.mark.timeout(600)
def test_the_rules_agree_with_usage(new_root, tmp_path):
    life, snapshots = Life(new_root(), hours=1.2, seed=0, reboot_hours=9), []
    life.run(snapshots.append)
    assert any(not t.work and t.end - t.start > 600 for t in life.tenants)  # it pays for idle power
    snapshots += [life.bench.sample() for _ in range(60)]  # the rules lag
    life.bench.close_store()
    checks = []
    for key, level in {"user": "slurm_user", "namespace": "namespace"}.items():
        [row, *_] = [r for r in read_usage(life.state, UsageQuery(by=key)).rows if r.key[0] != "("]
        assert row.held_gpu_hours > 0.1
        for name, expected in {
            "held_gpu_hours": row.held_gpu_hours,
            "busy_gpu_hours": row.busy_gpu_hours,
            "idle_gpu_hours": row.idle_gpu_hours,
            "energy_joules": row.energy_kwh * 1000 * HOUR,
        }.items():
            total = f'sum(sum_over_time({level}:amdgpu_{name}:increase1m{{{level}!=""}}[1d]))'
            checks.append(
                {
                    "expr": f"abs({total} / {expected} - 1) > 0.01 or absent({total})",
                    "eval_time": f"{len(snapshots) * INTERVAL}s",
                    "exp_samples": [],
                }
            )
    scrapes = [Scrape.of(each) for each in snapshots[::SAMPLES_TO_A_SCRAPE]]
    for step in range(FAILING_SCRAPE, len(scrapes), FAILING_SCRAPE):
        scrapes[step] = None
    test = {
        "interval": f"{SAMPLES_TO_A_SCRAPE * INTERVAL}s",
        "input_series": replayed(scrapes),
        "promql_expr_test": checks,
    }
    suite = {"rule_files": [str(RULE_FILES[0])], "tests": [test]}
    promtool("test", "rules", write_yaml(tmp_path / "replay.yaml", suite))
