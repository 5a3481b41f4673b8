"""Each container's figures. Its utilization is never lower than the truth for want of knowledge.

The manager ends a session whose `rocm_util` is low, and one whose `rocm_util` is missing too. So
each GPU of a session gives its share if it can be read, else the last one, else 100%.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rocm_exporter_backendai.devices import AgentDevice
from rocm_exporter_backendai.figures import (
    SHARED,
    UTILIZATION,
    DeviceFigures,
    FigureTable,
    FigureValues,
    enter,
    joint_capacities,
    summed,
)
from rocm_exporter_backendai.log import log
from rocm_exporter_backendai.shares import Basis, Shares
from rocm_exporter_backendai.slots import joined

# Several agents can share the plugin, each asking for its own containers, so one that is left out
# of a call has not ended.
FORGET_SECONDS = 3600
_WORDS = {
    Basis.OWN_SHARE: "its own share again",
    Basis.DEVICE_READING: "the reading of a device that it holds, since its share is not known",
    Basis.LAST_VALUE: "the last value for a GPU that cannot be read",
    Basis.ASSUMED_BUSY: "100% for a GPU that has not been read yet, lest it be ended as idle",
}


class _Part(NamedTuple):
    """What is known of a session on one die."""

    values: FigureValues
    capacities: FigureValues


_UNKNOWN = _Part(dict.fromkeys(SHARED), dict.fromkeys(SHARED))


@dataclass
class _Session:
    """What is remembered of one container."""

    seen_at: float = 0.0
    held: Sequence[AgentDevice] = ()
    devices: Sequence[AgentDevice] = ()  # held or used, at the last report
    parts: dict[tuple[str, str], _Part] = field(default_factory=dict)  # by device id and address
    basis: Basis = Basis.OWN_SHARE
    given: int = 0  # how many devices the agent gave it

    @property
    def unlisted(self) -> int:
        """Those of them that no survey has found since the agent started."""
        return max(0, self.given - len(self.held))


class Sessions:
    """Remembers what each container holds and what was last known of it. Times are monotonic."""

    def __init__(self) -> None:
        self._sessions: dict[str, _Session] = {}

    def __contains__(self, container: str) -> bool:
        return container in self._sessions

    def note(self, container: str, held: Sequence[AgentDevice], now: float, given: int = 0) -> None:
        """A container's devices never change, so to be told of none changes nothing."""
        session = self._sessions.setdefault(container, _Session())
        session.seen_at, session.held = now, joined(session.held, held)
        session.given = max(session.given, given)

    def report(
        self, figures: DeviceFigures, held: Mapping[str, Sequence[AgentDevice]], now: float
    ) -> FigureTable[str]:
        for container, devices in held.items():
            self.note(container, devices, now)
        self._sessions = {
            key: each for key, each in self._sessions.items() if now - each.seen_at < FORGET_SECONDS
        }
        shares = Shares(figures.snapshot, self._sessions)
        table: FigureTable[str] = {key: {} for key in SHARED}
        for container in held:
            session = self._sessions[container]
            session.devices = _devices(session, figures, shares, container)
            if session.devices or session.unlisted:
                _note_basis(session, container, _update(session, figures, shares, container))
                enter(table, container, *_totals(session))
        return table


def _devices(
    session: _Session, figures: DeviceFigures, shares: Shares, container: str
) -> list[AgentDevice]:
    """Those that it holds or uses, or may still be using out of sight."""

    def in_sight(device: AgentDevice) -> bool:
        dies = (figures.die(device, address) for address in device.board.addresses)
        return all(die and die.gpu.processes_known for die in dies)

    used = figures.devices_of(shares.processes_of(container))
    hidden = [device for device in session.devices if not in_sight(device)]
    # One that has left every GPU must be given a 0, or the agent would repeat its last figure.
    return joined(session.held, [*used, *hidden]) or list(session.devices)


def _update(session: _Session, figures: DeviceFigures, shares: Shares, container: str) -> Basis:
    before, session.parts, bases = session.parts, {}, []
    for device in session.devices:
        for address in device.board.addresses:
            part, basis = before.get((device.id, address), _UNKNOWN), Basis.LAST_VALUE
            if die := figures.die(device, address):
                values, basis = shares.of(container, die)
                part = _Part(_over(part.values, values), _over(part.capacities, die.capacities()))
            session.parts[device.id, address] = part
            bases.append(Basis.ASSUMED_BUSY if part.values[UTILIZATION] is None else basis)
    for number in range(session.unlisted):
        session.parts["", str(number)] = _UNKNOWN
        bases.append(Basis.ASSUMED_BUSY)
    return max(bases)


def _over(last: FigureValues, new: FigureValues) -> FigureValues:
    return last | {key: value for key, value in new.items() if value is not None}


def _totals(session: _Session) -> tuple[FigureValues, FigureValues]:
    parts = session.parts
    values = summed(_over(_UNKNOWN.values | {UTILIZATION: 100}, p.values) for p in parts.values())
    capacities = joint_capacities((address, p.capacities) for (_, address), p in parts.items())
    return values, capacities | {UTILIZATION: 100 * len(parts)}


def _note_basis(session: _Session, container: str, basis: Basis) -> None:
    if basis != session.basis:
        level = logging.INFO if basis is Basis.OWN_SHARE else logging.WARNING
        log.log(level, "container %.12s: rocm_util is %s", container, _WORDS[basis])
    session.basis = basis
