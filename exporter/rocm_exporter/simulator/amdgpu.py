"""The files that amdgpu keeps for one GPU."""

import errno

from rocm_exporter.simulator import pci
from rocm_exporter.simulator.cards import GIB, MIB
from rocm_exporter.simulator.gpu import NUMA_NODES, PARTITION_MODES, Firmware, SimulatedGpu
from rocm_exporter.simulator.table_values import fan_rpm, link_gts, millivolts
from rocm_exporter.simulator.tables import metrics_table
from rocm_exporter.simulator.tree import FileContent, FileContents, ReadFailure, Tree

RAS_BLOCKS = ("umc", "sdma", "gfx", "mmhub", "xgmi_wafl")
RAS_FEATURE_MASK = 0x8F  # those blocks
LOWEST_LEVEL_MHZ = 500  # of the gfx clock
DRIVER_VRAM_BYTES = 283 * MIB
FIRMWARE = ("mec", "mec2", "rlc", "sdma", "sdma2", "smc", "sos", "ta_ras", "ta_xgmi", "vcn")
ABSENT_FIRMWARE = ("uvd", "vce")


def hwmon_folder(gpu: SimulatedGpu) -> str:
    return f"{gpu.folder}/hwmon/hwmon{gpu.minor + 3}"


def has_aca_files(gpu: SimulatedGpu) -> bool:
    return gpu.card.xccs > 1 and gpu.kernel.has_aca_files and not gpu.card.is_virtual_function


def ecc_file(gpu: SimulatedGpu, block: str) -> str:
    return f"ras/aca_{block}" if has_aca_files(gpu) else f"ras/{block}_err_count"


def add_drm_nodes(tree: Tree, folder: str, minor: int, model: str) -> None:
    tree.link(f"{folder}/drm/controlD{64 + minor}", f"{folder}/drm/card{minor}")
    for node in (f"card{minor}", f"renderD{128 + minor}"):
        tree.link(f"{folder}/drm/{node}/device", folder)
        tree.link(f"sys/class/drm/{node}", f"{folder}/drm/{node}")
        tree.write("dev/dri", {node: model})  # a stand-in for libdrm answers ioctls from this


def add(tree: Tree, gpu: SimulatedGpu) -> None:
    card, folder = gpu.card, gpu.folder
    if not gpu.on_bus:
        return
    _plug_bridges(tree, gpu)
    pci.plug(tree, folder, pci.AMD, card.device_id, 0x120000 if card.xccs > 1 else 0x038000)
    tree.write(folder, {"numa_node": gpu.numa_node, "revision": f"{card.revision:#04x}"})
    if gpu.physical_function:
        tree.link(f"{folder}/physfn", gpu.physical_function)
    if gpu.driver == "amdgpu":
        add_drm_nodes(tree, folder, gpu.minor, card.name)
        for minor, platform in _platform_devices(gpu):
            add_drm_nodes(tree, platform, minor, card.name)
        tree.write(folder, _identity_files(gpu))
        if card.xccs > 1:
            _add_xccs(tree, gpu)
        tree.write(hwmon_folder(gpu), _hwmon_constants(gpu))
        tree.link(f"{hwmon_folder(gpu)}/device", folder)
        tree.link(f"sys/class/hwmon/hwmon{gpu.minor + 3}", hwmon_folder(gpu))
        update(tree, gpu)
    if gpu.driver:
        pci.bind(tree, folder, gpu.driver)


def remove(tree: Tree, gpu: SimulatedGpu) -> None:
    for driver in ("amdgpu", "vfio-pci"):
        tree.remove(f"sys/bus/pci/drivers/{driver}/{gpu.address}")
    tree.remove(f"sys/bus/pci/devices/{gpu.address}")
    tree.remove(f"sys/class/hwmon/hwmon{gpu.minor + 3}")
    for minor, folder in [(gpu.minor, gpu.folder), *_platform_devices(gpu)]:
        for node in (f"card{minor}", f"renderD{128 + minor}"):
            tree.remove(f"sys/class/drm/{node}")
            tree.remove(f"dev/dri/{node}")
        tree.remove(folder)


def update(tree: Tree, gpu: SimulatedGpu) -> None:
    """Write what moves."""
    tree.write(gpu.folder, _driver_files(gpu))
    if gpu.card.switch:  # the link to the slot ends at the card's outer port
        link = pci.link_files("current", gpu.link_lanes, link_gts(gpu))
        tree.write(pci.above(gpu.folder, 2), link)
    for level in range(0 if gpu.card.is_virtual_function else 4 if gpu.card.switch else 2):
        counts = {kind: gpu.aer[level, kind] for kind in pci.AER_TOTALS}
        tree.write(pci.above(gpu.folder, level), pci.aer_files(counts))
    if gpu.has_crash_dump:
        tree.link(f"{gpu.folder}/devcoredump", f"sys/devices/virtual/devcoredump/devcd{gpu.minor}")
    elif (tree.root / gpu.folder / "devcoredump").is_symlink():
        tree.remove(f"{gpu.folder}/devcoredump")
    if gpu.table_frozen:
        return
    tree.write(gpu.folder, _as_answered(gpu, _firmware_files(gpu)))
    tree.write(hwmon_folder(gpu), _as_answered(gpu, _hwmon_values(gpu)))


def _as_answered(gpu: SimulatedGpu, files: FileContents) -> FileContents:
    """amdgpu_pm.c"""
    if gpu.suspended or gpu.resuming or gpu.firmware is Firmware.IN_RESET:
        return dict.fromkeys(files, ReadFailure(gpu.kernel.reset_errno))
    if gpu.firmware in (Firmware.TIMES_OUT, Firmware.OFF_THE_BUS):
        return dict.fromkeys(files, ReadFailure(errno.ETIME))
    if gpu.firmware is Firmware.AFTER_FATAL_ERROR:
        return {name: b"" if name == "gpu_metrics" else 0 for name in files}
    return files


def _plug_bridges(tree: Tree, gpu: SimulatedGpu) -> None:
    card, folder = gpu.card, gpu.folder
    if card.switch:
        upstream, downstream = card.switch
        root_port = pci.AMD_CPU, 0x14AB
        slot = pci.SHARED_SWITCH if gpu.shares_switch else root_port
        if gpu.shares_switch:
            pci.plug_bridge(tree, pci.above(folder, 5), root_port, 16, 32)
            pci.plug_bridge(tree, pci.above(folder, 4), pci.SHARED_SWITCH, 16, 32)
        pci.plug_bridge(tree, pci.above(folder, 3), slot, gpu.slot_lanes, 32)
        pci.plug_bridge(tree, pci.above(folder, 2), upstream, 16, card.pcie_gts)
        pci.plug_bridge(tree, pci.above(folder), downstream, 16, card.pcie_gts)
        tree.write(pci.above(folder), pci.link_files("current", 16, card.pcie_gts))
    elif card.is_virtual_function:  # the hypervisor makes up a port, and its figures
        pci.plug_bridge(tree, pci.above(folder), (pci.QEMU, 0x000C), 32, 16)
    else:
        pci.plug_bridge(tree, pci.above(folder), (pci.AMD_CPU, 0x14EB), 16, 32)


def _add_xccs(tree: Tree, gpu: SimulatedGpu) -> None:
    """amdgpu_discovery.c lists those that are fused off too. 11 is the graphics core's number."""
    die, xccs = f"{gpu.folder}/ip_discovery/die/0", gpu.card.xccs
    tree.write(die, {f"11/{xcc}/harvest": f"{xcc >= xccs:#x}" for xcc in range(8)})
    tree.link(f"{die}/GC", f"{die}/11")


def _platform_devices(gpu: SimulatedGpu) -> list[tuple[int, str]]:
    """The driver makes seven of them for each board that can be partitioned, whatever its mode."""
    first = gpu.minor // 8 * 7
    return [
        (gpu.minor + 1 + extra, f"sys/devices/platform/amdgpu_xcp_{first + extra}")
        for extra in range(gpu.spare_nodes)
    ]


def _identity_files(gpu: SimulatedGpu) -> FileContents:
    card = gpu.card
    files: dict[str, FileContent] = {
        "uevent": f"DRIVER=amdgpu\nPCI_ID=1002:{card.device_id:04X}\nPCI_SLOT_NAME={gpu.address}",
        "unique_id": f"{gpu.unique_id:016x}",
        "vbios_version": f"113-SIM{card.device_id:04X}-100",
        **pci.link_files("max", 16, card.pcie_gts),
        **pci.link_files("current", 16, card.pcie_gts),  # inside the card or the chip
        # KFD gives each MI300A one NUMA node's part of it.
        "mem_info_gtt_total": 64 * GIB if card.has_vram_manager else card.memory_bytes * NUMA_NODES,
        "power/control": "auto" if card.may_suspend else "on",
        "power/autosuspend_delay_ms": 5000,
    }
    for number, component in enumerate(FIRMWARE, start=1):
        files[f"fw_version/{component}_fw_version"] = f"{card.device_id << 8 | number:#010x}"
    if gpu.kernel.lists_absent_firmware:
        files |= {f"fw_version/{name}_fw_version": "0x00000000" for name in ABSENT_FIRMWARE}
    if card.part_number:
        files |= {
            "product_name": card.name,
            "product_number": card.part_number,
            "serial_number": gpu.serial,
        }
    if card.has_vram_manager:
        files["mem_info_vram_total"] = card.memory_bytes
        files["mem_info_vis_vram_total"] = card.memory_bytes
    if card.has_ecc:
        files["ras/features"] = f"feature mask: {RAS_FEATURE_MASK:#x}"
    if gpu.hive:
        files["xgmi_hive_info/xgmi_hive_id"] = gpu.hive
    return files


def _driver_files(gpu: SimulatedGpu) -> FileContents:
    card = gpu.card
    power = "resuming" if gpu.resuming else "suspended" if gpu.suspended else "active"
    # No one has seen config space read as all ones in a reset, but nothing keeps it from that.
    is_absent = gpu.firmware in (Firmware.IN_RESET, Firmware.OFF_THE_BUS)
    ids = pci.AMD.to_bytes(2, "little") + card.device_id.to_bytes(2, "little")
    files: dict[str, FileContent] = {
        "power/runtime_status": power,
        "config": b"\xff" * 64 if is_absent else ids.ljust(64, b"\0"),
        "mem_info_gtt_used": 20 * MIB + gpu.gtt_used,
        "pcie_replay_count": int(gpu.pcie_replays),
    }
    if card.has_vram_manager:
        files["mem_info_vram_used"] = DRIVER_VRAM_BYTES + gpu.vram_used
        files["mem_info_vis_vram_used"] = DRIVER_VRAM_BYTES + gpu.vram_used
    if card.xccs > 1:
        known = gpu.partition_mode_known
        files["current_compute_partition"] = PARTITION_MODES[gpu.partitions] if known else "UNKNOWN"
        files["current_memory_partition"] = "NPS1" if known else "UNKNOWN"
    if card.has_ecc:
        files |= {ecc_file(gpu, block): _ecc_counts(gpu, block) for block in RAS_BLOCKS}
        files["ras/gpu_vram_bad_pages"] = _bad_pages(gpu)
    return files


def _ecc_counts(gpu: SimulatedGpu, block: str) -> str:
    if not gpu.ras_ready:
        return "Query currently inaccessible"
    has_deferred = has_aca_files(gpu) or (block == "umc" and gpu.kernel.counts_deferred_errors)
    kinds = ("ue", "ce", "de") if has_deferred else ("ue", "ce")
    return "\n".join(f"{kind}: {gpu.ecc[block, kind]}" for kind in kinds)


def _bad_pages(gpu: SimulatedGpu) -> bytes:
    flags = gpu.bad_pages if gpu.kernel.flags_bad_pages_rightly else "F" * len(gpu.bad_pages)
    lines = (f"{0x60D1A + page:#010x} : 0x00001000 : {flag}\n" for page, flag in enumerate(flags))
    return "".join(lines).encode()


def _firmware_files(gpu: SimulatedGpu) -> FileContents:
    is_ryzen = gpu.card.is_apu and not gpu.card.is_instinct
    return {
        "gpu_metrics": metrics_table(gpu),
        "gpu_busy_percent": gpu.busy_percent(gpu.load),
        "pp_dpm_sclk": _clock_levels(gpu),
        **({} if is_ryzen else {"mem_busy_percent": round(gpu.load * 55)}),
        **({} if gpu.card.is_instinct else {"vcn_busy_percent": round(gpu.video_load * 100)}),
        **({} if gpu.node_watts is None else _board_files(gpu.node_watts)),
    }


def _clock_levels(gpu: SimulatedGpu) -> str:
    """smu_cmn_print_dpm_clk_levels"""
    now, lowest, highest = gpu.gfx_clock_mhz, LOWEST_LEVEL_MHZ, gpu.card.clock_mhz[1]
    if now < lowest // 2:
        return f"S: {now}Mhz *\n1: {lowest}Mhz \n2: {highest}Mhz "
    levels = enumerate(dict.fromkeys((lowest, now, highest)))
    return "\n".join(f"{level}: {mhz}Mhz {'*' if mhz == now else ''}" for level, mhz in levels)


def _board_files(node_watts: float) -> FileContents:
    return {
        "board/node_power": round(node_watts),
        "board/cur_node_power_limit": 11_200,
        "board/max_node_power_limit": 12_000,
        "board/baseboard_power": round(node_watts) + 640,
        "board/baseboard_power_limit": 13_500,
    }


def _hwmon_constants(gpu: SimulatedGpu) -> FileContents:
    files: dict[str, str | int] = {
        "name": "amdgpu",
        "power1_label": "PPT",
        "power1_cap": 0 if gpu.first_die else round(gpu.cap_watts * 1e6),
        "power1_cap_default": 0 if gpu.first_die else round(gpu.card.cap_watts * 1e6),
        "freq1_label": "sclk",
        "freq2_label": "mclk",
    }
    for channel, (label, critical, emergency) in gpu.card.sensors.items():
        files[f"temp{channel}_label"] = label
        if critical:
            files[f"temp{channel}_crit"] = critical * 1000
            files[f"temp{channel}_emergency"] = emergency * 1000
    if gpu.card.xccs == 1:
        files["in0_label"] = "vddgfx"
    if gpu.card.reports_board_voltage:
        files["in2_label"] = "vddboard"
    if gpu.card.is_apu and not gpu.card.is_instinct:
        files["in1_label"] = "vddnb"
    if gpu.card.has_fan:
        files["pwm1_max"] = 255
    return files


def _hwmon_values(gpu: SimulatedGpu) -> FileContents:
    card = gpu.card
    has_instant_power = card.xccs > 1 or card.table == "1.0"
    files = {
        "power1_input" if has_instant_power else "power1_average": round(gpu.watts) * 1_000_000,
        "freq1_input": gpu.gfx_clock_mhz * 1_000_000,
        "freq2_input": (1300 if gpu.load else 900) * 1_000_000,
    }
    for channel, (label, _, _) in card.sensors.items():
        files[f"temp{channel}_input"] = gpu.celsius(label) * 1000
    if card.xccs == 1:
        files["in0_input"] = millivolts(gpu)
    if card.reports_board_voltage:
        files["in2_input"] = 54_000
    if card.is_apu and not card.is_instinct:
        files["in1_input"] = 655
    if card.has_fan:
        files |= {"fan1_input": fan_rpm(gpu), "pwm1": fan_rpm(gpu) * 255 // 3200}
    return files
