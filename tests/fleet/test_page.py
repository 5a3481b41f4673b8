"""The fleet's page in Chromium, on the demo's fleet behind the real service and its tokens."""

import contextlib
import csv
import io
import os
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from rocm_exporter.fleet.service.page import reports
from rocm_exporter.simulator import fleet_story as story
from tests.support.components import run
from tests.support.demo_fleet import HOSTILE, held_hours, story_with_a_hostile_team, tell
from tests.support.fleet import NODE_TOKEN, TOKEN, Fleet, folder_in_memory, on_sqlite_only
from tests.support.page import chromium, overflowing, proxy, watched_page

JANUARY = 1_798_761_600  # of 2027. The fleet's clock is at the 15th


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def told():
    with folder_in_memory() as folder, contextlib.closing(Fleet(f"{folder}/db", folder)) as fleet:
        fleet.story = story_with_a_hostile_team(fleet)
        tell(fleet, fleet.story)
        yield fleet


@pytest.fixture
def page(browser):
    """It answers the browser's own prompt with the readers' token."""
    with watched_page(browser, http_credentials={"username": "", "password": TOKEN}) as page:
        yield page


def cells(row):
    return [text.strip() for text in row.locator("td").all_inner_texts()]


def test_only_the_readers_token_opens_it_and_no_url_has_that(browser, page, told):
    with browser.new_page(http_credentials={"username": "", "password": NODE_TOKEN}) as other:
        assert other.goto(told.url).status == 401
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(told.url)
    expect(page.locator("#use table")).to_be_visible()
    assert [url for url in asked if TOKEN in url or not url.startswith(told.url)] == []
    paths = {url.removeprefix(told.url) for url in asked} | {"/page/use.csv", "/page/history"}
    assert {told.request(path, token=NODE_TOKEN)[0] for path in paths} == {401}


def test_it_shows_what_needs_attention_and_follows_the_worst_board(page, told):
    page.goto(told.url)
    expect(page.locator(".notice.simulated")).to_be_visible()
    reasons = page.locator("#attention .title b")
    expect(reasons).to_have_text(["recurring", "silent", "pcie_width"])
    expect(page.locator("#attention li").nth(1)).to_contain_text("2027-01-14 20:00:00 UTC")
    worst = page.locator("#boards tbody tr").first
    expect(worst).to_contain_text(story.FAILING_SERIAL)
    assert cells(worst)[1:3] == ["2", "2"]  # faults, and jobs hit
    worst.get_by_role("link").click()
    for node in ("sim-01", "sim-02"):
        expect(page.locator("pre")).to_contain_text(node)


def test_a_months_table_chart_and_csv_have_the_true_hours_and_say_what_they_lack(page, told):
    page.goto(told.url)
    use, slurm = page.locator("#use"), told.story[:2]
    for part in (use, page.locator("#boards")):
        expect(part.locator(".incomplete")).to_contain_text("cloud/sim-04: ")
    hours = held_hours(slurm, JANUARY, told.now, HOSTILE)
    assert cells(use.locator("tr", has_text=HOSTILE))[:2] == [HOSTILE, f"{hours:.3f}"]
    assert page.locator("main img").count() == 0
    third = held_hours(slurm, JANUARY + 2 * story.DAY, JANUARY + 3 * story.DAY, "speech")
    assert f"speech: {third:.1f}" in use.locator(".bars div").nth(2).get_attribute("title")
    with page.expect_download() as download:
        use.get_by_text("Download CSV").click()
    assert download.value.suggested_filename == "simulated-gpu-use-2027-01-incomplete.csv"
    rows = csv.DictReader(io.StringIO(Path(download.value.path()).read_text()))
    [row] = [row for row in rows if row["account"] == f"'{HOSTILE}"]
    assert (float(row["held_gpu_hours"]), row["complete"]) == (pytest.approx(hours), "false")

    use.get_by_role("combobox", name="By").select_option("label:team")
    use.get_by_label("Month").select_option("2026-12")
    page.reload()
    hours = held_hours(told.story[2:], 0, JANUARY, "language")
    expect(use.locator("tr", has_text="language")).to_contain_text(f"{hours:.3f}")
    expect(use.locator(".incomplete")).to_have_count(0)


def test_a_month_is_in_the_browsers_zone_and_its_csv_is_that_of_usage(browser, told):
    login, midnight = {"username": "", "password": TOKEN}, JANUARY - 5.5 * 3600
    # Chromium calls it Asia/Calcutta, which Debian's zone files do not have.
    with watched_page(browser, http_credentials=login, timezone_id="Asia/Kolkata") as page:
        page.goto(f"{told.url}/?month=2026-12")
        use = page.locator("#use")
        expect(use).to_contain_text("until 2027-01-01T00:00:00+05:30")
        with page.expect_download() as download:
            use.get_by_text("Download CSV").click()
        command = [Path(sys.executable).with_name("rocm-exporter"), "usage", f"--url={told.url}"]
        command += ["--since=2026-12", "--until=2027-01", "--by=account", "--format=csv"]
        variables = {"TZ": "IST-5:30", "ROCM_EXPORTER_REMOTE_TOKEN_FILE": str(told.token_file)}
        assert Path(download.value.path()).read_text() == run(*command, env=os.environ | variables)
        last = held_hours(told.story[:2], midnight - story.DAY, midnight, HOSTILE)
        assert f"{HOSTILE}: {last:.1f}" in use.locator(".bars div").last.get_attribute("title")

        use.get_by_label("Zone").select_option("UTC")
        expect(use).to_contain_text("until 2027-01-01T00:00:00+00:00")
        page.goto(f"{told.url}/?month=2026-10&zone=Europe/Berlin")
        expect(use).to_contain_text("2026-10-01T00:00:00+02:00 until 2026-11-01T00:00:00+01:00")
        page.goto(f"{told.url}/?month=2026-12&zone=America/Argentina/Buenos_Aires")  # not listed
        expect(use).to_contain_text("until 2027-01-01T00:00:00-03:00")
        page.goto(f"{told.url}/?month=x&zone=x")
        expect(use).to_contain_text("is not a month")


def test_a_job_is_explained_from_the_keyboard_on_a_phone(page, told):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(told.url)
    report = page.locator("#job")
    report.get_by_role("textbox").focus()
    for name, words in {
        story.FAILED_JOB: "A GPU failed while the job ran.",
        "1": "No use by 1 has been recorded.",
        "language/serve": "Workload language/serve on 2 nodes (simulated)",
        story.HOT_JOB: "Stands out: GPU sim-01/0000:b9:00.0",
    }.items():
        page.keyboard.press("Control+A")
        page.keyboard.type(f"{name}\n")
        expect(report).to_contain_text(words)
    expect(report.locator("tbody tr")).to_have_count(16)
    assert overflowing(page) == []


def test_it_works_under_a_proxys_path(page, told):
    with proxy(told.url, "/gpus", {"Authorization": f"Bearer {TOKEN}"}) as url:
        page.goto(f"{url}/gpus?by=job")
        page.locator("#use").get_by_role("link", name=story.IDLE_JOB).click()
        expect(page.locator("#job .finding")).to_contain_text("For the user to mend")
        page.goto("about:blank")


def test_a_large_report_keeps_its_total_or_is_refused(told, monkeypatch):
    monkeypatch.setattr(reports, "SHOWN_ROWS", 2)
    use = told.get_json(path := "/page/use?month=2027-01&by=job")
    whole = held_hours(told.story, JANUARY, told.now)
    assert (len(use["table"]["rows"]), f"{whole:.3f}" in use["table"]["total"]) == (2, True)
    assert "more rows are in the total" in use["notes"][0]
    assert sum(sum(day["hours"]) for day in use["chart"]["days"]) == pytest.approx(whole)
    monkeypatch.setattr(reports, "MAX_ROWS", 2)
    assert b"get it with rocm-exporter usage" in told.request(path)[1]


@pytest.mark.parametrize(
    "query", ["month=x&by=user", "month=9999-12&by=user", "month=2027-01&by=day", "month=2027-01"]
)
def test_a_bad_choice_is_refused(told, query):
    assert told.request(f"/page/use?{query}")[0] == 400


def test_the_metrics_count_the_silent_node(told):
    assert b"amdgpu_fleet_silent_nodes 1.0\n" in told.request("/metrics")[1]


def test_a_new_service_says_that_it_has_no_node_and_is_asked_again_after_an_outage(page, fleet):
    page.goto(fleet.url)
    expect(page.locator(".notice.empty")).to_contain_text("No node has reported")
    expect(page.locator("#use .incomplete")).to_be_visible()
    expect(page.locator("#boards")).to_contain_text("Faults of GPUs")
    fleet.stop()
    expect(page.locator("#unreachable")).to_contain_text("What is shown is from 2027-01-15")
    page.get_by_role("combobox", name="By").select_option("user")
    expect(page.locator("#use .refusal")).to_be_visible()
    fleet.start()
    expect(page.locator("#use .incomplete")).to_be_visible()


@on_sqlite_only
def test_thousands_of_silent_nodes_are_counted_and_folded(page, fleet):
    fleet.query(
        """WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 5000)
        INSERT INTO nodes (name, cluster, simulated, first_time, booked_until, send_interval,
            last_contact) SELECT 'gpu' || i, '', false, :at - 60, :at, 60, :at FROM n""",
        at=fleet.now - 3600,
    )
    page.goto(fleet.url)
    expect(page.locator(".states")).to_have_text("5,000 nodes silent")
    expect(page.locator("#attention .finding:visible")).to_have_count(10)
    expect(page.locator("#attention")).to_contain_text("4500 more are not listed")
    expect(page.locator("#use .incomplete summary")).to_have_text("4995 more")
