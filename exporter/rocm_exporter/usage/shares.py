"""From a GPU's processes to each tenant's share of each of its devices."""

import operator
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import TypeVar

from rocm_exporter.hardware.messages import ProcessUse
from rocm_exporter.model import Frozen
from rocm_exporter.tenants.cgroups import HOST, Tenant, tenant_of
from rocm_exporter.usage.types import DeviceLoad, UnixUse

EXCLUSIVE, OCCUPANCY, ENGINE_TIME, EVEN = "exclusive", "occupancy", "engine_time", "even"
# Weights of the latest occupancy samples, newest first. One sample is a single instant, and
# often finds a busy process between kernels; many would go on billing one that has stopped.
SMOOTHING = (2, 2, 2, 1)

K = TypeVar("K")


class ProcessSample(Frozen, frozen=True):
    """What one process was seen to do on one device."""

    use: ProcessUse
    tenant: Tenant
    occupancy: float  # smoothed
    engine_gain: int | None  # nanoseconds; None at the first sight of a client that has worked
    is_user: bool  # it has a queue or gains engine time, and does not only keep memory


class TenantShare(Frozen, frozen=True):
    tenant: Tenant
    processes: Sequence[ProcessSample]
    by_pid: Mapping[int, float]  # the shares of those that are users
    is_undivided: bool  # it has several users, and nothing tells which of them does the work

    @property
    def share(self) -> float:
        return sum(self.by_pid.values())

    @property
    def is_user(self) -> bool:
        return any(process.is_user for process in self.processes)

    @property
    def started_at(self) -> float:
        return min(process.use.started_at for process in self.processes)

    @property
    def unix_uses(self) -> Mapping[int, UnixUse]:
        """By uid. Only the host has any."""
        by_uid = defaultdict(list)
        for process in self.processes if self.tenant.id == HOST else ():
            if process.use.uid is not None:
                by_uid[process.use.uid].append(process.use)
        return {
            uid: UnixUse(
                part=sum(self.by_pid.get(use.pid, 0.0) for use in uses) / (self.share or 1.0),
                memory_bytes=sum(use.vram_bytes or 0 for use in uses),
                has_queue=any(use.has_queue for use in uses),
                started_at=min(use.started_at for use in uses),
            )
            for uid, uses in by_uid.items()
        }


class DeviceShares(Frozen, frozen=True):
    """The shares add up to 1 if there is a method, and else to 0."""

    tenants: Sequence[TenantShare] = ()
    method: str | None = None
    has_unread: bool = False  # a process's work is not known, so nobody's share can be told


class ShareMeter:
    """Follows the processes of one GPU from reading to reading."""

    def __init__(self, cgroup_patterns: tuple[str, ...]) -> None:
        self._cgroup_patterns = cgroup_patterns
        self._occupancies: dict[tuple[int, int | None], deque[int]] = {}  # by PID and partition
        self._engine_times: dict[int, int] = {}  # by DRM client

    def read(
        self, uses: Sequence[ProcessUse], devices: Sequence[DeviceLoad]
    ) -> dict[int | None, DeviceShares]:
        """By partition. Call it once for each reading."""
        earlier, self._occupancies = self._occupancies, {}
        by_partition = defaultdict(list)
        for use in uses:
            occupancy = self._smoothed(use, earlier.get((use.pid, use.partition)))
            gain = self._engine_gain(use)
            tenant = tenant_of(use.cgroups, self._cgroup_patterns)
            sample = ProcessSample(use, tenant, occupancy, gain, use.has_queue or bool(gain))
            by_partition[use.partition].append(sample)
        self._engine_times = {c: ns for use in uses for c, ns in use.engine_nanoseconds.items()}
        busy = {device.partition: device.busy_seconds for device in devices}
        return {part: _divide(samples, busy.get(part)) for part, samples in by_partition.items()}

    def _smoothed(self, use: ProcessUse, earlier: deque[int] | None) -> float:
        if use.occupancy is None:  # the earlier samples go, or they would grow ever older
            return 0.0
        samples = earlier or deque(maxlen=len(SMOOTHING))
        samples.appendleft(use.occupancy)
        self._occupancies[use.pid, use.partition] = samples
        weighted: int = sum(map(operator.mul, SMOOTHING, samples))
        return weighted / sum(SMOOTHING[: len(samples)])

    def _engine_gain(self, use: ProcessUse) -> int | None:
        if not use.engine_nanoseconds:
            return 0
        times, known = use.engine_nanoseconds.items(), self._engine_times
        gain = sum(max(0, total - known.get(client, total)) for client, total in times)
        return gain or (None if any(total and c not in known for c, total in times) else 0)


def proportions(weights: Mapping[K, float]) -> dict[K, float]:
    total = sum(weights.values())
    return {key: weight / total for key, weight in weights.items()}


def _divide(processes: Sequence[ProcessSample], busy_seconds: float | None) -> DeviceShares:
    by_tenant: dict[str, list[ProcessSample]] = defaultdict(list)
    for process in processes:
        by_tenant[process.tenant.id].append(process)
    has_unread = any(process.use.is_unread for process in processes)
    users = [] if has_unread else [process for process in processes if process.is_user]
    within = {  # each tenant's own users, as if it had the device to itself
        tenant_id: _weigh([user for user in by_tenant[tenant_id] if user.is_user])
        for tenant_id in dict.fromkeys(user.tenant.id for user in users)
    }
    method, weights = _weigh(users)
    if len(within) == 1:
        method = EXCLUSIVE
    elif method == EVEN:  # among the tenants, however many processes each has
        weights = {p: part for _, own in within.values() for p, part in proportions(own).items()}
        if busy_seconds:
            weights = _within_engine_time(proportions(weights), users, busy_seconds)
    shares, tenants = proportions(weights), []
    for tenant_id, own in by_tenant.items():
        own_method, pids = within.get(tenant_id, (None, {}))
        by_pid = {pid: shares[pid] for pid in pids}
        is_undivided = own_method == EVEN and len(pids) > 1
        tenants.append(TenantShare(own[0].tenant, own, by_pid, is_undivided))
    return DeviceShares(tenants, method if users else None, has_unread)


def _within_engine_time(
    shares: Mapping[int, float], users: Sequence[ProcessSample], busy_seconds: float
) -> dict[int, float]:
    """A desktop that only redraws cannot have caused half the load. The rest goes to compute."""
    drawing = {
        user.use.pid: min(shares[user.use.pid], (user.engine_gain or 0) / 1e9 / busy_seconds)
        for user in users
        if not user.use.has_queue
    }
    computing = proportions({pid: share for pid, share in shares.items() if pid not in drawing})
    rest = 1 - sum(drawing.values())
    return drawing | {pid: part * rest for pid, part in computing.items()}


def _weigh(users: Sequence[ProcessSample]) -> tuple[str, Mapping[int, float]]:
    """The first method that applies, and by it each process's weight."""
    if not any(user.engine_gain for user in users) and any(user.occupancy for user in users):
        return OCCUPANCY, {user.use.pid: user.occupancy for user in users}
    if not any(user.use.has_queue for user in users):
        return ENGINE_TIME, {user.use.pid: user.engine_gain or 0 for user in users}
    return EVEN, {user.use.pid: 1.0 for user in users}
