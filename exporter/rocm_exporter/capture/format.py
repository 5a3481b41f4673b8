"""The capture file: one JSON document, a `Capture`, with its bytes in base64.

It comes from strangers, so loading it checks every path. Fields may be added within a version,
so a reader ignores those that it does not know.
"""

import os
import re
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

FORMAT, VERSION = "rocm-exporter capture", 1
MAX_BYTES = 64 << 20
MAX_ENTRIES = 250_000  # files, links, log lines and folders, implied ones included

_NAMES = r"(/(?!\.\.?(/|\Z))[ -.0-~]{1,255}){1,40}\Z"  # in ASCII, and none is . or ..
TreePath = Annotated[str, Meta(pattern=rf"(?a)^(sys|proc){_NAMES}", max_length=1024)]
SysPath = Annotated[str, Meta(pattern=rf"(?a)^sys{_NAMES}", max_length=1024)]
Descriptor = Annotated[str, Meta(pattern=r"(?a)^proc/\d{1,9}/fd/\d{1,9}\Z")]
DrmNode = Annotated[str, Meta(pattern=r"(?a)^/dev/dri/\w{1,32}\Z")]
Name = Annotated[str, Meta(pattern=r"^[a-z0-9-]{0,40}\Z")]


class CaptureError(Exception):
    """The message is one line, and names the cause."""


class _Header(msgspec.Struct):
    format: str
    version: int


class GpuAnswers(msgspec.Struct, kw_only=True):
    """What libamd_smi said of one GPU."""

    uuid: str = ""
    model: str = ""
    table: dict[str, Any] | None = None  # the fields of amdsmi_gpu_metrics_t; None if it failed
    earlier_table: dict[str, Any] | None = None  # from which the accumulators' rates follow
    seconds_between: Annotated[float, Meta(ge=0.001)] = 1.0


class LibraryAnswers(msgspec.Struct, kw_only=True):
    version: Annotated[str, Meta(pattern=r"(?a)^\d{1,4}\.\d{1,4}\.\d{1,4}\Z")]
    gpus: dict[str, GpuAnswers] = {}


class CapturedNames(msgspec.Struct, kw_only=True):
    id: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
    name: Name
    pod: Name = ""
    namespace: Name = ""
    devices: list[DrmNode] = []


class LogLine(msgspec.Struct):
    seconds_ago: Annotated[float, Meta(ge=0, le=1e10)]
    text: str


class Capture(msgspec.Struct, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    exporter_version: str = ""
    files: dict[TreePath, str] = {}
    earlier_files: dict[TreePath, str] = {}  # DRM's fdinfo and NICs' traffic, a second before
    binary_files: dict[SysPath, bytes] = {}
    earlier_binary_files: dict[SysPath, bytes] = {}  # the metrics tables, about a second before
    folders: list[TreePath] = []  # those that may be empty
    links: dict[SysPath, SysPath] = {}  # each to a folder
    descriptors: dict[Descriptor, DrmNode] = {}
    unread: dict[TreePath, str] = {}  # why each was not
    hung: list[TreePath] = []  # the files that never answered
    library: LibraryAnswers | None = None
    containers: list[CapturedNames] = []
    kernel_log: list[LogLine] | None = None  # None if it could not be read

    def all_folders(self) -> list[str]:
        """Every folder of the tree, each after its parent."""
        leaves = [*self.files, *self.binary_files, *self.links, *self.descriptors, *self.hung]
        # A folder stands for a file that failed: it is listed, and reading it fails.
        wanted = [*self.folders, *self.unread, *self.links.values(), *map(os.path.dirname, leaves)]
        others = len(leaves) + len(self.containers) + len(self.kernel_log or ())
        folders: set[str] = set()
        for path in ("sys", *wanted):
            folder = path
            while folder and folder not in folders:
                folders.add(folder)
                folder = os.path.dirname(folder)
            if len(folders) + others > MAX_ENTRIES:
                raise CaptureError(f"it has more than {MAX_ENTRIES} entries")
        return sorted(folders)


def check_vacant(path: Path) -> None:
    if os.path.lexists(path):
        raise CaptureError(f"{path} exists already, and is not overwritten")
    if not os.access(path.parent, os.W_OK):
        raise CaptureError(f"cannot write {path}: its folder is missing or read-only")


def save(capture: Capture, path: Path) -> None:
    body = msgspec.json.format(msgspec.json.encode(capture, order="deterministic"), indent=1)
    try:
        file = path.open("xb")
        try:
            with file:
                file.write(body + b"\n")
        except BaseException:
            path.unlink()  # a part is of no use, and would stand in the way of the next try
            raise
    except OSError as error:
        raise CaptureError(f"cannot write {path}: {error.strerror}") from None


def load(path: Path) -> Capture:
    try:
        with path.open("rb") as file:
            body = file.read(MAX_BYTES + 1)
        if len(body) > MAX_BYTES:
            raise CaptureError(f"it is larger than {MAX_BYTES >> 20} MiB")
        text = body.decode("utf-8-sig")
        header = msgspec.json.decode(text, type=_Header)
        if header.format != FORMAT:
            raise CaptureError("it is not a capture")
        if header.version != VERSION:
            raise CaptureError(f"it has version {header.version}, and we read {VERSION}")
        return msgspec.json.decode(text, type=Capture)
    except OSError as error:
        raise CaptureError(error.strerror) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        reason = re.sub(r"matching regex .* - at", "that is a safe path or name, at", str(error))
        raise CaptureError(f"it is not a valid capture: {reason:.200}") from None
