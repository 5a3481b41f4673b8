"""A snapshot as Backend.AI's figures, by board, container and process. The unknown is left out."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from rocm_exporter import Snapshot
from rocm_exporter.embedding import HOST, POOLED, Gpu, Process, Readings
from rocm_exporter_backendai.boards import Board

# The web UI finds these by their last word, so no other key may contain one of those words.
MEMORY, UTILIZATION, POWER = SHARED = ("rocm_mem", "rocm_util", "rocm_power")
TEMPERATURE = "rocm_temperature"

STRAY_PERCENT = 5  # of load that an idle board may show

Owner = TypeVar("Owner")


class Figure(NamedTuple):
    value: float
    capacity: float | None


Table = dict[str, dict[Owner, Figure]]  # by key, then by board, container or process


class _Die(NamedTuple):
    gpu: Gpu
    readings: Readings

    @property
    def has_power_meter(self) -> bool:
        """The first die of a package reads the power of both."""
        return self.gpu.info.board in (None, self.gpu.address)


class Figures:
    def __init__(self, snapshot: Snapshot, boards: Mapping[str, Board]) -> None:
        self._processes = snapshot.processes
        self._board_at = {address: b.id for b in boards.values() for address in b.addresses}
        self._gpus = gpus = {} if snapshot.stale else {gpu.address: gpu for gpu in snapshot.gpus}
        self._dies = {key: dies for key, board in boards.items() if (dies := _read(board, gpus))}
        self._capacities = {key: _capacities(boards[key], d) for key, d in self._dies.items()}

    def by_board(self, ids: Iterable[str]) -> Table[str]:
        table: Table[str] = {key: {} for key in (*SHARED, TEMPERATURE)}
        for board in filter(self._dies.__contains__, ids):
            dies = self._dies[board]
            for key, value in _totals(dies).items():
                if value is not None:
                    table[key][board] = Figure(value, self._capacities[board][key])
            temperatures = [_temperature(die.readings) for die in dies]
            if all(temperatures):
                table[TEMPERATURE][board] = of_node(TEMPERATURE, list(filter(None, temperatures)))
        return table

    def by_container(self, held: Mapping[str, Collection[str]]) -> Table[str]:
        """`held` has the boards that each container was given."""
        running: dict[str, list[Process]] = defaultdict(list)
        for process in self._processes:
            running[process.container_id].append(process)
        # Where some processes are out of sight or pooled, finding none does not mean idle.
        in_sight = {
            board
            for board, dies in self._dies.items()
            if all(die.gpu.processes_known for die in dies)
        } - self._boards_of(running[POOLED])
        in_sight -= self._busy_for_others([p for owner in {*held, HOST} for p in running[owner]])
        table: Table[str] = {key: {} for key in SHARED}
        for container, boards in held.items():
            used = self._boards_of(running[container])
            if (used or boards) and (in_sight | used).issuperset(boards):
                self._add_share(table, container, running[container], used.union(boards))
        return table

    def by_process(self, pids: Collection[int]) -> Table[int]:
        parts: dict[int, list[Process]] = defaultdict(list)
        for process in self._processes:
            if process.pid in pids:
                parts[process.pid].append(process)
        table: Table[int] = {key: {} for key in SHARED}
        for pid, own in parts.items():
            self._add_share(table, pid, own, self._boards_of(own))
        return table

    def _busy_for_others(self, known: Iterable[Process]) -> set[str]:
        """Boards with load that is neither a session's nor the host's, as far as ids tell.

        It may be a session's all the same, under the id of a container around the agent's Docker.
        """
        left = {board: _totals(dies)[UTILIZATION] or 0 for board, dies in self._dies.items()}
        for process in known:
            if (board := self._board_at.get(process.gpu)) in left:
                left[board] -= self._process_percent(process) or 0
        return {board for board, percent in left.items() if percent > STRAY_PERCENT}

    def _boards_of(self, processes: Iterable[Process]) -> set[str]:
        """A GPU that came after the agent started stands for itself, and is never read."""
        return {self._board_at.get(process.gpu, process.gpu) for process in processes}

    def _add_share(
        self, table: Table[Owner], owner: Owner, processes: list[Process], boards: set[str]
    ) -> None:
        if not boards <= self._dies.keys():  # its work may all be on the one that is not read
            return
        values = {
            MEMORY: _total(process.memory_used_bytes for process in processes),
            UTILIZATION: _total(map(self._process_percent, processes)),
            POWER: _total(process.power_watts for process in processes),
        }
        for key, value in values.items():
            capacity = _total(self._capacities[board][key] for board in boards)
            if value is not None and capacity:  # with none, the agent takes the value as 100%
                table[key][owner] = Figure(value, capacity)

    def _process_percent(self, process: Process) -> float | None:
        gpu = self._gpus[process.gpu]
        percent = _percent(gpu, process.utilization_ratio)
        return percent and percent / (len(gpu.partitions) or 1)


def of_node(key: str, boards: Collection[Figure]) -> Figure:
    if key == TEMPERATURE:
        return max(boards, key=lambda figure: figure.value)
    return Figure(sum(f.value for f in boards), _total(f.capacity for f in boards))


def is_of_board(gpu: Gpu, board: Board) -> bool:
    """Servers of one type have the same addresses, so a wrong `exporter_url` would pass unseen."""
    if not board.serial and board.unique_id:
        return gpu.info.serial is None and gpu.info.unique_id in (None, board.unique_id)
    return gpu.info.serial in (None, board.serial)


def _read(board: Board, gpus: Mapping[str, Gpu]) -> list[_Die]:
    """All of the board's dies, or none."""
    dies = [
        _Die(gpu, gpu.readings)
        for gpu in map(gpus.get, board.addresses)
        if gpu and gpu.readings and is_of_board(gpu, board)
    ]
    return dies if len(dies) == len(board.addresses) else []


def _totals(dies: Sequence[_Die]) -> dict[str, float | None]:
    return {
        MEMORY: _total(die.readings.memory.used_bytes for die in dies),
        UTILIZATION: _total(_percent(d.gpu, d.readings.sensors.utilization_ratio) for d in dies),
        POWER: _total(die.readings.sensors.power_watts for die in dies if die.has_power_meter),
    }


def _capacities(board: Board, dies: Sequence[_Die]) -> dict[str, float | None]:
    return {
        MEMORY: board.memory_bytes or None,
        UTILIZATION: 100 * len(dies),
        POWER: _total(die.readings.limits.power_cap_watts for die in dies if die.has_power_meter),
    }


def _temperature(readings: Readings) -> Figure | None:
    celsius = readings.sensors.temperature_celsius
    sensor = next((name for name in ("hotspot", "edge") if name in celsius), None)
    return Figure(celsius[sensor], readings.limits.critical_celsius.get(sensor)) if sensor else None


def _percent(gpu: Gpu, ratio: float | None) -> float | None:
    if gpu.asleep:  # its sensors are not read, but it is sure to do no work
        return 0
    return None if ratio is None else 100 * ratio


def _total(parts: Iterable[float | None]) -> float | None:
    """Unknown if any part is."""
    total = 0.0
    for part in parts:
        if part is None:
            return None
        total += part
    return total
