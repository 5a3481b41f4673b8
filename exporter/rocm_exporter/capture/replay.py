"""Unpacks a capture as a node that the exporter can read."""

import re
import time
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from rocm_exporter.capture.format import Capture, CaptureError, LibraryAnswers
from rocm_exporter.capture.moving_table import table_after
from rocm_exporter.settings import OFF
from rocm_exporter.simulator.node import SimulatedNode
from rocm_exporter.simulator.tree import Tree

# An engine's time in DRM's fdinfo, or all of a NIC's counter. Slingshot adds @ and the time.
_COUNT = re.compile(r"(?m)^(drm-engine-\w+:[ \t]+|)(\d{1,19})(?= ns|@|$)")


class Replay:
    """The captured files lie in `root`/files, and no path of a capture leads out of there."""

    def __init__(self, capture: Capture, root: Path) -> None:
        self._capture, self._tree = capture, Tree(root / "files")
        self._started_at = time.monotonic()
        # A node with no GPUs supplies the kernel log, the kubelet's logs and the Docker API.
        self.host = SimulatedNode(root, [], has_kfd=False)
        self.settings: dict[str, Any] = self.host.settings | {
            "sysfs": str(self._tree.root / "sys"),
            "procfs": str(self._tree.root / "proc"),
            "source": "auto" if capture.library else "sysfs",
            "rocm_path": capture.library and install_library(capture.library, root / "rocm"),
        }
        try:
            _unpack(capture, self._tree)
            self.advance()
        except OSError as error:
            place = Path(error.filename2 or error.filename or "").name
            raise CaptureError(f"cannot unpack {place}: {error.strerror}") from None
        if capture.kernel_log is None:
            self.settings["kmsg"] = OFF
        for line in capture.kernel_log or ():
            self.host.log(None, line.text, min(line.seconds_ago, time.monotonic()))
        for names in capture.containers:
            if names.pod:
                log_file = f"{names.pod}_{names.namespace}_{names.name}-{names.id}.log"
                self.host.tree.write("var/log/containers", {log_file: b""})
            else:
                devices = [{"PathOnHost": path} for path in names.devices]
                described = {"Name": names.name, "HostConfig": {"Devices": devices}}
                self.host.containers[names.id] = described

    def advance(self) -> None:
        """Keep hung files hanging, and counters rising as they did in the capture."""
        self._tree.renew_hangs()
        seconds = time.monotonic() - self._started_at
        for path, table in self._capture.binary_files.items():
            folder, _, name = path.rpartition("/")
            earlier_table = self._capture.earlier_binary_files.get(path)
            self._tree.write(folder, {name: table_after(seconds, table, earlier_table)})
        for path, earlier in self._capture.earlier_files.items():
            if text := self._capture.files.get(path):
                folder, _, name = path.rpartition("/")
                self._tree.write(folder, {name: _later(text, earlier, seconds).encode()})


def _later(text: str, a_second_before: str, seconds: float) -> str:
    before = dict(_COUNT.findall(a_second_before))

    def risen(line: re.Match[str]) -> str:
        gained = max(0, int(line[2]) - int(before.get(line[1]) or line[2]))
        return f"{line[1]}{int(line[2]) + round(gained * seconds)}"

    return _COUNT.sub(risen, text)


def _unpack(capture: Capture, tree: Tree) -> None:
    """Links come last, and cannot take the place of a folder, so no write goes through one."""
    for folder in capture.all_folders():
        tree.mkdir(folder)
    texts = {path: text.encode() for path, text in capture.files.items()}
    for path, content in (dict.fromkeys(capture.hung, b"") | texts | capture.binary_files).items():
        (tree.root / path).write_bytes(content)
    for path in capture.hung:
        tree.hang(path)
    for path, target in (capture.links | capture.descriptors).items():
        tree.link(path, target)


def install_library(answers: LibraryAnswers, rocm: Path) -> str:
    """Returns the `rocm_path` of a stand-in that gives these answers."""
    package = {
        "__init__.py": files("rocm_exporter.capture").joinpath("amdsmi_replay.py").read_bytes(),
        "_version.py": b"from amdsmi import __version__\n",
        "answers.json": msgspec.json.encode({"library": answers, "started_at": time.monotonic()}),
    }
    Tree(rocm).write("share/amd_smi/amdsmi", package)
    return str(rocm)
