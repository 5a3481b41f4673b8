"""Stands in for the amdsmi package in a replay, and gives the answers that were captured.

This file is copied to share/amd_smi/amdsmi/__init__.py, beside the answers. Those are only data.
"""

import ctypes
import json
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

_REPLAY = json.loads(Path(__file__).with_name("answers.json").read_text())
_ACCUMULATORS = ("_acc", "_accumulator", "_counter", "_timestamp")
_UNEXPECTED_DATA = 43
__version__: str = _REPLAY["library"]["version"]


class _ReplayedStruct(ctypes.Structure):
    """Its fields are plain attributes, so it can be any library's struct."""


class AmdSmiException(Exception):  # noqa: N818 - the wrapper's name
    pass


def _advanced(name: str, value: Any, earlier: Any, steps: float) -> Any:
    """Accumulators go on rising as they did in the capture, or the firmware would seem frozen."""
    if isinstance(value, dict):
        fields = {k: _advanced(k, v, earlier[k], steps) for k, v in value.items()}
        return SimpleNamespace(**fields)
    if isinstance(value, list):
        return [_advanced(name, *pair, steps) for pair in zip(value, earlier, strict=True)]
    if name.endswith(_ACCUMULATORS) and value > earlier:
        return value + round((value - earlier) * steps)
    return value


def _fill_table(address: str, pointer: Any) -> int:
    answers = _REPLAY["library"]["gpus"][address]
    if not (table := answers["table"]):
        return _UNEXPECTED_DATA
    steps = (time.monotonic() - _REPLAY["started_at"]) / answers["seconds_between"]
    pointer._obj.__dict__ = vars(_advanced("", table, answers["earlier_table"] or table, steps))
    return 0


def _fill_version(pointer: Any) -> None:
    for index, number in enumerate(__version__.split(".")):
        pointer[index] = int(number)


def amdsmi_init() -> None:
    """There is nothing to start or stop."""


def amdsmi_get_processor_handles() -> list[str]:
    return list(_REPLAY["library"]["gpus"])


def amdsmi_get_gpu_device_uuid(address: str) -> Any:
    return _REPLAY["library"]["gpus"][address]["uuid"]


def amdsmi_get_gpu_asic_info(address: str) -> dict[str, str]:
    return {"market_name": _REPLAY["library"]["gpus"][address]["model"]}


amdsmi_shut_down = amdsmi_init
amdsmi_get_gpu_device_bdf = str
amdsmi_wrapper = SimpleNamespace(
    amdsmi_gpu_metrics_t=_ReplayedStruct,
    amdsmi_get_gpu_metrics_info=_fill_table,
    amdsmi_version_t=ctypes.c_uint32,
    amdsmi_get_lib_version=_fill_version,
)
