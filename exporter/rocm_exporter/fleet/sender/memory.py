"""Checks what the service says that it remembers, so that a wrong answer costs no sample."""

import re

import msgspec

from rocm_exporter.health.rules import BY_REASON
from rocm_exporter.history.heard import FleetMemory, HeardBoard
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
    boards = (memory and memory.boards) or ()
    if len(boards) > MAX_BOARDS or not all(map(_is_sound, boards)):
        raise ValueError("a count, a time or an address is out of range")
    return memory


def _is_sound(board: HeardBoard) -> bool:
    orders = [board.waiver, board.cordon, *(a for e in board.findings for a in e.acknowledgements)]
    times = [
        *(fault.time for fault in board.faults),
        *(entry.start for entry in board.findings),
        *(time for entry in board.findings for time, _ in entry.log),
        *(time for order in orders if order for time in (order.time, order.until or 0)),
    ]
    return (
        len(board.faults) <= MAX_FAULTS
        and len(board.findings) <= 2 * len(BY_REASON)
        and all(abs(time) <= LAST_TIME for time in times)
        and all(e.kind == FINDING and e.end is None and not e.port_key for e in board.findings)
        and (not board.device or bool(_ADDRESS.fullmatch(board.device.address)))
    )
