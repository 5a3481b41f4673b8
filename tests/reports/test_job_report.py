"""What a job's report says of idle GPUs, of what it lacks, and of other tenants."""

import msgspec
import pytest

from rocm_exporter.history.report import ListedEntry, ListedNic
from rocm_exporter.model import Container
from rocm_exporter.reports.faults_met import faults_met
from rocm_exporter.reports.query import JobFacts, UsageQuery
from rocm_exporter.simulator import cards
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.store.database import FILE_NAME, open_for_writing, transaction
from rocm_exporter.store.usage_queries import read_usage
from rocm_exporter.store.usage_writes import add_hours
from rocm_exporter.usage.conditions import CONDITIONS, MAXIMA, Conditions
from rocm_exporter.usage.hours import HOUR, HourlyUsage, UsageSums
from tests.reports.job_scenes import GIB, causes_of, explanation_of, report_of
from tests.support.stored_use import StoredNode, at, job

NOON = at("2026-06-01T12:00")


def words_of(explanation):
    return " ".join(f"{c.summary} {' '.join(c.evidence)} {c.advice}" for c in explanation.causes)


def test_a_gpu_that_keeps_memory_was_used(job_node):
    node = job_node(3)
    node.start(1.0, 0.01, None, vram_bytes=150 * GIB)
    node.run(20).bench.node.workloads[1].demand = lambda _: 0
    words = words_of(explanation_of(node.run(50)))
    assert "The job used 2 of its 3 GPUs." in words and "Ask for 2." in words
    assert (
        words.count("never used") == 1 and "150.0 GiB in its memory, and was busy for 0.3%" in words
    )


def test_an_array_is_not_told_to_ask_for_the_sum_of_its_tasks(job_node):
    node = job_node(4)
    for task in range(4):
        node.hooks.prolog(7 + task, [task], array_job_id=7, array_task_id=task)
        if task:
            node.work(task, job=7 + task)
    found = explanation_of(node.run(40))
    assert found.summary == "The array never used 1 of the 4 GPUs that it held."
    assert "Ask for" not in words_of(found)


def test_a_job_that_held_parts_of_gpus_is_given_no_number_to_ask_for(usage, tmp_path):
    node = StoredNode(tmp_path, "n1")
    for gpu, busy in enumerate((HOUR / 2, 0)):
        node.holds(job(7, NOON), NOON, 1, gpu, held=HOUR / 2, watched=HOUR / 2, busy=busy)
    assert "For the user to mend: Ask for fewer." in usage(node.option, "--job=7", form="table").out


def test_a_light_load_is_the_users_and_a_brief_slowdown_does_not_hide_it(job_node):
    node = job_node()
    node.start(0.1, 0.1)
    node.gpus[0].throttled = {"socket_thm": 0.1}
    found = explanation_of(node.run(40))
    assert [(c.kind, c.owner) for c in found.causes] == [("waiting", "user"), ("heat", "operator")]


def test_a_short_job_is_not_judged(job_node):
    node = job_node()
    node.start(0.1, 0.1)
    found = explanation_of(node.run(10))
    assert (found.verdict, found.summary) == (
        "unmeasured",
        "The job was too short to be measured well.",
    )


def test_it_says_what_an_older_node_and_an_older_row_lack(usage, answering, serving, tmp_path):
    figures = {"watched": HOUR, "busy": HOUR}
    new, old = (StoredNode(tmp_path, name).holds(job(7, NOON), NOON, 1, **figures) for name in "ab")

    def as_an_older_release(given):
        answer = msgspec.to_builtins(read_usage(old.folder, UsageQuery.from_parameters(given)))
        for row in answer["rows"]:
            del row["conditions"], row["model"]
        return answer

    urls = serving(new.folder), answering(as_an_older_release)
    said = usage(*urls, "--job=7", form="table").out
    assert "No cause was found, but not everything was measured." in said
    assert "Not measured: Throttling of a/0000:05:00.0." in said
    assert "the clock of b/0000:05:00.0: the exporter is older." in said
    [found] = usage(*urls, "--job=7").json["explanations"]
    assert (found["total"]["throttled_ratio"], found["total"]["evicted_ratio"]) == ({}, None)


def test_a_job_with_a_node_missing_is_not_called_sound(job_node, usage, serving, answering):
    node = job_node()
    node.start()
    urls = (
        serving(node.run(40).bench.node.root / node.bench.settings.state_dir),
        answering(lambda _: (500, b"")),
    )
    assert usage(*urls, "--job=7").json["explanations"][0]["verdict"] == "unmeasured"


def test_conditions_add_up_over_writes_hours_and_pages_and_stay_out_of_bills(
    usage, serving, tmp_path
):
    node = StoredNode(tmp_path, "n1")
    met = Conditions(**{name: 100 + index for index, name in enumerate(CONDITIONS)})
    database = open_for_writing(node.folder / FILE_NAME)
    for gpu, conditions in (
        ("a", Conditions()),
        ("a", met),
        ("a", Conditions()),
        ("a", met),
        ("b", Conditions()),
    ):
        hours = HourlyUsage()
        hours.add(job(7, NOON), gpu, NOON, NOON + 8 * HOUR, UsageSums(held=1), 0, conditions)
        hours.add(Container(id="other"), gpu, NOON, NOON + HOUR, UsageSums(held=1), 0, met)
        with transaction(database):
            add_hours(database, hours)
    database.close()
    url = serving(node.folder, page_rows=1)
    first, second = usage(url, "--job=7").json["rows"]
    assert first["conditions"] == {
        n: getattr(met, n) * (1 if n in MAXIMA else 2) for n in CONDITIONS
    }
    assert second["conditions"] == {}
    [half, _] = usage(url, "--job=7", "--since=2026-06-01T16:00").json["rows"]
    assert half["conditions"]["evicted_seconds"] == met.evicted_seconds
    assert not {*CONDITIONS, "conditions"} & usage(url, "--job=7", form="csv").csv[0].keys()
    assert usage(url).json["total"]["conditions"] is None


def test_a_job_learns_nothing_of_what_its_gpu_did_for_others(job_node):
    node = job_node(boards(cards.MI300X, 1, partitions=2))
    gpu, neighbour = node.gpus[0], node.work(0, job=8, partition=1, evicted_milliseconds=9000)
    node.evict(neighbour, 0.5)
    gpu.throttled, gpu.slow_xccs = {"socket_thm": 1.0}, {7: 900}
    node.run(20).bench.node.step(5)
    gpu.throttled = {}
    own = node.work(0, vram_bytes=48 * GIB)
    node.run(60)
    own.demand = lambda _: 0
    node.run(10)
    gpu.throttled = {"socket_thm": 1.0}
    with FAULTS["queue_hang"](node.bench.node, gpu):
        report = report_of(node.run(10))
    met = report.total.conditions
    assert (met.thermal_seconds, met.evicted_seconds) == (0, 0)
    total = report.explanations[0].total
    assert (total.slowest_xcc_hertz, total.memory_ratio) == pytest.approx((2.1e9, 0.5), rel=0.01)
    assert "queue_hang" not in {fault.name for fault in report.job.faults}


def test_a_neighbours_page_fault_is_not_the_jobs(job_node):
    node = job_node(1)
    node.work(0, 0.1, job=8)
    node.work(0, 0.8)
    with FAULTS["page_fault"](node.run(20).bench.node, node.gpus[0]):
        node.run(20)
    assert (report_of(node).job.faults, causes_of(explanation_of(node))) == ((), {})
    assert list(causes_of(explanation_of(node, job="8"))) == ["application_fault"]


def test_only_the_nics_of_its_own_gpus_count():
    def down(name, *gpus):
        nic = ListedNic(name=name, port=2, gpus=gpus)
        return ListedEntry(
            id=1, kind="finding", name="nic_down", boot="", start=5, message="", nic=nic
        )

    entries = down("near", "own", "other"), down("far", "other"), down("unpaired")
    faults = faults_met(JobFacts(start=0, end=10), ["own"], entries, None)
    assert [fault.place for fault in faults] == ["near:2", "unpaired:2"]
