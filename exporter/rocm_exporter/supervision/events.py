"""What the policy is told, and what it orders. A worker is named by a number."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

from rocm_exporter.hardware.messages import RawNode, ReadRequest
from rocm_exporter.hardware.progress import WorkerStep


class FailureKind(enum.StrEnum):
    """The values are the kinds of `amdgpu_exporter_errors_total`."""

    HANG = "worker_hang"
    CRASH = "worker_crash"
    KILLED = "worker_killed"  # by the OOM killer, an operator, or an oops in the driver
    ERROR = "worker_error"


@dataclass(frozen=True)
class SampleDue:
    refresh_ecc: frozenset[str] = frozenset()
    resetting: frozenset[str | None] = frozenset()


@dataclass(frozen=True)
class Polled:
    """The step that each worker is at. One that was killed is listed until it has exited."""

    steps: Mapping[int, WorkerStep]


@dataclass(frozen=True)
class Answered:
    worker: int
    node: RawNode


@dataclass(frozen=True)
class Failed:
    worker: int
    kind: FailureKind
    step: WorkerStep
    words: str  # as "ended on signal 9"


PolicyEvent = SampleDue | Polled | Answered | Failed


@dataclass(frozen=True)
class Ask:
    """Send the request, to a new process if the number is new."""

    worker: int
    request: ReadRequest


@dataclass(frozen=True)
class Kill:
    worker: int


@dataclass(frozen=True)
class Log:
    level: int
    words: str


@dataclass(frozen=True, kw_only=True)
class Round:
    """What has been learnt since the last round. A snapshot is made of each."""

    reading: RawNode | None  # with only the new readings; None if no worker has answered
    hung: Mapping[str, str] = field(default_factory=dict)  # by GPU, what happened
    failure: str | None = None  # why no main worker answers
    errors: Mapping[str, int] = field(default_factory=dict)
    abandoned_workers: int = 0
    seconds: float = 0.0  # since the sample began
    is_sequel: bool = False  # no sample has fallen due since the last round


PolicyCommand = Ask | Kill | Log | Round
