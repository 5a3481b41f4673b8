"""Reads a YAML file of settings. Every value stays text, so `off` is a word and `010` is ten."""

import re
from typing import Any

import yaml

from rocm_exporter.settings import SettingsError

MAX_BYTES = 1 << 20
_UNSET = ("", "~", "null", "Null", "NULL")
_BARE_IPV6 = re.compile(rb" *\w+: +(\[[\w:.%]{2,64}\]:\d{1,5})")  # YAML takes it for a list
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()
# YAML takes such a line for one piece of text, often without an error.
_KEY_THEN_NO_BREAK_SPACE = re.compile(rb" *[\w.-]+:" + _NO_BREAK_SPACE)


class _Loader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, value in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(
                    None, None, f"{key.value!r} is set twice", key.start_mark
                )
            seen.add(key.value)
            if isinstance(value, yaml.ScalarNode) and not value.style and value.value in _UNSET:
                mapping[key.value] = None
        return mapping


def read_yaml(path: str) -> dict[str, Any]:
    """A key with no value has None."""
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise SettingsError(f"{path}: larger than {MAX_BYTES >> 20} MiB")
        for number, text in enumerate(content.splitlines(), 1):
            if _KEY_THEN_NO_BREAK_SPACE.match(text):
                raise SettingsError(f"{path}: {_no_break_space(number)}")
        document = yaml.load(content, _Loader) or {}
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(part for part in (error.context, error.problem) if part)
        raise SettingsError(f"{path}{line}: {problem}{_hint(content)}") from None
    except yaml.YAMLError as error:
        raise SettingsError(f"{path}: not UTF-8 text: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise SettingsError(f"{path}: nested too deeply") from None
    if not isinstance(document, dict):
        raise SettingsError(f"{path}: expected lines of `key: value`")
    return document


def _hint(content: bytes) -> str:
    """What looks right and is not. YAML blames a later line for it, or names no cause."""
    for number, line in enumerate(content.splitlines(), 1):
        if _NO_BREAK_SPACE in line:
            return f"; {_no_break_space(number)}"
        if line.lstrip(b" ").startswith(b"\t"):
            return f"; line {number} is indented with a tab, where YAML needs spaces"
        if address := _BARE_IPV6.match(line):
            return f'; on line {number}, YAML needs quotes: "{address[1].decode()}"'
    return ""


def _no_break_space(number: int) -> str:
    return f"line {number} has a no-break space, where YAML needs a plain one"
