"""The files that the PCI core and amdgpu keep for one GPU."""

from rocm_exporter.simulator import rocm
from rocm_exporter.simulator.cards import GIB, MIB
from rocm_exporter.simulator.gpu import PARTITION_MODES, SimulatedGpu
from rocm_exporter.simulator.tables import fan_rpm, link_gts, metrics_table, millivolts
from rocm_exporter.simulator.tree import Files, Tree

AMD = 0x1002
SUBSYSTEM = AMD, 0x0C34
RAS_BLOCKS = ("umc", "sdma", "gfx", "mmhub", "xgmi_wafl")
RAS_FEATURE_MASK = 0x8F  # those blocks
DRIVER_VRAM_BYTES = 283 * MIB


def slot_folder(address: str) -> str:
    return f"sys/devices/pci0000:00/0000:{int(address[5:7], 16) - 1:02x}:01.1"


def device_folder(address: str) -> str:
    return f"{slot_folder(address)}/{address}"


def hwmon_folder(gpu: SimulatedGpu) -> str:
    return f"{device_folder(gpu.address)}/hwmon/hwmon{gpu.minor + 3}"


def plug(tree: Tree, address: str, vendor: int, device_id: int, pci_class: int) -> None:
    """Put a device on the bus, with no driver."""
    folder = device_folder(address)
    link: Files = {"max_link_width": 16, "max_link_speed": "32.0 GT/s PCIe"}
    tree.write(slot_folder(address), {"vendor": "0x1022", "class": "0x060400", **link})
    tree.write(
        folder,
        {
            "vendor": f"{vendor:#06x}",
            "device": f"{device_id:#06x}",
            "class": f"{pci_class:#08x}",
            "subsystem_vendor": f"{SUBSYSTEM[0]:#06x}",
            "subsystem_device": f"{SUBSYSTEM[1]:#06x}",
            "revision": "0x00",
        },
    )
    tree.link(f"sys/bus/pci/devices/{address}", folder)


def bind(tree: Tree, address: str, driver: str) -> None:
    tree.link(f"sys/bus/pci/drivers/{driver}/{address}", device_folder(address))
    tree.link(f"{device_folder(address)}/driver", f"sys/bus/pci/drivers/{driver}")


def add_drm_nodes(tree: Tree, folder: str, minor: int, model: str) -> None:
    tree.link(f"{folder}/drm/controlD{64 + minor}", f"{folder}/drm/card{minor}")
    for node in (f"card{minor}", f"renderD{128 + minor}"):
        tree.link(f"{folder}/drm/{node}/device", folder)
        tree.link(f"sys/class/drm/{node}", f"{folder}/drm/{node}")
        tree.write("dev/dri", {node: model})  # a stand-in for libdrm answers ioctls from this


def add(tree: Tree, gpu: SimulatedGpu) -> None:
    card, folder = gpu.card, device_folder(gpu.address)
    if not gpu.on_bus:
        return
    plug(tree, gpu.address, AMD, card.device_id, 0x120000 if card.xccs > 1 else 0x038000)
    tree.write(folder, {"numa_node": gpu.numa_node})
    if gpu.driver == "amdgpu":
        add_drm_nodes(tree, folder, gpu.minor, card.name)
        for minor, platform in _platform_devices(gpu):
            add_drm_nodes(tree, platform, minor, card.name)
        tree.write(folder, _identity_files(gpu))
        tree.write(hwmon_folder(gpu), _hwmon_constants(gpu))
        tree.link(f"{hwmon_folder(gpu)}/device", folder)
        tree.link(f"sys/class/hwmon/hwmon{gpu.minor + 3}", hwmon_folder(gpu))
        update(tree, gpu)
    if gpu.driver:
        bind(tree, gpu.address, gpu.driver)


def remove(tree: Tree, gpu: SimulatedGpu) -> None:
    for driver in ("amdgpu", "vfio-pci"):
        tree.remove(f"sys/bus/pci/drivers/{driver}/{gpu.address}")
    tree.remove(f"sys/bus/pci/devices/{gpu.address}")
    tree.remove(f"sys/class/hwmon/hwmon{gpu.minor + 3}")
    for minor, folder in [(gpu.minor, device_folder(gpu.address)), *_platform_devices(gpu)]:
        for node in (f"card{minor}", f"renderD{128 + minor}"):
            tree.remove(f"sys/class/drm/{node}")
            tree.remove(f"dev/dri/{node}")
        tree.remove(folder)


def update(tree: Tree, gpu: SimulatedGpu) -> None:
    """Write what moves. Where the driver fails a read, the file is empty."""
    folder = device_folder(gpu.address)
    tree.write(folder, _driver_files(gpu))
    if gpu.table_frozen:
        return
    rocm.update(tree, gpu)
    for target, files in ((folder, _firmware_files(gpu)), (hwmon_folder(gpu), _hwmon_values(gpu))):
        answers = gpu.firmware_answers and not gpu.suspended
        tree.write(target, files if answers else dict.fromkeys(files, b""))


def _platform_devices(gpu: SimulatedGpu) -> list[tuple[int, str]]:
    """The driver makes seven of them for each board that can be partitioned, whatever its mode."""
    first = gpu.minor // 8 * 7
    return [
        (gpu.minor + 1 + extra, f"sys/devices/platform/amdgpu_xcp_{first + extra}")
        for extra in range(gpu.spare_nodes)
    ]


def _identity_files(gpu: SimulatedGpu) -> Files:
    card = gpu.card
    files: dict[str, str | int] = {
        "uevent": f"DRIVER=amdgpu\nPCI_ID=1002:{card.device_id:04X}\nPCI_SLOT_NAME={gpu.address}",
        "unique_id": f"{gpu.unique_id:016x}",
        "vbios_version": f"113-SIM{card.device_id:04X}-100",
        "max_link_width": 16,
        "max_link_speed": f"{card.pcie_gts}.0 GT/s PCIe",
        "mem_info_gtt_total": 64 * GIB,
        "power/control": "auto" if card.may_suspend else "on",
        "power/autosuspend_delay_ms": 5000,
    }
    if card.part_number:
        files |= {
            "product_name": card.name,
            "product_number": card.part_number,
            "serial_number": gpu.serial,
        }
    if card.has_vram_manager:
        files["mem_info_vram_total"] = card.memory_bytes
        files["mem_info_vis_vram_total"] = card.memory_bytes
    if card.ras_file:
        files["ras/features"] = f"feature mask: {RAS_FEATURE_MASK:#x}"
    if gpu.hive:
        files["xgmi_hive_info/xgmi_hive_id"] = gpu.hive
    return files


def _driver_files(gpu: SimulatedGpu) -> Files:
    card = gpu.card
    files: dict[str, str | int | bytes] = {
        "power/runtime_status": "suspended" if gpu.suspended else "active",
        "mem_info_gtt_used": 20 * MIB,
        "current_link_width": gpu.pcie_lanes,
        "current_link_speed": f"{link_gts(gpu):.1f} GT/s PCIe",
        "pcie_replay_count": int(gpu.pcie_replays),
    }
    if card.has_vram_manager:
        files["mem_info_vram_used"] = DRIVER_VRAM_BYTES + gpu.vram_used
        files["mem_info_vis_vram_used"] = DRIVER_VRAM_BYTES + gpu.vram_used
    if card.xccs > 1:
        files["current_compute_partition"] = PARTITION_MODES[gpu.partitions]
        files["current_memory_partition"] = "NPS1"
    if card.ras_file:
        for block in RAS_BLOCKS:
            kinds = ("ue", "ce", "de") if block == "umc" or card.xccs > 1 else ("ue", "ce")
            counts = "\n".join(f"{kind}: {gpu.ecc[block, kind]}" for kind in kinds)
            name = f"ras/{card.ras_file.format(block)}"
            files[name] = counts if gpu.ras_ready else "Query currently inaccessible"
        files["ras/gpu_vram_bad_pages"] = "".join(
            f"{0x60D1A + page:#010x} : 0x00001000 : {status}\n"
            for page, status in enumerate(gpu.bad_pages)
        ).encode()
    return files


def _firmware_files(gpu: SimulatedGpu) -> Files:
    return {
        "gpu_metrics": metrics_table(gpu),
        "gpu_busy_percent": round(gpu.load * 100),
        "mem_busy_percent": round(gpu.load * 55),
        **({} if gpu.card.is_instinct else {"vcn_busy_percent": round(gpu.video_load * 100)}),
    }


def _hwmon_constants(gpu: SimulatedGpu) -> Files:
    files: dict[str, str | int] = {
        "name": "amdgpu",
        "power1_label": "PPT",
        "power1_cap": 0 if gpu.first_die else round(gpu.card.cap_watts * 1e6),
        "freq1_label": "sclk",
        "freq2_label": "mclk",
    }
    for channel, (label, critical, emergency) in gpu.card.sensors.items():
        files[f"temp{channel}_label"] = label
        if critical:
            files[f"temp{channel}_crit"] = critical * 1000
            files[f"temp{channel}_emergency"] = emergency * 1000
    if not gpu.card.is_instinct:
        files["in0_label"] = "vddgfx"
    if gpu.card.has_fan:
        files["pwm1_max"] = 255
    return files


def _hwmon_values(gpu: SimulatedGpu) -> Files:
    card = gpu.card
    files = {
        "power1_input" if card.xccs > 1 else "power1_average": round(gpu.watts) * 1_000_000,
        "freq1_input": gpu.clock_mhz(gpu.load) * 1_000_000,
        "freq2_input": (1300 if gpu.load else 900) * 1_000_000,
    }
    for channel, (label, _, _) in card.sensors.items():
        files[f"temp{channel}_input"] = gpu.celsius(label) * 1000
    if not card.is_instinct:
        files["in0_input"] = millivolts(gpu)
    if card.has_fan:
        files |= {"fan1_input": fan_rpm(gpu), "pwm1": fan_rpm(gpu) * 255 // 3200}
    return files
