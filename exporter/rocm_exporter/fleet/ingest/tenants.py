"""Keeps tenants' names, and the groups that their rows are summed in."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from rocm_exporter._helpers.text import escaped
from rocm_exporter.fleet.database.transaction import (
    SqlValues,
    Transaction,
    insert_into,
    overwriting,
)
from rocm_exporter.fleet.ingest.records import RecordReader, column_text
from rocm_exporter.fleet.ingest.runs import KnownRun
from rocm_exporter.fleet.protocol import RunChanges, SentTenant, key_of
from rocm_exporter.store.usage_rows import StoredUse
from rocm_exporter.usage.hours import TenantColumns

_NAMES = TenantColumns._fields
_TEXTS = frozenset(_NAMES) - {"labels", "job_start"}
_QUOTED_NAMES = ", ".join(f'"{name}"' for name in _NAMES)
_FIND = f"""SELECT key, id, first_hour, last_hour, {_QUOTED_NAMES} FROM tenants
    WHERE node = :node AND key IN (:keys) AND store = :store"""
_CHANGING = ("first_hour", "last_hour", *_NAMES)
_SAVE = f"""{insert_into("tenants", ("node", "store", "key", *_CHANGING))}
    ON CONFLICT (node, key, store) {overwriting(_CHANGING)}"""


class UsageGroup(NamedTuple):
    """A row of `usage_groups`, less its id."""

    is_unattributed: bool
    cluster: str
    model: str
    namespace: str
    user: str
    account: str
    queue: str
    project: str
    workload_kind: str
    workload: str
    labels: str

    @classmethod
    def of(cls, tenant: TenantColumns | None, cluster: str, model: str) -> "UsageGroup":
        names = (getattr(tenant, name, "") for name in cls._fields[3:])
        return cls(tenant is None, cluster, model, *names)

    @property
    def id(self) -> int:
        return key_of(*self)


class KnownTenant(NamedTuple):
    id: int
    first_hour: int
    last_hour: int
    names: TenantColumns
    is_regrouped: bool = False  # by this batch, so that its earlier rows are in the wrong group


_ADD_GROUP = f"{insert_into('usage_groups', ('id', *UsageGroup._fields))} ON CONFLICT DO NOTHING"


async def save_tenants(
    transaction: Transaction,
    run: KnownRun,
    changes: RunChanges,
    rows: Sequence[StoredUse],
    reader: RecordReader,
) -> dict[int, KnownTenant]:
    """Those of the rows, by their ids in the node's store. A name fills in or replaces another."""
    hours: dict[int, list[int]] = defaultdict(list)
    for row in rows:
        if row.tenant:
            hours[row.tenant].append(row.hour)
    sent = {each.id: _names(each, reader) for each, _ in reader.each(changes.tenants, SentTenant)}
    known = await _find(transaction, run, list(hours))
    changed: list[SqlValues] = []
    for key, own in hours.items():
        old = known.get(key) or KnownTenant(0, own[0], own[0], TenantColumns())
        names = old.names._replace(**sent.get(key, {}))
        new = KnownTenant(old.id, min(old.first_hour, *own), max(old.last_hour, *own), names)
        if new != old or key not in known:
            place = {"node": run.node, "store": run.store, "key": key}
            changed.append(place | new._asdict() | names._asdict())
        if key in known and new != old:
            is_regrouped = UsageGroup.of(old.names, "", "") != UsageGroup.of(names, "", "")
            known[key] = new._replace(is_regrouped=is_regrouped)
    await transaction.execute_many(_SAVE, changed)
    return known | await _find(transaction, run, [key for key in hours if key not in known])


async def add_groups(transaction: Transaction, groups: set[UsageGroup]) -> dict[UsageGroup, int]:
    """Returns their ids. They go in one order, so that no two batches wait for each other."""
    ids = {group: group.id for group in sorted(groups)}
    await transaction.execute_many(_ADD_GROUP, [{"id": i, **g._asdict()} for g, i in ids.items()])
    return ids


async def _find(transaction: Transaction, run: KnownRun, keys: list[int]) -> dict[int, KnownTenant]:
    rows = await transaction.fetch(_FIND, node=run.node, store=run.store, keys=keys) if keys else ()
    return {
        key: KnownTenant(number, first, last, TenantColumns(*names))
        for key, number, first, last, *names in rows
    }


def _names(tenant: SentTenant, reader: RecordReader) -> dict[str, Any]:
    """Those that it knows, as they are stored."""
    texts = tenant.names.keys() & _TEXTS
    names: dict[str, Any] = {name: column_text(tenant.names[name]) for name in texts}
    names["job_start"] = tenant.job_start
    if text := tenant.names.get("labels"):
        try:
            labels = {key: value + "" for key, value in json.loads(text).items()}
            names["labels"] = json.dumps(escaped(labels), sort_keys=True)
        except (ValueError, TypeError, AttributeError, RecursionError):
            reader.refuse("a tenant's labels are no JSON object of texts")
    return {name: value for name, value in names.items() if value}
