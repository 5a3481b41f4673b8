"""The file of `--report`. It is checked before the command starts, and replaced in one step."""

import contextlib
import errno
import os
import shutil
from pathlib import Path

from rocm_exporter.run.ranks import Rank


class ReportTarget:
    """Making one raises OSError if it could not be written."""

    def __init__(self, name: str, rank: Rank | None) -> None:
        if os.path.isdir(name) or os.path.basename(name) in ("", ".", ".."):
            raise OSError(errno.EISDIR, "expected the name of a file")
        self._is_stream = _is_stream(name)
        if rank and not self._is_stream:
            stem, suffix = os.path.splitext(name)
            name = f"{stem}.{rank.number}{suffix}"
        self.name = name
        self._path = Path(os.path.abspath(name) if self._is_stream else os.path.realpath(name))
        if self._path.exists() and not os.access(self._path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        self._draft = self._path.with_name(f".rocm-exporter-{os.urandom(6).hex()}")
        if not self._is_stream:
            try:
                self._write_draft(b"\n")  # a full disk or quota refuses only data
            finally:
                self._drop_draft()

    @property
    def exists(self) -> bool:
        return not self._is_stream and self._path.is_file()

    def write(self, content: bytes) -> None:
        """Raises OSError, and then leaves an earlier file as it was."""
        if self._is_stream:
            with self._path.open("ab") as stream:
                stream.write(content)
            return
        try:
            self._write_draft(content)
            self._draft.replace(self._path)
        finally:
            self._drop_draft()

    def _write_draft(self, content: bytes) -> None:
        with self._draft.open("xb") as file:
            if self.exists:
                shutil.copymode(self._path, self._draft)
            file.write(content)

    def _drop_draft(self) -> None:
        with contextlib.suppress(OSError):
            self._draft.unlink()


def _is_stream(name: str) -> bool:
    """A device, a pipe, or the file that the command's own output goes to, as /dev/stdout may."""
    if not os.path.exists(name):
        return False
    is_output = any(os.path.samestat(os.stat(name), os.fstat(each)) for each in (1, 2))
    return is_output or not os.path.isfile(name)
