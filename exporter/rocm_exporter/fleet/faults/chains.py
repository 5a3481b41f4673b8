"""Makes one fault of each chain of a node's findings, and says what it has cost. No I/O."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rocm_exporter.health.rules import NIC_RULES, RECURRING
from rocm_exporter.history.blame import GRAVE_FAULTS, LOST, RESET, RESET_FAILED

CHAIN_SECONDS = 600  # as `incident_seconds` by default
CAUSE_SECONDS = 60  # a finding may begin this long before the fault that explains it
HIVE_RESET = "hive_reset"
NIC_REASONS = tuple(rule.reason for rule in NIC_RULES)
_HANGS = ("unresponsive", "firmware_frozen")
# The node judges who is to blame for GRAVE_FAULTS and resets. These others count by themselves.
_FAULTS = (*_HANGS, "clock_stuck", "bad_page_limit", "temperature_critical", *NIC_REASONS)
_OF_BYSTANDERS = (HIVE_RESET, RESET, RESET_FAILED, LOST, *_HANGS)
CHAINED_REASONS = frozenset({*GRAVE_FAULTS, *_FAULTS, *_OF_BYSTANDERS, RECURRING.reason, "unbound"})


class Component(NamedTuple):
    """A board or a NIC's port, as one record has it."""

    id: str  # the same in each record of it
    board: int | None = None  # a key in `boards`
    hive: str | None = None


class Strike(NamedTuple):
    """A fault that the node has counted against a board."""

    part: Component
    reason: str
    time: float


class FindingSpan(NamedTuple):
    part: Component
    reason: str
    time: float
    end: float  # infinite while it lasts
    out_until: float  # its GPU was out of service from `time` until then
    jobs: Sequence[str]


@dataclass
class Chain:
    part: Component
    reason: str
    time: float
    end: float
    jobs: set[str] = field(default_factory=set)
    outages: list[tuple[float, float]] = field(default_factory=list)  # each is of one GPU


def chains_of(strikes: Iterable[Strike], findings: Iterable[FindingSpan]) -> list[Chain]:
    findings = list(findings)
    chains = _Chains(findings)
    both: list[Strike | FindingSpan] = [*strikes, *findings]
    for each in sorted(both, key=lambda e: e.time + CAUSE_SECONDS * isinstance(e, FindingSpan)):
        if isinstance(each, Strike):
            chains.add_strike(each)
        else:
            chains.add_finding(each)
    return chains.all


class _Chains:
    """Takes a node's strikes and findings in the order of time."""

    def __init__(self, findings: Sequence[FindingSpan]) -> None:
        self.all: list[Chain] = []
        self._latest: dict[str, Chain] = {}  # these two are by part
        self._out_until: dict[str, float] = {}
        self._hive_resets = [each for each in findings if each.reason == HIVE_RESET]

    def add_strike(self, strike: Strike) -> None:
        """The node has told two grave faults apart already."""
        chain, is_grave = self._ongoing(strike.part, strike.time), strike.reason in GRAVE_FAULTS
        if not chain or (is_grave and chain.reason in GRAVE_FAULTS):
            self._begin(strike)
            return
        chain.end = max(chain.end, strike.time)
        if is_grave:
            chain.reason = strike.reason

    def add_finding(self, finding: FindingSpan) -> None:
        if finding.reason == RECURRING.reason:  # it is no new trouble, but it keeps the GPU out
            chain = self._latest.get(finding.part.id)
        elif chain := self._ongoing(finding.part, finding.time):
            chain.end = max(chain.end, finding.end)
        elif not (chain := self._cause_in_hive(finding)) and self._is_fault(finding):
            chain = self._begin(finding)
            chain.end = finding.end
        if not chain:
            return
        chain.jobs.update(finding.jobs)
        start = max(finding.time, self._out_until.get(finding.part.id, -math.inf))
        if start < finding.out_until:
            chain.outages.append((start, finding.out_until))
            self._out_until[finding.part.id] = finding.out_until

    def _begin(self, first: Strike | FindingSpan) -> Chain:
        chain = Chain(first.part, first.reason, first.time, first.time)
        self.all.append(chain)
        self._latest[first.part.id] = chain
        return chain

    def _ongoing(self, part: Component, time: float) -> Chain | None:
        chain = self._latest.get(part.id)
        return chain if chain and time <= chain.end + CHAIN_SECONDS else None

    def _cause_in_hive(self, finding: FindingSpan) -> Chain | None:
        if not finding.part.hive or finding.reason not in _OF_BYSTANDERS:
            return None
        of_hive = (chain for chain in self._latest.values() if chain.part.hive == finding.part.hive)
        recent = (chain for chain in of_hive if finding.time <= chain.time + CHAIN_SECONDS)
        return max(recent, key=lambda chain: chain.time, default=None)

    def _is_fault(self, finding: FindingSpan) -> bool:
        """A GPU does not answer while its hive is reset, as for an application's hang."""
        if finding.reason not in _HANGS:
            return finding.reason in _FAULTS
        return not any(
            each.part.id == finding.part.id and abs(each.time - finding.time) <= CHAIN_SECONDS
            for each in self._hive_resets
        )
