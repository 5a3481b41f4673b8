"""Picks, from a node's history, the faults that one job met."""

import math
from collections.abc import Callable, Collection, Iterable

from msgspec.structs import replace

from rocm_exporter.health.kernel_messages import WORKLOAD_EVENTS
from rocm_exporter.history.report import ListedEntry, ListedNic
from rocm_exporter.reports.query import JobFacts, JobFault

MAX_FAULTS = 50
# A job dies of one of these at once, and only a later sample finds it.
_FOUND_LATE = ("lost", "unresponsive", "firmware_frozen", "ecc_uncorrectable", "nic_down")
LATE_SECONDS = 15

HadGpu = Callable[[str, float, float], bool]  # whether it had that GPU between those times


def may_be_shown(entry: ListedEntry, own: Collection[str]) -> bool:
    """Not if another tenant may have caused it. `own` has the ids of the job's containers."""
    if entry.pid:
        return entry.container_id in own
    suspects = {occupant.container_id for occupant in entry.workloads}
    return entry.name not in WORKLOAD_EVENTS or all(each in own for each in suspects)


def faults_met(
    job: JobFacts, gpus: Collection[str], entries: Iterable[ListedEntry], had_gpu: HadGpu | None
) -> tuple[JobFault, ...]:
    """`entries` has the oldest first. With no `had_gpu`, it had all of `gpus` throughout."""

    def was_there(gpu: str, start: float, end: float) -> bool:
        is_running = start <= job.end and end >= job.start
        return is_running and (not had_gpu or had_gpu(gpu, start, end))

    found: dict[tuple[str, str, bool], JobFault] = {}
    for entry in entries:
        start = entry.start - LATE_SECONDS * (entry.name in _FOUND_LATE)
        end = math.inf if entry.end is None else entry.end
        if not (met_on := [gpu for gpu in _gpus_of(entry, gpus) if was_there(gpu, start, end)]):
            continue
        fault = JobFault(
            gpu=entry.gpu or "",
            nic=_port_name(entry.nic) if entry.nic else "",
            name=entry.name,
            start=entry.start,
            is_earlier=not any(was_there(gpu, start, entry.start) for gpu in met_on),
        )
        key = fault.place, fault.name, fault.is_earlier  # one that was there may happen again
        known = found.get(key, fault)
        state, is_own = known.state or entry.state, known.is_own or bool(entry.pid)
        found[key] = replace(known, state=state, is_own=is_own)
    findings_first = sorted(found.values(), key=lambda fault: not (fault.state or fault.is_own))
    return tuple(sorted(findings_first[:MAX_FAULTS], key=lambda fault: fault.start))


def _gpus_of(entry: ListedEntry, gpus: Collection[str]) -> list[str]:
    """Those that it touches. If a NIC's nearest GPUs are not known, any GPU may use it."""
    if entry.nic:
        return [gpu for gpu in gpus if gpu in entry.nic.gpus or not entry.nic.gpus]
    return [gpu for gpu in gpus if gpu == entry.gpu]


def _port_name(nic: ListedNic) -> str:
    """As RCCL writes it."""
    return nic.name if nic.port == 1 else f"{nic.name}:{nic.port}"
