"""Checks what the service says that it remembers, so that a wrong answer costs no sample."""

import re

import msgspec

from rocm_exporter.fleet.protocol import MAX_PORTS
from rocm_exporter.health.rules import BY_REASON, NIC_RULES
from rocm_exporter.history.heard import FleetMemory, HeardBoard
from rocm_exporter.history.records import HistoryEntry
from rocm_exporter.history.report import FINDING

MAX_BYTES, MAX_BOARDS, MAX_FAULTS = 8 << 20, 256, 400  # the last is of one board
LAST_TIME = 1 << 36
_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


def memory_in(answer: msgspec.Raw) -> FleetMemory | None:
    """Raises ValueError."""
    if len(answer) > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
    try:
        memory: FleetMemory | None = msgspec.json.decode(answer, type=FleetMemory | None)
        msgspec.msgpack.encode(memory)  # refuses a whole number of over 64 bits, as outputs would
    except (msgspec.DecodeError, OverflowError, RecursionError) as error:
        raise ValueError(str(error)) from None
    if memory and not _is_sound(memory):
        raise ValueError("a count, a time or an address is out of range")
    return memory


def _is_sound(memory: FleetMemory) -> bool:
    boards, findings = memory.boards or (), memory.port_findings
    return (
        len(boards) <= MAX_BOARDS
        and all(map(_is_sound_board, boards))
        and len(memory.ports) <= MAX_PORTS
        and len(findings) <= MAX_PORTS * len(NIC_RULES)
        and all(_is_open_finding(e) and e.port_key and e.port_key in memory.ports for e in findings)
    )


def _is_sound_board(board: HeardBoard) -> bool:
    orders = [order for order in (board.waiver, board.cordon) if order]
    return (
        len(board.faults) <= MAX_FAULTS
        and len(board.findings) <= 2 * len(BY_REASON)
        and _are_times(*(fault.time for fault in board.faults))
        and all(_are_times(order.time, order.until or 0) for order in orders)
        and all(_is_open_finding(entry) and not entry.port_key for entry in board.findings)
        and (not board.device or bool(_ADDRESS.fullmatch(board.device.address)))
    )


def _is_open_finding(entry: HistoryEntry) -> bool:
    return (
        (entry.kind, entry.end) == (FINDING, None)
        and _are_times(entry.start, *(time for time, _ in entry.log))
        and all(_are_times(given.time, given.until or 0) for given in entry.acknowledgements)
    )


def _are_times(*times: float) -> bool:
    return all(abs(time) <= LAST_TIME for time in times)
