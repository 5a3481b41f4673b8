"""Makes a capture of this node. It ends even if the driver never answers."""

import asyncio
import re
import time
from collections import deque
from collections.abc import Iterator

import msgspec

from rocm_exporter import __version__
from rocm_exporter._helpers.probe import run_probe
from rocm_exporter.capture import files
from rocm_exporter.capture.anonymizer import Anonymizer, log_line
from rocm_exporter.capture.format import (
    Capture,
    CapturedNames,
    CaptureError,
    GpuAnswers,
    LibraryAnswers,
    LogLine,
)
from rocm_exporter.capture.probe import AskLibrary, CopyFiles
from rocm_exporter.health.events import LONGEST_RESET_SECONDS, EventHistory
from rocm_exporter.health.kernel_log import KernelLog
from rocm_exporter.model import Container, Snapshot
from rocm_exporter.settings import SamplerSettings

LOG_LINES = 2000  # the last ones that tell of a fault
_RISING = re.compile("/fdinfo/|counters/|/telemetry/")  # a replay goes on from two reads of these


def record(settings: SamplerSettings, snapshot: Snapshot) -> Capture:
    """`snapshot` tells who is on the node, and which GPUs the library can safely be asked about."""
    capture, anonymizer = Capture(exporter_version=__version__), Anonymizer()
    pids = sorted({process.pid for process in snapshot.processes})
    events = EventHistory()
    capture.kernel_log = asyncio.run(_FaultLines(settings.kmsg, events).so_far())
    limits = files.ReadLimits(
        _spared_gpus(snapshot, events), settings.occupancy != "off", settings.nics
    )
    copying = CopyFiles(settings.sysfs, settings.procfs, pids, limits)
    timeout = files.PAUSE_SECONDS + settings.deadline
    copied = run_probe(copying, timeout)
    if copied.has_failed:
        raise CaptureError("the process that copies the files failed")
    for line in copied.records:
        _add(capture, anonymizer, *msgspec.json.decode(line, type=tuple[str, str, bytes]))
    capture.folders.sort()
    if version := snapshot.exporter.library_version:
        capture.library = LibraryAnswers(version=version)
        hung = " ".join(capture.hung)
        awake = [
            g.address for g in snapshot.gpus if g.up and not g.asleep and g.address not in hung
        ]
        order = AskLibrary(settings.sysfs, settings.rocm_path, awake)
        for line in run_probe(order, timeout).records if awake else ():  # a start wakes cards
            address, answers = msgspec.json.decode(line, type=tuple[str, GpuAnswers])
            answers.uuid = anonymizer.uuid(answers.uuid)
            capture.library.gpus[address] = answers
    capture.containers = list(_containers(snapshot, anonymizer))
    return capture


def _spared_gpus(snapshot: Snapshot, events: EventHistory) -> list[str]:
    """One fault resets a whole hive, and a GPU that does not answer may be in that reset."""
    resetting = events.open_resets(time.monotonic() - LONGEST_RESET_SECONDS)
    hives = {gpu.address: gpu.info.hive or gpu.address for gpu in snapshot.gpus}
    unsafe = {hives[g.address] for g in snapshot.gpus if g.address in resetting or not g.up}
    return [address for address, hive in hives.items() if hive in unsafe or None in resetting]


def _add(capture: Capture, anonymizer: Anonymizer, path: str, kind: str, content: bytes) -> None:
    path = anonymizer.path(path)
    if path in capture.hung:
        capture.hung.remove(path)
    if kind == files.READING:
        capture.hung.append(path)  # until it is heard of again
    elif kind == files.FOLDER:
        capture.folders.append(path)
    elif path.endswith("/gpu_metrics") and kind == files.FILE:
        if path in capture.binary_files:
            capture.earlier_binary_files[path] = capture.binary_files[path]
        capture.binary_files[path] = content
    elif kind == files.FILE:
        if _RISING.search(path) and path in capture.files:
            capture.earlier_files[path] = capture.files[path]
        capture.files[path] = anonymizer.file(path, content.decode(errors="replace"))
    else:
        tables = {
            files.UNREAD: capture.unread,
            files.LINK: capture.links,
            files.DESCRIPTOR: capture.descriptors,
        }
        tables[kind][path] = anonymizer.path(content.decode())


def _containers(snapshot: Snapshot, anonymizer: Anonymizer) -> Iterator[CapturedNames]:
    render_nodes: dict[tuple[str, int | None], str | None] = {}
    for gpu in snapshot.gpus:
        render_nodes[gpu.address, None] = gpu.info.render_node
        render_nodes |= {(gpu.address, part.index): part.render_node for part in gpu.partitions}
    holders = [
        Container(id=held.container_id, name=held.container, pod=held.pod, namespace=held.namespace)
        for held in snapshot.allocations
    ]
    for container in {each.id: each for each in (*holders, *snapshot.containers)}.values():
        if container.name and re.fullmatch("[0-9a-f]{64}", container.id):
            own = [held for held in snapshot.allocations if held.container_id == container.id]
            yield CapturedNames(
                id=container.id,
                name=anonymizer.name("container", container.name),
                pod=anonymizer.name("pod", container.pod),
                namespace=anonymizer.name("namespace", container.namespace),
                devices=[f"/dev/dri/{render_nodes[held.gpu, held.partition]}" for held in own],
            )


class _FaultLines(KernelLog):
    """The exporter's own reader, which here also keeps the lines."""

    def __init__(self, path: str, history: EventHistory) -> None:
        super().__init__(path, history, on_ras=lambda _gpu: None)
        self._lines: deque[LogLine] = deque(maxlen=LOG_LINES)

    async def so_far(self) -> list[LogLine] | None:
        """None if the log is off or cannot be read, so that a replay does not take it for clean."""
        following = asyncio.create_task(self.follow())
        await self.caught_up.wait()
        following.cancel()
        return list(self._lines) if self._history.is_log_read else None

    def _take(self, record: re.Match[bytes], now: float, wall: float, backlog: bool) -> None:
        super()._take(record, now, wall, backlog)
        microseconds, text = record.groups()
        if line := log_line(text.decode(errors="replace")):
            self._lines.append(LogLine(round(max(0.0, now - int(microseconds) / 1e6), 6), line))
