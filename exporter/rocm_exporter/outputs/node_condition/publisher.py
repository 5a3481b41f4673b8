"""Keeps the Node's condition as the snapshots say, with few requests."""

import asyncio
import contextlib
import logging
import time
import uuid
from collections.abc import AsyncIterator

from rocm_exporter._helpers.error_counts import OUTPUT
from rocm_exporter.kubernetes.account import Account
from rocm_exporter.kubernetes.client import (
    FIRST_RETRY_SECONDS,
    ApiClient,
    ApiError,
    retry_wait,
    spread,
)
from rocm_exporter.model import Feature
from rocm_exporter.outputs.node_condition.api import CONDITION, NodeApi
from rocm_exporter.outputs.node_condition.transitions import (
    ConditionState,
    NodeCondition,
    NodeEvent,
    advance,
    event_for,
)
from rocm_exporter.outputs.node_condition.verdict import verdict_on
from rocm_exporter.sources.source import Source, status_of
from rocm_exporter.sources.status import Link
from rocm_exporter.supervision.backoff import Backoff

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 300.0  # as the kubelet's own, since each write goes to all who watch Nodes
LONGEST_TICK_SECONDS = 5.0
EVENT_ATTEMPTS = 8  # over four minutes
MAX_WAITING_EVENTS = 16


class Publisher:
    """The output. It owns what the condition should be, and what the server is known to have."""

    def __init__(self, account: Account, settle_seconds: float) -> None:
        self._api, self._node = NodeApi(ApiClient(account)), account.node
        self._settle_seconds = settle_seconds
        self._state: ConditionState | None = None  # None until the Node has been read
        self._written: NodeCondition | None = (
            None  # None also after a failure, which may have landed
        )
        self._heartbeat_at = self._retry_at = 0.0
        self._backoff = _backoff()
        self._events = asyncio.Queue[tuple[NodeEvent, str]](MAX_WAITING_EVENTS)
        self._cause: str | None = None  # of the last failure; empty after a success

    @contextlib.asynccontextmanager
    async def serving(self, source: Source) -> AsyncIterator[None]:
        """Leaving writes nothing: to stop, as for an update or a reboot, mends no GPU."""
        jobs = self._keep_condition(source), self._record_events(source)
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _keep_condition(self, source: Source) -> None:
        """On a timer of its own, since a sampler that has stopped is news too."""
        tick = min(source.snapshot.interval_seconds, LONGEST_TICK_SECONDS)
        while True:
            try:
                self._decide(source)
                if time.monotonic() >= self._retry_at and await self._send_what_is_due():
                    self._succeeded(source)
            except ApiError as error:
                self._failed(error, source)
            except Exception as error:  # a fault of ours must show, and must not end the output
                status_of(source).errors.add(OUTPUT, "the node condition", error)
                self._failed(ApiError("internal error", repr(error)), source)
            await asyncio.sleep(tick)

    def _decide(self, source: Source) -> None:
        if not (old := self._state):
            return
        published = old.condition.verdict if old.condition else None
        verdict, timestamp = verdict_on(source.snapshot, published), _timestamp()
        self._state = advance(old, verdict, self._settle_seconds, time.monotonic(), timestamp)
        if event := event_for(old.condition, self._state.condition):
            if self._events.full():
                self._events.get_nowait()
            self._events.put_nowait((event, timestamp))

    async def _send_what_is_due(self) -> bool:
        """Whether anything was."""
        if not self._state:
            self._written = await self._api.read_condition()
            self._state = ConditionState(self._written)
            return True
        wanted = self._state.condition
        if not wanted or (wanted == self._written and time.monotonic() < self._heartbeat_at):
            return False
        await self._api.write_condition(wanted, _timestamp())
        if wanted != self._written:
            log.info("%s is %s: %s", CONDITION, wanted.verdict.status, wanted.verdict.message)
        self._written = wanted
        return True

    def _succeeded(self, source: Source) -> None:
        self._backoff.reset()
        self._heartbeat_at = time.monotonic() + spread(HEARTBEAT_SECONDS)
        status_of(source).links[Link.NODE_CONDITION] = Feature(True)
        if self._cause != "":
            log.info("publishing %s on the Node %s", CONDITION, self._node)
        self._cause = ""

    def _failed(self, error: ApiError, source: Source) -> None:
        self._written = None
        self._retry_at = max(self._retry_at, time.monotonic() + retry_wait(self._backoff, error))
        status_of(source).links[Link.NODE_CONDITION] = Feature(False, f"{self._node}: {error}")
        if self._cause != error.cause:
            log.warning("cannot publish %s on the Node %s: %s", CONDITION, self._node, error)
        self._cause = error.cause

    async def _record_events(self, source: Source) -> None:
        """Apart from the condition, so that a refused Event never holds that up."""
        while True:
            event, timestamp = await self._events.get()
            with status_of(source).errors.containing(OUTPUT, "an Event of the Node"):
                await self._record(event, timestamp)

    async def _record(self, event: NodeEvent, timestamp: str) -> None:
        name, backoff = f"amdgpu.{uuid.uuid4().hex}", _backoff()
        for attempt in range(1, EVENT_ATTEMPTS + 1):
            try:
                await self._api.record(event, name, timestamp)
                return
            except ApiError as error:
                if attempt == EVENT_ATTEMPTS:
                    log.warning("gave up the Event %s: %s", event.reason, error)
                await asyncio.sleep(retry_wait(backoff, error))


def _backoff() -> Backoff:
    return Backoff(FIRST_RETRY_SECONDS, longest=HEARTBEAT_SECONDS)


def _timestamp() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
