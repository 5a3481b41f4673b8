"""Who has which GPU of a made-up fleet: as SQL for its past, and as batches for its present.

A node's 8 GPUs are four slots, of 4, 2, 1 and 1. Each slot changes hands every 1 to 72 hours, which
makes 31 tenants a day. Half the nodes run Slurm jobs, and half run pods.
"""

import json

import msgspec
from msgspec.structs import replace

from rocm_exporter.fleet.protocol import (
    Batch,
    Recall,
    RunChanges,
    SentRun,
    SentTenant,
    SentUse,
    pack,
)
from rocm_exporter.fleet.sender.outbox import LAST_SEEN_SECONDS, RECALL_BATCHES
from rocm_exporter.history.records import BoardRecord
from rocm_exporter.model import GpuInfo
from rocm_exporter.store.runs import RunKind, RunRecord
from rocm_exporter.store.usage_rows import SUM_COLUMNS
from rocm_exporter.usage.conditions import CONDITIONS

SLOTS = (0, 0, 0, 0, 1, 1, 2, 3)  # by GPU
STAY_HOURS = (1, 2, 4, 8, 24, 72)
TEAMS, USERS, WORKLOADS = 200, 2000, 20_000
MODELS = ("AMD Instinct MI300X", "AMD Instinct MI355X")
JOB_NODES, JOB = 16, "1"  # one job has the first slot of that many nodes, on the last whole day

# A node's number gives its kind by % 2, its cluster by % 4, and its model by / 4 % 2.
_NAMES = f"""
    CASE WHEN kind % 2 = 1 THEN 'ns' || owner % {TEAMS} ELSE '' END AS namespace,
    CASE WHEN kind % 2 = 0 THEN 'user' || owner % {USERS} ELSE '' END AS "user",
    CASE WHEN kind % 2 = 0 THEN 'account' || owner % {TEAMS} ELSE '' END AS account,
    CASE WHEN kind % 2 = 1 THEN 'work' || owner ELSE '' END AS workload,
    CASE WHEN kind % 2 = 1 THEN '{{"team": "team' || owner % {TEAMS} || '"}}'
        ELSE '' END AS labels"""
_GROUP = f"kind + 8 * (1 + CASE WHEN kind % 2 = 0 THEN owner % {USERS} ELSE owner END)"
_MEASURED = ", ".join(["seconds * 0.37"] * len(CONDITIONS))

ADD_GROUPS = f"""INSERT INTO usage_groups
    SELECT {_GROUP}, false, 'cluster' || kind % 4, (ARRAY{list(MODELS)})[kind / 4 + 1],
        namespace, "user", account, '', '', '', workload, labels
    FROM (SELECT kind, owner, {_NAMES}
        FROM generate_series(0, 7) AS kind, generate_series(0, {WORKLOADS - 1}) AS owner) AS names
    UNION ALL SELECT kind, true, 'cluster' || kind % 4, (ARRAY{list(MODELS)})[kind / 4 + 1],
        '', '', '', '', '', '', '', '' FROM generate_series(0, 7) AS kind
    ON CONFLICT DO NOTHING"""
# Each begins half an hour into an hour. :first and :last are the hours that are filled.
ADD_TENANCIES = f"""CREATE UNLOGGED TABLE tenancies AS
    SELECT 1000000000 + row_number() OVER (ORDER BY start, run, slot) AS id, *,
        abs(hashint8(start * 100003::bigint + run * 4 + slot)::bigint) % {WORKLOADS} AS owner
    FROM (SELECT id AS run, node, store, key::integer AS number, key::integer % 8 AS kind, slot,
            (ARRAY{list(STAY_HOURS)})[(key::integer / 2 + slot) % {len(STAY_HOURS)} + 1] AS hours
        FROM runs, generate_series(0, 3) AS slot WHERE kind = 'live') AS slots,
        generate_series({{first}} - 1 - number % hours, {{last}}, hours) AS start"""
ADD_TENANTS = f"""INSERT INTO tenants
    SELECT id, node, store, id, start, start + hours,
        CASE WHEN kind % 2 = 0 THEN 'job_' || id ELSE md5(id::text) || md5(run::text) END,
        CASE WHEN kind % 2 = 0 THEN '' ELSE 'main' END,
        CASE WHEN kind % 2 = 0 THEN '' ELSE workload || '-' || id END, namespace,
        CASE WHEN kind % 2 = 0 THEN id::text ELSE '' END, "user", account, '', '', '', '', '',
        CASE WHEN kind % 2 = 0 THEN start * 3600.0 + 1800 END, '', workload, labels
    FROM (SELECT *, {_NAMES} FROM tenancies) AS named"""
ADD_HOUR = f"""INSERT INTO usage_hours
        (hour, run, tenant, usage_group, gpu, peak_bytes, first, last,
            {", ".join(SUM_COLUMNS)}, {", ".join(CONDITIONS)})
    SELECT CAST(:hour AS integer), run, id, {_GROUP}, gpu, 1e11, first, first + seconds,
        seconds, seconds, seconds * 0.8, seconds * 600, 0, 0, 0, 0, 0, {_MEASURED}
    FROM (SELECT *, CASE WHEN start = :hour THEN 1800.0::float ELSE 0 END AS first,
            CASE WHEN :hour IN (start, start + hours) THEN 1800.0::float ELSE 3600 END AS seconds
        FROM tenancies WHERE start <= :hour AND start + hours >= :hour) AS held
    JOIN (VALUES {", ".join(f"({slot}, '0000:{gpu}5:00.0')" for gpu, slot in enumerate(SLOTS))})
        AS gpus (slot, gpu) USING (slot)
    UNION ALL SELECT :hour, id, 0, key::integer % 8, '0000:' || gpu || '5:00.0', 0, 0, 3600,
        0, 0, 0, 0, 0, 0, 3600, 0, 0, {", ".join(["NULL"] * len(CONDITIONS))}
    FROM runs, generate_series(0, 7) AS gpu WHERE kind = 'live' ORDER BY 2"""
NAME_JOB = f"""UPDATE tenants SET job = '{JOB}', "user" = 'ada',
        account = 'physics', job_start = NULL
    WHERE id IN (SELECT id FROM tenancies WHERE slot = 0 AND kind % 4 = 0 AND hours = 24
        AND start BETWEEN :first AND :first + 23 ORDER BY number LIMIT {JOB_NODES})"""


def _raw(record: object) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(record))


class MadeUpNode:
    """Makes the batches that a node's sender would."""

    def __init__(self, number: int, start: float) -> None:
        self._number, self._sequence, self._revision = number, 0, 0
        self._model = MODELS[number // 4 % 2]
        self._record = RunRecord(
            id=str(number),
            kind=RunKind.LIVE,
            start=start,
            boot=f"boot{number}",
            hostname=f"gpu{number:04}",
            cluster=f"cluster{number % 4}",
        )

    def greeting(self) -> bytes:
        start = self._record.start
        return self._packed(
            start, boards=self._boards(start), gpu_counts=[_raw((start, len(SLOTS)))]
        )

    def minute(self, hour: int, minute: int) -> bytes:
        """The totals at that minute's end. A slot changes hands at a minute of its own."""
        changes = RunChanges(run=self._record.id, after=self._revision, revision=self._revision + 1)
        now, named = 60.0 * (minute + 1), set()
        for gpu, slot in enumerate(SLOTS):
            stay = STAY_HOURS[(self._number // 2 + slot) % len(STAY_HOURS)]
            turn, into = divmod(hour * 60 + minute + self._number * 7 + slot, stay * 60)
            tenant, seconds = turn * 4 + slot + 1, min(now, 60.0 * (into + 1))
            sums = [seconds, seconds, seconds * 0.8, seconds * 600, 0, 0, 0, 0, 0]
            use = 10**11, now - seconds, now, sums, [seconds * 0.37] * len(CONDITIONS)
            nobodys = 0, 0, now, [0, 0, 0, 0, 0, 0, now, 0, 0], [None] * len(CONDITIONS)
            place = f"0000:{gpu}5:00.0", self._model, self._record.cluster
            changes.usage += [_raw(SentUse(hour, tenant, *place, *use))]
            changes.usage += [_raw(SentUse(hour, 0, *place, *nobodys))]
            named.add(tenant)
        changes.tenants = [_raw(SentTenant(each, self._names(each))) for each in named]
        self._revision += 1
        until, turn = hour * 3600 + now, minute + self._number
        boards = [] if turn % (LAST_SEEN_SECONDS // 60) else self._boards(until)
        recall = None if turn % RECALL_BATCHES else Recall()
        return self._packed(until, changes=[changes], boards=boards, recall=recall)

    def _boards(self, now: float) -> list[msgspec.Raw]:
        boards = []
        for gpu in range(len(SLOTS)):
            serial = str(692_412_000_000 + 10 * self._number + gpu)
            info = GpuInfo(index=gpu, serial=serial, unique_id=serial[::-1], model=self._model)
            seen = {"first_seen": self._record.start, "last_seen": now}
            boards.append(_raw(BoardRecord(id=gpu, address=f"0000:{gpu}5:00.0", info=info, **seen)))
        return boards

    def _names(self, tenant: int) -> dict[str, str]:
        owner = hash((self._number, tenant)) % WORKLOADS
        if self._number % 2 == 0:
            job = f"{tenant}{self._number:04}"
            names = {"user": f"user{owner % USERS}", "account": f"account{owner % TEAMS}"}
            return names | {"container_id": f"job_{job}", "job": job}
        return {
            "container_id": f"{hash((tenant, self._number)) % 2**63:064x}",
            "container": "main",
            "pod": f"work{owner}-{tenant}",
            "namespace": f"ns{owner % TEAMS}",
            "workload": f"work{owner}",
            "labels": json.dumps({"team": f"team{owner % TEAMS}"}),
        }

    def _packed(self, until: float, **records: object) -> bytes:
        self._sequence += 1
        run = SentRun(record=self._record, revision=self._revision, until=until)
        before = replace(self._record, id=f"before{self._number}", kind=RunKind.CATCH_UP)
        runs = [SentRun(record=before, revision=0, until=before.start), run]
        numbers = {"sequence": self._sequence, "follows": self._sequence - 1}
        return pack(
            Batch(store=f"store{self._number}", run=run.record.id, runs=runs, **numbers, **records)
        )
