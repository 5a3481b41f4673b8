"""The calls that a GPU can be read without, and which of them are held back after a failure."""

from collections import defaultdict
from collections.abc import Callable

from rocm_exporter.hardware.progress import WorkerStep
from rocm_exporter.supervision.backoff import Backoff
from rocm_exporter.supervision.timeouts import DOUBTFUL_CALLS, QUICK_CALLS

FIRST_HOLD_SECONDS = 60

GpuCall = tuple[str, str]  # the step, and the GPU or "" for all


class SuspendedCalls:
    """Owns the set of calls that workers leave out, and a back-off for each."""

    def __init__(self) -> None:
        self._backoffs: dict[GpuCall, Backoff] = defaultdict(lambda: Backoff(FIRST_HOLD_SECONDS))
        self._held: dict[GpuCall, None] = {}  # oldest first
        self._for_this_sample: set[GpuCall] = set()

    @property
    def left_out(self) -> frozenset[GpuCall]:
        return frozenset(self._held.keys() | self._for_this_sample)

    def hold(self, step: WorkerStep, now: float) -> float:
        """Returns for how many seconds."""
        call = step.name, step.gpu
        if step.name in QUICK_CALLS:  # one application can stall it on all the GPUs that it uses
            self._for_this_sample.add((step.name, ""))
        self._held[call] = None
        return self._backoffs[call].fail(now)

    def acquit_library(self, gpu: str) -> None:
        """The GPU fails without the library too."""
        for name in DOUBTFUL_CALLS:
            self._held.pop((name, gpu), None)

    def begin_sample(self, now: float, has_room_at: Callable[[str], bool]) -> None:
        """Try one call again, if any is due. Several might fail together, and hold everyone up."""
        self._for_this_sample.clear()
        for name, gpu in self._held:
            if self._backoffs[name, gpu].is_due(now) and has_room_at(gpu or name):
                del self._held[name, gpu]
                return
