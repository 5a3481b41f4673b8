"""ECC counts and retired pages, from the driver's ras folder.

libamd_smi only re-reads these files, and knows fewer blocks and file names than the driver has.
"""

import re

from rocm_exporter.hardware.driver import Driver
from rocm_exporter.hardware.files import list_names, read_text

_ERROR_TYPES = {"ce": "correctable", "ue": "uncorrectable", "de": "deferred"}
_PAGE_STATUSES = {"R": "retired", "P": "pending", "F": "failed"}
_BLOCK_FILE = re.compile(r"aca_(\w+)|(\w+)_err_count")  # MI300 has the first form


def has_ecc(folder: str) -> bool:
    """A virtual function may have the folder, and no counts in it."""
    return any(map(_BLOCK_FILE.fullmatch, list_names(f"{folder}/ras")))


def read_ecc(folder: str) -> tuple[dict[str, dict[str, int]], bool]:
    """The counts by block and type, and whether every block gave its own."""
    blocks = {
        match[1] or match[2]: parse_ecc(read_text(f"{folder}/ras/{name}") or "")
        for name in list_names(f"{folder}/ras")
        if (match := _BLOCK_FILE.fullmatch(name))
    }
    answered = {block: counts for block, counts in blocks.items() if counts}
    return answered, bool(blocks) and len(answered) == len(blocks)


def parse_ecc(text: str) -> dict[str, int]:
    """During a reset the file holds a message instead of counts."""
    lines = re.findall(r"^(ce|ue|de): ([0-9]{1,18})$", text, re.MULTILINE)
    counts = {_ERROR_TYPES[kind]: int(count) for kind, count in lines}
    return counts if {"correctable", "uncorrectable"} <= counts.keys() else {}


def read_retired_pages(folder: str, driver: Driver) -> dict[str, int]:
    text = read_text(f"{folder}/ras/gpu_vram_bad_pages")
    if text is None:
        return {}
    letters = re.findall(r"^0x\w+ : 0x\w+ : ([RPF])$", text, re.MULTILINE)
    if len(letters) != len(text.splitlines()):
        return {}
    if set(letters) == {"F"} and not driver.flags_bad_pages_rightly:
        letters = ["R"] * len(letters)
    return {status: letters.count(letter) for letter, status in _PAGE_STATUSES.items()}
