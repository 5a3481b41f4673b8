"""The requests about the pod's own Node. Each is one attempt, and raises ApiError."""

from rocm_exporter.kubernetes.account import COMPONENT
from rocm_exporter.kubernetes.client import ApiClient, ApiObject, ApiStruct
from rocm_exporter.outputs.node_condition.transitions import NodeCondition, NodeEvent
from rocm_exporter.outputs.node_condition.verdict import ConditionStatus, NodeVerdict

CONDITION = "AMDGPUUnhealthy"


class _ApiCondition(ApiStruct, frozen=True):
    type: str
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class _NodeStatus(ApiStruct, frozen=True):
    conditions: tuple[_ApiCondition, ...] = ()


class _ApiNode(ApiObject, frozen=True):
    status: _NodeStatus


class NodeApi:
    def __init__(self, client: ApiClient) -> None:
        self._client, self._node = client, client.account.node
        self._uid = ""  # `kubectl describe node` finds Events by it

    async def read_condition(self) -> NodeCondition | None:
        """By an empty patch, which stores nothing. No policy could hold `get` to one Node."""
        for each in (await self._patch({})).status.conditions:
            if (
                each.type == CONDITION
                and each.status in list(ConditionStatus)
                and each.last_transition_time
            ):
                verdict = NodeVerdict(ConditionStatus(each.status), each.reason, each.message)
                return NodeCondition(verdict, each.last_transition_time)
        return None

    async def write_condition(self, condition: NodeCondition, timestamp: str) -> None:
        times = {"lastTransitionTime": condition.since, "lastHeartbeatTime": timestamp}
        own = {"type": CONDITION, **condition.verdict._asdict(), **times}
        await self._patch({"status": {"conditions": [own]}})

    async def record(self, event: NodeEvent, name: str, timestamp: str) -> None:
        """A second attempt under the same name adds no second Event."""
        node = self._node
        body = {
            "metadata": {"name": name},
            "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node, "uid": self._uid},
            "source": {"component": COMPONENT, "host": node},
            "firstTimestamp": timestamp,
            "lastTimestamp": timestamp,
            "count": 1,
            **event._asdict(),
        }
        # The server takes a Node's Events in no other namespace.
        await self._client.create("api/v1/namespaces/default/events", body)

    async def _patch(self, patch: object) -> _ApiNode:
        node = await self._client.patch(f"api/v1/nodes/{self._node}/status", patch, _ApiNode)
        self._uid = node.metadata.uid
        return node
