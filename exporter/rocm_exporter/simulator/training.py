"""What runs on the node of `demo --run`: a training job, one of whose GPUs overheats."""

from rocm_exporter.simulator.node import SimulatedNode
from rocm_exporter.simulator.workloads import Demand, Workload, steady, wave

SECONDS = 30  # these are from its start
WORKS_FROM, WARMS_FROM, THROTTLED_FROM = 2, 5, 12
SAVING = range(19, 22)  # it writes a checkpoint
EXIT_SECONDS = 1  # before its end, it leaves the GPUs
THROTTLED_CLOCK_RATIO = 0.65


class Training:
    """It has all GPUs but the last. A neighbour in the same cgroup has that one."""

    def __init__(self, node: SimulatedNode, parent: int) -> None:
        self._node, self._parent, self._start = node, parent, node.seconds
        *self._gpus, last = node.gpus
        self._hot = self._gpus[len(self._gpus) // 3]
        self._ranks: list[Workload] = []
        node.start(Workload(gpu=last, demand=steady(0.6)))

    def advance(self) -> None:
        seconds, gpu = self._node.seconds - self._start, self._hot
        if seconds >= WORKS_FROM and not self._ranks:
            self._start_ranks()
        for rank in self._ranks:
            if seconds >= SECONDS - EXIT_SECONDS:
                self._node.stop(rank.pid)
            full = rank.gpu.card.memory_bytes * 0.8 / rank.gpu.partitions
            rank.vram_bytes = int(full * min(1, seconds / WARMS_FROM)) >> 20 << 20
        if seconds >= WARMS_FROM:
            gpu.hotspot_override = None
            usual, hottest = gpu.celsius("junction"), gpu.card.sensors[2][1] - 2
            part = min(1, (seconds - WARMS_FROM) / (THROTTLED_FROM - WARMS_FROM))
            gpu.hotspot_override = usual + (hottest - usual) * part
        if seconds >= THROTTLED_FROM:
            mhz = round(gpu.card.clock_mhz[1] * THROTTLED_CLOCK_RATIO)
            is_saving = int(seconds) in SAVING
            gpu.throttled = {} if is_saving else {"socket_thm": 0.9}
            gpu.slow_xccs = {} if is_saving else dict.fromkeys(range(gpu.card.xccs), mhz)

    def _start_ranks(self) -> None:
        places = [(gpu, partition) for gpu in self._gpus for partition in range(gpu.partitions)]
        for number, (gpu, partition) in enumerate(places):
            demand = self._demand(phase=number / 9)
            rank = Workload(gpu=gpu, partition=partition, parent=self._parent, demand=demand)
            self._ranks.append(self._node.start(rank))

    def _demand(self, phase: float) -> Demand:
        usual = wave(0.9, 0.04, 7, phase)
        return lambda now: 0.05 if int(now - self._start) in SAVING else usual(now)
