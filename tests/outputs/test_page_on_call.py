"""What someone on call reads and copies from the page. The node's clock is the test's."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from rocm_exporter import Snapshot
from rocm_exporter.health.rules import BY_REASON
from rocm_exporter.pipeline.freshness import aged
from rocm_exporter.simulator import cards
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import PROFILES, boards
from rocm_exporter.simulator.tenants import pod, slurm_job
from rocm_exporter.simulator.workloads import Workload, steady
from rocm_exporter.views.figures import date
from tests.support.holders import Hooks
from tests.support.lockstep import Lockstep
from tests.support.page import card_of, overflowing, proxy, selected, served
from tests.support.remembered import ack, cordon, inflict, silence


@pytest.fixture(autouse=True)
def look_up_in_a_thread(monkeypatch):
    """It runs an event loop, and Playwright already has one in this thread."""
    look_up = Lockstep.look_up
    with ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(Lockstep, "look_up", lambda bench: pool.submit(look_up, bench).result())
        yield


@pytest.fixture
def show(page):
    with ExitStack() as stack:
        yield lambda bench, **tenant: page.goto(stack.enter_context(served(bench, **tenant)))


@pytest.fixture
def bench(lockstep, new_root):
    bench = lockstep(boards(cards.MI300X, 2), rocm=None, state_dir=str(new_root() / "state"))
    bench.sample()
    return bench


def start(bench, pod_name, load=0.05, gpu=None, **more):
    cgroup = pod(bench.node, "lab", pod_name, "main")
    bench.look_up()
    return bench.node.start(
        Workload(gpu=gpu or bench.gpu, cgroup=cgroup, demand=steady(load), **more)
    )


def log_page_fault(bench, pid):
    bench.node.log(bench.gpu, "[gfxhub0] no-retry page fault (src_id:0 ring:24 vmid:3 pasid:1)")
    bench.node.log(bench.gpu, bench.node.kernel.process.format("python", pid))


def test_an_open_row_its_selection_and_the_focus_stay_with_their_pod(page, show, bench):
    work = start(bench, "mine", 0)
    bench.sample()
    show(bench)
    mine = page.locator(".tenant", has_text="lab/mine/main")
    mine.locator("summary").press("Enter")
    mine.locator(".pid").click()
    mine.locator("summary").focus()
    assert selected(page) == str(work.pid)

    for number in range(9):  # they are busier, and push it past the fold
        start(bench, f"earlier-{number}")
    bench.sample()
    expect(page.locator(".tenant")).to_have_count(10)
    expect(page.locator(".tenant[open] .name")).to_have_text(["lab/mine/main"])
    expect(mine.locator("summary")).to_be_focused()
    expect(page.locator(".tenant:visible")).to_have_count(9)
    assert selected(page) == str(work.pid)

    bench.node.stop(work.pid)
    start(bench, "mine-too")
    bench.sample()
    expect(mine).to_have_count(0)
    expect(page.locator(".tenant[open]")).to_have_count(0)
    assert selected(page) == ""


def test_rows_are_open_and_focused_again_after_a_gap_and_a_restart(page, show, bench):
    start(bench, "closed")
    start(bench, "open")
    bench.sample()
    show(bench)
    summary = page.locator(".tenant summary", has_text="lab/open/main")
    summary.press("Enter")
    stale, empty = aged(bench.snapshot, 60), replace(bench.snapshot, gpus=())
    for gap, methods in ((stale, ["last user"] * 2), (empty, [])):
        bench.snapshot = gap
        expect(page.locator(".tenant .method")).to_have_text(methods)
        bench.restart_exporter()
        bench.sample()
        expect(page.locator(".tenant[open] .name")).to_have_text(["lab/open/main"])
        expect(summary).to_be_focused()


def test_the_last_view_stays_until_a_restarted_exporter_has_read_the_node(page, show, bench):
    work = start(bench, "mine", gpu=bench.node.gpus[1])
    before = bench.sample()
    page.set_viewport_size({"width": 320, "height": 400})
    show(bench)
    page.locator(".tenant summary").click()
    page.locator(".pid").click()
    place = page.locator(".pid").bounding_box()["y"]
    warning = page.locator("#unreachable")

    def assert_steady():
        assert selected(page) == str(work.pid)
        assert page.locator(".pid").bounding_box()["y"] == pytest.approx(place, abs=2)

    state = replace(before.exporter, start_time=before.time)
    partly_read = replace(before, node_read=False, gpus=before.gpus[:1], exporter=state)
    for early in (Snapshot(interval_seconds=5), partly_read):
        bench.snapshot = early
        expect(warning).to_have_text(
            f"The exporter is starting. What is shown is from {date(before.time)}."
        )
        assert_steady()
        bench.snapshot = before
        expect(warning).to_be_hidden()
        assert_steady()

    bench.snapshot = replace(partly_read, time=before.time + 60)  # it may never get further
    expect(page.locator(".card")).to_have_count(1)


def test_the_busiest_containers_are_in_view_and_like_ones_do_not_swap(page, show, bench):
    for number in range(13):
        start(bench, f"pod-{number:02}", 0.02)
    start(bench, "the-busiest", 0.5)
    bench.run(10)
    show(bench)
    names = page.locator(".tenant:visible .name")
    expect(names).to_have_count(8)
    expect(names.last).to_have_text("lab/the-busiest/main")

    shown = names.all_inner_texts()
    hidden = page.locator(".tenant").last.locator(".pid").text_content()
    [container] = (p.container_id for p in bench.snapshot.processes if str(p.pid) == hidden)
    bench.snapshot = with_loads(bench.snapshot, 0.05, {container: 0.06})
    expect(page.locator(".tenant summary").get_by_text("~6%")).to_have_count(1)
    assert names.all_inner_texts() == shown
    bench.snapshot = with_loads(bench.snapshot, 0.05, {container: 0.2})
    expect(page.locator(".tenant summary").get_by_text("~20%")).to_be_visible()


def test_an_idle_container_that_fills_the_memory_is_in_view(page, show, bench):
    for number in range(9):
        start(bench, f"pod-{number}")
    start(bench, "the-largest", 0, vram_bytes=100 << 30)
    bench.run(10)
    show(bench)
    expect(page.locator(".tenant:visible .name").last).to_have_text("lab/the-largest/main")


def with_loads(snapshot, usual, by_container):
    containers = (
        replace(c, usage=(replace(c.usage[0], utilization_ratio=by_container.get(c.id, usual)),))
        for c in snapshot.containers
    )
    return replace(snapshot, containers=tuple(containers))


def test_no_badges_squeeze_a_cards_title(page, show, bench):
    inflict(bench, "lost")
    bench.run(10)
    silence(bench)
    bench.sample()
    show(bench)
    header = card_of(page, bench.gpu).locator("header")
    expect(header.locator(".badge")).to_have_text(["no data", "unhealthy", "acknowledged"])
    for width in (320, 1440):
        page.set_viewport_size({"width": width, "height": 800})
        assert (
            len({title.bounding_box()["height"] for title in page.locator(".card h2").all()}) == 1
        )
        assert overflowing(page) == []


def test_an_idle_holder_leads_to_its_card_and_its_pid(page, show, bench):
    gpu = bench.node.gpus[1]
    works = [start(bench, "notebook", 0, gpu) for _ in range(6)]
    bench.run(70, 10)
    page.set_viewport_size({"width": 320, "height": 400})
    show(bench)
    row = page.locator(".idle li")
    expect(row.locator(".holder").last).to_have_text("and 2 more")
    row.locator(".pid").first.click()
    assert selected(page) == str(works[0].pid)
    row.get_by_role("link", name="GPU 1").click()
    expect(page.locator(":target")).to_have_attribute("data-key", gpu.address)
    expect(page.locator(":target h2")).to_be_in_viewport()


def test_a_sidecar_says_whose_view_it_is_and_what_to_check(page, show, bench):
    start(bench, "mine")
    bench.sample()
    show(bench, namespace="lab", pod="mine")
    expect(page.locator(".whose")).to_have_text("Only namespace lab, pod mine")
    expect(page).to_have_title(re.compile("^namespace lab, pod mine · "))
    show(bench, namespace="`lba`<b>")
    expect(page.locator(".whose")).to_have_text("Only namespace `lba`<b>")
    expect(page.locator(".notice.empty")).to_contain_text("If it should, check --namespace.")


def test_a_sidecar_has_the_history_of_its_gpu_that_is_lost_and_acknowledged(page, show, bench):
    start(bench, "mine")
    bench.sample()
    show(bench, namespace="lab")
    expect(page.locator(".card")).to_have_count(1)
    inflict(bench, "lost")
    ack(bench, note="for a neighbour")
    bench.sample()
    expect(page.locator(".card")).to_have_count(0)
    page.locator(".set-aside").get_by_role("link", name="History").click()
    expect(page.locator("pre")).to_contain_text("unhealthy: lost")
    expect(page.locator("pre")).not_to_contain_text("neighbour")


@pytest.mark.parametrize("path", ["/nodes/7", "/nodes/7/"])
def test_it_works_under_a_proxys_path(page, bench, path):
    with served(bench) as url, proxy(url, "/nodes/7") as outside:
        page.goto(f"{outside}{path}?from=alert")
        expect(page.locator(".card")).to_have_count(2)
        expect(page.locator(".cards")).to_have_css("display", "grid")
        card_of(page, bench.gpu).get_by_role("link", name="History").click()
        page.get_by_role("link", name="Back to the page").click()
        expect(page.locator(".card")).to_have_count(2)


def test_a_selection_stays_with_a_finding_that_changes_its_place(page, show, bench):
    first, second = bench.node.gpus
    inflict(bench, "queue_hang", first)
    inflict(bench, "queue_hang", second)
    inflict(bench, "bad_page_limit", second)
    show(bench)
    subject = page.locator(".finding.degraded").get_by_text(f"GPU 1 ({second.address})")
    subject.select_text()
    inflict(bench, "bad_page_limit", first)
    expect(page.locator(".finding")).to_have_count(4)
    assert selected(page) == f"GPU 1 ({second.address})"

    # The findings that stay change places too.
    bench.snapshot = replace(bench.snapshot, gpus=bench.snapshot.gpus[::-1])
    expect(page.locator(".finding").first).to_contain_text("GPU 1")
    assert selected(page) == f"GPU 1 ({second.address})"


def test_every_event_can_be_reached_and_keeps_its_selection(page, show, bench):
    log_page_fault(bench, 7000)
    logged_at = bench.sample().events[0].time
    show(bench)
    expect(page.locator(".event time")).to_contain_text(date(logged_at))
    expect(page.locator(".event .culprit")).to_have_text("PID 7000 python")
    page.locator(".event .pid").click()
    for pid in (7000, *range(7001, 7013)):  # the first makes a storm of it
        log_page_fault(bench, pid)
    bench.sample()
    expect(page.locator(".event")).to_have_count(13)
    expect(page.locator(".event").last).to_contain_text("page_fault (2 times)")
    expect(page.locator(".event:visible")).to_have_count(11)
    assert selected(page) == "7000"
    page.get_by_text("3 more").press("Enter")
    expect(page.locator(".event:visible")).to_have_count(13)


def test_a_reset_says_whether_it_has_ended(page, show, bench):
    show(bench)
    with FAULTS["reset"](bench.node, bench.gpu):
        bench.run(10)
        expect(page.locator(".outcome")).to_have_text(["The GPU has not answered since."] * 2)
    bench.run(10)
    ended = "It has ended: the GPU has answered since."
    expect(page.locator(".outcome")).to_have_text([ended] * 2)  # the finding's and the event's
    bench.run(120)
    with FAULTS["reset_failed"](bench.node, bench.gpu):
        bench.sample()
        expect(page.locator(".event .outcome")).to_have_text(["It failed.", ended])


def test_a_lost_gpu_shows_who_was_last_on_it(page, show, bench):
    work = start(bench, "train-0", name="torchrun")
    seen_at = bench.sample().time
    with FAULTS["lost"](bench.node, bench.gpu), FAULTS["lost"](bench.node, bench.node.gpus[1]):
        bench.run(30)
    show(bench)
    row = card_of(page, bench.gpu).locator(".tenant")
    expect(row.locator("summary")).to_have_text("lab/train-0/mainlast userseen 30 s ago")
    expect(row.locator(".process")).to_have_text(f"PID {work.pid} torchrun")
    expect(row.locator("time")).to_contain_text(date(seen_at))
    expect(card_of(page, bench.node.gpus[1])).to_contain_text("Who was last on it is not known")


def test_the_heading_and_the_title_count_a_missing_gpu(page, show, lockstep):
    bench = lockstep(boards(cards.MI300X, 2), rocm=None, expect_gpus=3)
    bench.sample()
    show(bench)
    expect(page.locator(".states .badge")).to_have_text(["1 node finding", "2 healthy"])
    expect(page.locator(".states .unhealthy")).to_have_text("1 node finding")
    expect(page).to_have_title(re.compile("^1 node finding · "))
    expect(page.locator(".history")).to_have_count(0)  # there is no store


def test_estimates_and_what_a_figure_is_of_are_marked(page, show, lockstep):
    first_die, second_die = PROFILES["mi250x"]()[:2]
    divided = PROFILES["mi300x-cpx"]()[4]
    whole = boards(cards.MI300X, 8)[6]
    bench = lockstep([first_die, second_die, divided, whole], rocm=None)
    start(bench, "idle", 0, first_die)
    start(bench, "busy", 0.98, second_die)
    start(bench, "slice", 0.82, divided, partition=3)
    start(bench, "a", 0.5, whole)
    start(bench, "b", 0, whole)
    bench.run(30)
    show(bench)
    for gpu, name, load, power in (
        (first_die, "idle", "0%", "~0 W"),
        (second_die, "busy", "98%", r"~\d+ W"),
        (divided, "slice", "82% of P3", r"~\d+ W"),
        (whole, "b", "~0%", "~0 W"),
    ):
        row = card_of(page, gpu).locator(".tenant", has_text=f"lab/{name}/")
        texts = [load, re.compile("iB$"), re.compile(f"^{power}$")]
        expect(row.locator(".number")).to_have_text(texts * 2)  # the container's and its process's
    expect(page.locator(".power .label")).to_have_text(["Power of both dies", *["Power"] * 3])


def test_on_a_phone_rows_explain_themselves_and_replicas_differ(page, show, bench):
    names = [f"embedding-server-of-the-search-team-5c7b8d9f4-{number:05}" for number in range(10)]
    for name in names:
        start(bench, name)
    bench.run(10)
    page.set_viewport_size({"width": 320, "height": 800})
    show(bench)
    page.get_by_text("2 more").click()
    row = page.locator(".tenant").first
    arrow = "name => ['content', 'rotate'].map(key => getComputedStyle(name, '::after')[key])"
    closed = row.locator(".name").evaluate(arrow)
    row.locator("summary").click()
    assert closed[0] != "none" and row.locator(".name").evaluate(arrow) != closed
    expect(row.locator(".command")).to_have_text(re.compile(r"^PID \d+ "))
    expect(row.locator(".method")).to_have_text("occupancy")
    expect(row.get_by_text("how many compute units each container occupies")).to_be_visible()
    assert overflowing(page) == []


def test_no_two_containers_on_a_card_share_a_colour(page, show, bench):
    def colours(gpu):
        swatches = card_of(page, gpu).locator(".swatch rect")
        return swatches.evaluate_all("all => all.map(each => getComputedStyle(each).fill)")

    first, second = bench.node.gpus
    for number in range(8):
        start(bench, f"old-{number}", 0, first)
    start(bench, "wanderer", gpu=second)
    bench.sample()
    show(bench)
    expect(page.locator(".tenant")).to_have_count(9)
    before = colours(first)
    start(bench, "wanderer", 0, first)
    start(bench, "young", 0, first)
    bench.sample()
    expect(page.locator(".tenant")).to_have_count(11)
    assert len(set(colours(first))) == 10
    assert colours(first)[:8] == before
    assert colours(second) == [colours(first)[8]]


def test_a_finding_leads_to_the_runbook_and_the_history_and_can_be_acknowledged(page, show, bench):
    inflict(bench, "bad_page_limit")
    page.set_viewport_size({"width": 320, "height": 600})
    show(bench)
    expect(card_of(page, bench.gpu).locator(".serial")).to_have_text(bench.gpu.serial)
    expect(page.locator(".finding time")).to_contain_text(" UTC")
    page.get_by_role("link", name="Runbook for bad_page_limit").press("Enter")
    expect(page.locator(":target")).to_contain_text("limit of bad memory pages")
    expect(page.locator(":target")).to_be_in_viewport()
    expect(page.locator("section h2")).to_have_text(list(BY_REASON))
    assert overflowing(page) == []

    ack(bench, note="<img src=x> ticket 41")
    bench.sample()
    page.get_by_role("link", name="Back to the page").click()
    expect(page.locator(".states .badge")).to_have_text(["2 healthy", "1 acknowledged"])
    expect(page.locator(".card a.acknowledged")).to_have_count(1)
    card_of(page, bench.gpu).get_by_role("link", name="acknowledged").click()
    expect(page.locator(":target")).to_contain_text("Acknowledged findings")
    expect(page.locator(".finding")).to_contain_text(
        re.compile("bad_page_limit.*acknowledged by operator at .*: <img src=x> ticket 41")
    )
    card_of(page, bench.gpu).get_by_role("link", name="History").click()
    expect(page.locator("pre")).to_contain_text(re.compile(r" UTC\] .*Saved bad pages"))
    for words in (f"Serial: {bench.gpu.serial}", "unhealthy: bad_page_limit", "<img src=x> ticket"):
        expect(page.locator("pre")).to_contain_text(words)
    assert overflowing(page) == []


def test_a_cordon_and_a_silenced_finding_keep_their_place_and_say_what_to_do(page, show, bench):
    cordon(bench, "1", note="<img src=x> slow in job 7")
    inflict(bench, "bad_page_limit")
    silence(bench)
    bench.sample()
    show(bench)
    expect(page.locator(".states .badge")).to_have_text(["2 unhealthy", "1 acknowledged"])
    silenced, cordoned = page.locator(".finding.unhealthy").all()
    expect(silenced).to_contain_text(re.compile("bad_page_limit.*acknowledged.*Action: replace"))
    expect(cordoned).to_contain_text(
        re.compile("Cordoned by operator at .*: <img src=x> slow in job 7.*cordon 0000:.* --undo")
    )


def test_a_job_is_listed_while_it_holds_an_idle_gpu_and_after_its_end(page, show, bench):
    hooks = Hooks(bench)
    hooks.prolog(7, bench.node.gpus)
    work = bench.node.start(Workload(gpu=bench.gpu, cgroup=slurm_job(7), demand=steady(0.9)))
    bench.run(130)
    show(bench)
    expect(page.locator(".tenant .name")).to_have_text(["Slurm job 7"] * 2)
    expect(page.locator(".idle li")).to_have_text(
        ["Slurm job 7 of adaGPU 1held for at least 2 min; no process on it"]
    )
    expect(page.locator(".states")).to_contain_text("1 held and idle")
    bench.node.stop(work.pid)
    hooks.epilog(7)
    ended = date(bench.wall)
    bench.run(10)
    expect(page.locator(".ended li")).to_have_text(
        [f"Slurm job 7 of adaGPU 0, GPU 1held for at least 2 min, until {ended} (10 s ago)"]
    )
    expect(page.locator(".idle")).to_have_count(0)


def test_a_partitions_row_stays_open_when_its_board_is_lost(page, show, lockstep):
    bench = lockstep(PROFILES["mi300x-cpx"]()[:1], rocm=None)
    _, second = start(bench, "train", partition=2), start(bench, "train", partition=5)
    for _ in range(16):
        start(bench, "train", partition=7)
    bench.run(10)
    show(bench)
    page.locator("summary", has_text="P5").click()
    page.get_by_text(str(second.pid), exact=True).click()
    with FAULTS["lost"](bench.node, bench.gpu):
        bench.sample()
        expect(page.locator("summary .seen")).to_have_count(3)
    expect(page.locator("[open] .name")).to_have_text("P5 lab/train/main")
    expect(page.locator("[open] .pid")).to_have_text([str(second.pid)])
    expect(page.locator("[open] .more")).to_have_text("It had 2 more on this GPU.")
    assert selected(page) == str(second.pid)
