"""What a GPU is, from the driver's files, KFD's topology and what libamd_smi adds."""

import os
import re
from collections.abc import Iterable, Mapping

from rocm_exporter.hardware.discovery import PciGpu, drm_node
from rocm_exporter.hardware.driver import Driver
from rocm_exporter.hardware.files import list_names, parse_hex, parse_int, read_hex, read_text
from rocm_exporter.hardware.messages import GpuDescription
from rocm_exporter.hardware.models import MI300A, instinct_name
from rocm_exporter.hardware.ras import has_ecc
from rocm_exporter.hardware.topology import KfdNode
from rocm_exporter.model import GpuInfo, PartitionInfo

_FILES = (
    "serial_number",
    "unique_id",
    "product_name",
    "product_number",
    "device",
    "revision",
    "vbios_version",
    "numa_node",
)
_MODES = ("current_compute_partition", "current_memory_partition")
# libamd_smi builds its UUID around the unique id, and makes one up where that is 0 or missing.
_SHARED_UUID = re.compile(r".*-(0{12}|f{12})")


class IdentityReader:
    """Builds a `GpuDescription`. Each file is read until it has answered once."""

    def __init__(self, gpu: PciGpu, sysfs: str, driver: Driver) -> None:
        self._gpu, self._driver = gpu, driver
        self._known: dict[str, str] = {}  # by file, or the library's "uuid" and "model"
        self._firmware: dict[str, str] = {}
        self._partitions = tuple(
            _partition(sysfs, index, node)
            for index, node in enumerate(gpu.nodes if len(gpu.nodes) > 1 else ())
        )
        self.device = self._describe()  # with no read that could reach the hardware

    @property
    def wants_library(self) -> bool:
        return not {"uuid", "model"} <= self._known.keys()

    def add(self, from_library: Mapping[str, str]) -> None:
        self._known |= from_library

    def read_files(self) -> None:
        self._read(_FILES)
        self._firmware = self._firmware or _firmware_versions(f"{self._gpu.folder}/fw_version")
        self.device = self._describe()

    def read_partition_modes(self) -> None:
        """The driver reads these from registers."""
        # A mode is UNKNOWN while it changes. To a virtual function it may stay so.
        if not self._gpu.is_virtual_function:
            self._known = {key: text for key, text in self._known.items() if text != "UNKNOWN"}
        if self._read(_MODES):
            self.device = self._describe()

    def _read(self, names: Iterable[str]) -> bool:
        """Returns whether any is new."""
        missing = [name for name in names if name not in self._known]
        found = {
            name: text for name in missing if (text := read_text(f"{self._gpu.folder}/{name}"))
        }
        self._known |= found
        return bool(found)

    def _describe(self) -> GpuDescription:
        gpu = self._gpu
        known = {key: text for key, text in self._known.items() if text != "UNKNOWN"}
        first = gpu.nodes[0] if gpu.nodes else KfdNode(kfd_id=None)
        numa_node = parse_int(known.get("numa_node"))
        uuid = known.get("uuid")
        device_id = parse_hex(known.get("device")) or 0
        # Ours goes before the library's, which is a generic one where libdrm predates the board.
        listed_name = instinct_name(device_id, parse_hex(known.get("revision")))
        info = GpuInfo(
            uuid=None if _SHARED_UUID.fullmatch(uuid or "") else uuid,
            serial=known.get("serial_number"),
            unique_id=real_unique_id(known.get("unique_id")),
            model=known.get("product_name") or listed_name or known.get("model"),
            part_number=known.get("product_number"),
            device_id=known.get("device"),
            gfx_target=first.gfx_target,
            compute_units=sum(node.compute_units or 0 for node in gpu.nodes) or None,
            driver_version=self._driver.version,
            vbios_version=known.get("vbios_version"),
            numa_node=None if numa_node == -1 else numa_node,
            render_node=gpu.render_node,
            card_node=gpu.card_node,
            compute_partition=known.get("current_compute_partition"),
            memory_partition=known.get("current_memory_partition"),
            board=gpu.first_die or gpu.address,
            hive=f"{gpu.hive:x}" if gpu.hive else None,
            virtual_function=gpu.is_virtual_function,
            apu=device_id == MI300A or _has_north_bridge_rail(gpu.folder),
        )
        return GpuDescription(
            address=gpu.address,
            info=info,
            partitions=self._partitions,
            firmware=self._firmware,
            binding=gpu.binding,
            has_ecc=has_ecc(gpu.folder),
            may_suspend=read_text(f"{gpu.folder}/power/control") == "auto",
        )


def real_unique_id(text: str | None) -> str | None:
    """Every virtual function may have 0."""
    return text if text and text.strip("0") else None


def _firmware_versions(folder: str) -> dict[str, str]:
    """The driver keeps them from its start. Older ones list every component, with 0 if absent."""
    return {
        name.removesuffix("_fw_version"): f"{version:#010x}"
        for name in list_names(folder)
        if (version := read_hex(f"{folder}/{name}"))
    }


def _has_north_bridge_rail(folder: str) -> bool:
    """The driver shows this sensor on every APU but MI300A, and on nothing else."""
    hwmon = next(iter(list_names(f"{folder}/hwmon")), "")
    return read_text(f"{folder}/hwmon/{hwmon}/in1_label") == "vddnb"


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
        unique_id=f"{node.unique_id:016x}" if node.unique_id else None,
        compute_units=node.compute_units,
        memory_size_bytes=node.memory_bytes,
    )
