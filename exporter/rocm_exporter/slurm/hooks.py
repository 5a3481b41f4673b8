"""The prolog and the epilog: from slurmd's environment to a record in the state folder."""

from collections.abc import Mapping
from pathlib import Path

from rocm_exporter.slurm import job_files
from rocm_exporter.slurm.environment import told_by
from rocm_exporter.slurm.places import Say, places_of
from rocm_exporter.slurm.records import Moment, at_epilog, at_prolog, latest

HOOKS = {"prolog": at_prolog, "epilog": at_epilog}


def record(
    hook: str, environment: Mapping[str, str], state_folder: Path, sysfs: str, now: Moment, say: Say
) -> None:
    """It may block, or raise OSError or ValueError."""
    told = told_by(environment)
    places = places_of(told.gpus, environment, sysfs, say) if told.gpus else ()
    if not places and not (state_folder / job_files.WAITING).exists():
        return
    with job_files.locked(state_folder) as files:
        last = latest(files.records_of(told.id), now.boot)
        if job := HOOKS[hook](told, places, last, now):
            files.add(job)
            if dropped := files.drop_oldest():
                say(f"{dropped} old records were dropped, since no exporter has collected them")
