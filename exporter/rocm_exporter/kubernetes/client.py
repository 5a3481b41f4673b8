"""Requests to the API server, and when to try again. Each is one attempt, and raises ApiError."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from http import HTTPStatus
from typing import Generic, TypeVar

import aiohttp
import msgspec

from rocm_exporter import __version__
from rocm_exporter._helpers.http_answer import read_answer
from rocm_exporter._helpers.text import one_line
from rocm_exporter.kubernetes.account import COMPONENT, Account
from rocm_exporter.model import Feature
from rocm_exporter.supervision.backoff import Backoff

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 30  # a busy server may queue a request for 15
FIRST_RETRY_SECONDS = 2.0
MAX_RETRY_AFTER_SECONDS = 900.0  # however long the server asks us to stay away
MAX_REFUSAL_BYTES = 8192
DRA_GROUP = "resource.k8s.io"
JSON = "application/json"
# These have the server leave out each object's spec and status.
ONLY_METADATA = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
ONLY_METADATA_LIST = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
# It merges conditions by type, where a plain merge patch would replace them all.
_PATCH = "application/strategic-merge-patch+json"

T = TypeVar("T")


class ApiError(Exception):
    """`cause` stays the same while the fault lasts, and `detail` may quote the server."""

    def __init__(
        self, cause: str, detail: str = "", *, status: int = 0, retry_after: float = 0
    ) -> None:
        detail = one_line(detail)[:400]
        super().__init__(f"{cause}: {detail}" if detail else cause)
        self.cause, self.status, self.retry_after = cause, status, retry_after


class ApiStruct(msgspec.Struct, rename="camel", frozen=True, kw_only=True):
    """The part of an answer that we use. The rest is skipped as it is decoded."""


class OwnerReference(ApiStruct, frozen=True):
    kind: str
    name: str
    uid: str = ""
    controller: bool = False


class ObjectMeta(ApiStruct, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: Mapping[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()


class ApiObject(ApiStruct, frozen=True):
    metadata: ObjectMeta


class _ListMeta(ApiStruct, frozen=True):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class ObjectList(ApiStruct, Generic[T], frozen=True):
    metadata: _ListMeta
    items: list[T] | None = None


class ApiStatus(ApiStruct, frozen=True):
    message: str
    code: int = 0


class _GroupVersion(ApiStruct, frozen=True):
    group_version: str


class _ApiGroup(ApiStruct, frozen=True):
    versions: list[_GroupVersion]  # the preferred one first


class _NamedResource(ApiStruct, frozen=True):
    name: str


class _Resources(ApiStruct, frozen=True):
    resources: list[_NamedResource]


class ApiClient:
    """It keeps no connection between requests. A path is as `api/v1/pods`."""

    def __init__(self, account: Account) -> None:
        self.account = account

    async def get(self, path: str, kind: type[T], accept: str = JSON, **query: str) -> T:
        async with self.request("GET", path, query, accept=accept) as answer:
            return decode(await read_answer(answer), kind)

    async def create(self, path: str, body: object) -> None:
        """One of that name may be there already, as after an answer that was lost."""
        with tolerating(HTTPStatus.CONFLICT):
            async with self.request("POST", path, {"fieldManager": self.account.manager}, body):
                pass

    async def patch(self, path: str, patch: object, kind: type[T]) -> T:
        query = {"fieldManager": self.account.manager}
        async with self.request("PATCH", path, query, patch) as answer:
            return decode(await read_answer(answer), kind)

    async def delete(self, path: str) -> None:
        with tolerating(HTTPStatus.NOT_FOUND):
            async with self.request("DELETE", path, {}):
                pass

    async def version_with(self, group: str, resource: str) -> str:
        """The best version that has it, as `resource.k8s.io/v1`. Any account may ask."""
        with tolerating(HTTPStatus.NOT_FOUND):
            for version in (await self.get(f"apis/{group}", _ApiGroup)).versions:
                offered = await self.get(f"apis/{version.group_version}", _Resources)
                if any(each.name == resource for each in offered.resources):
                    return version.group_version
        raise ApiError(f"the API server offers no {resource}", status=HTTPStatus.NOT_FOUND)

    @contextlib.asynccontextmanager
    async def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        body: object = None,
        *,
        accept: str = JSON,
        seconds: float = TIMEOUT_SECONDS,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Gives an answer that is a success, to be read within `seconds` of asking."""
        try:
            token, tls = await asyncio.to_thread(self.account.credentials)
        except ValueError as error:
            raise ApiError("no credentials", str(error)) from None
        headers = {
            "Authorization": f"Bearer {token}",
            "Content-Type": _PATCH if method == "PATCH" else JSON,
            "Accept": accept,
            "User-Agent": f"{COMPONENT}/{__version__}",
        }
        url = (self.account.server / path).with_query(query)
        data = None if body is None else msgspec.json.encode(body)
        try:
            async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(seconds)) as session:
                async with asyncio.timeout(TIMEOUT_SECONDS):  # even a watch has its headers at once
                    answer = await session.request(
                        method, url, data=data, headers=headers, ssl=tls, allow_redirects=False
                    )
                async with answer:
                    if answer.status >= HTTPStatus.MULTIPLE_CHOICES:
                        raise await _refusal(answer)
                    yield answer
        except TimeoutError:
            raise ApiError(f"no answer in {TIMEOUT_SECONDS} s") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise ApiError("no connection", str(error)) from None


def decode(answer: bytes | bytearray | msgspec.Raw, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(answer, type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ApiError("the answer is not what was asked for", str(error)) from None


@contextlib.contextmanager
def tolerating(status: HTTPStatus) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != status:
            raise


async def _refusal(answer: aiohttp.ClientResponse) -> ApiError:
    detail = answer.reason or ""
    with contextlib.suppress(ApiError):  # a proxy's page, say
        detail = decode(await answer.content.read(MAX_REFUSAL_BYTES), ApiStatus).message
    asked = answer.headers.get("Retry-After", "")  # the API server gives seconds, never a date
    retry_after = float(asked) if asked.isdecimal() else 0
    return ApiError(f"HTTP {answer.status}", detail, status=answer.status, retry_after=retry_after)


def retry_wait(backoff: Backoff, error: ApiError) -> float:
    asked = min(error.retry_after, MAX_RETRY_AFTER_SECONDS)
    return spread(max(backoff.fail(time.monotonic()), asked))


def spread(seconds: float) -> float:
    """Nodes that start or fail together must not come back together."""
    return seconds * random.uniform(1, 1.2)


class Attempts:
    """How one job's requests fare. `job` is for the log, as "watch the pods"."""

    def __init__(self, job: str, on_change: Callable[[], None], longest_wait: float = 60) -> None:
        self.feature: Feature | None = None  # None until the first attempt has ended
        self._job, self._on_change = job, on_change
        self._backoff = Backoff(FIRST_RETRY_SECONDS, longest=longest_wait)
        self._cause = ""

    def succeeded(self) -> None:
        if self.feature != Feature(True):
            if self.feature:
                log.info("can %s again", self._job)
            self.feature, self._cause = Feature(True), ""
            self._on_change()

    @contextlib.asynccontextmanager
    async def attempt(self) -> AsyncIterator[None]:
        """A failure in the block, even one of our own, is reported and then waited out."""
        try:
            yield
        except ApiError as error:
            await self._failed(error)
        except Exception as error:
            await self._failed(ApiError("internal error", repr(error)))
        else:
            self._backoff.reset()

    async def _failed(self, error: ApiError) -> None:
        if self._cause != error.cause:
            log.warning("cannot %s: %s", self._job, error)
        self.feature, self._cause = Feature(False, f"cannot {self._job}: {error}"), error.cause
        self._on_change()
        await asyncio.sleep(retry_wait(self._backoff, error))


def combined(*jobs: Attempts) -> Feature | None:
    """The first failure, or None while some job has yet to end an attempt."""
    features = [job.feature for job in jobs]
    failures = [feature for feature in features if feature and not feature.up]
    return failures[0] if failures else None if None in features else Feature(True)
