"""How long each job has run whose epilog has not come."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from rocm_exporter.slurm.job_cgroups import cgroup_of, is_live, job_cgroups
from rocm_exporter.tenants.jobs import Job

GRACE_SECONDS = 60  # for the epilog, which runs after the cgroup has gone


@dataclass
class _JobState:
    held_until_at: float
    needs_cgroup: bool  # otherwise it may be an allocation that has run nothing yet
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
        # A job from before our time may have ended long ago, so it counts only on evidence.
        needs_cgroup = not self._has_looked and cgroups is not None
        self._states = {
            job.key: known.get(job.key) or _JobState(job.held_until_at, needs_cgroup)
            for job in running
        }
        self._has_looked = True
        jobs = []
        for job in running:
            state = self._states[job.key]
            if not state.has_ended:
                state.cgroup = state.cgroup or cgroup_of(job, cgroups or {})
                _advance(state, job, recorded, now)
            jobs.append(replace(job, held_until_at=state.held_until_at, has_ended=state.has_ended))
        return jobs


def _advance(state: _JobState, job: Job, recorded: Sequence[Job], now: float) -> None:
    if _is_succeeded(job, recorded, has_cgroup=bool(state.cgroup)):
        state.has_ended = True
    elif state.cgroup:
        state.needs_cgroup, state.missing_since = True, None
        state.held_until_at = max(state.held_until_at, now)
    elif not state.needs_cgroup and (job.limit_at is None or now <= job.limit_at):
        state.held_until_at = max(state.held_until_at, now)
    elif state.missing_since is None:
        state.missing_since = now
    else:
        state.has_ended = now - state.missing_since >= GRACE_SECONDS


def _is_succeeded(job: Job, recorded: Sequence[Job], has_cgroup: bool) -> bool:
    """By its own next run, which takes its cgroup's name, or by another job on its GPU.

    Jobs that share a GPU as shards each have a cgroup.
    """
    return any(
        other.id == job.id or (not has_cgroup and any(p in job.places for p in other.places))
        for other in recorded
        if other.start_at > job.start_at
    )
