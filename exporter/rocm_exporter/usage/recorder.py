"""Books each sample's held time, busy time and energy to tenants, and the rest to nobody."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from rocm_exporter.model import Container, Frozen
from rocm_exporter.usage.accounts import Spending
from rocm_exporter.usage.attribution import Attribution
from rocm_exporter.usage.hours import Hours, Use, part_of_board
from rocm_exporter.usage.loads import GpuLoad
from rocm_exporter.usage.spans import Span


class Watch(Frozen, frozen=True, array_like=True):
    """How far a GPU has been followed. Times are on the monotonic clock."""

    read_at: float
    since: float | None  # from when its users have been seen without a break
    partitions: int


class Recorder:
    """Owns how far each GPU has been recorded."""

    def __init__(self, longest_step: float) -> None:
        self.watches: dict[str, Watch] = {}  # by GPU
        self._longest_step = longest_step

    def record(
        self,
        gpus: Sequence[GpuLoad],
        attribution: Attribution,
        spent: Sequence[tuple[Container, Spending]],
        spans: Iterable[Span],
        to_wall: float,
    ) -> Hours:
        """`to_wall` is what turns a monotonic time into Unix time."""
        worked = {spending.place[0] for _, spending in spent if spending.busy_seconds}
        steps = {
            gpu.address: self._step(gpu, _is_gap_unbilled(gpu, attribution, worked))
            for gpu in gpus
            if gpu.read_at
        }
        hours, billed_busy = Hours(), defaultdict[str, float](float)
        boards = _units_by_board(gpus)
        for tenant, spending in spent:
            gpu = spending.place[0]
            start, end, _ = steps[gpu]
            busy, joules = spending.busy_seconds * self._part(spending), spending.joules
            is_share = spending.method not in ("exclusive", None)
            use = Use(
                busy=busy,
                joules=joules,
                estimated_busy=busy if is_share else 0.0,
                estimated_joules=joules if is_share or boards[gpu] > 1 else 0.0,
            )
            hours.add(tenant, gpu, start + to_wall, end + to_wall, use, spending.memory_bytes)
            billed_busy[gpu] += busy
        for load in gpus:
            start, end, is_measured = steps.get(load.address, (0, 0, False))
            use = Use(
                busy=(load.busy_seconds or 0.0) - billed_busy[load.address],
                joules=attribution.unattributed_joules.get(load.address, 0.0),
                recorded=end - start if is_measured else 0.0,
            )
            if any(use):
                hours.add(None, load.address, start + to_wall, end + to_wall, use)
        seen = {gpu.address for gpu in gpus if gpu.uses is not None and _is_measured(gpu)}
        for span in spans:
            held = span.seconds * self._part(span)
            watched = held * self._watched_part(span) if span.place[0] in seen else 0.0
            start, end = span.start + to_wall, span.end + to_wall
            hours.add(span.holder, span.place[0], start, end, Use(held=held, watched=watched))
        return hours

    def _step(self, gpu: GpuLoad, is_gap_unbilled: bool) -> tuple[float, float, bool]:
        """The time that the GPU's figures cover, and whether they measure all of it."""
        now, last = gpu.read_at or 0.0, self.watches.get(gpu.address)
        if last and now <= last.read_at:
            return now, now, False
        start = last.read_at if last else now
        is_measured = _is_measured(gpu) and now - start <= self._longest_step
        if gpu.unseen_since is not None:  # the hardware's counters have filled a gap
            start, is_measured = gpu.unseen_since, True
        is_unbroken = is_measured and not is_gap_unbilled
        since = last.since if last and last.since is not None and is_unbroken else now
        sees = gpu.uses is not None and _is_measured(gpu)
        partitions = sum(unit.partition is not None for unit in gpu.units)
        self.watches[gpu.address] = Watch(now, since if sees else None, partitions)
        return start, now, is_measured

    def _part(self, of: Span | Spending) -> float:
        watch = self.watches.get(of.place[0])
        return part_of_board(of.place, watch.partitions if watch else 0)

    def _watched_part(self, span: Span) -> float:
        since = self.watches[span.place[0]].since
        if since is None or span.end <= since:
            return 0.0
        return (span.end - max(span.start, since)) / (span.end - span.start)


def _is_gap_unbilled(gpu: GpuLoad, attribution: Attribution, worked: Collection[str]) -> bool:
    """Work in a gap with nobody at either end is of a job that came and went. It was not idle."""
    has_unseen_work = gpu.unseen_since is not None and bool(gpu.busy_seconds)
    return gpu.address in attribution.unbilled_gaps or (
        has_unseen_work and gpu.address not in worked
    )


def _is_measured(gpu: GpuLoad) -> bool:
    return gpu.busy_seconds is not None


def _units_by_board(gpus: Sequence[GpuLoad]) -> Mapping[str, int]:
    """By GPU, how many GPUs or partitions share its power reading."""
    counts = defaultdict[str, int](int)
    for gpu in gpus:
        counts[gpu.board] += len(gpu.units)
    return {gpu.address: counts[gpu.board] for gpu in gpus}
