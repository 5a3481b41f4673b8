"""What every output is, and which ones the settings ask for."""

import logging
import os
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from rocm_exporter.metrics.selection import unmatched
from rocm_exporter.settings import OFF, ServeSettings
from rocm_exporter.sources.source import Source

log = logging.getLogger(__name__)

OTLP_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT")


class Output(Protocol):
    def serving(self, source: Source) -> AbstractAsyncContextManager[None]:
        """Hand on a running source's snapshots for as long as the block lasts.

        Entering raises SettingsError if it cannot begin. After that it raises nothing, and
        reports how it fares to `status_of(source)`.
        """


def outputs_of(settings: ServeSettings, *, is_demo: bool = False) -> Iterator[Output]:
    """One that is not asked for is not imported."""
    for pattern in unmatched(settings.exclude_metrics):
        log.warning("exclude_metrics: %r matches no metric; see docs/metrics.md", pattern)
    if settings.listen != OFF:
        from rocm_exporter.outputs.http.server import HttpServer

        yield HttpServer(settings, is_demo=is_demo)
    if settings.device_plugin_socket:
        from rocm_exporter.outputs.device_plugin import HealthSocket

        yield HealthSocket(settings.device_plugin_socket)
    if settings.node_condition:
        from rocm_exporter.outputs.node_condition.publisher import publisher_of

        yield publisher_of(settings)
    if settings.otlp_endpoint or any(os.getenv(name, "").strip() for name in OTLP_ENDPOINTS):
        from rocm_exporter.outputs.otlp.config import read_config
        from rocm_exporter.outputs.otlp.pusher import pusher_of

        if config := read_config(settings.otlp_endpoint, os.environ):
            yield pusher_of(config, settings)
