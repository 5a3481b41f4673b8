"""The snapshot and its parts: what every consumer reads, and the JSON of /api/v1/snapshot.

None, or a missing key, means "not known". Units are in the names, ratios run from 0 to 1, and
times are Unix seconds. Vocabularies such as states and methods are plain strings, so that an
older reader accepts a word that a newer exporter adds.
"""

from collections.abc import Mapping

import msgspec

SCHEMA_VERSION = 1
FRESH_INTERVALS = 3  # a reading older than this many intervals is withheld

HEALTHY, DEGRADED, UNHEALTHY, UNKNOWN = STATES = ("healthy", "degraded", "unhealthy", "unknown")
ANY_CAUSE = "any"


class Frozen(msgspec.Struct, frozen=True, gc=False):
    """Immutable data. It can hold no cycle, so the garbage collector need not visit it."""


class GpuInfo(Frozen, frozen=True, kw_only=True):
    """What a GPU is. It changes only with the driver or the partition mode."""

    index: int = 0  # in PCI order, counting GPUs that are not listed; never for identity
    uuid: str | None = None
    serial: str | None = None  # of the board, from its FRU data
    unique_id: str | None = None  # of the chip
    model: str | None = None
    part_number: str | None = None
    device_id: str | None = None  # PCI device id, as 0x74a1
    gfx_target: str | None = None
    compute_units: int | None = None
    driver_version: str | None = None
    vbios_version: str | None = None
    numa_node: int | None = None
    render_node: str | None = None  # as renderD128
    card_node: str | None = None  # as card0
    compute_partition: str | None = None  # as SPX or CPX
    memory_partition: str | None = None  # as NPS1
    board: str | None = None  # PCI address of the board's first die
    hive: str | None = None  # id of the XGMI hive
    virtual_function: bool = False
    apu: bool = False  # it shares its package, and so its power reading, with a CPU


class PartitionInfo(Frozen, frozen=True, kw_only=True):
    index: int
    render_node: str | None = None
    card_node: str | None = None
    platform_device: str | None = None  # as amdgpu_xcp_3; partition 0 is the PCI device itself
    unique_id: str | None = None  # its own from Linux 7.2, and before that the chip's
    compute_units: int | None = None
    memory_size_bytes: int | None = None


class PartitionReadings(Frozen, frozen=True, kw_only=True):
    index: int
    utilization_ratio: float | None = None
    busy_seconds: float | None = None
    memory_used_bytes: int | None = None


class Sensors(Frozen, frozen=True, kw_only=True):
    """Figures of one instant."""

    utilization_ratio: float | None = None
    memory_utilization_ratio: float | None = None  # of the memory controller
    video_utilization_ratio: float | None = None
    power_watts: float | None = None
    node_power_watts: float | None = None  # these two are on a hive's first GPU only
    baseboard_power_watts: float | None = None
    temperature_celsius: Mapping[str, float] = {}  # by sensor
    clock_hertz: Mapping[str, float] = {}  # by clock
    slowest_xcc_hertz: float | None = None
    voltage_volts: Mapping[str, float] = {}  # by rail
    fan_rpm: float | None = None
    fan_ratio: float | None = None
    pcie_lanes: int | None = None
    pcie_transfers_per_second: float | None = None
    pcie_bytes_per_second: float | None = None
    xgmi_lanes: int | None = None
    xgmi_bits_per_second: float | None = None  # of one lane
    xgmi_link_up: Mapping[str, bool] = {}  # by link


class Memory(Frozen, frozen=True, kw_only=True):
    used_bytes: int | None = None
    size_bytes: int | None = None
    gtt_used_bytes: int | None = None
    gtt_size_bytes: int | None = None


class Limits(Frozen, frozen=True, kw_only=True):
    power_cap_watts: float | None = None
    default_power_cap_watts: float | None = None  # the board's, whatever an operator has set
    node_power_cap_watts: float | None = None
    baseboard_power_cap_watts: float | None = None
    critical_celsius: Mapping[str, float] = {}  # by sensor: the card slows down here
    emergency_celsius: Mapping[str, float] = {}  # by sensor: the driver powers the node off here
    pcie_lanes: int | None = None  # the most that both the card and its slot have
    pcie_transfers_per_second: float | None = None


class Counts(Frozen, frozen=True, kw_only=True):
    """What the hardware counts, and we only keep from falling when it starts again."""

    xgmi_read_bytes: Mapping[str, int] = {}  # by link
    xgmi_written_bytes: Mapping[str, int] = {}


class Counters(Counts, frozen=True, kw_only=True):
    """Totals that never fall while the exporter lives."""

    energy_joules: float | None = None
    energy_method: str | None = None  # "counter" (the hardware's) or "integrated" (from power)
    unattributed_energy_joules: float | None = None
    busy_seconds: float | None = None
    # When energy and busy time, the partitions' too, started from 0, if before the exporter did.
    carried_since: float | None = None
    throttled_seconds: Mapping[str, float] = {}  # by cause
    below_clock_limit_seconds: Mapping[str, float] = {}  # by cause, or ANY_CAUSE
    throttling_watched_seconds: float | None = None  # the time that those two are parts of
    ecc_errors: Mapping[str, Mapping[str, int]] = {}  # by block, then error type
    pcie_errors: Mapping[str, int] = {}  # by kind
    pcie_aer_errors: Mapping[str, int] = {}  # by error type


class Readings(Frozen, frozen=True, kw_only=True):
    sensors: Sensors = Sensors()
    memory: Memory = Memory()
    limits: Limits = Limits()
    counters: Counters = Counters()
    throttled_ratio: Mapping[str, float] = {}  # by cause, over the last interval
    below_clock_limit_ratio: Mapping[str, float] = {}  # by the same, over the last interval
    crash_dump_waiting: bool | None = None
    retired_pages: Mapping[str, int] = {}  # by status
    partitions: tuple[PartitionReadings, ...] = ()


class Finding(Frozen, frozen=True, kw_only=True):
    reason: str
    state: str  # the one that it causes
    action: str
    evidence: str
    since: float
    clears: str = ""  # when it goes away, in words
    silenced: bool = False  # by `ack`: it raises no alert, and still counts towards the state
    nic: str | None = None  # these two are set on a finding of the node that is about a NIC
    port: int | None = None


class Cordon(Frozen, frozen=True, kw_only=True):
    """An operator's order that a GPU gets no new work."""

    by: str = ""
    note: str = ""
    time: float
    until: float | None = None


class Health(Frozen, frozen=True, kw_only=True):
    state: str = UNKNOWN
    findings: tuple[Finding, ...] = ()
    cordon: Cordon | None = None  # what is behind the finding `cordoned`


class Acknowledged(Frozen, frozen=True, kw_only=True):
    """A finding that an operator has silenced."""

    gpu: str  # empty for a NIC's finding
    serial: str | None = None
    finding: Finding
    by: str = ""
    note: str = ""
    time: float
    until: float | None = None
    in_service: bool = True  # it is also taken out of its GPU's findings and state


class Occupant(Frozen, frozen=True, kw_only=True):
    """A container, job or "host" that had processes on a GPU."""

    container_id: str
    container: str = ""
    pod: str = ""
    namespace: str = ""
    slurm_job_id: str = ""
    backendai_session_id: str = ""
    processes: Mapping[int, str] = {}  # names by PID, of the first few
    partitions: Mapping[int, int] = {}  # by PID, of those same processes
    more_processes: int = 0
    first_seen: float
    last_seen: float


class Gpu(Frozen, frozen=True, kw_only=True):
    address: str  # PCI address: the identity
    info: GpuInfo = GpuInfo()
    partitions: tuple[PartitionInfo, ...] = ()  # empty on an unpartitioned board
    firmware: Mapping[str, str] = {}  # version by component
    up: bool = False  # the last read succeeded; a sleeping GPU is up
    asleep: bool = False
    source: str | None = None  # "amdsmi" or "sysfs"
    source_note: str | None = None  # why not amdsmi
    table_version: str | None = None  # of the driver's gpu_metrics table, as 1.8
    table_decoded: bool = False  # by the exporter itself; else "sysfs" means the text files
    readings: Readings | None = None  # None while lost, unresponsive or stale
    age_seconds: float | None = None  # of the readings, when the snapshot was handed out
    last_success_time: float | None = None
    read_seconds: float | None = None
    read_errors: int = 0
    processes_known: bool = False  # only then does "no container uses it" mean that it is unused
    health: Health = Health()
    event_counts: Mapping[str, int] = {}  # empty without the kernel log
    last_occupants: tuple[Occupant, ...] = ()  # only while it does not answer


class NicInfo(Frozen, frozen=True, kw_only=True):
    address: str | None = None  # PCI address; a software device has none
    driver: str | None = None
    firmware: str | None = None
    link_layer: str | None = None  # as InfiniBand, Ethernet or Slingshot
    netdev: str | None = None
    virtual_function: bool = False  # of a NIC of this host; only its link and traffic are read


class NicReadings(Frozen, frozen=True, kw_only=True):
    """The totals start at the hardware's counts, and never fall while the exporter lives."""

    link_up: bool | None = None
    speed_bytes_per_second: float | None = None  # None while the link is down
    transmit_bytes: int | None = None
    receive_bytes: int | None = None
    transmit_bytes_per_second: float | None = None  # these two are over the last interval
    receive_bytes_per_second: float | None = None
    errors: Mapping[str, int] = {}  # these two are by kind, and are read every 30 s
    congestion: Mapping[str, int] = {}


class Nic(Frozen, frozen=True, kw_only=True):
    """One port of an RDMA device."""

    name: str  # as mlx5_0
    port: int = 1
    info: NicInfo = NicInfo()
    gpus: Mapping[str, str] = {}  # the kind of PCI path to each GPU that has no nearer NIC
    readings: NicReadings | None = None  # None while unreadable or stale
    age_seconds: float | None = None  # of the readings, when the snapshot was handed out


class Usage(Frozen, frozen=True, kw_only=True):
    """One container's part of one GPU or partition. The gauges go with its last process."""

    gpu: str
    partition: int | None = None
    method: str | None = None  # how its share was found; None if it has no work there
    memory_used_bytes: int | None = None
    utilization_ratio: float | None = None
    power_watts: float | None = None
    energy_joules: float | None = None
    busy_seconds: float | None = None
    start_time: float | None = None  # when these two started from 0
    gtt_used_bytes: int | None = None
    evicted_seconds: float | None = None  # summed over its processes, from their own start


class Container(Frozen, frozen=True, kw_only=True):
    """A cgroup that owns GPU processes: a container, a Slurm job (job_ID), or "host"."""

    id: str
    name: str = ""
    pod: str = ""
    namespace: str = ""
    pod_uid: str = ""
    runtime: str = ""
    image: str = ""
    slurm_job_id: str = ""
    slurm_user: str = ""  # these seven come from `slurm prolog`
    slurm_account: str = ""
    slurm_partition: str = ""
    slurm_array_job_id: str = ""
    slurm_array_task_id: str = ""
    slurm_cluster: str = ""
    slurm_start_time: float | None = None
    backendai_kernel_id: str = ""
    backendai_session_id: str = ""
    backendai_user_id: str = ""
    backendai_project_id: str = ""
    workload_kind: str = ""  # these two are of its pod's top-level owner, such as a Deployment
    workload: str = ""
    labels: Mapping[str, str] = {}  # those that the operator listed
    named: bool = True  # False while its names are looked up; metrics hold it back until then
    running: bool = True  # False for the five minutes that its counters outlive its processes
    start_time: float | None = None  # when its counters started
    usage: tuple[Usage, ...] = ()


class Allocation(Frozen, frozen=True, kw_only=True):
    """A GPU or partition that was handed to a container, used or not."""

    gpu: str
    partition: int | None = None
    container_id: str = ""  # empty until known: the kubelet gives only names
    container: str = ""
    pod: str = ""
    namespace: str = ""


class Hold(Frozen, frozen=True, kw_only=True):
    """How long a container has held a GPU or partition: by allocation, or else by its memory there.

    Those who hold one at the same time get a part each. Time on a lost or hung GPU is left out.
    """

    holder: Container  # its names; the id is empty until known
    gpu: str
    partition: int | None = None
    held_seconds: float
    start_time: float  # when that started from 0
    has_ended: bool = False  # True for the five minutes that the count outlives the holding
    held_since: float | None = None  # without a break, whoever shared it and though it hung
    end_time: float | None = None


class Process(Frozen, frozen=True, kw_only=True):
    """One process on one GPU or partition."""

    pid: int  # in the host's PID namespace
    name: str
    container_id: str
    gpu: str
    partition: int | None = None
    memory_used_bytes: int | None = None
    utilization_ratio: float | None = None
    power_watts: float | None = None


class Event(Frozen, frozen=True, kw_only=True):
    """A fault that the kernel logged."""

    event: str
    time: float
    message: str
    gpu: str | None = None
    count: int = 1  # a storm of the same event is one entry, with the time of the last
    first_time: float | None = None  # of a storm
    pid: int | None = None
    process: str | None = None
    container_id: str | None = None


class Feature(Frozen, frozen=True):
    """Whether something that the exporter depends on works, and if not, why."""

    up: bool
    detail: str = ""


class Pushes(Frozen, frozen=True, kw_only=True):
    successes: int = 0
    failures: int = 0


class ExporterState(Frozen, frozen=True, kw_only=True):
    version: str = ""
    library_version: str | None = None
    start_time: float | None = None
    sample_seconds: float | None = None
    last_success_time: float | None = None
    samples: int = 0
    errors: Mapping[str, int] = {}  # by kind
    abandoned_workers: int = 0
    expected_gpus: int | None = None
    container_labels: tuple[str, ...] = ()  # the label keys that the operator listed
    features: Mapping[str, Feature] = {}  # one that is off or not on this node has no entry
    otlp: Pushes | None = None  # None unless this exporter pushes


class Reduction(Frozen, frozen=True, kw_only=True):
    """Says that an answer has only what its caller may see."""

    note: str  # one line on what it lacks, and how to get all
    namespace: str = ""  # set if it has only this namespace's pods, and their GPUs


class Snapshot(Frozen, frozen=True, kw_only=True):
    """A node's GPUs at one moment."""

    schema_version: int = SCHEMA_VERSION
    sequence: int = 0  # 0 until the first sampling attempt has ended
    time: float = 0.0
    age_seconds: float = 0.0  # since it was made; a reader has another clock
    interval_seconds: float
    hostname: str = ""
    simulated: bool = False
    reduced: Reduction | None = None  # None if nothing is withheld from the caller
    node_read: bool = False  # until then, a GPU that is not listed or not sick may yet be so
    gpus: tuple[Gpu, ...] = ()
    nics: tuple[Nic, ...] = ()
    nics_pending: bool = False  # the first attempt to read them has not ended
    containers: tuple[Container, ...] = ()
    allocations: tuple[Allocation, ...] = ()
    access: tuple[Allocation, ...] = ()  # of containers that may open every GPU, as by /dev/dri
    holds: tuple[Hold, ...] = ()
    processes: tuple[Process, ...] = ()
    node_findings: tuple[Finding, ...] = ()
    acknowledged: tuple[Acknowledged, ...] = ()
    node_event_counts: Mapping[str, int] = {}  # of log lines that name no GPU
    events: tuple[Event, ...] = ()  # the recent ones, oldest first
    exporter: ExporterState = ExporterState()

    @property
    def stale(self) -> bool:
        """Whether sampling has stopped, or has not yet begun."""
        return self.sequence == 0 or self.age_seconds > FRESH_INTERVALS * self.interval_seconds
