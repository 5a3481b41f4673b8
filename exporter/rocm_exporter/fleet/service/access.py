"""Decides who may use which route. One that is not named here is for readers alone."""

import contextlib
import ipaddress
from typing import TYPE_CHECKING

from aiohttp import web
from aiohttp.typedefs import Handler

from rocm_exporter._helpers.token_file import read_token
from rocm_exporter.fleet.protocol import ROUTE
from rocm_exporter.fleet.service.state import FleetSettings
from rocm_exporter.outputs.http.access.bearer import BearerToken
from rocm_exporter.outputs.http.access.gate import CHALLENGES, PROBES
from rocm_exporter.outputs.http.listener import parse_listen
from rocm_exporter.settings import SettingsError

if TYPE_CHECKING:
    from rocm_exporter.outputs.http.security.guard import Guard


class FleetGate:
    """Every request passes here first. It raises SettingsError as it is made."""

    def __init__(self, settings: FleetSettings, guard: "Guard | None") -> None:
        _check_tokens(settings)
        self._guard = guard
        self._readers = BearerToken(settings.token_file) if settings.token_file else None
        self._nodes = BearerToken(settings.node_token_file) if settings.node_token_file else None

    @web.middleware
    async def admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        resource = request.match_info.route.resource
        route = resource.canonical if resource else ""
        if self._guard:
            self._guard.refresh()
        if route not in PROBES:
            await self._check(request, route)
            if self._guard:
                self._guard.spend()
        response = await handler(request)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    async def _check(self, request: web.Request, route: str) -> None:
        """Raises the refusal. A certificate makes no reader, since every node may have one."""
        if self._guard:
            self._guard.check_certificate(request)
        # Another site's page can make a browser post a form, but not JSON.
        if request.method not in ("GET", "HEAD") and request.content_type != "application/json":
            raise web.HTTPUnsupportedMediaType(text="expected Content-Type: application/json\n")
        given = request.headers.get("Authorization", "")
        if not self._nodes and not is_loopback(_host_of(request)):  # as after DNS rebinding
            raise web.HTTPForbidden(text="with no tokens, ask for this service as localhost\n")
        if route == ROUTE:
            if self._nodes and not self._nodes.accepts(given):
                raise web.HTTPUnauthorized(
                    headers=CHALLENGES[:1], text="send the nodes' token (fleet_token_file)\n"
                )
        elif not await self._is_reader(request, given):
            raise web.HTTPUnauthorized(
                headers=CHALLENGES,
                text="send the readers' token (remote.token_file, `Authorization: Bearer`, "
                "or as the password)\n",
            )

    async def _is_reader(self, request: web.Request, given: str) -> bool:
        if self._nodes and self._nodes.accepts(given):  # even if both files now have it
            return False
        if self._readers and self._readers.accepts(given):
            return True
        if self._guard and self._guard.has_users:
            return await self._guard.knows_password(request)
        return not self._readers


def _check_tokens(settings: FleetSettings) -> None:
    files = {"--token-file": settings.token_file, "--node-token-file": settings.node_token_file}
    if all(path is None for path in files.values()):
        if not is_loopback(parse_listen(settings.listen)[0]):
            raise SettingsError(
                "give --token-file and --node-token-file, or listen on loopback alone, "
                "as with --listen 127.0.0.1:9479"
            )
        return
    tokens = set()
    for flag, path in files.items():
        if not path:
            raise SettingsError(f"{flag}: is needed too; readers and nodes have a token each")
        try:
            tokens.add(read_token(path))
        except ValueError as error:
            raise SettingsError(f"{flag}: {error}") from None
    if len(tokens) < len(files):
        raise SettingsError("the two tokens are the same, so every node could read every bill")


def _host_of(request: web.Request) -> str | None:
    with contextlib.suppress(ValueError):
        return request.url.host
    return None


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False
