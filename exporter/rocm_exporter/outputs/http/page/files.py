"""Serves the files of a page, under one policy. The fleet service's page shares them."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from pathlib import PurePath
from string import Template

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

_POLICY = "default-src 'self'; base-uri 'none'; form-action 'none'"
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_CONTENT_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
NODE_PAGE = "rocm_exporter.outputs.http.page"


def add_page_files(app: web.Application, package: str, *names: str, links: Sequence[str]) -> None:
    """Those files of that package, with the parts that every page has. The first is its script."""
    shared = dict.fromkeys(("page.css", "icon.svg", "colours.js", "dom.js", "parts.js"), NODE_PAGE)
    owners = shared | dict.fromkeys(names, package)
    styles = [name for name in owners if name.endswith(".css")]

    async def index(_: web.Request) -> web.Response:
        """Its one inline script is allowed by its hash."""
        text = Template(_read(NODE_PAGE, "index.html")).substitute(
            styles="".join(f'<link rel="stylesheet" href="page/{name}">' for name in styles),
            script=names[0],
            links=" ".join(f'<a href="{path}">/{path}</a>' for path in links),
        )
        script = text.partition("<script>")[2].partition("</script>")[0]
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        response = page_text(text, "text/html")
        response.headers["Content-Security-Policy"] += f"; script-src 'self' 'sha256-{digest}'"
        return response

    async def runbook(_: web.Request) -> web.Response:
        from rocm_exporter.outputs.http.page import documents

        return page_text(documents.runbook(), "text/html")

    app.router.add_get("/", index)
    app.router.add_get("/page/runbook", runbook)
    for name, owner in owners.items():
        app.router.add_get(f"/page/{name}", _file(owner, name))


def page_text(text: str, content_type: str) -> web.Response:
    return web.Response(text=text, content_type=content_type, headers=_HEADERS)


def page_json(answer: object) -> web.Response:
    body = msgspec.json.encode(answer)
    return web.Response(body=body, content_type="application/json", headers=_HEADERS)


def _file(package: str, name: str) -> Handler:
    async def send(_: web.Request) -> web.Response:
        return page_text(_read(package, name), _CONTENT_TYPES[PurePath(name).suffix])

    return send


def _read(package: str, name: str) -> str:
    return files(package).joinpath(name).read_text("utf-8")
