"""What a hook cannot see for itself, since it is past: small files in the state folder.

They only make a record more exact, so one that is missing or damaged counts as empty.
"""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from rocm_exporter.hardware.discovery import discover, driver_fingerprint, drm_node
from rocm_exporter.model import Frozen
from rocm_exporter.slurm import job_files

DRI = "/dev/dri"
GPUS_FILE, WATCHED_FILE = "jobs-gpus.json", "jobs-watched.json"
GPU_POLL_SECONDS = 10
MAX_BOOTS = 8

T = TypeVar("T")


class SeenGpu(Frozen, frozen=True, kw_only=True):
    partitions: tuple[tuple[str, ...], ...]  # the files of each: its render node, then its card
    seen_at: float  # on the monotonic clock; it was still there then


class _SeenGpus(Frozen, frozen=True):
    boot: str
    gpus: dict[str, SeenGpu]  # by address


def present_gpus(sysfs: str, now: float) -> dict[str, SeenGpu]:
    """By address. Nothing here reaches the hardware."""

    def files(render: str) -> tuple[str, ...]:
        card = drm_node(f"{sysfs}/class/drm/{render}/device", "card")
        return tuple(f"{DRI}/{name}" for name in (render, card) if name)

    gpus = {}
    for gpu in discover(sysfs).gpus.values():
        renders = [f"renderD{node.render_minor}" for node in gpu.nodes]
        renders = renders or [gpu.render_node or ""]
        if partitions := tuple(files(render) for render in renders if render):
            gpus[gpu.address] = SeenGpu(partitions=partitions, seen_at=now)
    return gpus


def seen_gpus(state_folder: Path, boot: str) -> dict[str, SeenGpu]:
    """Each GPU that the exporter or a hook has seen in this boot."""
    seen = _read(state_folder, GPUS_FILE, _SeenGpus)
    return seen.gpus if seen and seen.boot == boot else {}


def note_gpus(state_folder: Path, boot: str, gpus: Mapping[str, SeenGpu]) -> None:
    _write(state_folder, GPUS_FILE, _SeenGpus(boot, {**seen_gpus(state_folder, boot), **gpus}))


def watched_until(state_folder: Path) -> dict[str, float]:
    """By boot: the exporter has seen each job that had started by then."""
    return _read(state_folder, WATCHED_FILE, dict[str, float]) or {}


class NoteWriter:
    """The exporter's part. It writes only when the GPUs change, or a job has started."""

    def __init__(self, state_folder: Path, sysfs: str, boot: str) -> None:
        self._folder, self._sysfs, self._boot = state_folder, sysfs, boot
        self._fingerprint: object = None
        self._gpus: dict[str, SeenGpu] = {}
        self._polled_at = self._watched_until = -float("inf")

    def poll(self, now: float, latest_start_at: float | None) -> None:
        """`latest_start_at` is of the jobs that are running."""
        if latest_start_at is not None and latest_start_at > self._watched_until:
            self._watched_until = latest_start_at
            boots = watched_until(self._folder) | {self._boot: latest_start_at}
            _write(self._folder, WATCHED_FILE, dict(list(boots.items())[-MAX_BOOTS:]))
        if now - self._polled_at >= GPU_POLL_SECONDS:
            self._poll_gpus(now)
            self._polled_at = now

    def _poll_gpus(self, now: float) -> None:
        if (fingerprint := driver_fingerprint(self._sysfs)) == self._fingerprint:
            return
        before = {
            address: SeenGpu(partitions=gpu.partitions, seen_at=self._polled_at)
            for address, gpu in self._gpus.items()
        }
        self._fingerprint, self._gpus = fingerprint, present_gpus(self._sysfs, now)
        note_gpus(self._folder, self._boot, before | self._gpus)


def _read(state_folder: Path, name: str, kind: type[T]) -> T | None:
    with contextlib.suppress(OSError), job_files.opened(state_folder) as folder:
        return job_files.read_json(name, folder, kind)
    return None


def _write(state_folder: Path, name: str, value: object) -> None:
    with contextlib.suppress(OSError), job_files.opened(state_folder) as folder:
        unfinished = f".{name}.{os.getpid()}"  # no lock keeps the other writers out
        try:
            job_files.write_json(name, value, folder, unfinished)
        except OSError:
            os.unlink(unfinished, dir_fd=folder)
