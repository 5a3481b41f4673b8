"""Times as people type them."""

import contextlib
import datetime
import os
import re
import zoneinfo
from pathlib import Path

import click

from rocm_exporter._helpers import spellings
from rocm_exporter.reports.merge import ReportPeriod

_EXAMPLES = "2026-12-01, 2026-12, '2026-12-01 08:00', 2026-12-01T08:00Z, 30d, today or now"
# A zone that needs no file, after tzset(3): UTC, KST-9, or CET-1CEST,M3.5.0,M10.5.0/3.
_NAME, _OFFSET = r"([A-Za-z]{3,}|<[-+\w]{3,}>)", r"[-+]?([01]?\d|2[0-3])(:[0-5]\d){0,2}"
_CHANGE = r",(J?\d+|M\d+\.\d\.\d)(/[-+]?[\d:]+)?"
_ZONE_RULE = rf"|UTC|GMT|{_NAME}{_OFFSET}({_NAME}({_OFFSET})?(({_CHANGE}){{2}})?)?"


def check_zone() -> None:
    """The C library takes a zone that it does not know for UTC, which would move a month's end."""
    name = os.environ.get("TZ", "").removeprefix(":")
    folders = [os.environ["TZDIR"]] if os.environ.get("TZDIR") else zoneinfo.TZPATH
    for folder in folders:
        with contextlib.suppress(OSError), Path(folder, name).open("rb") as file:
            if file.read(4) == b"TZif":
                return
    if not re.fullmatch(_ZONE_RULE, name):
        raise click.UsageError(
            f"TZ: this machine knows no zone {name!r:.80}; expected one such as Europe/Berlin"
        )


def parse_time(flag: str, text: str, now: datetime.datetime) -> datetime.datetime:
    """One with no zone is in this machine's. A duration is that long ago."""
    word = text.strip().lower().removesuffix(" ago")
    days_back = {"today": 0, "yesterday": 1}.get(word)
    try:
        if word == "now":
            return now
        if days_back is not None:
            day = now.date() - datetime.timedelta(days_back)
            return datetime.datetime.combine(day, datetime.time()).astimezone()
        # A bare number could be seconds, days, a year or Unix time.
        seconds = spellings.seconds(word.removeprefix("-")) if word[-1:].isalpha() else None
        if isinstance(seconds, int | float):
            found = now - datetime.timedelta(seconds=seconds)
        else:
            iso = re.sub(r" ?(UTC|Z)$", "+00:00", word.upper())
            iso += "-01" if re.fullmatch(r"\d{4}-\d\d", iso) else ""
            found = datetime.datetime.fromisoformat(iso)
        if found.timestamp() >= 0:
            return found.astimezone()
    except (ValueError, OverflowError):
        pass
    raise click.UsageError(f"{flag}: expected a time such as {_EXAMPLES}, and not {text!r:.80}")


def in_words(since: datetime.datetime, until: datetime.datetime) -> ReportPeriod:
    """Summer time may give the two ends a zone each."""
    zones = dict.fromkeys(each.tzname() or "" for each in (since, until))
    start, end = (each.isoformat(timespec="seconds") for each in (since, until))
    last_day = (until - datetime.timedelta(microseconds=1)).astimezone().date()
    return ReportPeriod(start, end, " and ".join(zones), last_day.isoformat())
