"""KFD's topology: which partitions each GPU has, and the ids that name them under kfd/proc."""

import glob
import os
import struct
from collections import defaultdict
from dataclasses import dataclass

from rocm_exporter.hardware.files import list_names, parse_int, read_count, read_hex, read_text
from rocm_exporter.hardware.models import MI300A, usual_xccs

GIB = 1 << 30
PAGE_BYTES = 4096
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
    unique_id: int | None = None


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
    sysfs: str, address: str, device_folder: str, render_minor: int | None, *, ask_mode: bool = True
) -> list[KfdNode]:
    """What the topology would say, from other files. The ids are guesses until one matches.

    The partition modes are read from registers. Unasked or UNKNOWN, the GPU is taken as whole.
    """
    device_id = read_hex(f"{device_folder}/device") or 0
    can_be_divided = os.path.exists(f"{device_folder}/current_compute_partition")
    all_xccs = (_listed_xccs(device_folder) or usual_xccs(device_id)) if can_be_divided else 1
    mode = memory_mode = ""
    if ask_mode:
        mode = read_text(f"{device_folder}/current_compute_partition") or ""
        memory_mode = read_text(f"{device_folder}/current_memory_partition") or ""
    count = all_xccs if mode == "CPX" else _PARTITIONS.get(mode, 1)
    xccs = all_xccs // count
    shares = _memory_sizes(
        _memory_bytes(sysfs, device_folder, device_id),
        count,
        banks=parse_int(memory_mode.removeprefix("NPS")) or 1,
    )
    sizes = [share - share % PAGE_BYTES for share in shares]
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


def _listed_xccs(device_folder: str) -> int:
    """The driver lists each graphics core (GC) from its start, and flags those fused off."""
    flags = glob.glob(f"{glob.escape(device_folder)}/ip_discovery/die/*/GC/[0-9]*/harvest")
    return sum(read_hex(flag) == 0 for flag in flags)


def _memory_bytes(sysfs: str, device_folder: str, device_id: int) -> int:
    """An MI300A may have no VRAM, and then gets a NUMA node's part of what can be mapped as GTT.

    As amdgpu_amdkfd_xcp_memory_size in the kernel has it.
    """
    vram_bytes = read_count(f"{device_folder}/mem_info_vram_total") or 0
    if vram_bytes or device_id != MI300A:
        return vram_bytes
    numa_nodes = [name for name in list_names(f"{sysfs}/devices/system/node") if name[:4] == "node"]
    return (read_count(f"{device_folder}/mem_info_gtt_total") or 0) // (len(numa_nodes) or 1)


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
        unique_id=properties.get("unique_id") or None,
    )
