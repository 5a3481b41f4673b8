"""What has been decided about the driver's sentences, kept without the sentences."""

import hashlib
import textwrap
import tomllib
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path

from kernel_audit.log_calls import CORE_FILES, LogCall

FOLDER = Path(__file__).parent
_HEADER = """\
# Fingerprints of the sentences that were read, each with the class that it had then, or none.
# Model-labelled. Written by `python -m kernel_audit --record`; decisions.toml has the close calls.
"""


def fingerprint(wording: str, file: str, kind: str | None) -> str:
    """It changes with the class, so a pattern that gains or loses a sentence has it listed."""
    words = wording.split()
    place = file if len(words) < 3 else ""  # "%s failed" means something else in each file
    return hashlib.sha256(repr((words, place, kind)).encode()).hexdigest()[:6]


class Decisions:
    def __init__(self, folder: Path = FOLDER) -> None:
        written = tomllib.loads((folder / "decisions.toml").read_text())
        self._areas = written["area"]
        self._close_calls = {
            each for group in written["close_call"] for each in group["fingerprints"].split()
        }
        self.kept_patterns: set[str] = {kept["pattern"] for kept in written["kept_pattern"]}
        self._record = folder / "reviewed.txt"
        lines = self._record.read_text().splitlines()
        self._reviewed = {each for line in lines if line[:1] != "#" for each in line.split()}

    def has_reviewed(self, fingerprint: str) -> bool:
        return fingerprint in self._reviewed or fingerprint in self._close_calls

    def is_in_harmless_area(self, call: LogCall) -> bool:
        return call.file in CORE_FILES or any(
            fnmatch(call.file, files)
            for area in self._areas
            if "functions" not in area or any(fnmatch(call.function, f) for f in area["functions"])
            for files in area["files"]
        )

    def record(self, fingerprints: Iterable[str]) -> None:
        self._reviewed.update(fingerprints)
        lines = textwrap.wrap(" ".join(sorted(self._reviewed)), 100)
        self._record.write_text(_HEADER + "\n".join(lines) + "\n")
