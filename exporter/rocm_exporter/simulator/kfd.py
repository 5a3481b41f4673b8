"""KFD's topology: one node for each CPU socket, and one for each GPU or partition."""

import functools
import operator
import os
import struct
from collections.abc import Iterable

from rocm_exporter.simulator.amdgpu import DRIVER_VRAM_BYTES
from rocm_exporter.simulator.gpu import SimulatedGpu
from rocm_exporter.simulator.pci import AMD, SUBSYSTEM
from rocm_exporter.simulator.tree import Tree

KFD = "sys/devices/virtual/kfd/kfd"
GOLDEN_RATIO_32 = 0x61C88647  # the multiplier of hash_32


def gpu_id(gpu: SimulatedGpu, partition: int) -> int:
    """As kfd_generate_gpu_id: a hash of where and what the device is."""
    xccs = gpu.card.xccs // gpu.partitions
    seed = struct.pack(
        "<IHHIIIQHH",
        *(0, *SUBSYSTEM, 0, gpu.card.device_id, _bus(gpu)),
        *(_memory_bytes(gpu), partition * xccs, xccs),
    )
    if not gpu.kernel.has_crc_kfd_ids:
        hashes = (word * GOLDEN_RATIO_32 % 2**32 >> 16 for word in struct.unpack_from("<7I", seed))
        return int(functools.reduce(operator.xor, hashes))
    crc = 0
    for bit in (byte >> shift & 1 for byte in seed for shift in range(8)):
        crc = crc >> 1 ^ (0xA001 if (crc ^ bit) & 1 else 0)
    return crc


def write_topology(
    tree: Tree, gpus: Iterable[SimulatedGpu], generation: int
) -> dict[tuple[SimulatedGpu, int], int]:
    """Write the topology anew, and return the id of each GPU and partition."""
    tree.remove(f"{KFD}/topology/nodes")
    tree.mkdir(f"{KFD}/proc")
    tree.link("sys/class/kfd/kfd", KFD)
    tree.write("dev", {"kfd": b""})
    cpu = {"cpu_cores_count": 96, "simd_count": 0, "location_id": 0, "drm_render_minor": 0}
    _write_node(tree, 0, 0, cpu, memory_bytes=1 << 40)
    ids: dict[tuple[SimulatedGpu, int], int] = {}
    for gpu in gpus:
        for partition in range(gpu.partitions):
            free_id = gpu_id(gpu, partition) or 1
            while free_id in ids.values():
                free_id += 1
            ids[gpu, partition] = free_id
            _write_node(tree, len(ids), free_id, _properties(gpu, partition), _memory_bytes(gpu))
    tree.write(f"{KFD}/topology", {"generation_id": generation})
    update_used_memory(tree, ids)
    return ids


def update_used_memory(tree: Tree, nodes: Iterable[tuple[SimulatedGpu, int]]) -> None:
    """Only AMD's packaged driver has the file. Every partition's holds the whole board's use."""
    for node, (gpu, _) in enumerate(nodes, start=1):
        bank = f"{KFD}/topology/nodes/{node}/mem_banks/0"
        if gpu.kernel.module_version and os.path.isdir(f"{tree.root}/{bank}"):
            used = DRIVER_VRAM_BYTES + gpu.vram_used if gpu.card.has_vram_manager else 0
            tree.write(bank, {"used_memory": used})


def _memory_bytes(gpu: SimulatedGpu) -> int:
    """Of each partition, in whole pages."""
    return gpu.card.memory_bytes // gpu.partitions // 4096 * 4096


def _bus(gpu: SimulatedGpu) -> int:
    return int(gpu.address[5:7], 16)


def _properties(gpu: SimulatedGpu, partition: int) -> dict[str, int]:
    card = gpu.card
    simd_per_cu = 4 if card.is_instinct else 2
    compute_units = card.compute_units // gpu.partitions
    has_own_id = gpu.kernel.has_partition_ids and gpu.partitions > 1 and gpu.unique_id
    return {
        "cpu_cores_count": 0,
        "simd_count": compute_units * simd_per_cu,
        "mem_banks_count": 1,
        "array_count": 2,
        "simd_arrays_per_engine": 1,
        "cu_per_simd_array": compute_units // 2,
        "simd_per_cu": simd_per_cu,
        "gfx_target_version": card.gfx_target_version,
        "vendor_id": AMD,
        "device_id": card.device_id,
        "location_id": _bus(gpu) << 8 | partition,
        "domain": 0,
        "drm_render_minor": 128 + gpu.minor + partition,
        "hive_id": gpu.hive,
        "unique_id": gpu.unique_id + (partition + 1 << 40 if has_own_id else 0),
        "num_xcc": card.xccs // gpu.partitions,
    }


def _write_node(
    tree: Tree, node: int, kfd_id: int, properties: dict[str, int], memory_bytes: int
) -> None:
    folder = f"{KFD}/topology/nodes/{node}"
    tree.mkdir(f"{folder}/io_links")
    tree.write(
        folder,
        {
            "gpu_id": kfd_id,
            "name": "ip discovery" if kfd_id else "",
            "properties": "\n".join(f"{key} {value}" for key, value in properties.items()),
            "mem_banks/0/properties": f"heap_type 1\nsize_in_bytes {memory_bytes}",
        },
    )
