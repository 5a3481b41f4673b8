"""A folder that stands for /, with what sysfs does and plain files do not.

A read can hang, fail, take its time or kill the reader. A file that is kept open gives the newest
value, and once it is removed it gives nothing, where the kernel gives an error.
"""

import contextlib
import fcntl
import os
import shutil
import signal
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

LEASE_RENEWAL_SECONDS = 20  # the kernel breaks a lease after 45 s
OOPS = 255  # in place of an error number: the read kills its reader
TABLE = "gpu_metrics"  # too long to change in place unseen, so it must be opened for each read


class ReadFailure(NamedTuple):
    """What a read of a file meets with.

    A plain file cannot do that, so this is kept as its modification time, for a library that the
    tests preload to act on. Without that library, a file that fails is merely empty.
    """

    errno: int = 0
    milliseconds: int = 0


FileContent = str | int | bytes | ReadFailure
FileContents = Mapping[str, FileContent]


class Tree:
    """Owns the folder, what was last written there, and the leases that make reads hang."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._written: dict[str, dict[str, FileContent]] = {}
        self._troubles: dict[Path, ReadFailure] = {}
        self._leases: dict[Path, tuple[int, float]] = {}
        self._pipes: dict[Path, bytes] = {}  # with the content of the file that each replaces
        # A lease lets its reader go when it is renewed. A pipe does not, but libamd_smi skips it.
        self.hangs_on_pipes = False

    def write(self, folder: str, files: FileContents) -> None:
        """Write the files whose content has changed."""
        written = self._written.setdefault(folder, {})
        for name, content in files.items():
            if written.get(name) == content:
                continue
            path = self.root / folder / name
            if path in self._leases or path in self._pipes:
                continue
            if name not in written:
                path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, ReadFailure):
                self._replace(path, b"", content)
            else:
                data = content if isinstance(content, bytes) else f"{content}\n".encode()
                if path.name == TABLE or path in self._troubles or not _overwrite(path, data):
                    self._replace(path, data, self._troubles.get(path))
            written[name] = content

    def mkdir(self, folder: str) -> None:
        (self.root / folder).mkdir(parents=True, exist_ok=True)

    def link(self, name: str, target: str) -> None:
        """A link within the tree is relative, so that it holds when the tree is mounted."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.is_symlink():
            outside = target.startswith("/")
            path.symlink_to(target if outside else os.path.relpath(self.root / target, path.parent))

    def remove(self, name: str) -> None:
        path = self.root / name
        is_folder = path.is_dir() and not path.is_symlink()
        for each in list(path.rglob("*")) if is_folder else [path]:
            with self._retiring(each):
                if each.is_symlink() or not each.is_dir():
                    each.unlink(missing_ok=True)
        if is_folder:
            shutil.rmtree(path)
        for folder in list(self._written):
            if f"{folder}/".startswith(f"{name}/"):
                del self._written[folder]
            elif name.startswith(f"{folder}/"):
                files, inside = self._written[folder], f"{name[len(folder) + 1 :]}/"
                for file in [file for file in files if f"{file}/".startswith(inside)]:
                    del files[file]

    def trouble(self, name: str, trouble: ReadFailure | None) -> None:
        """Make every read of the file meet with that, whatever is written to it. None ends it."""
        path = self.root / name
        if trouble:
            self._troubles[path] = trouble
        else:
            del self._troubles[path]
        self._replace(path, path.read_bytes(), trouble)

    def hang(self, name: str) -> None:
        """Make every open of the file block, by holding a write lease on it or making it a pipe."""
        path = self.root / name
        if self.hangs_on_pipes:
            self._pipes[path] = path.read_bytes()
            os.mkfifo(self.root / ".pipe")
            with self._retiring(path):
                (self.root / ".pipe").replace(path)
        else:
            self._lease(path, path.read_bytes())

    def release(self, name: str) -> None:
        path = self.root / name
        if path not in self._pipes:
            os.close(self._leases.pop(path)[0])
            return
        content = self._pipes.pop(path)
        if path.is_fifo():  # or else it went with its GPU
            writer = os.open(path, os.O_RDWR)  # which lets a waiting reader in
            self._replace(path, content, None)
            os.close(writer)

    def renew_hangs(self) -> None:
        for path, (held, since) in list(self._leases.items()):
            if time.monotonic() - since > LEASE_RENEWAL_SECONDS and path.parent.is_dir():
                self._lease(path, os.pread(held, 1 << 16, 0))
                os.close(held)

    def release_all(self) -> None:
        while self._leases:
            os.close(self._leases.popitem()[1][0])

    def _replace(self, path: Path, data: bytes, trouble: ReadFailure | None) -> None:
        draft = self.root / ".draft"
        draft.write_bytes(data)
        if trouble:
            os.utime(draft, ns=(0, trouble.errno * 10**9 + trouble.milliseconds))
        with self._retiring(path):
            draft.replace(path)

    def _lease(self, path: Path, content: bytes) -> None:
        draft = self.root / ".lease"  # a new file, since no lease is given on one that is open
        held = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o644)
        os.write(held, content)
        fcntl.fcntl(held, fcntl.F_SETSIG, signal.SIGURG)  # the default, SIGIO, would end us
        fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        with self._retiring(path):
            draft.replace(path)
        self._leases[path] = held, time.monotonic()

    @contextlib.contextmanager
    def _retiring(self, path: Path) -> Iterator[None]:
        """Empties the file that the block takes from this path, for those who have it open."""
        if path.name == TABLE or path in self._leases or path.is_symlink() or not path.is_file():
            yield
            return
        with path.open("r+b", buffering=0) as old:
            yield
            if os.fstat(old.fileno()).st_size:  # an empty one keeps its time, and so its failure
                old.truncate(0)


def _overwrite(path: Path, data: bytes) -> bool:
    """The value changes in one write, between paddings that readers strip. False with no file."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_NOFOLLOW)
    except OSError:
        return False
    size = max(os.fstat(descriptor).st_size, len(data))
    os.ftruncate(descriptor, size)
    os.pwrite(descriptor, data.ljust(size, b"\0"), 0)
    os.ftruncate(descriptor, len(data))
    os.close(descriptor)
    return True
