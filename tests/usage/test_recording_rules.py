"""The recording rules count all that a counter has risen by, and count it once."""

import random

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


def assert_totals(folder, series, step, minute, expected):
    """`expected` has the sum of the samples for each selector."""
    checks = []
    for selector, value in expected.items():
        total = f"sum(sum_over_time({selector}[2h]))"
        wrong = f"abs({total} / {value} - 1) > 1e-6 or absent({total})"
        checks.append({"expr": wrong, "eval_time": f"{minute}m", "exp_samples": []})
    test = {"interval": f"{step}s", "input_series": series, "promql_expr_test": checks}
    suite = {"rule_files": [str(RULE_FILES[0])], "tests": [test]}
    promtool("test", "rules", write_yaml(folder / "replay.yaml", suite))


@pytest.mark.parametrize(("age", "is_new"), [(30, True), (150, True), (600, False)])
@pytest.mark.parametrize("failed_scrapes", [10, 11])  # the first scrape in each half of a minute
def test_only_a_new_nodes_past_is_billed(lockstep, tmp_path, age, is_new, failed_scrapes):
    bench = lockstep(boards(cards.MI300X, 1), rocm=None)
    process = pod_at_work(bench, "train")
    bench.run(age)
    scrapes = [bench.scrape(6) for _ in range(4)]
    bench.node.stop(process.pid)
    scrapes += [bench.scrape(6) for _ in range(4)]
    expected = {}
    for name, (counter, unit) in COUNTERS.items():
        first, last = scrapes[0].value(counter), scrapes[-1].value(counter)
        assert first > 0.1 * last
        expected[f"namespace:amdgpu_{name}:increase1m"] = (last if is_new else last - first) / unit
    series = replayed([None] * failed_scrapes + scrapes)
    # The idle power of the hold's last seconds is in no counter of the tenant's.
    own = [each for each in series if "unattributed" not in each["series"]]
    assert_totals(tmp_path, own, 30, 11, expected)


def random_counter(chance, step):
    """A tenant's scraped values, with gaps and maybe a restart from 0, and all that they show."""
    values, count, earlier = [], 0, 0

    def run(least, most):
        nonlocal count
        for _ in range(chance.randint(least, most) // step):
            count += chance.randint(step // 2, step)
            values.append(count)

    values += ["_"] * (chance.randint(300, 600) // step)
    run(420, 600)
    for _ in range(3):
        missed = chance.randint(1, 600 // step)
        values += ["stale", *["_"] * (missed - 1)]
        if not earlier and chance.random() < 0.3:
            earlier, count = count, 0
        else:
            count += missed * step // 2
        run(180, 300)
    return [*values, "stale"], earlier + count


@pytest.mark.parametrize("step", [15, 20, 45, 60])
def test_gaps_and_restarts_neither_lose_nor_add(tmp_path, step):
    chance, series, expected = random.Random(step), [], {}
    for number in range(12):
        gpu = f'job="rocm-exporter", instance="n", gpu="{number}"'
        tenant = f'namespace="t{number}"'
        values, total = random_counter(chance, step)
        series.append({"series": f"amdgpu_up{{{gpu}}}", "values": f"1x{4500 // step}"})
        for name, (counter, unit) in COUNTERS.items():
            written = " ".join(map(str, values))
            series.append({"series": f"amdgpu_{counter}{{{gpu}, {tenant}}}", "values": written})
            expected[f"namespace:amdgpu_{name}:increase1m{{{tenant}}}"] = total / unit
    assert_totals(tmp_path, series, step, 70, expected)
