"""How long each job has run whose epilog has not come."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from msgspec.structs import replace

from rocm_exporter.slurm.job_cgroups import cgroup_of, is_live, job_cgroups, may_pause
from rocm_exporter.tenants.jobs import Job

GRACE_SECONDS = 60  # for the epilog, which runs after the cgroup has gone


class _Absence(Enum):
    """What it means that a job has no cgroup."""

    PAUSE = auto()  # it runs no step just now, or we cannot see Slurm's cgroups
    END = auto()
    UNKNOWN = auto()  # it may have ended long ago, so it is billed only on evidence


@dataclass
class _JobState:
    held_until_at: float
    absence: _Absence
    has_had_step: bool = False
    cgroup: str | None = None
    missing_since: float | None = None
    has_ended: bool = False


class JobWatcher:
    """Where it ends a job too early, the epilog still records the rest."""

    def __init__(self, sysfs: str) -> None:
        self._sysfs = sysfs
        self._states: dict[str, _JobState] = {}
        self._has_looked = False

    def follow(self, running: Sequence[Job], recorded: Sequence[Job], now: float) -> list[Job]:
        """Each of `running` as it stands. `recorded` has all the jobs of this boot."""
        known = {job.key: self._states[job.key] for job in running if job.key in self._states}
        for state in known.values():
            if state.cgroup and not is_live(state.cgroup):
                state.cgroup = None
        are_all_placed = len(known) == len(running) and all(s.cgroup for s in known.values())
        cgroups = None if are_all_placed else job_cgroups(self._sysfs)
        is_before_our_time = not self._has_looked and cgroups is not None
        absence = _Absence.UNKNOWN if is_before_our_time else _Absence.PAUSE
        self._states = {
            job.key: known.get(job.key) or _JobState(job.held_until_at, absence) for job in running
        }
        self._has_looked = True
        jobs = []
        for job in running:
            state = self._states[job.key]
            if not state.has_ended:
                state.cgroup = state.cgroup or cgroup_of(job, cgroups or {})
                _advance(state, job, recorded, now)
            jobs.append(
                replace(
                    job,
                    held_until_at=state.held_until_at,
                    has_ended=state.has_ended,
                    is_in_doubt=state.absence is _Absence.UNKNOWN and not state.cgroup,
                )
            )
        return jobs


def _advance(state: _JobState, job: Job, recorded: Sequence[Job], now: float) -> None:
    if _is_succeeded(job, recorded, has_cgroup=bool(state.cgroup)):
        state.has_ended = True
    elif state.cgroup:
        state.absence, state.missing_since = _absence_after(state, state.cgroup), None
        state.held_until_at = max(state.held_until_at, now)
    elif state.absence is _Absence.PAUSE and (job.limit_at is None or now <= job.limit_at):
        state.held_until_at = max(state.held_until_at, now)
    elif state.absence is _Absence.UNKNOWN and now <= (job.limit_at or 0):
        pass  # its next step or its epilog will say how long it has held its GPUs
    elif state.missing_since is None:
        state.missing_since = now
    else:
        state.has_ended = now - state.missing_since >= GRACE_SECONDS


def _absence_after(state: _JobState, cgroup: str) -> _Absence:
    if state.absence is _Absence.END:
        return _Absence.END
    match may_pause(cgroup):
        case None:  # its first step is being set up, or its last cleared away
            return state.absence if state.has_had_step else _Absence.UNKNOWN
        case can_outlast:
            state.has_had_step = True
            return _Absence.PAUSE if can_outlast else _Absence.END


def _is_succeeded(job: Job, recorded: Sequence[Job], has_cgroup: bool) -> bool:
    """By its own next run, which takes its cgroup's name, or by another job on its GPU."""
    return any(
        other.id == job.id or (not has_cgroup and _displaces(other, job))
        for other in recorded
        if other.start_at > job.start_at
    )


def _displaces(later: Job, job: Job) -> bool:
    """Slurm names a GPU in the same way to each job that has shards of it."""
    is_too_large = round((later.shard_fraction or 0) + (job.shard_fraction or 0), 9) > 1
    has_same_gpu = any(device in job.places for device in later.places)
    return has_same_gpu and (not job.may_share or (is_too_large and later.places == job.places))
