"""OTLP over gRPC. It needs the `grpc` extra."""

import contextlib
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2  # type: ignore[import-untyped,unused-ignore]

from rocm_exporter.outputs.otlp.transport import (
    MAX_ANSWER_BYTES,
    USER_AGENT,
    ExportRequest,
    ExportResponse,
    PushError,
    Transport,
)

METHOD = "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export"
RETRIED_CODES = (
    "CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS",
)  # fmt: skip
OPTIONS = (
    ("grpc.primary_user_agent", USER_AGENT),
    ("grpc.max_receive_message_length", MAX_ANSWER_BYTES),
    ("grpc.use_local_subchannel_pool", 1),  # or a new channel inherits the last one's back-off
)


class GrpcTransport(Transport):
    def serialize(self, request: ExportRequest) -> bytes:
        return request.SerializeToString()

    async def send(self, body: bytes) -> ExportResponse:
        metadata = tuple(
            (name, value.encode() if name.endswith("-bin") else value)
            for name, value in self.config.headers.items()
        )
        try:
            async with self._channel() as channel:
                call: Any = channel.unary_unary(
                    METHOD, response_deserializer=ExportResponse.FromString
                )
                return await call(body, metadata=metadata) or ExportResponse()
        except grpc.aio.AioRpcError as error:
            raise PushError(error.code().name, error.details() or "", _retry_after(error)) from None
        except OSError as error:
            raise PushError("no connection", str(error), retry_after=0) from None

    def _channel(self) -> grpc.aio.Channel:
        config = self.config
        target = f"{config.url.host_subcomponent}:{config.url.port}"
        compression = grpc.Compression.Gzip if config.gzip else None
        if config.url.scheme == "http":
            return grpc.aio.insecure_channel(target, OPTIONS, compression)
        ca, cert, key = (Path(path).read_bytes() if path else None for path in config.tls_files)
        credentials = grpc.ssl_channel_credentials(ca, key or cert, cert)
        return grpc.aio.secure_channel(target, credentials, OPTIONS, compression)


def _retry_after(error: grpc.aio.AioRpcError) -> float | None:
    code, advice = error.code().name, error_details_pb2.RetryInfo()
    trailers: Any = error.trailing_metadata()
    with contextlib.suppress(DecodeError):
        status = status_pb2.Status.FromString(trailers.get("grpc-status-details-bin") or b"")
        advised = any(detail.Unpack(advice) for detail in status.details)
        if advised and code in (*RETRIED_CODES, "RESOURCE_EXHAUSTED"):
            return float(advice.retry_delay.seconds + advice.retry_delay.nanos / 1e9)
    return 0 if code in RETRIED_CODES else None
