"""Applies the rules to each GPU, and keeps each fault from its start until it clears."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from rocm_exporter._helpers.error_counts import RULE, ErrorCounts
from rocm_exporter.hardware.messages import ReadStatus
from rocm_exporter.health.checks import NO_DATA, CheckResult, Evidence
from rocm_exporter.health.events import LoggedLine
from rocm_exporter.health.facts import GpuFacts, RuleState
from rocm_exporter.health.rules import GPUS_MISSING, RULES, Rule, most_severe
from rocm_exporter.model import DEGRADED, HEALTHY, UNHEALTHY, UNKNOWN, Finding, Health
from rocm_exporter.settings import Thresholds

_WORST_FIRST = (UNHEALTHY, DEGRADED, UNKNOWN)
_WELL = Health(state=HEALTHY)


class Fault(NamedTuple):
    """A finding as its rule gives it, before the GPU's other findings are considered."""

    finding: Finding
    began_at: float
    extent: int = 0  # these two are its evidence's
    line: LoggedLine | None = None


@dataclass
class _Symptom:
    began_at: float
    since: float  # the same, in Unix time
    seen_at: float
    fault: Fault | None = None  # None until it has lasted long enough


@dataclass
class _HealthRecord:
    past: RuleState = field(default_factory=RuleState)
    symptoms: dict[str, _Symptom] = field(default_factory=dict)  # by reason

    def faults(self) -> list[Fault]:
        return [symptom.fault for symptom in self.symptoms.values() if symptom.fault]


class HealthMonitor:
    """Owns the faults of each GPU and of the node, and what the rules remember."""

    def __init__(
        self, thresholds: Thresholds, expected_gpus: int | None, errors: ErrorCounts
    ) -> None:
        self._errors = errors
        self._thresholds = thresholds
        self._expected_gpus = expected_gpus or 0
        self._records: dict[str, _HealthRecord] = defaultdict(_HealthRecord)
        self._node = _HealthRecord()

    def resume(self, address: str, past: RuleState, faults: Iterable[Fault], now: float) -> None:
        """Go on from an earlier run in this boot, unless this run has judged the GPU already."""
        symptoms = {
            fault.finding.reason: _Symptom(fault.began_at, fault.finding.since, now, fault)
            for fault in faults
        }
        self._records.setdefault(address, _HealthRecord(past, symptoms))

    def check(self, gpu: GpuFacts, wall: float) -> list[Fault]:
        record = self._records[gpu.device.address]
        gpu.past, symptoms = record.past, record.symptoms
        for rule in RULES:
            gpu.active = rule.reason in symptoms
            try:
                verdict = rule.check(gpu) if rule.check else None
            except Exception as error:
                self._errors.add(RULE, f"the health rule {rule.reason}", error)
                verdict = NO_DATA
            if gpu.active or (verdict is not None and verdict is not NO_DATA):
                # A resumed fault stays until the GPU has been looked at.
                verdict = NO_DATA if verdict is None and not gpu.was_read else verdict
                self._apply(record, rule, verdict, gpu.now, wall)
        return record.faults()

    def check_node(
        self, gpus: Sequence[GpuFacts], gpus_of_other_drivers: int, now: float, wall: float
    ) -> list[Fault]:
        present = gpus_of_other_drivers + len([g for g in gpus if g.status is not ReadStatus.LOST])
        words = f"{present} of the {self._expected_gpus} expected GPUs are on the bus"
        verdict = Evidence(words) if present < self._expected_gpus else None
        self._apply(self._node, GPUS_MISSING, verdict, now, wall)
        return self._node.faults()

    def _apply(
        self, record: _HealthRecord, rule: Rule, verdict: CheckResult, now: float, wall: float
    ) -> None:
        symptom = record.symptoms.get(rule.reason)
        if isinstance(verdict, Evidence):
            if not symptom:
                began_at = now if verdict.since is None else verdict.since
                symptom = _Symptom(began_at, wall - (now - began_at), now)
                record.symptoms[rule.reason] = symptom
            symptom.seen_at = now
            if now - symptom.began_at >= self._thresholds.sustain_seconds or not rule.sustained:
                finding = rule.finding(verdict.words, symptom.since)
                symptom.fault = Fault(finding, symptom.began_at, verdict.extent, verdict.line)
        elif symptom:
            is_gone = now - symptom.seen_at >= self._thresholds.recovery_seconds
            if not symptom.fault or (verdict is None and (is_gone or not rule.lingers)):
                del record.symptoms[rule.reason]


def health_of(findings: Sequence[Finding]) -> Health:
    """A GPU has the worst of its findings' states, and the most severe of their actions."""
    if not findings:
        return _WELL
    telling = [finding for finding in findings if finding.state != UNKNOWN] or findings
    action = most_severe(finding.action for finding in telling)
    ordered = sorted(telling, key=lambda finding: _WORST_FIRST.index(finding.state))
    return Health(
        state=ordered[0].state,
        findings=tuple(replace(finding, action=action) for finding in ordered),
    )
