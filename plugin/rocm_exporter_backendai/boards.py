"""The node's boards, and how they are found.

The survey runs as a child process of the agent. It reads only what the driver keeps in memory,
so a hung GPU keeps its id and its slot, and no running exporter is needed.
"""

import asyncio
import re
import sys
import time
from collections import defaultdict
from subprocess import Popen

import msgspec

from rocm_exporter.embedding import (
    Gpu,
    ListedGpu,
    SamplerSettings,
    list_gpus,
    memory_file,
    start_child,
)

SURVEY_SECONDS = 30  # for Python to start on a busy node
EXIT_SECONDS = 1  # a killed survey that is still there after this is stuck in the kernel
# Placeholders, and the separators of the agent's resource.txt.
_UNUSABLE_SERIAL = re.compile(r"0*|f+|n/a|none|unknown|.*[:,].*", re.IGNORECASE)


class Board(msgspec.Struct, frozen=True, kw_only=True):
    """The GPUs that share a serial: one, or the two dies of an MI250X."""

    id: str
    dies: tuple[ListedGpu, ...]

    @property
    def addresses(self) -> tuple[str, ...]:
        return tuple(die.address for die in self.dies)

    @property
    def partitions(self) -> int:
        """0 unless it is one GPU in several partitions."""
        count = len(self.dies[0].units)
        return count if len(self.dies) == 1 and count > 1 else 0

    def has(self, gpu: Gpu) -> bool:
        """Servers of one type have the same addresses, so these do not prove that it is ours."""
        first = self.dies[0]
        if gpu.address not in self.addresses:
            return False
        if not first.serial and first.unique_id:
            return gpu.info.serial is None and gpu.info.unique_id in (None, first.unique_id)
        return gpu.info.serial in (None, first.serial)


class Survey(msgspec.Struct, frozen=True, kw_only=True):
    boards: tuple[Board, ...] = ()
    driver_version: str = ""
    problem: str = ""  # why there are no boards
    failed: bool = False  # it says nothing of the node


async def find_boards(settings: SamplerSettings) -> Survey:
    """Survey the node in a child process, since even sysfs can block the agent's event loop."""
    try:
        with open(memory_file("survey"), "rb") as output:  # noqa: ASYNC230 - it is in memory
            folders = (settings.sysfs, settings.procfs)
            child = start_child(__name__, folders, output=output.fileno())
            try:
                status = await _exit_status(child, SURVEY_SECONDS)
            finally:
                child.kill()
                await _exit_status(child, EXIT_SECONDS)
            output.seek(0)
            last_line = output.read().decode(errors="replace").strip().rpartition("\n")[2]
    except OSError as error:
        return _failure(f"could not start: {error}")
    if status is None:
        return _failure(f"took more than {SURVEY_SECONDS} s")
    if status:
        return _failure(f"failed with status {status}: {last_line or 'see the log'}")
    return msgspec.json.decode(last_line, type=Survey)


async def _exit_status(child: Popen[bytes], seconds: float) -> int | None:
    """None if it still runs after that long."""
    give_up_at = time.monotonic() + seconds
    while child.poll() is None and time.monotonic() < give_up_at:  # noqa: ASYNC110
        await asyncio.sleep(0.01)  # nothing signals the exit of a Popen
    return child.returncode


def _failure(how: str) -> Survey:
    return Survey(problem=f"listing the GPUs {how}", failed=True)


def survey(sysfs: str, procfs: str) -> Survey:
    listing = list_gpus(sysfs, procfs)
    by_id: dict[str, list[ListedGpu]] = defaultdict(list)
    for gpu in listing.gpus:
        by_id[_board_id(gpu)].append(gpu)
    boards = tuple(Board(id=key, dies=tuple(dies)) for key, dies in by_id.items())
    return Survey(boards=boards, driver_version=listing.driver_version, problem=listing.problem)


def _board_id(gpu: ListedGpu) -> str:
    serial = gpu.serial or ""
    if serial.isprintable() and not _UNUSABLE_SERIAL.fullmatch(serial):
        return serial
    # Not the chip's unique_id, which some cards lack and none gives during a reset.
    return "pci-" + re.sub(r"[:.]", "-", gpu.address)


def main(sysfs: str, procfs: str) -> None:
    """The child process."""
    sys.stdout.buffer.write(msgspec.json.encode(survey(sysfs, procfs)))
