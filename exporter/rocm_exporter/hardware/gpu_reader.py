"""Reads one GPU, in an order that does it no harm."""

import math
import os
from collections.abc import Callable

from msgspec.structs import replace

from rocm_exporter.hardware import progress, ras
from rocm_exporter.hardware.discovery import PciGpu
from rocm_exporter.hardware.driver import Driver
from rocm_exporter.hardware.identity import IdentityReader
from rocm_exporter.hardware.library import Library
from rocm_exporter.hardware.memory import MemoryReader
from rocm_exporter.hardware.messages import RawGpu, ReadRequest, ReadStatus, SlowReadings, Telemetry
from rocm_exporter.hardware.process_scan import ProcessScan
from rocm_exporter.hardware.sensor_files import Hwmon, SensorFiles, StopReason
from rocm_exporter.hardware.sleep import SleepTracker
from rocm_exporter.hardware.slow_xccs import find_slow_xccs
from rocm_exporter.hardware.sysfs import SysfsGpu
from rocm_exporter.hardware.telemetry import TelemetryReader, has_any
from rocm_exporter.hardware.users import CuOccupancy, UserReader
from rocm_exporter.model import Frozen, Limits

SLOW_SECONDS = 30  # between reads of ECC, limits and sizes
ECC_RETRIES = 3  # after a reset or a logged error, the driver may take a while to give its counts
CALL_LEFT_OUT = "libamd_smi crashed or stalled on this GPU's metrics table, and is tried later"


class ReadContext(Frozen, frozen=True):
    """What a GPU's read is given."""

    request: ReadRequest
    library: Library | str  # or the reason that there is none
    scan: ProcessScan | None
    hive_in_reset: bool


class GpuReader:
    """Decides what is read of one GPU, and when. Its parts do the reading.

    The driver guards its sensors against a reset, but not the files that read registers, and a
    register read in a reset can hang the host. So those come straight after the sensors have
    answered, and never while a reset is open.
    """

    def __init__(
        self,
        gpu: PciGpu,
        sysfs_root: str,
        driver: Driver,
        mark: progress.Mark,
        clock: Callable[[], float],
    ) -> None:
        self.gpu = gpu
        self._driver, self._clock = driver, clock
        self._mark: progress.GpuMark = lambda step: mark(step, gpu.address)
        self._sysfs = SysfsGpu(gpu.folder)
        self._identity = IdentityReader(gpu, sysfs_root, driver)
        self._telemetry = TelemetryReader(gpu, self._sysfs, self._mark)
        self._memory = MemoryReader(self._sysfs)
        self._users = UserReader(gpu, driver, self._mark)
        self._sleep = SleepTracker(self._sysfs)
        self._hwmon = Hwmon(gpu.folder)
        self._slow = SlowReadings()
        self._aer_errors: dict[str, dict[str, int]] = {}
        self._describe_at = self._slow_at = -math.inf
        self._last: RawGpu | None = None  # of the card while awake
        self._was_stopped = False
        self._ecc_retries = 0

    def read(self, context: ReadContext) -> RawGpu:
        started = self._clock()
        self._mark(progress.IDENTITY)
        not_awake = self._sleep.status(started)
        if started >= self._describe_at:
            self._describe(context, is_awake=not not_awake)
            self._describe_at = started + SLOW_SECONDS
        library = context.library
        self._mark(progress.MEMORY)
        raw = RawGpu(
            device=self._identity.device,
            status=not_awake or ReadStatus.RESTING,
            read_at=started,
            source_note=library if isinstance(library, str) else "the card has not been awake",
            memory=self._memory.read(),
            aer_errors=self._aer_errors,
            has_crash_dump=self._sysfs.has_crash_dump(),
        )
        in_use = context.scan is not None and context.scan.has_queues(self.gpu)
        last, occupancy = self._last, CuOccupancy()
        if not_awake:
            raw = self._without_sensors(raw)
        elif last and self._sleep.is_resting(started) and not in_use and raw.memory == last.memory:
            # The last reading is served on only while it is sure to stay fresh until the next.
            is_recent = started - last.read_at < 1.5 * context.request.interval
            raw = last if is_recent else self._without_sensors(raw)
        else:
            raw, occupancy = self._read_awake(raw, context)
            self._last = raw
            is_idle = raw.telemetry.sensors.utilization_ratio == 0 and not in_use
            self._sleep.plan_rest(raw.read_at, is_idle=is_idle and raw.device.may_suspend)
        if context.scan and self._may(progress.PROCESS_MEMORY, context):
            uses = self._users.read(context.scan, raw, occupancy, context.request)
            sees_clients = context.scan.sees_all and self._may(progress.FDINFO, context)
            is_complete = uses is not None and sees_clients
            raw = replace(raw, uses=uses, uses_complete=is_complete)
        return replace(raw, read_seconds=self._clock() - started)

    def _describe(self, context: ReadContext, *, is_awake: bool) -> None:
        self._hwmon = Hwmon(self.gpu.folder)
        library = self._library_for(progress.LIBRARY_IDENTITY, context)
        if is_awake and isinstance(library, Library) and self._identity.wants_library:
            self._mark(progress.LIBRARY_IDENTITY)
            self._identity.add(library.identity(self.gpu.address, self.gpu.render_node))
            self._mark(progress.IDENTITY)
        self._identity.read_files()
        self._memory.find_sizes()
        self._aer_errors = self._sysfs.aer_errors()

    def _read_awake(self, base: RawGpu, context: ReadContext) -> tuple[RawGpu, CuOccupancy]:
        started = self._clock()
        files = SensorFiles(self._hwmon, lambda: self._mark(progress.SENSORS))
        if self._was_stopped:  # the library would ask the firmware twice, and not say why it failed
            files.answers()
        library = self._library_for(progress.LIBRARY_TABLE, context)
        answer = self._telemetry.read(library, self._hwmon, files)
        telemetry = answer.telemetry
        answered = has_any(telemetry.sensors)
        status = ReadStatus.OK if answered else self._why_silent(files.stop, context)

        is_due = started >= self._slow_at
        occupancy = CuOccupancy()
        if answered and not files.stop and not context.hive_in_reset:
            telemetry, occupancy = self._read_registers(telemetry, context, is_due=is_due)
            slow_xccs = find_slow_xccs(
                self._identity.device,
                telemetry,
                files.lowest_gfx_hertz,
                lambda partition: not files.stop and self._has_waves(partition, context),
            )
            base = replace(base, slow_xccs=slow_xccs)
        self._refresh_slow(status, files, context, is_due=is_due)
        self._was_stopped = files.stop is not None
        raw = replace(
            base,
            device=self._identity.device,
            status=status,
            read_at=started,
            source=answer.source,
            source_note=answer.source_note,
            table_decoded=answer.is_decoded,
            table_version=self._telemetry.table_version,
            telemetry=self._telemetry.corrected(telemetry, self._slow.limits)
            if answered
            else Telemetry(),
            slow=self._slow,
        )
        return raw, occupancy

    def _read_registers(
        self, telemetry: Telemetry, context: ReadContext, *, is_due: bool
    ) -> tuple[Telemetry, CuOccupancy]:
        self._mark(progress.REGISTERS)
        if is_due:
            self._identity.read_partition_modes()
        if self.gpu.is_virtual_function:  # each register access is a packet on one of its rings
            return telemetry, CuOccupancy()
        accumulators = telemetry.accumulators
        if not accumulators.pcie_errors and (replays := self._sysfs.replay_count()) is not None:
            accumulators = replace(
                accumulators, pcie_errors={"replay": replays}, from_register=True
            )
            telemetry = replace(telemetry, accumulators=accumulators)
        if not context.scan or not self._may(progress.OCCUPANCY, context):
            return telemetry, CuOccupancy()
        return telemetry, self._users.occupancy(context.scan, telemetry, context.request)

    def _has_waves(self, partition: int | None, context: ReadContext) -> bool:
        is_barred = self.gpu.is_virtual_function or context.request.occupancy == "off"
        if is_barred or not context.scan or not self._may(progress.OCCUPANCY, context):
            return False
        return self._users.has_waves(context.scan, partition)

    def _refresh_slow(
        self, status: ReadStatus, files: SensorFiles, context: ReadContext, *, is_due: bool
    ) -> None:
        now, was_asked = self._clock(), self.gpu.address in context.request.refresh_ecc
        # MI300's ECC counts come from the firmware too, so a hung one is asked only for a reason.
        spare_it = files.stop is StopReason.TIMED_OUT and not was_asked
        is_retry = self._ecc_retries > 0 and status is ReadStatus.OK and not context.hive_in_reset
        if spare_it or status not in (ReadStatus.OK, ReadStatus.SILENT):
            self._slow, self._slow_at = SlowReadings(limits=self._slow.limits), -math.inf
        elif is_due or was_asked or is_retry:
            limits = self._read_limits(files) if status is ReadStatus.OK else self._slow.limits
            self._mark(progress.ECC)
            ecc_errors, ecc_complete = ras.read_ecc(self.gpu.folder)
            self._slow = SlowReadings(
                read_at=now,
                limits=limits,
                ecc_errors=ecc_errors,
                ecc_complete=ecc_complete,
                retired_pages=ras.read_retired_pages(self.gpu.folder, self._driver),
            )
            self._slow_at = now + SLOW_SECONDS
            if ecc_complete:
                self._ecc_retries = 0
            elif was_asked or context.hive_in_reset:
                self._ecc_retries = ECC_RETRIES
            elif is_retry:
                self._ecc_retries -= 1

    def _read_limits(self, files: SensorFiles) -> Limits:
        limits = files.limits()
        if files.stop:
            return self._slow.limits
        if self.gpu.is_virtual_function:
            return limits
        lanes, transfers = self._sysfs.best_link()
        return replace(limits, pcie_lanes=lanes, pcie_transfers_per_second=transfers)

    def _why_silent(self, stop: StopReason | None, context: ReadContext) -> ReadStatus:
        if self._sysfs.is_suspended():
            return ReadStatus.ASLEEP
        if stop is StopReason.REFUSED:
            return ReadStatus.RESETTING
        if self._hwmon.has_no_sensor() and os.path.isdir(self.gpu.folder):
            # Some virtual functions have none.
            return ReadStatus.OK if self.gpu.render_node else ReadStatus.STARTING
        if not context.hive_in_reset and self._sysfs.has_left_the_bus():
            return ReadStatus.LOST
        return ReadStatus.SILENT

    def _without_sensors(self, raw: RawGpu) -> RawGpu:
        if not (last := self._last):
            return raw
        return replace(
            raw,
            source=last.source,
            source_note=last.source_note,
            table_decoded=last.table_decoded,
            table_version=last.table_version,
            slow=last.slow if raw.status is ReadStatus.RESTING else SlowReadings(),
        )

    def _library_for(self, call: str, context: ReadContext) -> Library | str:
        is_there = isinstance(context.library, Library)
        return CALL_LEFT_OUT if is_there and not self._may(call, context) else context.library

    def _may(self, step: str, context: ReadContext) -> bool:
        return context.request.allows(step, self.gpu.address)
