"""Which boards the agent may hand out, and which ones a session has."""

import asyncio
import contextlib
import os
import re
import sys
from collections.abc import Collection, Iterable
from subprocess import DEVNULL, PIPE

import msgspec

from rocm_exporter.embedding import SamplerSettings
from rocm_exporter_backendai.boards import Board, Survey

SURVEY_SECONDS = 30  # for Python to start on a busy node


class Slots:
    def __init__(self, boards: Iterable[Board] = (), device_mask: str = "") -> None:
        mask = {_canonical(entry) for entry in re.split(r"[,\n]", device_mask)} - {""}
        # Masked boards are known too: a session from before the mask may still have one.
        self.known = {board.id: board for board in boards}
        self.offered = {key: b for key, b in self.known.items() if not mask & _names(b)}
        self.unmatched = sorted(mask.difference(*map(_names, self.known.values())))
        masked = [board for key, board in self.known.items() if key not in self.offered]
        # An address may also name a GPU that has left the bus, and so has no board.
        self.masked_addresses = mask.union(*(board.addresses for board in masked))

    def held(self, ids: Collection[str], otherwise: Iterable[str]) -> set[str]:
        """The boards of an allocation. Where its ids do not tell, `otherwise` names the rest.

        backend.ai-accelerator-rocm gave a card with no serial an empty id, which is lost.
        """
        found = self.known.keys() & ids
        return found if ids and len(found) == len(ids) else found.union(otherwise)

    def behind(self, places: Collection[str]) -> list[str]:
        """The boards that have one of these render nodes or PCI addresses."""
        return [
            key
            for key, board in self.known.items()
            if any(place in board.render_nodes or place in board.addresses for place in places)
        ]


def in_id_order(ids: Iterable[str]) -> list[str]:
    """Numbers by value, as sessions have always seen them, then the other ids."""
    return sorted(ids, key=lambda key: (0, int(key), key) if key.isdecimal() else (1, 0, key))


async def find_boards(settings: SamplerSettings) -> Survey:
    """Survey the node in a child process, since even sysfs can block the agent's event loop."""
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", Survey.__module__, settings.sysfs, settings.procfs),
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        stdin=DEVNULL,
        stdout=PIPE,
    )
    try:
        answer, _ = await asyncio.wait_for(child.communicate(), SURVEY_SECONDS)
    except TimeoutError:
        return Survey(problem=f"listing the GPUs took more than {SURVEY_SECONDS} s")
    finally:
        with contextlib.suppress(ProcessLookupError):
            child.kill()
    if child.returncode:
        return Survey(problem=f"listing the GPUs failed with status {child.returncode}")
    return msgspec.json.decode(answer, type=Survey)


def _canonical(entry: str) -> str:
    entry = entry.strip().lower()
    return f"0000:{entry}" if entry.count(":") == 1 else entry  # lspci leaves out the domain


def _names(board: Board) -> set[str]:
    return {board.id.lower(), *board.addresses, *map(str, board.indexes)}
