"""Each process's share of one GPU or partition, by the first method that applies."""

import operator
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from rocm_exporter.containers.cgroups import Owner, owner_of
from rocm_exporter.hardware.messages import ProcessUse

# Weights of the latest occupancy samples, newest first. One sample is a single instant, and
# often finds a busy process between kernels; many would go on billing one that has stopped.
SMOOTHING = (2, 2, 2, 1)

K = TypeVar("K")


class Work(NamedTuple):
    """What one process was seen to do."""

    use: ProcessUse
    owner: Owner
    occupancy: float  # smoothed
    engine_gain: int | None  # nanoseconds; None at the first sight of a client that has worked
    is_user: bool


class WorkMeter:
    """Follows the processes of one GPU from reading to reading."""

    def __init__(self) -> None:
        self._occupancies: dict[tuple[int, int | None], deque[int]] = {}
        self._owners: dict[tuple[str, ...], Owner] = {}
        self._engine_times: dict[int, int] = {}  # by DRM client

    def observe(self, uses: Sequence[ProcessUse]) -> list[Work]:
        before, self._occupancies = self._occupancies, {}
        known, self._owners = self._owners, {}
        works = []
        for use in uses:
            key = use.pid, use.partition
            samples = self._occupancies[key] = before.get(key) or deque(maxlen=len(SMOOTHING))
            if use.occupancy is None:  # not read, and the old samples would grow ever older
                samples.clear()
            else:
                samples.appendleft(use.occupancy)
            weights = sum(SMOOTHING[: len(samples)]) or 1
            occupancy = sum(map(operator.mul, SMOOTHING, samples)) / weights
            owner = self._owners[use.cgroups] = known.get(use.cgroups) or owner_of(use.cgroups)
            gain = self._engine_gain(use)
            works.append(Work(use, owner, occupancy, gain, use.has_queue or bool(gain)))
        self._engine_times = {c: ns for use in uses for c, ns in use.engine_nanoseconds.items()}
        return works

    def _engine_gain(self, use: ProcessUse) -> int | None:
        if not use.engine_nanoseconds:
            return 0
        times, known = use.engine_nanoseconds.items(), self._engine_times
        gain = sum(max(0, total - known.get(client, total)) for client, total in times)
        return gain or (None if any(total and c not in known for c, total in times) else 0)


def divide(works: Sequence[Work]) -> tuple[str | None, dict[int, float]]:
    """The method, and each user's share by PID. The shares add up to 1 if there are any."""
    users = [work for work in works if work.is_user]
    by_owner = _users_by_owner(works)
    if not users or has_unread(works):
        return None, {}
    method, weights = _measure(users)
    if len(by_owner) == 1:
        return "exclusive", proportions(weights)
    if method != "even":
        return method, proportions(weights)
    return method, {
        pid: share / len(by_owner)
        for own in by_owner.values()
        for pid, share in proportions(_measure(own)[1]).items()
    }


def has_unread(works: Sequence[Work]) -> bool:
    """Then nobody's share can be told."""
    return any(work.use.is_unread for work in works)


def undivided_owners(works: Sequence[Work]) -> set[str]:
    """Containers with several users, and nothing to tell which of them does the work."""
    owners = _users_by_owner(works).items()
    return {owner for owner, own in owners if len(own) > 1 and _measure(own)[0] == "even"}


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
