"""Recording rules for each tenant's use by the minute.

Every sample is about the minute that ended a minute ago, so no scrape of it is still under way.
Sums and joins name the labels to leave out, so that a target's own, such as `cluster`, are kept.

A rule costs about the same for each metric that it names, whether or not the result is used. So
name each as seldom as you can. A recorded series that is nearly always empty costs little.
"""

from typing import NamedTuple

from dashboards.source.promql import HOLDER, NODE, OF_NODE, other_labels

_GAP_SECONDS = 3600  # the longest gap in a counter that is bridged
_GAP = f"{_GAP_SECONDS}s"
_MINUTE = "[1m] offset 1m"
# Longer than Prometheus's look-back. Its restart marks no series stale, so a sum would take a
# recorded series' last sample again unless it is followed by zeros.
_LATELY = "[10m] offset 1m"
_NEW_NODE_SECONDS = 300  # for Prometheus to discover a node

HOLDERS = "holder:amdgpu_held:info"
_PARTITIONS = "gpu:amdgpu_partitions:count"
_NEW_NODES = "instance:amdgpu_new_node:info"
_NEW_USERS = "holder:amdgpu_new_user:info"
_HELD = "holder:amdgpu_held_seconds:increase1m"
_BUSY = "holder:amdgpu_busy_seconds:increase1m"
_IDLE_UNITS = "gpu:amdgpu_idle_seconds:increase1m"
_IN_JOBS = "container:amdgpu_in_slurm_job:info"
_JOBS = "container:amdgpu_slurm_job:info"

_MEMORY = "amdgpu_container_memory_used_bytes"
_PROCESSES = 'amdgpu_exporter_feature_up{feature="processes"}'

BY_UNIT = f"ignoring ({HOLDER})"
_BY_GPU = f"ignoring ({HOLDER}, partition)"
_BY_NODE = f"ignoring ({HOLDER}, partition, gpu, feature)"

_SLURM_LEVELS = {
    "slurm_job": "slurm_job_id",
    "slurm_user": "slurm_user",
    "slurm_account": "slurm_account",
}
_SLURM = ", ".join(_SLURM_LEVELS.values())


class _Counter(NamedTuple):
    """A counter that each tenant has for each of its GPUs or partitions."""

    name: str
    most_a_second: int

    @property
    def metric(self) -> str:
        return f"amdgpu_container_{self.name}_total"

    @property
    def first(self) -> str:
        """Its first value in the minute, if it had none in the minute before."""
        return f"holder:amdgpu_{self.name}:first"

    @property
    def before_gap(self) -> str:
        """The last value that such a series had earlier, if any."""
        return f"holder:amdgpu_{self.name}:before_gap"

    def rules(self) -> dict[str, str]:
        return {
            self.first: f"""min_over_time({self.metric}{_MINUTE})
                unless max_over_time({self.metric}[1m] offset 2m)""",
            self.before_gap: f"last_over_time({self.metric}[{_GAP}] offset 2m) and {self.first}",
        }

    def rise(self, new: str) -> str:
        """Its rise in the minute. increase() would guess, and miss its first value.

        It compares each minute's highest value. So the minute in which a counter starts again has
        what it had reached, and the next has what came after. A series with no earlier value
        counts from 0 if it is in `new` or on a new node, and else from its first value.
        """
        highest = f"max_over_time({self.metric}{_MINUTE})"
        before = f"max_over_time({self.metric}[1m] offset 2m)"
        start = f"""{before} or ({self.before_gap} <= {self.first} or 0 * {self.before_gap}
            or {self.first} unless ({new}) unless {_BY_NODE} {_NEW_NODES} or 0 * {self.first})"""
        zero = f"0 * last_over_time({self.metric}{_LATELY})"
        return f"{highest} - ({start}) >= 0 or {highest} < {before} or {zero}"


_HELD_COUNTER = _Counter("held_seconds", 1)
_BUSY_COUNTER = _Counter("busy_seconds", 1)
_ENERGY_COUNTER = _Counter("energy_joules", 5000)  # more watts than any GPU draws
_COUNTERS = (_HELD_COUNTER, _BUSY_COUNTER, _ENERGY_COUNTER)


def _new_nodes() -> str:
    """The exporter has just started, and no tenant begins with more than it could have used since.

    An exporter that carries its counters over a restart is young too, but its node is not new.
    """
    samples = f"last_over_time(amdgpu_exporter_samples_total{_MINUTE})"
    interval = f"last_over_time(amdgpu_exporter_sample_interval_seconds{_MINUTE})"
    age = f"({samples} + 2) * {interval}"  # by no wall clock, which a new node may yet correct
    older = (
        f"max without ({HOLDER}, partition, gpu) ({each.first}) / {each.most_a_second} > {age}"
        for each in _COUNTERS
    )
    # A push under OpenTelemetry's names has the same age, but no `up`.
    return f"""group without () ({age} <= {_NEW_NODE_SECONDS} and last_over_time(up{_MINUTE})
        unless ({" or ".join(older)}))"""


def _new_users() -> str:
    """Those with no memory on their GPU before, though it and its processes were in sight.

    The exporter withholds a counter that it cannot work out, so a missing one proves nothing.
    """
    earlier = "[57m] offset 3m"  # a restarted exporter's counters take a few samples to return
    return f"""group without () (({_BUSY_COUNTER.first} or {_ENERGY_COUNTER.first})
        unless {_MEMORY} offset 3m unless {_MEMORY} offset {_GAP}
        and {_BY_GPU} max_over_time(amdgpu_up{earlier}) == 1
        unless {_BY_NODE} max_over_time({_PROCESSES}{earlier}) == 0)"""


_NEW_HOLDS = f"""{_HELD_COUNTER.first} <= {_GAP_SECONDS}
    and {_BY_GPU} max_over_time(amdgpu_up[{_GAP}] offset 2m) == 1"""


def _idle_units() -> str:
    """The time for which each held GPU or partition was measured to be idle."""
    at_start, at_end = "[2m] offset 2m", "[2m] offset 1m"  # each reaches past a failed scrape
    new = f"0 * group without ({HOLDER}) ({_HELD_COUNTER.first} and {_BY_NODE} {_NEW_NODES})"
    rises = (
        f"last_over_time({counter}{at_end}) - (last_over_time({counter}{at_start}) or {new}) >= 0"
        for counter in ("amdgpu_partition_busy_seconds_total", "amdgpu_busy_seconds_total")
    )
    busy = f"({' or '.join(rises)} or 0 * (amdgpu_asleep offset 1m == 1))"
    # The exporter's samples may put a little more than a minute between two scrapes.
    elapsed = f"clamp_min(sum without ({HOLDER}) ({_HELD}), 60)"
    return f"""clamp_min({elapsed} - {busy}, 0)
        and {_BY_GPU} min_over_time(amdgpu_up[3m] offset 1m) == 1
        unless {_BY_NODE} min_over_time({_PROCESSES}{at_end}) == 0"""


def _idle_seconds() -> str:
    """Held time less the holder's own busy time, and at most the time that the GPU was idle."""
    unused = f"clamp_min({_HELD} - {_BUSY} or {_HELD}, 0)"
    with_holders = f"{BY_UNIT} group_right ()"
    return f"{_IDLE_UNITS} - {with_holders} clamp_min({_IDLE_UNITS} - {with_holders} {unused}, 0)"


def _energy_joules() -> str:
    """The tenant's own, and the idle power of what it alone held through an idle minute."""
    alone = f"""({_HELD} and {BY_UNIT} {_IDLE_UNITS} > 59
        unless {BY_UNIT} count without ({HOLDER}) ({_HELD} > 0) > 1)"""
    # An MI250's first die reports the power of both.
    watts = f"""(irate(amdgpu_unattributed_energy_joules_total[3m] offset 1m)
        / last_over_time({_PARTITIONS}[10m])
        unless ignoring ({other_labels("info", "gpu")}) amdgpu_info{{model=~".*MI250.*"}})"""
    idle = f'label_replace({alone} * {_BY_GPU} group_left () {watts}, "is_idle_power", "1", "", "")'
    own = _ENERGY_COUNTER.rise(_NEW_USERS)
    return f"sum without (gpu, partition, is_idle_power) ({own} or {idle})"


def _gpu_hours(seconds: str) -> str:
    """Count a partition as its part of the board."""
    boards = f"({seconds}) / {_BY_GPU} group_left () last_over_time({_PARTITIONS}[10m])"
    return f"sum without (gpu, partition) ({boards}) / 3600"


_JOB_INFO = 'amdgpu_container_info{slurm_job_id!=""}'
_CONTAINER = f"{NODE}, container_id"


def _in_jobs() -> str:
    """Each container that is a Slurm job, with the labels that its use has."""
    used = (f"container:amdgpu_{n}:increase1m" for n in _USE if n != "idle_gpu_hours")
    return f"""group without () (({" or ".join(used)})
        and on ({_CONTAINER}) last_over_time({_JOB_INFO}{_LATELY}))"""


def _jobs() -> str:
    """Each of those, with one set of Slurm's labels: the latest."""
    ranked = f"""max without ({other_labels("container_info", f"{HOLDER}, {_SLURM}")}) (
        2 * {_JOB_INFO} offset 1m or last_over_time({_JOB_INFO}{_LATELY}))"""
    # The second join is for an info series with labels that only its operator knows.
    return f"""group without () (
        {_IN_JOBS} * ignoring ({_SLURM}) group_left ({_SLURM}) topk without ({_SLURM}) (1, {ranked})
        or ignoring ({_SLURM})
        {_IN_JOBS} * on ({_CONTAINER}) group_left ({_SLURM})
            topk by ({_CONTAINER}) (1, {ranked}))"""


_USE = {
    "held_gpu_hours": _gpu_hours(_HELD),
    "idle_gpu_hours": _gpu_hours(_idle_seconds()),
    "busy_gpu_hours": _gpu_hours(_BUSY),
    "energy_joules": _energy_joules(),
}


def rules() -> dict[str, str]:
    """In the order in which they need each other."""
    found = {
        _PARTITIONS: f"""count without ({other_labels("partition_info", "gpu")})
            (amdgpu_partition_info) or group without () (amdgpu_up)""",
        HOLDERS: f"group without () (rate({_HELD_COUNTER.metric}[3m]) > 0)",
        **{name: text for each in _COUNTERS for name, text in each.rules().items()},
        _NEW_NODES: _new_nodes(),
        _NEW_USERS: _new_users(),
        _HELD: _HELD_COUNTER.rise(_NEW_HOLDS),
        _BUSY: _BUSY_COUNTER.rise(_NEW_USERS),
        _IDLE_UNITS: _idle_units(),
        **{f"container:amdgpu_{name}:increase1m": text for name, text in _USE.items()},
        _IN_JOBS: _in_jobs(),
        _JOBS: _jobs(),
    }
    for name in _USE:
        use = f"amdgpu_{name}:increase1m"
        found[f"namespace:{use}"] = (
            f"sum without ({OF_NODE}, pod, container, container_id) (container:{use})"
        )
        for level, label in _SLURM_LEVELS.items():
            # After Prometheus's restart, a job's earlier labels may linger beside its new ones.
            jobs = f'topk without ({_SLURM}) (1, {_JOBS}{{{label}!=""}})'
            found[f"{level}:{use}"] = f"""sum without ({OF_NODE}, {HOLDER}) (
                container:{use} * ignoring ({_SLURM}) group_left ({label}) {jobs})"""
    return found
