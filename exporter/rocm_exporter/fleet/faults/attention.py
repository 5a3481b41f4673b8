"""What needs attention now, across the fleet: the JSON of /api/v1/attention."""

import msgspec

from rocm_exporter._helpers.text import escaped
from rocm_exporter.fleet.database.transaction import Transaction
from rocm_exporter.fleet.database.views import NodeState, node_state
from rocm_exporter.health.rules import BY_REASON, CORDONED, advice, most_severe
from rocm_exporter.history.records import BoardRecord
from rocm_exporter.history.report import ListedEntry
from rocm_exporter.model import UNHEALTHY, UNKNOWN
from rocm_exporter.settings import DAY

MAX_ITEMS = 500  # in each list

# A node that is shut down for its repair stays for a day. One that is scaled away must not stay.
_CURRENT = f"""nodes.retired_time IS NULL AND nodes.last_contact IS NOT NULL
    AND coalesce(nodes.goodbye_time, :now) >= :now - {DAY}"""
_FINDINGS = f"""SELECT chosen.*, entries.nic, body FROM (
        SELECT finding_id, node_id, node, nodes.cluster, {node_state(":now")} AS node_state,
            is_acknowledged AND coalesce(acknowledged_until > :now, true) AS acknowledged,
            CASE state WHEN '{UNHEALTHY}' THEN 0 WHEN '{UNKNOWN}' THEN 1 ELSE 2 END AS mildness,
            time, count(*) OVER () AS total
        FROM open_findings JOIN nodes ON nodes.id = node_id WHERE {_CURRENT}
        ORDER BY acknowledged, mildness, time DESC LIMIT {MAX_ITEMS}) AS chosen
    JOIN entries ON key = finding_id ORDER BY acknowledged, mildness, time DESC"""
_CORDONED = f"""SELECT name, cluster, {node_state(":now")}, body, count(*) OVER () AS total
    FROM boards JOIN nodes ON nodes.id = boards.node AND nodes.run = boards.run
    WHERE is_cordoned AND NOT replaced AND {_CURRENT} ORDER BY name, address LIMIT {MAX_ITEMS}"""
_SILENT = f"""SELECT name, cluster, {node_state(":now")}, booked_until, count(*) OVER () AS total
    FROM nodes WHERE {node_state(":now")} IN ('{NodeState.SILENT}', '{NodeState.STALLED}')
    ORDER BY booked_until DESC, name LIMIT {MAX_ITEMS}"""


class OpenTrouble(msgspec.Struct, kw_only=True):
    """A finding or a cordon, as its node last reported it."""

    node: str
    cluster: str
    node_state: str  # a NodeState
    gpu: str  # these three may be empty
    serial: str
    nic: str = ""
    reason: str
    state: str
    since: float
    evidence: str  # of a cordon: who gave it, and the note
    action: str
    advice: str = ""
    acknowledged: bool = False


class SilentNode(msgspec.Struct):
    node: str
    cluster: str
    node_state: str
    since: float


class Attention(msgspec.Struct, kw_only=True):
    schema_version: int = 1
    time: float
    simulated: bool
    findings: list[OpenTrouble]  # the gravest first, and acknowledged ones last
    cordons: list[OpenTrouble]
    silent_nodes: list[SilentNode]
    omitted: int  # past the lists' limits


async def attention(transaction: Transaction, now: float) -> Attention:
    lists = [await transaction.fetch(sql, now=now) for sql in (_FINDINGS, _CORDONED, _SILENT)]
    rows, cordoned, silent = lists
    entries = [escaped(msgspec.json.decode(row["body"], type=ListedEntry)) for row in rows]
    reasons: dict[tuple[int, str], list[str]] = {}
    for row, entry in zip(rows, entries, strict=True):
        reasons.setdefault((row["node_id"], row["nic"] or entry.gpu or ""), []).append(entry.name)
    findings = []
    for row, entry in zip(rows, entries, strict=True):
        # As on the node, each finding of a GPU has the action of its gravest.
        alike = reasons[row["node_id"], row["nic"] or entry.gpu or ""]
        actions = [BY_REASON[name].action for name in alike if name in BY_REASON]
        action = most_severe(actions) if actions else entry.action or ""
        findings.append(
            OpenTrouble(
                **{name: row[name] for name in ("node", "cluster", "node_state", "nic")},
                gpu=entry.gpu or "",
                serial=entry.serial or "",
                reason=entry.name,
                state=entry.state or UNKNOWN,
                since=entry.start,
                evidence=entry.message,
                action=action,
                advice=advice(action, entry.gpu or ""),
                acknowledged=bool(row["acknowledged"]),
            )
        )
    return Attention(
        time=now,
        simulated=bool(await transaction.fetch("SELECT 1 FROM nodes WHERE simulated LIMIT 1")),
        findings=findings,
        cordons=[_cordon(*row) for *row, _ in cordoned],
        silent_nodes=[SilentNode(*row) for *row, _ in silent],
        omitted=sum(each[0]["total"] - len(each) for each in lists if each),
    )


def _cordon(node: str, cluster: str, state: str, body: str) -> OpenTrouble:
    board = escaped(msgspec.json.decode(body, type=BoardRecord))
    assert board.cordon
    return OpenTrouble(
        node=node,
        cluster=cluster,
        node_state=state,
        gpu=board.address,
        serial=board.info.serial or "",
        reason=CORDONED.reason,
        state=CORDONED.state,
        since=board.cordon.time,
        evidence=f"by {board.cordon.by}: {board.cordon.note}".removesuffix(": "),
        action=CORDONED.action,
    )
