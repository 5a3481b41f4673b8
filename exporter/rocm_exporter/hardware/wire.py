"""The messages as bytes. Each GPU's part stands alone, so that a wrong value costs only its GPU."""

import contextlib
import struct
import traceback
from collections.abc import Callable, Mapping

import msgspec
from msgspec.structs import replace

from rocm_exporter.hardware.messages import GpuDescription, RawGpu, RawNode, ReadRequest
from rocm_exporter.hardware.progress import IDLE, Mark, Progress

LENGTH = struct.Struct("<I")  # goes before each message


class _Reply(msgspec.Struct):
    node: RawNode  # less these two, which are by address
    gpus: dict[str, msgspec.Raw]
    skipped: dict[str, msgspec.Raw]


_REPLY_DECODER = msgspec.msgpack.Decoder(_Reply | str)
_GPU_DECODER = msgspec.msgpack.Decoder(RawGpu)


def answer_requests(
    channel: str, progress: str, make_reader: Callable[[Mark], Callable[[ReadRequest], RawNode]]
) -> None:
    """A worker's end, until the sampler closes its own. The first two are descriptors."""
    mark = Progress(int(progress)).mark
    read = make_reader(mark)
    with open(int(channel), "rb") as requests, open(int(channel), "wb", closefd=False) as replies:
        while header := requests.read(LENGTH.size):
            request = msgspec.msgpack.decode(
                requests.read(*LENGTH.unpack(header)), type=ReadRequest
            )
            try:
                node = read(request)
                mark(IDLE, "")
                reply = frame_reply(node)
            except Exception:
                reply = frame(traceback.format_exc())
            replies.write(reply)
            replies.flush()


def frame(message: object) -> bytes:
    body = msgspec.msgpack.encode(message)
    return LENGTH.pack(len(body)) + body


def frame_reply(node: RawNode) -> bytes:
    problems = dict(node.misread)
    gpus = _encode_each({gpu.device.address: gpu for gpu in node.gpus}, problems)
    skipped = _encode_each({device.address: device for device in node.skipped}, {})
    return frame(_Reply(replace(node, gpus=(), skipped=(), misread=problems), gpus, skipped))


def decode_reply(body: bytes | bytearray) -> RawNode | str:
    """A string is the traceback of a read that failed. Raises msgspec.DecodeError."""
    reply: _Reply | str = _REPLY_DECODER.decode(body)
    if isinstance(reply, str):
        return reply
    gpus, skipped, problems = [], [], dict(reply.node.misread)
    for address, part in reply.gpus.items():
        try:
            gpus.append(_GPU_DECODER.decode(part))
        except msgspec.DecodeError as error:
            problems[address] = f"a value has the wrong type: {error}"
    for part in reply.skipped.values():
        with contextlib.suppress(msgspec.DecodeError):  # its own worker tells what is wrong
            skipped.append(msgspec.msgpack.decode(part, type=GpuDescription))
    return replace(reply.node, gpus=tuple(gpus), skipped=tuple(skipped), misread=problems)


def _encode_each(parts: Mapping[str, object], problems: dict[str, str]) -> dict[str, msgspec.Raw]:
    encoded = {}
    for address, part in parts.items():
        try:
            encoded[address] = msgspec.Raw(msgspec.msgpack.encode(part))
        except (TypeError, ValueError, OverflowError) as error:
            problems[address] = f"a value cannot be sent: {error}"
    return encoded
