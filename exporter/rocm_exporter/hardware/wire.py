"""The messages as bytes. Each GPU's part stands alone, so that a wrong value costs only its GPU."""

import contextlib
import struct
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from rocm_exporter.hardware.messages import Device, RawGpu, RawNode

LENGTH = struct.Struct("<I")  # goes before each message


class _Reply(msgspec.Struct):
    node: RawNode  # less these two, which are by address
    gpus: dict[str, msgspec.Raw]
    skipped: dict[str, msgspec.Raw]


class _Received(NamedTuple):
    fields: list[msgspec.Raw]
    gpu: RawGpu


_REPLY_DECODER = msgspec.msgpack.Decoder(_Reply | str)
_FIELDS_DECODER = msgspec.msgpack.Decoder(list[msgspec.Raw])
_GPU_DECODERS = [(f.name, msgspec.msgpack.Decoder(f.type)) for f in msgspec.structs.fields(RawGpu)]


def frame(message: object) -> bytes:
    body = msgspec.msgpack.encode(message)
    return LENGTH.pack(len(body)) + body


def frame_reply(node: RawNode) -> bytes:
    problems = dict(node.misread)
    gpus = _encode_each({gpu.device.address: gpu for gpu in node.gpus}, problems)
    skipped = _encode_each({device.address: device for device in node.skipped}, {})
    return frame(_Reply(replace(node, gpus=(), skipped=(), misread=problems), gpus, skipped))


class ReplyDecoder:
    """Decodes one worker's replies. A field that comes again as it was is the same object again,
    which spares the pipeline comparing it."""

    def __init__(self) -> None:
        self._last: dict[str, _Received] = {}  # by address

    def decode(self, body: bytes | bytearray) -> RawNode | str:
        """A string is the traceback of a read that failed. Raises msgspec.DecodeError."""
        reply: _Reply | str = _REPLY_DECODER.decode(body)
        if isinstance(reply, str):
            return reply
        problems, earlier, self._last = dict(reply.node.misread), self._last, {}
        for address, part in reply.gpus.items():
            try:
                self._last[address] = _decode_gpu(part, earlier.get(address))
            except msgspec.DecodeError as error:
                problems[address] = f"a value has the wrong type: {error}"
        skipped = []
        for part in reply.skipped.values():
            with contextlib.suppress(msgspec.DecodeError):  # its own worker tells what is wrong
                skipped.append(msgspec.msgpack.decode(part, type=Device))
        gpus = tuple([received.gpu for received in self._last.values()])
        return replace(reply.node, gpus=gpus, skipped=tuple(skipped), misread=problems)


def _decode_gpu(part: msgspec.Raw, last: _Received | None) -> _Received:
    fields = _FIELDS_DECODER.decode(part)
    if not last:
        return _Received(fields, msgspec.msgpack.decode(part, type=RawGpu))
    changed = {
        name: decoder.decode(new)
        for (name, decoder), new, old in zip(_GPU_DECODERS, fields, last.fields, strict=True)
        if new != old
    }
    return _Received(fields, replace(last.gpu, **changed))


def _encode_each(parts: Mapping[str, object], problems: dict[str, str]) -> dict[str, msgspec.Raw]:
    encoded = {}
    for address, part in parts.items():
        try:
            encoded[address] = msgspec.Raw(msgspec.msgpack.encode(part))
        except (TypeError, ValueError, OverflowError) as error:
            problems[address] = f"a value cannot be sent: {error}"
    return encoded
