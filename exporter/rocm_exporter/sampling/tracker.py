"""What is known of one GPU from sample to sample. It outlasts workers, and the GPU itself."""

from msgspec.structs import replace

from rocm_exporter.hardware.messages import Device, GpuReading, Status, Telemetry
from rocm_exporter.model import GpuInfo, Readings
from rocm_exporter.sampling.counters import GpuCounters, Step

FROZEN_SECONDS = 3.0  # the firmware's clock ticks every millisecond
ANSWERING = (Status.OK, Status.ASLEEP, Status.RESTING)


class GpuTracker:
    def __init__(self, address: str, interval: float, now: float) -> None:
        self.device = Device(address=address)
        self.status: Status | None = None  # None until it has been read
        self.status_since = now
        self.problem = ""  # what happened, if it hung
        self.reading: GpuReading | None = None  # the last one, however old
        self.readings: Readings | None = None
        self.step = Step()
        self.last_success_at: float | None = None
        self.read_errors = 0
        self._counters = GpuCounters(interval)
        self._firmware_time: tuple[int | None, float] = None, now  # and since when

    @property
    def up(self) -> bool:
        return self.status in ANSWERING

    def observe(self, reading: GpuReading | None) -> None:
        """Take this sample's reading. There is none, or the same again, if no read has ended."""
        self.step = Step()
        if not reading or (self.reading and reading.read_at <= self.reading.read_at):
            return
        if self._is_frozen(reading):
            reading = replace(reading, status=Status.FROZEN, telemetry=Telemetry())
        self.device = replace(reading.device, info=self._steady(reading.device.info))
        self.reading = reading
        self._set_status(reading.status, reading.read_at)
        self.readings, self.step = self._counters.update(reading)
        if reading.status is Status.LOST:
            self.readings = None
        if self.up:
            self.last_success_at = reading.read_at

    def lose(self, status: Status, now: float, problem: str = "") -> None:
        self.readings, self.step, self.problem = None, Step(), problem
        self._set_status(status, now)

    def _set_status(self, status: Status, now: float) -> None:
        if status is not self.status:
            self.status, self.status_since = status, now
        self.read_errors += not self.up

    def _is_frozen(self, reading: GpuReading) -> bool:
        """A stuck firmware can leave a table that reads well and never changes."""
        firmware_time = reading.telemetry.accumulators.firmware_time
        if firmware_time is None or firmware_time != self._firmware_time[0]:
            self._firmware_time = firmware_time, reading.read_at
        return reading.read_at - self._firmware_time[1] >= FROZEN_SECONDS

    def _steady(self, info: GpuInfo) -> GpuInfo:
        """Keep what only libamd_smi tells while sysfs stands in, so that labels do not flap."""
        known = self.device.info
        same_chip = (info.unique_id, info.device_id) == (known.unique_id, known.device_id)
        if not same_chip:
            return info
        return replace(info, uuid=info.uuid or known.uuid, model=info.model or known.model)
