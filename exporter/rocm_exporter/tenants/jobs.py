"""A Slurm job's hold on this node's GPUs, as `slurm prolog` and `slurm epilog` record it."""

from rocm_exporter.model import Frozen
from rocm_exporter.tenants.devices import Device


class Job(Frozen, frozen=True, kw_only=True):
    """Users' state folders hold these, so a field keeps its meaning, and a new one has a default.

    Times ending in `_at` are on the monotonic clock of the job's boot.
    """

    key: str  # unique for good: a requeued job has another
    id: str  # its number
    cluster: str = ""  # Slurm's name for it
    sluid: str = ""
    user: str = ""
    account: str = ""
    partition: str = ""
    array_job_id: str = ""
    array_task_id: str = ""
    places: tuple[Device, ...] = ()
    # The part of its GPU that each of `places` was at the prolog. Empty if that is not known.
    gpu_fractions: tuple[float, ...] = ()
    shard_fraction: float | None = None  # the part of its device, where Slurm tells the hook
    may_share: bool = False  # the node has shards, so a later job on its GPU need not end it
    boot: str
    start: float  # Unix time
    start_at: float
    held_until_at: float  # its end, or else the last time that it is known to have run
    has_ended: bool = False  # a job of an earlier boot may lack its end
    has_epilog: bool = False  # so its end is exact, and may be before what was last seen
    is_in_doubt: bool = False  # an exporter finds no cgroup of it, so it may have ended
    limit_at: float | None = None  # its time limit, as it stood at the start
    run: str = ""  # what Slurm says of it that a requeue changes

    @property
    def container_id(self) -> str:
        return f"job_{self.id}"

    @property
    def slurm_start(self) -> float:
        """What tells this run from others of its number: the same in each of its records.

        `start` is later in the record of a job's rest, or where our clock and Slurm's differ.
        """
        by_slurm = self.run.partition("/")[0]
        return float(by_slurm) if by_slurm.isdecimal() else self.start

    @property
    def held_seconds(self) -> float:
        return max(0.0, self.held_until_at - self.start_at)
