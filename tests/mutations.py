"""`make test-mutations`: makes one wrong change at a time, and fails unless a test notices each.

Every number of the supervision policy is doubled, then halved. Other changes are listed here.
Arguments keep only the changes to files whose paths start with one of them.
"""

import ast
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.components import CHECKOUT

PACKAGE = CHECKOUT / "exporter/rocm_exporter"
POLICY = ("backoff", "calls", "pool", "timeouts", "states")  # the modules that have its numbers
POLICY_TESTS = "tests/supervision/test_policy.py"
COUNTER_TESTS = "tests/pipeline/test_counters.py"
FIELD_TESTS = "tests/hardware/test_drivers.py"
HEALTH_TESTS = "tests/health/test_verdicts.py"
BILL_TESTS = "tests/usage/test_rules.py"
MONTH_TESTS = "tests/usage/test_random_months.py"
RECURRING_TESTS = "tests/history/test_recurring.py"
ALL_CAUSES = '("thermal", "memory_thermal", "vr_thermal", "prochot")'
TABLE = "hardware/table/figures.py"
# Each row: the file, its text, the wrong text, and the tests that must notice.
LISTED = [
    ("pipeline/meters.py", "ENERGY_AGREEMENT = 1.25", "ENERGY_AGREEMENT = 1.5", COUNTER_TESTS),
    ("pipeline/meters.py", "ENERGY_AGREEMENT = 1.25", "ENERGY_AGREEMENT = 1.1", COUNTER_TESTS),
    ("usage/attribute.py", "return gap_began_at is None or", "return True or", COUNTER_TESTS),
    ("usage/timeline.py", "max(0.0, 1 - taken) / others", "1.0", BILL_TESTS),
    ("usage/timeline.py", "if is_seen and left", "if left", MONTH_TESTS),
    ("usage/timeline.py", "claim.shard / max(1.0, taken)", "claim.shard", MONTH_TESTS),
    ("usage/timeline.py", "if claim.is_confirmed:", "if True:", BILL_TESTS),
    ("usage/holds.py", "round(widths[identity], 6)", "0.0", MONTH_TESTS),
    ("usage/hours.py", "elif span.is_available:", "elif True:", MONTH_TESTS),
    ("usage/holds.py", "now - self._answered_at[name] < UNANSWERED_SECONDS", "True", BILL_TESTS),
    ("usage/claimants.py", "use.memory_bytes >= LEAST_USER_BYTES", "True", BILL_TESTS),
    ("usage/hours.py", " * delta.gpu_fraction", "", BILL_TESTS),
    ("usage/hours.py", "delta.method not in (EXCLUSIVE, None)", "False", BILL_TESTS),
    ("tenants/holders.py", 'identity = f"', 'return key_of(holder); f"', BILL_TESTS),
    ("tenants/holders.py", "{user}", "", "tests/usage/test_holders.py"),
    ("usage/attribute.py", "self._newcomers.get(", "{}.get(", BILL_TESTS),
    ("usage/attribute.py", "if not before.users:", "if False:", BILL_TESTS),
    ("usage/attribute.py", "if not before.users:", "if True:", BILL_TESTS),
    ("store/usage_rows.py", "max(peak_bytes, excluded.", "(excluded.", BILL_TESTS),
    ("store/writes.py", "if self.hours.rows:", "if False:", BILL_TESTS),
    ("history/blame.py", " and reset.line.at - at <= CAUSE_SECONDS", "", RECURRING_TESTS),
    ("supervision/backoff.py", ">= GOOD_SECONDS", ">= math.inf", POLICY_TESTS),
    ("supervision/calls.py", "del self._held[name, gpu]", "pass", POLICY_TESTS),
    (TABLE, "table.xgmi_read_data_acc", "table.xgmi_write_data_acc", FIELD_TESTS),
    (TABLE, "table.hbm_thm_residency_acc", "table.vr_thm_residency_acc", FIELD_TESTS),
    (TABLE, "table.pcie_nak_sent_count_acc", "table.pcie_nak_rcvd_count_acc", FIELD_TESTS),
    *(
        ("health/checks.py", ALL_CAUSES, ALL_CAUSES.replace(cause, '"none"'), HEALTH_TESTS)
        for cause in ('"thermal"', '"memory_thermal"', '"vr_thermal"', '"prochot"')
    ),
]


def changed_numbers(file):
    lines = (PACKAGE / file).read_text().splitlines(keepends=True)
    for node in ast.walk(ast.parse("".join(lines))):
        if isinstance(node, ast.Constant) and type(node.value) in (int, float) and node.value:
            row, line = node.lineno - 1, lines[node.lineno - 1]
            if "itertools.count" in line:  # the first worker's number
                continue
            half = node.value // 2 if isinstance(node.value, int) else node.value / 2
            for number in (node.value * 2, half):
                wrong = f"{line[: node.col_offset]}{number}{line[node.end_col_offset :]}"
                yield wrong.strip(), "".join([*lines[:row], wrong, *lines[row + 1 :]])


def mutations():
    for file in (f"supervision/{name}.py" for name in POLICY):
        yield from ((file, *change, POLICY_TESTS) for change in changed_numbers(file))
    for file, right, wrong, tests in LISTED:
        source = (PACKAGE / file).read_text()
        assert source.count(right) == 1, (file, right)
        yield file, wrong, source.replace(right, wrong), tests


def pass_with(copy, tests):
    env = os.environ | {"PYTHONPATH": str(copy.parent), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", tests]
    try:
        done = subprocess.run(command, env=env, capture_output=True, timeout=300, check=False)
    except subprocess.TimeoutExpired:
        return False
    return done.returncode == 0


def main(paths):
    survivors, chosen = 0, [each for each in mutations() if each[0].startswith(paths or "")]
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, PACKAGE.name)
        shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__"))
        for tests in {tests for *_, tests in chosen}:
            assert pass_with(copy, tests), f"{tests} fails with no change"
        for file, wrong, source, tests in chosen:
            (copy / file).write_text(source)
            survives = pass_with(copy, tests)
            shutil.copy(PACKAGE / file, copy / file)
            survivors += 1 if survives else 0
            print("SURVIVES" if survives else "noticed ", f"{file}: {wrong}", flush=True)
    sys.exit(f"{survivors} wrong changes went unnoticed" if survivors else 0)


if __name__ == "__main__":
    main(tuple(sys.argv[1:]))
