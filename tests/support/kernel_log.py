"""Feeds records to the kernel log's reader."""

import asyncio
import contextlib

from rocm_exporter.health.events import EventHistory
from rocm_exporter.health.kernel_log import KernelLog
from rocm_exporter.model import Feature

GPU = "0000:05:00.0"
PREFIX = f"amdgpu {GPU}: amdgpu: "
TIMEOUT = "ring gfx_0.0.0 timeout, signaled seq=1, emitted seq=3"
ILLEGAL = "Illegal opcode in command stream"
FAULT = "[gfxhub0] retry page fault (src_id:0 ring:0 vmid:4 pasid:32829)"


def records(*texts, prefix=PREFIX, start=0):
    return "".join(
        f"3,{n},5000,-;{prefix}{text}\n SUBSYSTEM=pci\n" for n, text in enumerate(texts, start)
    ).encode()


class Reader:
    def __init__(self, path=""):
        self.history, self.ecc_reads = EventHistory(), []
        self.log = KernelLog(str(path), self.history, self.ecc_reads.append)

    def feed(self, data, now=100.0):
        self.history.log_state = Feature(True)
        self.log.feed(data, now, now, backlog=False)
        return self

    def counts(self, gpu=GPU):
        return {event: count for event, count in self.history.counts(gpu).items() if count}

    @contextlib.asynccontextmanager
    async def following(self):
        task = asyncio.create_task(self.log.follow())
        await self.log.caught_up.wait()
        yield self
        task.cancel()
