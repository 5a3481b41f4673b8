"""Gives a node with no lasting store one that lasts as long as its exporter, as a queue."""

import contextlib
import tempfile
from collections.abc import Iterator

from msgspec.structs import replace

from rocm_exporter.settings import ServeSettings, SettingsError
from rocm_exporter.store.database import folder_of
from rocm_exporter.store.filesystems import TEMPORARY_PREFIX

# A container whose root is read-only can still write to the second.
_PLACES = (None, "/dev/shm")


@contextlib.contextmanager
def with_a_store(settings: ServeSettings) -> Iterator[ServeSettings]:
    """Raises SettingsError unless this exporter can speak for the whole of its own node."""
    for name in ("url", "namespace", "pod", "container"):
        if getattr(settings, name):
            raise SettingsError(
                f"fleet_url: cannot go with {name}; set it in the exporter that reads the GPUs"
            )
    if folder_of(settings.state_dir):
        yield settings
        return
    with _temporary_folder() as folder:
        yield replace(settings, state_dir=folder)


def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    for place in _PLACES:
        with contextlib.suppress(OSError):
            return tempfile.TemporaryDirectory(
                prefix=TEMPORARY_PREFIX, dir=place, ignore_cleanup_errors=True
            )
    raise SettingsError("fleet_url: needs a state_dir, or a temporary folder that can be written")
