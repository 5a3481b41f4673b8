"""The whole node, as the page and `status` show it."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rocm_exporter.model import UNKNOWN, Frozen, Gpu, Snapshot
from rocm_exporter.views.cards import GpuCard, cards_of
from rocm_exporter.views.figures import ago, counted, percent, size, watts
from rocm_exporter.views.holds import HoldView, ended, held_and_idle
from rocm_exporter.views.tenants import METHODS
from rocm_exporter.views.troubles import (
    EventView,
    FindingView,
    acknowledged_of,
    events_of,
    findings_of,
    rank,
)


class StateCount(Frozen, frozen=True):
    state: str
    text: str


class Notice(Frozen, frozen=True):
    kind: str  # simulated, starting, stale, unreachable, empty, limited or reduced
    text: str


class Overview(Frozen, frozen=True, kw_only=True):
    hostname: str
    version: str
    has_history: bool
    counts: list[StateCount]  # of the node's findings and of GPUs by state, worst first
    totals: dict[str, str]
    notices: list[Notice]
    cards: list[GpuCard]
    methods: dict[str, str]  # the meaning of each that a card names
    findings: list[FindingView]
    acknowledged: list[FindingView]
    idle: list[HoldView]
    ended: list[HoldView]
    events: list[EventView]


def overview(snapshot: Snapshot) -> Overview:
    cards = cards_of(snapshot)
    methods = {tenant.method for card in cards for tenant in card.tenants}
    return Overview(
        hostname=snapshot.hostname,
        version=snapshot.exporter.version,
        has_history="store" in snapshot.exporter.features and not snapshot.reduced,
        counts=_counts(snapshot),
        totals=_totals(snapshot.gpus),
        notices=list(_notices(snapshot)),
        cards=cards,
        methods={name: meaning for name, meaning in METHODS.items() if name in methods},
        findings=findings_of(snapshot),
        acknowledged=acknowledged_of(snapshot),
        idle=held_and_idle(snapshot),
        ended=ended(snapshot),
        events=events_of(snapshot),
    )


def _counts(snapshot: Snapshot) -> list[StateCount]:
    of_node = Counter(finding.state for finding in snapshot.node_findings)
    of_gpus = Counter(gpu.health.state for gpu in snapshot.gpus)
    counts = [StateCount(state, counted(count, "node finding")) for state, count in of_node.items()]
    counts += [StateCount(state, f"{count} {state}") for state, count in of_gpus.items()]
    if not snapshot.gpus:
        counts.append(StateCount(UNKNOWN, "no GPUs in view"))
    counts.sort(key=lambda count: rank(count.state))
    if snapshot.acknowledged:
        counts.append(StateCount("acknowledged", f"{len(snapshot.acknowledged)} acknowledged"))
    return counts


def _notices(snapshot: Snapshot) -> Iterator[Notice]:
    down = {name: f.detail for name, f in snapshot.exporter.features.items() if not f.up}
    if "remote" in down:
        yield Notice("unreachable", f"Cannot reach the exporter at {down.pop('remote')}")
    if not snapshot.sequence:
        yield Notice("starting", "Waiting for the first sample.")
    elif snapshot.stale:
        text = (
            f"The last sample was taken {ago(snapshot.age_seconds)}, so its figures are withheld."
        )
        yield Notice("stale", f"Stale. {text}")
    elif not snapshot.gpus and snapshot.exporter.version:
        why = down.pop("driver", None) or down.pop("worker", None)
        yield Notice("empty", f"No GPUs: {why}." if why else "No GPUs are in view.")
    if snapshot.gpus and down:
        text = f"Not working: {', '.join(down)}. `rocm-exporter doctor` says why."
        yield Notice("limited", text)
    if snapshot.reduced:
        yield Notice("reduced", snapshot.reduced.note)
    if snapshot.simulated:
        yield Notice("simulated", "Simulated node: these figures are not live hardware's.")


def _totals(gpus: Sequence[Gpu]) -> dict[str, str]:
    """A sum that lacks a GPU would pass for the node's."""
    readings = [gpu.readings for gpu in gpus if gpu.readings and gpu.up]
    if not gpus or len(readings) < len(gpus):
        return {}
    loads = [
        r.sensors.utilization_ratio for r in readings if r.sensors.utilization_ratio is not None
    ]
    memory = [r.memory.used_bytes for r in readings if r.memory.used_bytes is not None]
    power = [r.sensors.power_watts for r in readings if r.sensors.power_watts is not None]
    totals = {}
    if len(loads) == len(gpus):
        totals["utilization"] = percent(sum(loads) / len(loads))
    if len(memory) == len(gpus):
        totals["memory"] = size(sum(memory))
    if len(power) >= len({gpu.info.board or gpu.address for gpu in gpus}):
        totals["power"] = watts(sum(power))
    return totals
