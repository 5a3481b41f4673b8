"""What to do with a node, given its state in Slurm. It does no I/O."""

from typing import NamedTuple

from rocm_exporter.slurm.node import SlurmNode
from rocm_exporter.slurm.reason import SEPARATOR, is_ours, may_need_the_store, put_before

# States and flags are those of src/common/slurm_protocol_defs.c. UNKNOWN is a node that has not
# registered, and slurmd runs the check once before it does.
UP_STATES = {"IDLE", "MIXED", "ALLOCATED", "UNKNOWN"}
# DRAIN would replace FAIL, which an operator sets to move jobs away.
CLOSED_FLAGS = {"DRAIN", "FAIL"}
# Any other flag means a reboot, a change of power, maintenance or a fault. So may a new one.
ORDINARY_FLAGS = {
    *("COMPLETING", "PLANNED", "RESERVED", "BLOCKED"),
    *("CLOUD", "DYNAMIC", "DYNAMIC_FUTURE", "DYNAMIC_NORM"),
}


class Drain(NamedTuple):
    reason: str


class Resume:
    pass


class Leave(NamedTuple):
    why: str


NodeAction = Drain | Resume | Leave


def when_unhealthy(node: SlurmNode, fault: str) -> NodeAction:
    """`fault` is our reason."""
    reason = put_before(fault, node.reason)
    if _may_get_jobs(node):
        return Drain(reason)
    if _is_only_held_by_us(node) and reason != node.reason:
        return Drain(reason)  # as when the advice has gone from a reboot to a new board
    return Leave("it is out of service already")


def when_healthy(node: SlurmNode, *, lacks_history: bool = False) -> NodeAction:
    """For a caller who has asked for nodes to be resumed."""
    if lacks_history and may_need_the_store(node.reason):
        return Leave("the store, which may still have that fault, cannot be read")
    if _is_only_held_by_us(node):
        return Resume()
    if "DRAIN" in node.flags and is_ours(node.reason):
        return Leave("more than our drain holds it")
    return Leave("we have not drained it")


def _may_get_jobs(node: SlurmNode) -> bool:
    # With ReturnToService, a node that went silent is back in service as soon as it registers.
    # Without accounting, 23.11 and 24.11 keep a resumed node's reason, and add to that.
    returning = node.state == "DOWN" and node.reason.split(SEPARATOR)[-1] == "Not responding"
    return (node.state in UP_STATES or returning) and not node.flags & CLOSED_FLAGS


def _is_only_held_by_us(node: SlurmNode) -> bool:
    only_drained = node.state in UP_STATES and node.flags - ORDINARY_FLAGS == {"DRAIN"}
    return only_drained and is_ours(node.reason)
