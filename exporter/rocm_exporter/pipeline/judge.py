"""The pipeline's last stage: the rules give faults, and the history, if kept, has its say."""

from collections.abc import Collection, Mapping, Sequence

from rocm_exporter._helpers.error_counts import PIPELINE, ErrorCounts
from rocm_exporter.hardware.messages import Device
from rocm_exporter.health.events import EventHistory
from rocm_exporter.health.facts import Facts, joined_in_hives
from rocm_exporter.health.monitor import HealthMonitor, health_of
from rocm_exporter.history import slots
from rocm_exporter.history.historian import Historian, Review, Sample
from rocm_exporter.history.occupants import Occupancy
from rocm_exporter.history.records import Acknowledgements, Changes, Memory, Slot
from rocm_exporter.model import GpuInfo, Occupant
from rocm_exporter.settings import SamplerSettings


class Judge:
    """Owns the health monitor, who was on each GPU, and, once there is a memory, the historian."""

    def __init__(
        self,
        settings: SamplerSettings,
        hostname: str,
        machine: str,
        events: EventHistory,
        errors: ErrorCounts,
    ) -> None:
        self.occupancy = Occupancy()
        self._settings, self._hostname, self._machine = settings, hostname, machine
        self._events, self._errors = events, errors
        self._monitor = HealthMonitor(settings.health, settings.expect_gpus, errors)
        self._historian: Historian | None = None

    @property
    def vacated(self) -> Collection[str]:
        """The addresses whose board has moved to another."""
        return self._historian.vacated if self._historian else ()

    @property
    def remembered(self) -> Collection[str]:
        """The addresses of the boards that the history takes for this node's."""
        return self._historian.addresses if self._historian else ()

    def recall(self, memory: Memory, given: Acknowledgements, now: float, wall: float) -> None:
        """The memory is taken only once."""
        if not self._historian:
            self._historian = Historian(
                memory, self._machine, self._settings, self._events, self.occupancy, now, wall
            )
            if earlier_run := self._historian.earlier_run:
                slots.resume(earlier_run, self._events, self._monitor, now)
        self._historian.acknowledge(given)

    def earlier_slot(self, address: str) -> Slot | None:
        earlier_run = self._historian.earlier_run if self._historian else None
        return earlier_run.slots.get(address) if earlier_run else None

    def earlier_device(self, address: str) -> Device | None:
        return self._historian.earlier_device(address) if self._historian else None

    def missing_boards(
        self, seen: Mapping[str, GpuInfo], on_bus: set[str], is_complete: bool, wall: float
    ) -> list[Device]:
        with self._errors.containing(PIPELINE, "the list of boards"):
            if self._historian:
                return self._historian.take_roll(seen, on_bus, is_complete, wall)
        return []

    def review(
        self,
        gpus: Sequence[Facts],
        indexes: Mapping[str, int],
        released: int,
        node_read: bool,
        now: float,
        wall: float,
    ) -> Review:
        """`released` counts the GPUs that other drivers hold."""
        with joined_in_hives(gpus):
            faults = {gpu.device.address: self._monitor.judge(gpu, wall) for gpu in gpus}
            node_faults = self._monitor.judge_node(gpus, released, now, wall)
            if self._historian:
                with self._errors.containing(PIPELINE, "the history"):
                    sample = Sample(gpus, faults, node_faults, node_read, self._hostname, indexes)
                    return self._historian.review(sample, now, wall)
        return Review(
            {address: health_of([f.finding for f in own]) for address, own in faults.items()},
            tuple(fault.finding for fault in node_faults),
        )

    def last_occupants(self, address: str) -> tuple[Occupant, ...]:
        remembered = self._historian.last_occupants(address) if self._historian else ()
        return self.occupancy.last_on(address) or remembered

    def take_changes(self) -> Changes | None:
        return self._historian.take_changes() if self._historian else None
