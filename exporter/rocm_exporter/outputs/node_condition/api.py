"""The requests to the API server. Each is one attempt, and raises ApiError."""

import asyncio
import contextlib
from http import HTTPStatus

import aiohttp
import msgspec

from rocm_exporter import __version__
from rocm_exporter._helpers.http_answer import read_answer
from rocm_exporter._helpers.text import one_line
from rocm_exporter.outputs.node_condition.account import Account
from rocm_exporter.outputs.node_condition.transitions import NodeCondition, NodeEvent
from rocm_exporter.outputs.node_condition.verdict import ConditionStatus, NodeVerdict

CONDITION = "AMDGPUUnhealthy"
COMPONENT = "rocm-exporter"
TIMEOUT_SECONDS = 30  # a busy server may queue a request for 15
MAX_REFUSAL_BYTES = 8192
# It merges conditions by type, where a plain merge patch would replace them all.
_PATCH = "application/strategic-merge-patch+json"


class ApiError(Exception):
    """`cause` stays the same while the fault lasts, and `detail` may quote the server."""

    def __init__(self, cause: str, detail: str = "", retry_after: float = 0) -> None:
        detail = one_line(detail)[:400]
        super().__init__(f"{cause}: {detail}" if detail else cause)
        self.cause, self.retry_after = cause, retry_after


class _ApiCondition(msgspec.Struct, rename="camel"):
    type: str
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class _NodeStatus(msgspec.Struct):
    conditions: list[_ApiCondition] = []


class _Metadata(msgspec.Struct):
    uid: str


class _ApiNode(msgspec.Struct):
    metadata: _Metadata
    status: _NodeStatus


class _Refusal(msgspec.Struct):
    message: str


class NodeApi:
    """The pod's own Node."""

    def __init__(self, account: Account) -> None:
        self._account = account
        self._uid = ""  # `kubectl describe node` finds Events by it

    async def read_condition(self) -> NodeCondition | None:
        """By an empty patch, which stores nothing. No policy could hold `get` to one Node."""
        for each in (await self._patch({})).status.conditions:
            if (
                each.type == CONDITION
                and each.status in list(ConditionStatus)
                and each.last_transition_time
            ):
                verdict = NodeVerdict(ConditionStatus(each.status), each.reason, each.message)
                return NodeCondition(verdict, each.last_transition_time)
        return None

    async def write_condition(self, condition: NodeCondition, timestamp: str) -> None:
        times = {"lastTransitionTime": condition.since, "lastHeartbeatTime": timestamp}
        own = {"type": CONDITION, **condition.verdict._asdict(), **times}
        await self._patch({"status": {"conditions": [own]}})

    async def record(self, event: NodeEvent, name: str, timestamp: str) -> None:
        """A second attempt under the same name adds no second Event."""
        node = self._account.node
        body = {
            "metadata": {"name": name},
            "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node, "uid": self._uid},
            "source": {"component": COMPONENT, "host": node},
            "firstTimestamp": timestamp,
            "lastTimestamp": timestamp,
            "count": 1,
            **event._asdict(),
        }
        # The server takes a Node's Events in no other namespace.
        await self._request("POST", "namespaces/default/events", "application/json", body)

    async def _patch(self, patch: object) -> _ApiNode:
        answer = await self._request("PATCH", f"nodes/{self._account.node}/status", _PATCH, patch)
        try:
            node = msgspec.json.decode(answer, type=_ApiNode)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise ApiError("the answer is not a Node", str(error)) from None
        self._uid = node.metadata.uid
        return node

    async def _request(self, method: str, path: str, content_type: str, body: object) -> bytes:
        try:
            token, tls = await asyncio.to_thread(self._account.credentials)
        except ValueError as error:
            raise ApiError("no credentials", str(error)) from None
        headers = {
            "Authorization": f"Bearer {token}",
            "Content-Type": content_type,
            "Accept": "application/json",
            "User-Agent": f"{COMPONENT}/{__version__}",
        }
        url, data = self._account.server / "api/v1" / path, msgspec.json.encode(body)
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS)) as session,
                session.request(
                    method, url, data=data, headers=headers, ssl=tls, allow_redirects=False
                ) as answer,
            ):
                if method == "POST" and answer.status in (HTTPStatus.CREATED, HTTPStatus.CONFLICT):
                    return b""
                if answer.status != HTTPStatus.OK:
                    raise await _refusal(answer)
                return bytes(await read_answer(answer))
        except TimeoutError:
            raise ApiError(f"no answer in {TIMEOUT_SECONDS} s") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise ApiError("no connection", str(error)) from None


async def _refusal(answer: aiohttp.ClientResponse) -> ApiError:
    detail = answer.reason or ""
    with contextlib.suppress(msgspec.DecodeError, UnicodeError):  # a proxy's page, say
        body = await answer.content.read(MAX_REFUSAL_BYTES)
        detail = msgspec.json.decode(body, type=_Refusal).message
    asked = answer.headers.get("Retry-After", "")  # the API server gives seconds, never a date
    return ApiError(f"HTTP {answer.status}", detail, float(asked) if asked.isdecimal() else 0)
