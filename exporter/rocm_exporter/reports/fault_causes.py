"""The causes that the history shows: a GPU that failed, a job's own fault, a link, the network.

They go by a fault's name. Its state does not tell, since a site chooses what is unhealthy.
"""

from collections.abc import Iterator, Mapping, Sequence

from rocm_exporter.history.blame import CAUSE_SECONDS
from rocm_exporter.reports.causes import JOB, OPERATOR, USER, Cause, JobRun, first_few, some_gpus
from rocm_exporter.reports.query import JobFault

GPU_FAILED, APPLICATION_FAULT = "gpu_failed", "application_fault"
SLOW_LINK, NETWORK = "slow_link", "network"

_OUT_OF_ORDER = {  # no work can run while one of these lasts
    "lost": "fell off the bus",
    "device_lost": "fell off the bus",
    "unbound": "lost its driver",
    "unresponsive": "stopped answering",
    "firmware_frozen": "had frozen firmware",
    "reset_failed": "failed to reset",
}
_RESETS = {"reset": "was reset", "hive_reset": "was reset with the rest of its hive"}
_ONE_OFF_FAULTS = {  # the finding outlasts them, and harms no job that comes later
    "ecc_uncorrectable": "had an uncorrectable memory error",
    "overheat": "overheated",
}
_OF_APPLICATIONS = {
    "page_fault": "used an address that was not its own",
    "illegal_opcode": "ran an illegal instruction",
    "ring_timeout": "had work that timed out",
    "queue_hang": "had a queue that hung",
}
_OF_LINKS = {
    "xgmi_link_down": "had an XGMI link down",
    "pcie_width": "had a PCIe link with lanes missing",
    "pcie_replays": "had a PCIe link that kept sending again",
}
_OF_NICS = {
    "nic_down": "was down",
    "nic_flapping": "kept going down and up",
    "nic_slow": "ran slower than the node's other ports",
    "nic_errors": "had rising errors",
}
_NETWORK_ADVICE = "That stalls or ends work across nodes. Check the cable and the switch's port."
_OF_THE_LAST_HOUR = ("nic_errors", "pcie_replays")  # the finding outlasts the fault
_TIMEOUT_SECONDS = 2100  # a job that a lost link stops may wait for half an hour before it ends


def fault_causes(run: JobRun) -> Iterator[Cause]:
    faults = run.facts.faults
    new = [fault for fault in faults if not _is_earlier(run, fault)]
    failures = [*_named(faults, _OUT_OF_ORDER), *_named(new, _ONE_OFF_FAULTS)]
    # A GPU that fails makes its programs fault, and a program that hangs gets its GPU reset.
    own = [f for f in _named(new, _OF_APPLICATIONS) if f.is_own and not _follows(run, f, failures)]
    failures += [reset for reset in _named(new, _RESETS) if not _follows(run, reset, own)]
    if failures:
        yield _gpu_failed(run, sorted(failures, key=lambda fault: fault.start))
    if own:
        yield _application_fault(run, own)
    if links := [fault for fault in _named(faults, _OF_LINKS) if _may_use_link(run, fault)]:
        yield _slow_link(run, links)
    if _may_use_network(run):
        if nics := _nic_faults(run):
            yield _network(run, nics)
        elif cut := [g.gpu for g in run.gpus if 0 < g.after_link_loss_seconds <= _TIMEOUT_SECONDS]:
            yield _lost_link(run, cut)


def harmless_faults(run: JobRun) -> Iterator[str]:
    """In words, those of the network that are not named as a cause."""
    after_loss = max((gpu.after_link_loss_seconds for gpu in run.gpus), default=0.0)
    if (after_loss or _nic_faults(run)) and not _may_use_network(run):
        yield (
            "A NIC had a fault, but no RDMA was sent. "
            f"That matters only if the {run.noun} ran on other nodes too."
        )
    elif after_loss > _TIMEOUT_SECONDS:
        yield f"A NIC lost its link, and the {run.noun} went on."


def _may_use_link(run: JobRun, fault: JobFault) -> bool:
    neighbours = [gpu for gpu in run.gpus if run.node_of(gpu.gpu) == run.node_of(fault.gpu)]
    return fault.name != "xgmi_link_down" or len(neighbours) > 1


def _may_use_network(run: JobRun) -> bool:
    """An array's tasks and a workload's pods may each keep to one node."""
    known = [gpu.used_network for gpu in run.gpus if gpu.used_network is not None]
    return (run.noun == JOB and len(run.facts.nodes) > 1) or any(known) or not known


def _nic_faults(run: JobRun) -> list[JobFault]:
    """The finding of flapping outlasts it by an hour."""
    has_lost_link = any(gpu.after_link_loss_seconds for gpu in run.gpus)
    return [
        fault
        for fault in _named(run.facts.faults, _OF_NICS)
        if fault.name != "nic_flapping" or has_lost_link or not _is_earlier(run, fault)
    ]


def _gpu_failed(run: JobRun, faults: Sequence[JobFault]) -> Cause:
    # The rest of a hive is only reset along with the GPU that failed.
    gpus = _places([fault for fault in faults if fault.name != "hive_reset"] or faults)
    when = "before" if all(_is_earlier(run, fault) for fault in faults) else "while"
    subject = "A GPU" if len(gpus) == 1 else f"{len(gpus)} GPUs"
    return Cause(
        kind=GPU_FAILED,
        owner=OPERATOR,
        summary=f"{subject} failed {when} the {run.noun} ran.",
        evidence=_evidence(run, faults, _OUT_OF_ORDER | _RESETS | _ONE_OFF_FAULTS),
        advice=f"Check the {run.noun}'s results, and give the operators this report.",
        gpus=gpus,
        weight=3,
    )


def _application_fault(run: JobRun, faults: Sequence[JobFault]) -> Cause:
    words = {name: f"ran a process of it that {did}" for name, did in _OF_APPLICATIONS.items()}
    return Cause(
        kind=APPLICATION_FAULT,
        owner=USER,
        summary=f"The {run.noun}'s own GPU code faulted.",
        evidence=_evidence(run, faults, words),
        advice="Debug its kernels. If it happens on only one GPU, tell the operators.",
        gpus=_places(faults),
        weight=2,
    )


def _slow_link(run: JobRun, faults: Sequence[JobFault]) -> Cause:
    gpus = _places(faults)
    return Cause(
        kind=SLOW_LINK,
        owner=OPERATOR,
        summary=f"A link was faulty on {some_gpus(len(gpus))}.",
        evidence=_evidence(run, faults, _OF_LINKS),
        advice="That slows copies and collective calls. The runbook says how to mend it.",
        gpus=gpus,
        weight=0.2,
    )


def _network(run: JobRun, faults: Sequence[JobFault]) -> Cause:
    is_cut = any(fault.name in ("nic_down", "nic_flapping") for fault in faults)
    return Cause(
        kind=NETWORK,
        owner=OPERATOR,
        summary=f"A NIC that serves the {run.noun}'s GPUs had a fault.",
        evidence=_evidence(run, faults, _OF_NICS),
        advice=_NETWORK_ADVICE,
        nics=_places(faults),
        weight=1 if is_cut else 0.2,
    )


def _lost_link(run: JobRun, gpus: Sequence[str]) -> Cause:
    """One short loss is no finding, but it can use up RDMA's retries."""
    return Cause(
        kind=NETWORK,
        owner=OPERATOR,
        summary=f"A NIC lost its link while the {run.noun} ran.",
        evidence=first_few(f"A NIC that serves {gpu} went down." for gpu in gpus),
        advice=_NETWORK_ADVICE,
        gpus=tuple(gpus),
        weight=1,
    )


def _named(faults: Sequence[JobFault], names: Mapping[str, str]) -> list[JobFault]:
    return [fault for fault in faults if fault.name in names]


def _is_earlier(run: JobRun, fault: JobFault) -> bool:
    return fault.is_earlier or fault.start < run.facts.start  # release 0.2 gives only the time


def _follows(run: JobRun, fault: JobFault, others: Sequence[JobFault]) -> bool:
    return any(
        0 <= fault.start - other.start <= CAUSE_SECONDS
        and run.node_of(fault.gpu) == run.node_of(other.gpu)
        for other in others
    )


def _places(faults: Sequence[JobFault]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(fault.place for fault in faults))


def _evidence(run: JobRun, faults: Sequence[JobFault], words: Mapping[str, str]) -> tuple[str, ...]:
    def when(fault: JobFault) -> str:
        if not _is_earlier(run, fault):
            return f"in minute {(fault.start - run.facts.start) // 60 + 1:.0f}"
        doubt = ". It may have stopped by then" if fault.name in _OF_THE_LAST_HOUR else ""
        return f"since before the {run.noun} came{doubt}"

    return first_few(f"{fault.place} {words[fault.name]}, {when(fault)}." for fault in faults)
