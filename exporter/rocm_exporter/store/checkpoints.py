"""Reads the checkpoint and the jobs' progress. What cannot be read costs nothing else."""

import logging
import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from rocm_exporter.pipeline.checkpoint import VERSION, Checkpoint, HealthState
from rocm_exporter.tenants.cgroups import Tenant
from rocm_exporter.usage.hours import HOUR
from rocm_exporter.usage.jobs import JobProgress

log = logging.getLogger(__name__)

# Keys in the table `node`. Version 1 of the checkpoint lay within the second, as JSON, and its
# health state within the boot record, as `slots`.
CHECKPOINT, JOB_PROGRESS = "checkpoint", "carry"

_UNREADABLE = (msgspec.DecodeError, ValueError, TypeError, LookupError, AttributeError)


class _HealthPart(msgspec.Struct):
    boot: str
    saved_at: float
    saved_time: float
    health: HealthState


def load_checkpoint(database: sqlite3.Connection) -> Checkpoint:
    """The health state and the rest are each empty if this release cannot read them."""
    body, progress = _body(database, CHECKPOINT), _body(database, JOB_PROGRESS) or b""
    boot, checkpoint = _body(database, "boot") or b"", Checkpoint()
    try:
        if b'"counters":' in progress:  # it is the later of the two, as after a rollback
            checkpoint = _from_version_1(msgspec.json.decode(progress))
        elif body:
            checkpoint = _all_but_health(body)
    except _UNREADABLE as error:
        log.warning("the store's checkpoint cannot be read, so counters start from 0: %s", error)
    try:
        if b'"slots":' in boot:
            part = _health_from_version_1(msgspec.json.decode(boot))
        elif body:
            part = msgspec.msgpack.decode(body, type=_HealthPart)
        else:
            return checkpoint
    except _UNREADABLE as error:
        log.warning("the checkpoint's health state cannot be read, so it starts anew: %s", error)
        return checkpoint
    if checkpoint.boot != part.boot:
        return Checkpoint(**asdict(part))
    return replace(checkpoint, health=part.health)


def load_job_progress(database: sqlite3.Connection) -> JobProgress:
    try:
        return msgspec.json.decode(_body(database, JOB_PROGRESS) or b"", type=JobProgress)
    except (msgspec.DecodeError, UnicodeError):
        [last_write] = database.execute(
            f"SELECT max(hour * {HOUR} + last) FROM usage "
            "WHERE hour = (SELECT max(hour) FROM hours)"
        ).fetchone()
        return JobProgress(all_booked_until=last_write)


def has_job_progress(database: sqlite3.Connection) -> bool:
    try:
        msgspec.json.decode(_body(database, JOB_PROGRESS) or b"", type=JobProgress)
    except (msgspec.DecodeError, UnicodeError):
        return False
    return True


def has_checkpoint(database: sqlite3.Connection, encoded: bytes) -> bool:
    return _body(database, CHECKPOINT) == encoded


def _body(database: sqlite3.Connection, key: str) -> bytes | None:
    row = database.execute("SELECT CAST(body AS BLOB) FROM node WHERE key = ?", (key,)).fetchone()
    return row[0] if row else None


def _all_but_health(body: bytes) -> Checkpoint:
    fields = msgspec.msgpack.decode(body, type=dict[str, msgspec.Raw])
    fields.pop("health", None)
    checkpoint = msgspec.msgpack.decode(msgspec.msgpack.encode(fields), type=Checkpoint)
    if checkpoint.version != VERSION:
        raise ValueError(f"it has version {checkpoint.version}, and not {VERSION}")
    return checkpoint


def _health_from_version_1(boot: dict[str, Any]) -> _HealthPart:
    slots, seen = boot["slots"], {"seen_at": boot["saved_at"]}
    monitor = {
        gpu: {"rules": slot["past"], "symptoms": {f["reason"]: f | seen for f in slot["faults"]}}
        for gpu, slot in slots.items()
    }
    lines = {gpu: slot["lines"] for gpu, slot in slots.items()}
    health = {"statuses": slots, "monitor": monitor, "lines": lines}
    return msgspec.convert(boot | {"boot": boot["id"], "health": health}, _HealthPart)


def _from_version_1(old: dict[str, Any]) -> Checkpoint:
    """It had arrays where there are now named fields, and lists where there are now maps."""
    attribution: dict[str, dict[str, Any]] = defaultdict(lambda: {"sole_users": {}})
    for gpu, watch in old["watches"].items():
        attribution[gpu] |= _named("read_at watched_since partitions", watch)
    for gpu, company in old["companies"].items():
        attribution[gpu]["tenants"] = _named("read_at users present same_users_since", company)
    for tenant, (gpu, partition), *figures in old["sole_users"]:
        user = _named("read_at utilization_ratio watts", figures) | {"tenant": Tenant(*tenant)}
        attribution[gpu]["sole_users"][partition] = user

    holds: dict[str, Any] = {"allocations": {}, "memory": {}}
    for source, (at, places) in old["holds"]["looks"].items():
        kind = "memory" if source in attribution else "allocations"
        holds[kind][source] = {"at": at, "by_device": {tuple(p): keys for p, keys in places}}
    looked_until = sorted(old["holds"]["looked_until"], key=lambda each: each[1])
    holds["timelines"] = {gpu: [[at]] for (gpu, _), at in looked_until}  # closed until then

    seen = {"seen_at": old["saved_at"]}
    use = "start_time joules busy_seconds evicted_milliseconds evicted_by_pid"
    totals = {
        "usage": {
            container: {tuple(place): _named(use, total) | seen for place, *total in places}
            for container, places in old["accounts"].items()
        },
        "holds": {
            (key, tuple(place)): _named("seconds start_time", total) | seen
            for key, place, *total in old["holds"]["totals"]
        },
        "unattributed_joules": old["unattributed_joules"],
    }
    counters = {gpu: _counters_from_version_1(each) for gpu, each in old["counters"].items()}
    new = {"counters": counters, "attribution": attribution, "holds": holds, "totals": totals}
    return msgspec.convert(old | new, Checkpoint, strict=False)  # JSON made text of the PIDs


def _counters_from_version_1(old: dict[str, Any]) -> dict[str, Any]:
    def point(values: Sequence[float] | None) -> dict[str, Any] | None:
        return _named("value time", values) if values else None

    def meter(values: Sequence[Any]) -> dict[str, Any]:
        found = _named("total is_trusted rate stepped_at estimated gap_began_at", values)
        return found | {"rate": point(found["rate"])}

    energy = {"count": point(old["energy_count"]), "peak_watts": old["peak_watts"]}
    return old | {
        "energy": meter(old["energy"]) | energy,
        "busy": {partition: meter(values) for partition, values, _ in old["busy"]},
        "busy_counts": {
            partition: _named("percent_ticks read_at ticks firmware_time", count)
            for partition, _, count in old["busy"]
            if count
        },
    }


def _named(fields: str, values: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(fields.split(), values, strict=True))
