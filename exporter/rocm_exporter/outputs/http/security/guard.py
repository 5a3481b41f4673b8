"""Holds each request and each new connection to the web config in force."""

import ipaddress
import math
import time
from collections.abc import Iterator
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from rocm_exporter.outputs.http.connections import CurrentTls
from rocm_exporter.outputs.http.security.passwords import Passwords
from rocm_exporter.outputs.http.security.policy import PolicyFile, WebPolicy
from rocm_exporter.outputs.http.security.schema import RateLimit

OPEN_ROUTES = ("/healthz", "/readyz")
CHALLENGE = {"WWW-Authenticate": 'Basic realm="rocm-exporter", charset="UTF-8"'}


def protect(app: web.Application, path: str) -> CurrentTls:
    policies = PolicyFile(path)
    guard = _Guard(policies)
    app.middlewares.append(guard.admit)
    app.on_response_prepare.append(guard.finish)
    app.on_cleanup.append(guard.close)
    return lambda: policies.current().context


class _Guard:
    def __init__(self, policies: PolicyFile) -> None:
        self._policies = policies
        self._policy = policies.current()  # as of the latest request
        self._passwords = Passwords()
        self._refilled_at = 0.0  # when the rate limit's bucket will be full again

    @web.middleware
    async def admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._policy = policy = self._policies.current()
        if request.path not in OPEN_ROUTES:
            _check_certificate(request, policy)
            users, given = policy.config.basic_auth_users, request.headers.get("Authorization", "")
            if users and not await self._passwords.accepts(users, given, request.remote):
                raise web.HTTPUnauthorized(headers=CHALLENGE, text="wrong user or password\n")
            # Last, so that strangers cannot use up a scraper's allowance.
            self._spend(policy.config.rate_limit)
        return await handler(request)

    async def finish(self, request: web.Request, response: web.StreamResponse) -> None:
        for name, value in self._policy.config.http_server_config.headers.items():
            response.headers[name] = value.strip()
        tls = request.get_extra_info("ssl_object")
        if tls and tls.context is not self._policy.context:
            # Or a client whose CA has been withdrawn could keep its connection for ever.
            response.force_close()
            response.headers["Connection"] = "close"

    async def close(self, _: web.Application) -> None:
        self._passwords.close()

    def _spend(self, limit: RateLimit) -> None:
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
