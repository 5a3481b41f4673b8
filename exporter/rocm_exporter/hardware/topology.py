"""KFD's topology: which partitions each GPU has, and the ids that name them under kfd/proc."""

import os
import struct
from collections import defaultdict
from dataclasses import dataclass

from rocm_exporter.hardware.files import list_names, parse_int, read_count, read_hex, read_text

GIB = 1 << 30
# XCCs of the chips that can be partitioned, by PCI device id: MI300A, MI308X; the others have 8.
_XCCS = {0x74A0: 6, 0x74A2: 4, 0x74A8: 4, 0x74B6: 4, 0x74BC: 4}
_PARTITIONS = {"DPX": 2, "TPX": 3, "QPX": 4}  # CPX has one for each XCC


@dataclass(frozen=True, kw_only=True)
class KfdNode:
    """A whole GPU, or one partition."""

    kfd_id: int | None
    folder: str | None = None  # None where the topology is denied and the rest was derived
    render_minor: int | None = None
    xccs: int = 1
    compute_units: int | None = None
    memory_bytes: int | None = None
    gfx_target: str | None = None
    hive: int | None = None


def read_topology(nodes_folder: str, addresses: list[str]) -> dict[str, list[KfdNode]]:
    """Each GPU's nodes, in partition order. A GPU whose files are denied has no entry."""
    found: dict[str, dict[int, KfdNode]] = defaultdict(dict)
    for name in list_names(nodes_folder):
        folder = f"{nodes_folder}/{name}"
        properties = _read_properties(f"{folder}/properties")
        if not properties.get("simd_count"):  # a CPU
            continue
        domain, location = properties.get("domain", 0), properties.get("location_id", 0)
        # A partition's number stands where the PCI function would, unless that function exists.
        partition = 0 if _address(domain, location) in addresses else location & 7
        found[_address(domain, location - partition)][partition] = _node(folder, properties)
    return {address: [nodes[key] for key in sorted(nodes)] for address, nodes in found.items()}


def derive_nodes(
    address: str, device_folder: str, render_minor: int | None, *, ask_mode: bool = True
) -> list[KfdNode]:
    """What the topology would say, from PCI files alone. The ids are guesses until one matches.

    The partition modes are read from registers. Unasked or UNKNOWN, the GPU is taken as whole.
    """
    device_id = read_hex(f"{device_folder}/device") or 0
    can_be_divided = os.path.exists(f"{device_folder}/current_compute_partition")
    all_xccs = _XCCS.get(device_id, 8) if can_be_divided else 1
    mode = memory_mode = ""
    if ask_mode:
        mode = read_text(f"{device_folder}/current_compute_partition") or ""
        memory_mode = read_text(f"{device_folder}/current_memory_partition") or ""
    count = all_xccs if mode == "CPX" else _PARTITIONS.get(mode, 1)
    xccs = all_xccs // count
    sizes = _memory_sizes(
        read_count(f"{device_folder}/mem_info_vram_total") or 0,
        count,
        banks=parse_int(memory_mode.removeprefix("NPS")) or 1,
    )
    subsystem = [
        read_hex(f"{device_folder}/subsystem_{part}") or 0 for part in ("vendor", "device")
    ]
    domain, bus, slot, function = (int(part, 16) for part in address.replace(".", ":").split(":"))
    # kfd_generate_gpu_id in the kernel's kfd_topology.c
    chip = struct.pack("<IHHIII", slot << 3 | function, *subsystem, domain, device_id, bus)
    return [
        KfdNode(
            kfd_id=_crc16(chip + struct.pack("<QHH", size, index * xccs, xccs)) if size else None,
            render_minor=None if render_minor is None else render_minor + index,
            xccs=xccs,
        )
        for index, size in enumerate(sizes)
    ]


def _memory_sizes(total: int, partitions: int, banks: int) -> list[int]:
    """Memory banks are equal, but for the last, from which the firmware takes a few MiB."""
    if partitions % banks:
        return [total // partitions] * partitions
    nominal = -(-total // GIB) * GIB // banks
    each = partitions // banks
    sizes = [nominal] * (banks - 1) + [max(0, total - nominal * (banks - 1))]
    return [size // each for size in sizes for _ in range(each)]


def _crc16(data: bytes) -> int:
    crc = 0
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0xA001 * (crc & 1)
    return crc


def _address(domain: int, location: int) -> str:
    return f"{domain:04x}:{location >> 8:02x}:{location >> 3 & 0x1F:02x}.{location & 7}"


def _read_properties(path: str) -> dict[str, int]:
    pairs = (line.partition(" ") for line in (read_text(path) or "").splitlines())
    return {key: value for key, _, text in pairs if (value := parse_int(text)) is not None}


def _node(folder: str, properties: dict[str, int]) -> KfdNode:
    target = properties.get("gfx_target_version")  # 90010 is gfx90a
    simd_per_cu = properties.get("simd_per_cu")
    return KfdNode(
        kfd_id=read_count(f"{folder}/gpu_id"),
        folder=folder,
        render_minor=properties.get("drm_render_minor"),
        xccs=properties.get("num_xcc") or 1,
        compute_units=properties["simd_count"] // simd_per_cu if simd_per_cu else None,
        memory_bytes=_read_properties(f"{folder}/mem_banks/0/properties").get("size_in_bytes"),
        gfx_target=f"gfx{target // 10000}{target // 100 % 100:x}{target % 100:x}"
        if target
        else None,
        hive=properties.get("hive_id") or None,
    )
