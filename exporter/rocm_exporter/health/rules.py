"""The table of health rules. The findings and docs/runbook.md both come from it."""

from collections.abc import Iterable
from dataclasses import dataclass

from rocm_exporter.health import checks, stuck_clock
from rocm_exporter.model import DEGRADED, UNHEALTHY, UNKNOWN, Finding

# From the mildest to the most severe. ADDRESS stands for the GPU's.
ACTIONS = {
    "watch": "Nothing to do now. Look into it if it comes back.",
    "check_application": "Find the workload that was running; the hardware is probably sound.",
    "check_cooling": "Check fans, airflow, coolant and inlet temperature.",
    "check_link": "Check the NIC's cable, its transceivers and its port on the switch.",
    "reset": "Drain the GPU, or its whole XGMI hive, and run "
    "`amd-smi reset --gpureset --gpu ADDRESS`.",
    "reboot": "Drain the node, save `dmesg` and the ECC counts, which a reboot erases, and reboot.",
    "replace": "Drain the node, and have the board replaced.",
}
AFTER_EVENT = "`event_seconds` after the kernel last logged it"
AFTER_COUNT = "when the driver's count is within the threshold again, as after a reload"
AFTER_RATE = "when the last hour's count is at most half the threshold"
AFTER_COOLING = "once the GPU has cooled by `temperature_hysteresis_celsius`"
WHEN_ANSWERING = "when the GPU answers again"


def most_severe(actions: Iterable[str]) -> str:
    return max(actions, key=list(ACTIONS).index)


def advice_on(finding: Finding, gpu: str) -> str:
    """As `advice`, but that a GPU which is out of service is never said to need nothing."""
    if finding.state == UNHEALTHY and finding.action == "watch":
        clears = finding.clears and f" This clears {finding.clears}."
        return f"It is out of service.{clears}".replace("ADDRESS", gpu)
    return advice(finding.action, gpu)


def advice(action: str, gpu: str) -> str:
    """What to do, in words. Empty for an action that only a newer exporter knows."""
    return ACTIONS.get(action, "").replace("ADDRESS", gpu)


@dataclass(frozen=True)
class Rule:
    reason: str
    state: str
    action: str
    meaning: str
    clears: str
    check: checks.Check | None  # None where the monitor or the history decides
    sustained: bool = False  # must last `sustain_seconds` to count
    lingers: bool = False  # must stay away for `recovery_seconds` to clear
    outlasts_reboot: bool = False  # found again after one, it is the same finding

    def finding(self, evidence: str, since: float) -> Finding:
        return Finding(
            reason=self.reason,
            state=self.state,
            action=self.action,
            evidence=evidence,
            since=since,
            clears=self.clears,
        )


RECURRING = Rule(
    "recurring",
    UNHEALTHY,
    "replace",
    "This board keeps failing, and a reboot will not mend it. It has had an uncorrectable error, "
    "failed a reset or been lost on `recurring_faults` separate occasions, or it has had "
    "`recurring_resets` resets that are not blamed on an application. `rocm-exporter history` "
    "prints the record for the vendor.",
    "when the board is replaced, or with `rocm-exporter ack --in-service` once it is repaired",
    None,
    outlasts_reboot=True,
)

RULES = (
    RECURRING,
    Rule(
        "lost", UNHEALTHY, "reboot",
        "The GPU has left the PCI bus, or did not come back after a reboot. If a power cycle does "
        "not bring it back, reseat it.",
        f"{WHEN_ANSWERING}, or another board takes its slot", checks.lost, outlasts_reboot=True,
    ),
    Rule(
        "unbound", UNHEALTHY, "reboot",
        "An AMD GPU is on the PCI bus, but has no driver. `dmesg` says why amdgpu gave up on it. "
        "This is not reported in the first ten minutes after a boot, or in the two minutes that a "
        "working GPU is allowed for a driver reload. A GPU that vfio-pci holds is ignored.",
        "when a driver takes the GPU", checks.unbound,
    ),
    Rule(
        "unresponsive", UNHEALTHY, "reset",
        "The GPU does not answer. A read of its sensors or ECC counts has taken longer than "
        "`deadline`, or keeps killing the process that reads, as a crash in the driver does.",
        WHEN_ANSWERING, checks.unresponsive,
    ),
    Rule(
        "reset_failed", UNHEALTHY, "reboot",
        "The driver failed to reset, wake or start the GPU, or a reset has not ended after five "
        "minutes.",
        "when a later reset succeeds, or the driver is reloaded", checks.reset_failed,
    ),
    Rule(
        "ecc_uncorrectable", UNHEALTHY, "reboot",
        "The GPU has had more uncorrectable ECC errors than `uncorrectable_errors` allows. That "
        "includes corrupt data that it has already used (consumed poison), so results computed on "
        "it may be wrong. Most drivers tell of that only in the kernel log. Replace the board if "
        "this happens again.",
        AFTER_COUNT, checks.ecc_uncorrectable,
    ),
    Rule(
        "bad_page_limit", UNHEALTHY, "replace",
        "The driver says that the GPU has reached its limit of bad memory pages.",
        "when the node restarts and the driver does not say so again", checks.bad_page_limit,
        outlasts_reboot=True,
    ),
    Rule(
        "temperature_critical", UNHEALTHY, "check_cooling",
        "A sensor is within 2 C of the limit at which the driver powers the node off.",
        AFTER_COOLING, checks.temperature_critical,
    ),
    Rule(
        "firmware_frozen", UNHEALTHY, "reset",
        "The GPU's firmware has stopped updating its table of metrics, so the exporter withholds "
        "those figures.",
        "when the table changes again", checks.firmware_frozen,
    ),
    Rule(
        "clock_stuck", UNHEALTHY, "reboot",
        "An Instinct, or one of its XCCs, has been busy for `sustain_seconds` at less than half of "
        "the lowest clock that can be set, so its work barely moves. Neither heat nor the power "
        "cap explains it. If it comes back after a power cycle, have the board's firmware "
        "reinstalled, or the board replaced.",
        "once the clock has risen and `recovery_seconds` have passed, or the driver is reloaded; "
        "an idle GPU keeps it", stuck_clock.clock_stuck,
        sustained=True, lingers=True,
    ),
    Rule(
        "firmware_unresponsive", DEGRADED, "reset",
        "The GPU's power management firmware does not answer: either every sensor fails, or the "
        "kernel log says so.",
        f"when a sensor answers, and {AFTER_EVENT} or at a reset", checks.firmware_unresponsive,
    ),
    Rule(
        "ecc_deferred", DEGRADED, "reboot",
        "The driver counts more deferred ECC errors than `deferred_errors` allows. That means that "
        "corrupt data was found in memory before anything used it. A reset does not clear the "
        "count.",
        AFTER_COUNT, checks.ecc_deferred,
    ),
    Rule(
        "hardware_error", DEGRADED, "watch",
        "The kernel logged an uncorrectable error. The exporter reads the ECC counts at once. "
        "Those, and any use of corrupt data, decide whether the GPU is unhealthy.",
        AFTER_EVENT, checks.logged("ecc_uncorrectable"),
    ),
    Rule(
        "ecc_correctable_rate", DEGRADED, "watch",
        "Correctable ECC errors are rising faster than `correctable_errors_per_hour`. No data was "
        "lost, but the memory may be failing. An old count that does not rise is not a fault.",
        AFTER_RATE, checks.ecc_correctable_rate,
    ),
    Rule(
        "pages_pending", DEGRADED, "reset",
        "Some bad memory pages are still waiting to be taken out of use, or could not be.",
        "when the driver has taken them out of use", checks.pages_pending,
    ),
    Rule(
        "pages_retired", DEGRADED, "replace",
        "The GPU has more bad memory pages than `retired_pages` allows.",
        "when the board is replaced, or you raise the threshold", checks.pages_retired,
        outlasts_reboot=True,
    ),
    Rule(
        "temperature_high", DEGRADED, "check_cooling",
        "A sensor has reached the card's own critical temperature, or is within "
        "`temperature_margin_celsius` of it. An APU reports no such limit, so "
        "`apu_critical_celsius` is used for it.",
        AFTER_COOLING, checks.temperature_high,
    ),
    Rule(
        "thermal_throttling", DEGRADED, "check_cooling",
        "Heat has slowed the GPU for more than `throttled_ratio` of the time, and this has lasted "
        "for `sustain_seconds`. On a GPU that does not measure that, such as an MI300 on Linux "
        "6.12, it means that the kernel keeps logging throttling. Running at the power cap is not "
        "a fault.",
        "after `recovery_seconds` without throttling", checks.thermal_throttling,
        sustained=True, lingers=True,
    ),
    Rule(
        "pcie_width", DEGRADED, "reboot",
        "The PCIe link is using fewer lanes than both the card and its slot have. A Radeon drops "
        "lanes to save power, so it is judged only under load. The link's speed is never judged. "
        "If a reboot does not help, reseat the card.",
        "after `recovery_seconds` at full width", checks.pcie_width,
        lingers=True, outlasts_reboot=True,
    ),
    Rule(
        "pcie_error", DEGRADED, "watch",
        "The kernel logged or counted a new PCIe error that the link could not correct, at the "
        "GPU, its bridges or its slot. The kernel may have reset the GPU to recover. If the error "
        "comes back, reseat the card.",
        "`event_seconds` after the last such error", checks.pcie_error,
    ),
    Rule(
        "pcie_replays", DEGRADED, "watch",
        "The PCIe link has to send packets again more often than `pcie_replays_per_hour` allows. A "
        "bad riser or cable can cause this.",
        AFTER_RATE, checks.pcie_replays,
    ),
    Rule(
        "xgmi_link_down", DEGRADED, "reboot",
        "An XGMI link to another GPU is down. Either it worked earlier, or this board has fewer "
        "links up than others in its hive. If a reboot does not help, have the boards at both ends "
        "checked.",
        "once the link has been up for `recovery_seconds`", checks.xgmi_link_down,
        lingers=True, outlasts_reboot=True,
    ),
    Rule(
        "reset", DEGRADED, "watch",
        "The driver reset the GPU, which ended the work on it.",
        AFTER_EVENT, checks.reset,
    ),
    Rule(
        "hive_reset", DEGRADED, "watch",
        "This GPU was reset with its whole XGMI hive, because of another GPU's fault.",
        "two minutes after the reset ends", checks.hive_reset,
    ),
    Rule(
        "ring_timeout", DEGRADED, "check_application",
        "Work on one of the GPU's rings, which are its command queues, did not finish in time.",
        AFTER_EVENT, checks.logged("ring_timeout"),
    ),
    Rule(
        "queue_hang", DEGRADED, "check_application",
        "The driver could not stop a queue of work, or the GPU's scheduler did not answer.",
        AFTER_EVENT, checks.logged("queue_hang"),
    ),
    Rule(
        "no_data", UNKNOWN, "watch",
        "The GPU could not be read, and no other finding explains why.",
        WHEN_ANSWERING, checks.no_data,
    ),
)  # fmt: skip

GPUS_MISSING = Rule(
    "gpus_missing",
    UNHEALTHY,
    "reboot",
    "The node has fewer GPUs on its PCI bus than `--expect-gpus`. This catches a GPU that was gone "
    "before the exporter started. Each die of an MI250X counts as a GPU, and so does a GPU that "
    "vfio-pci holds. Partitions do not count.",
    "when there are enough",
    None,
)
CORDONED = Rule(
    "cordoned",
    UNHEALTHY,
    "watch",  # release 0.2's `slurm health` fails on an action that it does not know
    "An operator has taken the GPU out of service with `rocm-exporter cordon`. This raises no "
    "alert. `rocm-exporter status` says who did it, and why.",
    "with `rocm-exporter cordon ADDRESS --undo`, or when the cordon's time is up",
    None,
)
NIC_DOWN, NIC_FLAPPING, NIC_SLOW, NIC_ERRORS = NIC_RULES = (
    Rule(
        "nic_down", DEGRADED, "check_link",
        "A port of an RDMA NIC has worked, in this boot or an earlier one, and has now been down "
        "for `sustain_seconds`. Jobs that span nodes fail or slow down. If its state is INIT, the "
        "link is there, so check the subnet manager. If the NIC has left the PCI bus, reseat it. "
        "If no driver has started it, `dmesg` says why.",
        "once the link has been up for `recovery_seconds`", None,
        sustained=True, lingers=True, outlasts_reboot=True,
    ),
    Rule(
        "nic_flapping", DEGRADED, "check_link",
        "A port of an RDMA NIC has lost its link more often than `nic_flaps_per_hour` allows. Each "
        "loss can stall or end a job that spans nodes.",
        AFTER_RATE, None,
    ),
    Rule(
        "nic_slow", DEGRADED, "check_link",
        "A port of an RDMA NIC runs at a lower speed than the node's other cards of its model. A "
        "collective call goes at the pace of its slowest link.",
        "once it has been as fast as the others for `recovery_seconds`", None,
        sustained=True, lingers=True, outlasts_reboot=True,
    ),
    Rule(
        "nic_errors", DEGRADED, "check_link",
        "A port of an RDMA NIC gets damaged data more often than `nic_errors_per_hour` allows, or "
        "has counted a new burst of errors. An old count that does not rise is not a fault.",
        AFTER_RATE, None,
    ),
)  # fmt: skip
BY_REASON = {rule.reason: rule for rule in (*RULES, GPUS_MISSING, *NIC_RULES, CORDONED)}
