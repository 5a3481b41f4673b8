"""The standard streams, which a command may find closed, full or of a narrow encoding."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator

NAMES = ("stdin", "stdout", "stderr")  # by descriptor


@contextlib.contextmanager
def standard_streams() -> Iterator[None]:
    """Enter it before anything is opened, or that would take a closed stream's descriptor."""
    for descriptor, name in enumerate(NAMES):
        if getattr(sys, name) is None:
            _point_at_null(descriptor)
            setattr(sys, name, os.fdopen(descriptor, "r" if name == "stdin" else "w"))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    finally:
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except OSError:  # Python would try again as it exits, and then change our status to 120
                _point_at_null(stream.fileno())


def _point_at_null(descriptor: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    if null != descriptor:
        os.dup2(null, descriptor)
        os.close(null)
    os.set_inheritable(descriptor, True)
