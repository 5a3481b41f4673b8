"""Counts our own errors where one part may fail and the rest go on."""

import contextlib
import logging
from collections import Counter
from collections.abc import Iterator

log = logging.getLogger(__name__)

# The kinds of `amdgpu_exporter_errors_total`, besides the workers'.
PIPELINE, RULE, OUTPUT = "pipeline_error", "rule_error", "output_error"


class ErrorCounts:
    """An error that repeats is counted each time, and logged the first time."""

    def __init__(self) -> None:
        self.by_kind: Counter[str] = Counter()
        self._logged: set[tuple[str, type]] = set()

    def add(self, kind: str, part: str, error: Exception) -> None:
        self.by_kind[kind] += 1
        if (part, type(error)) not in self._logged:
            self._logged.add((part, type(error)))
            log.error("%s failed, and the rest goes on", part, exc_info=error)

    @contextlib.contextmanager
    def containing(self, kind: str, part: str) -> Iterator[None]:
        """An error ends the block, and nothing else."""
        try:
            yield
        except Exception as error:
            self.add(kind, part, error)
