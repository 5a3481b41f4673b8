"""What the recording rules make of a node that Prometheus has just begun to scrape."""

import pytest

from rocm_exporter.simulator import cards
from rocm_exporter.simulator.profiles import boards
from tests.deploy.cluster import write_yaml
from tests.deploy.rules import RULE_FILES, promtool, replayed
from tests.support.billed import HOUR, pod_at_work

COUNTERS = {
    "held_gpu_hours": ("container_held_seconds_total", HOUR),
    "busy_gpu_hours": ("container_busy_seconds_total", HOUR),
    "energy_joules": ("container_energy_joules_total", 1),
}


@pytest.mark.parametrize(("age", "is_new"), [(30, True), (150, True), (600, False)])
@pytest.mark.parametrize("failed_scrapes", [10, 11])  # the first scrape in each half of a minute
def test_only_a_new_nodes_past_is_billed(lockstep, tmp_path, age, is_new, failed_scrapes):
    bench = lockstep(boards(cards.MI300X, 1), rocm=None)
    process = pod_at_work(bench, "train")
    bench.run(age)
    scrapes = [bench.scrape(6) for _ in range(4)]
    bench.node.stop(process.pid)
    scrapes += [bench.scrape(6) for _ in range(4)]
    checks = []
    for name, (counter, unit) in COUNTERS.items():
        first, last = scrapes[0].value(counter), scrapes[-1].value(counter)
        assert first > 0.1 * last
        total = f"sum(sum_over_time(namespace:amdgpu_{name}:increase1m[1h]))"
        expected = (last if is_new else last - first) / unit
        wrong = f"abs({total} / {expected} - 1) > 1e-6 or absent({total})"
        checks.append({"expr": wrong, "eval_time": "11m", "exp_samples": []})
    series = replayed([None] * failed_scrapes + scrapes)
    test = {"interval": "30s", "input_series": series, "promql_expr_test": checks}
    suite = {"rule_files": [str(RULE_FILES[0])], "tests": [test]}
    promtool("test", "rules", write_yaml(tmp_path / "replay.yaml", suite))
