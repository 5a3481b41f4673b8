"""The GPU models that can be simulated."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

MIB = 1 << 20
GIB = 1 << 30
INSTINCT_SWITCH = (0x1022, 0x1500), (0x1002, 0x1501)
RADEON_SWITCH = (0x1002, 0x1478), (0x1002, 0x1479)


@dataclass(frozen=True, kw_only=True)
class Card:
    name: str
    device_id: int
    gfx_target_version: int
    compute_units: int
    memory_bytes: int
    idle_watts: float
    cap_watts: float
    clock_mhz: tuple[int, int]  # idle, loaded
    table: str  # version of gpu_metrics
    sensors: Mapping[int, tuple[str, int, int]]  # hwmon channel: label, critical, emergency
    part_number: str | None = None  # only boards with FRU data have one, and a name and a serial
    revision: int = 0
    xccs: int = 1
    pcie_gts: int = 16
    # The vendor and device of its switch's upstream and downstream ports. None if it has none.
    switch: tuple[tuple[int, int], tuple[int, int]] | None = None
    has_ecc: bool = False
    is_apu: bool = False
    is_virtual_function: bool = False
    has_vram_manager: bool = True
    has_fan: bool = False
    may_suspend: bool = False
    reports_node_power: bool = False
    reports_board_voltage: bool = False

    @property
    def is_instinct(self) -> bool:
        """GFX9: reports CU occupancy, and keeps energy and activity accumulators."""
        return self.gfx_target_version // 10000 == 9


MI300X = Card(
    name="AMD Instinct MI300X",
    part_number="102-G30211-0C",
    device_id=0x74A1,
    gfx_target_version=90402,
    compute_units=304,
    xccs=8,
    memory_bytes=192 * GIB - 16 * MIB,
    idle_watts=133,
    cap_watts=750,
    clock_mhz=(132, 2100),
    table="1.8",
    sensors={2: ("junction", 100, 110), 3: ("mem", 105, 115)},
    pcie_gts=32,
    switch=INSTINCT_SWITCH,
    has_ecc=True,
)
MI300X_VF = replace(
    MI300X,
    name="AMD Instinct MI300X VF",
    part_number=None,
    device_id=0x74B5,
    switch=None,
    is_virtual_function=True,
)
MI355X = replace(
    MI300X,
    name="AMD Instinct MI355X",
    device_id=0x75A3,
    gfx_target_version=90500,
    compute_units=256,
    memory_bytes=288 * GIB - 16 * MIB,
    cap_watts=1400,
    table="1.9",
    reports_node_power=True,
    reports_board_voltage=True,
)
MI350X_VF = replace(
    MI355X,
    name="AMD Instinct MI350X VF",
    part_number=None,
    device_id=0x75B0,
    cap_watts=1000,
    switch=None,
    is_virtual_function=True,
    reports_node_power=False,
    reports_board_voltage=False,
)
MI350P = replace(
    MI355X,
    name="AMD Instinct MI350P",
    device_id=0x75A8,
    compute_units=128,
    xccs=4,
    memory_bytes=144 * GIB - 16 * MIB,
    cap_watts=600,
    reports_node_power=False,
)
MI300A = replace(
    MI300X,
    name="AMD Instinct MI300A",
    part_number=None,
    device_id=0x74A0,
    compute_units=228,
    xccs=6,
    memory_bytes=128 * GIB,
    idle_watts=105,
    cap_watts=550,
    table="1.9",
    switch=None,
    is_apu=True,
    has_vram_manager=False,
)
MI250X = Card(
    name="AMD Instinct MI250X",
    part_number="102-D65209-0C",
    device_id=0x740C,
    gfx_target_version=90010,
    compute_units=110,
    memory_bytes=64 * GIB - 16 * MIB,
    idle_watts=90,
    cap_watts=560,  # of the package
    clock_mhz=(800, 1700),
    table="1.3",
    sensors={1: ("edge", 100, 105), 2: ("junction", 100, 105), 3: ("mem", 94, 99)},
    switch=((0x1022, 0x14C7), (0x1002, 0x14C8)),
    has_ecc=True,
)
MI50 = Card(
    name="AMD Instinct MI60 / MI50",
    device_id=0x66A1,
    revision=2,
    gfx_target_version=90006,
    compute_units=60,
    memory_bytes=32 * GIB - 16 * MIB,
    idle_watts=20,
    cap_watts=225,
    clock_mhz=(925, 1725),
    table="1.0",  # which only libamd_smi reads
    sensors={1: ("edge", 100, 105), 2: ("junction", 100, 105), 3: ("mem", 94, 99)},
    switch=((0x1002, 0x14A0), (0x1002, 0x14A1)),
    has_ecc=True,
)
RX7900XTX = Card(
    name="AMD Radeon RX 7900 XTX",
    device_id=0x744C,
    gfx_target_version=110000,
    compute_units=96,
    memory_bytes=24 * GIB - 16 * MIB,
    idle_watts=18,
    cap_watts=327,
    clock_mhz=(40, 2500),
    table="1.3",
    sensors={1: ("edge", 100, 105), 2: ("junction", 110, 115), 3: ("mem", 108, 113)},
    switch=RADEON_SWITCH,
    has_fan=True,
    may_suspend=True,
)
RADEON_780M = Card(
    name="AMD Radeon 780M Graphics",
    device_id=0x15BF,
    gfx_target_version=110003,
    compute_units=12,
    memory_bytes=4 * GIB,
    idle_watts=4,
    cap_watts=45,
    clock_mhz=(800, 2700),
    table="2.1",  # which libamd_smi cannot read
    sensors={1: ("edge", 0, 0)},
    is_apu=True,
)
STRIX_HALO = replace(
    RADEON_780M,
    name="AMD Radeon 8060S Graphics",
    device_id=0x1586,
    gfx_target_version=110501,
    compute_units=40,
    memory_bytes=512 * MIB,
    idle_watts=7,
    cap_watts=120,
    table="3.0",
)
