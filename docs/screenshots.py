"""Retakes the manual's pictures of the pages: `make screenshots`. An argument is another folder."""

import sys
from pathlib import Path

from playwright.sync_api import expect

from tests.support.page import chromium
from tests.support.processes import COMMAND, Exporter

IMAGES = Path(__file__).parent / "images"
PATIENCE_MILLISECONDS = 300_000


def retake_node(folder: Path) -> None:
    command = [COMMAND, "demo", "--fault", "unresponsive"]
    with Exporter(command, {"NODE_NAME": "gpu-node-07"}) as demo, chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 800}, color_scheme="dark")
        page.goto(demo.url)
        # By then the plots have a shape, a GPU is shared, a notebook is idle, and a job has ended.
        for part, text in ((".legend", "2 min"), (".ended", "Slurm job")):
            expect(page.locator(part)).to_contain_text(text, timeout=PATIENCE_MILLISECONDS)
        page.locator(".tenant summary", has_text="vllm").click()
        page.mouse.move(0, 0)
        page.screenshot(path=folder / "page.png", full_page=True)


def retake_fleet(folder: Path) -> None:
    with Exporter([COMMAND, "demo", "--nodes=8"]) as demo, chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 800}, color_scheme="dark")
        page.goto(demo.url)
        expect(page.locator("table")).to_have_count(2, timeout=PATIENCE_MILLISECONDS)
        page.screenshot(path=folder / "fleet.png", full_page=True)


if __name__ == "__main__":
    for retake in (retake_fleet, retake_node):
        retake(Path(sys.argv[1]) if sys.argv[1:] else IMAGES)
