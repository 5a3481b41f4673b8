"""The test behind each health rule.

A check returns evidence if the fault is there, None if it is not, and NO_DATA if it cannot tell,
which leaves the finding as it was.
"""

import enum
from collections.abc import Callable, Mapping
from itertools import compress
from typing import NamedTuple

from rocm_exporter.hardware.messages import ALL_LINKS, ReadStatus
from rocm_exporter.health.events import LONGEST_RESET_SECONDS, LoggedLine
from rocm_exporter.health.facts import GpuFacts, HourlyRise
from rocm_exporter.health.kernel_patterns import POISON_CONSUMED
from rocm_exporter.health.pcie_recovery import ADVISORY

RELOAD_SECONDS = 120  # a change of memory partitions reloads the driver
BOOT_SECONDS = 600  # the driver may load late, and sets up one GPU after another
HIVE_RESET_SECONDS = 120
EMERGENCY_MARGIN_CELSIUS = 2  # at the limit itself the driver powers the node off
LOADED_RATIO = 0.2
NARROW_SAMPLES = 3  # running, under load; in one the link may just have gone idle
AER_READ_SECONDS = 30  # so a count may rise that long after the error was logged
MEMORY_CONTROLLER = "umc"
THROTTLING_LINE_SECONDS = 130  # while it lasts, the driver logs it once a minute
THERMAL_CAUSES = ("thermal", "memory_thermal", "vr_thermal", "prochot")


class _NoData(enum.Enum):
    NO_DATA = enum.auto()


class Evidence(NamedTuple):
    words: str
    since: float | None = None  # on the monotonic clock; None for now
    # While a fault lasts, a greater extent (as a count of errors) or a new line is an occurrence.
    extent: int = 0
    line: LoggedLine | None = None


NO_DATA = _NoData.NO_DATA
CheckResult = Evidence | _NoData | None
Check = Callable[[GpuFacts], CheckResult]


def _from_log(line: LoggedLine | None) -> Evidence | None:
    return Evidence(f"the kernel logged: {line.text}", line.at, line=line) if line else None


def _state_from_log(line: LoggedLine | None) -> Evidence | None:
    """For a line that comes again while the fault lasts, as at each of our own reads."""
    return (evidence := _from_log(line)) and evidence._replace(line=None)


def logged(event: str) -> Check:
    return lambda gpu: _from_log(gpu.recently_logged(event)) if event in gpu.logged else None


def _ecc_above(gpu: GpuFacts, counts: Mapping[str, int], allowed: int, what: str) -> CheckResult:
    if not gpu.raw:
        return NO_DATA
    if (total := sum(counts.values())) > allowed:
        places = ", ".join(f"{count} {place}" for place, count in counts.items() if count)
        return Evidence(f"the driver counts {what} ECC errors: {places}", extent=total)
    has_no_counts = gpu.answers and not gpu.device.has_ecc  # as on some guests
    return None if gpu.raw.slow.ecc_complete or has_no_counts else NO_DATA


def ecc_uncorrectable(gpu: GpuFacts) -> CheckResult:
    found, consumed = {}, {}
    for block, types in gpu.ecc_counts.items():
        if types["uncorrectable"]:
            found[f"in {block}"] = types["uncorrectable"]
        # Outside the memory controller, the driver's "deferred" counts corrupt data that was used.
        if types.get("deferred") and block != MEMORY_CONTROLLER:
            consumed[f"consumed by {block}"] = types["deferred"]
    counts, allowed = found | consumed, gpu.thresholds.uncorrectable_errors
    # Only the aca_ files have that count. Without them, the log alone tells.
    counted, line = sum(counts.values()), gpu.logged_after(POISON_CONSUMED, "driver_bound")
    total = gpu.rule_state.uncorrectable.update(
        gpu.now, counted, line, gpu.logged.get("driver_bound")
    )
    if line and total > max(counted, allowed):
        return Evidence(f"it used corrupt data; the kernel logged: {line.text}", line.at, total)
    return _ecc_above(gpu, counts, allowed, "uncorrectable")


def ecc_deferred(gpu: GpuFacts) -> CheckResult:
    count = gpu.ecc_counts.get(MEMORY_CONTROLLER, {}).get("deferred", 0)
    counts = {f"in {MEMORY_CONTROLLER}": count}
    return _ecc_above(gpu, counts, gpu.thresholds.deferred_errors, "deferred")


def _rate_above(gpu: GpuFacts, rise: int, allowed: int, what: str) -> CheckResult:
    too_many = rise > (allowed / 2 if gpu.active else allowed)
    return Evidence(f"{rise} new {what} within an hour") if too_many else None


def ecc_correctable_rate(gpu: GpuFacts) -> CheckResult:
    if not gpu.readings or not gpu.readings.counters.ecc_errors:
        return NO_DATA
    rise, rises = 0, gpu.rule_state.correctable
    for block, types in gpu.readings.counters.ecc_errors.items():
        if block not in rises:
            rises[block] = HourlyRise()
        rise += rises[block].update(gpu.now, types["correctable"])
    return _rate_above(
        gpu, rise, gpu.thresholds.correctable_errors_per_hour, "correctable ECC errors"
    )


def pcie_replays(gpu: GpuFacts) -> CheckResult:
    if not gpu.readings or "replay" not in gpu.readings.counters.pcie_errors:
        return NO_DATA
    rise = gpu.rule_state.replays.update(gpu.now, gpu.readings.counters.pcie_errors["replay"])
    return _rate_above(gpu, rise, gpu.thresholds.pcie_replays_per_hour, "PCIe replays")


def pcie_error(gpu: GpuFacts) -> CheckResult:
    """The counts tell of it without the log, and of an error at a bridge, which names no GPU."""
    state, lines = gpu.rule_state, filter(None, map(gpu.logged.get, ("pcie_error", ADVISORY)))
    if gpu.readings and (counts := gpu.readings.counters.pcie_aer_errors):
        total = counts.get("nonfatal", 0) + counts.get("fatal", 0)
        is_logged = any(line.at >= state.aer_looked_at - AER_READ_SECONDS for line in lines)
        if state.aer_uncorrected is not None and total > state.aer_uncorrected and not is_logged:
            state.aer_rose_at = gpu.now
        state.aer_uncorrected, state.aer_looked_at = total, gpu.now
    if from_log := _from_log(gpu.recently_logged("pcie_error")):
        return from_log
    if state.aer_rose_at is not None and gpu.now - state.aer_rose_at < gpu.thresholds.event_seconds:
        total = state.aer_uncorrected or 0
        return Evidence(f"the count of uncorrected PCIe errors rose to {total}", extent=total)
    return None


def pages_pending(gpu: GpuFacts) -> CheckResult:
    if not gpu.readings or not (pages := gpu.readings.retired_pages):
        return NO_DATA
    count = pages["pending"] + pages["failed"]
    words = f"{count} bad memory pages are not yet out of use"
    return Evidence(words, extent=count) if count else None


def pages_retired(gpu: GpuFacts) -> CheckResult:
    if not gpu.readings or not gpu.readings.retired_pages:
        return NO_DATA
    count = sum(gpu.readings.retired_pages.values())
    words = f"{count} memory pages are bad"
    return Evidence(words, extent=count) if count > gpu.thresholds.retired_pages else None


def bad_page_limit(gpu: GpuFacts) -> CheckResult:
    return _state_from_log(gpu.logged.get("bad_page_threshold"))


def _hotter_than(
    gpu: GpuFacts, limits: Mapping[str, float], margin: float, name: str
) -> CheckResult:
    if gpu.status is ReadStatus.ASLEEP:
        return None
    if not gpu.readings or not (temperatures := gpu.readings.sensors.temperature_celsius):
        return NO_DATA
    if gpu.active:
        margin += gpu.thresholds.temperature_hysteresis_celsius
    for sensor, limit in limits.items():
        if sensor in temperatures and (celsius := temperatures[sensor]) >= limit - margin:
            return Evidence(f"{sensor} is at {celsius:g} C, and its {name} limit is {limit:g} C")
    return None


def temperature_high(gpu: GpuFacts) -> CheckResult:
    limits = gpu.readings.limits.critical_celsius if gpu.readings else {}
    margin = gpu.thresholds.temperature_margin_celsius
    if not limits and gpu.device.info.apu and gpu.readings:
        sensors = gpu.readings.sensors.temperature_celsius
        assumed = dict.fromkeys(sensors, gpu.thresholds.apu_critical_celsius)
        return _hotter_than(gpu, assumed, margin, "assumed")
    return _hotter_than(gpu, limits, margin, "critical")


def temperature_critical(gpu: GpuFacts) -> CheckResult:
    limits = gpu.readings.limits.emergency_celsius if gpu.readings else {}
    from_log = _from_log(gpu.recently_logged("overheat"))
    return from_log or _hotter_than(gpu, limits, EMERGENCY_MARGIN_CELSIUS, "emergency")


def thermal_throttling(gpu: GpuFacts) -> CheckResult:
    if gpu.status is ReadStatus.ASLEEP:
        return None
    if not gpu.readings or not (ratios := gpu.readings.throttled_ratio):
        return _throttling_in_log(gpu)
    if not any(ratios.values()):
        return None
    ratio, cause = max((ratios.get(cause, 0.0), cause) for cause in THERMAL_CAUSES)
    if ratio > gpu.thresholds.throttled_ratio:
        return Evidence(f"throttled {ratio:.0%} of the time (cause: {cause})")
    return None


def _throttling_in_log(gpu: GpuFacts) -> CheckResult:
    """With table 1.5, or with no table, the log is the only sign. One line may be one instant."""
    line, run = gpu.logged.get("thermal_throttling"), gpu.rule_state.throttling_lines
    if not line:
        return NO_DATA
    first = run[0] if run and line.at - run[1] <= THROTTLING_LINE_SECONDS else line.at
    gpu.rule_state.throttling_lines = first, line.at
    if first == line.at or gpu.now - line.at > THROTTLING_LINE_SECONDS:
        return None
    return Evidence(f"the kernel keeps logging: {line.text}", first)


def pcie_width(gpu: GpuFacts) -> CheckResult:
    if not gpu.raw or not gpu.readings or gpu.device.info.virtual_function:
        return NO_DATA
    sensors, expected = gpu.readings.sensors, gpu.readings.limits.pcie_lanes
    if not sensors.pcie_lanes or not expected:
        return NO_DATA
    narrow_reads = gpu.rule_state.narrow_reads
    if sensors.pcie_lanes >= expected:
        narrow_reads.clear()
        return None
    # A Radeon also drops lanes to save power. An Instinct, which has FRU data and ECC, does not.
    keeps_lanes = gpu.device.has_ecc and gpu.device.info.part_number
    if (sensors.utilization_ratio or 0) < LOADED_RATIO:
        narrow_reads.clear()
    elif len(narrow_reads) < NARROW_SAMPLES:
        narrow_reads.add(gpu.raw.read_at)
    if not keeps_lanes and len(narrow_reads) < NARROW_SAMPLES:
        return NO_DATA
    words = f"the PCIe link has {sensors.pcie_lanes} of its {expected} lanes"
    return Evidence(words, extent=expected - sensors.pcie_lanes)


def xgmi_link_down(gpu: GpuFacts) -> CheckResult:
    if not gpu.raw or not (links := gpu.raw.telemetry.sensors.xgmi_link_up) or gpu.is_being_reset():
        return NO_DATA
    # Past traffic tells a link that went down before we started from one that was never wired.
    traffic = gpu.raw.telemetry.accumulators.counts.xgmi_read_bytes
    seen_up = gpu.rule_state.links_seen_up
    up = set(compress(links, links.values()))
    seen_up.update(up, compress(traffic, traffic.values()))
    seen_up.discard(ALL_LINKS)
    if down := seen_up - up:
        return Evidence(f"XGMI link {', '.join(sorted(down))} was up and is down", extent=len(down))
    # One that has been dead since boot carried none. Boards number their ports differently.
    model = gpu.device.info.device_id
    alike = [peer.links_up for peer in gpu.hive if peer.device.info.device_id == model]
    most = gpu.rule_state.most_links_in_hive = max(gpu.rule_state.most_links_in_hive, *alike)
    if len(up) < most:
        words = f"{len(up)} XGMI links are up, and other boards of its hive have {most}"
        return Evidence(words, extent=most - len(up))
    return None


def reset(gpu: GpuFacts) -> CheckResult:
    if not (line := gpu.recently_logged("reset")):
        return None
    origin = gpu.reset_origin()
    joined = origin and origin is not gpu and origin.logged["reset"].order < line.order
    return None if joined else _from_log(line)


def hive_reset(gpu: GpuFacts) -> CheckResult:
    origin = gpu.reset_origin()
    if not origin or origin is gpu:
        return None
    begin, done = origin.logged["reset"], gpu.logged.get("reset_done")
    just_done = done and done.order > begin.order and gpu.now - done.at < HIVE_RESET_SECONDS
    if just_done or (origin.unfinished_reset() and gpu.is_being_reset()):
        return Evidence(f"reset along with {origin.device.address}, in its XGMI hive", begin.at)
    return None


def reset_failed(gpu: GpuFacts) -> CheckResult:
    if failure := gpu.logged_after("reset_failed", "reset_done", "driver_bound"):
        return _from_log(failure)
    begin = gpu.unfinished_reset()
    since = gpu.status_since if gpu.status is ReadStatus.RESETTING else begin and begin.at
    stuck = gpu.status in (ReadStatus.RESETTING, ReadStatus.SILENT, ReadStatus.HUNG)
    if stuck and since is not None and gpu.now - since >= LONGEST_RESET_SECONDS:
        return Evidence("a reset began and has not ended", since)
    return None


def firmware_unresponsive(gpu: GpuFacts) -> CheckResult:
    if gpu.status is ReadStatus.SILENT and not gpu.is_being_reset():
        return Evidence("no sensor answers", gpu.status_since)
    line = gpu.logged_after("firmware_timeout", "reset_done", "driver_bound")
    if line and gpu.now - line.at < gpu.thresholds.event_seconds and not gpu.is_being_reset():
        return _state_from_log(line)
    return None


def firmware_frozen(gpu: GpuFacts) -> CheckResult:
    if gpu.status is ReadStatus.FROZEN:
        return (
            None
            if gpu.is_being_reset()
            else Evidence("its firmware's figures have stopped changing")
        )
    return NO_DATA if gpu.status in (None, ReadStatus.HUNG) else None


def unresponsive(gpu: GpuFacts) -> CheckResult:
    if gpu.status is ReadStatus.HUNG and not gpu.is_being_reset():
        return Evidence(gpu.problem, gpu.status_since)
    return None


def lost(gpu: GpuFacts) -> CheckResult:
    line = gpu.logged_after("device_lost", "reset_done", "driver_bound")
    if line and (gpu.last_success_at is None or gpu.last_success_at < line.at):
        return _state_from_log(line)
    if gpu.status is ReadStatus.LOST:
        return Evidence("it is no longer on the PCI bus", gpu.status_since)
    return None


def unbound(gpu: GpuFacts) -> CheckResult:
    reloading = gpu.last_success_at is not None and gpu.now - gpu.status_since < RELOAD_SECONDS
    if gpu.status is ReadStatus.UNBOUND and not reloading and gpu.now > BOOT_SECONDS:
        return Evidence("it is on the PCI bus, and no driver has bound it", gpu.status_since)
    return None


def no_data(gpu: GpuFacts) -> CheckResult:
    if gpu.status is ReadStatus.MISREAD:
        return Evidence(f"the exporter failed on its readings: {gpu.problem}")
    if not gpu.answers:
        return Evidence("its sensors could not be read")
    gpu.rule_state.ecc_seen |= bool(gpu.raw and gpu.raw.slow.ecc_errors)
    if gpu.device.has_ecc and not gpu.rule_state.ecc_seen:
        return Evidence("its ECC counts have not been read yet")
    return None
