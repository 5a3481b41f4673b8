"""Finds the cgroups in which Slurm runs its jobs."""

import glob
import os

from rocm_exporter.hardware.files import list_names, read_text
from rocm_exporter.tenants.jobs import Job

# Below fs/cgroup. With several slurmds on a host, the names include the node's.
_V2_PARENTS = "*.slice/*slurmstepd.scope"
_V1_ROOTS = [f"{controller}/slurm*" for controller in ("freezer", "devices", "cpuset", "memory")]
_LASTING_STEPS = ("step_batch", "step_interactive", "step_extern")


def job_cgroups(sysfs: str) -> dict[str, str] | None:
    """The path of each live one, by its name. None if Slurm has no cgroups that we can see."""
    root = glob.escape(f"{sysfs}/fs/cgroup")
    v2 = glob.glob(f"{root}/{_V2_PARENTS}")
    v1 = [path for pattern in _V1_ROOTS for path in glob.glob(f"{root}/{pattern}")]
    if not v2 and not v1:
        return None
    users = [f"{path}/{name}" for path in v1 for name in list_names(path) if name[:4] == "uid_"]
    return {
        name: f"{parent}/{name}"
        for parent in v2 + users
        for name in list_names(parent)
        if name.startswith(("job_", "s")) and is_live(f"{parent}/{name}")
    }


def cgroup_of(job: Job, cgroups: dict[str, str]) -> str | None:
    return cgroups.get(f"job_{job.id}") or cgroups.get(job.sluid)


def may_pause(cgroup: str) -> bool | None:
    """Whether the job can outlast its cgroup, which goes with its last step. None if it has none.

    Only a batch script, the shell of `salloc` and the step of PrologFlags=Contain last to its end.
    """
    steps = {name for name in list_names(cgroup) if name.startswith("step_")}
    return steps.isdisjoint(_LASTING_STEPS) if steps else None


def is_live(cgroup: str) -> bool:
    """A slurmstepd that is killed leaves its cgroup behind, empty. Only v2 says so in one file."""
    events = read_text(f"{cgroup}/cgroup.events")
    return os.path.isdir(cgroup) if events is None else "populated 0" not in events
