"""Faults as Linux 6.1, 6.12, 7.2 and 7.3 log them, line by line."""

import pytest

from rocm_exporter.health.kernel_messages import classify
from tests.support.kernel_log import GPU, PREFIX, Reader, records

BARE = f"amdgpu {GPU}: "  # the PCI core's prefix, and the driver's own on 7.2
OTHER = "0000:15:00.0"
AER_STATUS = BARE + "aer_status: 0x00008000, aer_mask: 0x00010000"
FROZEN = "[drm] PCI error: detected callback, state(2)!!"
FROZEN_7_2 = [BARE + "PCI error: detected callback!!", BARE + "pci_channel_io_frozen: state(2)!!"]
RESUMING = PREFIX + "GPU reset succeeded, trying to resume"
SLOT_RESET = "PCI error: slot reset callback!!"
BEGIN = PREFIX + "GPU reset begin!"


def logged(*lines):
    return Reader().feed(records(*lines, prefix=""))


def is_resetting(reader, gpu=GPU):
    latest = reader.history.latest(gpu)
    return "reset" in latest and "reset_end" not in latest


@pytest.mark.parametrize(
    ("line", "event"),
    [
        (
            "{1} Uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!",
            "ecc_uncorrectable",
        ),
        ("Uncorrectable error detected in UMC inst: 2, chan_idx: 5", "ecc_uncorrectable"),
        ("{4} gfx RAS poison consumption is issued!", "ecc_uncorrectable"),
        ("RAS poison consumption, fall back to gpu reset flow: client id 10", "ecc_uncorrectable"),
        ("RLC gfx FED IRQ", "ecc_uncorrectable"),
        ("Queue preemption failed for queue with doorbell_id: 80004008", "queue_hang"),
        ("MES(0, 1) failed to respond to msg=REMOVE_QUEUE", "queue_hang"),
        ("failed to write reg 28b4 wait reg 28c6", "queue_hang"),
        ("VCN[0] is not responding, giving up!!!", "queue_hang"),
        ("SMU is in hanged state, failed to send smu message!", "firmware_timeout"),
        ("[powerplay] Failed to send message: 0x26, ret value: 0x0", "firmware_timeout"),
        ("socket: 1, aid: 2, hbm: 0, fw_status: 0x3, memory training failed", "reset_failed"),
        ("VF is in an unrecoverable state. Runtime Services are halted.", "reset_failed"),
        ("GPU jobs stop begin!", "reset_failed"),
        ("WARN: GPU is throttled, expect performance decrease. HBM.", "thermal_throttling"),
        ("WARN: GPU is throttled, expect performance decrease. PPT and SOC.", "thermal_throttling"),
        (
            "WARN: GPU thermal throttling temperature reached, expect performance decrease. GPU.",
            "thermal_throttling",
        ),
    ],
)
@pytest.mark.parametrize("prefix", [PREFIX, BARE])
def test_a_fault(prefix, line, event):
    assert logged(prefix + line).counts() == {event: 1}


@pytest.mark.parametrize(
    "line",
    [
        "WARN: GPU is throttled, expect performance decrease. PPT.",
        "[drm] ring 0 timeout to preempt ib",
        "Fence fallback timer expired on ring sdma0",
        "failed to read reg:1234",
        "SMU: unknown command msg_reg: 2a resp_reg: fe",
        "[powerplay] Failed to send message: 0x26, ret value: 0xfe",
        "MODE2 reset",  # an APU's suspend
        "[drm] *ERROR* comm: RLC x FED IRQ pid: 7 client-id:1 client: Unset ... Failed",
    ],
)
def test_no_fault(line):
    reader = logged(PREFIX + line)
    assert (reader.counts(), reader.ecc_reads, is_resetting(reader)) == ({}, [], False)


def test_a_preemption_that_keeps_timing_out():
    line = PREFIX + "HIQ MQD's queue_doorbell_id0 is not 0, Queue preemption time out"
    assert logged(line, line, line).counts() == {"queue_hang": 3}


def test_a_hang_on_eight_xccs_is_one_and_names_its_process():
    hang = [
        f"{BARE}XCC {n}: Queue preemption failed for queue with doorbell_id: 8" for n in range(8)
    ]
    reader = logged(*hang, BARE + "Queues reset on process python tid 40 thread worker pid 44")
    assert [(e.event, e.count, e.pid) for e in reader.history.recent()] == [("queue_hang", 1, 40)]
    assert logged(*hang, *hang).counts() == {"queue_hang": 2}


def test_a_virtual_function_logs_increases_where_bare_metal_logs_totals():
    reader = Reader()
    reader.history.note_virtual_functions([GPU])
    for gpu in (GPU, OTHER):
        line = f"amdgpu {gpu}: 1 uncorrectable hardware errors detected in umc block"
        reader.feed(records(line, line, line, prefix=""))
    assert reader.counts() == {"ecc_uncorrectable": 3}
    assert reader.counts(OTHER) == {"ecc_uncorrectable": 1}
    assert reader.ecc_reads.count(OTHER) == 1


@pytest.mark.parametrize(
    "lines",
    [
        [BARE + "PCIe Bus Error: severity=Corrected, type=Physical Layer, (Receiver ID)"],
        [BARE + "PCIe Bus Error: severity=Correctable, type=Data Link Layer, (Receiver ID)"],
        [BARE + "AER: aer_status: 0x00008000, aer_mask: 0x00002000", BARE + "   [15] HeaderOF"],
        ["nvme 0000:01:00.0: PCIe Bus Error: severity=Uncorrectable (Fatal), type=Inaccessible"],
    ],
)
def test_a_corrected_pcie_error_or_another_device_s_is_none(lines):
    reader = logged(*lines)
    assert (reader.history.recent(), reader.history.latest(GPU)) == ((), {})


@pytest.mark.parametrize(
    "lines",
    [
        [AER_STATUS, BARE + "AER: aer_uncor_severity: 0x00462030"],
        [
            BARE + "PCIe Bus Error: severity=Uncorrected (Non-Fatal), type=Transaction Layer",
            "[drm] PCI error: detected callback, state(1)!!",
            "[drm] No support for XGMI hive yet...",
        ],
        [
            BARE + "PCI error: detected callback!!",
            BARE + "pci_channel_io_normal: state(1)!!",
            BARE + "PCI error: resume callback!!",
        ],
    ],
)
def test_a_non_fatal_pcie_error_is_no_reset(lines):
    reader = logged(*lines)
    assert (reader.counts(), reader.counts(None)) == ({"pcie_error": 1}, {})


PCIE = {"pcie_error": 1, "reset": 1}
FAILED = {"reset": 1, "reset_failed": 1}


@pytest.mark.parametrize(
    ("during", "end", "counts"),
    [
        ([BEGIN, RESUMING], PREFIX + "GPU reset(1) succeeded!", {"reset": 1}),
        (
            [BARE + "GPU reset begin!. Source:  5", BARE + "resume of IP block <psp> failed -62"],
            BARE + "GPU reset end with ret = -62",
            FAILED,
        ),
        (
            [BEGIN, PREFIX + "ASIC reset failed with error, -62"],
            PREFIX + "GPU reset(1) failed",
            FAILED,
        ),
        ([AER_STATUS, FROZEN, RESUMING], "[drm] PCIe error recovery succeeded", PCIE),
        ([AER_STATUS, FROZEN], "[drm] PCI error: resume callback!!", PCIE),
        ([AER_STATUS, FROZEN], "[drm] No support for XGMI hive yet...", PCIE | FAILED),
        (
            [AER_STATUS, FROZEN, "[drm] " + SLOT_RESET],
            "[drm:amdgpu_pci_slot_reset [amdgpu]] *ERROR* PCIe error recovery failed, err:-62",
            PCIE | FAILED,
        ),
        (FROZEN_7_2, BARE + "PCIe error recovery succeeded", PCIE),
        (
            [*FROZEN_7_2, FROZEN_7_2[0]],
            BARE + "pci_channel_io_perm_failure: state(3)!!",
            PCIE | FAILED,
        ),
        (  # the link drops in a reset that is already running
            [BEGIN, AER_STATUS, FROZEN, "[drm] No support for XGMI hive yet..."],
            PREFIX + "GPU reset(1) succeeded!",
            PCIE,
        ),
        (
            [BEGIN, *FROZEN_7_2, BARE + "GPU reset(1) succeeded!", BARE + SLOT_RESET],
            BARE + "PCIe error recovery succeeded",
            PCIE | {"reset": 2},
        ),
    ],
)
def test_a_reset_is_open_until_its_last_line(during, end, counts):
    reader = logged(*during)
    assert is_resetting(reader)
    reader.feed(records(end, prefix=""))
    assert not is_resetting(reader)
    assert (reader.counts(), reader.counts(None)) == (counts, {})


def test_an_error_at_a_bridge_is_the_node_s_until_a_gpu_resumes():
    corrected = [f"amdgpu {OTHER}: aer_status: 0x1, aer_mask: 0x0", f"amdgpu {OTHER}:  [ 0] RxErr"]
    reader = logged(*corrected, FROZEN)
    assert (reader.counts(None), reader.counts(OTHER)) == (PCIE, {})
    assert is_resetting(reader, None)
    reader.feed(records(RESUMING, prefix=""))
    assert (reader.counts(), is_resetting(reader), is_resetting(reader, None)) == (
        PCIE,
        True,
        False,
    )
    assert not is_resetting(reader.feed(records("PCIe error recovery succeeded", prefix="[drm] ")))


def test_a_soft_reset_of_one_block_is_no_reset_of_the_gpu():
    steps = ["Starting gfx_v8_0 IP block soft reset", "Failed gfx_v8_0 IP block soft reset: -110"]
    reader = logged(*(BARE + step for step in ["ring gfx timeout, signaled seq=1", *steps]))
    assert reader.counts() == {"ring_timeout": 1}
    assert [line.text for line in reader.history.lines(GPU)][1:] == steps


def test_an_old_report_is_not_blamed():
    reader = logged(AER_STATUS).feed(records(FROZEN, prefix=""), now=200.0)
    assert (reader.counts(), reader.counts(None)) == ({}, PCIE)


def test_the_driver_s_address_is_read_from_its_greeting():
    assert classify(f"[drm] Initialized amdgpu 3.64.0 for {GPU} on minor 1").gpu == GPU
