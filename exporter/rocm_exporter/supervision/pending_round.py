"""Gathers the workers' answers until they are handed on as a round."""

import math
from collections import Counter

from msgspec.structs import replace

from rocm_exporter.hardware.messages import RawGpu, RawNic, RawNode
from rocm_exporter.supervision.events import FailureKind


class PendingRound:
    """Owns the latest list of devices, the readings not yet handed on, and the error counts.

    Its times are the poll clock's.
    """

    def __init__(self) -> None:
        self.node: RawNode | None = None  # as the main worker last saw it
        self.errors = Counter({kind.value: 0 for kind in FailureKind})
        self.failure: str | None = None
        self.sample_began_at = 0.0
        self.due_at = math.inf
        self.is_first = True
        self.is_sequel = False  # a round has been handed on since a sample last fell due
        self._readings: dict[str, RawGpu] = {}
        self._nics: dict[str, RawNic] = {}
        self._misread: dict[str, str] = {}
        self._has_answer = False

    @property
    def is_pending(self) -> bool:
        return self.due_at < math.inf

    def hand_on_by(self, time: float) -> None:
        self.due_at = min(self.due_at, time)

    def add(self, answer: RawNode) -> None:
        self._has_answer = True
        self._readings |= {gpu.device.address: gpu for gpu in answer.gpus}
        for nic in answer.nics:
            self._nics[nic.device.path] = _with_errors_of(self._nics.get(nic.device.path), nic)
        self._misread |= answer.misread
        self.errors[FailureKind.ERROR.value] += len(answer.misread)

    def take(self) -> RawNode | None:
        self.due_at, self.is_first, self.is_sequel = math.inf, False, True
        if not self.node or not self._has_answer:
            return None
        gpus, nics = tuple(self._readings.values()), tuple(self._nics.values())
        node = replace(self.node, gpus=gpus, nics=nics, misread=self._misread)
        self._readings, self._nics, self._misread, self._has_answer = {}, {}, {}, False
        return node


def _with_errors_of(earlier: RawNic | None, later: RawNic) -> RawNic:
    """Errors are read seldom, so they must outlast a reading that overtakes theirs."""
    if not earlier or earlier.device != later.device:
        return later
    errors = {port.number: port.errors for port in earlier.ports}
    ports = (
        replace(port, errors=errors.get(port.number)) if port.errors is None else port
        for port in later.ports
    )
    return replace(later, ports=tuple(ports))
