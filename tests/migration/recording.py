"""Records what the exporter serves on each of the demo's nodes, through the real libamd_smi.

`python -m tests.migration.recording` writes it to the file that `migrate --gpu` reads.
"""

import functools
import re
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from rocm_exporter.metrics.compat.xid import XIDS
from rocm_exporter.migration import profiles
from rocm_exporter.migration.names import OWN, PEERS
from rocm_exporter.migration.profiles import SUBJECT_LABELS, GpuProfile, RecordedSeries
from rocm_exporter.migration.values import Bounds, HealthyState
from rocm_exporter.simulator.profiles import PROFILES
from rocm_exporter.simulator.tenants import pod
from rocm_exporter.simulator.workloads import Workload, steady
from tests.support.lockstep import Lockstep

FILE = Path(profiles.__file__).with_suffix(".json")
STEP_SECONDS = 10
MARGIN = 0.2  # by which a real GPU's power and clock may lie outside the simulator's
OF_HARDWARE = re.compile(
    r"amdgpu_(utilization|busy|memory|video|power|energy_joules|temperature|clock|slowest|voltage"
    r"|fan|throttled|below|ecc|bad|pcie|xgmi|partition)"
)
# The first that matches a series says what it measures. One that none matches has no known values,
# as where the simulator's figure is not that model's.
QUANTITIES = {
    "xid": r"nearest_xid",
    "flag": r"^gpu_health|link_up",
    "counter": r"VIOLATION|_accumulated|ECC_|ecc_|REPLAY|replay_count|throttled_seconds",
    "percent": r"_percentage",
    "ratio": r"throttled_ratio",
    "use percent": r"_UTIL|_activity|_busy_inst",
    "use ratio": r"_ACTIVE|utilization_ratio",
    "memory": r"FB_(USED|FREE)|(used|free)_vram|memory_used",
    "setting": r"_LIMIT|power_cap|RETIRED|bad_pages",
    "size": r"FB_TOTAL|total_vram|memory_size",
    "link": r"LINK_WIDTH|pcie_(max_)?speed|pcie_link",
    "temperature": r"_TEMP|_temperature(?!_limit)",
    "power": r"POWER_USAGE|package_power|power_usage|power_watts",
    "clock": r"SM_CLOCK|gpu_clock system|clock_hertz gfx|slowest_xcc",
    "memory clock": r"MEM_CLOCK|(gpu_clock|clock_hertz) memory",
}


def nodes_gpus(name):
    """The demo's Radeon has an APU beside it, which a cluster would not."""
    gpus = PROFILES[name]()
    return [gpu for gpu in gpus if gpu.card == gpus[0].card][:2]


@functools.cache
def snapshots(name):
    """Two for each state, a step apart, once the GPUs have had time to warm up."""
    gpus = nodes_gpus(name)
    busy = {HealthyState.IDLE: 0, HealthyState.ONE_PARTITION: 1, HealthyState.BUSY: 8}
    if gpus[0].partitions == 1:
        del busy[HealthyState.ONE_PARTITION]
    with TemporaryDirectory(dir="/dev/shm") as root, closing(Lockstep(Path(root), gpus)) as run:
        return {state: under_load(run, partitions) for state, partitions in busy.items()}


def under_load(run, partitions):
    cgroup = pod(run.node, "research", f"train-{partitions}", "trainer")
    started = [
        run.node.start(Workload(gpu=gpu, partition=index, cgroup=cgroup, demand=steady(1)))
        for gpu in run.node.gpus
        for index in range(min(partitions, gpu.partitions))
    ]
    run.look_up()
    run.node.step(60)
    pair = [run.sample(STEP_SECONDS) for _ in range(3)][1:]
    for work in started:
        run.node.stop(work.pid)
    return pair


def by_series(snapshot):
    found = defaultdict(list)
    for name, metric in (item for peer in PEERS for item in peer.metrics.items()):
        if name in OWN.metrics and not OF_HARDWARE.match(name):
            continue
        for texts, value in metric.selector.series(snapshot):
            pairs = zip(metric.label_names(snapshot), texts, strict=True)
            if value is not None:
                found[name, tuple(p for p in pairs if p[0] in SUBJECT_LABELS)].append(float(value))
    return found


def rounded(numbers):
    return Bounds.around(float(f"{number:.4g}") for number in numbers)


def described(metric, labels, by_state, card):
    """`by_state` has the series' values in each state's two scrapes."""
    text = " ".join((metric, *dict(labels).values()))
    quantity = next((name for name, mark in QUANTITIES.items() if re.search(mark, text)), None)
    series = RecordedSeries(metric, labels=dict(labels))
    if quantity is None or (quantity == "memory clock" and card.xccs == 1):
        return series
    if quantity == "counter":
        rates = {
            state: rounded((b - a) / STEP_SECONDS for a, b in zip(*pair, strict=True))
            for state, pair in by_state.items()
        }
        return msgspec.structs.replace(series, possible=(0, None), rates=rates)
    healthy = {state: Bounds.around(last) for state, (_, last) in by_state.items()}
    low, high = Bounds.around(end for bounds in healthy.values() for end in bounds)
    if quantity == "memory":
        size = card.memory_bytes / (1 if metric.endswith("bytes") else 1 << 20)
        is_partitions = HealthyState.ONE_PARTITION in healthy and "amdgpu_memory" not in metric
        high = size / 8 if is_partitions else size
        high = 1 if metric.endswith("PERCENT") else high
        idle = healthy[HealthyState.IDLE]
        in_use = Bounds(0, idle.high) if "free" in metric.lower() else Bounds(idle.low, high)
        healthy = dict.fromkeys(healthy, in_use) | {
            HealthyState.IDLE: idle
        }  # a job may take any part
    possible = {
        "xid": (0, max(xid.code for xid in XIDS)),
        "flag": (0, 1),
        "percent": (0, 100),
        "use percent": (0, 100),
        "ratio": (0, 1),
        "use ratio": (0, 1),
        "memory": (0, high),
        "size": (0, high),
        "temperature": (0, max(emergency for *_, emergency in card.sensors.values())),
        "power": (round(low * (1 - MARGIN)) if card.is_instinct else 0, round(high * (1 + MARGIN))),
        "clock": (0, round(high * (1 + MARGIN))),
    }.get(quantity, (0, None))
    is_use = quantity in ("use percent", "use ratio", "memory")
    return msgspec.structs.replace(series, possible=possible, healthy=healthy, is_use=is_use)


def record(name):
    gpus, info = nodes_gpus(name), snapshots(name)[HealthyState.IDLE][0].gpus[0].info
    states = {state: [*map(by_series, pair)] for state, pair in snapshots(name).items()}
    series = [
        described(
            *key,
            {s: (a[key], b[key]) for s, (a, b) in states.items() if a.get(key) and b.get(key)},
            gpus[0].card,
        )
        for key in list(states[HealthyState.BUSY][1])
    ]
    return GpuProfile(name, info.model, info.part_number or "", gpus[0].partitions > 1), series


def text():
    """JSON with a line for each series, which names all the profiles that have it just so."""
    heads, havers = [], defaultdict(list)
    for name in PROFILES:
        profile, series = record(name)
        heads.append(profile)
        for each in series:
            havers[msgspec.json.encode(each)].append(name)
    rows = [
        msgspec.structs.replace(msgspec.json.decode(row, type=RecordedSeries), profiles=names)
        for row, names in sorted(havers.items())
    ]
    first, second = (b",\n".join(map(msgspec.json.encode, part)).decode() for part in (heads, rows))
    return f'{{"profiles": [\n{first}\n], "series": [\n{second}\n]}}\n'


if __name__ == "__main__":
    FILE.write_text(text())
