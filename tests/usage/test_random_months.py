"""Random months go through the pipeline and the store, and the bill is held to the oracle's.

The readings are built here and not read from a simulated node, which would take ten times as long.
`make test-months` plays 1,000.
"""

import bisect
import contextlib
import os
import sqlite3
from collections import defaultdict

import pytest

from rocm_exporter._helpers.error_counts import ErrorCounts
from rocm_exporter.hardware.messages import GpuDescription, ProcessUse, RawGpu, RawNode, ReadStatus
from rocm_exporter.health.events import EventHistory
from rocm_exporter.model import Container, GpuInfo, PartitionInfo
from rocm_exporter.pipeline.pipeline import Pipeline
from rocm_exporter.pipeline.stored import StoredState
from rocm_exporter.settings import SamplerSettings
from rocm_exporter.store import checkpoints, queries, writes
from rocm_exporter.store.database import MIGRATIONS
from rocm_exporter.store.runs import RunTracker
from rocm_exporter.store.unknown_time import unknown_gpu_hours
from rocm_exporter.supervision.events import Round
from rocm_exporter.tenants.devices import Device
from rocm_exporter.tenants.jobs import Job
from rocm_exporter.tenants.lookup import DeviceHolder, LookupResult
from rocm_exporter.tenants.names import Lookups
from tests.usage.months import GIVEN, GPUS, SLURM, Author, expected_bill

SEEDS = int(os.environ.get("MONTHS", "25"))
ONCE_FAILED = (220, 429, 459, 511, 675, 971)
BEGAN, HOUR = 1_800_000_000, 3600
ADDRESSES = ("0000:05:00.0", "0000:41:00.0")


def value_at(time, changes):
    return changes[bisect.bisect(changes, time, key=lambda change: change[0]) - 1][1]


def node_name(gpu, partition):
    return f"renderD{128 + 8 * gpu + (partition or 0)}"


def container_id(tenant):
    return f"{tenant.number:064x}"


def cgroup(tenant):
    if tenant.kind.startswith("job"):
        return f"/system.slice/slurmstepd.scope/job_{tenant.number}/step_0"
    if tenant.kind in ("user", "compositor"):
        return "/user.slice"
    return f"/system.slice/docker-{container_id(tenant)}.scope"


def names(tenant):
    if "pod" not in tenant.kind:
        return Container(id=container_id(tenant), name=f"t{tenant.number}")
    namespace = "monitoring" if tenant.kind == "ignored pod" else "lab"
    return Container(
        id=container_id(tenant), name=f"t{tenant.number}", pod="p", namespace=namespace
    )


class Player:
    """Shows the exporter a month, as its worker, its lookups and Slurm's records would."""

    def __init__(self, month):
        self.month, self.database = month, sqlite3.connect(":memory:", isolation_level=None)
        self.database.executescript(";".join(MIGRATIONS))
        self.settings = SamplerSettings(
            interval=month.interval,
            state_dir="unused",
            docker_socket="off",
            kubelet_logs="off",
            kubelet_socket="off",
            ignore_holders=("monitoring/*",),
        )
        self.booked, self.last_seen, self.counters = set(), {}, {}

    def play(self):
        for run in self.month.runs:
            lookups, errors, boot = Lookups(self.settings), ErrorCounts(), f"boot-{run.boot}"
            lookups.users.name_of = lambda uid, _: f"t{uid}"
            pipeline = Pipeline(self.settings, lookups, EventHistory(), errors)
            stored = StoredState(
                queries.load_history(self.database, boot, ""),
                checkpoints.load_checkpoint(self.database),
                checkpoints.load_job_progress(self.database),
                queries.load_operator_records(self.database),
            )
            runs = RunTracker(boot, "")
            for time in run.samples:
                now, wall = time - self.month.boots[run.boot], self.wall(time)
                there = [t for t in self.month.tenants if t.start < time < t.end]
                self.answer(lookups, there, now)
                pipeline.restore(stored._replace(jobs=self.records(time)), now, wall)
                self.check_counters(pipeline.update(self.read(there, time, now), now, wall))
                if time == run.samples[-1] or int(time / self.month.interval) % 8 == 0:
                    update = pipeline.to_store(now, wall)
                    writes.write(self.database, writes.WriteBatch.of(*update), runs)
                    self.booked |= update.usage.finished_jobs
            assert not errors.by_kind

    def wall(self, time):
        return BEGAN + time + value_at(time, self.month.clock_errors)

    def check_counters(self, snapshot):
        before = self.counters
        self.counters = {
            (hold.holder.id, hold.gpu, hold.partition, hold.start_time): hold.held_seconds
            for hold in snapshot.holds
        }
        assert all(value >= before.get(series, 0) for series, value in self.counters.items())

    def answer(self, lookups, there, now):
        docker, kubelet = [], []
        for tenant in there:
            paths = [f"/dev/dri/{node_name(*device)}" for device in tenant.devices]
            if tenant.kind == "container with all GPUs":
                docker.append(DeviceHolder("/dev/dri", names(tenant)))
            elif tenant.kind in (*GIVEN, "ignored pod"):
                source = docker if tenant.kind == "container" else kubelet
                source += [DeviceHolder(path, names(tenant)) for path in paths]
        known = {container_id(tenant): names(tenant) for tenant in there}
        lookups.docker.found = LookupResult(known, docker)
        lookups.kubelet_logs.found = LookupResult({k: c for k, c in known.items() if c.pod})
        lookups.pod_resources.found = LookupResult(holdings=kubelet)
        lookups.docker.found_at = lookups.pod_resources.found_at = now

    def read(self, there, time, now):
        faulty = {gpu: start for gpu, start, end in self.month.faults if start < time < end}
        gpus = []
        for gpu, count in zip(GPUS, value_at(time, self.month.modes), strict=True):
            parts = [
                PartitionInfo(index=part, render_node=node_name(gpu, part), card_node=f"card{part}")
                for part in range(count if count > 1 else 0)
            ]
            info = GpuInfo(device_id="0x74a1", render_node=node_name(gpu, 0), card_node="card0")
            uses = tuple(
                ProcessUse(
                    pid=tenant.number,
                    name="python3",
                    cgroups=(cgroup(tenant),),
                    started_at=tenant.start - time + now,
                    uid=None if tenant.kind == "compositor" else tenant.number,
                    partition=partition,
                    vram_bytes=1 << 30,
                    has_queue=tenant.kind != "compositor",
                )
                for tenant in there
                for own_gpu, partition in tenant.devices
                if own_gpu == gpu and tenant.has_process
            )
            raw = RawGpu(
                device=GpuDescription(address=ADDRESSES[gpu], info=info, partitions=tuple(parts)),
                status=ReadStatus.LOST if gpu in faulty else ReadStatus.OK,
                read_at=now,
                uses=uses,
                uses_complete=True,
            )
            gpus.append(raw)
        return Round(reading=RawNode(bound=ADDRESSES, gpus=tuple(gpus)))

    def records(self, time):
        jobs = (t for t in self.month.tenants if t.kind in SLURM and t.start < time)
        return [
            job for t in jobs if str(t.number) not in self.booked and (job := self.job(t, time))
        ]

    def job(self, tenant, time):
        boot = bisect.bisect(self.month.boots, tenant.start) - 1
        is_over = tenant.end < time
        has_epilog = is_over and tenant.has_epilog
        if not tenant.has_prolog and not has_epilog:
            return None
        if not is_over:
            self.last_seen[tenant] = time
        until = tenant.end if has_epilog else self.last_seen.get(tenant, tenant.start)
        return Job(
            key=str(tenant.number),
            id=str(tenant.number),
            user="ada",
            places=tuple(Device(ADDRESSES[gpu], partition) for gpu, partition in tenant.devices),
            gpu_fractions=(tenant.size,) * len(tenant.devices),
            shard_fraction=tenant.shard,
            boot=f"boot-{boot}",
            start=self.wall(tenant.start),
            start_at=tenant.start - self.month.boots[boot],
            held_until_at=until - self.month.boots[boot],
            has_ended=is_over and not tenant.was_cut_off,
            has_epilog=has_epilog,
        )


def misses(seed):
    """For each figure: what it is, how far it is from the oracle's, and how far it may be."""
    month = Author(seed).write()
    bill, player = expected_bill(month), Player(month)
    with contextlib.closing(player.database) as database:
        player.play()
        billed = defaultdict(lambda: [0.0, 0.0])
        for key, held, unavailable in database.execute(
            "SELECT coalesce(nullif(container, ''), 't' || nullif(job, ''), user), total(held), "
            "total(unavailable) FROM usage JOIN tenants ON tenants.id = tenant GROUP BY 1"
        ):
            billed[key] = [held, unavailable]
        for tenant in month.tenants:
            held, unavailable = billed.pop(f"t{tenant.number}", (0, 0))
            error = bill.errors[tenant]
            yield f"held by {tenant}", held - bill.held[tenant], error
            yield f"unavailable to {tenant}", unavailable - bill.unavailable[tenant], error
        yield "held by others", sum(abs(each) for sums in billed.values() for each in sums), 0

        seconds = month.samples[-1] - month.samples[0]
        for gpu in GPUS:
            [booked] = database.execute(
                "SELECT total(held + unavailable + free) FROM usage WHERE gpu = ?",
                (ADDRESSES[gpu],),
            ).fetchone()
            yield (
                f"booked of GPU {gpu}",
                booked + bill.unknown[gpu] - seconds,
                bill.unknown_errors[gpu],
            )
        if len(month.clock_errors) == 1:
            unknown = unknown_gpu_hours(database, BEGAN, BEGAN + seconds) * HOUR
            yield "unknown", unknown - sum(bill.unknown.values()), sum(bill.unknown_errors.values())
            [most] = database.execute(
                "SELECT max(seconds) FROM (SELECT total(held + unavailable + free) AS seconds "
                "FROM usage GROUP BY hour, gpu)"
            ).fetchone()
            yield "booked in one hour", max(0, most - HOUR), 0


@pytest.mark.parametrize("seed", sorted({*range(SEEDS), *ONCE_FAILED}))
def test_each_moment_is_booked_once_and_each_tenant_pays_its_own(seed):
    assert not [(what, miss, most) for what, miss, most in misses(seed) if abs(miss) > most + 0.01]
