"""Reads the keys, filters and prices of `usage`."""

import contextlib
import datetime
import math
from collections.abc import Sequence

import click

from rocm_exporter.reports.keys import RECORD, sql_of, words_of
from rocm_exporter.reports.prices import Prices


def parse_keys(text: str) -> str:
    keys = [_key("--by", key) for key in text.split(",")]
    if len(set(keys)) < len(keys):
        raise click.UsageError(f"--by: {text!r:.80} has a key twice")
    return ",".join(keys)


def parse_filters(conditions: Sequence[str]) -> dict[str, list[str]]:
    where: dict[str, list[str]] = {}
    for condition in conditions:
        key, _, value = condition.partition("=")
        if not value.strip():
            raise click.UsageError(f"--where: expected KEY=VALUE, and not {condition!r:.80}")
        key, value = _key("--where", key), value.strip()
        if key == "day":
            value = _day(value)
        where.setdefault(key, []).append(value)
    return where


def parse_prices(gpu_hour_prices: Sequence[str], kwh_price: str | None) -> Prices:
    by_model: dict[str, float] = {}
    for text in gpu_hour_prices:
        model, equals, number = (part.strip() for part in text.rpartition("="))
        if equals and not words_of(model):
            raise click.UsageError(f"--gpu-hour-price: expected X or MODEL=X, not {text!r:.80}")
        if words_of(model) in map(words_of, by_model):
            raise click.UsageError(
                f"--gpu-hour-price is given more than once for {model or 'all models'}"
            )
        by_model[model] = _price("--gpu-hour-price", number)
    kwh = None if kwh_price is None else _price("--kwh-price", kwh_price)
    return Prices(by_model.pop("", None), kwh, by_model)


def _key(flag: str, text: str) -> str:
    kind, colon, name = text.strip().partition(":")  # a name after a colon keeps its case
    key = kind.lower() + colon + name
    try:
        sql_of(key)
    except ValueError as error:
        raise click.UsageError(f"{flag}: {error}") from None
    if key == RECORD:
        raise click.UsageError(f"{flag}: {key!r} is not a key of reports")
    return key


def _day(text: str) -> str:
    try:
        return datetime.date.fromisoformat(text).isoformat()
    except ValueError:
        raise click.UsageError(
            f"--where: expected a day such as 2026-12-01, and not {text!r:.80}"
        ) from None


def _price(flag: str, text: str) -> float:
    with contextlib.suppress(ValueError):
        if math.isfinite(price := float(text)) and price >= 0:
            return price
    raise click.UsageError(f"{flag}: expected a number of 0 or more, and not {text!r:.80}")
