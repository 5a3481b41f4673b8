"""Reads a YAML file of settings. Every value stays text, so `off` is a word and `010` is ten."""

from typing import Any

import yaml

from rocm_exporter._helpers.yaml_loader import UnreadableError, ValueBudget, YamlLoader, read_text
from rocm_exporter.settings import SettingsError

MAX_BYTES = 1 << 20
_UNSET = ("", "~", "null", "Null", "NULL")


def read_yaml(path: str) -> dict[str, Any]:
    """A key with no value has None."""
    try:
        text, _ = read_text(path, MAX_BYTES)
        documents = list(YamlLoader(text, _value, ValueBudget()).documents())
    except UnreadableError as error:
        raise SettingsError(f"{path}: {error}") from None
    if documents[1:]:
        mark, _ = documents[1]
        raise SettingsError(f"{path}: line {mark.line + 1}: expected a single document")
    document = (documents[0][1] if documents else None) or {}
    if not isinstance(document, dict):
        raise SettingsError(f"{path}: expected lines of `key: value`")
    return document


def _value(event: yaml.ScalarEvent, _in_braces: bool) -> str | None:
    return None if not event.style and event.value in _UNSET else event.value
