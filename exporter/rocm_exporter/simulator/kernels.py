"""Where the drivers that can be simulated differ from one another."""

import errno
from dataclasses import dataclass, replace


@dataclass(frozen=True, kw_only=True)
class Kernel:
    release: str
    module_version: str | None = None  # only AMD's out-of-tree driver has one
    reset_errno: int  # of a sensor read during a reset
    mi300_table: str | None  # None leaves the card's own
    has_aca_files: bool  # MI300's ECC counts are in aca_BLOCK, not BLOCK_err_count
    counts_deferred_errors: bool = True
    flags_bad_pages_rightly: bool = True  # or else every one is F
    lists_absent_firmware: bool = False  # with version 0
    hides_vf_links: bool = False  # or else every XGMI link of a virtual function reads down
    apu_vram_drifts: bool = False  # KFD subtracts freed GTT that it never added
    has_crc_kfd_ids: bool = True  # or else they are made with hash_32
    has_partition_ids: bool = False  # or else each has the chip's unique id
    # Wording of the log
    device_prefix: str = "amdgpu: "
    names_gpu_always: bool = True  # or else ring timeouts and KFD's lines have no address
    reset_begin: str = "GPU reset begin!"
    reset_failed: str = "GPU reset(1) failed"
    pci_error: str = "[drm] PCI error: detected callback, state(2)!!"
    pci_report: str = "aer_status: 0x00008000, aer_mask: 0x00010000"
    poison_created: str = "{1}Poison is created"
    poison_consumed: tuple[str, ...] = (
        "{2}poison is consumed by client 10, kick off gpu reset flow",
    )
    process: str = "Process information: process {0} pid {1} thread {0} pid {1}"


LINUX_6_12 = Kernel(
    release="6.12.0-simulated",
    reset_errno=errno.EPERM,
    mi300_table="1.5",
    has_aca_files=False,
    apu_vram_drifts=True,
)
# It drives no MI300, so those get the oldest table that any driver gives them here.
LINUX_6_1 = replace(
    LINUX_6_12,
    release="6.1.0-simulated",
    counts_deferred_errors=False,
    lists_absent_firmware=True,
    flags_bad_pages_rightly=False,
    apu_vram_drifts=False,
    has_crc_kfd_ids=False,
    names_gpu_always=False,
    poison_created="Poison is created, no user action is needed.",
    poison_consumed=("RAS poison consumption, unmap queue flow succeeded: client id 10",),
)
LINUX_7_2 = Kernel(
    release="7.2.0-simulated",
    reset_errno=errno.EBUSY,
    mi300_table="1.9",
    has_aca_files=True,
    hides_vf_links=True,
    has_partition_ids=True,
    device_prefix="",
    reset_begin="GPU reset begin!. Source:  1",
    reset_failed="GPU reset(1) failed with error -62",
    pci_error="amdgpu {address}: PCI error: detected callback!!",
    process=" Process {0} pid {1} thread {0} pid {1}",
)
LINUX_7_3 = replace(
    LINUX_7_2,
    release="7.3.0-simulated",
    has_aca_files=False,
    pci_report="aer_uncor_status: 0x00008000, aer_uncor_mask: 0x00010000",
    poison_created="{1} RAS poison is created, no user action is needed.",
    poison_consumed=(
        *LINUX_7_2.poison_consumed,
        "{2} GPU reset for gfx RAS poison consumption is issued!",
    ),
)
# AMD's own driver on a distribution's kernel, as most clusters run it.
OUT_OF_TREE = replace(
    LINUX_7_2,
    release="6.8.0-simulated",
    module_version="6.16.6",
    mi300_table=None,
    hides_vf_links=False,
    has_partition_ids=False,
    device_prefix="amdgpu: ",
    reset_begin="GPU reset begin!",
)
KERNELS = {
    "6.1": LINUX_6_1,
    "6.12": LINUX_6_12,
    "7.2": LINUX_7_2,
    "7.3": LINUX_7_3,
    "out-of-tree": OUT_OF_TREE,
}
