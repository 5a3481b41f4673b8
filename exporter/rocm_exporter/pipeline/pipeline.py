"""Builds each snapshot: raw readings, then counters, then usage, then health.

Once made, it does no I/O and reads no clock, so a test runs an hour through it in seconds.
"""

import itertools
import os
import socket
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from rocm_exporter import __version__
from rocm_exporter._helpers.error_counts import PIPELINE, ErrorCounts
from rocm_exporter.hardware.messages import RawGpu, RawNode, ReadStatus
from rocm_exporter.health.checks import BOOT_SECONDS
from rocm_exporter.health.events import EventHistory
from rocm_exporter.health.facts import GpuFacts
from rocm_exporter.health.nics import NetworkFacts
from rocm_exporter.model import (
    FRESH_INTERVALS,
    ExporterState,
    Feature,
    Gpu,
    GpuInfo,
    Snapshot,
)
from rocm_exporter.pipeline.checkpoint import Checkpoint
from rocm_exporter.pipeline.counters import CounterState, GpuCounters
from rocm_exporter.pipeline.freshness import aged
from rocm_exporter.pipeline.health_stage import HealthStage
from rocm_exporter.pipeline.loads import load_of
from rocm_exporter.pipeline.nics import NicStage, with_network
from rocm_exporter.pipeline.stored import StoredState, StoreUpdate, UsageBatch
from rocm_exporter.pipeline.tracker import GpuTracker, StatusState
from rocm_exporter.pipeline.usage_stage import UsageSample, UsageStage
from rocm_exporter.settings import OFF, SamplerSettings
from rocm_exporter.supervision.events import Round
from rocm_exporter.tenants.names import Lookups
from rocm_exporter.usage.hours import HourlyUsage
from rocm_exporter.usage.jobs import JobProgress, JobTracker

ROWS_BEFORE_THE_STORE = 2000  # of use, that wait for a store that is slow to open


class Pipeline:
    """Owns a tracker for each GPU, the stages of NICs and of usage, and the health stage."""

    def __init__(
        self, settings: SamplerSettings, lookups: Lookups, events: EventHistory, errors: ErrorCounts
    ) -> None:
        self._settings = settings
        self._lookups = lookups
        self._events = events
        # In a pod, the host name is the pod's.
        self._hostname = os.environ.get("NODE_NAME") or socket.gethostname()
        self._trackers: dict[str, GpuTracker] = {}
        self._node: RawNode | None = None  # the last reading
        self._node_read = False
        self._given_up: set[str] = set()  # lost GPUs that an operator has taken off the list
        self._sequence = itertools.count(1)
        self._errors = errors
        self._checkpoint = Checkpoint()
        self._usage = UsageStage(settings, lookups, errors, self._checkpoint, now=0.0)
        self._nics = NicStage(settings.interval, self._checkpoint.nics)
        self._jobs = JobTracker("", JobProgress())
        self._unsaved_hours, self._has_store = HourlyUsage(), False
        self.latest_hours = HourlyUsage()  # what the last update added
        self._health = HealthStage(
            settings, self._hostname, events, errors, self._checkpoint.health
        )
        self._state = ExporterState(
            version=__version__,
            expected_gpus=settings.expect_gpus,
            container_labels=settings.label_keys,
        )

    def restore(self, stored: StoredState, now: float, wall: float) -> None:
        """Takes what the store has. From then on, `to_store` has what it should save."""
        self._health.restore(stored, now, wall)
        if not self._has_store:
            boot, last = stored.history.boot_id, stored.checkpoint
            self._jobs, self._has_store = JobTracker(boot, stored.job_progress), True
            if last.boot != boot or not 0 < last.saved_at <= now:
                self._unsaved_hours.merge(self._usage.follow_reboot(last, now))
            else:
                self._resume(last, now)
            if not last.attribution:  # it could not be read
                self._usage.follow_loss(self._jobs.last_booked_time, now, wall)
            self._checkpoint.boot = boot
        self._jobs.note(stored.jobs, now)

    def _resume(self, last: Checkpoint, now: float) -> None:
        self._health.resume(last.health, now - last.saved_at, now)
        self._nics.resume(last.nics)
        if not self._trackers:  # once this run's counters are served, they must not leap
            self._checkpoint = replace(
                last, health=self._checkpoint.health, nics=self._checkpoint.nics
            )
            self._usage = UsageStage(
                self._settings, self._lookups, self._errors, self._checkpoint, now
            )
        else:
            self._usage.follow_late(last)

    def to_store(self, now: float, wall: float) -> StoreUpdate:
        """Encode it before the next sample, which changes the checkpoint."""
        hours, self._unsaved_hours = self._unsaved_hours, HourlyUsage()
        checkpoint, jobs = self._checkpoint, self._jobs
        checkpoint.saved_at, checkpoint.saved_time = now, wall
        usage = UsageBatch(checkpoint, jobs.progress(wall), hours, frozenset(jobs.finished))
        return StoreUpdate(self._health.take_changes(), usage)

    def observe_nics(self, outcome: Round) -> None:
        """Takes a round of the NICs' workers. It shows in the next snapshot."""
        self._nics.observe(outcome)

    def update(self, outcome: Round, now: float, wall: float) -> Snapshot:
        """`now` is on the monotonic clock, and `wall` is Unix time."""
        self._node = outcome.reading or self._node
        node = self._with_known_functions(self._node or RawNode())
        self._state = replace(self._state, start_time=self._state.start_time or wall)
        self._track(node, outcome, now)
        if self._node and all(self._trackers[address].status for address in node.bound):
            self._node_read = True
        self._track_missing(node, now, wall)
        trackers = [t for _, t in sorted(self._trackers.items()) if self._is_ours(t)]
        fresh = {t.device.address for t in trackers if self._is_fresh(t, now)}

        network = self._nics.facts(now)
        usage = self._attribute(trackers, fresh, network, now, wall)
        containers, processes = usage.containers, usage.processes
        self._events.note_processes(processes, now)
        self._health.occupants.note(containers, processes, wall)
        self._events.note_virtual_functions(
            t.device.address for t in trackers if t.device.info.virtual_function
        )

        facts = [self._facts(t, t.device.address in fresh, now) for t in trackers]
        indexes = self._indexes(node)
        review = self._health.review(
            facts, network, indexes, len(node.released), self._node_read, now, wall
        )
        gpus = tuple(
            replace(self._gpu(self._trackers[address], indexes[address], now, wall), health=health)
            for address, health in review.healths.items()
        )
        self._given_up = {t.device.address for t in trackers} - review.healths.keys()
        if not usage.is_attributed:  # or every GPU would seem unused
            gpus = tuple(replace(gpu, processes_known=False) for gpu in gpus)
        self._state = self._next_state(node, outcome, wall)
        snapshot = Snapshot(
            sequence=next(self._sequence),
            time=wall,
            interval_seconds=self._settings.interval,
            hostname=self._hostname,
            simulated=self._settings.simulated,
            node_read=self._node_read,
            gpus=gpus,
            nics=tuple(port.nic for port in network.ports.values()),
            nics_pending=self._settings.nics and not self._nics.last_round,
            containers=containers,
            allocations=usage.allocations,
            access=usage.access,
            holds=usage.holds,
            processes=processes,
            node_findings=review.node_findings,
            acknowledged=review.acknowledged,
            node_event_counts=self._events.counts(None),
            events=self._events.recent(),
            exporter=self._state,
        )
        return aged(snapshot, 0)

    def _with_known_functions(self, node: RawNode) -> RawNode:
        """A guest's function is no GPU of this node, unless it has been listed as one."""
        known = {*self._trackers, *self._health.remembered}.intersection(node.guest_functions)
        return replace(node, released=(*node.released, *known)) if known else node

    def _track(self, node: RawNode, outcome: Round, now: float) -> None:
        # The log also tells of a GPU that left the bus before we started.
        for address in (*node.bound, *node.unbound, *outcome.hung, *self._events.lost_gpus()):
            if address not in self._trackers:
                self._add_tracker(address, now)
        skipped = {device.address: device for device in node.skipped}
        reading = outcome.reading or RawNode()
        readings = {gpu.device.address: gpu for gpu in reading.gpus}
        for address, tracker in self._trackers.items():
            if not tracker.raw:
                # Only if it has answered in this boot: a reboot may have changed the board.
                has_answered = tracker.state.last_success_at is not None
                stored = self._health.stored_device(address) if has_answered else None
                tracker.describe(skipped.get(address), stored)
            if not outcome.is_sequel:
                tracker.begin_sample()
            if address in node.released:  # its counters go on if it comes back
                tracker.lose(ReadStatus.RELEASED, now)
            elif address in node.unbound:
                tracker.lose(ReadStatus.UNBOUND, now)
            elif self._node and address not in node.bound:
                tracker.lose(ReadStatus.LOST, now)
            elif address in outcome.hung:
                tracker.lose(ReadStatus.HUNG, now, outcome.hung[address])
            elif address in reading.misread:
                tracker.lose(ReadStatus.MISREAD, now, reading.misread[address])
            else:
                self._observe(tracker, readings.get(address), now)

    def _add_tracker(self, address: str, now: float) -> GpuTracker:
        interval, states = self._settings.interval, self._checkpoint.counters
        is_resumed = address in states
        state = states.setdefault(address, CounterState(since=self._state.start_time or 0.0))
        counters = GpuCounters(interval, state, is_resumed=is_resumed)
        status = self._checkpoint.health.statuses.setdefault(address, StatusState())
        tracker = self._trackers[address] = GpuTracker(address, status, counters, interval, now)
        return tracker

    def _track_missing(self, node: RawNode, now: float, wall: float) -> None:
        """A board that the history knows, and the bus lacks, is a lost GPU."""
        if not self._node:
            return
        on_bus = {*node.bound, *node.unbound, *node.released}
        trackers = self._trackers
        seen = {a: t.device.info for a, t in trackers.items() if t.status and a in on_bus}
        seen |= {address: GpuInfo() for address in node.released if address not in seen}
        # A GPU that the driver has passed over will never say which board it is.
        awaited = () if node.bound and now > BOOT_SECONDS else node.unbound
        is_complete = all(trackers[a].device.info.device_id for a in (*node.bound, *awaited))
        is_complete = is_complete and self._node_read
        missing = self._health.missing_boards(seen, on_bus, is_complete, now, wall)
        for device in missing if self._node_read else ():  # until then, it may be in another slot
            tracker = trackers.get(device.address) or self._add_tracker(device.address, now)
            tracker.lose(ReadStatus.LOST, now)
            # A board that moves into a lost one's slot changes places with it.
            was, now_is = tracker.device.info, device.info
            if not tracker.raw or (was.serial, was.unique_id) != (now_is.serial, now_is.unique_id):
                tracker.device = device

    def _indexes(self, node: RawNode) -> dict[str, int]:
        """In PCI order. A GPU that is lost, or held by another driver, keeps its place."""
        tracked = (address for address, t in self._trackers.items() if not self._has_moved(t))
        addresses = sorted({*tracked, *node.released, *self._health.remembered})
        return {address: index for index, address in enumerate(addresses)}

    def _has_moved(self, tracker: GpuTracker) -> bool:
        return tracker.status is ReadStatus.LOST and tracker.device.address in self._health.vacated

    def _is_ours(self, tracker: GpuTracker) -> bool:
        return tracker.status is not ReadStatus.RELEASED and not self._has_moved(tracker)

    def _observe(self, tracker: GpuTracker, raw: RawGpu | None, now: float) -> None:
        try:
            tracker.observe(raw)
        except Exception as error:
            self._errors.add(PIPELINE, f"the counting for {tracker.device.address}", error)
            tracker.lose(ReadStatus.MISREAD, now, repr(error))

    def _attribute(
        self,
        trackers: Sequence[GpuTracker],
        fresh: set[str],
        network: NetworkFacts,
        now: float,
        wall: float,
    ) -> UsageSample:
        loads = with_network([load_of(t, t.device.address in fresh) for t in trackers], network)
        devices = (t.device for t in trackers if t.up or t.device.address not in self._given_up)
        gpus = [Gpu(address=d.address, info=d.info, partitions=d.partitions) for d in devices]
        usage = self._usage.update(loads, gpus if self._node_read else None, self._jobs, now, wall)
        self.latest_hours = usage.hours
        if self._settings.state_dir != OFF:
            self._unsaved_hours.merge(usage.hours)
            if not self._has_store:
                self._unsaved_hours.keep_newest(ROWS_BEFORE_THE_STORE)
        return usage

    def _is_fresh(self, tracker: GpuTracker, now: float) -> bool:
        if not tracker.raw or not tracker.readings:
            return False
        return now - tracker.raw.read_at <= FRESH_INTERVALS * self._settings.interval

    def _facts(self, tracker: GpuTracker, fresh: bool, now: float) -> GpuFacts:
        return GpuFacts(
            now=now,
            thresholds=self._settings.health,
            device=tracker.device,
            status=tracker.status if fresh or not tracker.readings else None,
            status_since=tracker.status_since,
            was_read=tracker.status is not None,
            problem=tracker.problem,
            last_success_at=tracker.state.last_success_at,
            raw=tracker.raw if fresh else None,
            readings=tracker.readings if fresh else None,
            ecc_counts=tracker.ecc_counts,
            logged=self._events.latest(tracker.device.address),
        )

    def _gpu(self, tracker: GpuTracker, index: int, now: float, wall: float) -> Gpu:
        device, raw, readings = tracker.device, tracker.raw, tracker.readings
        success_at = tracker.state.last_success_at
        gpu = Gpu(
            address=device.address,
            info=replace(device.info, index=index),
            partitions=device.partitions,
            firmware=device.firmware,
            up=tracker.up,
            asleep=tracker.status is ReadStatus.ASLEEP,
            last_success_time=None if success_at is None else wall - (now - success_at),
            read_errors=tracker.read_errors,
            event_counts=self._events.counts(device.address),
        )
        if not tracker.up or not self._is_fresh(tracker, now):
            gpu = replace(gpu, last_occupants=self._health.last_occupants(device.address))
        if not raw or not readings:
            return gpu
        if readings.counters.energy_joules is not None:
            joules = self._usage.unattributed_joules(device.address)
            counters = replace(readings.counters, unattributed_energy_joules=joules)
            readings = replace(readings, counters=counters)
        return replace(
            gpu,
            source=raw.source,
            source_note=raw.source_note,
            table_version=raw.table_version,
            table_decoded=raw.table_decoded,
            readings=readings,
            age_seconds=max(0.0, now - raw.read_at),
            read_seconds=raw.read_seconds,
            processes_known=raw.uses_complete,
        )

    def _next_state(self, node: RawNode, outcome: Round, wall: float) -> ExporterState:
        state = self._state
        features = {
            "worker": Feature(outcome.failure is None, outcome.failure or ""),
            **node.features,
            **self._events.features,
            **self._lookups.features(),
            **self._usage.features,
            **self._health.features,
            **self._nics.features,
        }
        errors, of_nics = Counter(outcome.errors), self._nics.last_round or Round(reading=None)
        errors.update(of_nics.errors)
        return replace(
            state,
            library_version=node.library_version,
            sample_seconds=outcome.seconds,
            last_success_time=wall if outcome.reading else state.last_success_time,
            samples=state.samples if outcome.is_sequel else state.samples + 1,
            errors=dict(errors),
            abandoned_workers=outcome.abandoned_workers + of_nics.abandoned_workers,
            features=features,
        )
