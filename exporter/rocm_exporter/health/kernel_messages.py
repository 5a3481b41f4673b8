"""Classes amdgpu's lines in the kernel log.

Each pattern must match at the start of the driver's own words. Lines also quote process names,
which users choose.
"""

import re
from typing import NamedTuple

_PREFIX = re.compile(
    r"(?:amdgpu (?P<gpu>[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]): |(?=amdgpu: |\[drm))"
    r"(?:amdgpu: |AER: |\[drm\] |\[drm:[\w.]+ \[amdgpu\]\] |\*ERROR\* |\{\d+\}| )*"
)
_PROCESS = re.compile(r"[Pp]rocess (.{0,15}) pid (\d{1,9}) thread ")
_DIE = r"(?:socket: \d+, die: \d+,? )?"
_ECC_COUNT = _DIE + r"\d+ (?:new )?{} hardware errors detected(?! in total| in \w+, instance)"
_CORRECTED_PCIE_ERRORS = "RxErr|BadTLP|BadDLLP|Rollover|Timeout|NonFatalErr|CorrIntErr|HeaderOF"

# The kind of line, the event that it counts as, and its pattern. The first match wins.
_KINDS: list[tuple[str, str | None, str]] = [
    ("page_fault", "page_fault", r"\[\w+\] (?:(?:no-)?retry )?page fault|GPU fault detected"),
    ("process_detail", None, r"(?:(?:for|in) process|Process) .* pid \d"),
    ("fault_detail", None, r"in page starting at|\w*VM_L2_PROTECTION_FAULT|cookie node_id"),
    ("illegal_opcode", "illegal_opcode", r"Illegal (?:opcode|register access|instruction) in"),
    ("ring_timeout", "ring_timeout", r"ring \S+ timeout"),
    ("ring_reset_begin", None, r"Starting \S+ ring reset"),
    ("ring_reset_done", None, r"Ring \S+ reset succeeded"),
    ("ring_reset_failed", None, r"Ring \S+ reset fail"),  # a reset of the whole GPU follows
    ("ring_test_failed", "queue_hang", r"ring \S+ test failed"),
    ("mes_hang", "queue_hang", r"MES(?:\(\d+\))? failed to respon[ds]"),
    ("mes_hang", "queue_hang", r"MES might be in unrecoverable state"),
    ("queue_hang", "queue_hang", r"qcm fence wait loop timeout"),
    ("queue_hang", "queue_hang", r"The cp might be in an unrecoverable state"),
    ("queue_hang", "queue_hang", r"HIQ MQD's queue_doorbell_id0 is not 0"),
    ("ip_block_hung", "queue_hang", r"IP block:\S+ is hung"),
    ("reset_begin", "reset", r"GPU reset begin!"),
    ("reset_failed", "reset_failed", r"GPU jobs stop begin!"),  # in place of a reset, until reboot
    ("reset_done", None, r"GPU reset\(\d+\) succeeded"),
    ("reset_detail", None, r"GPU reset succeeded, trying to resume|(?:BACO|MODE\d|PCI) reset$"),
    ("reset_failed", "reset_failed", r"GPU reset\(\d+\) failed"),
    ("hive_reset_failed", "reset_failed", r"GPU reset end with ret = -"),
    ("hive_reset_failed", "reset_failed", r"GPU Recovery Failed"),
    ("reset_step_failed", "reset_failed", r"ASIC reset failed"),
    ("resume_failed", "reset_failed", r"resume of IP block <\w+> failed"),
    ("resume_failed", "reset_failed", r"amdgpu_device_ip_resume failed"),
    ("vram_lost", "vram_lost", r"VRAM is lost due to GPU reset"),
    ("coredump", None, r"AMDGPU device coredump file has been created"),
    ("wedged_recovered", None, r"device wedged, but recovered"),
    ("ras_uncorrectable", "ecc_uncorrectable", r"[Uu]ncorrectable hardware error\(ERREVENT"),
    ("ras_uncorrectable", "ecc_uncorrectable", _ECC_COUNT.format("uncorrectable")),
    ("ras_correctable", "ecc_correctable", _ECC_COUNT.format("correctable")),
    ("ras_deferred", "ecc_deferred", _ECC_COUNT.format("deferred")),
    # Every GPU of a hive logs this for one GPU's error, so it blames none.
    ("ras_aca", None, r"\[Hardware Error\]: Accelerator Check Architecture events logged"),
    ("ras_detail", None, rf"\[Hardware Error\]|Error Address\(PA\)|{_DIE}\d+ \w+ hardware errors"),
    ("ras_poison_created", "ecc_deferred", r"(?:RAS p|P)oison is created"),
    ("ras_poison_consumed", "ecc_uncorrectable", r"poison is consumed by"),
    ("ras_poison_consumed", "ecc_uncorrectable", _DIE + r"\d+ new poison consumption detected"),
    ("bad_page_threshold", "bad_page_threshold", r"Saved bad pages \d+ reaches threshold"),
    ("bad_page_threshold", "bad_page_threshold", r"RAS records:\d+ exceed threshold"),
    ("bad_page_threshold", "bad_page_threshold", r"This GPU is in BAD status"),
    ("device_lost", "device_lost", r"device lost from bus"),
    ("device_lost", "device_lost", r"SMU: response:0xFFFFFFFF"),
    ("smu_hang", "firmware_timeout", r"SMU: (?:I'm not done with your previous|No response)"),
    ("smu_hang", "firmware_timeout", r"Failed to send message 0x\w+, response 0x0$"),
    ("smu_hang", "firmware_timeout", r"Failed to export SMU metrics table"),
    ("smu_hang", "firmware_timeout", r"Msg issuing pre-check failed"),
    ("overheat", "overheat", r"ERROR: GPU over temperature range"),
    ("overheat", "overheat", r"ERROR: GPU HW Critical Temperature Fault"),
    ("throttled", "thermal_throttling", r"WARN: GPU is throttled, .*\b(?:Prochot|SOC|VR|HBM)\b"),
    ("throttled", "thermal_throttling", r"WARN: GPU thermal throttling temperature reached"),
    # aer_status is logged for corrected errors too, at one level. The lines after it tell which.
    ("pcie_report", None, r"aer_status: "),
    ("pcie_corrected", None, rf"\[ ?\d+\] (?:{_CORRECTED_PCIE_ERRORS})\b"),
    ("pcie_error", "pcie_error", r"aer_uncor_severity: "),
    ("pcie_error", "pcie_error", r"PCIe Bus Error: severity=Uncorrect"),
    ("pcie_frozen", "pcie_error", r"PCI error: detected callback, state\(2\)"),
    ("pcie_frozen", "pcie_error", r"pci_channel_io_frozen"),
    ("pcie_abandoned", None, r"pci_channel_io_perm_failure|No support for XGMI hive yet"),
    ("pcie_error", "pcie_error", r"PCI error: detected callback"),
    ("pcie_recovered", None, r"PCIe error recovery succeeded"),
    ("pcie_recovery_failed", "reset_failed", r"PCIe error recovery failed"),
    ("pcie_resumed", None, r"PCI error: resume callback"),
    ("driver_bound", None, r"Initialized amdgpu .* for (?P<gpu>[0-9a-f:]+\.[0-7]) on minor"),
]
_PATTERNS = [(kind, event, re.compile(pattern)) for kind, event, pattern in _KINDS]
EVENTS = tuple(sorted({event for _, event, _ in _KINDS if event}))


class Message(NamedTuple):
    kind: str
    event: str | None  # None for a line that only adds to another
    pattern: str
    gpu: str | None
    text: str  # the driver's own words
    process: str | None
    pid: int | None


def classify(line: str) -> Message | None:
    """None for a line that tells of no fault."""
    prefix = _PREFIX.match(line)
    if not prefix:
        return None
    text = line[prefix.end() :]
    for kind, event, pattern in _PATTERNS:
        if match := pattern.match(text):
            process = _PROCESS.search(text)
            return Message(
                kind=kind,
                event=event,
                pattern=pattern.pattern,
                gpu=prefix["gpu"] or match.groupdict().get("gpu"),
                text=text,
                process=process[1] if process else None,
                pid=int(process[2]) if process else None,
            )
    return None
