"""What a GPU is, from the driver's files, KFD's topology and what libamd_smi adds."""

import os
from collections.abc import Mapping

from rocm_exporter.hardware.discovery import PciGpu, drm_node
from rocm_exporter.hardware.files import parse_int, read_text
from rocm_exporter.hardware.messages import Device
from rocm_exporter.hardware.ras import has_ecc
from rocm_exporter.hardware.topology import KfdNode
from rocm_exporter.model import GpuInfo, PartitionInfo

_FILES = (
    "serial_number",
    "unique_id",
    "product_name",
    "product_number",
    "device",
    "vbios_version",
    "numa_node",
    "current_compute_partition",
    "current_memory_partition",
    "xgmi_hive_info/xgmi_hive_id",
)


class Identity:
    """Reads each file until it has answered once."""

    def __init__(self, gpu: PciGpu, sysfs: str, procfs: str) -> None:
        self._gpu = gpu
        self._known: dict[str, str] = {}
        # The driver in the kernel's own tree has no version but the kernel's.
        self._driver_version = read_text(f"{sysfs}/module/amdgpu/version") or read_text(
            f"{procfs}/sys/kernel/osrelease"
        )
        self._partitions = tuple(
            _partition(sysfs, index, node)
            for index, node in enumerate(gpu.nodes if len(gpu.nodes) > 1 else ())
        )

    def describe(self, from_library: Mapping[str, str]) -> Device:
        for name in _FILES:
            if name not in self._known and (text := read_text(f"{self._gpu.folder}/{name}")):
                self._known[name] = text
        return self.outline(from_library)

    def outline(self, from_library: Mapping[str, str]) -> Device:
        """From what is known so far, with no read that could reach the hardware."""
        gpu, known = self._gpu, self._known
        first = gpu.nodes[0] if gpu.nodes else KfdNode(kfd_id=None)
        numa_node = parse_int(known.get("numa_node"))
        hive = first.hive or parse_int(known.get("xgmi_hive_info/xgmi_hive_id"))
        info = GpuInfo(
            uuid=from_library.get("uuid"),
            serial=known.get("serial_number"),
            unique_id=known.get("unique_id"),
            model=known.get("product_name") or from_library.get("model"),
            part_number=known.get("product_number"),
            device_id=known.get("device"),
            gfx_target=first.gfx_target,
            compute_units=sum(node.compute_units or 0 for node in gpu.nodes) or None,
            driver_version=self._driver_version,
            vbios_version=known.get("vbios_version"),
            numa_node=None if numa_node == -1 else numa_node,
            render_node=gpu.render_node,
            card_node=gpu.card_node,
            compute_partition=known.get("current_compute_partition"),
            memory_partition=known.get("current_memory_partition"),
            board=gpu.first_die or gpu.address,
            hive=f"{hive:x}" if hive else None,
            virtual_function=os.path.islink(f"{gpu.folder}/physfn"),
        )
        return Device(
            address=gpu.address,
            info=info,
            partitions=self._partitions,
            has_ecc=has_ecc(gpu.folder),
            may_suspend=read_text(f"{gpu.folder}/power/control") == "auto",
        )


def _partition(sysfs: str, index: int, node: KfdNode) -> PartitionInfo:
    render_node = f"renderD{node.render_minor}" if node.render_minor else None
    # .../amdgpu_xcp_3/drm/renderD131, or amdgpu_xcp.3 on some kernels
    folder = os.path.realpath(f"{sysfs}/class/drm/{render_node}/../..")
    name = os.path.basename(folder)
    return PartitionInfo(
        index=index,
        render_node=render_node,
        card_node=drm_node(folder, "card"),
        platform_device=name if name.startswith("amdgpu_xcp") else None,
        compute_units=node.compute_units,
        memory_size_bytes=node.memory_bytes,
    )
