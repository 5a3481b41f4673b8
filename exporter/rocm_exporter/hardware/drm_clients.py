"""Graphics and video clients, from DRM fdinfo (Documentation/gpu/drm-usage-stats.rst).

The kernel keeps no list of them, so they are found by their open files. That is costly, so a
process is searched when it is new, and the old ones take turns.
"""

import math
import os
import re
import time
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping
from collections.abc import Set as AbstractSet
from dataclasses import dataclass

from rocm_exporter.hardware.discovery import PciGpu
from rocm_exporter.hardware.files import list_inodes, parse_int
from rocm_exporter.hardware.kept_files import KeptFiles
from rocm_exporter.hardware.process_timing import (
    BACKSTOP_SECONDS,
    DETAILS_SECONDS,
    GTT_SECONDS,
    is_due,
)
from rocm_exporter.model import Frozen

SEARCHES_OF_A_NEW_PROCESS = 3  # it may take a while to open the GPU
OLD_PROCESSES_PER_TURN = 100
SEARCH_BUDGET_SECONDS = 0.5  # in one sample; the rest wait for the next
_MAX = 1 << 62  # what the worker can send
_UNITS = {"": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
_LINE = re.compile(r"^drm-([\w-]+):[ \t]+(\S+) ?(\w*)\n", re.MULTILINE)


class Fdinfo(Frozen, frozen=True):
    client_id: int
    gpu: str | None
    vram_bytes: int | None
    gtt_bytes: int | None
    engine_nanoseconds: int


@dataclass(eq=False, slots=True)
class OpenFile:
    pid: int
    descriptor: str
    fdinfo: KeptFiles  # which hold no reference to the file that they describe
    node: str  # as renderD128
    gpu: str | None  # None for another vendor's
    info: Fdinfo | None = None
    read_at: float = -math.inf


def parse_fdinfo(text: str) -> Fdinfo | None:
    lines = {key: (value, unit) for key, value, unit in _LINE.findall(text)}
    client_id = _bounded(lines.get("client-id", [""])[0])
    if client_id is None or lines.get("driver", [""])[0] != "amdgpu":
        return None

    def held(region: str) -> int | None:
        size, unit = lines.get(f"resident-{region}") or lines.get(f"memory-{region}") or ("", "")
        return _bounded(size, _UNITS[unit]) if unit in _UNITS else None

    times = [text for key, (text, unit) in lines.items() if key[:7] == "engine-" and unit == "ns"]
    return Fdinfo(
        client_id=client_id,
        gpu=lines["pdev"][0] if "pdev" in lines else None,
        vram_bytes=held("vram"),
        gtt_bytes=held("gtt"),
        engine_nanoseconds=min(sum(_bounded(text) or 0 for text in times), _MAX),
    )


def _bounded(text: str, scale: int = 1) -> int | None:
    value = parse_int(text)
    return value * scale if value is not None and 0 <= value * scale < _MAX else None


class DrmClients:
    """Owns the list of open render nodes, and the queue of processes yet to be searched."""

    def __init__(self, procfs: str) -> None:
        self._denied: set[int] = set()  # processes whose files we may not see
        self._by_gpu: dict[str | None, list[OpenFile]] = {}
        self._procfs = procfs
        self._files: dict[int, dict[str, OpenFile]] = {}  # by PID and descriptor
        self._inodes: dict[int, int] = {}
        self._young: dict[int, int] = {}  # PID to the searches that it has left
        self._turns: deque[int] = deque()
        self._to_search: dict[int, None] = {}
        self._turns_owed = 0  # until each has been searched since the last sign of a new client
        self._turn_at = -math.inf

    @property
    def pids(self) -> AbstractSet[int]:
        return self._files.keys()

    @property
    def sees_all(self) -> bool:
        return self._denied <= {1}  # init may be closed even to root, and uses no GPU

    def scan(
        self,
        now: float,
        gpus: Collection[PciGpu],
        rocm_pids: AbstractSet[int],
        changed_pids: Collection[int],
        *,
        with_details: bool,
    ) -> None:
        """`changed_pids` are ROCm processes that have just taken up a GPU. They go first, or a
        child that inherited their files would pass for a client of its own."""
        self._to_search = dict.fromkeys(changed_pids) | self._to_search
        if with_details:
            self._list_processes(rocm_pids)
        is_pressing = self._turns_owed > 0 or not self.sees_all
        if is_due(DETAILS_SECONDS if is_pressing else BACKSTOP_SECONDS, self._turn_at, now):
            self._turn_at = now
            self._take_turn()
        node_owners = {node: gpu.address for gpu in gpus for node in gpu.drm_nodes()}
        deadline = time.monotonic() + SEARCH_BUDGET_SECONDS
        for pid in list(self._to_search):
            self._search(pid, node_owners)
            del self._to_search[pid]
            if time.monotonic() > deadline:
                break
        # A forked child inherits its parent's client. The ROCm process is the one that uses it.
        self._by_gpu = defaultdict(list)
        for pid in sorted(self._files, key=lambda pid: (pid not in rocm_pids, -pid)):
            for file in self._files[pid].values():
                self._by_gpu[file.gpu].append(file)

    def expect_new_client(self) -> None:
        """Any old process may have opened a GPU."""
        self._turns_owed = len(self._turns) + len(self._inodes)

    def clients(
        self, gpu: str, now: float, rocm_pids: Collection[int]
    ) -> Iterator[tuple[OpenFile, Fdinfo]]:
        """Each client of the GPU once, though several processes or descriptors may share it."""
        seen = set()
        for file in self.open_files(gpu):
            known = file.info
            if known and known.client_id in seen:
                continue
            quiet = known and file.pid in rocm_pids and not known.engine_nanoseconds
            if not quiet or is_due(GTT_SECONDS, file.read_at, now):
                self._read(file, now)
            if file.info and file.gpu == gpu and file.info.client_id not in seen:
                seen.add(file.info.client_id)
                yield file, file.info

    def open_files(self, gpu: str) -> list[OpenFile]:
        return self._by_gpu.get(gpu, [])

    def _read(self, file: OpenFile, now: float) -> None:
        text = file.fdinfo.read(file.descriptor).decode(errors="replace")
        file.info, file.read_at = parse_fdinfo(f"{text}\n"), now
        # A container can give a node another name, so the driver's word goes before the name.
        file.gpu = (file.info.gpu or file.gpu) if file.info else None

    def _list_processes(self, rocm_pids: Collection[int]) -> None:
        listed = {int(n): inode for n, inode in list_inodes(self._procfs).items() if n.isdecimal()}
        new = [pid for pid, inode in listed.items() if self._inodes.get(pid) != inode]
        first_listing, self._inodes = not self._inodes, listed
        self._files = {pid: files for pid, files in self._files.items() if pid in listed}
        self._denied &= listed.keys()
        self._young = {pid: left - 1 for pid, left in self._young.items() if left > 1}
        self._young |= dict.fromkeys(new, 1 if first_listing else SEARCHES_OF_A_NEW_PROCESS)
        graphics = [pid for pid in self._files if pid not in rocm_pids]
        self._to_search |= dict.fromkeys([*graphics, *self._young])

    def _take_turn(self) -> None:
        if not self._turns:
            self._turns.extend(self._inodes)
        count = min(len(self._turns), OLD_PROCESSES_PER_TURN)
        self._to_search |= dict.fromkeys(self._turns.popleft() for _ in range(count))
        self._turns_owed -= count

    def _search(self, pid: int, node_owners: Mapping[str, str]) -> None:
        known, found = self._files.pop(pid, {}), {}
        try:
            for descriptor, node in _open_drm_nodes(f"{self._procfs}/{pid}/fd"):
                file = known.get(descriptor)
                if not file or file.node != node or not file.info:
                    fdinfo = KeptFiles(f"{self._procfs}/{pid}/fdinfo")
                    file = OpenFile(pid, descriptor, fdinfo, node, node_owners.get(node))
                    if not file.gpu:
                        self._read(file, -math.inf)
                found[descriptor] = file
            self._denied.discard(pid)
        except PermissionError:
            self._denied.add(pid)
        except OSError:  # it has ended
            return
        if found:
            self._files[pid] = found


def open_files(folder: str) -> Iterator[tuple[str, str]]:
    """Each descriptor in a process's folder `fd`, with its path. Raises OSError."""
    for descriptor in os.listdir(folder):
        try:
            yield descriptor, os.readlink(f"{folder}/{descriptor}")
        except FileNotFoundError:  # closed since the listing
            continue


def _open_drm_nodes(folder: str) -> Iterator[tuple[str, str]]:
    for descriptor, target in open_files(folder):
        if target.startswith("/dev/dri/"):
            yield descriptor, target.removeprefix("/dev/dri/")
