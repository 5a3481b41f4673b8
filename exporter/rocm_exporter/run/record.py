"""All that is kept of a run. Its size does not grow with time, and it reads no clock."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from rocm_exporter._helpers.text import one_line
from rocm_exporter.hardware.command_scan import COMMAND_PROCESSES
from rocm_exporter.hardware.hidden_clients import HIDDEN_CLIENT
from rocm_exporter.model import Snapshot
from rocm_exporter.reports.faults_met import faults_met, may_be_shown
from rocm_exporter.reports.query import JobFacts, UsageRow
from rocm_exporter.reports.sums import JOULES_PER_KWH
from rocm_exporter.run.curves import RunCurves
from rocm_exporter.run.faults import FaultLog
from rocm_exporter.tenants.cgroups import COMMAND
from rocm_exporter.usage.claimants import LEAST_USER_BYTES
from rocm_exporter.usage.hours import HOUR, HourlyUsage, HourRow
from rocm_exporter.views.figures import duration

_NEEDED_FEATURES = ("worker", "processes", COMMAND_PROCESSES)
MAX_PROBLEMS = 8


class CommandRecord:
    """Times are on the monotonic clock, but for `start`."""

    def __init__(self, started_at: float, start: float, interval: float) -> None:
        self.snapshot = Snapshot(interval_seconds=interval)  # the latest
        self.curves = RunCurves(interval)
        self._started_at, self._start = started_at, start
        self._sampled_at = self.read_until = started_at  # the second is of the command's GPUs
        self.missed_start_seconds = 0.0  # if it was on a GPU before that was first read
        self._read_gpus: set[str] = set()
        self._faults = FaultLog(start)
        self._use: dict[str, HourRow] = {}  # by GPU; `first` and `last` are Unix times
        self._problems: dict[str, float] = defaultdict(float)  # for how long each has lasted

    def add(self, snapshot: Snapshot, hours: HourlyUsage, now: float) -> None:
        for (hour, identity, gpu), row in hours.rows.items():
            if identity == COMMAND:
                dated = row._replace(first=hour * HOUR + row.first, last=hour * HOUR + row.last)
                self._use[gpu] = self._use[gpu].plus(dated) if gpu in self._use else dated
        self.curves.add(snapshot, now - self._started_at)
        self._faults.add(snapshot)
        if _commands_gpus(snapshot) - self._read_gpus:
            self.missed_start_seconds = now - self._started_at
        self._read_gpus |= {gpu.address for gpu in snapshot.gpus if gpu.readings}
        self._note(self._problems_in(snapshot), now)
        ages = [gpu.age_seconds or 0.0 for gpu in snapshot.gpus if gpu.address in self._use]
        self.snapshot, self.read_until = snapshot, now - max(ages, default=0.0)

    def add_failure(self, error: Exception, now: float) -> None:
        self._note([f"sampling failed: {one_line(repr(error))}"], now)

    def rows(self) -> list[UsageRow]:
        """ROCm opens every GPU that it can see, and a command has not asked for those."""
        models = {gpu.address: gpu.info.model or "" for gpu in self.snapshot.gpus}
        return [
            _usage_row(gpu, models.get(gpu, ""), row)
            for gpu, row in sorted(self._use.items())
            if row.use.busy > 0 or row.peak_bytes >= LEAST_USER_BYTES
        ]

    def facts(self, ended_at: float) -> JobFacts:
        def had_gpu(gpu: str, start: float, end: float) -> bool:
            slack = self.snapshot.interval_seconds
            return start <= self._use[gpu].last + slack and end >= self._use[gpu].first - slack

        end, nodes = self._start + ended_at - self._started_at, (self.snapshot.hostname,)
        job = JobFacts(start=self._start, end=end, nodes=nodes)
        entries = [entry for entry in self._faults.entries if may_be_shown(entry, {COMMAND})]
        faults = faults_met(job, [row.key for row in self.rows()], entries, had_gpu)
        return replace(job, faults=faults)

    def missing(self) -> list[str]:
        """In words, where use may have gone unseen."""
        return [f"for {duration(max(s, 1))}, {words}" for words, s in self._problems.items()]

    def _note(self, problems: Iterable[str], now: float) -> None:
        for problem in problems:
            if problem in self._problems or len(self._problems) < MAX_PROBLEMS:
                self._problems[problem] += now - self._sampled_at
        self._sampled_at = now

    def _problems_in(self, snapshot: Snapshot) -> Iterator[str]:
        features = snapshot.exporter.features
        for name in _NEEDED_FEATURES:
            if name in features and not features[name].up:
                yield features[name].detail
        if not snapshot.node_read and not snapshot.gpus:
            yield "the GPUs could not be listed"
        for gpu in snapshot.gpus:
            if not gpu.up and gpu.address not in self._use:  # or else its row tells
                yield f"{gpu.address} could not be read, and the command may have used it"
        hidden = {each.gpu for each in snapshot.processes if each.pid == HIDDEN_CLIENT.pid}
        for address in sorted(_commands_gpus(snapshot) & hidden):
            yield f"{address} had a user that is hidden from here, so its use is left out"


def _commands_gpus(snapshot: Snapshot) -> set[str]:
    return {each.gpu for each in snapshot.processes if each.container_id == COMMAND}


def _usage_row(gpu: str, model: str, row: HourRow) -> UsageRow:
    use = row.use
    return UsageRow(
        key=gpu,
        model=model,
        conditions=row.conditions,
        held_gpu_hours=max(0.0, use.held) / HOUR,
        watched_gpu_hours=max(0.0, use.watched) / HOUR,
        idle_gpu_hours=max(0.0, use.watched - use.busy) / HOUR,
        busy_gpu_hours=use.busy / HOUR,
        energy_kwh=use.joules / JOULES_PER_KWH,
        peak_memory_bytes=row.peak_bytes,
        estimated_busy_gpu_hours=use.estimated_busy / HOUR,
        estimated_energy_kwh=use.estimated_joules / JOULES_PER_KWH,
        unavailable_gpu_hours=max(0.0, use.unavailable) / HOUR,
    )
