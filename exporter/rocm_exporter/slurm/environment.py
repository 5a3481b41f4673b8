"""What slurmd tells a prolog or an epilog: see `_build_env` in Slurm's prep_script_slurmd.c."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

MAX_NAME_LENGTH = 256
# A TaskProlog or an SrunProlog gets the job's own environment, in which a user can set anything.
TRUSTED_CONTEXTS = ("prolog_slurmd", "epilog_slurmd")
VENDORS = {
    "amd": "ROCR_VISIBLE_DEVICES",
    "nvidia": "CUDA_VISIBLE_DEVICES",
    "opencl": "GPU_DEVICE_ORDINAL",
}


class JobEnvironment(NamedTuple):
    id: str
    cluster: str
    sluid: str  # from Slurm 25.11
    user: str
    account: str  # from Slurm 22.05
    partition: str
    array_job_id: str  # slurmd gives neither of these, but the operator's script may
    array_task_id: str
    gpus: tuple[int, ...]
    shards: int | None  # slurmd gives this only to steps, but the operator's script may give it
    vendors: frozenset[str]  # whose variable names its GPUs
    restarts: int | None
    start: int | None  # Unix time, from Slurm 23.02
    end: int | None  # while the job runs, its time limit

    @property
    def run(self) -> str:
        """Differs between the runs of a requeued job."""
        return f"{self.start or ''}/{self.restarts or 0}/{self.sluid}"


def parse_environment(environment: Mapping[str, str]) -> JobEnvironment:
    """Raises ValueError if it is not slurmd's."""

    def text(name: str) -> str:
        given = os.fsencode(environment.get(name, ""))
        return given.decode(errors="backslashreplace")[:MAX_NAME_LENGTH]

    def number(name: str) -> int | None:
        return int(text(name)) if re.fullmatch(r"[0-9]{1,12}", text(name)) else None

    if (context := text("SLURM_SCRIPT_CONTEXT")) and context not in TRUSTED_CONTEXTS:
        raise ValueError(f"it runs as {context}; name it as Prolog or Epilog in slurm.conf")
    if (job_id := number("SLURM_JOB_ID")) is None:
        raise ValueError(
            f"SLURM_JOB_ID is {text('SLURM_JOB_ID')!r}, and slurmd sets it to a number"
        )
    gpus = environment.get("SLURM_JOB_GPUS", "")
    if not re.fullmatch(r"([0-9]{1,6}(,[0-9]{1,6})*)?", gpus):
        raise ValueError(f"SLURM_JOB_GPUS is {gpus!r}, and slurmd sets it to numbers, as 0,1")
    array, task = number("SLURM_ARRAY_JOB_ID"), number("SLURM_ARRAY_TASK_ID")
    is_task = array is not None and task is not None
    return JobEnvironment(
        id=str(job_id),
        cluster=text("SLURM_CLUSTER_NAME"),
        sluid=text("SLURM_JOB_SLUID"),
        user=text("SLURM_JOB_USER") or text("SLURM_JOB_UID"),
        account=text("SLURM_JOB_ACCOUNT"),
        partition=text("SLURM_JOB_PARTITION"),
        array_job_id=str(array) if is_task else "",
        array_task_id=str(task) if is_task else "",
        gpus=tuple(int(gpu) for gpu in gpus.split(",") if gpu),
        shards=number("SLURM_SHARDS_ON_NODE"),
        vendors=frozenset(vendor for vendor, name in VENDORS.items() if text(name)),
        restarts=number("SLURM_JOB_RESTART_COUNT"),
        start=number("SLURM_JOB_START_TIME"),
        end=number("SLURM_JOB_END_TIME"),
    )
