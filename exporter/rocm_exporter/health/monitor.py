"""Applies the rules to each GPU, and keeps each fault from its start until it clears."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from rocm_exporter._helpers.error_counts import RULE, ErrorCounts
from rocm_exporter.hardware.messages import ReadStatus
from rocm_exporter.health.checks import NO_DATA, CheckResult, Evidence
from rocm_exporter.health.events import LoggedLine
from rocm_exporter.health.facts import GpuFacts, HourlyRise, RuleState
from rocm_exporter.health.rules import BY_REASON, GPUS_MISSING, RULES, Rule, most_severe
from rocm_exporter.model import DEGRADED, HEALTHY, UNHEALTHY, UNKNOWN, Finding, Health
from rocm_exporter.settings import Thresholds

LONGEST_GAP_SECONDS = 600  # between runs; after a longer one, a counter's rise is no hourly rate
_WORST_FIRST = (UNHEALTHY, DEGRADED, UNKNOWN)
_WELL = Health(state=HEALTHY)


class Fault(NamedTuple):
    """A finding as its rule gives it, before the GPU's other findings are considered."""

    finding: Finding
    began_at: float
    extent: int = 0  # these two are its evidence's
    line: LoggedLine | None = None


class Symptom(msgspec.Struct):
    """What a rule has found. It is a fault once it has lasted long enough."""

    began_at: float
    since: float  # the same, in Unix time
    seen_at: float
    evidence: str | None = None  # None until it is a fault
    extent: int = 0  # these two are its evidence's
    line: LoggedLine | None = None


class MonitorState(msgspec.Struct):
    """Of one GPU. It is part of the checkpoint."""

    rules: RuleState = msgspec.field(default_factory=RuleState)
    symptoms: dict[str, Symptom] = {}  # by reason

    def after_restart(self, gap_seconds: float, now: float) -> "MonitorState":
        """Only faults go on, since nobody saw whether the other symptoms lasted."""
        if gap_seconds > LONGEST_GAP_SECONDS:
            self.rules.correctable, self.rules.replays = {}, HourlyRise()
        faults = {
            reason: Symptom(symptom.began_at, symptom.since, now, symptom.evidence)
            for reason, symptom in self.symptoms.items()
            if reason in BY_REASON  # a later release may have saved it
            and BY_REASON[reason].state != UNKNOWN
            and symptom.evidence is not None
        }
        return MonitorState(self.rules, faults)


class HealthMonitor:
    """Follows the faults of each GPU and of the node. It changes `states`, by GPU, in place."""

    def __init__(
        self,
        states: dict[str, MonitorState],
        thresholds: Thresholds,
        expected_gpus: int | None,
        errors: ErrorCounts,
    ) -> None:
        self._states = states
        self._errors = errors
        self._thresholds = thresholds
        self._expected_gpus = expected_gpus or 0
        self._node_symptoms: dict[str, Symptom] = {}

    def check(self, gpu: GpuFacts, wall: float) -> list[Fault]:
        if not (state := self._states.get(gpu.device.address)):
            state = self._states[gpu.device.address] = MonitorState()
        gpu.rule_state, symptoms = state.rules, state.symptoms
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
                apply_verdict(symptoms, rule, verdict, self._thresholds, gpu.now, wall)
        return faults_in(symptoms, self._thresholds.unhealthy)

    def check_node(
        self, gpus: Sequence[GpuFacts], gpus_of_other_drivers: int, now: float, wall: float
    ) -> list[Fault]:
        present = gpus_of_other_drivers + len([g for g in gpus if g.status is not ReadStatus.LOST])
        words = f"{present} of the {self._expected_gpus} expected GPUs are on the bus"
        verdict = Evidence(words) if present < self._expected_gpus else None
        apply_verdict(self._node_symptoms, GPUS_MISSING, verdict, self._thresholds, now, wall)
        return faults_in(self._node_symptoms, self._thresholds.unhealthy)


def apply_verdict(
    symptoms: dict[str, Symptom],
    rule: Rule,
    verdict: CheckResult,
    thresholds: Thresholds,
    now: float,
    wall: float,
) -> None:
    """Begins, confirms or ends the rule's symptom."""
    symptom = symptoms.get(rule.reason)
    if isinstance(verdict, Evidence):
        if not symptom:
            began_at = now if verdict.since is None else verdict.since
            symptom = symptoms[rule.reason] = Symptom(began_at, wall - (now - began_at), now)
        symptom.seen_at = now
        if now - symptom.began_at >= thresholds.sustain_seconds or not rule.sustained:
            symptom.evidence = verdict.words
            symptom.extent, symptom.line = verdict.extent, verdict.line
    elif symptom:
        is_gone = now - symptom.seen_at >= thresholds.recovery_seconds
        if symptom.evidence is None or (verdict is None and (is_gone or not rule.lingers)):
            del symptoms[rule.reason]


def faults_in(symptoms: dict[str, Symptom], unhealthy: Collection[str]) -> list[Fault]:
    """`unhealthy` has the reasons that the site counts as such."""
    faults = []
    for reason, symptom in symptoms.items():
        if symptom.evidence is not None:
            finding = BY_REASON[reason].finding(symptom.evidence, symptom.since)
            if reason in unhealthy:
                finding = replace(finding, state=UNHEALTHY)
            faults.append(Fault(finding, symptom.began_at, symptom.extent, symptom.line))
    return faults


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
