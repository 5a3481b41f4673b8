"""Starts the user's command, and stands in for it until it ends."""

import contextlib
import os
import signal
import time
from collections.abc import Sequence

from rocm_exporter.run.reaper import become_reaper
from rocm_exporter.run.signals import AWAITED, InheritedSignals, reap_until


class RunningCommand:
    """Making one starts it, or raises OSError."""

    def __init__(self, command: Sequence[str], inherited: InheritedSignals, procfs: str) -> None:
        self.started_at = time.monotonic()
        requests, self._requests = os.pipe()
        answer, answering = os.pipe()  # the reaper's PID, and an errno if the start fails
        self._reaper = os.fork()
        if not self._reaper:
            try:
                os.close(self._requests)
                os.write(answering, b"%d" % _own_pid(procfs))
                become_reaper(command, inherited, requests, answering)
            finally:
                os._exit(1)
        os.close(requests)
        os.close(answering)
        with open(answer, "rb") as file:
            self.ancestor, *errors = map(int, file.read().split())
        if errors:
            os.waitpid(self._reaper, 0)
            raise OSError(errors[0], os.strerror(errors[0]))

    def wait(self) -> int:
        """Passes signals on. Returns the status, which is below 0 for a signal."""
        while (status := reap_until(self._reaper)) is None:
            if (number := signal.sigwait(AWAITED)) != signal.SIGCHLD:
                with contextlib.suppress(BrokenPipeError):  # it has just ended
                    os.write(self._requests, bytes([number]))
        return status


def _own_pid(procfs: str) -> int:
    """That procfs may be of another PID namespace than ours."""
    try:
        return int(os.readlink(f"{procfs}/self"))
    except OSError:
        return os.getpid()
