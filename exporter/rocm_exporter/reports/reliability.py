"""The JSON of `reliability` and /api/v1/reliability. Times are Unix seconds."""

import msgspec

SCHEMA_VERSION = 1
USUAL_ROWS, MAX_ROWS = 20, 10_000  # of boards, and of nodes


class Harm(msgspec.Struct, kw_only=True):
    faults: int = 0
    jobs_hit: int = 0  # a job counts once for each fault
    gpu_hours_lost: float = 0.0  # for which those faults have kept GPUs out of service


class RankedBoard(Harm, kw_only=True):
    serial: str  # or else its unique id, or empty
    model: str
    node: str  # these three say where it was last
    cluster: str
    gpu: str
    last_fault: float


class RankedNode(Harm, kw_only=True):
    node: str
    cluster: str
    nic_faults: int  # they are among its `faults`
    last_fault: float


class FaultRate(Harm, kw_only=True):
    """Of the keys, only those of its list are set. An empty one is not known."""

    model: str | None = None
    firmware: str | None = None
    reason: str | None = None
    gpu_days: float = 0.0
    faults_per_1000_gpu_days: float | None = None  # None with no GPU-days


class Reliability(msgspec.Struct, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    since: float = 0.0
    until: float = 0.0
    simulated: bool = False
    complete: bool = True
    missing: list[str] = []  # why it is not complete
    notes: list[str] = []
    total: FaultRate = msgspec.field(default_factory=FaultRate)  # of GPUs, and so without NICs
    boards: list[RankedBoard] = []  # the worst first
    nodes: list[RankedNode] = []
    by_model: list[FaultRate] = []
    by_firmware: list[FaultRate] = []
    by_reason: list[FaultRate] = []
