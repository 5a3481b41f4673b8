"""A running exporter as the source of snapshots, so that a node is sampled only once."""

import asyncio
import base64
import contextlib
import logging
import ssl
import time
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import TypeVar

import aiohttp
import msgspec
from msgspec.structs import replace
from yarl import URL

from rocm_exporter._helpers.http_answer import read_answer
from rocm_exporter._helpers.text import escaped_unless_clean, one_line
from rocm_exporter._helpers.tls_files import client_context
from rocm_exporter._helpers.token_file import read_token
from rocm_exporter.history.report import History, HistoryError
from rocm_exporter.model import SCHEMA_VERSION, Feature, Snapshot
from rocm_exporter.pipeline.freshness import aged
from rocm_exporter.reports.query import PAGE_STREAM, NodeUsage, UsageQuery
from rocm_exporter.reports.reliability import Reliability
from rocm_exporter.reports.retirement import Retired, Retirement
from rocm_exporter.settings import RemoteSettings, SettingsError
from rocm_exporter.sources.addresses import exporter_url
from rocm_exporter.sources.page_stream import read_pages
from rocm_exporter.sources.source import Source
from rocm_exporter.sources.status import Link, without_status

log = logging.getLogger(__name__)

ROUTE = "/api/v1/snapshot"
TIMEOUT_SECONDS = 5
USAGE_TIMEOUT_SECONDS = 70  # the exporter gives up first, and says so
MAX_REFUSAL_BYTES = 500

_StoreAnswer = TypeVar("_StoreAnswer", History, NodeUsage, Reliability)


class RemoteError(Exception):
    """No snapshot could be had. The message says why."""


class _UnknownQuestionError(HistoryError):
    """The exporter has answered 400."""


class _Versioned(msgspec.Struct):
    schema_version: int


class RemoteExporter:
    """Owns the address of another exporter, and the way to log in there."""

    def __init__(self, url: str, settings: RemoteSettings) -> None:
        self.url = _snapshot_url(url)
        self._settings = settings
        self._credentials()  # a wrong path is an error at the start

    async def fetch(self, namespace: str | None = None) -> Snapshot:
        """The snapshot, aged by the time that the request took.

        A pod is shown only its own namespace. `namespace` is the one that is needed, empty if the
        whole node is, or None if any part will do.
        """
        started = time.monotonic()
        async with self._get(self.url) as response:
            snapshot = decode_snapshot(await read_answer(response))
            if namespace is not None and snapshot.reduced and snapshot.reduced.namespace:
                if namespace != (shown := snapshot.reduced.namespace):
                    raise ValueError(
                        f"it shows this pod only the namespace {shown}; "
                        "set `namespace` to that, or give remote.token_file"
                    )
                snapshot = replace(snapshot, reduced=None)  # it has all that is needed
        return aged(snapshot, time.monotonic() - started)

    async def fetch_history(self, gpu: str | None, asked: Mapping[str, str] = {}) -> History:
        """`asked` is for a fleet service. Raises HistoryError, as the next ones do."""
        query = {**asked} if gpu is None else {**asked, "gpu": gpu}
        return escaped_unless_clean(
            await self._fetch_stored("history", query, History, TIMEOUT_SECONDS)
        )

    async def fetch_reliability(self, query: Mapping[str, str]) -> Reliability:
        """Of a fleet service."""
        try:
            found = await self._fetch_stored(
                "reliability", query, Reliability, USAGE_TIMEOUT_SECONDS
            )
        except HistoryError as error:
            if not str(error).endswith("404: Not Found"):
                raise
            raise HistoryError(
                f"{self.url.origin()} is not a fleet service; on a node, run it without --url"
            ) from None
        return escaped_unless_clean(found)

    async def fetch_usage(self, query: UsageQuery) -> NodeUsage:
        """One page of it."""
        try:
            page = await self._fetch_stored(
                "usage", query.parameters(), NodeUsage, USAGE_TIMEOUT_SECONDS
            )
        except _UnknownQuestionError as error:
            if query.paging == "time":  # release 0.2 pages only by key
                return await self.fetch_usage(replace(query, paging="key"))
            raise HistoryError(f"{error}; is it an older release?") from None
        if page.filters is None:  # release 0.2 has one key, and tells of a job only once
            job = page.job and replace(page.job, id=query.job)
            page.rows = [replace(row, keys=(row.key,), job=job) for row in page.rows]
        # The cursor goes back to the exporter as it came.
        return replace(escaped_unless_clean(page), next=page.next)

    async def retire(self, order: Retirement) -> Retired:
        """Of a fleet service."""
        url = self.url.parent / "retire"
        try:
            async with self._get(url, None, USAGE_TIMEOUT_SECONDS, order) as response:
                if response.status in (404, 405):
                    raise ValueError("it is not a fleet service")
                if response.status in (400, 503):
                    raise ValueError(await _refusal(response))
                return msgspec.json.decode(await read_answer(response), type=Retired)
        except RemoteError as error:
            raise HistoryError(str(error)) from None

    async def _fetch_stored(
        self, route: str, query: Mapping[str, str], kind: type[_StoreAnswer], seconds: float
    ) -> _StoreAnswer:
        url = self.url.parent / route
        try:
            async with self._get(url, query, seconds) as response:
                if response.status == 400:
                    raise _UnknownQuestionError(f"{url}: {one_line(await _refusal(response))}")
                if response.status in (404, 503):  # the route says why
                    raise ValueError(await _refusal(response))
                if response.content_type == PAGE_STREAM:
                    answer = msgspec.convert(await read_pages(response), kind)
                else:
                    answer = msgspec.json.decode(await read_answer(response), type=kind)
                if answer.schema_version != kind().schema_version:
                    raise ValueError(f"its answer has the schema {answer.schema_version}")
        except RemoteError as error:
            raise HistoryError(str(error)) from None
        return answer

    @contextlib.asynccontextmanager
    async def _get(
        self,
        url: URL,
        query: Mapping[str, str] | None = None,
        seconds: float | None = None,
        posted: msgspec.Struct | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A failure, or a ValueError in the block, raises RemoteError."""
        seconds = seconds or TIMEOUT_SECONDS
        timeout = aiohttp.ClientTimeout(connect=TIMEOUT_SECONDS)
        try:
            headers, tls = self._credentials()  # read anew, since they are rotated
            async with (
                asyncio.timeout(seconds) as deadline,
                aiohttp.ClientSession(timeout=timeout, headers=headers) as session,
                session.request(
                    "POST" if posted else "GET",
                    url,
                    json=posted and msgspec.to_builtins(posted),
                    params=query,
                    ssl=tls,
                    server_hostname=self._settings.server_name,
                    allow_redirects=False,
                ) as response,
            ):
                if response.status in (401, 403):
                    raise ValueError(f"HTTP {response.status}: {await _refusal(response)}")
                if response.content_type == PAGE_STREAM and url.name == "usage":
                    deadline.reschedule(None)  # `read_pages` has limits of its own
                yield response
        except TimeoutError as error:
            waited = TIMEOUT_SECONDS if isinstance(error, aiohttp.ClientError) else seconds
            raise RemoteError(f"{url}: no answer in {waited} s") from None
        except RecursionError:
            raise RemoteError(f"{url}: its answer is nested too deeply") from None
        except (aiohttp.ClientError, OSError, ValueError, msgspec.DecodeError) as error:
            raise RemoteError(f"{url}: {one_line(str(error))}") from None

    def _credentials(self) -> tuple[dict[str, str], ssl.SSLContext | bool]:
        settings, headers = self._settings, {}
        if bool(settings.username) != bool(settings.password_file):
            raise SettingsError("remote.username and remote.password_file go together")
        if settings.key_file and not settings.cert_file:
            raise SettingsError("remote.key_file needs remote.cert_file")
        if settings.token_file and settings.username:
            raise SettingsError("remote.token_file cannot go with remote.username")
        if settings.server_name and self.url.scheme != "https":
            raise SettingsError("remote.server_name needs a url with https://")
        if settings.token_file:
            try:
                headers["Authorization"] = f"Bearer {read_token(settings.token_file)}"
            except ValueError as error:
                raise SettingsError(f"remote.token_file: {error}") from None
        if path := settings.password_file:
            try:
                password = Path(path).read_text("utf-8-sig").rstrip("\r\n")
            except (OSError, UnicodeError) as error:
                reason = error.strerror if isinstance(error, OSError) else "not UTF-8 text"
                raise SettingsError(f"remote.password_file: {path}: {reason}") from None
            pair = f"{settings.username}:{password}".encode()
            headers["Authorization"] = f"Basic {base64.b64encode(pair).decode()}"
        if not settings.ca_file and not settings.cert_file:
            return headers, True
        if self.url.scheme != "https":  # or the password would go out in the clear, unnoticed
            raise SettingsError("remote.ca_file and remote.cert_file need a url with https://")
        try:
            return headers, client_context(settings.ca_file, settings.cert_file, settings.key_file)
        except ValueError as error:
            raise SettingsError(f"remote: {error}") from None


class RemoteSampler(Source):
    """Polls an exporter. While that is unreachable, its last readings expire like any others."""

    def __init__(
        self, url: str, settings: RemoteSettings, interval: float, namespace: str | None = None
    ) -> None:
        """`namespace` is as for `RemoteExporter.fetch`."""
        super().__init__(interval)
        self._exporter = RemoteExporter(url, settings)
        self._interval, self._namespace = interval, namespace

    async def _history(self, gpu: str | None) -> History:
        return await self._exporter.fetch_history(gpu)

    async def _usage(self, query: UsageQuery) -> NodeUsage:
        return await self._exporter.fetch_usage(query)

    async def _run(self) -> None:
        was_up, sequence = None, 0
        while True:
            try:
                snapshot, feature = await self._exporter.fetch(self._namespace), Feature(True)
            except RemoteError as error:
                snapshot, feature = self.snapshot, Feature(False, str(error))
            if feature.up != was_up:
                level = logging.INFO if feature.up else logging.WARNING
                log.log(level, "%s", feature.detail or f"reading {self._exporter.url}")
            was_up, sequence = feature.up, sequence + 1
            self._status.links[Link.REMOTE] = feature
            self._publish(replace(without_status(snapshot), sequence=sequence))
            # Polled more slowly than it is sampled, it would go stale between polls.
            await asyncio.sleep(min(self._interval, snapshot.interval_seconds))


async def _refusal(response: aiohttp.ClientResponse) -> str:
    return (await response.content.read(MAX_REFUSAL_BYTES)).decode(errors="replace")


def decode_snapshot(body: bytes | bytearray) -> Snapshot:
    """Fields that a newer exporter has added are ignored. Raises ValueError."""
    try:
        version = msgspec.json.decode(body, type=_Versioned).schema_version
        if version != SCHEMA_VERSION:
            raise ValueError(f"its snapshots have schema {version}, and we read {SCHEMA_VERSION}")
        snapshot = escaped_unless_clean(msgspec.json.decode(body, type=Snapshot))
        msgspec.msgpack.encode(snapshot)  # refuses a whole number of over 64 bits, as outputs would
    except (msgspec.DecodeError, OverflowError, RecursionError, UnicodeError) as error:
        raise ValueError(f"not a snapshot: {error}") from None
    # With these wrong, readings would never expire.
    ages = [snapshot.age_seconds, *(gpu.age_seconds for gpu in snapshot.gpus if gpu.readings)]
    if not 0.01 <= snapshot.interval_seconds <= 3600 or any(a is None or a < 0 for a in ages):
        raise ValueError("not a snapshot: its interval or an age is out of range")
    return snapshot


def _snapshot_url(text: str) -> URL:
    url = exporter_url(text)
    if url.user or url.password:
        raise SettingsError("url: give credentials as remote.username and remote.password_file")
    return url.with_path(url.path.rstrip("/").removesuffix("/metrics").removesuffix(ROUTE) + ROUTE)
