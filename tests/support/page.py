"""The page in Chromium, and a lockstep node behind the real HTTP server for it to show."""

import asyncio
import threading
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright

from rocm_exporter.model import Feature
from rocm_exporter.outputs.http.server import HttpServer
from rocm_exporter.settings import ServeSettings
from rocm_exporter.sources.source import Source
from rocm_exporter.store.queries import read_history
from tests.components.browser import launch_options
from tests.support.processes import free_port
from tests.support.waiting import LIMIT_SECONDS

POLL_QUICKLY = "{ const wait = setTimeout; setTimeout = (wake) => wait(wake, 150); }"
expect.set_options(timeout=LIMIT_SECONDS * 1000)


@contextmanager
def chromium():
    options = launch_options()
    with sync_playwright() as playwright, playwright.chromium.launch(**options) as browser:
        yield browser


@contextmanager
def watched_page(browser):
    """An error in its scripts fails the test."""
    errors = []
    with browser.new_page(viewport={"width": 1280, "height": 800}) as page:
        page.add_init_script(POLL_QUICKLY)
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("console", lambda m: "Security Policy" in m.text and errors.append(m.text))
        yield page
    assert errors == []


def card_of(page, gpu):
    return page.locator(f'.card[data-key="{gpu.address}"]')


def selected(page):
    return page.evaluate("getSelection().toString()")


def overflowing(page):
    return page.locator("html, .card, .row, .name, .partition, li, section").evaluate_all(
        "all => all.filter(e => e.scrollWidth > e.clientWidth).map(e => e.className)"
    )


class _LockstepSource(Source):
    """The bench's last snapshot. It ages only on the bench's clock."""

    def __init__(self, bench):
        super().__init__(bench.settings.interval)
        self._bench = bench

    @property
    def snapshot(self):
        snapshot = self._bench.snapshot
        store = {"store": Feature(True)} if self._bench.store else {}  # as a sampler adds it
        features = {**snapshot.exporter.features, **store}
        return replace(snapshot, exporter=replace(snapshot.exporter, features=features))

    async def _run(self):
        raise NotImplementedError("the test takes the samples")

    async def _history(self, gpu):
        return read_history(Path(self._bench.settings.state_dir), gpu)


@contextmanager
def served(bench):
    """Yields the URL. The server has a thread of its own, since Playwright's calls block."""
    listen, loop = f"127.0.0.1:{free_port()}", asyncio.new_event_loop()
    serving = HttpServer(ServeSettings(listen=listen)).serving(_LockstepSource(bench))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        asyncio.run_coroutine_threadsafe(serving.__aenter__(), loop).result()
        try:
            yield f"http://{listen}"
        finally:
            asyncio.run_coroutine_threadsafe(serving.__aexit__(None, None, None), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
