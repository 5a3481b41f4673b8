"""Prometheus's standard `process_*` metrics, of the serving process and its workers together."""

import functools
import os
import resource
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from rocm_exporter._helpers.child import unreaped_children
from rocm_exporter.hardware.files import list_names, read_text
from rocm_exporter.metrics.metric import Metric, SeriesSelector

_TICKS_PER_SECOND, _PAGE_BYTES = os.sysconf("SC_CLK_TCK"), resource.getpagesize()


@dataclass(frozen=True, eq=False)
class _ProcessMetric(Metric):
    @property
    def prometheus_name(self) -> str:
        return self.name

    @property
    def otel_name(self) -> str:
        """They are not pushed."""
        return self.name


class _OwnStat(NamedTuple):
    cpu_ticks: int  # with those of the children that it has waited for
    start_ticks: int
    virtual_bytes: int
    resident_pages: int


def _of_family(get: Callable[[list[_OwnStat]], float]) -> SeriesSelector:
    return SeriesSelector((), lambda _: [((), get(stats))] if (stats := _family_stats()) else [])


def _family_stats() -> list[_OwnStat]:
    """Our own comes first. A child that is waited for in between is left out, never doubled."""
    own = _stat("self")
    children = [stat for pid in unreaped_children() if (stat := _stat(str(pid)))]
    return [own, *children] if own else []


def _stat(process: str) -> _OwnStat | None:
    """The fields are in proc_pid_stat(5)."""
    fields = (read_text(f"/proc/{process}/stat") or "").rpartition(") ")[2].split()
    return _OwnStat(sum(map(int, fields[11:15])), *map(int, fields[19:22])) if fields else None


@functools.cache
def _start_time(start_ticks: int) -> float:
    boot_time = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    return round(boot_time + start_ticks / _TICKS_PER_SECOND, 2)


PROCESS_METRICS: tuple[Metric, ...] = (
    _ProcessMetric("process_cpu_seconds_total", "s",
                   "CPU time of the exporter and its workers, ended ones included.",
                   _of_family(lambda stats: sum(s.cpu_ticks for s in stats) / _TICKS_PER_SECOND)),
    _ProcessMetric("process_resident_memory_bytes", "By",
                   "Resident memory of the exporter and its workers. Shared pages count in each.",
                   _of_family(lambda stats: sum(s.resident_pages for s in stats) * _PAGE_BYTES)),
    _ProcessMetric("process_virtual_memory_bytes", "By",
                   "Virtual memory of the exporter and its workers.",
                   _of_family(lambda stats: sum(s.virtual_bytes for s in stats))),
    _ProcessMetric("process_start_time_seconds", "s", "When the exporter started, in Unix time.",
                   _of_family(lambda stats: _start_time(stats[0].start_ticks))),
    _ProcessMetric("process_open_fds", "{file}",
                   "Open descriptors of the serving process. Each worker has a limit of its own.",
                   _of_family(lambda _: len(list_names("/proc/self/fd")) - 1)),
    _ProcessMetric("process_max_fds", "{file}", "The limit on those.",
                   _of_family(lambda _: resource.getrlimit(resource.RLIMIT_NOFILE)[0])),
)  # fmt: skip
