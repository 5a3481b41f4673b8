"""One snapshot, for the commands that print it and exit."""

import logging
import time

from msgspec.structs import replace

from rocm_exporter.cli import event_loop
from rocm_exporter.cli.options import open_source
from rocm_exporter.model import Feature, Snapshot
from rocm_exporter.settings import ServeSettings
from rocm_exporter.sources.tenant import TenantFilter
from rocm_exporter.tenants.lookup import TIMEOUT_SECONDS

# The flags of a command that reads a node once.
READING_FLAGS = ("url", "source", "sysfs", "procfs", "kmsg", "expect_gpus", "state_dir")
SETTLE_DEADLINES = 4  # to wait for a node that cannot be read


class NoSnapshotError(Exception):
    """The message says why."""


def take_snapshot(
    settings: ServeSettings, *, with_names: bool = False, any_part: bool = False
) -> Snapshot:
    """`with_names` also waits for containers' names, for as long as a lookup may take.

    With `any_part`, one namespace's GPUs will do where the exporter shows the caller no more.
    """
    logging.getLogger("rocm_exporter").setLevel(logging.CRITICAL)  # the output says it all
    return event_loop.run(
        _fetch(settings.url, settings, any_part) if settings.url else _sample(settings, with_names)
    )


async def _fetch(url: str, settings: ServeSettings, any_part: bool) -> Snapshot:
    from rocm_exporter.sources.remote import RemoteError, RemoteExporter

    tenant = TenantFilter.of(settings)
    namespace = None if any_part and not tenant else settings.namespace or ""
    try:
        snapshot = await RemoteExporter(url, settings.remote).fetch(namespace)
    except RemoteError as error:
        raise NoSnapshotError(str(error)) from None
    return tenant.view(snapshot) if tenant else snapshot


async def _sample(settings: ServeSettings, with_names: bool) -> Snapshot:
    """The first snapshot may come while a GPU hangs, with others still unread."""
    started = time.monotonic()
    async with open_source(settings) as source:
        async for snapshot in source:
            waited = time.monotonic() - started
            named = all(container.named for container in snapshot.containers)
            if with_names and not named and waited < TIMEOUT_SECONDS:
                continue
            is_whole = snapshot.node_read and not snapshot.nics_pending
            if is_whole or waited > SETTLE_DEADLINES * settings.deadline:
                break
        return _with_fleets_state(source.snapshot) if settings.fleet_url else source.snapshot


def _with_fleets_state(snapshot: Snapshot) -> Snapshot:
    """Only a lasting store has what the service has told."""
    features = snapshot.exporter.features
    if features.get("store") == Feature(True):
        return snapshot
    features = {**features, "fleet_history": Feature(False, "there is no store that has its word")}
    return replace(snapshot, exporter=replace(snapshot.exporter, features=features))
