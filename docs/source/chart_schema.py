"""The names of the settings, in the chart's schema."""

import json
import re
import textwrap
from collections.abc import Iterable

from rocm_exporter.settings import ServeSettings
from rocm_exporter.settings_parser import declared


def chart_schema(current: str) -> str:
    """Only its `definitions` are generated. They check names, since a value has many spellings."""

    def only(keys: Iterable[str], **groups: object) -> dict[str, object]:
        properties = {key: {"$ref": "#/definitions/value"} for key in keys} | groups
        return {"type": ["object", "null"], "additionalProperties": False, "properties": properties}

    settings = list(declared(ServeSettings))
    groups = {
        group: only(s.path[1] for s in settings if s.path[0] == group)
        for group in dict.fromkeys(s.path[0] for s in settings if len(s.path) > 1)
    }
    definitions = {
        "value": {"type": ["string", "number", "boolean", "array", "null"]},
        "config": {"$comment": "Generated from settings.py by `make docs`."}
        | only((s.key for s in settings), **groups),
    }
    text = re.sub(r'\{\s+("\$ref".*)\s+}', r"{\1}", json.dumps(definitions, indent=2))
    by_hand = current.partition('"definitions":')[0]
    return f'{by_hand}"definitions": {textwrap.indent(text, "  ").lstrip()}\n}}\n'
