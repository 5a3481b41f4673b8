"""The history of a board through every node, or the latest entries of a node or of the fleet."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from rocm_exporter._helpers.text import escaped
from rocm_exporter.fleet.database.transaction import Transaction
from rocm_exporter.fleet.faults.boards import BoardRow, boards_where, stays_by_record
from rocm_exporter.history.report import (
    FINDING,
    THE_FLEET,
    Acknowledgement,
    CordonRecord,
    History,
    ListedBoard,
    ListedEntry,
    NoSuchGpuError,
)

MAX_ENTRIES, MAX_BOARDS = 1000, 16

_BoardNumbers = dict[tuple[int, int], int]  # the id in the answer, by node and key
_NAMED = "serial IN (:names) OR unique_id IN (:names)"
_IN_NODE = "node IN (SELECT id FROM nodes WHERE name = :node)"
_CHOSEN = "FROM entries WHERE coalesce(end_time, :since) >= :since AND ({})"
_ENTRIES = f"""SELECT entries.key, node, board, nodes.name, cluster, simulated, end_time, body
    FROM entries JOIN nodes ON nodes.id = node WHERE entries.key IN (SELECT key {_CHOSEN}
        ORDER BY end_time IS NULL DESC, kind = '{FINDING}' DESC, start_time DESC
        LIMIT {MAX_ENTRIES})
    ORDER BY start_time, kind, entries.name"""
_ACKNOWLEDGEMENTS = "SELECT entry, body FROM acknowledgements WHERE entry IN (:keys) ORDER BY time"
_CORDONS = f"SELECT body FROM cordons WHERE {{}} ORDER BY time DESC LIMIT {MAX_ENTRIES}"


async def fleet_history(
    transaction: Transaction, gpu: str | None, node: str, since: float
) -> History:
    """`gpu` is a serial or a unique id, or with `node` also an address. Raises NoSuchGpuError."""
    history = History(hostname=node or THE_FLEET)
    numbers: _BoardNumbers = {}
    values: dict[str, object] = {"node": node, "since": since}
    of_entries = of_cordons = _IN_NODE if node else "true"
    if gpu is not None:
        rows = await _records_named(transaction, gpu.strip(), node)
        history.hostname = THE_FLEET
        history.gpus, numbers = await _boards(transaction, rows)
        infos = [row.record.info for row in rows]
        values["names"] = list({name for i in infos if (name := i.serial or i.unique_id)})
        values["keys"], values["nodes"] = [row.key for row in rows], [row.node for row in rows]
        of_entries, of_cordons = "board IN (:keys) AND node IN (:nodes)", _NAMED
    elif node and not await transaction.fetch("SELECT 1 FROM nodes WHERE name = :node", node=node):
        raise NoSuchGpuError(f"no node with the name {node!r:.80} has reported")
    entries = {}
    for row in await transaction.fetch(_ENTRIES.format(of_entries), **values):
        key, node_id, board, name, cluster, simulated, end, body = row
        entry = entries[key] = escaped(msgspec.json.decode(body, type=ListedEntry))
        entry.id, entry.board = len(entries), numbers.get((node_id, board))
        entry.node, entry.cluster, entry.end, entry.acknowledgements = name, cluster, end, ()
        history.simulated |= bool(simulated)
    for key, body in await transaction.fetch(_ACKNOWLEDGEMENTS, keys=list(entries)):
        entries[key].acknowledgements += (escaped(msgspec.json.decode(body, type=Acknowledgement)),)
    for (body,) in reversed(await transaction.fetch(_CORDONS.format(of_cordons), **values)):
        history.cordons.append(escaped(msgspec.json.decode(body, type=CordonRecord)))
    total = await transaction.fetch_value(f"SELECT count(*) {_CHOSEN.format(of_entries)}", **values)
    history.entries, history.omitted = list(entries.values()), total - len(entries)
    return history


async def _records_named(transaction: Transaction, name: str, node: str) -> list[BoardRow]:
    names = list({name, name.upper(), name.lower(), f"0000:{name.lower()}"} - {""})
    if not node:
        rows = await boards_where(transaction, _NAMED, names=names)
    else:
        seated = "address IN (:names) AND NOT replaced AND run IN (SELECT run FROM nodes)"
        here = f"{_IN_NODE} AND ({_NAMED} OR {seated})"
        ids = {row.id for row in await boards_where(transaction, here, names=names, node=node)}
        alike = f"{_IN_NODE} OR chip IN (:ids)"
        rows = await boards_where(transaction, alike, ids=list(ids), node=node)
        rows = [row for row in rows if row.id in ids]
    if not rows:
        hint = "" if node else "; an address needs --node"
        raise NoSuchGpuError(f"no node has reported a GPU {name!r:.80}{hint}")
    if len({row.id for row in rows}) > MAX_BOARDS:
        raise NoSuchGpuError(f"many GPUs share {name!r:.80}; give --node and an address")
    return rows


async def _boards(
    transaction: Transaction, rows: Sequence[BoardRow]
) -> tuple[list[ListedBoard], _BoardNumbers]:
    """Each as it was last seen."""
    stays, boards = await stays_by_record(transaction, rows), []
    numbers: _BoardNumbers = {}
    for number, board_id in enumerate(sorted({row.id for row in rows}), 1):
        own = [row for row in rows if row.id == board_id]
        latest = max(own, key=lambda row: row.record.last_seen or 0).record
        listed = ListedBoard(**{n: getattr(latest, n) for n in ListedBoard.__struct_fields__})
        own_stays = sorted(
            (s for row in own for s in stays[row.node, row.key]), key=lambda s: s.start
        )
        first_seen = min(row.record.first_seen for row in own)
        boards.append(
            replace(escaped(listed), id=number, first_seen=first_seen, stays=tuple(own_stays))
        )
        numbers |= {(row.node, row.key): number for row in own}
    return boards, numbers
