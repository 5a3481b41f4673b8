"""What each tenant met on its GPUs: throttling, the clock, evictions, the network and stalls.

A tenant is given what its GPU did only in the steps in which it worked there itself, so these
figures tell it nothing of those who came before or after it.
"""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated

import msgspec
from msgspec.structs import astuple

from rocm_exporter.model import Frozen
from rocm_exporter.tenants.devices import Device
from rocm_exporter.usage.types import DeviceLoad, GpuLoad, UsageDelta, known_times

THROTTLE_CAUSES = ("power", "thermal", "memory_thermal", "vr_thermal", "prochot")
WORKING_RATIO = 0.01  # of load, in a step; an idle tenant loses nothing to throttling
LOWERED_CAP_RATIO = 0.99  # of the default; the driver rounds a cap to whole watts
AFTER_LOSS_SECONDS = 3600
# A GPU that waits in a collective call is so busy, on so little of its default power cap.
SPIN_LOAD_RATIO, SPIN_POWER_RATIO = 0.95, 0.35
WORK_POWER_RATIO = 0.5  # light work looks like that too, but never draws this much
STALL_SECONDS = 300  # half of PyTorch's default timeout for a collective call

# An answer that passes these limits is refused as it is decoded.
_Sum = Annotated[float, msgspec.Meta(ge=0, le=1e24)] | None
_Largest = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)] | None


class Conditions(Frozen, frozen=True, kw_only=True, omit_defaults=True):
    """Each field is a column of the store's table `usage`. None means "not known".

    Those in `MAXIMA` combine as a maximum, and the others add up. Seconds are of a whole GPU, so a
    partition counts as its part of the board.
    """

    throttle_watched_seconds: _Sum = None  # in which it worked, and throttling was measured
    power_seconds: _Sum = None  # these five are the parts of that for each of `THROTTLE_CAUSES`
    thermal_seconds: _Sum = None
    memory_thermal_seconds: _Sum = None
    vr_thermal_seconds: _Sum = None
    prochot_seconds: _Sum = None
    lowered_cap_seconds: _Sum = None  # the part of `power_seconds` with the cap below its default
    lowered_cap_joules: _Sum = None  # the cap times those seconds
    clock_seconds: _Sum = None  # busy seconds in which the clock was read
    clock_cycles: _Sum = None  # the clock times those seconds
    slowest_xcc_cycles: _Sum = None  # the same, of the device's slowest XCC
    eviction_watched_seconds: _Sum = None  # in which it had a queue, and evictions were counted
    evicted_seconds: _Sum = None  # the part of that which its most evicted process lost
    network_seconds: _Sum = None  # in which it worked, and the NICs of the node's GPUs sent RDMA
    after_link_loss_seconds: _Sum = None  # that it stayed after a NIC's, up to `AFTER_LOSS_SECONDS`
    stalled_seconds: _Sum = None  # see `_Stalls`
    default_cap_watts: _Largest = None
    memory_size_bytes: _Largest = None  # of the GPU or partition

    def throttled_seconds(self) -> dict[str, float]:
        """By cause, of those that are known. Several may act at once."""
        seconds = {cause: getattr(self, f"{cause}_seconds") for cause in THROTTLE_CAUSES}
        return {cause: value for cause, value in seconds.items() if value is not None}

    def plus(self, other: "Conditions") -> "Conditions":
        if other is UNMEASURED or self is UNMEASURED:
            return self if other is UNMEASURED else other
        return conditions_of(
            b if a is None else a if b is None else combine(a, b)
            for combine, a, b in zip(_COMBINERS, astuple(self), astuple(other), strict=True)
        )

    def times(self, part: float) -> "Conditions":
        return conditions_of(
            value if name in MAXIMA else known_times(value, part)
            for name, value in zip(CONDITIONS, astuple(self), strict=True)
        )


CONDITIONS = Conditions.__struct_fields__
MAXIMA = ("default_cap_watts", "memory_size_bytes")
UNMEASURED = Conditions()
_COMBINERS = [max if name in MAXIMA else operator.add for name in CONDITIONS]

TenantConditions = Mapping[tuple[str, Device], Conditions]  # by the tenant's id and the device


def conditions_of(values: Iterable[float | None]) -> Conditions:
    """They are in the order of `CONDITIONS`."""
    return Conditions(**dict(zip(CONDITIONS, values, strict=True)))  # type: ignore[arg-type]


class _Evictions:
    """Follows one tenant's processes on one device.

    KFD counts for each process, and adds an eviction only as it ends. Processes are often evicted
    together, so their sum would be too long. The one that has lost most stands for all.
    """

    def __init__(self) -> None:
        self._counts: Mapping[int, int] = {}  # these two are in milliseconds, by PID
        self._behind: dict[int, int] = {}  # how much less each has lost than that one

    def added_seconds(self, counts: Mapping[int, int]) -> float | None:
        """A process counts from when it is first seen."""
        ahead = {
            pid: max(0, count - self._counts.get(pid, count)) - self._behind.get(pid, 0)
            for pid, count in counts.items()
        }
        added = max([0, *ahead.values()])
        self._counts, self._behind = counts, {pid: added - own for pid, own in ahead.items()}
        return added / 1000 if counts else None


class _Stalls:
    """Follows one tenant on a whole GPU. It stalls if it has worked hard, and then only spins."""

    def __init__(self) -> None:
        self._has_worked = False
        self._seconds = 0.0  # for which it has been spinning

    def added_seconds(self, gpu: GpuLoad, delta: UsageDelta) -> float | None:
        """None if there are none. The start of a stall is added once it has lasted."""
        cap, seconds = gpu.default_power_cap_watts, delta.end - delta.start
        if delta.shares_power or not cap or not delta.joules or seconds <= 0:
            return None
        power, load = delta.joules / seconds / cap, (delta.busy_seconds or 0) / seconds
        self._has_worked |= power >= WORK_POWER_RATIO
        is_spinning = load >= SPIN_LOAD_RATIO and power < SPIN_POWER_RATIO
        is_stalled = self._has_worked and is_spinning and not gpu.network.has_traffic
        before, self._seconds = self._seconds, self._seconds + seconds if is_stalled else 0.0
        if self._seconds < STALL_SECONDS:
            return None
        return seconds if before >= STALL_SECONDS else self._seconds


class ConditionMeter:
    """Nothing of it is in the checkpoint, since nobody watched while the exporter was down."""

    def __init__(self, longest_step: float) -> None:
        self._longest_step = longest_step
        self._followed: dict[tuple[str, Device], tuple[_Evictions, _Stalls]] = {}

    def measure(self, loads: Sequence[GpuLoad], deltas: Iterable[UsageDelta]) -> TenantConditions:
        """Call it once for each sample, with the deltas of those loads."""
        devices = {Device(g.address, d.partition): (g, d) for g in loads for d in g.devices}
        caps = {gpu.board: gpu for gpu in loads if gpu.power_cap_watts}  # one die has its board's
        unseen = {gpu.address for gpu in loads if gpu.uses is None}
        earlier, found = self._followed, {}
        self._followed = {key: each for key, each in earlier.items() if key[1].gpu in unseen}
        for delta in deltas:
            # The host's figures are of all its users, and one may not see another's.
            if not delta.tenant or not delta.gauges or len(delta.unix_uses) > 1:
                continue
            key, (gpu, device) = (delta.tenant.id, delta.device), devices[delta.device]
            evictions, stalls = self._followed[key] = earlier.get(key) or (_Evictions(), _Stalls())
            evicted = evictions.added_seconds(delta.gauges.evicted_milliseconds)
            has_worked = self._has_worked_throughout(delta)
            seconds = (delta.end - delta.start) * delta.gpu_fraction
            own = Conditions(
                memory_size_bytes=device.memory_size_bytes,
                network_seconds=known_times(gpu.network.has_traffic, seconds)
                if has_worked
                else None,
                after_link_loss_seconds=seconds if _follows_link_loss(gpu, delta) else None,
                stalled_seconds=stalls.added_seconds(gpu, delta),
            )
            if evicted is not None and delta.method:  # with no queue, an eviction stops nothing
                own = own.plus(_eviction(evicted, delta))
            if has_worked:
                own = own.plus(_throttling(gpu, caps.get(gpu.board, gpu), delta))
                own = own.plus(_clocks(device, delta))
            found[key] = own
        return found

    def _has_worked_throughout(self, delta: UsageDelta) -> bool:
        seconds = delta.end - delta.start
        is_watched = 0 < seconds <= self._longest_step and delta.started_at <= delta.start
        return is_watched and (delta.busy_seconds or 0) >= WORKING_RATIO * seconds


def _follows_link_loss(gpu: GpuLoad, delta: UsageDelta) -> bool:
    lost_at = gpu.network.lost_link_after
    return lost_at is not None and lost_at >= max(delta.started_at, delta.end - AFTER_LOSS_SECONDS)


def _eviction(seconds: float, delta: UsageDelta) -> Conditions:
    watched = max(0.0, delta.end - max(delta.start, delta.started_at))
    return Conditions(eviction_watched_seconds=watched, evicted_seconds=seconds).times(
        delta.gpu_fraction
    )


def _throttling(gpu: GpuLoad, board: GpuLoad, delta: UsageDelta) -> Conditions:
    if not (ratios := gpu.throttled_ratio):
        return UNMEASURED
    seconds = (delta.end - delta.start) * delta.gpu_fraction
    by_cause = {cause: known_times(ratios.get(cause), seconds) for cause in THROTTLE_CAUSES}
    cap, default, lowered = board.power_cap_watts, board.default_power_cap_watts, None
    if cap and default:
        lowered = known_times(by_cause["power"], cap < LOWERED_CAP_RATIO * default)
    return Conditions(
        throttle_watched_seconds=seconds,
        power_seconds=by_cause["power"],
        thermal_seconds=by_cause["thermal"],
        memory_thermal_seconds=by_cause["memory_thermal"],
        vr_thermal_seconds=by_cause["vr_thermal"],
        prochot_seconds=by_cause["prochot"],
        lowered_cap_seconds=lowered,
        lowered_cap_joules=known_times(lowered, cap or 0),
        default_cap_watts=round(default) if default else None,
    )


def _clocks(device: DeviceLoad, delta: UsageDelta) -> Conditions:
    """A clock is of one instant, and falls when idle. So it is weighted by that instant's load."""
    load = delta.gauges.utilization_ratio if delta.gauges else None
    if not load or not (clocks := device.xcc_hertz):
        return UNMEASURED
    seconds = load * (delta.end - delta.start) * delta.gpu_fraction
    return Conditions(
        clock_seconds=seconds,
        clock_cycles=sum(clocks) / len(clocks) * seconds,
        slowest_xcc_cycles=min(clocks) * seconds,
    )
