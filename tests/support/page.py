"""The page in Chromium, and a lockstep node behind the real HTTP server for it to show."""

import asyncio
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import Request, urlopen

from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright

from rocm_exporter.history.report import narrowed
from rocm_exporter.model import Feature
from rocm_exporter.outputs.http.server import HttpServer
from rocm_exporter.settings import ServeSettings
from rocm_exporter.sources.source import Source
from rocm_exporter.sources.tenant import TenantFilter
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
def watched_page(browser, **options):
    """An error in its scripts fails the test."""
    errors = []
    with browser.new_page(viewport={"width": 1280, "height": 800}, **options) as page:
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
    """The bench's last snapshot, or a tenant's part of it. It ages only on the bench's clock."""

    def __init__(self, bench, tenant):
        super().__init__(bench.settings.interval)
        self._bench, self._tenant = bench, tenant

    @property
    def snapshot(self):
        snapshot = self._bench.snapshot
        store = {"store": Feature(True)} if self._bench.store else {}  # as a sampler adds it
        features = {**snapshot.exporter.features, **store}
        snapshot = replace(snapshot, exporter=replace(snapshot.exporter, features=features))
        return self._tenant.view(snapshot) if self._tenant else snapshot

    async def _run(self):
        raise NotImplementedError("the test takes the samples")

    async def _history(self, gpu):
        whole = read_history(Path(self._bench.settings.state_dir), None)
        return narrowed(self._tenant.history(whole, self.snapshot) if self._tenant else whole, gpu)


@contextmanager
def served(bench, **tenant):
    """Yields the URL. The server has a thread of its own, since Playwright's calls block."""
    listen, loop = f"127.0.0.1:{free_port()}", asyncio.new_event_loop()
    settings = ServeSettings(listen=listen, **tenant)
    serving = HttpServer(settings).serving(_LockstepSource(bench, TenantFilter.of(settings)))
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


@contextmanager
def proxy(url, prefix, headers=()):
    """Yields its own URL. It strips the prefix, as Traefik's StripPrefix does."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(prefix):
                self.send_error(404)
                return
            path = self.path.removeprefix(prefix).lstrip("/")
            with urlopen(Request(f"{url}/{path}", headers=dict(headers))) as answer:
                self.send_response_only(answer.status)
                for header in answer.headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(answer.read())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
