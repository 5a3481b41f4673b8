"""Why a job was slow or died: from its rows and faults to an explanation, as data and in words."""

from collections.abc import Iterator, Sequence
from statistics import median

from rocm_exporter.model import Frozen
from rocm_exporter.reports.causes import ARRAY, COMMAND, SHORT_SECONDS, Cause, JobRun
from rocm_exporter.reports.fault_causes import fault_causes, harmless_faults
from rocm_exporter.reports.idleness import GOOD_RATIO, idleness, is_unused
from rocm_exporter.reports.job_figures import MOSTLY, GpuFigures, gpu_figures, total_figures
from rocm_exporter.reports.query import JobFacts, UsageRow
from rocm_exporter.reports.slowdowns import NOTABLE_RATIO, slowdowns
from rocm_exporter.usage.conditions import SPIN_LOAD_RATIO, SPIN_POWER_RATIO, WORKING_RATIO

FOUND, NONE_FOUND, NOT_MEASURED = "found", "none", "unmeasured"
LOAD_GAP = 0.4  # between a GPU's load and the median, at which it stands out
MAX_NAMED = 2  # GPUs or nodes, in a line on what was not measured


class Outlier(Frozen, frozen=True, kw_only=True):
    """The GPU or node that stands out from the job's others."""

    node: str
    gpu: str | None = None  # None if it is the node
    why: str  # the kind of a cause, or "load"
    summary: str


class Explanation(Frozen, frozen=True, kw_only=True):
    """Of one run. Its words are plain text, and may have any name in them."""

    noun: str  # job, array, workload or command
    verdict: str  # FOUND, NONE_FOUND or NOT_MEASURED
    summary: str  # that of the likeliest cause, or else why none is named
    causes: tuple[Cause, ...]  # the likeliest first
    stands_out: Outlier | None
    notes: tuple[str, ...]  # what might pass for a cause, and is not known to be one
    unmeasured: tuple[str, ...]  # where a cause may have been missed
    gpus: tuple[GpuFigures, ...]  # in the order of the rows
    total: GpuFigures


def explain(
    job: JobFacts, rows: Sequence[UsageRow], noun: str, *, is_complete: bool = True
) -> Explanation:
    """`rows` has one for each GPU of that run. `is_complete` is False if some may be missing."""
    run = JobRun(noun, job, [gpu_figures(row) for row in rows])
    total = total_figures(rows, run.gpus)
    causes = [*fault_causes(run), *slowdowns(run)]
    causes = sorted([*causes, *idleness(run, causes)], key=lambda cause: -cause.weight)
    unmeasured = tuple(_unmeasured(run, rows, is_complete=is_complete))
    verdict, summary = (FOUND, causes[0].summary) if causes else _no_cause(run, total, unmeasured)
    return Explanation(
        noun=noun,
        verdict=verdict,
        summary=summary,
        causes=tuple(causes),
        stands_out=next(_outliers(run, causes), None),
        notes=tuple(_notes(run, total)),
        unmeasured=unmeasured,
        gpus=tuple(run.gpus),
        total=total,
    )


def _no_cause(run: JobRun, total: GpuFigures, unmeasured: Sequence[str]) -> tuple[str, str]:
    if total.load_ratio is None:
        why = "" if run.noun == COMMAND else ", as when the exporter is down"
        return NOT_MEASURED, f"The {run.noun}'s use was not measured{why}."
    if run.seconds < SHORT_SECONDS:
        return NOT_MEASURED, f"The {run.noun} was too short to be measured well."
    if unmeasured:
        return NOT_MEASURED, "No cause was found, but not everything was measured."
    if any(g.is_shared or (g.load_ratio or 0) < GOOD_RATIO or _may_spin(g) for g in run.gpus):
        return NONE_FOUND, "No cause was found."
    return NONE_FOUND, f"No cause was found: the {run.noun} kept its GPUs busy."


def _may_spin(gpu: GpuFigures) -> bool:
    """As if it had hung from the start, or had light work."""
    if gpu.shares_power or not gpu.mean_watts or (gpu.load_ratio or 0) < SPIN_LOAD_RATIO:
        return False
    return gpu.mean_watts < SPIN_POWER_RATIO * (gpu.default_cap_watts or 0)


def _notes(run: JobRun, total: GpuFigures) -> Iterator[str]:
    at_cap, lowered = total.throttled_ratio.get("power", 0.0), total.lowered_cap_ratio
    if lowered is not None and at_cap - lowered >= NOTABLE_RATIO:
        ratio = at_cap - lowered
        yield f"It ran at the default power cap for {ratio:.0%} of the time, as full load does."
    if light := [gpu for gpu in run.gpus if _may_spin(gpu) and not gpu.stalled_ratio]:
        yield f"It kept {_which(run, light)} busy on little power: light work, or a call that hung."
    yield from harmless_faults(run)
    if shared := [gpu for gpu in run.gpus if gpu.is_shared]:
        yield f"It shared {_which(run, shared)} with other work, which may have slowed it."


def _unmeasured(run: JobRun, rows: Sequence[UsageRow], *, is_complete: bool) -> Iterator[str]:
    if not is_complete:
        yield "Whatever is missing from the report."
    older = {row.key for row in rows if row.conditions is None}
    if gpus := [gpu for gpu in run.gpus if gpu.gpu in older]:
        yield f"Throttling, evictions and the clock of {_which(run, gpus)}: the exporter is older."
    if gpus := [gpu for gpu in run.gpus if gpu.load_ratio is None]:
        yield f"The load of {_which(run, gpus)}."
    working = [
        gpu for gpu in run.gpus if gpu.gpu not in older and (gpu.load_ratio or 0) >= WORKING_RATIO
    ]
    lacking = {
        "Throttling": [gpu for gpu in working if not gpu.throttled_ratio],
        "Evictions": [gpu for gpu in working if gpu.evicted_ratio is None],
        "The clock": [gpu for gpu in working if gpu.clock_hertz is None],
        "The default power cap": [
            gpu
            for gpu in working
            if gpu.lowered_cap_ratio is None
            and gpu.throttled_ratio.get("power", 0) >= NOTABLE_RATIO
        ],
    }
    for what, gpus in lacking.items():
        if gpus:
            yield f"{what} of {_which(run, gpus)}."


def _which(run: JobRun, gpus: Sequence[GpuFigures]) -> str:
    if len(gpus) <= MAX_NAMED:
        return " and ".join(gpu.gpu for gpu in gpus)
    nodes = sorted({run.node_of(gpu.gpu) for gpu in gpus})
    if len(run.facts.nodes) > 1 and len(nodes) <= MAX_NAMED:
        return f"{len(gpus)} GPUs on {' and '.join(nodes)}"
    return f"{len(gpus)} GPUs"


def _outliers(run: JobRun, causes: Sequence[Cause]) -> Iterator[Outlier]:
    """Where a cause was found, if that is one GPU or one node among several."""
    for cause in causes:
        if outlier := _alone(run, cause.gpus, cause.nics, cause.kind, cause.summary):
            yield outlier
    loads = {
        gpu.gpu: gpu.load_ratio
        for gpu in run.lasting_gpus
        if gpu.load_ratio is not None and not gpu.is_shared and not is_unused(run, gpu)
    }
    if run.noun != ARRAY and run.seconds >= SHORT_SECONDS and len(loads) > 2:
        usual = median(loads.values())
        apart = [gpu for gpu, load in loads.items() if abs(load - usual) >= LOAD_GAP]
        if 0 < len(apart) < MOSTLY * len(loads):
            words = f"Its load was {loads[apart[0]]:.0%}, and the others' {usual:.0%}."
            if outlier := _alone(run, apart, (), "load", words):
                yield outlier


def _alone(
    run: JobRun, gpus: Sequence[str], nics: Sequence[str], why: str, summary: str
) -> Outlier | None:
    nodes = {run.node_of(place) for place in (*gpus, *nics)}
    if len(gpus) == 1 < len(run.gpus):
        return Outlier(node=nodes.pop(), gpu=gpus[0], why=why, summary=summary)
    if len(nodes) == 1 < len(run.facts.nodes):
        return Outlier(node=nodes.pop(), why=why, summary=summary)
    return None
