"""What the report says, and what its page shows."""

import html
import math
import pickle

import pytest

from rocm_exporter.run import curves
from rocm_exporter.run.curve import MAX_POINTS, Curve
from rocm_exporter.run.faults import MAX_OCCASIONS
from rocm_exporter.simulator.cards import MI300X
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.nic_faults import NIC_FAULTS
from rocm_exporter.simulator.nics import CONNECTX7_ROCE
from rocm_exporter.simulator.profiles import boards
from tests.support.page import chromium, watched_page


def causes(run, **options):
    lines = run.report(**options).text.splitlines()
    return [line.partition(": ")[2] for line in lines if line.startswith(("Likeliest", "Also"))]


@pytest.fixture
def run(lockstep_run):
    """On two GPUs of three."""
    run = lockstep_run(boards(MI300X, 3), nic_card=CONNECTX7_ROCE)
    run.start(0), run.start(1), run.stranger(2)
    run.sample(4)
    return run


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("thermal_throttling", "Heat slowed a GPU."),
        ("page_fault", "The command's own GPU code faulted."),
        ("ecc_uncorrectable", "A GPU failed while the command ran."),
        ("lost", "A GPU failed while the command ran."),
    ],
)
def test_a_fault_is_named_only_on_its_own_gpus(run, fault, cause):
    with FAULTS[fault](run.node, run.gpus[2]):
        run.sample(4)
        assert causes(run) == []
        with FAULTS[fault](run.node, run.gpus[1]):
            run.sample(4)
            assert causes(run) == [cause]


def test_eviction_is_named(run):
    for _ in range(8):
        run.node.workloads[0].evicted_milliseconds += 2500
        run.sample()
    assert causes(run) == ["The driver kept the command off a GPU, by eviction."]


def test_a_port_that_goes_down_is_named(run):
    with NIC_FAULTS["nic_down"](run.node, run.node.nics[0]):
        run.sample(20)
    assert causes(run) == ["A NIC that serves the command's GPUs had a fault."]


def test_an_error_from_before_it_started_is_not_blamed(lockstep_run):
    run = lockstep_run(boards(MI300X, 1), kmsg="/dev/null")
    run.gpus[0].ecc["umc", "ue"] = 1
    run.start(0)
    run.sample(10)
    assert causes(run) == []
    assert "ecc_uncorrectable" in run.report().text


def test_it_says_how_the_command_ended_and_what_energy_it_took(run):
    own = sum(work.true_joules for work in run.node.workloads[:2])
    run.sample(36)
    joules = sum(work.true_joules for work in run.node.workloads[:2]) - own / 4  # from sample 1
    text = run.report(status=-9).text
    assert "(simulated): python train.py\n" in text
    assert "it was ended by signal 9 (Killed) after 3 min" in text
    assert f"Energy: {joules / 3600:.1f} Wh" in text


@pytest.mark.parametrize("samples_before", [0, 1])
def test_work_before_the_first_sample_is_said_to_be_left_out(lockstep_run, samples_before):
    run = lockstep_run(boards(MI300X, 1))
    run.sample(samples_before)
    work = run.start(0)
    run.sample(3)
    text = run.report().text
    assert ("The first 5 s may be left out" in text) == (samples_before == 0)
    if not samples_before:
        assert f"a mean of {work.true_joules / 15:.0f} W" in text


def test_it_speaks_of_no_bill_exporter_or_neighbour_that_it_lacks(lockstep_run):
    run = lockstep_run("mi300x-cpx")
    for partition in range(8):
        run.start(0, partition=partition)
    run.sample(4)
    with FAULTS["lost"](run.node, run.gpus[0]):
        run.sample(4)
    run.sample(4)
    text = run.report().text
    assert "A GPU failed" in text
    assert "\n~ marks" in text
    assert "\nLost or hung: " in text
    assert not [words for words in ("charged", "history", "others") if words in text]


def test_what_could_not_be_seen_is_a_gap_and_is_said(run):
    first, second = (gpu.address for gpu in run.gpus[:2])
    run.bench.hung[first] = "it hangs"
    run.sample(6)
    run.bench.hung.clear()
    run.sample(2)
    run.sample(6, read_processes=False)
    run.sample(2)
    run.node.stop(run.node.workloads[1].pid)
    run.sample(2)
    plots = run.record.curves.plots
    assert [len(plots[curves.HEAT][gpu, None].stretches()) for gpu in (first, second)] == [2, 1]
    assert [len(plots[curves.LOAD][gpu, None].stretches()) for gpu in (first, second)] == [3, 2]
    assert [p.low for p in plots[curves.LOAD][second, None].points] == [90] * 14 + [0] * 2
    assert plots[curves.HEAT][first, None].gaps(end=200) == [(20, 55), (110, 200)]
    assert "INCOMPLETE: for 30 s, listing the GPU processes failed" in run.report().text


def test_peaks_and_gaps_outlast_a_week_of_thinning():
    curve = Curve(longest_step=15)
    for at in range(0, 7 * 86400, 5):
        value = {1000: 990, 400_000: -7}.get(at, 100 + math.sin(at))
        curve.add(at, None if 200_000 < at < 200_030 else value)
        assert len(curve.points) <= MAX_POINTS
    high, low = max(curve.points, key=lambda p: p.high), min(curve.points, key=lambda p: p.low)
    assert (high.high, low.low) == (990, -7)
    assert high.first_at <= 1000 <= high.last_at
    assert low.first_at <= 400_000 <= low.last_at
    assert high.mean == pytest.approx(100, abs=5)
    assert len(curve.points) > MAX_POINTS / 2
    assert [part[0].first_at for part in curve.stretches()] == [0, pytest.approx(200_000, abs=2048)]


def test_a_record_stops_growing(lockstep_run, monkeypatch):
    monkeypatch.setattr("rocm_exporter.run.curve.MAX_POINTS", 8)
    run, sizes = lockstep_run(boards(MI300X, 1), interval=1800), []
    work = run.start(0)
    for _ in range(2):
        for _ in range(4 * MAX_OCCASIONS):
            with FAULTS["page_fault"](run.node, run.gpus[0]):
                run.sample()
        plots = {key: dict(own) for key, own in run.record.curves.plots.items()}
        sizes.append(len(pickle.dumps([plots, run.record._use, run.record._faults])))
    assert sizes[1] <= sizes[0] * 1.02
    assert run.rows()[0].busy_gpu_hours * 3600 == pytest.approx(work.true_busy_seconds, 0.01)


def test_the_page_in_a_browser(lockstep_run, tmp_path):
    run = lockstep_run("mi300x-cpx", nic_card=CONNECTX7_ROCE)
    for number in range(64):
        run.start(number // 8, partition=number % 8)
    run.sample(4)
    command_line = "sh -c '</title></code><script>alert(1)</script><img src=x> &amp; {body}'"
    report, requests = run.report(command_line=command_line), []
    (tmp_path / "report.html").write_text(report.page)
    with chromium() as browser, watched_page(browser) as page:
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert len(requests) == 1
        assert page.locator(".command").inner_text() == command_line
        assert page.locator("script, img").count() == 0
        assert report.text.splitlines()[3] in html.unescape(page.locator(".verdict").inner_text())
        units = page.locator(".unit").all_text_contents()
        assert units == ["%", "GiB", "W", "MHz", "°C", "Gbit/s", "Gbit/s"]
        assert page.locator(".shades").count() == 64

        lines = page.locator("figure").first.locator(".curve")
        strokes = "all => all.map(e => getComputedStyle(e.lastChild).stroke)"
        light = lines.evaluate_all(strokes)
        page.emulate_media(color_scheme="dark")
        assert len({*light, *lines.evaluate_all(strokes)}) == 16
        page.locator(".keys li").nth(2).hover()
        shown = lines.evaluate_all("all => all.map(e => getComputedStyle(e).opacity == 1)")
        assert shown == [number == 2 for number in range(8)]
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
