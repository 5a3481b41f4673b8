"""Finds the XCCs of an Instinct that are busy, at a clock that no setting can ask for.

A performance level, a clock range and determinism all stop at the lowest level of pp_dpm_sclk
(smu_v13_0_6_usr_edit_dpm_table), so that one file rules them all out. Under half of that level the
driver takes the clock to be asleep (smu_cmn_print_dpm_clk_levels).
"""

from collections.abc import Callable

from rocm_exporter.hardware.messages import GpuDescription, SlowXcc, Telemetry

BUSY_RATIO = 0.9  # one idle XCC of eight brings a GPU's mean below this
SLOW_HERTZ = 250e6  # half of an MI300's lowest level
# A Radeon's or a Ryzen's clock sleeps at any rate down to 0, and an idle one may read 100 % busy.
_INSTINCT_TARGETS = ("gfx908", "gfx90a", "gfx94", "gfx95")


def find_slow_xccs(
    device: GpuDescription,
    telemetry: Telemetry,
    read_lowest_hertz: Callable[[], float | None],
    read_has_waves: Callable[[int | None], bool],
) -> tuple[SlowXcc, ...]:
    """Nothing is read unless the telemetry shows an XCC that is both busy and slow."""
    clocks = xcc_clocks(telemetry)
    if len(clocks) < 2 and not (device.info.gfx_target or "").startswith(_INSTINCT_TARGETS):
        return ()
    loads = telemetry.xcc_utilization
    suspects = [
        xcc
        for xcc, hertz in clocks.items()
        if hertz < SLOW_HERTZ
        and loads.get(xcc, telemetry.sensors.utilization_ratio or 0) >= BUSY_RATIO
    ]
    if not suspects:
        return ()
    lowest = read_lowest_hertz()  # a guest that shares its GPU has no such file
    suspects = [xcc for xcc in suspects if lowest is None or clocks[xcc] < lowest / 2]

    count = len(device.partitions)
    is_divided = 1 < count <= len(clocks)
    partitions = {
        xcc: place * count // len(clocks) if is_divided else None
        for place, xcc in enumerate(clocks)
    }
    # A small kernel leaves some XCCs asleep, so waves prove nothing beside one that is awake.
    all_slow = set(partitions.values()) - {partitions[x] for x in clocks if x not in suspects}
    working = set(filter(read_has_waves, all_slow))
    return tuple(
        SlowXcc(
            index=xcc,
            hertz=clocks[xcc],
            partition=partitions[xcc],
            has_waves=partitions[xcc] in working,
        )
        for xcc in suspects
    )


def xcc_clocks(telemetry: Telemetry) -> dict[int, float]:
    """In hertz, by XCC. With no table, hwmon's one clock stands for the GPU."""
    hertz = telemetry.sensors.clock_hertz.get("gfx")
    return dict(telemetry.xcc_hertz) or ({0: hertz} if hertz else {})
