"""What happens in the demo's fleet: its nodes, boards, jobs and faults. Times are Unix time.

All but two nodes run Slurm, in pairs that share their jobs. The last two are a Kubernetes pool, of
which one was scaled away, and one went silent. The story is the same at every start.
"""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from rocm_exporter.usage.hours import HOUR

DAY = 24 * HOUR
PAST_DAYS, FUTURE_DAYS = 21, 30
GPUS = range(8)  # of each node
SLURM_CLUSTER, KUBERNETES_CLUSTER = "lab", "cloud"
# Each team's users, and how busy its jobs keep their GPUs.
TEAMS = {
    "language": (("ada", "linus"), 0.92),
    "vision": (("grace", "yukihiro"), 0.81),
    "speech": (("barbara",), 0.66),
    "robotics": (("edsger",), 0.45),
}
FAILING_SERIAL = "692412000104"
FAILED_JOB, HOT_JOB, IDLE_JOB = "4102", "4103", "4104"
_ECC_WORDS = "uncorrectable ECC errors: 2 in umc"


@dataclass(frozen=True)
class StoryJob:
    id: str
    team: str
    user: str
    start: float
    end: float
    load: float
    gpus: Sequence[int] = GPUS


@dataclass(frozen=True)
class StoryBoard:
    slot: int
    serial: str
    since: float
    until: float = math.inf


@dataclass(frozen=True)
class StoryFault:
    reason: str
    slot: int
    start: float
    end: float
    evidence: str


@dataclass
class StoryNode:
    name: str
    cluster: str
    start: float
    firmware: str
    boards: list[StoryBoard]
    jobs: list[StoryJob] = field(default_factory=list)
    faults: list[StoryFault] = field(default_factory=list)
    end: float = math.inf
    says_goodbye: bool = False


def fleet_story(count: int, now: float) -> list[StoryNode]:
    """Of at least four nodes."""

    def ago(days: float) -> float:
        return now - days * DAY

    nodes = [_node(number, ago(PAST_DAYS), number > count - 2) for number in range(1, count + 1)]
    *slurm, scaled_away, silent = nodes
    first, second = slurm[:2]
    told = [
        StoryJob("4101", "vision", "grace", ago(15.5), ago(15), 0.86),
        StoryJob(FAILED_JOB, "language", "ada", ago(3.5), ago(3), 0.93),
        StoryJob(HOT_JOB, "language", "linus", ago(6.75), ago(6), 0.9),
        StoryJob(IDLE_JOB, "robotics", "edsger", ago(2), ago(1), 0.0),
    ]
    groups = [*(slurm[i : i + 2] for i in range(0, len(slurm), 2)), [scaled_away], [silent]]
    for number, group in enumerate(groups):
        jobs = sorted(_jobs(number, now, told if number == 0 else []), key=lambda job: job.start)
        for node in group:
            node.jobs = jobs

    # A board fails, is tried in another node, and fails again. Slurm then leaves it out.
    first.faults.append(StoryFault("ecc_uncorrectable", 3, ago(15), ago(14.99), _ECC_WORDS))
    _put_in(first, StoryBoard(3, "692412009001", ago(9)))
    _put_in(second, StoryBoard(5, FAILING_SERIAL, ago(9)))
    second.faults += [
        StoryFault("ecc_uncorrectable", 5, ago(3), ago(2.99), _ECC_WORDS),
        StoryFault("recurring", 5, ago(3), math.inf, f"2 faults in 12 days, 1 in {first.name}"),
    ]
    others = [slot for slot in GPUS if slot != 5]
    second.jobs = [replace(j, gpus=others) if j.start > ago(3) else j for j in second.jobs]

    first.faults.append(StoryFault("thermal_throttling", 6, ago(6.7), ago(6.1), "slowed by heat"))
    slurm[-1].faults.append(StoryFault("pcie_width", 1, ago(0.2), math.inf, "x8 of x16"))
    for number, node in enumerate(nodes[2::2]):
        start = ago(19 - number * 7 % 12)
        node.faults.append(StoryFault("reset", number % 8, start, start + 600, "GPU reset begin"))
    scaled_away.end, scaled_away.says_goodbye, silent.end = ago(5), True, ago(0.5)
    return nodes


def _node(number: int, start: float, is_cloud: bool) -> StoryNode:
    return StoryNode(
        name=f"sim-{number:02}",
        cluster=KUBERNETES_CLUSTER if is_cloud else SLURM_CLUSTER,
        start=start,
        firmware="0x00556f00" if number % 2 else "0x00557500",
        boards=[StoryBoard(s, str(692_412_000_001 + 100 * number + s), start) for s in GPUS],
    )


def _put_in(node: StoryNode, board: StoryBoard) -> None:
    node.boards[board.slot] = replace(node.boards[board.slot], until=board.since)
    node.boards.append(board)


def _jobs(group: int, now: float, told: Sequence[StoryJob]) -> Iterator[StoryJob]:
    """Those of the story, and others in the time between."""
    yield from told
    chance, end = random.Random(group), now - PAST_DAYS * DAY
    for number in itertools.count(5001 + 1000 * group):
        start = end + chance.uniform(0.1, 4) * HOUR
        end = start + chance.uniform(4, 30) * HOUR
        if start > now + FUTURE_DAYS * DAY:
            return
        if met := [job for job in told if job.start - HOUR < end and start < job.end + HOUR]:
            end = min(job.start for job in met) - HOUR
        [team] = chance.choices(list(TEAMS), weights=(5, 3, 2, 1))
        users, load = TEAMS[team]
        if end > start:
            load += chance.uniform(-0.06, 0.06)
            yield StoryJob(str(number), team, chance.choice(users), start, end, load)
        else:
            end = max(job.end for job in met) + HOUR
