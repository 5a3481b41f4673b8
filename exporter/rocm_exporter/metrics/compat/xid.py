"""The XID that an NVIDIA GPU would log for an AMD GPU's fault.

XIDs are NVIDIA's own, and automation acts on them, so this is not served under DCGM's name. A team
takes it into a query on purpose, with `rocm-exporter migrate`.
"""

from typing import NamedTuple

from rocm_exporter.model import UNKNOWN, Gpu, Snapshot

NAME = "amdgpu_nearest_xid"
HELP = "The XID that is nearest to the GPU's gravest fault, or 0 while it has none."
EVENT_SECONDS = 300  # how long a logged event counts; long enough for an alert's `for`


class Xid(NamedTuple):
    code: int
    meaning: str  # on an NVIDIA GPU
    reasons: tuple[str, ...] = ()  # of our findings
    events: tuple[str, ...] = ()  # those that are the application's fault, and make no finding


# The gravest first.
XIDS = (
    Xid(79, "The GPU has left the bus", ("lost", "unbound")),
    Xid(48, "An uncorrectable ECC error", ("ecc_uncorrectable", "hardware_error")),
    Xid(64, "Bad memory could not be retired", ("bad_page_limit",)),
    Xid(62, "The firmware has halted", ("reset_failed", "firmware_frozen")),
    Xid(119, "The firmware does not answer", ("unresponsive", "firmware_unresponsive")),
    Xid(74, "A link between GPUs has failed", ("xgmi_link_down",)),
    Xid(94, "A contained ECC error", ("ecc_deferred",)),
    Xid(92, "Many correctable ECC errors", ("ecc_correctable_rate",)),
    Xid(63, "Bad memory is being retired", ("pages_pending",)),
    Xid(43, "The GPU stopped working on a job", ("reset", "ring_timeout", "queue_hang")),
    Xid(45, "Work was ended because of another error", ("hive_reset",)),
    Xid(31, "A page fault", events=("page_fault",)),
    Xid(13, "An illegal instruction", events=("illegal_opcode",)),
)


def nearest(snapshot: Snapshot, gpu: Gpu) -> int | None:
    reasons = {finding.reason for finding in gpu.health.findings if not finding.silenced}
    events = {
        event.event
        for event in snapshot.events
        if event.gpu == gpu.address and snapshot.time - event.time < EVENT_SECONDS
    }
    for xid in XIDS:
        if reasons.intersection(xid.reasons) or events.intersection(xid.events):
            return xid.code
    return None if gpu.health.state == UNKNOWN else 0
