"""Reads of sysfs and procfs. What cannot be read is None, never a default."""

import os
import re

MAX_BYTES = 1 << 20  # a list of retired pages is the longest file that we read
PAGE = 4096


def read_bytes(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        content = chunk = os.read(descriptor, PAGE)
        # A short read is the end, except that the page list stops at a whole line.
        while len(chunk) > PAGE // 2:
            chunk = os.read(descriptor, PAGE)
            content += chunk
            if len(content) > MAX_BYTES:
                raise OSError(f"{path} is larger than {MAX_BYTES} bytes")
        return content
    finally:
        os.close(descriptor)


def read_or_empty(path: str) -> bytes:
    try:
        return read_bytes(path)
    except OSError:
        return b""


def read_text(path: str) -> str | None:
    try:
        return read_bytes(path).decode(errors="replace").strip("\0 \n")
    except OSError:
        return None


def parse_int(text: str | None) -> int | None:
    digits = text.removeprefix("-") if text else ""
    return int(text or "") if digits.isascii() and digits.isdigit() and len(digits) <= 20 else None


def read_int(path: str) -> int | None:
    return parse_int(read_text(path))


def parse_count(content: bytes) -> int | None:
    """A size or a count. One that has wrapped below zero is no reading."""
    digits = content.strip(b"\0 \n")
    return int(digits) if digits.isdigit() and len(digits) < 19 else None


def read_count(path: str) -> int | None:
    return parse_count(read_or_empty(path))


def parse_hex(text: str | None) -> int | None:
    return int(text, 16) if text and re.fullmatch(r"0x[0-9a-fA-F]{1,8}", text) else None


def read_hex(path: str) -> int | None:
    return parse_hex(read_text(path))


def list_names(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def list_inodes(folder: str) -> dict[str, int]:
    """An entry that was removed and made again has the same name and another inode."""
    try:
        with os.scandir(folder) as entries:
            return {entry.name: entry.inode() for entry in entries}
    except OSError:
        return {}
