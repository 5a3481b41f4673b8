"""Runs a child that may hang in the driver, and keeps what it had reported until then."""

import os
import time
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from rocm_exporter._helpers.child import start_child
from rocm_exporter._helpers.memory_file import memory_file

START_SECONDS = 60


class ProbeResult(NamedTuple):
    records: list[bytes]  # each a JSON array
    has_failed: bool  # it crashed or never started; one that hung has not


def run_probe(order: msgspec.Struct, timeout: float) -> ProbeResult:
    """Until it ends, or is silent for `timeout` seconds.

    The child runs `main` of the order's module, with a descriptor and the order as JSON.
    """
    with open(memory_file("records"), "rb") as records:
        descriptor = records.fileno()
        arguments = [str(descriptor), msgspec.json.encode(order).decode()]
        process = start_child(type(order).__module__, arguments, descriptors=[descriptor])
        size, give_up_at = 0, time.monotonic() + START_SECONDS
        try:
            while process.poll() is None and time.monotonic() < give_up_at:
                time.sleep(0.05)
                if (grown := os.fstat(descriptor).st_size) > size:
                    size, give_up_at = grown, time.monotonic() + timeout
        finally:
            process.kill()  # and no wait: it may never die
        written = os.pread(descriptor, os.fstat(descriptor).st_size, 0)
        return ProbeResult(written.split(b"\n")[1:-1], bool(process.returncode) or not written)


def begin_reporting(descriptor: str) -> Callable[..., None]:
    """For the child. It has a descriptor, since libamd_smi prints notes on the standard output."""
    records = int(descriptor)

    def report(*record: object) -> None:
        os.write(records, msgspec.json.encode(record) + b"\n")  # one write, so never mixed

    os.write(records, b"\n")  # from here on, silence is a hang
    return report
