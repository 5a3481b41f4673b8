"""The recorder's process: samples while the command runs, and then answers with the report."""

import asyncio
import contextlib
import socket
import time

import msgspec

from rocm_exporter._helpers.text import escaped
from rocm_exporter.model import Snapshot
from rocm_exporter.pipeline.pipeline import Pipeline
from rocm_exporter.run.document import as_html
from rocm_exporter.run.record import CommandRecord
from rocm_exporter.run.recording import RunEnd, RunOrder, RunReport
from rocm_exporter.run.summary import summarize
from rocm_exporter.settings import OFF, SettingsError
from rocm_exporter.sources.sampler import Sampler
from rocm_exporter.supervision.events import Round

LAST_SAMPLE_SECONDS = 0.3  # it has the work since the one before, but a GPU may hang
STOPPING_SECONDS = 0.05  # a worker that is stuck in the kernel is not waited for
# It keeps no store, and asks no engine for names.
_ALONE = dict.fromkeys(("state_dir", "docker_socket", "kubelet_logs", "kubelet_socket"), OFF)


class CommandSampler(Sampler):
    """Adds each sample to a run's record."""

    def __init__(self, order: RunOrder) -> None:
        super().__init__(**{**order.settings, **_ALONE})  # type: ignore[arg-type]
        self._command_ancestor = order.ancestor
        start = time.time() - (time.monotonic() - order.started_at)
        self.record = CommandRecord(order.started_at, start, self._settings.interval)

    async def sample_after(self, moment: float) -> None:
        self._urgent.ring()
        async for _ in self:
            if self.record.read_until >= moment:
                return

    def _update(self, pipeline: Pipeline, outcome: Round, now: float, wall: float) -> Snapshot:
        try:
            snapshot = super()._update(pipeline, outcome, now, wall)
            self.record.add(escaped(snapshot), pipeline.latest_hours, now)
        except Exception as error:
            self.record.add_failure(error, now)
            raise
        return snapshot


def main(channel: str) -> None:
    """The argument is a descriptor."""
    with socket.socket(fileno=int(channel)) as parent:
        asyncio.run(_answer(parent))


async def _answer(parent: socket.socket) -> None:
    messages, answers = await asyncio.open_unix_connection(sock=parent)
    answer: RunReport | str
    try:
        order = msgspec.json.decode(await messages.readline(), type=RunOrder)
        answer = await _record(order, messages)
    except Exception as error:
        answer = str(error) if isinstance(error, SettingsError) else f"sampling failed: {error!r}"
    answers.write(msgspec.json.encode(answer) + b"\n")
    answers.close()
    await answers.wait_closed()


async def _record(order: RunOrder, messages: asyncio.StreamReader) -> RunReport:
    sampler = CommandSampler(order)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(None) as deadline, sampler:
            end = msgspec.json.decode(await messages.readline(), type=RunEnd)
            try:
                async with asyncio.timeout(LAST_SAMPLE_SECONDS):
                    await sampler.sample_after(end.ended_at)
            except TimeoutError:
                pass
            except Exception as error:  # sampling has stopped; what it found until then holds
                sampler.record.add_failure(error, end.ended_at)
            deadline.reschedule(asyncio.get_running_loop().time() + STOPPING_SECONDS)
    return report_of(order, sampler.record, end)


def report_of(order: RunOrder, record: CommandRecord, end: RunEnd) -> RunReport:
    summary = summarize(order, record, end)
    page = as_html(summary, record, end.ended_at - order.started_at) if order.wants_page else ""
    return RunReport(summary.as_text(), page, has_gpus=bool(summary.table))
