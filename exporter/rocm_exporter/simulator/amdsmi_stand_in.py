"""Stands in for the amdsmi package in the demo, where the real library cannot be used.

That one reads only /sys, and mounting a tree there takes privileges. Without some library the demo
could show no partition load, throttling or XGMI. This file is copied into the tree as
opt/rocm/share/amd_smi/amdsmi/__init__.py; a test holds it to the real library's answers.
"""

import ctypes
import json
import uuid
from pathlib import Path
from types import SimpleNamespace
from typing import Any

_U16, _U32, _U64 = ctypes.c_uint16, ctypes.c_uint32, ctypes.c_uint64
_UNEXPECTED_DATA = 43
_FIELDS: dict[Any, str] = {
    _U16: """temperature_edge temperature_hotspot temperature_mem temperature_vrsoc
        temperature_vrgfx temperature_vrmem current_vclk0 current_dclk0 voltage_soc voltage_mem
        average_gfx_activity average_umc_activity average_mm_activity current_socket_power
        current_gfxclk current_socclk current_uclk current_fan_speed voltage_gfx pcie_link_width
        pcie_link_speed xgmi_link_width xgmi_link_speed""",
    _U64: """energy_accumulator system_clock_counter firmware_timestamp accumulation_counter
        gfx_activity_acc indep_throttle_status prochot_residency_acc ppt_residency_acc
        socket_thm_residency_acc vr_thm_residency_acc hbm_thm_residency_acc pcie_bandwidth_inst
        pcie_l0_to_recov_count_acc pcie_replay_count_acc pcie_replay_rover_count_acc
        pcie_nak_sent_count_acc pcie_nak_rcvd_count_acc""",
    _U16 * 8: "temperature_hbm vcn_activity current_gfxclks xgmi_link_status",
    _U64 * 8: "xgmi_read_data_acc xgmi_write_data_acc",
}


class _Header(ctypes.Structure):
    _fields_ = (("format_revision", ctypes.c_uint8), ("content_revision", ctypes.c_uint8))


class _Xcp(ctypes.Structure):
    _fields_ = (("gfx_busy_inst", _U32 * 8), ("vcn_busy", _U16 * 4), ("gfx_busy_acc", _U64 * 8))


class _Table(ctypes.Structure):
    _fields_ = (
        ("common_header", _Header),
        ("xcp_stats", _Xcp * 8),
        *((name, kind) for kind, names in _FIELDS.items() for name in names.split()),
    )


class AmdSmiException(Exception):  # noqa: N818 - the wrapper's name
    pass


def _root() -> Path:
    return Path(__file__).parents[5]


def _answer(address: str) -> Any:
    return json.loads((_root() / "opt/rocm/gpus" / address).read_text())


def _device_file(address: str, name: str) -> bytes:
    try:
        return (_root() / "sys/bus/pci/devices" / address / name).read_bytes()
    except OSError:
        return b""


def _fill_table(address: str, pointer: Any) -> int:
    header = _device_file(address, "gpu_metrics")[2:4]  # so that it fails and hangs with the file
    if header[:1] != b"\1":
        return _UNEXPECTED_DATA
    table = pointer._obj
    ctypes.memset(pointer, 0xFF, ctypes.sizeof(table))
    table.common_header = _Header(*header)
    values = _answer(address)["table"]
    for clock in ("current_socclk", "current_vclk0", "current_dclk0"):
        values.setdefault(clock, values.get(f"{clock}s", [-1])[0])
    for name, value in values.items():
        target = table.xcp_stats[0] if hasattr(_Xcp, name) else table
        if hasattr(target, name) and isinstance(value, list):
            getattr(target, name)[: len(value)] = value
        elif hasattr(target, name):
            setattr(target, name, value)
    return 0


def _fill_version(pointer: Any) -> None:
    pointer[0] = 99


def amdsmi_init() -> None:
    """There is nothing to start or stop."""


def amdsmi_get_processor_handles() -> list[str]:
    return [link.name for link in (_root() / "sys/bus/pci/drivers/amdgpu").iterdir()]


def amdsmi_get_gpu_memory_usage(address: str, _kind: object) -> int:
    return int(_device_file(address, "mem_info_vram_used") or 0)


def amdsmi_get_gpu_device_uuid(address: str) -> str:
    return str(uuid.UUID(int=_answer(address)["unique_id"] * (2**64 + 1)))


def amdsmi_get_gpu_asic_info(address: str) -> dict[str, str]:
    return {"market_name": _answer(address)["model"]}


amdsmi_shut_down = amdsmi_init
amdsmi_get_gpu_device_bdf = str
AmdSmiMemoryType = SimpleNamespace(VRAM=0)
amdsmi_wrapper = SimpleNamespace(
    amdsmi_gpu_metrics_t=_Table,
    amdsmi_get_gpu_metrics_info=_fill_table,
    amdsmi_version_t=_U32,
    amdsmi_get_lib_version=_fill_version,
)
