"""What a PCI device id says of a board.

The ids are those of the kernel's amdgpu_drv.c, libdrm's amdgpu.ids, pci.ids and AMD's GPU operator.
"""

MI300A = 0x74A0
TWO_DIE_PACKAGES = (0x7408, 0x740C)  # MI250X, MI250

_INSTINCTS = {
    0x7388: "MI100",
    0x738C: "MI100",
    0x738E: "MI100",
    0x7390: "MI100 VF",
    0x7408: "MI250X",
    0x740C: "MI250X / MI250",
    0x740F: "MI210",
    0x7410: "MI210 VF",
    0x74A0: "MI300A",
    0x74A1: "MI300X",
    0x74A2: "MI308X",
    0x74A5: "MI325X",
    0x74A8: "MI308X HF",
    0x74A9: "MI300X HF",
    0x74B5: "MI300X VF",
    0x74B6: "MI308X VF",
    0x74B9: "MI325X VF",
    0x74BC: "MI308X HF VF",
    0x74BD: "MI300X HF VF",
    0x75A0: "MI350X",
    0x75A3: "MI355X",
    0x75A8: "MI350P",
    0x75B0: "MI350X VF",
    0x75B3: "MI355X VF",
    0x75B8: "MI350P VF",
}
# These share their ids with Radeon Pro cards, so only these revisions are Instincts.
_INSTINCTS_BY_REVISION = {
    0x66A1: {2: "MI60 / MI50"},
    0x6860: {0: "MI25", 1: "MI25", 2: "MI25", 4: "MI25x2"},
    0x6864: {4: "MI25x2"},
    0x686C: {0: "MI25 VF", 1: "MI25 VF", 2: "MI25 VF", 4: "MI25x2 VF", 6: "MI25 VF"},
}
# A guest sees no physfn link, so only the device id tells a virtual function. MI300 and MI350 keep
# a range each for them. The rest are of MI100, MI210, MI25, and the Radeon Pro S7150, V620, Navi 22
# and V710.
VIRTUAL_FUNCTIONS = frozenset(
    {*range(0x74B0, 0x74C0), *range(0x75B0, 0x75C0)}
    | {0x7390, 0x7410, 0x686C, 0x692F, 0x73AE, 0x73CE, 0x7461}
)
_FEWER_XCCS = {MI300A: 6} | dict.fromkeys((0x74A2, 0x74A8, 0x74B6, 0x74BC, 0x75A8, 0x75B8), 4)


def instinct_name(device_id: int, revision: int | None) -> str | None:
    """None for any other board, and for one that is newer than this list."""
    name = _INSTINCTS.get(device_id)
    if not name and revision is not None:
        name = _INSTINCTS_BY_REVISION.get(device_id, {}).get(revision)
    return f"AMD Instinct {name}" if name else None


def usual_xccs(device_id: int) -> int:
    """Of a chip that can be partitioned, for when the driver does not list them."""
    return _FEWER_XCCS.get(device_id, 8)
