"""A job is known by its cluster, number and start."""

from rocm_exporter.simulator import cards
from rocm_exporter.simulator.profiles import boards
from tests.support.holders import Hooks
from tests.support.stored_use import StoredNode, at, job

NOON, DAY = at("2025-11-10T12:00"), 86400


def summary(printed, *columns):
    return [
        (round(float(row["held_gpu_hours"]), 4), *(row[name] for name in columns))
        for row in printed.csv
        if float(row["held_gpu_hours"])
    ]


def test_a_number_that_comes_again_is_another_job(usage, lockstep, tmp_path):
    bench = lockstep(boards(cards.MI300X, 1), rocm=None, state_dir=str(tmp_path))
    hooks = Hooks(bench)
    for user, account, seconds in (("zoe", "art", 360), ("bob", "physics", 180)):
        bench.run(10)
        hooks.prolog(7, [0], job_user=user, job_account=account)
        bench.run(seconds, step=60)
        hooks.epilog(7)
        bench.run(10)
        bench.reboot(off_seconds=20 * DAY)
    bench.close_store()
    store = f"--state-dir={tmp_path}"
    expected = [(0.1, "zoe", "art"), (0.05, "bob", "physics")]
    for asked in ("--by=job", "--job=7"):
        assert summary(usage(store, asked, form="csv"), "user", "account") == expected
    first, second = usage(store, "--job=7", form="table").out.split("\nJob 7 ")
    assert "user zoe, account art" in first and "0.1000" in first and "bob" not in first
    assert "user bob, account physics" in second and "0.0500" in second
    found = usage(store, "--job=7").json
    assert found["job"] is None and [each["user"] for each in found["jobs"]] == ["zoe", "bob"]


def test_a_job_on_many_nodes_is_one_row_and_each_run_has_its_own(usage, serving, tmp_path):
    n1, n2, n3 = nodes = [StoredNode(tmp_path, name) for name in ("n1", "n2", "n3")]
    n1.holds(job(7, NOON), NOON, 3)
    n2.holds(job(7, NOON + 3600), NOON + 3600, 2)  # its prolog came with its first step
    n2.holds(job(7, None, "", "", ""), NOON + 3600, 0.5, gpu=1)  # seen before its record
    n3.holds(job(7, NOON, cluster="other"), NOON, 1)
    again = NOON + 3 * 3600 + 120
    n1.holds(job(7, again), again, 0.25)
    urls = [serving(node.folder, page_rows=1) for node in nodes]
    assert summary(usage(*urls, "--by=job", form="csv"), "user", "cluster", "start", "nodes") == [
        (5.5, "ada", "lab", "2025-11-10T12:00:00+00:00", "n1,n2"),
        (1, "ada", "other", "2025-11-10T12:00:00+00:00", "n3"),
        (0.25, "ada", "lab", "2025-11-10T15:02:00+00:00", "n1"),
    ]
    assert "7 ada physics lab 2025-11-10T12:00:00+00:00 n1,n2 5.500" in " ".join(
        usage(*urls, "--by=job", form="table").out.split()
    )
    requeued = usage(*urls[:2], "--job=7").json
    assert requeued["total"]["held_gpu_hours"] == 5.75 and len(requeued["jobs"]) == 2
    assert (requeued["job"]["user"], requeued["job"]["end"]) == ("ada", again + 900)


def test_an_array_is_one_report_and_a_row_for_each_task(usage, tmp_path):
    node = StoredNode(tmp_path, "n1")
    for number, start in ((6, NOON), (5, NOON + DAY)):
        node.holds(job(number, start, slurm_array_job_id="5"), start, 1)
    node.holds(job(5, NOON + 20 * DAY, "bob"), NOON + 20 * DAY, 0.5)
    assert summary(usage(node.option, "--job=5", form="csv"), "user") == [(2, "ada"), (0.5, "bob")]
    by_task = usage(node.option, "--job=5", "--by=job", form="csv")
    assert summary(by_task, "job") == [(1, "5"), (1, "6"), (0.5, "5")]
