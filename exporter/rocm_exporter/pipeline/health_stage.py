"""The pipeline's last stage: the rules give faults, and the history, if kept, has its say."""

from collections.abc import Collection, Mapping, Sequence

from rocm_exporter._helpers.error_counts import PIPELINE, RULE, ErrorCounts
from rocm_exporter.hardware.messages import GpuDescription
from rocm_exporter.health.events import EventHistory
from rocm_exporter.health.facts import GpuFacts, joined_in_hives
from rocm_exporter.health.monitor import HealthMonitor, health_of
from rocm_exporter.health.nics import NetworkFacts, NicFault, NicMonitor
from rocm_exporter.history.fault_history import FaultHistory, HealthReview, HealthSample
from rocm_exporter.history.occupants import OccupantTracker
from rocm_exporter.history.records import HistoryChanges
from rocm_exporter.model import Feature, GpuInfo, Occupant
from rocm_exporter.pipeline.checkpoint import HealthState
from rocm_exporter.pipeline.stored import StoredState
from rocm_exporter.settings import SamplerSettings


class HealthStage:
    """Owns the health monitors, who was on each GPU, and, once the store is read, the history."""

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
        self._nic_monitor = NicMonitor(state.nics, settings.health)
        self._history: FaultHistory | None = None

    @property
    def vacated(self) -> Collection[str]:
        """The addresses whose board has moved to another."""
        return self._history.vacated if self._history else ()

    @property
    def remembered(self) -> Collection[str]:
        """The addresses of the boards that the history takes for this node's."""
        return self._history.addresses if self._history else ()

    @property
    def features(self) -> dict[str, Feature]:
        return self._history.features if self._history else {}

    def restore(self, state: StoredState, now: float, wall: float) -> None:
        """The stored history is taken only once."""
        stored = state.history
        if not self._history:
            self._history = FaultHistory(
                stored, self._settings, self._events, self.occupants, now, wall
            )
            if self._settings.nics and stored.last_boot:
                self._nic_monitor.remember(stored.last_boot.nics, self._history.nic_symptoms(now))
        self._history.take_from_operators(state.from_operators)
        self._history.take_from_fleet(state.from_fleet)

    def resume(self, earlier: HealthState, gap_seconds: float, now: float) -> None:
        """Adds an earlier run's state to this one's, which is ahead of it if the store was slow."""
        state = self._state
        for address, status in earlier.statuses.items():
            own = state.statuses.setdefault(address, status)
            own.last_success_at = own.last_success_at or status.last_success_at
        for address, monitored in earlier.monitor.items():
            state.monitor.setdefault(address, monitored.after_restart(gap_seconds, now))
        if self._settings.nics:
            self._nic_monitor.resume(earlier.nics)
        self._events.restore(earlier.lines)
        state.lines |= {address: self._events.latest(address) for address in earlier.lines}

    def stored_device(self, address: str) -> GpuDescription | None:
        return self._history.stored_device(address) if self._history else None

    def missing_boards(
        self,
        seen: Mapping[str, GpuInfo],
        on_bus: set[str],
        is_complete: bool,
        now: float,
        wall: float,
    ) -> list[GpuDescription]:
        with self._errors.containing(PIPELINE, "the list of boards"):
            if self._history:
                return self._history.match_boards(seen, on_bus, is_complete, now, wall)
        return []

    def review(
        self,
        gpus: Sequence[GpuFacts],
        network: NetworkFacts,
        indexes: Mapping[str, int],
        released: int,
        node_read: bool,
        now: float,
        wall: float,
    ) -> HealthReview:
        """`released` counts the GPUs that other drivers hold."""
        self._state.lines |= {gpu.device.address: gpu.logged for gpu in gpus if gpu.logged}
        nic_faults = self._check_nics(network, now, wall)
        with joined_in_hives(gpus):
            faults = {gpu.device.address: self._monitor.check(gpu, wall) for gpu in gpus}
            node_faults = self._monitor.check_node(gpus, released, now, wall)
            if self._history:
                with self._errors.containing(PIPELINE, "the history"):
                    sample = HealthSample(
                        gpus=gpus,
                        faults=faults,
                        node_faults=node_faults,
                        nic_faults=nic_faults,
                        nics=self._nic_monitor.known,
                        node_read=node_read,
                        hostname=self._hostname,
                        indexes=indexes,
                    )
                    return self._history.review(sample, now, wall)
        return HealthReview(
            {address: health_of([f.finding for f in own]) for address, own in faults.items()},
            tuple(fault.finding for fault in (*node_faults, *(n.fault for n in nic_faults))),
        )

    def _check_nics(self, network: NetworkFacts, now: float, wall: float) -> list[NicFault]:
        with self._errors.containing(RULE, "the NICs' health rules"):
            if self._history and self._history.take_change_of_machine():
                self._nic_monitor.forget_remembered()
            if (
                self._history
                and self._settings.nics
                and (ports := self._history.take_heard_ports())
            ):
                self._nic_monitor.remember(ports, self._history.nic_symptoms(now))
            self._nic_monitor.check(network, now, wall)
        return list(self._nic_monitor.faults(network.ports))

    def last_occupants(self, address: str) -> tuple[Occupant, ...]:
        remembered = self._history.last_occupants(address) if self._history else ()
        return self.occupants.last_on(address) or remembered

    def take_changes(self) -> HistoryChanges | None:
        return self._history.take_changes() if self._history else None
