"""Keeps a copy of some objects up to date: a list, and then a watch from that list's version."""

import asyncio
from collections.abc import AsyncIterator, Callable
from http import HTTPStatus
from typing import Generic, NamedTuple, TypeVar

import aiohttp
import msgspec

from rocm_exporter._helpers.http_answer import MAX_BYTES
from rocm_exporter.kubernetes.client import (
    JSON,
    ONLY_METADATA,
    ONLY_METADATA_LIST,
    TIMEOUT_SECONDS,
    ApiClient,
    ApiError,
    ApiObject,
    ApiStatus,
    ApiStruct,
    Attempts,
    ObjectList,
    decode,
    spread,
)

WATCH_SECONDS = 240  # then the server ends it, which is also how a dead connection shows
PAUSE_SECONDS = 1.0  # between two watches, in case something ends each at once

Watched = TypeVar("Watched", bound=ApiObject)


class WatchScope(NamedTuple):
    resource: str  # as `pods`
    group: str = ""  # the core group
    fields: str = ""  # these two are selectors
    labels: str = ""
    only_metadata: bool = False


class _WatchEvent(ApiStruct, frozen=True):
    type: str
    object: msgspec.Raw


class Watch(Generic[Watched]):
    """Owns the copy. It calls `on_change` after each change of that or of `attempts.feature`."""

    def __init__(
        self,
        client: ApiClient,
        scope: WatchScope,
        kind: type[Watched],
        on_change: Callable[[], None],
    ) -> None:
        self.objects: dict[tuple[str, str], Watched] = {}  # by namespace and name
        self.is_listed = False  # from then on, a failure leaves the last copy in place
        self.api_version = "v1"
        self.attempts = Attempts(f"watch {scope.resource}", on_change)
        self._client, self._scope, self._kind, self._on_change = client, scope, kind, on_change
        self._selectors = {"fieldSelector": scope.fields, "labelSelector": scope.labels}
        self._resource_version = ""  # empty while a list is needed

    @property
    def path(self) -> str:
        return f"{'apis' if self._scope.group else 'api'}/{self.api_version}/{self._scope.resource}"

    @property
    def is_current(self) -> bool:
        return bool(self.attempts.feature and self.attempts.feature.up)

    async def run(self) -> None:
        while True:
            async with self.attempts.attempt():
                await self._list_and_watch()
                await asyncio.sleep(spread(PAUSE_SECONDS))

    async def _list_and_watch(self) -> None:
        """After a lost connection it resumes, and so hears of objects that came and went."""
        is_resumed = bool(self._resource_version)
        try:
            if not is_resumed:
                await self._list()
            await self._watch()
        except ApiError as error:
            if error.status and error.status != HTTPStatus.TOO_MANY_REQUESTS:
                self._resource_version = ""
            # A server soon forgets old versions. That is a fault only straight after a list.
            if not (is_resumed and error.status == HTTPStatus.GONE):
                raise

    async def _list(self) -> None:
        scope = self._scope
        if scope.group:  # anew each time, since an upgrade of the cluster changes it
            self.api_version = await self._client.version_with(scope.group, scope.resource)
        accept = ONLY_METADATA_LIST if scope.only_metadata else JSON
        # Version 0 is answered from the server's cache. Else it may scan the whole of etcd.
        listed = await self._client.get(
            self.path, ObjectList[msgspec.Raw], accept, resourceVersion="0", **self._selectors
        )
        objects = (decode(each, self._kind) for each in listed.items or ())
        self.objects, self.is_listed = {_key(each): each for each in objects}, True
        self._resource_version = listed.metadata.resource_version
        self._on_change()

    async def _watch(self) -> None:
        seconds = round(spread(WATCH_SECONDS))
        query = self._selectors | {
            "watch": "true",
            "resourceVersion": self._resource_version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        accept = ONLY_METADATA if self._scope.only_metadata else JSON
        async with self._client.request(
            "GET", self.path, query, accept=accept, seconds=seconds + TIMEOUT_SECONDS
        ) as answer:
            self.attempts.succeeded()
            async for line in _lines(answer):
                self._apply(decode(line, _WatchEvent))
                await asyncio.sleep(0)  # so that a burst of events holds up no sample

    def _apply(self, event: _WatchEvent) -> None:
        if event.type == "ERROR":
            status = decode(event.object, ApiStatus)
            raise ApiError(f"HTTP {status.code}", status.message, status=status.code)
        self._resource_version = decode(event.object, ApiObject).metadata.resource_version
        if event.type != "BOOKMARK":
            changed = decode(event.object, self._kind)
            if event.type == "DELETED":
                self.objects.pop(_key(changed), None)
            else:
                self.objects[_key(changed)] = changed
            self._on_change()


def _key(watched: ApiObject) -> tuple[str, str]:
    return watched.metadata.namespace, watched.metadata.name


async def _lines(answer: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """aiohttp's own reader refuses a line as long as a large pod's."""
    rest = b""
    async for chunk in answer.content.iter_any():
        *lines, rest = (rest + chunk).split(b"\n")
        if len(rest) > MAX_BYTES:
            raise ValueError(f"an event is larger than {MAX_BYTES >> 20} MiB")
        for line in lines:
            yield line
