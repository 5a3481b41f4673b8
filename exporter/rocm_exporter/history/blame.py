"""Whether a fault or a reset counts against the GPU that shows it. When in doubt, it does not."""

import re
from collections.abc import Mapping, Sequence

from rocm_exporter.hardware.messages import ReadStatus
from rocm_exporter.health.events import LONGEST_RESET_SECONDS, LoggedEvent
from rocm_exporter.health.facts import GpuFacts
from rocm_exporter.health.kernel_messages import WORKLOAD_EVENTS
from rocm_exporter.health.monitor import Fault

UNCORRECTABLE, RESET_FAILED, LOST = GRAVE_FAULTS = ("ecc_uncorrectable", "reset_failed", "lost")
RESET = "reset"
BUS_FAILURES = ("device_lost", "pcie_error")  # the events that show a loss to be a failure
CAUSE_SECONDS = 60  # the driver resets a GPU within this of the fault that calls for it
_BY_AN_OPERATOR = re.compile(r"Source: +5$")  # AMDGPU_RESET_SRC_USER; older kernels do not say


def peers_of(gpu: GpuFacts) -> list[str]:
    return [peer.device.address for peer in gpu.hive if peer is not gpu]


def is_bystander(gpu: GpuFacts, fault: Fault, faults: Mapping[str, Sequence[Fault]]) -> bool:
    """Whether another GPU of its hive took it down. `faults` has each GPU's, by address."""
    if fault.finding.reason == UNCORRECTABLE:  # each GPU counts its own
        return False
    origin = gpu.reset_origin()
    reset = origin.logged["reset"] if origin and origin is not gpu else None
    # The driver's failure can come after we have given up waiting for it.
    if reset and abs(fault.began_at - reset.at) <= 2 * LONGEST_RESET_SECONDS:
        return True
    return any(
        abs(fault.began_at - other.began_at) <= LONGEST_RESET_SECONDS
        and (other.finding.reason == UNCORRECTABLE or other.began_at <= fault.began_at)
        for peer in peers_of(gpu)
        for other in faults[peer]
        if other.finding.reason in (UNCORRECTABLE, LOST)
    )


def has_failed_on_the_bus(gpu: GpuFacts) -> bool:
    """Absence alone is no failure: an operator removes GPUs, and some arrive late at boot."""
    if gpu.status is ReadStatus.LOST and gpu.problem:  # the kernel lists it, and nothing answers
        return True
    lines = (gpu.logged_after(event, "reset_done", "driver_bound") for event in BUS_FAILURES)
    worked_at = gpu.last_success_at
    return any(
        line and (worked_at is None or worked_at - line.at <= CAUSE_SECONDS) for line in lines
    )


def may_be_left_over(gpu: GpuFacts, reason: str) -> bool:
    """Whether the GPU came up with this fault, rather than having it anew in this boot."""
    if reason == UNCORRECTABLE:
        # As it starts, the driver counts what a warm reboot left: amdgpu_persistent_edc_harvesting.
        return UNCORRECTABLE in gpu.logged and not gpu.logged_after(UNCORRECTABLE, "driver_bound")
    return ("reset" if reason == RESET_FAILED else "device_lost") not in gpu.logged


class ResetCauses:
    """Follows the events in order, to tell the resets that nothing but the GPU explains."""

    def __init__(self) -> None:
        self._application_at: dict[str | None, float] = {}  # by GPU; None where a line names none
        self._uncorrectable_at: dict[str | None, float] = {}

    def note(self, logged: LoggedEvent) -> None:
        event = logged.event
        if event.event in WORKLOAD_EVENTS and event.pid:  # the kernel's own jobs have PID 0
            self._application_at[event.gpu] = logged.line.at
        elif event.event == UNCORRECTABLE:
            self._uncorrectable_at[event.gpu] = logged.line.at

    def is_unexplained(self, reset: LoggedEvent, gpu: GpuFacts) -> bool:
        peers = peers_of(gpu)
        if reset.resetting.intersection(peers) or _BY_AN_OPERATOR.search(reset.line.text):
            return False
        if reset.event.pid:  # amdkfd names the owner of a hung queue once the reset has begun
            return False
        # A hive's fatal error is reset by whichever GPU takes the interrupt first.
        causes = [self._uncorrectable_at.get(peer) for peer in peers]
        causes += [self._application_at.get(each) for each in (gpu.device.address, None)]
        return not any(at is not None and reset.line.at - at <= CAUSE_SECONDS for at in causes)
