"""How AMD's container toolkit reads a choice of GPUs: getAMDEnv and parseGPUsList in its source."""

import re
from collections.abc import Sequence

CDI_PREFIX = "amd.com/gpu="
RUNTIMES = ("amd", "amd-container-runtime")  # `amd-ctk runtime configure` calls it the first
MAX_DEVICES = 256  # more than a node has, so that a user's `0-999999999` costs nothing

_UNIQUE_ID = re.compile(r"0x[0-9a-f]+|[0-9a-f]{9,}")
_NUMBERS = re.compile(r"\+?([0-9]{1,18})(?:-\+?([0-9]{1,18}))?")


def selection_in(env: Sequence[str]) -> str:
    """The last such variable counts. Swarm sets those of the second kind."""
    for variable in reversed(env):
        name, is_set, value = variable.partition("=")
        if is_set and (name == "AMD_VISIBLE_DEVICES" or name.startswith("DOCKER_RESOURCE_")):
            return value
    return ""


def selected(selection: str) -> list[str]:
    """As CDI names. Like the toolkit, it passes over a part that it cannot read, such as ` 1`."""
    if selection in ("all", "All", "ALL"):
        return [f"{CDI_PREFIX}all"]
    names: set[int | str] = set()
    for part in selection.lower().split(",")[:MAX_DEVICES]:
        if _UNIQUE_ID.fullmatch(part):
            names.add(f"0x{part.removeprefix('0x')}")
        elif numbers := _NUMBERS.fullmatch(part):
            first, last = int(numbers[1]), int(numbers[2] or numbers[1])
            names.update(range(first, min(last + 1, MAX_DEVICES)))
    return sorted(f"{CDI_PREFIX}{name}" for name in names)
