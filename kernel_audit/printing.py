"""Renders a log call as the lines that its kernel could print."""

import itertools
import re
from pathlib import Path

from kernel_audit.log_calls import CORE_FILES, DRIVER, LogCall, literals

GPU = "0000:05:00.0"
NUMBERS = (2, 0, -62, -1)  # a count or state, no answer, a timeout, and a bus that reads all ones
# Strings that a pattern depends on, by the argument that holds them.
STRINGS = {
    "log_buf": ["HBM"],
    "err_msg": ["SMU: No response", "SMU: unknown command"],
    "errmsg": ["BadTLP"],
    "bus_type": ["PCIe"],
    "aer_error_severity_string[info->severity]": ["Uncorrectable (Fatal)"],
    "driver->name": ["amdgpu"],
    'dev->dev ? dev_name(dev->dev) : "virtual device"': [GPU],
}
_CONVERSION = r"%[-#+ 0]*\d*(?:\.\d+)?(?:hh?|ll?|z|L)?(?:p[a-zA-Z]*|[a-zA-Z%])"
_OWN_PREFIX = re.compile(r'#define (pr|dev)_fmt\(fmt\) "([^"]*)"')


class Printer:
    def __init__(self, tree: Path) -> None:
        self._driver = tree / DRIVER
        self._driver_prefixes = self._prefixes_of("amdgpu/amdgpu.h")
        self._by_file = {file: dict[str, str]() for file in CORE_FILES}

    def lines(self, call: LogCall) -> dict[str, list[str]]:
        """Sample lines of each wording that the call has."""
        prefix = self._prefix(call)
        escaped = [wording.replace("\n", r"\x0a") for wording in _wordings(call)]  # as /dev/kmsg
        return {text: [prefix + _fill(text, number) for number in NUMBERS] for text in escaped}

    def _prefixes_of(self, file: str) -> dict[str, str]:
        return dict(_OWN_PREFIX.findall((self._driver / file).read_text(errors="replace")))

    def _prefix(self, call: LogCall) -> str:
        if call.file not in self._by_file:
            self._by_file[call.file] = self._driver_prefixes | self._prefixes_of(call.file)
        own = self._by_file[call.file]
        device = f"amdgpu {GPU}: "
        named = device + own.get("dev", "").replace("%s", call.function)
        origin = f"[drm:{call.function} [amdgpu]] *ERROR* "
        by_macro = {
            "RAS_EVENT_LOG": device + "{1}",
            "DRM_DEV_ERROR": device + origin,
            "DRM_DEV_": device + origin.removesuffix("*ERROR* "),
            "DRM_ERROR": origin,
            "DRM_": "[drm] ",
            "drm_file_err": device + "[drm] *ERROR* comm: a pid: 7 client-id:1 client: Unset ... ",
            "drm_err": named + "[drm] *ERROR* ",
            "drm_": named + "[drm] ",
            "dev_printk": device,
            "dev_": named,
            "RAS_DEV_": named,
            "pci_printk": device,
            "aer_printk": device,
            "pci_": device + "AER: ",
            "pr_": own.get("pr", ""),
            "PP_": own.get("pr", ""),
        }
        return next((text for start, text in by_macro.items() if call.macro.startswith(start)), "")


def _wordings(call: LogCall) -> list[str]:
    """The format, with each choice of the strings that the call itself gives."""
    arguments = iter(call.arguments)
    parts: list[list[str]] = []
    for index, part in enumerate(re.split(f"({_CONVERSION})", call.format)):
        is_conversion = index % 2 == 1 and part != "%%"
        argument = " ".join(next(arguments, "").split()) if is_conversion else ""
        strings = STRINGS.get(argument) or literals(argument) if part.endswith("s") else []
        parts.append([text.replace("%", "%%") for text in strings] or [part])
    return ["".join(choice) for choice in itertools.product(*parts)]


def _fill(wording: str, number: int) -> str:
    def value(conversion: re.Match[str]) -> str:
        flags, letter = re.findall(r"%([-#+ 0]*\d*).*?(.)$", conversion[0])[0]
        if letter in "di":
            return f"%{flags}d" % number
        if letter in "xX":
            return f"%{flags}{letter}" % (number & 0xFFFFFFFF)
        return {"%": "%", "s": "name"}.get(letter, str(abs(number)))

    return re.sub(_CONVERSION, value, wording)
