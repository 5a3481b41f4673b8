"""What a report can be summed and filtered by.

Each key is an SQL expression on the tables `usage` and `tenants`, joined. To add one, add a line.
"""

import re
from collections.abc import Collection

UNATTRIBUTED, NONE = "(unattributed)", "(none)"  # the second is for rows that lack the key


def _or_none(expression: str) -> str:
    return f"coalesce(nullif({expression}, ''), '{NONE}')"


def _of_tenant(expression: str) -> str:
    return f"CASE WHEN tenant = 0 THEN '{UNATTRIBUTED}' ELSE {_or_none(expression)} END"


_POD = "namespace || '/' || pod"
WORKLOAD = "CASE WHEN workload != '' THEN namespace || '/' || workload END"
_CONTAINER = f"""CASE
    WHEN pod != '' AND container_id NOT LIKE 'job!_%' ESCAPE '!' THEN {_POD} || '/' || container
    WHEN pod = '' AND container != '' THEN container ELSE container_id END"""
# Release 0.2 stored no model with its rows.
_MODEL = """coalesce(nullif(usage.model, ''), (
    SELECT model FROM board_models WHERE address = gpu AND since_hour <= hour
    ORDER BY since_hour DESC LIMIT 1))"""

KEYS = {
    "container": _of_tenant(_CONTAINER),
    "pod": _of_tenant(f"CASE WHEN pod != '' THEN {_POD} END"),
    "namespace": _of_tenant("namespace"),
    "workload": _of_tenant(WORKLOAD),
    "workload_kind": _of_tenant("workload_kind"),
    "job": _of_tenant("job"),
    "user": _of_tenant('"user"'),
    "account": _of_tenant("account"),
    "project": _of_tenant("project"),
    "gpu": "gpu",
    "model": _or_none(_MODEL),
    "node": ":node",
    "cluster": _or_none("usage.cluster"),
    "day": ":day",
}
ANY_LABEL = "label:NAME"
_LABEL = re.compile(r"label:([\w./:@+-]{1,317})", re.ASCII)  # nothing that SQL would need quoted
# One stored row. Users are not offered it: it tells which rows two answers have in common.
RECORD = "record"
# It ends with the runs that have written to the row; see store/usage_parts.py.
_RECORD = """hour || '/' || tenant || '/' || gpu || '/' || coalesce((
    SELECT group_concat(run_id, '+') FROM run_hours AS own JOIN live_runs USING (run)
    WHERE own.hour = usage.hour AND (
        NOT EXISTS (SELECT 1 FROM usage_parts WHERE hour = own.hour)
        OR EXISTS (SELECT 1 FROM usage_parts AS part WHERE (part.hour, part.run, part.tenant,
            part.gpu) = (own.hour, own.run, usage.tenant, usage.gpu)))), '')"""


def sql_of(key: str) -> str:
    """Raises ValueError."""
    if label := _LABEL.fullmatch(key):
        return _of_tenant(f"label_value(labels, '{label[1]}')")
    if key not in KEYS and key != RECORD:
        raise ValueError(f"{key!r:.80} is not one of the keys {', '.join(KEYS)}, {ANY_LABEL}")
    return KEYS.get(key, _RECORD)


def words_of(model: str) -> frozenset[str]:
    """People call "AMD Instinct MI300X" by any of these, in any case."""
    return frozenset(re.findall(r"\w+", model.casefold()))


def is_model_among(model: str, wanted: Collection[str]) -> bool:
    if model == NONE:
        return NONE in wanted
    return any(words <= words_of(model) for words in map(words_of, wanted) if words)
