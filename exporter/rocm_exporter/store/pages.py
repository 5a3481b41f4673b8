"""Reads rows straight from an SQLite file's pages, since SQLite stops at the first bad one.

SQLite's own recovery is no part of the library that Python has, and no query gets past a damaged
root or list of tables. The layout is that of https://www.sqlite.org/fileformat2.html.

Closing a file drops every lock that its process has on it, so use this only where no connection
that writes is open.
"""

import contextlib
import errno
import functools
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rocm_exporter.store.database import PAGE_BYTES, UnreadableStoreError, journal_of

MAX_FAILED_READS = 256  # pages; more is a disk that is away, and not a bad spot on it
_MAGIC, _HEADER_BYTES = b"SQLite format 3\0", 100
_INDEX_BRANCH, _TABLE_BRANCH, _INDEX_LEAF, _TABLE_LEAF = _KINDS = 2, 5, 10, 13
_DEEPEST = 20  # as in SQLite
_NUMBER_BYTES = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0)  # by serial type
_NULL, _FLOAT, _ZERO, _ONE, _FIRST_BLOB = 0, 7, 8, 9, 12
_GARBLED = (ValueError, IndexError, struct.error)


class StoredRow(NamedTuple):
    rowid: int | None  # None in an index, and in a table that has none
    values: list[Any]


class _TreePage(NamedTuple):
    data: bytes
    kind: int
    cells: tuple[int, ...]  # their offsets
    children: list[int]  # one before each cell, and one after the last; none in a leaf


class PageFile:
    """The file as its journal's last commit left it. Get it from `opened`."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self._path, self._descriptor = path, descriptor
        self._size, self._journal = _read_journal(journal_of(path))
        self._failed: set[int] = set()
        self._reached: set[int] = set()
        header = self._journal.get(1) or self._read(1)
        self.format: int | None = None  # None if the header is damaged
        self._first_free = self._free_count = 0
        if header.startswith(_MAGIC) and header[21:24] == b"\x40\x20\x20":
            self._first_free, self._free_count = struct.unpack_from(">II", header, 32)
            self.format = int.from_bytes(header[60:64])
            self._size = size if (size := int.from_bytes(header[16:18])) >= 512 else self._size
        self._count = max([os.fstat(descriptor).st_size // self._size, *self._journal])

    def rows(self, root: int, depth: int = 0) -> Iterator[StoredRow | None]:
        """Those of a tree, in its order, with None wherever some cannot be read."""
        if root in self._reached or depth > _DEEPEST or not (page := self._tree_page(root)):
            yield None
            return
        self._reached.add(root)
        for place, offset in enumerate(page.cells):
            if page.children:
                yield from self.rows(page.children[place], depth + 1)
            if page.kind != _TABLE_BRANCH:
                yield self._row(page, offset)
        if page.children:
            yield from self.rows(page.children[-1], depth + 1)

    def pass_over(self, root: int) -> None:
        """So that the tree's pages are not taken for strays."""
        waiting = [root]
        while waiting:
            if (number := waiting.pop()) not in self._reached and (page := self._tree_page(number)):
                self._reached.add(number)
                waiting += page.children

    def stray_roots(self) -> list[int]:
        """The top pages of the trees that nothing has led to, as below a damaged page.

        A free page may still hold deleted rows, so there are none unless each such page is known.
        """
        if not self._is_free_list_whole():
            return []
        children, free = {}, set[int]()
        for number in range(2, self._count + 1):
            if number in self._reached:
                continue
            if page := self._tree_page(number):
                children[number] = page.children
            else:
                free.update(self._free_pages_in(number))
        strays = children.keys() - free
        return sorted(strays.difference(*(children[number] for number in strays)))

    def confirm_failed_reads(self) -> None:
        """Raises UnreadableStoreError unless each read that failed looks like a bad spot."""
        failed = sorted(self._failed)
        if len(failed) > self._count // 2 or any(map(self._read, failed)):
            raise UnreadableStoreError(f"{self._path}: the disk fails to read it")

    def _page(self, number: int) -> bytes:
        if number in self._journal:
            return self._journal[number]
        is_there = 0 < number <= self._count and number not in self._failed
        return self._read(number) if is_there else b""

    def _read(self, number: int) -> bytes:
        try:
            return os.pread(self._descriptor, self._size, (number - 1) * self._size)
        except OSError as error:
            self._failed.add(number)
            if error.errno != errno.EIO or len(self._failed) > MAX_FAILED_READS:
                raise
            return b""

    def _tree_page(self, number: int) -> _TreePage | None:
        data, start = self._page(number), _HEADER_BYTES if number == 1 else 0
        try:
            kind, _, count = struct.unpack_from(">BHH", data, start)
            is_branch = kind in (_INDEX_BRANCH, _TABLE_BRANCH)
            cells = struct.unpack_from(f">{count}H", data, start + (12 if is_branch else 8))
        except struct.error:
            return None
        pointers = (*cells, start + 8) if is_branch else ()
        children = [int.from_bytes(data[at : at + 4]) for at in pointers]
        return _TreePage(data, kind, cells, children) if kind in _KINDS else None

    def _is_free_list_whole(self) -> bool:
        number, found = self._first_free, set[int]()
        while number and number not in found:
            found.update((number, *self._free_pages_in(number)))
            number = int.from_bytes(self._page(number)[:4])
        return len(found) >= self._free_count

    def _free_pages_in(self, number: int) -> tuple[int, ...]:
        """A list of free pages is known by its looks, since the way to it may be damaged."""
        data = self._page(number)
        try:
            following, count = struct.unpack_from(">II", data)
            listed = struct.unpack_from(f">{count}I", data, 8)
        except struct.error:
            return ()
        return listed if max((following, *listed)) <= self._count else ()

    def _row(self, page: _TreePage, at: int) -> StoredRow | None:
        try:
            size, at = _varint(page.data, at + 4 if page.children else at)
            rowid = None
            if page.kind == _TABLE_LEAF:
                rowid, at = _varint(page.data, at)
                rowid -= (rowid >> 63) << 64
            return StoredRow(rowid, _values(self._payload(page, at, size)))
        except _GARBLED:
            return None

    def _payload(self, page: _TreePage, at: int, size: int) -> bytes:
        """What does not fit in its page goes on in a chain of others."""
        room = self._size
        most = room - 35 if page.kind == _TABLE_LEAF else (room - 12) * 64 // 255 - 23
        if size <= most:
            return page.data[at : at + size]
        least = (room - 12) * 32 // 255 - 23
        here = least + (size - least) % (room - 4)
        end = at + (here if here <= most else least)
        payload, following = bytearray(page.data[at:end]), int.from_bytes(page.data[end : end + 4])
        chain = set()
        while len(payload) < size:
            if following in chain or not any(data := self._page(following)):
                raise ValueError("the chain is broken")
            chain.add(following)
            payload += data[4:]
            following = int.from_bytes(data[:4])
        return bytes(payload[:size])


@contextlib.contextmanager
def opened(path: Path) -> Iterator[PageFile]:
    with path.open("rb", buffering=0) as file:
        yield PageFile(path, file.fileno())


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for end in range(at, at + 8):
        value = value << 7 | data[end] & 0x7F
        if data[end] < 0x80:
            return value, end + 1
    return value << 8 | data[at + 8], at + 9


@functools.lru_cache(maxsize=1024)
def _fields(header: bytes) -> list[tuple[int, int, int]]:
    """Each value's serial type, start and end."""
    fields, at, start = [], _varint(header, 0)[1], len(header)
    while at < len(header):
        kind, at = _varint(header, at)
        end = start + (_NUMBER_BYTES[kind] if kind < _FIRST_BLOB else (kind - _FIRST_BLOB) // 2)
        fields.append((kind, start, end))
        start = end
    return fields


def _values(payload: bytes) -> list[Any]:
    fields = _fields(payload[: _varint(payload, 0)[0]])
    if fields[-1][2] != len(payload):
        raise ValueError("the values do not fill the row")
    values: list[Any] = []
    for kind, start, end in fields:
        if kind >= _FIRST_BLOB:
            values.append(payload[start:end].decode() if kind % 2 else payload[start:end])
        elif kind == _FLOAT:
            values.append(struct.unpack_from(">d", payload, start)[0])
        elif kind in (_ZERO, _ONE):
            values.append(kind - _ZERO)
        else:
            values.append(
                int.from_bytes(payload[start:end], signed=True) if kind != _NULL else None
            )
    return values


def _read_journal(path: Path) -> tuple[int, dict[int, bytes]]:
    """The size of a page, and the pages that were committed. It ends at the first bad checksum."""
    try:
        journal = path.read_bytes()
        magic, _, size = struct.unpack_from(">III", journal)
    except (FileNotFoundError, struct.error):
        return PAGE_BYTES, {}
    order = ">II" if magic & 1 else "<II"
    if len(journal) < 32 or (sums := _checksum(order, journal[:24], bytes(8))) != journal[24:32]:
        return PAGE_BYTES, {}
    committed, pending = {}, {}
    for at in range(32, len(journal) - 24 - size + 1, 24 + size):
        head, page = journal[at : at + 24], journal[at + 24 : at + 24 + size]
        sums = _checksum(order, head[:8] + page, sums)
        if head[8:] != journal[16:24] + sums:
            break
        pending[int.from_bytes(head[:4])] = page
        if any(head[4:8]):
            committed.update(pending)
            pending = {}
    return size, committed


def _checksum(order: str, data: bytes, before: bytes) -> bytes:
    first, second = struct.unpack(">II", before)
    for one, other in struct.iter_unpack(order, data):
        first = (first + one + second) & 0xFFFFFFFF
        second = (second + other + first) & 0xFFFFFFFF
    return struct.pack(">II", first, second)
