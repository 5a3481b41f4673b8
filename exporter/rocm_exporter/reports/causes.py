"""What a job's report can name as a cause, and what the rules that find one are given."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rocm_exporter.model import Frozen
from rocm_exporter.reports.job_figures import GpuFigures
from rocm_exporter.reports.query import JobFacts

USER, OPERATOR = "user", "operator"
JOB, ARRAY, WORKLOAD, COMMAND = "job", "array", "workload", "command"  # what a report is about
SHORT_SECONDS = 30  # a few samples; a shorter job's work may fall between them
START_UP_SECONDS = 600
MAX_EVIDENCE = 3  # lines, for one cause


class Cause(Frozen, frozen=True, kw_only=True):
    kind: str  # the manual lists them
    owner: str  # whose it is to mend: USER or OPERATOR
    summary: str  # these three are whole sentences
    evidence: tuple[str, ...]
    advice: str
    gpus: tuple[str, ...] = ()  # these two are where it was found, the worst first
    nics: tuple[str, ...] = ()
    weight: float  # only ranks causes: roughly the part of the job's speed that it took


class JobRun(NamedTuple):
    """One run of a job, or whatever else `noun` calls it."""

    noun: str
    facts: JobFacts
    gpus: Sequence[GpuFigures]

    @property
    def seconds(self) -> float:
        return self.facts.end - self.facts.start

    @property
    def lasting_gpus(self) -> list[GpuFigures]:
        """Those that can be compared. A workload may have had a GPU only while a pod started."""
        longest = max((gpu.watched_gpu_seconds for gpu in self.gpus), default=0.0)
        least = min(longest / 10, START_UP_SECONDS)
        return [gpu for gpu in self.gpus if gpu.watched_gpu_seconds >= least]

    def node_of(self, place: str) -> str:
        """Of a GPU or a NIC."""
        if len(self.facts.nodes) == 1:
            return self.facts.nodes[0]
        return place.partition("/")[0] if "/" in place else ""


def first_few(lines: Iterable[str]) -> tuple[str, ...]:
    found = tuple(dict.fromkeys(lines))
    if len(found) <= MAX_EVIDENCE + 1:
        return found
    return (*found[:MAX_EVIDENCE], f"There are {len(found) - MAX_EVIDENCE} more like these.")


def some_gpus(count: int) -> str:
    return "a GPU" if count == 1 else f"{count} GPUs"


def part_of_time(ratio: float, gpu: GpuFigures) -> str:
    seconds = gpu.watched_gpu_seconds
    units = (("hours", 3600), ("minutes", 60))
    unit, length = next((each for each in units if seconds >= 10 * each[1]), ("seconds", 1))
    whole = seconds / length
    return f"{ratio:.0%} of the time ({ratio * whole:.0f} of {whole:.0f} GPU-{unit})"
