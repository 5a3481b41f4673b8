"""Ranks boards and nodes by their faults, and works out rates. The database does the sums."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from rocm_exporter._helpers.text import escaped
from rocm_exporter.fleet.bills.completeness import DATABASE
from rocm_exporter.fleet.database.fault_views import BOARD_ID, HOURS_LOST
from rocm_exporter.fleet.database.transaction import Transaction
from rocm_exporter.fleet.database.views import NodeState, node_state
from rocm_exporter.history.report import Loss
from rocm_exporter.reports.reliability import (
    USUAL_ROWS,
    FaultRate,
    RankedBoard,
    RankedNode,
    Reliability,
)
from rocm_exporter.settings import DAY
from rocm_exporter.store.losses import touches
from rocm_exporter.views.figures import date

NAMED_GAPS = 20

_CHOSEN = "(:node = '' OR nodes.name = :node) AND (:cluster = '' OR nodes.cluster = :cluster)"
_FAULTS = f"""counted_faults JOIN nodes ON nodes.id = counted_faults.node
    WHERE time >= :since AND time < :until AND {_CHOSEN}"""
_HARM = f"count(*) AS faults, sum(jobs_hit) AS jobs_hit, sum({HOURS_LOST}) AS gpu_hours_lost"
_WORST = "ORDER BY faults DESC, gpu_hours_lost DESC, last_fault DESC LIMIT :limit"
_BOARDS = f"""SELECT coalesce(nullif(serial, ''), unique_id) AS serial, model, node, cluster, gpu,
        faults, jobs_hit, gpu_hours_lost, last_fault, ranked
    FROM (SELECT {BOARD_ID} AS id, CAST(sum(faults) AS bigint) AS faults,
            CAST(sum(jobs_hit) AS bigint) AS jobs_hit, sum(gpu_hours_lost) AS gpu_hours_lost,
            max(last_fault) AS last_fault, count(*) OVER () AS ranked
        FROM (SELECT node, board, {_HARM}, max(time) AS last_fault FROM {_FAULTS}
            GROUP BY node, board) AS sums
        JOIN boards ON boards.node = sums.node AND boards.key = sums.board
        GROUP BY 1 {_WORST}) AS worst
    JOIN board_list ON board_id = worst.id {_WORST}"""
_NODES = f"""SELECT nodes.name AS node, nodes.cluster, {_HARM}, max(time) AS last_fault,
        count(*) - count(board) AS nic_faults, count(*) OVER () AS ranked
    FROM {_FAULTS} GROUP BY nodes.id {_WORST}"""
_BY_SETUP = f"""SELECT model, firmware, reason, faults, jobs_hit, gpu_hours_lost
    FROM (SELECT setup, reason, {_HARM} FROM {_FAULTS} GROUP BY setup, reason) AS sums
    LEFT JOIN setups ON setups.key = setup"""
_EXPOSURE = f"""SELECT model, firmware, seconds
    FROM (SELECT setup, sum(least(end_time, :until) - greatest(start_time, :since)) AS seconds
        FROM stays JOIN nodes ON nodes.id = stays.node
        WHERE end_time > :since AND start_time < :until AND {_CHOSEN} GROUP BY setup) AS sums
    JOIN setups ON setups.key = setup"""
_LAGGING = f"""SELECT name, cluster, {node_state(":now")}, booked_until FROM nodes
    WHERE {node_state(":now")} IN (:states) AND first_time < :until AND {_CHOSEN}
        AND (booked_until < :until OR has_backlog) ORDER BY name, cluster"""
_LOSSES = f"""SELECT coalesce(name, '{DATABASE}'), coalesce(cluster, ''), seen_time, body
    FROM losses LEFT JOIN nodes ON nodes.id = losses.node
    WHERE accepted_time IS NULL AND (name IS NULL OR {_CHOSEN}) ORDER BY 1, 2, time"""
# The ids of the losses that take every kind of record of their periods; see ingest/gaps.py.
_WHOLE_LOSSES = ("end-", "unsent-", "restore", "clock-")
_SIMULATED = f"SELECT count(*), count(CASE WHEN simulated THEN 1 END) FROM nodes WHERE {_CHOSEN}"
_LAGS: dict[str, str] = {
    NodeState.SILENT: "it has not reported since {}, and said no goodbye",
    NodeState.SENDING: "it has yet to send some of its records",
    NodeState.STALLED: "it has recorded nothing since {}",
}


class NoSuchNodeError(ValueError):
    def __init__(self) -> None:
        super().__init__("no node with that name and cluster has reported")


class ReliabilityQuery(NamedTuple):
    since: float
    until: float
    node: str = ""  # these two narrow it, unless they are empty
    cluster: str = ""
    limit: int = USUAL_ROWS


async def reliability(transaction: Transaction, query: ReliabilityQuery, now: float) -> Reliability:
    """Raises NoSuchNodeError."""
    values = query._asdict()
    [(nodes, simulated)] = await transaction.fetch(_SIMULATED, **values)
    if not nodes and (query.node or query.cluster):
        raise NoSuchNodeError
    report = Reliability(since=query.since, until=query.until, simulated=bool(simulated))
    report.boards = await _ranked(transaction, _BOARDS, RankedBoard, query, report)
    report.nodes = await _ranked(transaction, _NODES, RankedNode, query, report)
    await _add_rates(transaction, query, report)
    gaps = await _gaps(transaction, query, now) if nodes else ["no node has reported yet"]
    report.missing, report.complete = gaps[:NAMED_GAPS], not gaps
    if len(gaps) > NAMED_GAPS:
        report.missing.append(f"{len(gaps) - NAMED_GAPS} more nodes lack records")
    if any(node.nic_faults for node in report.nodes):
        report.notes.append(
            "A NIC's faults count for its node. Their jobs and hours are not known."
        )
    if any(not rate.firmware for rate in report.by_firmware):
        report.notes.append(
            "Some firmware is not known. If release 0.2 watched those GPUs, their GPU-days include "
            "the time for which the node was off."
        )
    return report


async def _ranked(
    transaction: Transaction,
    sql: str,
    kind: type[RankedBoard | RankedNode],
    query: ReliabilityQuery,
    report: Reliability,
) -> list[Any]:
    rows = await transaction.fetch(sql, **query._asdict())
    if rows and (total := rows[0]["ranked"]) > len(rows):
        what = "boards" if kind is RankedBoard else "nodes"
        report.notes.append(f"Of {total} {what} with faults, the worst {len(rows)} are listed.")
    return [kind(**{name: row[name] for name in kind.__struct_fields__}) for row in rows]


async def _add_rates(
    transaction: Transaction, query: ReliabilityQuery, report: Reliability
) -> None:
    models: dict[str, FaultRate] = defaultdict(FaultRate)
    firmwares: dict[tuple[str, str], FaultRate] = defaultdict(FaultRate)
    reasons: dict[str, FaultRate] = defaultdict(FaultRate)
    for model, firmware, seconds in await transaction.fetch(_EXPOSURE, **query._asdict()):
        for rate in (report.total, models[model], firmwares[model, firmware]):
            rate.gpu_days += seconds / DAY
    sums = await transaction.fetch(_BY_SETUP, **query._asdict())
    for model, firmware, reason, faults, jobs, hours in sums:
        of_gpus = () if model is None else (report.total, models[model], firmwares[model, firmware])
        for rate in (reasons[reason], *of_gpus):
            rate.faults += faults
            rate.jobs_hit += jobs
            rate.gpu_hours_lost += hours
    for model, rate in models.items():
        rate.model = model
    for (model, firmware), rate in firmwares.items():
        rate.model, rate.firmware = model, firmware
    for reason, rate in reasons.items():
        rate.reason, rate.gpu_days = reason, report.total.gpu_days
    [report.total] = _worst_first([report.total])
    report.by_model, report.by_firmware, report.by_reason = (
        _worst_first(rates.values()) for rates in (models, firmwares, reasons)
    )


def _worst_first(rates: Iterable[FaultRate]) -> list[FaultRate]:
    """Also works out each rate."""
    rates = sorted(rates, key=lambda rate: (rate.model or "", rate.firmware or "", rate.reason))
    for rate in rates:
        if rate.gpu_days > 0:
            rate.faults_per_1000_gpu_days = 1000 * rate.faults / rate.gpu_days
    return sorted(rates, key=lambda rate: -(rate.faults_per_1000_gpu_days or 0))


async def _gaps(transaction: Transaction, query: ReliabilityQuery, now: float) -> list[str]:
    lagging = await transaction.fetch(_LAGGING, **query._asdict(), now=now, states=list(_LAGS))
    gaps = [(name, cluster, _LAGS[s].format(date(time))) for name, cluster, s, time in lagging]
    for name, cluster, seen_time, body in await transaction.fetch(_LOSSES, **query._asdict()):
        loss = msgspec.json.decode(body, type=Loss)
        if (loss.id.startswith(_WHOLE_LOSSES) and touches(loss, (query.since, query.until))) or (
            "findings" in loss.message and seen_time is None and loss.time >= query.since
        ):
            gaps.append((name, cluster, escaped(loss.message)))
    return [f"{cluster and cluster + '/'}{name}: {words}" for name, cluster, words in gaps]
