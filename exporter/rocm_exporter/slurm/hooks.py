"""The prolog and the epilog: from slurmd's environment to a record in the state folder."""

from collections.abc import Mapping
from pathlib import Path

from rocm_exporter.slurm import job_files
from rocm_exporter.slurm.environment import parse_environment
from rocm_exporter.slurm.places import Warn, places_of
from rocm_exporter.slurm.records import HookTime, at_epilog, at_prolog, latest

HOOKS = {"prolog": at_prolog, "epilog": at_epilog}


def record(
    hook: str,
    environment: Mapping[str, str],
    state_folder: Path,
    sysfs: str,
    now: HookTime,
    warn: Warn,
) -> None:
    """It may block, or raise OSError or ValueError."""
    job_env = parse_environment(environment)
    places = places_of(job_env.gpus, environment, sysfs, warn) if job_env.gpus else ()
    if not places and not (state_folder / job_files.WAITING).exists():
        return
    with job_files.locked(state_folder) as files:
        last = latest(files.records_of(job_env.id), now.boot)
        if job := HOOKS[hook](job_env, places, last, now):
            files.add(job)
            if dropped := files.drop_oldest():
                warn(f"{dropped} old records were dropped, since no exporter has collected them")
