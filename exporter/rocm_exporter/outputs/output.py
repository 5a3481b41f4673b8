"""What every output is, and which ones the settings ask for."""

import logging
import os
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Protocol

from rocm_exporter.metrics.selection import unmatched
from rocm_exporter.model import FRESH_INTERVALS
from rocm_exporter.settings import OFF, ServeSettings, SettingsError
from rocm_exporter.sources.source import Source

if TYPE_CHECKING:
    from rocm_exporter.kubernetes.account import Account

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
        from rocm_exporter.outputs.node_condition.publisher import Publisher

        yield Publisher(_node_account("node_condition", settings), _settle_seconds(settings))
    if settings.device_taints:
        from rocm_exporter.outputs.device_taints.tainter import DeviceTaints

        yield DeviceTaints(_node_account("device_taints", settings), _settle_seconds(settings))
    if settings.otlp_endpoint or any(os.getenv(name, "").strip() for name in OTLP_ENDPOINTS):
        from rocm_exporter.outputs.otlp.config import read_config
        from rocm_exporter.outputs.otlp.pusher import pusher_of

        if config := read_config(settings.otlp_endpoint, os.environ):
            yield pusher_of(config, settings)


def _node_account(setting: str, settings: ServeSettings) -> "Account":
    """Raises SettingsError unless this exporter can speak for the whole of its own node."""
    from rocm_exporter.kubernetes.account import account_of

    for name in ("url", "namespace", "pod", "container"):
        if getattr(settings, name):
            raise SettingsError(
                f"{setting}: cannot go with {name}, which may show another node or a part of "
                "this one; turn it on in the exporter that reads the GPUs"
            )
    return account_of(setting, os.environ)


def _settle_seconds(settings: ServeSettings) -> float:
    """How long good news must last before Kubernetes is told."""
    return max(settings.health.recovery_seconds, FRESH_INTERVALS * settings.interval)
