"""What a wrapper must know of signals: which it passes on, and how it ends as its child did."""

import ctypes
import os
import resource
import signal
from typing import NamedTuple, NoReturn, Self

from rocm_exporter._helpers.child import PR_SET_DUMPABLE

# These stop and continue us along with the command, which is how a shell learns of Ctrl-Z.
_JOB_CONTROL = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT, signal.SIGSTOP}
_CRASHES = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
PASSED_ON = signal.valid_signals() - _JOB_CONTROL - _CRASHES - {signal.SIGKILL, signal.SIGCHLD}
AWAITED = PASSED_ON | {signal.SIGCHLD}
# Python ignores these as it starts, and keeps no note of what they were.
_IGNORED_BY_PYTHON = {signal.SIGPIPE, signal.SIGXFSZ}


class InheritedSignals(NamedTuple):
    """As our caller left them."""

    blocked: set[int]
    ignored: set[int]

    @classmethod
    def take_over(cls) -> Self:
        """From here on, a signal waits until it is asked for."""
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
        ignored = {number for number in AWAITED if signal.getsignal(number) is signal.SIG_IGN}
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, children leave no status
        return cls(set(blocked), set(ignored))

    def restore_for_command(self) -> None:
        self._restore(self.ignored - _IGNORED_BY_PYTHON)

    def restore(self) -> None:
        """Those that have waited are dropped: they were for a command that has ended."""
        for number in PASSED_ON:
            signal.signal(number, signal.SIG_IGN)
        self._restore(self.ignored)

    def _restore(self, ignored: set[int]) -> None:
        for number in AWAITED:
            signal.signal(number, signal.SIG_IGN if number in ignored else signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self.blocked)


def reap_until(pid: int) -> int | None:
    """Its status, which is below 0 for a signal, or None while it runs."""
    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if ended[0] == pid:
            return os.waitstatus_to_exitcode(ended[1])
    return None


def end_with(status: int) -> NoReturn:
    """A shell's loop stops at Ctrl-C only if its child died of the signal, and did not exit."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would replace the command's
        ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
        if -status in signal.valid_signals() - {signal.SIGKILL}:
            signal.signal(-status, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        os.kill(os.getpid(), -status)  # which a container's first process survives
    os._exit(status if status >= 0 else 128 - status)
