"""Runs work that may hang on a disk, and waits only so long for it."""

import contextlib
import os
import select
import signal
import time
from collections.abc import Callable

from rocm_exporter.slurm.conf import Warn

CHILD_SECONDS = 60  # after which it gives up too, if it can


def run_bounded(work: Callable[[Warn], None], seconds: float) -> list[str]:
    """Returns what the work said. It runs in a child: a stuck thread would keep us from exiting."""
    give_up_at = time.monotonic() + seconds
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.close(reader)
            _as_child(work, writer)
        finally:
            os._exit(0)
    os.close(writer)
    said = b""
    with open(reader, "rb", buffering=0) as pipe:
        while select.select([pipe], [], [], max(0.0, give_up_at - time.monotonic()))[0]:
            if not (more := pipe.read(4096)):
                status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
                last = [f"it was stopped by signal {-status}"] if status else []
                break
            said += more
        else:
            last = [
                f"a disk has not answered in {seconds:g} s; the job is recorded if it soon does"
            ]
    return said.decode(errors="replace").splitlines() + last


def _as_child(work: Callable[[Warn], None], pipe: int) -> None:
    # slurmd reads a hook's output to its end, and then kills the hook's process group.
    os.setsid()
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(null, descriptor)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(CHILD_SECONDS)

    def warn(words: str) -> None:
        with contextlib.suppress(OSError):  # nobody listens any more
            os.write(pipe, f"{' '.join(words.split())}\n".encode(errors="backslashreplace"))

    work(warn)
