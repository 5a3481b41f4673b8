"""One snapshot, for the commands that print it and exit."""

import asyncio
import logging
import time

from rocm_exporter.cli.options import open_source
from rocm_exporter.model import Snapshot
from rocm_exporter.settings import ServeSettings

# The flags of a command that reads a node once.
READING_FLAGS = ("url", "sysfs", "procfs", "kmsg", "expect_gpus")
SETTLE_DEADLINES = 4  # each hung GPU takes one


class NoSnapshotError(Exception):
    """The message says why."""


def take_snapshot(settings: ServeSettings) -> Snapshot:
    logging.getLogger("rocm_exporter").setLevel(logging.CRITICAL)  # the output says it all
    return asyncio.run(_fetch(settings.url, settings) if settings.url else _sample(settings))


async def _fetch(url: str, settings: ServeSettings) -> Snapshot:
    from rocm_exporter.sampling.remote import RemoteError, RemoteExporter

    try:
        return await RemoteExporter(url, settings.remote).fetch()
    except RemoteError as error:
        raise NoSnapshotError(str(error)) from None


async def _sample(settings: ServeSettings) -> Snapshot:
    """The first attempt may end on a hung GPU, with the others still unread."""
    give_up_at = time.monotonic() + SETTLE_DEADLINES * settings.deadline
    async with open_source(settings) as source:
        async for snapshot in source:
            if snapshot.exporter.last_success_time or time.monotonic() > give_up_at:
                break
        return source.snapshot
