"""`rocm-exporter serve`."""

import contextlib
import os
import signal
from collections.abc import Coroutine
from typing import TYPE_CHECKING

import click

from rocm_exporter.cli import event_loop
from rocm_exporter.cli.log import logging_to_stderr
from rocm_exporter.cli.options import load_settings, open_source, setting_flags
from rocm_exporter.outputs.server import http_server
from rocm_exporter.sampling.derived import DerivedSource
from rocm_exporter.settings import OFF, ServeSettings, SettingsError

if TYPE_CHECKING:
    from rocm_exporter.outputs.otlp.pusher import Pusher

OTLP_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT")


@click.command()
@setting_flags()
def serve(**flags: str | None) -> None:
    """Sample the GPUs and serve their metrics. This is the default command."""
    settings = load_settings(flags)
    run_until_signalled(run_exporter(settings), settings)


async def run_exporter(settings: ServeSettings) -> None:
    source, pusher = open_source(settings), _otlp_pusher(settings)
    if settings.listen == OFF and not pusher and not settings.device_plugin_socket:
        raise SettingsError("listen: is off and nothing is pushed, so there is nothing to do")
    if pusher:
        source = DerivedSource(source, pusher.with_own_state)
    async with contextlib.AsyncExitStack() as running:
        if settings.listen != OFF:
            await running.enter_async_context(http_server(source, settings))
        if path := settings.device_plugin_socket:
            from rocm_exporter.outputs.device_plugin import health_socket

            await running.enter_async_context(health_socket(source, path))
        await running.enter_async_context(source)
        if pusher:
            await running.enter_async_context(pusher.pushing(source))
        async for _ in source:  # raises if sampling does, so that a supervisor restarts us
            pass


def _otlp_pusher(settings: ServeSettings) -> "Pusher | None":
    if not settings.otlp_endpoint and not any(os.getenv(n, "").strip() for n in OTLP_ENDPOINTS):
        return None
    from rocm_exporter.outputs.otlp.config import read_config
    from rocm_exporter.outputs.otlp.pusher import Pusher

    config = read_config(settings.otlp_endpoint, os.environ)
    return Pusher(config) if config else None


def run_until_signalled(work: Coroutine[None, None, None], settings: ServeSettings) -> None:
    with logging_to_stderr(settings.log_level):
        event_loop.run_until_stopped(work, signal.SIGINT)
