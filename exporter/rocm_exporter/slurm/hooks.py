"""The prolog and the epilog: from slurmd's environment to a record in the state folder."""

from collections.abc import Mapping
from pathlib import Path

from rocm_exporter.slurm import job_files, notes
from rocm_exporter.slurm.conf import Warn, read_node_conf
from rocm_exporter.slurm.environment import parse_environment
from rocm_exporter.slurm.places import JobDevices, devices_of, gpus_at_slurmds_start
from rocm_exporter.slurm.records import HookTime, after_reboot, at_epilog, at_prolog, latest


def record(
    hook: str,
    environment: Mapping[str, str],
    state_folder: Path,
    sysfs: str,
    now: HookTime,
    warn: Warn,
    procfs: str = "/proc",
) -> None:
    """It may block, or raise OSError or ValueError."""
    job_env = parse_environment(environment)
    devices, present, is_prompt = JobDevices(), {}, True
    if job_env.gpus:
        conf = read_node_conf(environment, warn)
        present, seen = notes.present_gpus(sysfs, now.at), notes.seen_gpus(state_folder, now.boot)
        is_prompt = conf.runs_prolog_at_start
        try:
            gpus = gpus_at_slurmds_start(present, seen, conf, procfs)
            devices = devices_of(job_env, gpus, conf, sysfs, warn)
        except ValueError as error:  # an epilog can still end what its prolog recorded
            warn(f"the job's GPUs are not known: {error}")
    if not devices.places and not (state_folder / job_files.WAITING).exists():
        return
    with job_files.locked(state_folder) as files:
        last = latest(files.records_of(job_env.id), now.boot)
        if hook == "prolog":
            job = at_prolog(job_env, devices, last, now, is_prompt=is_prompt)
        elif last and last.job.boot != now.boot and last.job.slurm_start == job_env.start:
            job = after_reboot(job_env, last, now, notes.watched_until(state_folder))
        else:
            job = at_epilog(job_env, devices, last, now)
        if job:
            files.add(job)
            if dropped := files.drop_oldest():
                warn(f"{dropped} old records were dropped, since no exporter has collected them")
    if present and hook == "prolog":
        notes.note_gpus(state_folder, now.boot, present)
