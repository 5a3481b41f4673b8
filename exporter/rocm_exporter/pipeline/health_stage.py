"""The pipeline's last stage: the rules give faults, and the history, if kept, has its say."""

from collections.abc import Collection, Mapping, Sequence

from rocm_exporter._helpers.error_counts import PIPELINE, ErrorCounts
from rocm_exporter.hardware.messages import GpuDescription
from rocm_exporter.health.events import EventHistory
from rocm_exporter.health.facts import GpuFacts, joined_in_hives
from rocm_exporter.health.monitor import HealthMonitor, health_of
from rocm_exporter.history.fault_history import FaultHistory, HealthReview, HealthSample
from rocm_exporter.history.occupants import OccupantTracker
from rocm_exporter.history.records import HistoryChanges, OperatorRecords, StoredHistory
from rocm_exporter.model import GpuInfo, Occupant
from rocm_exporter.pipeline.checkpoint import HealthState
from rocm_exporter.settings import SamplerSettings


class HealthStage:
    """Owns the health monitor, who was on each GPU, and, once the store is read, the history."""

    def __init__(
        self,
        settings: SamplerSettings,
        hostname: str,
        events: EventHistory,
        errors: ErrorCounts,
        state: HealthState,
    ) -> None:
        self.occupants = OccupantTracker()
        self._settings, self._hostname, self._state = settings, hostname, state
        self._events, self._errors = events, errors
        self._monitor = HealthMonitor(state.monitor, settings.health, settings.expect_gpus, errors)
        self._history: FaultHistory | None = None

    @property
    def vacated(self) -> Collection[str]:
        """The addresses whose board has moved to another."""
        return self._history.vacated if self._history else ()

    @property
    def remembered(self) -> Collection[str]:
        """The addresses of the boards that the history takes for this node's."""
        return self._history.addresses if self._history else ()

    def restore(
        self, stored: StoredHistory, given: OperatorRecords, now: float, wall: float
    ) -> None:
        """The stored history is taken only once."""
        if not self._history:
            self._history = FaultHistory(
                stored, self._settings, self._events, self.occupants, now, wall
            )
        self._history.take_from_operators(given)

    def resume(self, earlier: HealthState, gap_seconds: float, now: float) -> None:
        """Adds an earlier run's state to this one's, which is ahead of it if the store was slow."""
        state = self._state
        for address, status in earlier.statuses.items():
            own = state.statuses.setdefault(address, status)
            own.last_success_at = own.last_success_at or status.last_success_at
        for address, monitored in earlier.monitor.items():
            state.monitor.setdefault(address, monitored.after_restart(gap_seconds, now))
        self._events.restore(earlier.lines)
        state.lines |= {address: self._events.latest(address) for address in earlier.lines}

    def stored_device(self, address: str) -> GpuDescription | None:
        return self._history.stored_device(address) if self._history else None

    def missing_boards(
        self, seen: Mapping[str, GpuInfo], on_bus: set[str], is_complete: bool, wall: float
    ) -> list[GpuDescription]:
        with self._errors.containing(PIPELINE, "the list of boards"):
            if self._history:
                return self._history.match_boards(seen, on_bus, is_complete, wall)
        return []

    def review(
        self,
        gpus: Sequence[GpuFacts],
        indexes: Mapping[str, int],
        released: int,
        node_read: bool,
        now: float,
        wall: float,
    ) -> HealthReview:
        """`released` counts the GPUs that other drivers hold."""
        self._state.lines |= {gpu.device.address: gpu.logged for gpu in gpus if gpu.logged}
        with joined_in_hives(gpus):
            faults = {gpu.device.address: self._monitor.check(gpu, wall) for gpu in gpus}
            node_faults = self._monitor.check_node(gpus, released, now, wall)
            if self._history:
                with self._errors.containing(PIPELINE, "the history"):
                    sample = HealthSample(
                        gpus, faults, node_faults, node_read, self._hostname, indexes
                    )
                    return self._history.review(sample, now, wall)
        return HealthReview(
            {address: health_of([f.finding for f in own]) for address, own in faults.items()},
            tuple(fault.finding for fault in node_faults),
        )

    def last_occupants(self, address: str) -> tuple[Occupant, ...]:
        remembered = self._history.last_occupants(address) if self._history else ()
        return self.occupants.last_on(address) or remembered

    def take_changes(self) -> HistoryChanges | None:
        return self._history.take_changes() if self._history else None
