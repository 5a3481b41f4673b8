"""The history as plain text: the node's list, and one board's record for its vendor."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from rocm_exporter.history.report import (
    FINDING,
    Acknowledgement,
    CordonRecord,
    History,
    ListedBoard,
    ListedEntry,
    Stay,
)
from rocm_exporter.history.stays import nearest_stay
from rocm_exporter.views.figures import date
from rocm_exporter.views.nics import port_name
from rocm_exporter.views.occupants import acknowledged_by, describe, signed

COLUMNS = "{:<19}  {:<19}  {:<8}  {:<12}  {}"
BOOT_ID_LENGTH = 8


def listing(history: History) -> Iterator[str]:
    yield from _heading("GPU history", history)
    width = max((len(_place(entry)) + 2 for entry in history.entries if entry.node), default=0)
    width = width and max(width, len("NODE  "))
    if history.entries:
        yield ("NODE" if width else "").ljust(width) + COLUMNS.format(
            "START (UTC)", "END", "BOOT", "GPU", "WHAT"
        )
    for entry in history.entries:
        start, end = _time(entry.start), "ongoing" if entry.end is None else _time(entry.end)
        serial = f", serial {entry.serial}" if entry.serial else ""
        boot = entry.boot[:BOOT_ID_LENGTH] or "-"
        line = COLUMNS.format(start, end, boot, subject_of(entry), _what(entry) + serial)
        yield _place(entry).ljust(width) + line
        yield from (f"    {line}" for line in _details(entry))
    yield from _ending(history)


def subject_of(entry: ListedEntry) -> str:
    return port_name(entry.nic.name, entry.nic.port) if entry.nic else entry.gpu or "node"


def ticket(history: History) -> Iterator[str]:
    if not history.gpus:  # it is a NIC's
        yield from listing(history)
        return
    yield from _heading("GPU fault record", history)
    for board in history.gpus:  # a fleet service gives each die that has the serial
        yield from [""] * (board is not history.gpus[0])
        yield from _record_of(board, [e for e in history.entries if e.board == board.id])
    yield from ([] if history.entries else [""])
    yield from _ending(history)


def _record_of(board: ListedBoard, entries: Sequence[ListedEntry]) -> Iterator[str]:
    for name, text in _particulars(board).items():
        yield f"{name + ':':<23}{text or 'not known'}"
    yield from _whereabouts(board.stays)
    for entry in entries:
        end = "ongoing" if entry.end is None else f"until {date(entry.end)}"
        yield ""
        yield f"{date(entry.start)}  {_what(entry)}"
        node = f" in {_place(entry)}" if entry.node else ""
        yield f"    {end}; at {entry.gpu}{node}; boot {entry.boot or 'not known'}"
        there = [stay for stay in board.stays if _place(stay) == _place(entry)]
        if entry.kind == FINDING and (stay := nearest_stay(there, entry.start)):
            firmware, driver = stay.firmware or "not known", stay.driver or "not known"
            yield f"    at the time: driver {driver}; firmware {firmware}"
        yield from (f"    {line}" for line in _details(entry))
        yield from (f"    [{date(time)}] {text}" for time, text in entry.log)


def _whereabouts(stays: Sequence[Stay]) -> Iterator[str]:
    named = (stay for stay in stays if stay.node)
    for (node, address), group in itertools.groupby(named, lambda s: (_place(s), s.address)):
        own = list(group)
        yield f"{'Was in:':<23}{node} at {address}, {date(own[0].start)} to {date(own[-1].end)}"


def _place(record: ListedEntry | Stay) -> str:
    return f"{record.cluster}/{record.node}" if record.cluster else record.node or ""


def _heading(title: str, history: History) -> Iterator[str]:
    node = f" of {history.hostname}" if history.hostname else ""
    yield f"{title}{node}{' (simulated)' if history.simulated else ''}"
    yield ""
    if history.losses:
        yield from (f"Lost: {loss.message}." for loss in history.losses)
        yield from ("Once you have seen this, run `rocm-exporter store ack`.", "")


def _ending(history: History) -> Iterator[str]:
    if history.omitted:
        yield f"{history.omitted} entries are left out: they are damaged, or too many for --url."
    elif not history.entries:
        yield "No finding or event is recorded."
    yield from _cordons(history.cordons)


def _particulars(board: ListedBoard) -> dict[str, str | None]:
    info = board.info
    blocks = {block: counts for block, counts in board.ecc_errors.items() if any(counts.values())}
    ecc = "; ".join(f"{block}: {_counts(counts)}" for block, counts in blocks.items())
    return {
        "Serial": info.serial,
        "Model": info.model,
        "Part number": info.part_number,
        "Unique id": info.unique_id,
        "PCI device id": info.device_id,
        "PCI address": board.address + (", until it was replaced" if board.replaced else ""),
        "VBIOS": info.vbios_version,
        "Driver": info.driver_version,
        "Firmware": ", ".join(f"{name} {version}" for name, version in board.firmware.items()),
        "First seen": date(board.first_seen),
        "Last read": None if board.last_seen is None else date(board.last_seen),
        "ECC errors since boot": ecc or ("none" if board.ecc_errors else None),
        "Bad pages": _counts(board.retired_pages),
        "PCIe errors": _counts(board.pcie_errors),
        "PCIe AER errors": _counts(board.pcie_aer_errors),
    }


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def _what(entry: ListedEntry) -> str:
    what = f"{entry.state}: {entry.name}" if entry.kind == FINDING else f"event: {entry.name}"
    return f"{what} ({entry.count} times)" if entry.count > 1 else what


def _details(entry: ListedEntry) -> Iterator[str]:
    if entry.message:
        yield entry.message
    if entry.pid:
        yield f"by: {entry.process or 'process'} pid {entry.pid}"
    if entry.nic and entry.nic.gpus:
        yield f"nearest to GPU {', '.join(entry.nic.gpus)}"
    if entry.workloads:
        yield f"on the GPU: {'; '.join(map(describe, entry.workloads))}"
    yield from map(_acknowledgement, entry.acknowledgements)


def _acknowledgement(given: Acknowledgement) -> str:
    return signed("acknowledgement undone", given) if given.is_undo else acknowledged_by(given)


def _cordons(records: Sequence[CordonRecord]) -> Iterator[str]:
    if records:
        yield from ("", "Cordons")
    for record in records:
        serial = f", serial {record.serial}" if record.serial else ""
        what = "cordon undone" if record.is_undo else "cordoned"
        yield f"    {record.gpu}{serial}: {signed(what, record)}"


def _time(unix_time: float) -> str:
    return date(unix_time).removesuffix(" UTC")
