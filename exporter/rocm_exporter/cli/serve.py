"""`rocm-exporter serve`."""

import contextlib
import signal
from collections.abc import Callable, Coroutine

import click

from rocm_exporter.cli import event_loop
from rocm_exporter.cli.log import logging_to_stderr
from rocm_exporter.cli.options import load_settings, open_source, setting_flags
from rocm_exporter.outputs.output import outputs_of
from rocm_exporter.settings import ServeSettings, SettingsError
from rocm_exporter.sources.source import Source


@click.command()
@setting_flags()
def serve(**flags: str | None) -> None:
    """Sample the GPUs and serve their metrics. This is the default command."""
    settings = load_settings(flags)
    run_until_signalled(run_exporter(settings), settings)


async def run_exporter(
    settings: ServeSettings, on_serving: Callable[[], None] = lambda: None, *, is_demo: bool = False
) -> None:
    outputs = list(outputs_of(settings, is_demo=is_demo))
    if not outputs and not settings.fleet_url:
        raise SettingsError("listen: is off and nothing is pushed, so there is nothing to do")
    async with contextlib.AsyncExitStack() as running:
        source = await _started_source(settings, running)
        for output in outputs:
            await running.enter_async_context(output.serving(source))
        on_serving()
        async for _ in source:  # raises if sampling does, so that a supervisor restarts us
            pass


async def _started_source(settings: ServeSettings, running: contextlib.AsyncExitStack) -> Source:
    if not settings.fleet_url:
        return await running.enter_async_context(open_source(settings, keeps_state=True))
    from rocm_exporter.fleet.sender.sender import sending
    from rocm_exporter.fleet.sender.temporary_store import with_a_store
    from rocm_exporter.sources.sampler import Sampler

    sampler = open_source(running.enter_context(with_a_store(settings)), keeps_state=True)
    assert isinstance(sampler, Sampler)
    await running.enter_async_context(sending(settings, sampler))
    return await running.enter_async_context(sampler)


def run_until_signalled(work: Coroutine[None, None, None], settings: ServeSettings) -> None:
    with logging_to_stderr(settings.log_level, settings.log_format):
        event_loop.run_until_stopped(work, signal.SIGINT)
