"""Logs what differs between one snapshot and the next, so that a steady state logs nothing."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

from rocm_exporter.health.rules import CORDONED
from rocm_exporter.model import UNKNOWN, Acknowledged, Finding, Snapshot

log = logging.getLogger(__name__)

_States = dict[str, tuple[object, int, str]]  # by subject: its state, a log level and the words


class _LoggedFinding(NamedTuple):
    finding: Finding
    gpu: str | None = None  # None for the node's own
    serial: str | None = None
    given: Acknowledged | None = None

    @property
    def key(self) -> object:
        return self.gpu, self.finding.nic, self.finding.port, self.finding.reason


class ChangeLog:
    def __init__(self) -> None:
        self._states: _States = {}
        self._findings: dict[object, _LoggedFinding] = {}  # by key

    def note(self, snapshot: Snapshot) -> None:
        states = dict(_states(snapshot))
        for subject, (state, level, words) in states.items():
            # That a feature works from the start is no news.
            if self._states.get(subject, (True,))[0] != state:
                log.log(level, "%s %s", subject, words)
        self._states |= states

        findings = {seen.key: seen for seen in _findings(snapshot)}
        for key, seen in findings.items():
            if change := _change(self._findings.get(key), seen):
                _log_change(change, seen, snapshot)
        for key, seen in self._findings.items():
            if key not in findings:
                _log_change("cleared", seen, snapshot)
        self._findings = findings


def _findings(snapshot: Snapshot) -> Iterator[_LoggedFinding]:
    yield from (_LoggedFinding(each) for each in snapshot.node_findings if not each.silenced)
    for gpu in snapshot.gpus:
        yield from (
            _LoggedFinding(each, gpu.address, gpu.info.serial)
            for each in gpu.health.findings
            if not each.silenced
        )
    yield from (
        _LoggedFinding(each.finding, each.gpu or None, each.serial, each)
        for each in snapshot.acknowledged
    )


def _change(before: _LoggedFinding | None, seen: _LoggedFinding) -> str | None:
    if seen.given:
        is_known = before and before.given and before.given.time == seen.given.time
        return None if is_known else "acknowledged"
    if not before or before.given:
        return "raised"
    return "changed" if before.finding.action != seen.finding.action else None


def _log_change(change: str, seen: _LoggedFinding, snapshot: Snapshot) -> None:
    finding, level = seen.finding, logging.INFO
    subject = seen.gpu or finding.nic or "the node"
    fields = {
        "event": f"finding_{change}",
        "hostname": snapshot.hostname,
        "simulated": snapshot.simulated,
        "gpu": seen.gpu,
        "serial": seen.serial,
        "reason": finding.reason,
        "state": finding.state,
        "action": finding.action,
        "evidence": finding.evidence,
        "since": finding.since,
    }
    if finding.nic:
        fields |= {"nic": finding.nic, "port": finding.port}
    if change == "cleared":
        words = f"{subject}: {finding.reason} has cleared"
    elif given := seen.given:
        words = f"{subject}: {finding.reason} is acknowledged by {given.by!r}"
        fields |= {"by": given.by, "note": given.note, "until": given.until}
        fields["in_service"] = given.in_service
    else:
        is_fault = finding.state != UNKNOWN and finding.reason != CORDONED.reason
        level = logging.WARNING if is_fault else logging.INFO
        what = f"{finding.state} ({finding.reason}): {finding.evidence}"
        words = f"{subject} is {what}; action: {finding.action}"
    log.log(level, "%s", words, extra={"fields": fields})


def _states(snapshot: Snapshot) -> Iterator[tuple[str, tuple[object, int, str]]]:
    for name, feature in snapshot.exporter.features.items():
        if feature.up:
            yield name, (True, logging.INFO, "works")
        else:
            yield name, (False, logging.WARNING, f"does not work: {feature.detail}")
    for gpu in snapshot.gpus:
        if gpu.up and not gpu.asleep:
            why = f": {gpu.source_note}" if gpu.source_note else ""
            how = "'s metrics table" if gpu.table_decoded else "'s text files"
            source = f"sysfs{how}" if gpu.source == "sysfs" else gpu.source
            yield gpu.address, (source, logging.INFO, f"is read from {source}{why}")
