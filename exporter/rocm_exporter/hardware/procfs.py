"""Who a process is, from /proc."""

import os
import re
import time
from typing import NamedTuple

from rocm_exporter.hardware.files import list_names, parse_int, read_or_empty, read_text

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_CGROUP_PATH = re.compile(r"^\d+:[^:\n]*:(/.*)$", re.MULTILINE)


class ProcessStat(NamedTuple):
    name: str
    start_ticks: int  # with the PID, this tells one process from a later one

    @property
    def started_at(self) -> float:
        """On the monotonic clock, which unlike the ticks stands still in a suspend."""
        suspended = round(time.clock_gettime(time.CLOCK_BOOTTIME) - time.monotonic())
        return self.start_ticks / _TICKS_PER_SECOND - suspended


def in_host_pid_namespace(procfs: str) -> bool:
    """KFD names processes by host PID. Only the host's namespace shows kernel threads."""
    return read_text(f"{procfs}/2/comm") == "kthreadd"


def is_running(procfs: str, program: str) -> bool:
    pids = filter(str.isdecimal, list_names(procfs))
    return any(read_text(f"{procfs}/{pid}/comm") == program for pid in pids)


def read_boot_id(procfs: str) -> str:
    return read_text(f"{procfs}/sys/kernel/random/boot_id") or ""


def read_stat(procfs: str, pid: int) -> ProcessStat | None:
    return parse_stat(read_text(f"{procfs}/{pid}/stat") or "")


def parse_stat(text: str) -> ProcessStat | None:
    """None for a process that has ended. Its name may hold spaces and brackets."""
    head, _, tail = text.rpartition(") ")
    fields = tail.split(" ", 20)
    start_ticks = parse_int(fields[19]) if len(fields) > 20 else None
    # The state is the main thread's, which can end while the others work on.
    if start_ticks is None or (fields[0] in "ZX" and fields[17] in ("0", "1")):
        return None
    return ProcessStat(head.partition("(")[2], start_ticks)


def read_parent(procfs: str, pid: int) -> int | None:
    fields = (read_text(f"{procfs}/{pid}/stat") or "").rpartition(") ")[2].split(" ", 2)
    return parse_int(fields[1]) if len(fields) > 2 else None


def read_uid(procfs: str, pid: int) -> int | None:
    """The real one. The folder's owner is root for a process that may not be dumped."""
    found = re.search(rb"^Uid:\t(\d+)", read_or_empty(f"{procfs}/{pid}/status"), re.MULTILINE)
    return int(found[1]) if found else None


def read_cgroups(procfs: str, pid: int) -> tuple[str, ...]:
    return parse_cgroups(read_or_empty(f"{procfs}/{pid}/cgroup"))


def parse_cgroups(content: bytes) -> tuple[str, ...]:
    """The distinct paths of its cgroups: one on cgroup v2, and a few on v1."""
    # Names that differ only in bytes that are no UTF-8 are still two tenants'.
    return tuple(dict.fromkeys(_CGROUP_PATH.findall(content.decode(errors="backslashreplace"))))
