"""Who may hold a GPU: those with memory on it, and all but the holders that are ignored."""

import fnmatch
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from rocm_exporter.model import Container
from rocm_exporter.tenants.cgroups import HOST
from rocm_exporter.tenants.devices import Device
from rocm_exporter.tenants.holders import HoldersReading, UnixUser, identity_of
from rocm_exporter.usage.jobs import JobTracker
from rocm_exporter.usage.types import Coverage, UsageDelta

# A ROCm process with no queue and less than this has only opened the GPU, as a monitor does.
LEAST_USER_BYTES = 256 << 20


def memory_readings(
    deltas: Iterable[UsageDelta],
    coverage: Mapping[str, Coverage],
    names: Mapping[str, Container],
    users: Mapping[int, UnixUser],
    jobs: JobTracker,
) -> dict[str, HoldersReading]:
    """For each GPU whose processes are seen, who keeps memory on it. `names` are by tenant."""
    holders: dict[str, dict[Device, dict[str, Container]]] = defaultdict(dict)
    started_at: dict[str, dict[str, float]] = defaultdict(dict)
    awaited = set()
    for delta in deltas:
        if not delta.unix_uses.keys() <= users.keys():
            awaited.add(delta.device.gpu)
        for holder, since in _with_memory(delta, names, users, jobs):
            gpu, identity = delta.device.gpu, identity_of(holder)
            holders[gpu].setdefault(delta.device, {})[identity] = holder
            started_at[gpu][identity] = since
    return {
        gpu: HoldersReading(each.processes_read_at, holders[gpu], started_at[gpu], gpu in awaited)
        for gpu, each in coverage.items()
        if each.processes_read_at is not None
    }


def without_ignored(
    readings: Mapping[str, HoldersReading], patterns: Sequence[str]
) -> Mapping[str, HoldersReading]:
    if not patterns:
        return readings
    return {
        source: reading._replace(
            holders={
                device: {key: each for key, each in own.items() if not _is_ignored(each, patterns)}
                for device, own in reading.holders.items()
            },
            awaits_names=reading.awaits_names
            or any(not each.named for own in reading.holders.values() for each in own.values()),
        )
        for source, reading in readings.items()
    }


def _with_memory(
    delta: UsageDelta,
    names: Mapping[str, Container],
    users: Mapping[int, UnixUser],
    jobs: JobTracker,
) -> Iterator[tuple[Container, float]]:
    """Each with the start of its first process."""
    tenant, gauges = delta.tenant, delta.gauges
    if not tenant or not gauges:
        return
    if tenant.id == HOST:
        for uid, use in delta.unix_uses.items():
            if uid in users and (use.has_queue or use.memory_bytes >= LEAST_USER_BYTES):
                yield users[uid], use.started_at
    elif gauges.memory_bytes and delta.device not in jobs.devices_of(tenant):
        yield names[tenant.id], delta.started_at


def _is_ignored(holder: Container, patterns: Sequence[str]) -> bool:
    """One whose names are still to come may be. A Slurm job has the names of slurmd's pod."""
    if not holder.named:
        return True
    name, pod = holder.name, holder.pod and f"{holder.namespace}/{holder.pod}"
    return not holder.slurm_job_id and any(
        (text := pod if "/" in pattern else name) and fnmatch.fnmatchcase(text, pattern)
        for pattern in patterns
    )
