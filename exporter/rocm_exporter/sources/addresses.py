"""Exporters' addresses as people type them."""

import contextlib
import ipaddress
import math
import re

from yarl import URL

from rocm_exporter._helpers.urls import with_brackets
from rocm_exporter.settings import SettingsError
from rocm_exporter.slurm.conf import expand

USUAL_PORT = 9477
MAX_ADDRESSES = 20_000

_LISTED = re.compile(r"(?:[^,\s\[]|\[[^\]]*\])+")
_IPV6 = re.compile(r"\[[^\]]*:")
_RANGES = re.compile(r"\[([^\]]*)\]")
_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")


def expanded(text: str) -> list[str]:
    """Takes a Slurm host list, such as `gpu[01-04],big:9500`. Raises SettingsError."""
    if "@" in text:  # a password may have any of those signs, and is refused later
        return [text]
    addresses: list[str] = []
    for pattern in _LISTED.findall(text):
        if _IPV6.search(pattern):
            addresses.append(pattern)
        elif len(addresses) + _count(pattern) > MAX_ADDRESSES:
            raise SettingsError(f"url: {text!r:.80} has more than {MAX_ADDRESSES} addresses")
        else:
            addresses += expand(pattern)
    if not addresses or text.count("[") != text.count("]"):
        raise SettingsError(f"url: expected one like gpu01 or gpu[01-04], and not {text!r:.80}")
    return addresses


def exporter_url(text: str) -> URL:
    """With neither a scheme nor a port, it has the exporter's usual port. Raises SettingsError."""
    address, *others = expanded(text)
    if others:
        raise SettingsError(f"url: names {len(others) + 1} nodes, and only `usage` reads several")
    has_scheme, address = "://" in address, with_brackets(address)
    with contextlib.suppress(ValueError):
        address = f"[{ipaddress.IPv6Address(address)}]"
    try:
        url = URL(address if has_scheme else f"http://{address}")
    except ValueError as error:
        raise SettingsError(f"url: {error}") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise SettingsError("url: expected one like http://HOST:9477")
    return url if has_scheme or url.explicit_port else url.with_port(USUAL_PORT)


def _count(pattern: str) -> int:
    """Of the names that it stands for, without making them."""

    def size(span: str) -> int:
        ends = _RANGE.fullmatch(span.strip())
        if not ends or int(ends[2] or ends[1]) < int(ends[1]):
            raise SettingsError(f"url: {span!r:.40} in {pattern!r:.80} is no range such as 01-04")
        return int(ends[2] or ends[1]) - int(ends[1]) + 1

    return math.prod(sum(map(size, spans.split(","))) for spans in _RANGES.findall(pattern))
