"""A question about use, and one node's answer: the JSON of /api/v1/usage. Times are Unix time."""

from typing import Annotated, Literal, get_args

import msgspec

from rocm_exporter.tenants.selection import Selection

SCHEMA_VERSION = 1
GroupKey = Literal[
    "container", "pod", "namespace", "job", "user", "account", "project", "gpu", "node"
]
KEYS: tuple[GroupKey, ...] = get_args(GroupKey)
UNATTRIBUTED, NONE = "(unattributed)", "(none)"  # the second is for tenants that lack the key
LAST_TIME = 253_402_300_799  # of the year 9999

_Time = Annotated[float, msgspec.Meta(ge=0, le=LAST_TIME)]


class UsageQuery(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    since: _Time = 0
    until: _Time = LAST_TIME
    by: GroupKey = "container"
    job: str = ""  # its number, an array's, or ARRAY_TASK
    namespace: str = ""  # these three pick one tenant, as for a sidecar
    pod: str = ""
    container: str = ""
    after: str | None = None  # the last page's `next`

    @property
    def selection(self) -> Selection:
        return Selection(self.namespace, self.pod, self.container)

    @property
    def is_whole_node(self) -> bool:
        return not self.job and not any(self.selection)


class UsageRow(msgspec.Struct, kw_only=True, gc=False):
    """A partition counts as its part of a GPU."""

    key: str
    held_gpu_hours: float = 0.0
    watched_gpu_hours: float = 0.0  # of those held, the ones in which use could be seen
    idle_gpu_hours: float = 0.0  # of those watched
    busy_gpu_hours: float = 0.0
    energy_kwh: float = 0.0
    peak_memory_bytes: int = 0  # the most on any one GPU or partition
    estimated_busy_gpu_hours: float = 0.0  # these two are parts of the above
    estimated_energy_kwh: float = 0.0

    def add(self, other: "UsageRow") -> None:
        peak = max(self.peak_memory_bytes, other.peak_memory_bytes)
        for name in self.__struct_fields__[1:]:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.peak_memory_bytes = peak


class JobFault(msgspec.Struct, frozen=True, kw_only=True):
    """A finding or an event on one of a job's GPUs, while it ran."""

    gpu: str
    name: str
    state: str | None = None  # None for an event
    start: float


class JobFacts(msgspec.Struct, kw_only=True):
    user: str = ""
    account: str = ""
    partition: str = ""
    start: float
    end: float  # so far, if it still runs
    faults: list[JobFault] = []


class NodeUsage(msgspec.Struct, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    node: str = ""
    store_id: str = ""  # with the node's name, it tells one node under two addresses
    simulated: bool = False
    is_whole_node: bool = True  # False for one job's or one tenant's part
    rows: list[UsageRow] = []  # in the order of their keys
    next: str | None = None  # set if there is another page
    # The rest is of the whole period, and on the first page only.
    unattributed: UsageRow | None = None  # it is in the rows too
    unknown_gpu_hours: float | None = None  # in which nothing was recorded
    cut_gpu_hours: float = 0.0  # held in an hour that the period cuts, and so prorated
    job: JobFacts | None = None
    missing: list[str] = []  # in words, what the period lacks; empty if the answer is complete
