"""Decides who may use which route. One that is not listed here is for operators alone."""

from contextvars import ContextVar
from typing import TYPE_CHECKING

from aiohttp import web
from aiohttp.typedefs import Handler

from rocm_exporter.outputs.http.access.bearer import BearerToken, is_bearer
from rocm_exporter.outputs.http.access.callers import OPERATOR, STRANGER, Caller, Callers, Role
from rocm_exporter.settings import ServeSettings

if TYPE_CHECKING:  # it brings bcrypt and YAML
    from rocm_exporter.outputs.http.security.guard import Guard

PROBES = {"/healthz", "/readyz"}
METRICS = {"/metrics", "/metrics/amd", "/metrics/dcgm"}
# These are the same for everyone.
PAGE_FILES = {
    *("/", "/page/runbook", "/page/page.css", "/page/icon.svg"),
    *("/page/page.js", "/page/cards.js", "/page/colours.js", "/page/dom.js", "/page/parts.js"),
}
# The handlers of the routes below show each caller its own part; see `parts.py`.
REDUCED_FOR_STRANGERS = {"/api/v1/snapshot", "/page/state"}
GRANTED = {
    Role.POD: {"/api/v1/snapshot", "/api/v1/usage", "/api/v1/history"},
    Role.LOCAL_USER: {"/api/v1/usage"},
    Role.STRANGER: set[str](),
}

CALLER = ContextVar("caller", default=STRANGER)  # of the request that is being answered
CHALLENGES = [
    ("WWW-Authenticate", 'Bearer realm="rocm-exporter"'),
    ("WWW-Authenticate", 'Basic realm="rocm-exporter"'),  # so that a browser asks for it
]
_SEND_THE_TOKEN = (
    "send the exporter's token (remote.token_file, `Authorization: Bearer`, or as the password), "
    "or ask as root at localhost"
)
_HAS_NO_TOKEN = "ask as root at localhost, or give the exporter a --token-file and send that token"


class Gate:
    """Every request passes here first. With `is_demo`, whoever needs no credentials sees all."""

    def __init__(self, settings: ServeSettings, guard: "Guard | None", *, is_demo: bool) -> None:
        self._guard = guard
        self._token = BearerToken(settings.token_file) if settings.token_file else None
        self._is_open = is_demo and not self._token
        self._callers = Callers(settings)
        if self._token:
            self._public = METRICS if settings.public_metrics else set()
        else:
            self._public = METRICS | PAGE_FILES | REDUCED_FOR_STRANGERS

    def install(self, app: web.Application) -> None:
        app.middlewares.append(self._admit)
        app.on_cleanup.append(self._close)

    async def _close(self, _: web.Application) -> None:
        self._callers.close()

    @web.middleware
    async def _admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        resource = request.match_info.route.resource
        route = resource.canonical if resource and request.method in ("GET", "HEAD") else ""
        if self._guard:
            self._guard.refresh()
        caller = STRANGER
        if route not in PROBES:
            caller = await self._admitted(request, route)
            if self._guard:  # last, so that strangers cannot use up a scraper's allowance
                self._guard.spend()
        earlier = CALLER.set(caller)
        try:
            response = await handler(request)
        finally:
            CALLER.reset(earlier)
        if route not in METRICS:  # a cache must not hand one caller's answer to another
            response.headers.setdefault("Cache-Control", "no-store")
        return response

    async def _admitted(self, request: web.Request, route: str) -> Caller:
        """Raises the refusal. A scrape needs no lookup, unless it lacks a token that it needs."""
        authorization = request.headers.get("Authorization", "")
        if self._token and self._token.accepts(authorization):
            return OPERATOR
        if (self._guard and await self._guard.authenticates(request)) or self._is_open:
            return OPERATOR
        if route in self._public and route not in REDUCED_FOR_STRANGERS:
            return STRANGER
        if self._token and is_bearer(authorization):
            raise web.HTTPUnauthorized(headers=CHALLENGES, text="the token is wrong\n")
        caller = await self._callers.identify(request, look_for_pod=route in GRANTED[Role.POD])
        if caller == OPERATOR or route in GRANTED[caller.role]:
            return caller
        if route in self._public:
            return STRANGER
        if self._token:
            raise web.HTTPUnauthorized(headers=CHALLENGES, text=f"{_SEND_THE_TOKEN}\n")
        raise web.HTTPForbidden(text=f"{_HAS_NO_TOKEN}\n")
