"""The whole node, as the page and `status` show it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from rocm_exporter.model import UNKNOWN, Frozen, Gpu, Snapshot
from rocm_exporter.tenants.selection import Selection
from rocm_exporter.views.cards import GpuCard, cards_of
from rocm_exporter.views.figures import ago, counted, date, now_of, percent, size, watts
from rocm_exporter.views.holds import HoldView, ended, held_and_idle
from rocm_exporter.views.names import tenant_name
from rocm_exporter.views.nics import NicRow, nic_rows
from rocm_exporter.views.tenants import METHODS
from rocm_exporter.views.troubles import (
    EventView,
    FindingView,
    acknowledged_of,
    events_of,
    findings_of,
    rank,
)

STARTING_SECONDS = 30  # after the first sample; then a node that is only partly read is news


class StateCount(Frozen, frozen=True):
    state: str
    text: str


class Notice(Frozen, frozen=True):
    kind: str  # simulated, starting, stale, unreachable, empty, limited or reduced
    text: str


class Overview(Frozen, frozen=True, kw_only=True):
    hostname: str
    tenant: str  # empty if it is of the whole node
    date: str
    is_starting: bool  # an earlier run's view says more than this one
    version: str
    has_history: bool
    counts: list[StateCount]  # of the node's findings and of GPUs by state, worst first
    totals: dict[str, str]
    notices: list[Notice]
    cards: list[GpuCard]
    nics: list[NicRow]
    methods: dict[str, str]  # the meaning of each that a card names
    findings: list[FindingView]
    acknowledged: list[FindingView]
    idle: list[HoldView]
    ended: list[HoldView]
    events: list[EventView]


def overview(snapshot: Snapshot, tenant: Selection | None = None) -> Overview:
    cards = cards_of(snapshot)
    methods = {tenant.method for card in cards for tenant in card.tenants}
    return Overview(
        hostname=snapshot.hostname,
        tenant=tenant_name(tenant) if tenant else "",
        date=date(now_of(snapshot)),
        is_starting=_is_starting(snapshot),
        version=snapshot.exporter.version,
        has_history="store" in snapshot.exporter.features and not snapshot.reduced,
        counts=_counts(snapshot),
        totals=_totals(snapshot.gpus),
        notices=list(_notices(snapshot, tenant)),
        cards=cards,
        nics=nic_rows(snapshot),
        methods={name: meaning for name, meaning in METHODS.items() if name in methods},
        findings=findings_of(snapshot),
        acknowledged=acknowledged_of(snapshot),
        idle=held_and_idle(snapshot),
        ended=ended(snapshot),
        events=events_of(snapshot),
    )


def _is_starting(snapshot: Snapshot) -> bool:
    started = snapshot.exporter.start_time
    is_young = started is None or now_of(snapshot) - started < STARTING_SECONDS
    return is_young and not snapshot.node_read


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


def _notices(snapshot: Snapshot, tenant: Selection | None) -> Iterator[Notice]:
    down = {name: f.detail for name, f in snapshot.exporter.features.items() if not f.up}
    if "remote" in down:
        yield Notice("unreachable", f"Cannot reach the exporter at {down.pop('remote')}")
    if not snapshot.sequence or not snapshot.time:  # a sidecar counts its failed polls too
        yield Notice("starting", "Waiting for the first sample.")
    elif snapshot.stale:
        text = (
            f"The last sample was taken {ago(snapshot.age_seconds)}, so its figures are withheld."
        )
        yield Notice("stale", f"Stale. {text}")
    elif not snapshot.gpus and snapshot.exporter.version:
        yield Notice("empty", _why_no_gpus(snapshot, down, tenant))
    if snapshot.gpus and down:
        text = f"Not working: {', '.join(down)}. `rocm-exporter doctor` says why."
        yield Notice("limited", text)
    if snapshot.reduced:
        yield Notice("reduced", snapshot.reduced.note)
    if snapshot.simulated:
        yield Notice("simulated", "Simulated node: these figures are not live hardware's.")


def _why_no_gpus(snapshot: Snapshot, down: Mapping[str, str], tenant: Selection | None) -> str:
    if why := down.get("driver") or down.get("worker"):
        return f"No GPUs: {why}."
    is_seen = snapshot.containers or snapshot.holds or snapshot.acknowledged
    if not tenant or is_seen or not snapshot.node_read or down.keys() & {"driver", "worker"}:
        return "No GPUs are in view."
    flags = " and ".join(f"`--{kind}`" for kind, name in tenant._asdict().items() if name)
    advice = f" If it should, check {flags}." if flags else ""
    return f"No GPUs: this tenant uses none on this node, and was given none.{advice}"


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
