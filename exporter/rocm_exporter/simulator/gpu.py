"""One simulated GPU: its state, and how that moves under load."""

import math
from collections import Counter
from dataclasses import dataclass, field

from rocm_exporter.simulator.cards import Card

PARTITION_MODES = {1: "SPX", 2: "DPX", 3: "TPX", 4: "QPX", 6: "CPX", 8: "CPX"}
THERMAL_LAG_SECONDS = 8
TICKS_PER_SECOND = 1000  # the firmware accumulates once a millisecond


@dataclass(kw_only=True, eq=False)
class SimulatedGpu:
    card: Card
    address: str
    serial: str
    minor: int  # of its card node; its render node is 128 more
    spare_nodes: int = 0  # the minors after its own that are kept for partitions
    numa_node: int = 0
    hive: int = 0
    partitions: int = 1
    first_die: "SimulatedGpu | None" = None  # set on the second die of a package

    loads: list[float] = field(default_factory=lambda: [0.0] * 8)  # by partition
    video_load: float = 0.0
    vram_used: int = 0
    watts: float = 0.0
    heat: float = 0.0  # 0 when idle and 1 at full load; lags behind the load
    # Accumulators start as on a node that has been up for an hour.
    seconds: float = 3600.0
    joules: float = 500_000.0
    busy_seconds: list[float] = field(default_factory=lambda: [60.0] * 8)  # by XCC
    capped_seconds: float = 0.0
    hot_seconds: float = 0.0

    # What faults change.
    on_bus: bool = True
    driver: str | None = "amdgpu"
    suspended: bool = False
    firmware_answers: bool = True
    table_frozen: bool = False
    ras_ready: bool = True
    hotspot_override: float | None = None
    thermally_throttled: bool = False
    pcie_lanes: int = 16
    pcie_replays: float = 0.0
    replays_per_second: float = 0.0
    xgmi_links_down: set[int] = field(default_factory=set)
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
    def unique_id(self) -> int:
        return (0x5A17C3E9 << 32) + int(self.address[5:7], 16) * 0x9E3779

    def xcc_load(self, xcc: int) -> float:
        return self.loads[xcc * self.partitions // self.card.xccs]

    def celsius(self, label: str) -> int:
        if label == "junction" and self.hotspot_override is not None:
            return round(self.hotspot_override)
        idle, rise = {"edge": (33, 30), "junction": (38, 44), "mem": (31, 36)}[label]
        return round(idle + rise * self.heat)

    def clock_mhz(self, load: float) -> int:
        idle, loaded = self.card.clock_mhz
        return round(idle + (loaded - idle) * min(1.0, load * 3))

    def advance(self, seconds: float, package_load: float) -> None:
        """Run at the present load. The first die of a package draws the power of both."""
        card = self.card
        powered = not self.first_die and not self.suspended
        self.watts = powered * (card.idle_watts + (card.cap_watts - card.idle_watts) * package_load)
        self.joules += self.watts * seconds
        self.seconds += seconds
        self.heat += (self.load - self.heat) * (1 - math.exp(-seconds / THERMAL_LAG_SECONDS))
        for xcc in range(card.xccs):
            self.busy_seconds[xcc] += self.xcc_load(xcc) * seconds
        self.capped_seconds += seconds * (self.load > 0.97)
        self.hot_seconds += seconds * self.thermally_throttled
        self.pcie_replays += seconds * self.replays_per_second
        self.ecc["umc", "ce"] += math.ceil(seconds * self.correctable_per_second)

    def restart_accumulators(self) -> None:
        """As the firmware does when the GPU is reset."""
        self.seconds = self.joules = self.capped_seconds = self.hot_seconds = 0.0
        self.pcie_replays = 0.0
        self.busy_seconds = [0.0] * 8
