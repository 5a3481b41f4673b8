"""A session's part of one GPU: all of the reading that is not known to be somebody else's."""

import enum
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from rocm_exporter import Snapshot
from rocm_exporter.embedding import HOST, Process, Usage
from rocm_exporter_backendai.figures import (
    MEMORY,
    POWER,
    SHARED,
    UTILIZATION,
    Die,
    FigureValues,
    as_percent,
    own_values,
)

STRAY_PERCENT = 5  # of load that an idle board may show; it counts, but is not worth a log line


class Basis(enum.IntEnum):
    """What a session's utilization rests on, from the best to the worst."""

    OWN_SHARE = enum.auto()
    DEVICE_READING = enum.auto()
    LAST_VALUE = enum.auto()
    ASSUMED_BUSY = enum.auto()


class SessionShare(NamedTuple):
    values: FigureValues
    basis: Basis


class _ContainerUse(NamedTuple):
    """A container with processes on one GPU or partition. Only their sum may be known."""

    container: str
    usage: Usage


class Shares:
    """Who runs where in one snapshot. `sessions` has the ids of the agent's containers."""

    def __init__(self, snapshot: Snapshot, sessions: Collection[str]) -> None:
        self._accounted_for = {HOST, *sessions}
        self._by_container: dict[str, list[Process]] = defaultdict(list)
        for process in snapshot.processes:
            self._by_container[process.container_id].append(process)
        # A container's usage outlives its processes, for the sake of its counters.
        present = {(p.container_id, p.gpu, p.partition) for p in snapshot.processes}
        self._by_gpu: dict[str, list[_ContainerUse]] = defaultdict(list)
        for container in snapshot.containers:
            for usage in container.usage:
                if (container.id, usage.gpu, usage.partition) in present:
                    self._by_gpu[usage.gpu].append(_ContainerUse(container.id, usage))

    def processes_of(self, container: str) -> list[Process]:
        return self._by_container.get(container, [])

    def of(self, container: str, die: Die) -> SessionShare:
        if die.hides_partition:
            return _at_most(die)
        partitions = die.partitions
        there = [t for t in self._by_gpu[die.gpu.address] if t.usage.partition in partitions]
        possible = [tenant for tenant in there if self._may_be(container, tenant)]
        own = [tenant.usage for tenant in possible if tenant.container == container]
        values, readings = own_values(die, own), die.values()
        all_in_sight = len(own) == len(possible) and (die.gpu.processes_known or bool(own))
        own_percent = values[UTILIZATION] if all_in_sight else None
        for key in (MEMORY, POWER):
            if not all_in_sight or values[key] is None:
                values[key] = readings[key]
        values[UTILIZATION] = percent = self._percent(container, die)
        if percent is None:
            return SessionShare(values, Basis.LAST_VALUE)
        is_own = own_percent is not None and percent - own_percent <= STRAY_PERCENT
        return SessionShare(values, Basis.OWN_SHARE if is_own else Basis.DEVICE_READING)

    def _may_be(self, container: str, tenant: _ContainerUse) -> bool:
        """A session that shows under no id of its own may run under another.

        So it is past `max_containers`, and where the agent's Docker is itself in a container.
        """
        if tenant.container == container:
            return True
        return not self.processes_of(container) and tenant.container not in self._accounted_for

    def _percent(self, container: str, die: Die) -> float | None:
        partitions, whole = die.partitions, die.percent()
        if not partitions:
            return 0
        loads = {partition: die.percent(partition) for partition in partitions}
        known = {partition: load for partition, load in loads.items() if load is not None}
        if len(known) == len(loads):
            parts = (self._part(container, die, *each) for each in known.items())
            return sum(parts) / len(partitions)
        if whole is None:
            return None
        # Only the whole GPU's load is known, and all of it may be in this session's partitions.
        in_use = [p for p in partitions if self._may_run_on(container, die, p)]
        return min(100 * len(in_use), whole * len(die.gpu.partitions)) / len(partitions)

    def _part(self, container: str, die: Die, partition: int | None, load: float) -> float:
        if not die.gpu.processes_known:
            return load
        of_others = 0.0
        for tenant in self._by_gpu[die.gpu.address]:
            if tenant.usage.partition != partition:
                continue
            percent = as_percent(tenant.usage.utilization_ratio)
            if not self._may_be(container, tenant):
                of_others += percent or 0
            elif percent is None or tenant.usage.method == "even":  # a guess
                return load
        return max(0, load - of_others)

    def _may_run_on(self, container: str, die: Die, partition: int | None) -> bool:
        tenants = self._by_gpu[die.gpu.address]
        if not die.gpu.processes_known or not tenants:
            return True
        return any(t.usage.partition == partition and self._may_be(container, t) for t in tenants)


def _at_most(die: Die) -> SessionShare:
    """All of the GPU's load may be in this one partition."""
    values: FigureValues = dict.fromkeys(SHARED)
    if (whole := die.percent()) is None:
        return SessionShare(values, Basis.LAST_VALUE)
    values[UTILIZATION] = min(100, whole * (die.device.board.partitions or 1))
    return SessionShare(values, Basis.DEVICE_READING)
