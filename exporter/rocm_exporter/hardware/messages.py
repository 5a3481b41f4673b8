"""What the sampler and its worker say to each other. Times are on the monotonic clock."""

import enum
import math
from collections.abc import Mapping

from rocm_exporter.model import (
    Counts,
    Feature,
    Frozen,
    GpuInfo,
    Limits,
    Memory,
    PartitionInfo,
    Sensors,
)

ALL_LINKS = "all"  # in place of an XGMI link's number
LINK_UP = "ACTIVE"  # the state of a NIC's port that can carry traffic


class WireMessage(Frozen, frozen=True, array_like=True):
    """Both ends run the same code, so no field is sent with its name."""


class ReadRequest(WireMessage, frozen=True, kw_only=True):
    sysfs: str
    procfs: str
    interval: float
    source: str = "auto"  # the setting
    rocm_path: str | None = None
    library_off: str | None = None  # the reason not to start libamd_smi
    read_gpus: bool = True  # False only discovers them and starts the library
    only: str | None = None  # read this GPU alone
    skip: frozenset[str] = frozenset()  # GPUs that other workers read
    done: frozenset[str] = frozenset()  # GPUs that this sample has read already
    budget_seconds: float = math.inf  # after this, answer with the GPUs read so far
    left_out: frozenset[tuple[str, str]] = frozenset()  # a step, and a GPU or "" for all
    occupancy: str = "containers"  # the setting
    cgroup_patterns: tuple[str, ...] = ()  # the setting
    command_ancestor: int | None = None  # for `run`, the PID that its command descends from
    refresh_ecc: frozenset[str] = frozenset()
    # GPUs whose reset is open, by the kernel log. None is one that the log did not name.
    resetting: frozenset[str | None] = frozenset()

    def allows(self, step: str, gpu: str = "") -> bool:
        return (step, gpu) not in self.left_out and (step, "") not in self.left_out


class ReadStatus(enum.Enum):
    OK = enum.auto()
    ASLEEP = enum.auto()
    RESTING = enum.auto()  # idle, and left alone so that it can fall asleep
    RESETTING = enum.auto()
    STARTING = enum.auto()  # the driver is still setting it up
    SILENT = enum.auto()  # every sensor fails
    LOST = enum.auto()
    # The worker cannot see these; the sampler does.
    RELEASED = enum.auto()  # another driver holds it, as vfio-pci does
    FROZEN = enum.auto()
    HUNG = enum.auto()
    MISREAD = enum.auto()  # our own code failed on it
    UNBOUND = enum.auto()


ANSWERING = (ReadStatus.OK, ReadStatus.ASLEEP, ReadStatus.RESTING)


class GpuDescription(WireMessage, frozen=True, kw_only=True):
    address: str
    info: GpuInfo = GpuInfo()
    partitions: tuple[PartitionInfo, ...] = ()
    firmware: Mapping[str, str] = {}
    binding: int | None = None  # changes when the driver takes the GPU up anew
    has_ecc: bool = False
    may_suspend: bool = False


class Accumulators(WireMessage, frozen=True, kw_only=True):
    """The firmware's raw counters. They wrap, and start again at a reset."""

    energy_joules: float | None = None
    firmware_time: int | None = None
    ticks: int | None = None
    busy_percent_ticks: float | None = None
    partition_busy_percent_ticks: Mapping[int, float] = {}
    throttled_ticks: Mapping[str, tuple[int, ...]] = {}  # by cause, of each throttler for it
    below_limit_ticks: Mapping[str, tuple[int, ...]] = {}  # by cause, of each XCC's clock
    pcie_errors: Mapping[str, int] = {}
    from_register: bool = False  # those are the driver's count, and not the table's
    counts: Counts = Counts()


class Telemetry(WireMessage, frozen=True, kw_only=True):
    """What the firmware reports, through the metrics table or through hwmon."""

    sensors: Sensors = Sensors()
    accumulators: Accumulators = Accumulators()
    throttling: Mapping[str, bool] = {}  # by cause, on cards that have only status bits
    hotspot_throttling: bool = False  # a bit that is left out of those, since it may be stuck
    partition_utilization: Mapping[int, float] = {}
    xcc_utilization: Mapping[int, float] = {}  # these two are by XCC
    xcc_hertz: Mapping[int, float] = {}


class SlowXcc(WireMessage, frozen=True, kw_only=True):
    """An XCC that the firmware shows as busy, with the clock of one that is asleep."""

    index: int
    hertz: float
    partition: int | None
    has_waves: bool  # work was seen on its partition, all of which is as slow


class SlowReadings(WireMessage, frozen=True, kw_only=True):
    read_at: float | None = None
    limits: Limits = Limits()
    ecc_errors: Mapping[str, Mapping[str, int]] = {}  # by block, then error type
    ecc_complete: bool = False  # every block answered
    retired_pages: Mapping[str, int] = {}


class ProcessUse(WireMessage, frozen=True, kw_only=True):
    pid: int
    name: str
    cgroups: tuple[str, ...]
    started_at: float = 0.0
    uid: int | None = None  # only of a process that is on the GPU through ROCm
    partition: int | None = None
    vram_bytes: int | None = None  # on an APU, with its GTT
    gtt_bytes: int | None = None
    evicted_milliseconds: int | None = None  # so far
    has_queue: bool = False
    occupancy: int | None = None  # compute units' worth of waves, at this instant
    engine_nanoseconds: Mapping[int, int] = {}  # so far, by DRM client
    is_unread: bool = False  # it has the GPU open, and its fdinfo is left out


class RawGpu(WireMessage, frozen=True, kw_only=True):
    device: GpuDescription
    status: ReadStatus
    read_at: float
    read_seconds: float = 0.0
    source: str = "sysfs"
    source_note: str | None = None
    table_version: str | None = None
    table_decoded: bool = False
    telemetry: Telemetry = Telemetry()
    memory: Memory = Memory()
    aer_errors: Mapping[str, Mapping[str, int]] = {}  # by PCI device, then error type
    has_crash_dump: bool = False
    slow_xccs: tuple[SlowXcc, ...] = ()
    slow: SlowReadings = SlowReadings()
    uses: tuple[ProcessUse, ...] | None = None  # None: who uses the GPU cannot be told
    uses_complete: bool = False  # False: only ROCm processes could be seen


class NicDescription(WireMessage, frozen=True, kw_only=True):
    path: str  # below /sys/class, as infiniband/mlx5_0; supervision knows it by this
    identity: str  # its PCI address, which outlasts a renaming; its path if it has none of its own
    binding: int  # changes when the driver registers it anew
    address: str | None = None
    driver: str | None = None
    virtual_function: bool = False

    @property
    def name(self) -> str:
        return self.path.partition("/")[2]


class NicCount(WireMessage, frozen=True):
    value: int
    may_wrap: bool  # at 32 bits
    is_stuck: bool  # at its maximum


class RawPort(WireMessage, frozen=True, kw_only=True):
    number: int
    link_layer: str | None = None
    netdev: str | None = None
    state: str | None = None  # None if it could not be read
    speed_bytes_per_second: float | None = None
    traffic: Mapping[str, NicCount] = {}  # these two are by kind
    errors: Mapping[str, NicCount] | None = None  # with congestion; None if not read this time


class GpuPath(WireMessage, frozen=True):
    """The way from a NIC to a GPU."""

    kind: str
    most_bytes_per_second: float


class RawNic(WireMessage, frozen=True, kw_only=True):
    device: NicDescription
    firmware: str | None = None
    model: str = ""  # its ids, which are the same for cards of one kind
    paths: Mapping[str, GpuPath] = {}  # by GPU, where that is known
    ports: tuple[RawPort, ...] = ()
    read_at: float
    read_seconds: float = 0.0


class RawNode(WireMessage, frozen=True, kw_only=True):
    """From the NICs' worker, `bound`, `unread` and `misread` name NICs by their paths."""

    bound: tuple[str, ...] = ()  # every GPU that amdgpu drives, read or not
    unbound: tuple[str, ...] = ()  # AMD GPUs with no driver
    released: tuple[str, ...] = ()  # AMD GPUs that another driver holds, as vfio-pci does
    guest_functions: tuple[str, ...] = ()  # a host's virtual functions that amdgpu does not hold
    gpus: tuple[RawGpu, ...] = ()
    unread: tuple[str, ...] = ()  # those that the request's budget did not reach
    misread: Mapping[str, str] = {}  # by GPU, how our own code failed on it
    skipped: tuple[GpuDescription, ...] = ()  # what can be told of these without reading them
    library_version: str | None = None
    features: Mapping[str, Feature] = {}
    nics: tuple[RawNic, ...] = ()  # only the NICs' worker gives these two
    pci_devices: Mapping[str, bool] = {}  # all that is on the bus; see `list_bus`

    @property
    def read_seconds(self) -> dict[str, float]:
        """Of each GPU or NIC that was read."""
        of_gpus = {gpu.device.address: gpu.read_seconds for gpu in self.gpus}
        return of_gpus | {nic.device.path: nic.read_seconds for nic in self.nics}
