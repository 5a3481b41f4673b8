"""Keeps the store from a thread of its own, so that a disk that fails or hangs holds up nothing."""

import enum
import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path

from rocm_exporter.hardware.files import read_text
from rocm_exporter.hardware.procfs import read_boot_id
from rocm_exporter.history.heard import FleetMemory, FromFleet
from rocm_exporter.history.report import HistoryError
from rocm_exporter.model import Feature
from rocm_exporter.pipeline.stored import StoredState, StoreUpdate
from rocm_exporter.settings import SamplerSettings
from rocm_exporter.store import losses
from rocm_exporter.store.database import USUAL_FOLDER, UnreadableStoreError, explaining, folder_of
from rocm_exporter.store.locked_store import LockedStore
from rocm_exporter.store.writes import CROWDED_JOURNAL_BYTES, FULL_JOURNAL_BYTES, WriteBatch
from rocm_exporter.usage.hours import HOUR

log = logging.getLogger(__name__)

POLL_SECONDS = 1  # for acknowledgements and cordons
JOB_POLL_SECONDS = 0.25  # so that a job is known before its first process
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 1, 30
HUNG_SECONDS = 10
AWAITED_SECONDS = 300  # and so less than the alert on GPUs that give no data waits
SHOWN_LOSSES = 3


class Access(enum.Enum):
    KEEP = enum.auto()
    READ = enum.auto()  # once, for a command that may run beside the exporter


class StoreThread:
    """Owns the thread, and what waits to be written. Only `stop` blocks.

    The thread calls `on_change` after its first try, and when it has read something new.
    """

    def __init__(
        self,
        settings: SamplerSettings,
        access: Access,
        on_change: Callable[[], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.folder: Path | None = None
        self.stored: StoredState | None = None
        self.urgent_writes = 0  # counts those of findings and of operators' records
        self._settings, self._access = settings, access
        self._on_change, self._clock = on_change, clock
        self._from_fleet = FromFleet(is_expected=False if access is Access.KEEP else None)
        self._file: LockedStore | None = None
        self._feature: Feature | None = None
        self._busy_since: float | None = None
        self._may_be_read = True  # as far as is known
        self._awaited_until = clock() + AWAITED_SECONDS
        self._start_time = time.time()
        self._guard = threading.Lock()  # of the batches
        self._waiting = WriteBatch()
        self._unconfirmed = WriteBatch()  # whose write is under way, or has reported failure
        self._standing = WriteBatch()  # what a new file would need again
        self._wake, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="store", daemon=True)

    @property
    def feature(self) -> Feature | None:
        """None if there is no folder, and during the first try."""
        since = self._busy_since
        if since is not None and time.monotonic() - since > HUNG_SECONDS:
            work = self._file and self._file.long_work
            why = f"the store is being {work}" if work else "the disk does not answer"
            return Feature(False, f"{self.folder or self._settings.state_dir}: {why}")
        return self._feature

    @property
    def features(self) -> dict[str, Feature]:
        """The store's own, and three that are there only while something is wrong."""
        features = {"store": feature} if (feature := self.feature) else {}
        if self._is_unread and feature:
            features["store_history"] = Feature(False, "its cordons and past faults are unread")
        if self._file and (lost := self._file.losses):
            words = "; ".join(loss.message for loss in lost[-SHOWN_LOSSES:])
            features["store_records"] = Feature(False, words)
        if self._file and self._file.unfitness and not self._settings.simulated:
            features["store_disk"] = Feature(False, self._file.unfitness)
        return features

    @property
    def run_id(self) -> str | None:
        """None until this exporter has written to the store."""
        return self._file.run_id if self._file else None

    @property
    def is_awaited(self) -> bool:
        """The wait ends, or a disk that has failed for good would cost the GPUs' health for good.

        From then on, schedulers go by the feature `store_history`.
        """
        return self._is_unread and self._clock() < self._awaited_until

    @property
    def _is_unread(self) -> bool:
        """Whether there may be a history that is ours to read, and that is still unread."""
        return not self.stored and self._may_be_read

    @property
    def out_of_service(self) -> dict[str, list[str]]:
        """Reasons by address, from a store that could be looked into, but not taken up."""
        return self._file.out_of_service if self._file else {}

    def unwritten_in(self, period: losses.Period) -> list[str]:
        """In words, what a failing store lacks of that period."""
        periods = losses.periods_of((hour, hour) for hour in self._unwritten_hours())
        if not any(losses.overlap(period, each) for each in periods):
            return []
        return [f"usage {losses.in_words(periods)} waits for the store to work again"]

    def hear(self, memory: FleetMemory | None) -> None:
        """From a fleet service, for the pipeline. None says only that there is such a service."""
        self._from_fleet = FromFleet(is_expected=True, memory=memory)
        self._wake.set()

    def start(self) -> None:
        self._thread.start()

    def save(self, update: StoreUpdate) -> None:
        if self._access is Access.KEEP and any(update):
            batch = WriteBatch.of(*update)
            with self._guard:
                self._standing = self._standing.followed_by(batch).what_stands()
                self._waiting = self._waiting.followed_by(batch)
            self._wake.set()

    def stop(self, seconds: float) -> None:
        """Waits that long for the last write."""
        self._stopping.set()
        self._wake.set()
        self._thread.join(seconds)

    def _unwritten_hours(self) -> set[int]:
        if not (feature := self.feature) or feature.up:
            return set()
        with self._guard:
            batches = self._unconfirmed, self._waiting
            hours = {key[0] for batch in batches for key in batch.hours.rows}
            return hours.union(*(batch.dropped.hours for batch in batches if batch.dropped))

    def _mark_unwritten(self) -> None:
        if self._file and self._file.unwritten:
            # Until the store has been read, the whole run's rows wait in the pipeline.
            run = {int(wall // HOUR) for wall in (self._start_time, time.time())}
            self._file.unwritten.set(self._unwritten_hours() if self._file.stored else run)

    def _run(self) -> None:
        retry_seconds, is_first = FIRST_RETRY_SECONDS, True
        while True:
            is_last = self._stopping.is_set()
            self._wake.clear()
            self._busy_since = time.monotonic()
            self._feature, has_failed = self._try(is_last)
            self._mark_unwritten()
            self._busy_since = None
            if self._read_changes() or is_first:
                self.urgent_writes += 1
                self._on_change()
            if is_last or not self._feature or self._access is Access.READ:
                break
            if not has_failed:
                has_jobs = self._file and self._file.has_jobs
                self._sleep(JOB_POLL_SECONDS if has_jobs else POLL_SECONDS, self._wake)
                retry_seconds = FIRST_RETRY_SECONDS
            else:
                self._sleep(retry_seconds, self._stopping)
                retry_seconds = min(2 * retry_seconds, LONGEST_RETRY_SECONDS)
            is_first = False
        if self._file:
            self._file.close()
            self._file.unlock()

    def _sleep(self, seconds: float, unless: threading.Event) -> None:
        unless.wait(seconds)

    def _try(self, is_last: bool) -> tuple[Feature | None, bool]:
        """Returns the store's state, and whether the try failed."""
        try:
            if not (file := self._file or self._find_file()):
                self._may_be_read = False
                return None, False
            if self._access is Access.READ:
                file.read()
                file.read_jobs(self._clock())
                return Feature(True), False
            # Most tries between samples have nothing to write or to read.
            is_idle = not (is_last or self._waiting.boot or self._waiting.checkpoint)
            if file.is_unchanged() and is_idle and self._feature == Feature(True):
                file.read_jobs(self._clock())
                return self._feature, False
            return self._exchange(file, is_last), False
        except HistoryError as error:
            self._may_be_read = isinstance(error, UnreadableStoreError)
            return Feature(False, str(error)), True
        except Exception as error:
            if self._feature is None or self._feature.up:
                log.exception("the store failed, and the rest goes on")
            return Feature(False, repr(error)), True

    def _find_file(self) -> LockedStore | None:
        with explaining(USUAL_FOLDER):
            self.folder = folder_of(self._settings.state_dir)
        sysfs, boot_id = self._settings.sysfs, read_boot_id(self._settings.procfs)
        machine_id = read_text(f"{sysfs}/class/dmi/id/product_uuid") or ""  # only root may
        self._file = LockedStore(self.folder, boot_id, sysfs, machine_id) if self.folder else None
        return self._file

    def _exchange(self, file: LockedStore, is_last: bool) -> Feature:
        def share_what_is_read() -> None:
            if not self.stored:
                file.read_jobs(self._clock())
                if self._read_changes() and self._feature:
                    self._on_change()

        try:
            is_reopened = file.keep_open(share_what_is_read)
        finally:
            file.read_jobs(self._clock())  # a full disk must not stop their counters
        is_written = file.has_written(self._unconfirmed)
        with self._guard:
            earlier = self._standing if is_reopened else WriteBatch()
            if not is_written:
                earlier = earlier.followed_by(self._unconfirmed)
            self._waiting, self._unconfirmed = earlier.followed_by(self._waiting), WriteBatch()
        size = file.journal_bytes()
        with self._guard:
            limit = FULL_JOURNAL_BYTES if self._waiting.has_findings else CROWDED_JOURNAL_BYTES
            if size < limit or is_last:
                self._unconfirmed, self._waiting = self._waiting, WriteBatch()
        file.write(batch := self._unconfirmed)
        self._unconfirmed = WriteBatch()
        self.urgent_writes += batch.has_findings
        file.tidy(batch)
        if size >= CROWDED_JOURNAL_BYTES:
            why = "a program keeps reading the store, and its journal is full, so records wait"
            return Feature(False, f"{self.folder}: {why}")
        return Feature(True)

    def _read_changes(self) -> bool:
        before, read = self.stored, self._file.stored if self._file else None
        self.stored = read and read._replace(from_fleet=self._from_fleet)
        if not before or not self.stored:
            return self.stored is not None
        has_heard = before.from_fleet.memory is not self.stored.from_fleet.memory
        return has_heard or before.from_operators != self.stored.from_operators
