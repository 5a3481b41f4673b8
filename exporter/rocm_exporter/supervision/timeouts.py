"""How long the policy waits for what."""

from rocm_exporter.hardware import progress

POLL_SECONDS = 0.2  # between looks at the workers, while any is waited for
LONGEST_POLL_GAP = 0.5  # in a longer one we were stopped, and the workers may have been too
GATHER_SECONDS = 0.25  # a reading waits so long for others to share its snapshot
PYTHON_START_SECONDS = 30  # on a busy node
LIBRARY_START_DEADLINES = 4  # it opens every GPU and partition
USUAL_DEADLINE = 5  # a longer one is for a slow node, and lengthens the waits for its processes too

# Each of these reads memory, or takes a lock that is seldom held. A GPU is well read without them.
QUICK_CALLS = (progress.PROCESS_MEMORY, progress.OCCUPANCY, progress.FDINFO)
# When one of these stalls, only a read of sysfs tells whether the GPU or the library is at fault.
DOUBTFUL_CALLS = (progress.LIBRARY_TABLE, progress.LIBRARY_IDENTITY)


class Timeouts:
    """Times in seconds. They are counted in turns, so that a sample that meets with the worst
    still ends within two intervals, before its predecessor's readings are withheld."""

    def __init__(self, interval: float, deadline: float) -> None:
        self.deadline = deadline
        self.turn = min(deadline, max(1.0, interval / 4))  # that one GPU may keep others waiting
        self._turn_for_processes = self.turn * max(deadline, USUAL_DEADLINE) / USUAL_DEADLINE
        self.prompt_read = self.turn / 2
        self.for_other_answers = min(GATHER_SECONDS, interval / 4)
        self.library_in_background = LIBRARY_START_DEADLINES * deadline
        # From the start of a sample:
        self.for_first_answer = 2 * self.turn
        self.for_setbacks = 2 * self.turn
        self.for_library = 3 * self.turn
        self.for_shared_reads = 3 * self.turn
        self.for_one_sample = 4 * self.turn

    def for_step(self, step: str) -> float:
        if step == progress.WORKER_START:
            return PYTHON_START_SECONDS
        if step in QUICK_CALLS:
            return min(self.deadline, self._turn_for_processes)
        if step == progress.PROCESSES:
            return min(self.deadline, 2 * self._turn_for_processes)
        if step == progress.LIBRARY_START:
            return min(self.deadline, 2 * self.turn)
        if step in DOUBTFUL_CALLS:
            return min(self.deadline, 3 * self.turn)
        return self.deadline


class PollClock:
    """A clock that stands still while nobody looks, so that a frozen exporter blames no GPU."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._polled_at: float | None = None

    def poll(self, now: float) -> None:
        if self._polled_at is not None:
            self.seconds += min(now - self._polled_at, LONGEST_POLL_GAP)
        self._polled_at = now
