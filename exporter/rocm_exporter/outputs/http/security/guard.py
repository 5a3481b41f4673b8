"""Checks requests and new connections against the web config in force."""

import ipaddress
import math
import ssl
import time
from collections.abc import Iterator
from typing import Any

from aiohttp import web

from rocm_exporter.outputs.http.security.passwords import Passwords
from rocm_exporter.outputs.http.security.policy import PolicyFile, WebPolicy

CHALLENGE = {"WWW-Authenticate": 'Basic realm="rocm-exporter", charset="UTF-8"'}


class Guard:
    """Owns the web config, the passwords that have been checked, and the rate limit."""

    def __init__(self, path: str) -> None:
        self._policies = PolicyFile(path)
        self._policy = self._policies.current()  # as of the latest request
        self._passwords = Passwords()
        self._refilled_at = 0.0  # when the rate limit's bucket will be full again

    def install(self, app: web.Application) -> None:
        app.on_response_prepare.append(self._finish)
        app.on_cleanup.append(self._close)

    def current_tls(self) -> ssl.SSLContext | None:
        return self._policies.current().context

    def refresh(self) -> None:
        self._policy = self._policies.current()

    async def authenticates(self, request: web.Request) -> bool:
        """False if it has no credentials and needs none. Raises the refusal if it needs some."""
        self.check_certificate(request)
        if (has_users := self.has_users) and not await self.knows_password(request):
            raise web.HTTPUnauthorized(headers=CHALLENGE, text="wrong user or password\n")
        return bool(has_users or request.get_extra_info("peercert"))

    async def knows_password(self, request: web.Request) -> bool:
        users, given = (
            self._policy.config.basic_auth_users,
            request.headers.get("Authorization", ""),
        )
        return bool(users) and await self._passwords.accepts(users, given, request.remote)

    def check_certificate(self, request: web.Request) -> None:
        """Raises the refusal if it lacks one that it needs."""
        _check_certificate(request, self._policy)

    @property
    def has_users(self) -> bool:
        return bool(self._policy.config.basic_auth_users)

    async def _finish(self, request: web.Request, response: web.StreamResponse) -> None:
        for name, value in self._policy.config.http_server_config.headers.items():
            response.headers[name] = value.strip()
        tls = request.get_extra_info("ssl_object")
        if tls and tls.context is not self._policy.context:
            # Or a client whose CA has been withdrawn could keep its connection for ever.
            response.force_close()
            response.headers["Connection"] = "close"

    async def _close(self, _: web.Application) -> None:
        self._passwords.close()

    def spend(self) -> None:
        """Raises the refusal if the rate limit is used up."""
        limit = self._policy.config.rate_limit
        if seconds := limit.seconds:
            now = time.monotonic()
            owed = min(max(self._refilled_at - now, 0), limit.burst * seconds)
            if (wait := owed - (limit.burst - 1) * seconds) > 0:
                self._refilled_at = now + owed  # the limit may have been eased since
                raise web.HTTPTooManyRequests(headers={"Retry-After": str(math.ceil(wait))})
            self._refilled_at = now + owed + seconds


def _check_certificate(request: web.Request, policy: WebPolicy) -> None:
    tls = policy.config.tls_server_config
    if not tls.needs_client_cert:
        return
    # The handshake has verified the certificate, if there was one.
    if not (certificate := request.get_extra_info("peercert")):
        raise web.HTTPForbidden(text="a client certificate is required\n")
    if tls.client_allowed_sans and set(tls.client_allowed_sans).isdisjoint(_names(certificate)):
        raise web.HTTPForbidden(text="the client certificate has no allowed name\n")


def _names(certificate: dict[str, Any]) -> Iterator[str]:
    for kind, name in certificate.get("subjectAltName", ()):
        if kind in ("DNS", "email", "URI"):
            yield name
        elif kind == "IP Address" and name != "<invalid>":
            yield str(ipaddress.ip_address(name))  # as people write it: `::1`, not `0:0:...:1`
