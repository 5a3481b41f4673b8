"""What flows between the steps of this package. Times are on the monotonic clock."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from rocm_exporter.hardware.messages import ProcessUse
from rocm_exporter.model import Container, Frozen, Process
from rocm_exporter.tenants.cgroups import Tenant
from rocm_exporter.tenants.devices import Device

N = TypeVar("N", int, float)


class DeviceLoad(Frozen, frozen=True):
    partition: int | None
    utilization_ratio: float | None = None
    busy_seconds: float | None = None  # since the last sample
    xcc_hertz: Sequence[float] = ()  # the clock of each of its XCCs
    memory_size_bytes: int | None = None


class GpuNetwork(Frozen, frozen=True):
    """What the NICs say of a GPU."""

    has_traffic: bool | None = None  # on any NIC of the node's GPUs, since RCCL may use any
    lost_link_after: float | None = None  # one of its nearest last lost its link just after this


class GpuLoad(Frozen, frozen=True, kw_only=True):
    """What one sample says of a GPU. One that was not read has no `read_at`."""

    address: str
    board: str  # the GPUs of one board share one power reading
    devices: Sequence[DeviceLoad] = (DeviceLoad(None),)
    read_at: float | None = None
    watts: float | None = None
    joules: float | None = None  # since the last sample
    busy_seconds: float | None = None  # the same, of the whole GPU
    unseen_since: float | None = None  # set if those cover a gap in sampling, which began then
    uses: Sequence[ProcessUse] | None = None  # None if its processes cannot be seen
    uses_complete: bool = False
    is_available: bool = True  # False while it is lost or hung
    throttled_ratio: Mapping[str, float] = {}  # by cause, since the last sample
    power_cap_watts: float | None = None
    default_power_cap_watts: float | None = None
    network: GpuNetwork = GpuNetwork()


class TenantGauges(Frozen, frozen=True, kw_only=True):
    """A tenant on a device, at the moment of a reading."""

    utilization_ratio: float | None
    watts: float | None
    memory_bytes: int | None
    gtt_bytes: int | None
    evicted_milliseconds: Mapping[int, int]  # so far, by PID
    processes: Sequence[Process]


class UnixUse(Frozen, frozen=True, kw_only=True):
    """One Unix user's ROCm processes on a device, of those that are in no container."""

    part: float  # of the host's use there
    memory_bytes: int
    has_queue: bool
    started_at: float


class UsageDelta(Frozen, frozen=True, kw_only=True):
    """What a tenant used of a device between two readings. A GPU's deltas add up to its load."""

    tenant: Tenant | None  # None for what is unattributed, which is of the whole GPU
    device: Device
    start: float
    end: float
    busy_seconds: float | None  # of the device
    joules: float | None
    gpu_fraction: float = 1.0  # how much of its GPU the device is
    method: str | None = None  # how the share was found; None if the tenant has no work there
    shares_power: bool = False  # the device has no power reading of its own
    gauges: TenantGauges | None = None  # None if the tenant has left
    started_at: float = 0.0  # of the tenant's oldest process there
    unix_uses: Mapping[int, UnixUse] = {}  # by uid; only the host has them
    measured_seconds: float = 0.0  # for which the GPU's load is known; only the unattributed has it


class Coverage(Frozen, frozen=True, kw_only=True):
    """How well a GPU is seen."""

    partitions: int = 0  # at its last reading
    processes_read_at: float | None = None  # None if this sample does not show its processes
    watched_since: float | None = None  # from when its use has been attributed without a break
    is_available: bool = True


class HoldSpan(Frozen, frozen=True, kw_only=True):
    """A stretch of time for which a device was held, or was free."""

    identity: str
    holder: Container | None  # None if it was free
    device: Device
    start: float
    end: float
    seconds: float  # the holder's part of it; below 0 if it takes back what was booked
    gpu_fraction: float = 1.0
    is_available: bool = True
    is_watched: bool = False  # its use was attributed


class Charge(Frozen, frozen=True):
    """A delta, with who is billed for it."""

    identity: str
    payer: Container | None  # None for what is unattributed
    delta: UsageDelta
    memory_bytes: int = 0
    job: Container | None = None  # that holds the device, if the payer is a container within it


def gpu_fraction(device: Device, partitions: int) -> float:
    """`partitions` may be out of date, or 0, for a GPU that has not been read."""
    return 1.0 if device.partition is None else 1 / max(partitions, device.partition + 1)


def known_sum(values: Sequence[N | None]) -> N | None:
    """None only if none is known."""
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def known_times(amount: float | None, factor: float) -> float | None:
    return None if amount is None else amount * factor
