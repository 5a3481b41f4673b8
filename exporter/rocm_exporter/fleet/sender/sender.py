"""Decides when a node sends. It only reads the store, off the loop, so it delays no sample."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import AsyncIterator, Callable

from msgspec.structs import replace

from rocm_exporter import __version__
from rocm_exporter.fleet.protocol import Receipt, SenderStatus, pack
from rocm_exporter.fleet.sender.client import FOREIGN_ANSWER, FleetClient, SendError
from rocm_exporter.fleet.sender.memory import memory_in
from rocm_exporter.fleet.sender.outbox import Offer, Outbox
from rocm_exporter.hardware.procfs import is_running
from rocm_exporter.history.report import HistoryError
from rocm_exporter.model import Feature
from rocm_exporter.settings import ServeSettings
from rocm_exporter.sources.sampler import Sampler, store_of
from rocm_exporter.sources.source import status_of
from rocm_exporter.sources.status import Link
from rocm_exporter.store.thread import StoreThread

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5  # for a new finding
REST_SECONDS = 2  # after a send, so that a storm of findings is no storm of sends
FIRST_READING_SECONDS = 30  # to wait for the boards, by which the service knows the node
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 4, 300
GOODBYE_SECONDS = 5  # Docker kills after 10


class RandomBackoff:
    """Each wait is random, so that nodes which failed together do not return together."""

    def __init__(self, chance: random.Random) -> None:
        self._chance, self._longest = chance, FIRST_RETRY_SECONDS

    def next_wait(self, retry_after: float) -> float:
        wait = retry_after + self._chance.uniform(0.25, 1) * self._longest
        self._longest = min(2 * self._longest, LONGEST_RETRY_SECONDS)
        return wait


class Sender:
    """Owns the outbox and the client. It raises SettingsError as it is made."""

    def __init__(self, settings: ServeSettings, store: Callable[[], StoreThread | None]) -> None:
        self._client, self._store = FleetClient(settings), store
        self._interval, self._procfs = settings.fleet_interval, settings.procfs
        self._outbox: Outbox | None = None

    async def send_all(self, *, is_stopping: bool = False) -> None:
        """Until the service has what the store has. Raises SendError and HistoryError."""
        status = SenderStatus(version=__version__, interval=self._interval, is_stopping=is_stopping)
        if is_stopping and await asyncio.to_thread(is_running, self._procfs, "slurmd"):
            status = replace(status, runs_slurmd=True)
        had_forgotten = False
        while True:
            outbox = self._current_outbox()
            offer, packed = await asyncio.to_thread(_packed_offer, outbox, status)
            receipt = await self._client.post(packed)
            if receipt.revisions.keys() != offer.run_ids:
                raise SendError(f"{self._client.url}: {FOREIGN_ANSWER}")
            if offer.left_out:
                log.warning("%d records are damaged or too large to be sent", offer.left_out)
            if receipt.refused:
                log.warning("the fleet service refused records: %s", "; ".join(receipt.refused))
            if offer.batch.recall:
                outbox.take_answer(offer, await self._pass_on(receipt))
            if outbox.take_receipt(offer, receipt):
                return
            if receipt.has_forgotten and had_forgotten:
                raise SendError(f"{self._client.url}: the services there must share one database")
            had_forgotten |= receipt.has_forgotten

    async def keep_sending(self, report: Callable[[Feature], None]) -> None:
        chance = random.Random()
        backoff = RandomBackoff(chance)
        while True:
            began, seen = time.monotonic(), self._urgent_writes()
            try:
                await self.send_all()
            except (SendError, HistoryError) as error:
                report(Feature(False, str(error)))
                await asyncio.sleep(backoff.next_wait(getattr(error, "retry_after", 0.0)))
            except Exception as error:
                log.exception("sending to the fleet service failed, and the rest goes on")
                report(Feature(False, repr(error)))
                await asyncio.sleep(backoff.next_wait(0.0))
            else:
                report(Feature(True))
                backoff = RandomBackoff(chance)
                await self._wait_to_send(seen, began + self._interval * chance.uniform(0.9, 1))

    async def say_goodbye(self) -> None:
        """A busy service gets further tries, since this node may never run again."""
        why = "no answer"
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(GOODBYE_SECONDS):
                while True:
                    try:
                        await self.send_all(is_stopping=True)
                        return
                    except (SendError, HistoryError) as error:
                        why = str(error)
                        if not getattr(error, "retry_after", 0.0):
                            break
                    await asyncio.sleep(random.uniform(0.2, 1))
        log.warning("the fleet service lacks this node's last records: %s", why)

    @property
    def has_records(self) -> bool:
        return bool((store := self._store()) and store.run_id)

    async def _pass_on(self, receipt: Receipt) -> bool:
        """Gives the store the fleet's memory. Returns False if it is to be asked for again."""
        try:
            memory = await asyncio.to_thread(memory_in, receipt.memory)
        except ValueError as error:
            log.warning("the fleet service's word on the boards is unreadable: %.200s", error)
            return True
        if memory and memory.boards is not None and (store := self._store()):
            store.hear(memory)
        return bool(memory and not memory.is_provisional)

    def _urgent_writes(self) -> int:
        return store.urgent_writes if (store := self._store()) else 0

    async def _wait_to_send(self, seen: int, until: float) -> None:
        await asyncio.sleep(min(REST_SECONDS, self._interval))
        while (left := until - time.monotonic()) > 0 and self._urgent_writes() == seen:  # noqa: ASYNC110
            await asyncio.sleep(min(POLL_SECONDS, left))

    def _current_outbox(self) -> Outbox:
        """An exporter that cannot keep the store must not speak for the one that does."""
        store = self._store()
        if not (store and store.folder and (run := store.run_id)):
            raise HistoryError("the store has not been written, so there is nothing to send")
        if not self._outbox or self._outbox.run != run:
            self._outbox = Outbox(store.folder, run)
        return self._outbox


@contextlib.asynccontextmanager
async def sending(settings: ServeSettings, sampler: Sampler) -> AsyncIterator[None]:
    """Enter it before the sampler, so that the goodbye has the last sample."""
    sender, links = Sender(settings, lambda: store_of(sampler)), status_of(sampler).links

    def report(feature: Feature) -> None:
        if feature.up != links.get(Link.FLEET, Feature(True)).up:
            if feature.up:
                log.info("the fleet service takes records again")
            else:
                log.warning("records wait for the fleet service: %s", feature.detail)
        links[Link.FLEET] = feature

    async def work() -> None:
        until = time.monotonic() + FIRST_READING_SECONDS
        while not (sampler.snapshot.node_read and sender.has_records) and time.monotonic() < until:  # noqa: ASYNC110
            await asyncio.sleep(POLL_SECONDS)
        await asyncio.sleep(POLL_SECONDS)  # for the store to write that sample
        await sender.keep_sending(report)

    task = asyncio.create_task(work())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
        if sender.has_records:
            await sender.say_goodbye()


def _packed_offer(outbox: Outbox, status: SenderStatus) -> tuple[Offer, bytes]:
    offer = outbox.offer(status)
    return offer, pack(offer.batch)
