"""The command's parent, which has no other child.

It adopts the command's orphans, so the command's processes are exactly its descendants. It also
tells whom a signal was for: one that reaches it as well as `run` went to the whole group or
cgroup, as Ctrl-C does, and so the command has it already.
"""

import contextlib
import ctypes
import os
import select
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from rocm_exporter._helpers.child import PR_SET_PDEATHSIG
from rocm_exporter.run.signals import AWAITED, InheritedSignals, end_with, reap_until

PR_SET_NAME, PR_SET_CHILD_SUBREAPER = 15, 36
SWEEP_SECONDS = 0.05  # for a sender who goes through a cgroup to get from `run` to us
SAME_SIGNAL_SECONDS = 1.0  # for `run` to tell us of its copy, on a busy node


def become_reaper(
    command: Sequence[str], inherited: InheritedSignals, requests: int, failure: int
) -> NoReturn:
    """`requests` brings the signals that `run` gets. `failure` takes the errno of a bad start."""
    libc = ctypes.CDLL(None, use_errno=True)
    try:
        libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        libc.prctl(PR_SET_NAME, b"run-reaper", 0, 0, 0)  # or killall would pass for such a sender
        if not (pid := os.fork()):
            libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
            _execute(libc, command, inherited)
    except OSError as error:
        os.write(failure, b" %d" % (error.errno or 0))
        os._exit(1)
    os.close(failure)
    end_with(_wait(pid, requests))


def _execute(libc: ctypes.CDLL, command: Sequence[str], inherited: InheritedSignals) -> NoReturn:
    """Unlike Python's, libc's search runs a script that has no #! line, as `env` does."""
    arguments, environment = [os.fsencode(each) for each in command], _first_environment()
    for descriptor, stream in enumerate((sys.__stdin__, sys.__stdout__, sys.__stderr__)):
        if stream is None:  # it came closed
            os.close(descriptor)
    inherited.restore_for_command()
    libc.execvpe(arguments[0], _c_strings(arguments), _c_strings(environment))
    raise OSError(ctypes.get_errno(), "")


def _first_environment() -> list[bytes]:
    """In the C locale, Python adds LC_CTYPE to its own."""
    try:
        return Path("/proc/self/environ").read_bytes().split(b"\0")[:-1]
    except OSError:
        return [b"=".join(variable) for variable in os.environb.items()]


def _c_strings(strings: Sequence[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * (len(strings) + 1))(*strings)


def _wait(pid: int, requests: int) -> int:
    own = _OwnSignals()
    while (status := reap_until(pid)) is None:
        ready, _, _ = select.select([own.descriptor, requests], [], [])
        own.collect()
        if requests not in ready:
            continue
        if not (numbers := os.read(requests, 256)):  # SIGKILL, which `run` could not pass on
            return -signal.SIGKILL
        for number in numbers:
            if not own.has_had(number) or os.getpgid(pid) != os.getpgrp():
                with contextlib.suppress(PermissionError):  # it has become another user
                    os.kill(pid, number)
    return status


class _OwnSignals:
    """The signals that have lately reached this process."""

    def __init__(self) -> None:
        self.descriptor, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._recent: list[tuple[int, float]] = []
        signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
        for number in AWAITED:
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, AWAITED)

    def collect(self) -> None:
        now = time.monotonic()
        self._recent = [(n, at) for n, at in self._recent if now - at < SAME_SIGNAL_SECONDS]
        with contextlib.suppress(BlockingIOError):
            self._recent += [(number, now) for number in os.read(self.descriptor, 4096)]

    def has_had(self, number: int) -> bool:
        """Each of its own accounts for one of `run`'s."""
        if number not in dict(self._recent):
            time.sleep(SWEEP_SECONDS)
            self.collect()
        if at := dict(self._recent).get(number):
            self._recent.remove((number, at))
        return at is not None
