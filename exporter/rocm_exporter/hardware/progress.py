"""A note in shared memory of what the worker is doing, which tells what hung or crashed."""

import mmap
import struct
import time
from collections.abc import Callable
from typing import NamedTuple

Mark = Callable[[str, str], None]  # the step, and the GPU's address, the NIC's path or ""
GpuMark = Callable[[str], None]  # the step alone

LIBRARY_START = "amdsmi start"
LIBRARY_IDENTITY = "amdsmi identity"
LIBRARY_TABLE = "amdsmi table"
IDENTITY = "identity"
MEMORY = "memory"
SENSORS = "sensors"
REGISTERS = "registers"
ECC = "ECC"
PROCESS_MEMORY = "process memory"
OCCUPANCY = "occupancy"
FDINFO = "fdinfo"
PROCESSES = "processes"  # the process scan, which is of no one GPU
DISCOVERY = "discovery"
NIC_DISCOVERY = "NIC discovery"
NIC_LINK = "link"
NIC_TRAFFIC = "traffic"
NIC_ERRORS = "error counts"
WORKER_START = "worker start"
IDLE = "idle"

# A GPU or a NIC can be read without these.
OPTIONAL_CALLS = (
    *(LIBRARY_IDENTITY, LIBRARY_TABLE),
    *(PROCESSES, PROCESS_MEMORY, OCCUPANCY, FDINFO),
    *(NIC_TRAFFIC, NIC_ERRORS),
)

_WORDS = {
    LIBRARY_START: "starting libamd_smi",
    LIBRARY_IDENTITY: "asking libamd_smi for the name of {gpu}",
    LIBRARY_TABLE: "asking libamd_smi for the metrics table of {gpu}",
    ECC: "reading the ECC counts of {gpu}",
    PROCESS_MEMORY: "reading the VRAM of the processes on {gpu}",
    OCCUPANCY: "reading the occupancy of the processes on {gpu}",
    FDINFO: "reading the fdinfo of the processes on {gpu}",
    PROCESSES: "listing the GPU processes",
    DISCOVERY: "listing the GPUs",
    NIC_DISCOVERY: "listing the NICs",
    WORKER_START: "starting",
    IDLE: "idle",
}

_LAYOUT = struct.Struct("d24p80p")  # a NIC's name may have 63 bytes
SIZE = _LAYOUT.size


class WorkerStep(NamedTuple):
    name: str
    gpu: str
    started_at: float

    @property
    def in_words(self) -> str:
        return _WORDS.get(self.name, "reading the {name} of {gpu}").format(**self._asdict())


class Progress:
    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, SIZE)

    def mark(self, step: str, gpu: str) -> None:
        # One copy, so that a reader never finds the note blank.
        self._memory[:] = _LAYOUT.pack(time.monotonic(), step.encode(), gpu.encode())

    def close(self) -> None:
        self._memory.close()

    def current(self) -> WorkerStep:
        started_at, step, gpu = _LAYOUT.unpack(self._memory[:])
        return WorkerStep(step.decode(), gpu.decode(), started_at)
