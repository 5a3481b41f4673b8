"""The worker process: answers each request of the sampler with one reading of the node."""

import traceback

import msgspec

from rocm_exporter.hardware.messages import ReadRequest
from rocm_exporter.hardware.node_reader import NodeReader
from rocm_exporter.hardware.progress import IDLE, Progress
from rocm_exporter.hardware.wire import LENGTH, frame, frame_reply


def main(channel: str, progress: str) -> None:
    """The arguments are descriptors."""
    mark = Progress(int(progress)).mark
    reader = NodeReader(mark)
    with open(int(channel), "rb") as requests, open(int(channel), "wb", closefd=False) as replies:
        while header := requests.read(LENGTH.size):
            request = msgspec.msgpack.decode(
                requests.read(*LENGTH.unpack(header)), type=ReadRequest
            )
            try:
                node = reader.read(request)
                mark(IDLE, "")
                reply = frame_reply(node)
            except Exception:
                reply = frame(traceback.format_exc())
            replies.write(reply)
            replies.flush()
