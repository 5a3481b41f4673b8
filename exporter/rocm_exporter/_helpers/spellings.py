"""The ways in which people type a value.

Each function gives the one form that the settings know. What it does not recognise it gives back
unchanged, for the settings to refuse by name.
"""

import re
from collections.abc import Iterable

_TRUE = ("true", "yes", "on", "enabled")
_FALSE = ("false", "no", "off", "disabled", "none")
_NUMBER = r"(?:[0-9]{1,18}\.?[0-9]{0,18}|\.[0-9]{1,18})"
_UNIT_SECONDS = {"ms": 0.001, "min": 60, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION_PART = rf"({_NUMBER}) ?({'|'.join(_UNIT_SECONDS)}) ?"


def truth(value: object) -> object:
    word = str(value).strip().lower()
    if word in _TRUE:
        return True
    if word in _FALSE:
        return False
    return value


def number(value: object) -> object:
    """As `.5`, `5.`, `+5`, `010` and `1_000`. A comma could be either separator, so is neither."""
    if not isinstance(value, str):
        return value
    digits = re.sub(r"(?<=\d)_(?=\d)", "", value.strip().removeprefix("+"))
    if not re.fullmatch(_NUMBER, digits):
        return value
    return float(digits) if "." in digits else int(digits)


def seconds(value: object) -> object:
    """A number, or a duration as Prometheus has them: `500ms`, `5s`, `1m30s`."""
    if isinstance(value, str) and re.fullmatch(f"(?:{_DURATION_PART}){{1,5}}", value.strip()):
        parts = re.findall(_DURATION_PART, value)
        return sum(float(count) * _UNIT_SECONDS[unit] for count, unit in parts)
    return number(value)


def choice(value: object, choices: Iterable[object]) -> object:
    word = "off" if truth(value) is False else str(value).strip().lower()
    return next((each for each in choices if str(each).lower() == word), value)


def words(value: object) -> object:
    """A list, or text with commas."""
    if not isinstance(value, str):
        return value
    return [word.strip() for word in value.split(",") if word.strip()]


def socket_path(value: object) -> object:
    """Docker, Podman and the kubelet write theirs as `unix:///run/docker.sock`."""
    return re.sub(r"^unix:(//)?", "", value) if isinstance(value, str) else value
