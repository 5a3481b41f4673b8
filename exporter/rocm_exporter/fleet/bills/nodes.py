"""The fleet's nodes as reports know them: what each is called, and until when it has reported."""

import itertools
from collections import defaultdict
from dataclasses import dataclass

from rocm_exporter.fleet.database.transaction import Transaction
from rocm_exporter.fleet.database.views import NodeState, node_state
from rocm_exporter.usage.clock import LONGEST_LEAD_SECONDS

_NODES = f"""SELECT id, name, cluster, {node_state(":now")}, simulated, first_time, booked_until,
        coalesce(backlog_since, booked_until), last_contact, retired_time
    FROM nodes
    WHERE booked_until >= :since OR coalesce(goodbye_time, retired_time, :since) >= :since
    ORDER BY first_time"""


@dataclass(slots=True)
class BilledNode:
    id: int
    name: str
    cluster: str
    state: str  # a NodeState
    simulated: bool
    first_time: float
    booked_until: float
    complete_until: float  # all of its use before that has come
    last_contact: float | None
    retired_time: float | None
    label: str = ""  # its name, with what tells it from others of that name

    @property
    def spellings(self) -> tuple[str, ...]:
        """Each label that it may have."""
        names = self.name, f"{self.cluster}/{self.name}"
        return *names, *(f"{name}#{self.id}" for name in names)

    @property
    def full_label(self) -> str:
        """With its cluster, as the reports of faults name it."""
        prefix = f"{self.cluster}/" if self.cluster else ""
        return prefix + self.label.removeprefix(prefix)

    def present_until(self, now: float) -> float:
        """Until when its GPUs count. What a reporting node will send next is not unknown."""
        if self.state in (NodeState.SILENT, NodeState.STALLED):
            return max(self.booked_until, now)
        return max(self.booked_until, self.retired_time or 0)


async def load_nodes(transaction: Transaction, since: float, now: float) -> dict[int, BilledNode]:
    """By id, all that had not left by then."""
    rows = await transaction.fetch(_NODES, since=since - LONGEST_LEAD_SECONDS, now=now)
    nodes = [BilledNode(*row) for row in rows]
    namesakes: dict[str, list[BilledNode]] = defaultdict(list)
    for node in nodes:
        namesakes[node.name].append(node)
    for alike in namesakes.values():
        _label(alike)
    return {node.id: node for node in nodes}


def _label(namesakes: list[BilledNode]) -> None:
    """A machine that takes over a name keeps it. Those that had it at one time get numbers."""
    by_cluster: dict[str, list[BilledNode]] = defaultdict(list)
    for node in namesakes:
        by_cluster[node.cluster].append(node)
    for cluster, nodes in by_cluster.items():
        prefix = f"{cluster}/" if cluster and len(by_cluster) > 1 else ""
        overlap = any(a.booked_until > b.first_time + 1 for a, b in itertools.pairwise(nodes))
        for node in nodes:
            node.label = f"{prefix}{node.name}" + f"#{node.id}" * overlap
