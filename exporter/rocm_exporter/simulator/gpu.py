"""One simulated GPU: its state, and how that moves under load."""

import enum
import math
from collections import Counter
from dataclasses import dataclass, field

from rocm_exporter.simulator.cards import Card
from rocm_exporter.simulator.kernels import OUT_OF_TREE, Kernel
from rocm_exporter.simulator.pci import device_folder

PARTITION_MODES = {1: "SPX", 2: "DPX", 3: "TPX", 4: "QPX", 6: "CPX", 8: "CPX"}
THERMAL_LAG_SECONDS = 8
TICKS_PER_SECOND = 1000  # the firmware accumulates once a millisecond
# What the firmware throttles for, in its own words. The last four are an APU's.
THROTTLERS = ("ppt", "socket_thm", "hbm_thm", "vr_thm", "prochot", "spl", "sppt", "soc", "core")
BELOW_LIMIT_CAUSES = ("ppt", "thm", "idle", "total")  # why an XCC's clock is below the host's limit
FULL_CLOCK_LOAD = 1 / 3
NUMA_NODES = 2


class Firmware(enum.Enum):
    """How the driver answers a read of a sensor."""

    ANSWERS = enum.auto()
    IN_RESET = enum.auto()  # it refuses
    TIMES_OUT = enum.auto()
    AFTER_FATAL_ERROR = enum.auto()  # there is no table, and every text file reads 0
    OFF_THE_BUS = enum.auto()  # the GPU has gone, and the driver has not noticed


@dataclass(kw_only=True, eq=False)
class SimulatedGpu:
    """One GPU's true state, which its files are written from and faults change."""

    card: Card
    address: str
    serial: str
    kernel: Kernel = OUT_OF_TREE
    slot_lanes: int = 16
    shares_switch: bool = False  # its slot is on a PCIe switch, with its NIC
    minor: int  # of its card node; its render node is 128 more
    spare_nodes: int = 0  # the minors after its own that are kept for partitions
    numa_node: int = 0
    hive: int = 0
    partitions: int = 1
    first_die: "SimulatedGpu | None" = None  # set on the second die of a package
    physical_function: str | None = None  # its folder, if this is a virtual function on the host

    loads: list[float] = field(default_factory=lambda: [0.0] * 8)  # by partition
    video_load: float = 0.0
    is_spinning: bool = False  # its load only waits, as in a collective call
    vram_used: int = 0
    gtt_used: int = 0
    watts: float = 0.0
    node_watts: float | None = None  # of its hive, if it is the GPU that reports that
    heat: float = 0.0  # 0 when idle and 1 at full load; lags behind the load
    # Accumulators start as on a node that has been up for an hour.
    seconds: float = 3600.0
    joules: float = 500_000.0
    busy_seconds: list[float] = field(default_factory=lambda: [60.0] * 8)  # by XCC
    throttled_seconds: dict[str, float] = field(
        default_factory=lambda: {name: 3.0 + index for index, name in enumerate(THROTTLERS)}
    )
    below_limit_seconds: dict[str, list[float]] = field(  # by cause and XCC
        default_factory=lambda: {c: [20.0 + n] * 8 for n, c in enumerate(BELOW_LIMIT_CAUSES)}
    )

    # What faults change.
    on_bus: bool = True
    driver: str | None = "amdgpu"
    suspended: bool = False
    resuming: bool = False
    firmware: Firmware = Firmware.ANSWERS
    partition_mode_known: bool = True
    busy_ticks_scale: float = 1.0  # for a firmware that counts in another unit
    table_frozen: bool = False
    ras_ready: bool = True
    hotspot_override: float | None = None
    lowered_cap_watts: float | None = None  # as an operator set it when the node started
    throttled: dict[str, float] = field(default_factory=dict)  # part of the time, by throttler
    slow_xccs: dict[int, int] = field(default_factory=dict)  # the MHz that each is stuck at
    shows_idle_as_busy: bool = False  # as some firmware does
    has_crash_dump: bool = False
    # By how many bridges above the GPU it was counted, and by correctable, nonfatal or fatal.
    aer: Counter[tuple[int, str]] = field(default_factory=Counter)
    pcie_lanes: int = 16
    pcie_replays: float = 0.0
    replays_per_second: float = 0.0
    xgmi_links_down: set[int] = field(default_factory=set)
    xgmi_links_dead: set[int] = field(default_factory=set)  # since boot, so they never carried data
    ecc: Counter[tuple[str, str]] = field(default_factory=Counter)  # by block, and ue, ce or de
    correctable_per_second: float = 0.0
    bad_pages: str = ""  # a letter a page: Retired, Pending or Failed

    @property
    def load(self) -> float:
        return sum(self.loads[: self.partitions]) / self.partitions

    @property
    def is_usable(self) -> bool:
        return self.on_bus and self.driver == "amdgpu"

    @property
    def folder(self) -> str:
        has_switch = self.card.switch is not None
        return device_folder(self.address, has_switch=has_switch, shares_switch=self.shares_switch)

    @property
    def table(self) -> str:
        """The version of its gpu_metrics."""
        return (self.card.xccs > 1 and self.kernel.mi300_table) or self.card.table

    @property
    def link_lanes(self) -> int:
        return min(self.pcie_lanes, self.slot_lanes)

    @property
    def cap_watts(self) -> float:
        return self.lowered_cap_watts or self.card.cap_watts

    @property
    def effort_at_cap(self) -> float:
        card = self.card
        return (self.cap_watts - card.idle_watts) / (card.cap_watts - card.idle_watts)

    @property
    def throttlers(self) -> dict[str, float]:
        """The part of the time for which each holds the clock down."""
        is_at_cap = self.effort > 0.97 * self.effort_at_cap
        return {"ppt": 1.0, **self.throttled} if is_at_cap else self.throttled

    @property
    def effort(self) -> float:
        """The load as it draws power and makes heat: a slow XCC does less of both."""
        if self.is_spinning:
            return 0.0
        lost = sum(
            self.xcc_load(xcc) * (1 - mhz / self.card.clock_mhz[1])
            for xcc, mhz in self.slow_xccs.items()
        )
        return self.load - lost / self.card.xccs

    @property
    def unique_id(self) -> int:
        if self.card.is_virtual_function:
            return 0
        return (0x5A17C3E9 << 32) + int(self.address[5:7], 16) * 0x9E3779

    @property
    def gfx_clock_mhz(self) -> int:
        """Where the driver gives only one."""
        return self.slow_xccs.get(0) or self.clock_mhz(self.load)

    def xcc_load(self, xcc: int) -> float:
        return self.loads[xcc * self.partitions // self.card.xccs]

    def busy_percent(self, load: float) -> int:
        return 100 if self.shows_idle_as_busy else round(load * 100)

    def celsius(self, label: str) -> int:
        hottest = "edge" if len(self.card.sensors) == 1 else "junction"
        if label == hottest and self.hotspot_override is not None:
            return round(self.hotspot_override)
        idle, rise = {"edge": (33, 30), "junction": (38, 44), "mem": (31, 36)}[label]
        return round(idle + rise * self.heat)

    def clock_mhz(self, load: float) -> int:
        idle, loaded = self.card.clock_mhz
        if self.effort > self.effort_at_cap:  # power rises about as the clock's square
            loaded = round(loaded * math.sqrt(self.effort_at_cap / self.effort))
        return round(idle + (loaded - idle) * min(1.0, load / FULL_CLOCK_LOAD))

    def xcc_clock_mhz(self, xcc: int) -> int:
        return self.slow_xccs.get(xcc) or self.clock_mhz(self.xcc_load(xcc))

    def advance(self, seconds: float, package_load: float) -> None:
        """Run at the present load. The first die of a package draws the power of both."""
        card = self.card
        watts = card.idle_watts + (card.cap_watts - card.idle_watts) * package_load
        self.watts = 0.0 if self.first_die or self.suspended else min(watts, self.cap_watts)
        self.joules += self.watts * seconds
        self.seconds += seconds
        self.heat += (self.effort - self.heat) * (1 - math.exp(-seconds / THERMAL_LAG_SECONDS))
        for xcc in range(card.xccs):
            self.busy_seconds[xcc] += self.xcc_load(xcc) * seconds
        for throttler, part in self.throttlers.items():
            self.throttled_seconds[throttler] += seconds * part
        self._hold_clocks(seconds)
        self.pcie_replays += seconds * self.replays_per_second
        self.ecc["umc", "ce"] += math.ceil(seconds * self.correctable_per_second)

    def _hold_clocks(self, seconds: float) -> None:
        power, heat = self.throttlers.get("ppt", 0.0), self.throttlers.get("socket_thm", 0.0)
        for xcc in range(self.card.xccs):
            idle = float(self.xcc_load(xcc) < FULL_CLOCK_LOAD)
            parts = power, heat, idle, max(power, heat, idle)
            for cause, part in zip(BELOW_LIMIT_CAUSES, parts, strict=True):
                self.below_limit_seconds[cause][xcc] += seconds * part

    def restart_accumulators(self) -> None:
        """As the firmware does when the GPU is reset."""
        self.seconds = self.joules = self.pcie_replays = 0.0
        self.throttled_seconds = dict.fromkeys(THROTTLERS, 0.0)
        self.busy_seconds = [0.0] * 8
        self.below_limit_seconds = {cause: [0.0] * 8 for cause in BELOW_LIMIT_CAUSES}
