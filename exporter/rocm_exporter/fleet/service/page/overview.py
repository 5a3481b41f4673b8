"""What the page polls for: what needs attention, and the choices that its reports offer."""

import json

from rocm_exporter import __version__
from rocm_exporter.fleet.database.transaction import Transaction
from rocm_exporter.fleet.database.views import NodeState, node_state
from rocm_exporter.fleet.faults.attention import OpenTrouble, SilentNode, attention
from rocm_exporter.fleet.service.page.reports import OFFERED_KEYS
from rocm_exporter.health.rules import ACTIONS, BY_REASON
from rocm_exporter.model import DEGRADED, HEALTHY, UNKNOWN, Frozen
from rocm_exporter.views.figures import When, date, when
from rocm_exporter.views.node import Notice, StateCount

_STATES = f"SELECT {node_state(':now')} AS state, count(*) FROM nodes GROUP BY 1"
_SOME_LABELS = "SELECT DISTINCT labels FROM usage_groups WHERE labels != '' LIMIT 1000"
_TEAM_KEYS = ("account", "namespace", "project", "user")  # the first that is in use is chosen
_TONES = {
    NodeState.REPORTING: HEALTHY,
    NodeState.SENDING: UNKNOWN,
    NodeState.SILENT: DEGRADED,
    NodeState.STALLED: DEGRADED,
}
_OF_SILENCE = {
    NodeState.SILENT: (
        "It stopped reporting without a goodbye, so bills since then are incomplete.",
        "Bring it back, or give its name to `rocm-exporter retire` if it is gone for good.",
    ),
    NodeState.STALLED: (
        "It is in contact but records nothing, so bills since then are incomplete.",
        "Check its store and its clock with `rocm-exporter doctor`.",
    ),
}


class Concern(Frozen, frozen=True, kw_only=True):
    key: str
    state: str
    reason: str
    subject: str
    since: When
    evidence: str
    advice: str
    board: str = ""  # its serial
    is_in_runbook: bool = False


class FleetOverview(Frozen, frozen=True, kw_only=True):
    title: str
    date: str
    version: str
    counts: list[StateCount]  # of nodes
    notices: list[Notice]
    concerns: list[Concern]
    more_concerns: int
    recorded: tuple[float, float]  # since and until
    keys: list[str]
    usual_key: str


async def fleet_overview(transaction: Transaction, now: float) -> FleetOverview:
    found = await attention(transaction, now)
    states = {row[0]: row[1] for row in await transaction.fetch(_STATES, now=now)}
    troubles = [_trouble(each, now) for each in (*found.findings, *found.cordons)]
    concerns = sorted([*troubles, *(_silence(each, now) for each in found.silent_nodes)], key=_rank)
    notices = [Notice("simulated", "These nodes and their GPUs are simulated.")] * found.simulated
    if not states:
        notices.append(Notice("empty", "No node has reported yet. Give them `--fleet-url`."))
    labels = {key for (text,) in await transaction.fetch(_SOME_LABELS) for key in json.loads(text)}
    first = await transaction.fetch_value("SELECT min(first_time) FROM nodes")
    return FleetOverview(
        title="Simulated fleet" if found.simulated else "Fleet",
        date=date(now),
        version=__version__,
        counts=[
            StateCount(tone, f"{count:,} node{'s' * (count > 1)} {state}")
            for state, tone in _TONES.items()
            if (count := states.get(state))
        ],
        notices=notices,
        concerns=concerns,
        more_concerns=found.omitted,
        recorded=(min(max(first or now, 0), now), now),
        keys=[*OFFERED_KEYS, *(f"label:{key}" for key in sorted(labels))],
        usual_key=await _usual_key(transaction),
    )


def _trouble(found: OpenTrouble, now: float) -> Concern:
    subject = f"{_place(found)} {found.nic or found.gpu}".strip()
    is_current = found.node_state == NodeState.REPORTING
    action = f"Action: {found.action}. {found.advice or ACTIONS.get(found.action, '')}"
    return Concern(
        key=f"{subject} {found.reason}",
        state="acknowledged" if found.acknowledged else found.state,
        reason=found.reason,
        subject=subject,
        since=when(found.since, now),
        evidence=found.evidence + (" (when the node last reported)" * (not is_current)),
        advice=action,
        board=found.serial,
        is_in_runbook=found.reason in BY_REASON,
    )


def _silence(node: SilentNode, now: float) -> Concern:
    evidence, advice = _OF_SILENCE[NodeState(node.node_state)]
    return Concern(
        key=_place(node),
        state=DEGRADED,
        reason=node.node_state,
        subject=_place(node),
        since=when(node.since, now),
        evidence=evidence,
        advice=advice,
    )


def _rank(concern: Concern) -> int:
    """Silent nodes come after unhealthy GPUs, and what an operator has seen comes last."""
    if concern.state == "acknowledged" or concern.reason == "cordoned":
        return 3
    return 1 if concern.reason in _OF_SILENCE else 0 if concern.state == "unhealthy" else 2


def _place(found: OpenTrouble | SilentNode) -> str:
    return f"{found.cluster}/{found.node}" if found.cluster else found.node


async def _usual_key(transaction: Transaction) -> str:
    for key in _TEAM_KEYS:
        if await transaction.fetch(f"""SELECT 1 FROM usage_groups WHERE "{key}" != '' LIMIT 1"""):
            return key
    return "container"
