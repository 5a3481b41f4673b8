"""Tells who a caller is from where its connection comes. A header can only lower its trust."""

import enum
import logging
import os
import re
from typing import NamedTuple

from aiohttp import web

from rocm_exporter.outputs.http.access.pods import PodFinder
from rocm_exporter.outputs.http.access.sockets import Ends, ends_of, is_established, owner_of_peer
from rocm_exporter.settings import AUTO, OFF, ServeSettings
from rocm_exporter.tenants.kubelet_logs import KubeletLogs

log = logging.getLogger(__name__)

_FORWARDING_HEADER = re.compile(
    r"via|.*forwarded.*|.*-(client|real|connecting)-ip|client-ip|x-original-.*|x-envoy-.*",
    re.IGNORECASE,
)
# A web site can point any name of its own at 127.0.0.1, and then read what the browser is given.
_LOOPBACK_HOST = re.compile(
    r"(localhost\.?|127(\.\d+){3}|0\.0\.0\.0|\[::(1|ffff:(127(\.\d+){3}|7f\w\w:\w+))?\])(:\d*)?",
    re.IGNORECASE | re.ASCII,
)


class Role(enum.Enum):
    OPERATOR = enum.auto()
    LOCAL_USER = enum.auto()
    POD = enum.auto()
    STRANGER = enum.auto()


class Caller(NamedTuple):
    role: Role
    uid: int | None = None  # a local user's
    namespace: str = ""  # a pod's


OPERATOR, STRANGER = Caller(Role.OPERATOR), Caller(Role.STRANGER)


class Callers:
    """Owns the lookups. It remembers nothing of a connection, so nothing can go out of date."""

    def __init__(self, settings: ServeSettings) -> None:
        # What an exporter with a `url` serves is another machine's, whose users are not these.
        self._is_on_node = not settings.url
        logs = settings.kubelet_logs
        self._logs = KubeletLogs.USUAL_PATHS[0] if logs == AUTO else logs
        self._pods = PodFinder(settings.procfs, self._logs)
        self._has_warned = False

    def close(self) -> None:
        self._pods.close()

    async def identify(self, request: web.Request, *, look_for_pod: bool) -> Caller:
        connection = request.get_extra_info("socket")
        if not connection or _is_for_another(request):
            return STRANGER
        try:
            ends = ends_of(connection)
        except OSError:
            return STRANGER
        if ends.peer.address.is_loopback:
            caller = self._local(request, ends)
        else:
            caller = await self._pod(ends) if look_for_pod else STRANGER
        # Or the socket that was found may be a later one, with the same port.
        return caller if is_established(connection) else STRANGER

    def _local(self, request: web.Request, ends: Ends) -> Caller:
        if not all(map(_LOOPBACK_HOST.fullmatch, request.headers.getall("Host", ()))):
            return STRANGER
        try:
            uid = owner_of_peer(ends)
        except OSError as error:
            if not self._has_warned:
                log.warning("local callers count as strangers: netlink: %s", error.strerror)
            self._has_warned = True
            return STRANGER
        if uid in (0, os.geteuid()):
            return OPERATOR
        return Caller(Role.LOCAL_USER, uid) if uid is not None and self._is_on_node else STRANGER

    async def _pod(self, ends: Ends) -> Caller:
        if not self._is_on_node or self._logs == OFF or not os.path.exists(self._logs):
            return STRANGER
        namespace = await self._pods.namespace_of(ends)
        return Caller(Role.POD, namespace=namespace) if namespace else STRANGER


def _is_for_another(request: web.Request) -> bool:
    """Whether a proxy sent it, or a browser at the wish of another site. Links may be followed."""
    headers = request.headers
    is_other_sites = headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    if is_other_sites and headers.get("Sec-Fetch-Dest") != "document":
        return True
    return any(map(_FORWARDING_HEADER.fullmatch, headers))
