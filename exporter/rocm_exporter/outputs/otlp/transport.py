"""What the ways of sending have in common.

The SDK's exporters are not used. They block, cannot be cancelled, take the time-out for seconds,
and tell of a failure only in the log, once for each attempt.
"""

from abc import ABC, abstractmethod

from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2

from rocm_exporter import __version__
from rocm_exporter.outputs.otlp.config import OtlpConfig

ExportRequest = metrics_service_pb2.ExportMetricsServiceRequest
ExportResponse = metrics_service_pb2.ExportMetricsServiceResponse

MAX_ANSWER_BYTES = 4 << 20
USER_AGENT = f"rocm-exporter/{__version__}"


class PushError(Exception):
    """`cause` stays the same while the fault lasts, and `detail` may quote the receiver.

    `retry_after` is the least number of seconds to wait, or None if OTLP allows no retry.
    """

    def __init__(self, cause: str, detail: str = "", retry_after: float | None = None) -> None:
        super().__init__(f"{cause}: {detail}" if detail else cause)
        self.cause, self.retry_after = cause, retry_after


class Transport(ABC):
    def __init__(self, config: OtlpConfig) -> None:
        self.config = config

    @abstractmethod
    def serialize(self, request: ExportRequest) -> bytes:
        """This and `compress` run off the event loop."""

    def compress(self, body: bytes) -> bytes:
        return body

    @abstractmethod
    async def send(self, body: bytes) -> ExportResponse:
        """One attempt, with no time limit of its own. Raises PushError."""
