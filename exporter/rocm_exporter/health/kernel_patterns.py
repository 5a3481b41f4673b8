"""The lines of amdgpu and amdkfd that tell of a fault. `make audit-kernels` checks them.

Each pattern must match at the start of the driver's own words, since lines also quote process
names, which users choose. What an application can provoke gets an event that blames no hardware.
"""

_DIE = r"(?:socket: \d+, die: \d+,? )?"
_ECC_COUNT = _DIE + r"\d+ (?:new )?{} hardware errors detected(?! in total| in \w+, instance)"
_CORRECTED_PCIE_ERRORS = "RxErr|BadTLP|BadDLLP|Rollover|Timeout|NonFatalErr|CorrIntErr|HeaderOF"

# The kind of line, the event that it counts as, and its pattern. The first match wins.
PATTERNS: list[tuple[str, str | None, str]] = [
    # An application's own mistakes.
    ("page_fault", "page_fault", r"\[\w+\] (?:(?:no-)?retry )?page fault|GPU fault detected"),
    ("process_detail", None, r"(?:(?:for|in|Queues reset on) process|Process) .* pid \d"),
    ("fault_detail", None, r"in page starting at|\w*VM_L2_PROTECTION_FAULT|cookie node_id"),
    ("illegal_opcode", "illegal_opcode", r"Illegal (?:opcode|register access|instruction) in"),
    # Rings, queues and their schedulers.
    ("ring_timeout", "ring_timeout", r"ring \S+ timeout(?! to preempt)"),
    ("ring_reset_begin", None, r"Starting \S+ ring reset"),
    ("ring_reset_done", None, r"Ring \S+ reset succeeded"),
    ("ring_reset_failed", None, r"Ring \S+ reset fail"),  # a reset of the whole GPU follows
    ("block_reset", None, r"(?:Starting|Successful|Failed) \S+ IP block soft reset"),  # likewise
    ("ring_test_failed", "queue_hang", r"ring \S+ test failed"),
    ("ring_test_failed", "queue_hang", r"IB test failed on"),
    ("mes_hang", "queue_hang", r"MES(?:\([\d, ]+\))? failed to respon[ds]"),
    ("mes_hang", "queue_hang", r"MES might be in unrecoverable state"),
    ("mes_hang", "queue_hang", r"MES(?:\([\d, ]+\))? ring buffer is full"),
    ("queue_hang", "queue_hang", r"qcm fence wait loop timeout"),
    ("queue_hang", "queue_hang", r"The cp might be in an unrecoverable state"),
    ("queue_hang", "queue_hang", r"HIQ MQD's queue_doorbell_id0 is not 0"),
    ("queue_hang", "queue_hang", r"Queue preemption failed for queue"),
    ("xcc_queue_hang", "queue_hang", r"XCC \d+: Queue preemption failed for queue"),
    ("queue_hang", "queue_hang", r"cp queue (?:preemption time out|pipe .* preemption failed)"),
    ("queue_hang", "queue_hang", r"CP HQD (?:IQ timer status|dequeue request) time out"),
    ("queue_hang", "queue_hang", r"SDMA RLC not idle"),
    ("flush_hang", "queue_hang", r"timeout waiting for kiq fence|wait for kiq fence error"),
    ("flush_hang", "queue_hang", r"failed to write reg \w+ wait reg"),
    ("flush_hang", "queue_hang", r"failed to flush HDP via KIQ timeout"),
    ("flush_hang", "queue_hang", r"Timeout waiting for (?:sem acquire in )?VM flush"),
    ("video_hang", "queue_hang", r"(?:UVD|VCE|VCN)\S* (?:decode |is )?not responding, giving up"),
    ("ip_block_hung", "queue_hang", r"IP block:\S+ is hung"),
    # Resets of the whole GPU. A virtual function's reset by its host logs the same lines.
    ("reset_begin", "reset", r"GPU reset begin!"),
    ("reset_done", None, r"GPU reset\(\d+\) succeeded"),
    ("reset_detail", None, r"GPU reset succeeded, trying to resume|(?:BACO|MODE\d|PCI) reset$"),
    ("reset_failed", "reset_failed", r"GPU reset\(\d+\) failed"),
    ("reset_failed", "reset_failed", r"GPU jobs stop begin!"),  # in place of a reset, until reboot
    ("hive_reset_failed", "reset_failed", r"GPU reset end with ret = -"),
    ("hive_reset_failed", "reset_failed", r"GPU Recovery Failed"),
    ("reset_step_failed", "reset_failed", r"ASIC reset failed"),
    ("reset_step_failed", "reset_failed", r"VF is in an unrecoverable state"),
    ("die_boot_failed", "reset_failed", r"socket: \d+, aid: \d+, (?:hbm: \d+, )?fw_status: "),
    ("resume_failed", "reset_failed", r"resume of IP block <\w+> failed"),
    ("resume_failed", "reset_failed", r"amdgpu_device_ip_resume failed"),
    ("vram_lost", "vram_lost", r"VRAM is lost due to GPU reset"),
    ("coredump", None, r"AMDGPU device coredump file has been created"),
    ("wedged_recovered", None, r"device wedged, but "),
    ("driver_bound", None, r"Initialized amdgpu .* for (?P<gpu>[0-9a-f:]+\.[0-7]) on minor"),
    # Memory. These bring an ECC read, so class no line that such a read logs each time.
    ("ras_uncorrectable", "ecc_uncorrectable", r"[Uu]ncorrectable hardware error\(ERREVENT"),
    ("ras_uncorrectable", "ecc_uncorrectable", r"Uncorrectable error detected in UMC"),
    ("ras_uncorrectable", "ecc_uncorrectable", r"CP ECC ERROR IRQ|CP EDC/ECC error detected"),
    ("ras_uncorrectable", "ecc_uncorrectable", _ECC_COUNT.format("uncorrectable")),
    ("ras_correctable", "ecc_correctable", _ECC_COUNT.format("correctable")),
    ("ras_deferred", "ecc_deferred", _ECC_COUNT.format("deferred")),
    # Every GPU of a hive logs this for one GPU's error, so it blames none.
    ("ras_aca", None, r"\[Hardware Error\]: Accelerator Check Architecture events logged"),
    ("ras_detail", None, rf"\[Hardware Error\]|Error Address\(PA\)|{_DIE}\d+ \w+ hardware errors"),
    ("ras_poison_created", "ecc_deferred", r"(?:RAS p|P)oison is created"),
    ("ras_poison_consumed", "ecc_uncorrectable", r"poison is consumed by"),
    # This one comes with a count, whenever that is read, and so is no further consumption.
    ("ras_poison_counted", "ecc_uncorrectable", _DIE + r"\d+ new poison consumption detected"),
    ("ras_poison_consumed", "ecc_uncorrectable", r"(?:GPU reset for )?\S+ RAS poison consumption"),
    ("ras_poison_consumed", "ecc_uncorrectable", r"RAS poison consumption, "),
    ("ras_poison_consumed", "ecc_uncorrectable", r"Poison detected in (?:VCN|JPEG)"),
    ("ras_poison_consumed", "ecc_uncorrectable", r"RLC \S+ FED IRQ"),
    ("bad_page_threshold", "bad_page_threshold", r"Saved bad pages \d+ reaches threshold"),
    ("bad_page_threshold", "bad_page_threshold", r"RAS records:\d+ exceed threshold"),
    ("bad_page_threshold", "bad_page_threshold", r"This GPU is in BAD status"),
    # The bus. pcie_recovery.py puts the pcie_ kinds together.
    ("device_lost", "device_lost", r"device lost from bus"),
    ("device_lost", "device_lost", r"SMU: response:0xFFFFFFFF"),
    ("pcie_report", None, r"aer_(?:cor_|uncor_)?status: "),  # the next lines tell the severity
    ("pcie_corrected", None, rf"\[ ?\d+\] (?:{_CORRECTED_PCIE_ERRORS})\b"),
    ("pcie_error", "pcie_error", r"aer_uncor_severity: "),
    ("pcie_error", "pcie_error", r"PCIe Bus Error: severity=Uncorrect"),
    ("pcie_frozen", "pcie_error", r"PCI error: detected callback, state\(2\)"),
    ("pcie_frozen", "pcie_error", r"pci_channel_io_frozen"),
    ("pcie_error", "pcie_error", r"PCI error: detected callback"),
    ("pcie_abandoned", None, r"pci_channel_io_perm_failure|No support for XGMI hive yet"),
    ("pcie_slot_reset", None, r"PCI error: slot reset callback"),
    ("pcie_recovered", None, r"PCIe error recovery succeeded"),
    ("pcie_recovery_failed", "reset_failed", r"PCIe error recovery failed"),
    ("pcie_resumed", None, r"PCI error: resume callback"),
    # The power management firmware. A message that it refuses is no fault.
    ("smu_hang", "firmware_timeout", r"SMU: (?:I'm not done with your previous|No response)"),
    ("smu_hang", "firmware_timeout", r"SMU is in hanged state"),
    ("smu_hang", "firmware_timeout", r"Failed to send message:? 0x\w+, re(?:sponse|t value:) 0x0$"),
    ("smu_hang", "firmware_timeout", r"Failed message: .* error code: 0x0$"),
    ("smu_hang", "firmware_timeout", r"No response from smu"),
    ("smu_hang", "firmware_timeout", r"Failed to export SMU metrics table"),
    ("smu_hang", "firmware_timeout", r"Msg issuing pre-check failed"),
    # Heat. PPT, the one other cause of throttling that is logged, is the power cap.
    ("overheat", "overheat", r"ERROR: GPU over temperature range"),
    ("overheat", "overheat", r"ERROR: GPU HW Critical Temperature Fault"),
    ("throttled", "thermal_throttling", r"WARN: GPU is throttled, .*\b(?:Prochot|SOC|VR|HBM)\b"),
    ("throttled", "thermal_throttling", r"WARN: GPU thermal throttling temperature reached"),
]

POISON_CONSUMED = "ras_poison_consumed"
# One fault logs these once for each part of the GPU, so only the same words again are another.
LOGGED_BY_PART = ("xcc_queue_hang", "die_boot_failed")
