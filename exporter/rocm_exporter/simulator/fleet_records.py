"""The batches that a node of the demo's fleet sends. Weeks of real samples would take hours."""

import json
import math
import uuid
from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import astuple

from rocm_exporter import __version__
from rocm_exporter.fleet import protocol
from rocm_exporter.health.rules import BY_REASON
from rocm_exporter.history.records import BoardRecord, CountedFault, HistoryEntry
from rocm_exporter.history.report import FINDING, Stay
from rocm_exporter.model import GpuInfo, Occupant
from rocm_exporter.simulator.cards import MI300X
from rocm_exporter.simulator.fleet_story import (
    GPUS,
    SLURM_CLUSTER,
    StoryBoard,
    StoryFault,
    StoryJob,
    StoryNode,
)
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.store.runs import RunKind, RunRecord
from rocm_exporter.usage.conditions import UNMEASURED, Conditions
from rocm_exporter.usage.hours import HOUR, UsageSums

SEND_SECONDS = 30
_ADDRESSES = [gpu.address for gpu in boards(MI300X, len(GPUS))]
_COUNTED = ("ecc_uncorrectable", "reset")  # against a board
_HOT_RATIO, _HERTZ, _HOT_HERTZ = 0.7, 2.1e9, 1.4e9


class StorySender:
    """Stands for one node's exporter, in one run."""

    def __init__(self, node: StoryNode) -> None:
        self._node, self._sent_until, self._revision = node, node.start, 0
        self._run = RunRecord(
            id=f"run-of-{node.name}",
            kind=RunKind.LIVE,
            start=node.start,
            boot=str(uuid.uuid5(uuid.NAMESPACE_DNS, node.name)),
            hostname=node.name,
            cluster=node.cluster,
            boards=frozenset(board.serial for board in node.boards),
            simulated=True,
        )

    def batch(self, now: float) -> tuple[protocol.Batch, float] | None:
        """What has changed since the last, and when it is sent. None if the node is gone."""
        node, run = self._node, self._run
        since, until = self._sent_until, min(now, node.end)
        if until <= since:
            return None
        self._sent_until, self._revision = until, self._revision + 1
        jobs = [job for job in node.jobs if job.start < until and job.end > since // HOUR * HOUR]
        hours = range(int(since // HOUR), math.ceil(until / HOUR))
        changes = protocol.RunChanges(
            run=run.id,
            after=self._revision - 1,
            revision=self._revision,
            usage=_raw(row for hour in hours for row in self._rows(hour, jobs, until)),
            tenants=_raw(map(self._tenant, jobs)),
            entries=_raw(self._entry(f, until) for f in node.faults if f.start <= until),
        )
        is_stopping = node.says_goodbye and until == node.end
        return protocol.Batch(
            store=f"store-of-{node.name}",
            run=run.id,
            sequence=self._revision,
            status=protocol.SenderStatus(
                version=__version__, interval=SEND_SECONDS, is_stopping=is_stopping
            ),
            runs=[protocol.SentRun(record=run, revision=self._revision, until=until)],
            changes=[changes],
            boards=_raw(self._board(b, until) for b in node.boards if b.since <= until),
            gpu_counts=_raw([(node.start, len(GPUS))]),
        ), until

    def _rows(self, hour: int, jobs: list[StoryJob], until: float) -> Iterator[protocol.SentUse]:
        start, end = max(hour * HOUR, self._node.start), min((hour + 1) * HOUR, until)
        spans = [(job, max(start, job.start), min(end, job.end)) for job in jobs]
        spans = [(job, first, last) for job, first, last in spans if first < last]
        for slot in GPUS:
            free = end - start
            for job, first, last in spans:
                if slot in job.gpus:
                    free -= last - first
                    yield self._job_row(job, slot, first, last)
            sums = UsageSums(joules=free * MI300X.idle_watts, recorded=end - start, free=free)
            yield self._row(0, slot, (start, end), sums, UNMEASURED, 0)

    def _job_row(self, job: StoryJob, slot: int, first: float, last: float) -> protocol.SentUse:
        held = last - first
        busy, working = held * job.load, held * bool(job.load)
        watts = MI300X.idle_watts + job.load * (MI300X.cap_watts - MI300X.idle_watts)
        is_hot = any(
            (fault.reason, fault.slot) == ("thermal_throttling", slot)
            and fault.start <= first < fault.end
            for fault in self._node.faults
        )
        cycles = busy * (_HOT_HERTZ if is_hot else _HERTZ)
        conditions = Conditions(
            throttle_watched_seconds=working,
            power_seconds=0,
            thermal_seconds=working * _HOT_RATIO * is_hot,
            lowered_cap_seconds=0,
            clock_seconds=busy,
            clock_cycles=cycles,
            slowest_xcc_cycles=cycles,
            eviction_watched_seconds=held,
            evicted_seconds=0,
            default_cap_watts=round(MI300X.cap_watts),
            memory_size_bytes=MI300X.memory_bytes,
        )
        sums = UsageSums(held=held, watched=held, busy=busy, joules=held * watts)
        peak = round(MI300X.memory_bytes * (0.1 + 0.7 * job.load))
        return self._row(int(job.id), slot, (first, last), sums, conditions, peak)

    def _row(
        self,
        tenant: int,
        slot: int,
        span: tuple[float, float],
        sums: UsageSums,
        conditions: Conditions,
        peak: int,
    ) -> protocol.SentUse:
        hour = int(span[0] // HOUR)
        first, last = (time - hour * HOUR for time in span)
        place = _ADDRESSES[slot], MI300X.name, self._node.cluster
        figures = list(sums), list(astuple(conditions))
        return protocol.SentUse(hour, tenant, *place, peak, first, last, *figures)

    def _tenant(self, job: StoryJob) -> protocol.SentTenant:
        if self._node.cluster == SLURM_CLUSTER:
            names = {"job": job.id, "user": job.user, "account": job.team, "queue": "gpu"}
            names |= {"container_id": f"job_{job.id}", "cluster": SLURM_CLUSTER}
            return protocol.SentTenant(int(job.id), names, job.start)
        names = {"container_id": f"{int(job.id):064x}", "container": "main"}
        names |= {"pod": f"serve-{job.id}", "namespace": job.team}
        names |= {"workload_kind": "Deployment", "workload": "serve"}
        return protocol.SentTenant(int(job.id), names | {"labels": json.dumps({"team": job.team})})

    def _board(self, board: StoryBoard, now: float) -> BoardRecord:
        faults = [f for f in self._node.faults if f.reason in _COUNTED and f.start <= now]
        own = [fault for fault in faults if self._board_with(fault) == board]
        is_replaced, until = board.until <= now, min(now, board.until)
        address, firmware = _ADDRESSES[board.slot], f"smc {self._node.firmware}"
        return BoardRecord(
            id=self._node.boards.index(board) + 1,
            address=address,
            index=None if is_replaced else board.slot,
            replaced=is_replaced,
            info=GpuInfo(
                index=board.slot,
                serial=board.serial,
                model=MI300X.name,
                part_number=MI300X.part_number,
            ),
            firmware={"smc": self._node.firmware},
            first_seen=board.since,
            last_seen=until,
            stays=(Stay(start=board.since, end=until, address=address, firmware=firmware),),
            occasions=tuple(
                CountedFault(number=number, name=fault.reason, time=fault.start, steady=fault.start)
                for number, fault in enumerate(own, 1)
            ),
        )

    def _board_with(self, fault: StoryFault) -> StoryBoard:
        in_slot = (board for board in self._node.boards if board.slot == fault.slot)
        return next(board for board in in_slot if board.since <= fault.start < board.until)

    def _entry(self, fault: StoryFault, now: float) -> protocol.SentEntry:
        board, rule = self._board(self._board_with(fault), now), BY_REASON[fault.reason]
        jobs = [job for job in self._node.jobs if job.start < fault.start <= job.end]
        entry = HistoryEntry(
            id=self._node.faults.index(fault) + 1,
            kind=FINDING,
            name=fault.reason,
            board=board.id,
            gpu=board.address,
            serial=board.info.serial,
            boot=self._run.boot,
            start=fault.start,
            steady=fault.start,
            end=fault.end if fault.end <= now else None,
            message=fault.evidence,
            state=rule.state,
            action=rule.action,
            workloads=tuple(self._occupant(job, fault.start) for job in jobs),
        )
        return protocol.SentEntry(protocol.board_key(board), *_raw([entry]))

    def _occupant(self, job: StoryJob, until: float) -> Occupant:
        names = self._tenant(job).names
        return Occupant(
            **{name: names.get(name, "") for name in ("container", "pod", "namespace")},  # type: ignore[arg-type]
            container_id=names["container_id"],
            slurm_job_id=names.get("job", ""),
            processes={int(job.id): "python"},
            first_seen=job.start,
            last_seen=until,
        )


def _raw(records: Iterable[object]) -> list[msgspec.Raw]:
    return [msgspec.Raw(msgspec.json.encode(record)) for record in records]
