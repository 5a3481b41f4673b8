"""A question about use, and one node's answer: the JSON of /api/v1/usage. Times are Unix time."""

from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from rocm_exporter.reports.days import Calendar
from rocm_exporter.reports.keys import sql_of
from rocm_exporter.tenants.selection import Selection
from rocm_exporter.usage.conditions import UNMEASURED, Conditions

SCHEMA_VERSION = 1
PAGE_STREAM = "application/x-ndjson"  # a fleet service's answer: all its pages, one to a line
LAST_TIME = 253_402_300_799  # of the year 9999

# An answer that passes these limits is refused as it is decoded.
_Time = Annotated[float, msgspec.Meta(ge=0, le=LAST_TIME)]
_PastTime = Annotated[float, msgspec.Meta(ge=0, le=1e11)]  # a date in any zone
_Amount = Annotated[float, msgspec.Meta(ge=-1e-6, le=1e12)]  # rounding may leave it just below 0
_Bytes = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]
_Text = Annotated[str, msgspec.Meta(max_length=1 << 16)]


class UsageQuery(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Raises ValueError."""

    since: _Time = 0
    until: _Time = LAST_TIME
    by: str = "container"  # one key, or several with commas between
    where: dict[str, list[str]] = {}  # for each of these keys, a row must have one of the values
    utc_offsets: str = "0"  # the zone of the key `day`, as a `Calendar` takes it
    job: str = ""  # its number, an array's, or ARRAY_TASK
    workload: str = ""  # as NAMESPACE/NAME. It is reported on as a job is, with a pod for a task
    namespace: str = ""  # these three pick one tenant, as for a sidecar
    pod: str = ""
    container: str = ""
    # By key, each row is on one page, and each page reads the whole period. By time, each page
    # reads its own part of the period, and rows of the same key are to be added up.
    paging: Literal["key", "time"] = "key"
    after: str | None = None  # the last page's `next`

    def __post_init__(self) -> None:
        for key in (*self.keys, *self.where):
            sql_of(key)
        if len(set(self.keys)) < len(self.keys):
            raise ValueError(f"{self.by!r:.80} has a key twice")
        Calendar(self.utc_offsets)
        if self.job and self.workload:
            raise ValueError("a report is of a job or of a workload, not both")

    @classmethod
    def from_parameters(cls, given: Mapping[str, object]) -> "UsageQuery":
        """The route's, in which `where` is JSON."""
        values = dict(given)
        try:
            if "where" in values:
                values["where"] = msgspec.json.decode(str(values["where"]))
        except (msgspec.DecodeError, RecursionError):
            raise ValueError('where: expected JSON, such as {"user":["ada"]}') from None
        try:
            return msgspec.convert(values, cls, strict=False)
        except msgspec.ValidationError as error:
            raise ValueError(str(error)) from None

    def parameters(self) -> dict[str, str]:
        """An exporter refuses one that it does not know, so those at their defaults stay out."""
        given = {"since": str(self.since), "until": str(self.until)}
        for name, value in msgspec.structs.asdict(self).items():
            if value != getattr(UsageQuery(), name):
                given[name] = msgspec.json.encode(value).decode() if name == "where" else str(value)
        return given

    def narrowed_to(self, key: str, value: str) -> "UsageQuery":
        """It then finds no row with another value, whatever it asked for. Names are as shown."""
        is_wanted = value in self.where.get(key, [value])
        return replace(self, where=self.where | {key: [value] if is_wanted else []})

    def with_key(self, key: str) -> "UsageQuery":
        return self if key in self.keys else replace(self, by=f"{self.by},{key}")

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(self.by.split(","))

    @property
    def subject(self) -> str:
        """The one job or workload that it is about, if any."""
        return self.job or self.workload

    @property
    def selection(self) -> Selection:
        return Selection(self.namespace, self.pod, self.container)

    @property
    def filters(self) -> list[str]:
        """In words, all that narrows it but its period."""
        named = {"job": self.job, "workload": self.workload, **self.selection._asdict()}
        return [
            *(f"{name} {value}" for name, value in named.items() if value),
            *(f"{key}={' or '.join(values)}" for key, values in self.where.items()),
        ]

    @property
    def is_whole_node(self) -> bool:
        return not self.filters


class JobFault(msgspec.Struct, frozen=True, kw_only=True):
    """A finding or an event on one of a job's GPUs or their NICs, while it ran."""

    gpu: _Text  # one of these two is empty
    nic: _Text = ""
    name: _Text
    state: str | None = None  # None for an event
    start: _PastTime
    is_earlier: bool = False  # it was there before the job came to that GPU
    is_own: bool = False  # the kernel named one of the job's processes

    @property
    def place(self) -> str:
        return self.gpu or self.nic

    def on_node(self, node: str) -> "JobFault":
        return replace(
            self, gpu=self.gpu and f"{node}/{self.gpu}", nic=self.nic and f"{node}/{self.nic}"
        )


class JobFacts(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """One run of a Slurm job, or a workload, whose name is both ids. What is unknown is empty."""

    id: _Text = ""  # its number
    array_id: _Text = ""
    cluster: _Text = ""
    user: _Text = ""
    account: _Text = ""
    partition: _Text = ""
    start: _PastTime
    end: _PastTime  # so far, if it still runs at the period's end
    nodes: tuple[_Text, ...] = ()
    faults: tuple[JobFault, ...] = ()  # only in a report on that job


class UsageRow(msgspec.Struct, kw_only=True, gc=False):
    """A partition counts as its part of a GPU."""

    key: _Text  # the values of `keys`, with commas between
    held_gpu_hours: _Amount = 0.0
    watched_gpu_hours: _Amount = 0.0  # of those held, the ones in which use could be seen
    idle_gpu_hours: _Amount = 0.0  # of those watched
    busy_gpu_hours: _Amount = 0.0
    energy_kwh: _Amount = 0.0
    peak_memory_bytes: _Bytes = 0  # the most on any one GPU or partition
    estimated_busy_gpu_hours: _Amount = 0.0  # these two are parts of the above
    estimated_energy_kwh: _Amount = 0.0
    unavailable_gpu_hours: _Amount = 0.0  # the GPU was lost or hung; they are not among those held
    keys: tuple[_Text, ...] = ()  # the value of each key in `by`
    job: JobFacts | None = None  # if the report is by job, or of one
    # These two are only in a report on one job or workload, and not from an older release.
    conditions: Conditions | None = None
    model: _Text = ""  # of its GPU; in a row of several GPUs, of one of them

    def add(self, other: "UsageRow") -> None:
        peak = max(self.peak_memory_bytes, other.peak_memory_bytes)
        for name in FIGURES:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.peak_memory_bytes = peak
        if other.conditions:
            self.conditions = other.conditions.plus(self.conditions or UNMEASURED)
            self.model = max(self.model, other.model)


# Those of a bill.
FIGURES = UsageRow.__struct_fields__[1 : UsageRow.__struct_fields__.index("keys")]


class FleetFacts(msgspec.Struct, frozen=True, kw_only=True):
    """What a fleet service adds. Its rows name the nodes of their GPUs, jobs and faults."""

    nodes: list[_Text]
    retired: list[_Text] = []  # the nodes whose missing records an operator has given up
    lag_seconds: _Amount = 0.0  # the most, at the period's end, that a node is about to send


class NodeUsage(msgspec.Struct, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    node: _Text = ""
    store_id: _Text = ""  # a clone of an image has the same
    boot: _Text = ""  # with those two, it tells one node under two addresses
    simulated: bool = False
    is_whole_node: bool = True  # False for one job's or one tenant's part
    filters: list[_Text] | None = None  # the query's, as it was answered; None from release 0.2
    rows: Annotated[list[UsageRow], msgspec.Meta(max_length=200_000)] = []  # in their keys' order
    next: _Text | None = None  # set if there is another page
    cut_gpu_hours: _Amount = 0.0  # held in an hour that the period or a day cuts, and so prorated
    # The rest is of the whole period, and on the first page only.
    unattributed: UsageRow | None = None  # it is in the rows too
    unknown_gpu_hours: _Amount | None = None  # in which nothing was recorded
    job: JobFacts | None = None  # of a query's job, unless several owners have had its number
    # A digest of the period's first stored row, or empty if the store begins within the period.
    first_record: _Text = ""
    missing: list[_Text] = []  # in words, what the period lacks; empty if the answer is complete
    fleet: FleetFacts | None = None
