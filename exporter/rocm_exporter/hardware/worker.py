"""The worker process: answers each request of the sampler with one reading of the node."""

import ctypes
import os
import signal
import sys
import traceback

import msgspec

from rocm_exporter.hardware.messages import LENGTH, RawNode, Request
from rocm_exporter.hardware.node_reader import NodeReader
from rocm_exporter.hardware.progress import Progress

PR_SET_PDEATHSIG, PR_SET_DUMPABLE = 1, 4


def main(parent: int, channel: int, progress: int) -> None:
    libc = ctypes.CDLL(None)
    libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    libc.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)  # unlike RLIMIT_CORE, this also stops piped dumps
    if os.getppid() != parent:  # it died before the first call took effect
        return
    os.dup2(sys.stdout.fileno(), sys.stderr.fileno())  # /dev/null: libamd_smi prints notes

    mark = Progress(progress).mark
    reader = NodeReader(mark)
    with open(channel, "rb") as requests, open(channel, "wb", closefd=False) as replies:
        while header := requests.read(LENGTH.size):
            request = msgspec.msgpack.decode(requests.read(*LENGTH.unpack(header)), type=Request)
            reply: RawNode | str
            try:
                reply = reader.read(request)
                mark("idle", "")
            except Exception:
                reply = traceback.format_exc()
            body = msgspec.msgpack.encode(reply)
            replies.write(LENGTH.pack(len(body)) + body)
            replies.flush()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
