"""Each process's share of one GPU or partition, by the first method that applies."""

import operator
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from rocm_exporter.hardware.messages import ProcessUse
from rocm_exporter.model import Frozen
from rocm_exporter.tenants.cgroups import Tenant, tenant_of

# Weights of the latest occupancy samples, newest first. One sample is a single instant, and
# often finds a busy process between kernels; many would go on billing one that has stopped.
SMOOTHING = (2, 2, 2, 1)

K = TypeVar("K")


class Work(Frozen, frozen=True):
    """What one process was seen to do."""

    use: ProcessUse
    owner: Tenant
    occupancy: float  # smoothed
    engine_gain: int | None  # nanoseconds; None at the first sight of a client that has worked
    is_user: bool


class WorkMeter:
    """Follows the processes of one GPU from reading to reading."""

    def __init__(self, cgroup_patterns: tuple[str, ...] = ()) -> None:
        self._cgroup_patterns = cgroup_patterns
        self._occupancies: dict[tuple[int, int | None], deque[int]] = {}
        self._engine_times: dict[int, int] = {}  # by DRM client
        self._uses: Sequence[ProcessUse] = ()
        self._works: list[Work] = []

    def observe(self, uses: Sequence[ProcessUse]) -> list[Work]:
        """Returns the same list again if nothing has changed."""
        if uses == self._uses and not self._occupancies and not self._engine_times:
            return self._works
        before, self._occupancies = self._occupancies, {}
        works = []
        for use in uses:
            occupancy = 0.0
            if use.occupancy is not None:  # else the old samples would grow ever older
                key = use.pid, use.partition
                samples = self._occupancies[key] = before.get(key) or deque(maxlen=len(SMOOTHING))
                samples.appendleft(use.occupancy)
                weights = sum(SMOOTHING[: len(samples)])
                occupancy = sum(map(operator.mul, SMOOTHING, samples)) / weights
            gain = self._engine_gain(use) if use.engine_nanoseconds else 0
            is_user = use.has_queue or bool(gain)
            owner = tenant_of(use.cgroups, self._cgroup_patterns)
            works.append(Work(use, owner, occupancy, gain, is_user))
        self._engine_times = {c: ns for use in uses for c, ns in use.engine_nanoseconds.items()}
        self._uses, self._works = uses, works
        return works

    def _engine_gain(self, use: ProcessUse) -> int | None:
        times, known = use.engine_nanoseconds.items(), self._engine_times
        gain = sum(max(0, total - known.get(client, total)) for client, total in times)
        return gain or (None if any(total and c not in known for c, total in times) else 0)


class Division(Frozen, frozen=True):
    """How one GPU or partition is divided."""

    works: Sequence[Work] = ()
    method: str | None = None
    shares: Mapping[int, float] = {}  # each user's, by PID; they add up to 1 if there are any
    has_unread: bool = False  # then nobody's share can be told
    # Containers with several users, and nothing to tell which of them does the work.
    undivided_owners: frozenset[str] = frozenset()


def divide(works: Sequence[Work]) -> Division:
    by_owner = _users_by_owner(works)
    has_unread = any(work.use.is_unread for work in works)
    if not by_owner or has_unread:
        return Division(works, has_unread=has_unread)
    within = {owner: _measure(own) for owner, own in by_owner.items()}
    undivided = frozenset(
        owner
        for owner, (method, weights) in within.items()
        if method == "even" and len(weights) > 1
    )
    if len(by_owner) == 1:
        ((_, weights),) = within.values()
        return Division(works, "exclusive", proportions(weights), undivided_owners=undivided)
    method, weights = _measure(work for work in works if work.is_user)
    if method == "even":
        weights = {p: part for _, own in within.values() for p, part in proportions(own).items()}
    return Division(works, method, proportions(weights), undivided_owners=undivided)


def _users_by_owner(works: Sequence[Work]) -> dict[str, list[Work]]:
    by_owner: dict[str, list[Work]] = defaultdict(list)
    for work in works:
        if work.is_user:
            by_owner[work.owner.id].append(work)
    return by_owner


def proportions(weights: Mapping[K, float]) -> dict[K, float]:
    total = sum(weights.values())
    return {key: weight / total for key, weight in weights.items()}


def _measure(users: Iterable[Work]) -> tuple[str, Mapping[int, float]]:
    by_pid = {work.use.pid: work for work in users}
    all_compute = all(not work.engine_gain for work in by_pid.values())
    if all_compute and any(work.occupancy for work in by_pid.values()):
        return "occupancy", {pid: work.occupancy for pid, work in by_pid.items()}
    if not any(work.use.has_queue for work in by_pid.values()):
        return "engine_time", {pid: work.engine_gain or 0 for pid, work in by_pid.items()}
    return "even", dict.fromkeys(by_pid, 1.0)
