"""A simulated node and the whole sampling pipeline on a fake clock, one sample at a time.

Run as a program, this is the reader's end, inside the real library's namespace.
"""

import asyncio
import os
import subprocess
import sys
import threading

import msgspec

from rocm_exporter._helpers.error_counts import ErrorCounts
from rocm_exporter.hardware import progress
from rocm_exporter.hardware.messages import ReadRequest
from rocm_exporter.hardware.node_reader import NodeReader
from rocm_exporter.hardware.wire import LENGTH, decode_reply, frame, frame_reply
from rocm_exporter.health.events import LONGEST_RESET_SECONDS, EventHistory
from rocm_exporter.health.kernel_log import KernelLog
from rocm_exporter.model import Feature
from rocm_exporter.network.reader import NetworkReader
from rocm_exporter.pipeline.pipeline import Pipeline
from rocm_exporter.settings import SamplerSettings
from rocm_exporter.settings_parser import validate
from rocm_exporter.simulator.node import SimulatedNode
from rocm_exporter.store.thread import Access, StoreThread
from rocm_exporter.supervision.events import Round
from rocm_exporter.tenants.names import Lookups
from tests.support.components import CHECKOUT
from tests.support.real_library import on_real_library, with_troubled_reads
from tests.support.scrape import Scrape

UPTIME = 100_000.0  # the monotonic clock when the node is made
EPOCH = 1_800_000_000.0 - UPTIME
# The library keeps a table for a real millisecond, in which the fake clock can pass a whole sample.
NO_TABLE_CACHE = "AMDSMI_GPU_METRICS_CACHE_MS=0"
NODE_OPTIONS = {"kernel", "has_kfd", "seed", "nic_card"}


class SteppedStore(StoreThread):
    """The store's real thread. In place of sleeping, it waits to be told to go on."""

    def __init__(self, settings, clock):
        super().__init__(settings, Access.KEEP, lambda: None, clock)
        self.is_slow = False  # as if its disk held it up
        self._may_go, self._has_paused = threading.Semaphore(0), threading.Semaphore(0)
        self.start()
        self._has_paused.acquire()

    def step(self):
        if not self.is_slow and self._thread.is_alive():
            self._may_go.release()
            self._has_paused.acquire()

    def close(self):
        self._stopping.set()
        self._may_go.release()
        self.stop(60)

    def _sleep(self, seconds, unless):
        self._has_paused.release()
        self._may_go.acquire()


class Lockstep:
    """`rocm` is "amdsmi" or "old_amdsmi" for a real library, or None for none."""

    def __init__(self, root, gpus, *, rocm="amdsmi", env=(), **settings):
        options = {key: settings.pop(key) for key in NODE_OPTIONS & settings.keys()}
        self.node = SimulatedNode(root, gpus, uptime=lambda: self.now, **options)
        self.gpu = gpus[0] if gpus else None
        self.hung, self.hung_nics = {}, {}  # the second by path, as infiniband/mlx5_0
        self.expects_errors = False
        self.clock_error = 0.0  # of the wall clock
        self.store, self._booted_at = None, -UPTIME
        self._rocm, self._env, self._reader = rocm, env, None
        self.settings = validate(self.node.settings | settings, SamplerSettings)
        self.restart_exporter()

    @property
    def now(self):
        return self.node.seconds - self._booted_at

    @property
    def wall(self):
        return EPOCH + UPTIME + self.node.seconds + self.clock_error

    @property
    def boot_id(self):
        return (self.node.root / "proc/sys/kernel/random/boot_id").read_text().strip()

    def reboot(self, off_seconds=120):
        """The exporter starts when the node has been up for half a minute."""
        self.node.step(off_seconds)
        self._booted_at = self.node.seconds
        self.node.step(10)
        self.node.reboot()
        self.node.step(20)
        self.restart_exporter()

    def wrap_log(self):
        open(self.settings.kmsg, "w").close()
        self._log_offset = 0

    def restart_exporter(self):
        self.restart_worker()
        self._ecc_wanted, self._log_offset, self._backlog = set(), 0, True
        self.lookups, events = Lookups(self.settings), EventHistory()
        self._events = events
        events.log_state, errors = Feature(True), ErrorCounts()
        self._log = KernelLog("", events, self._ecc_wanted.add, errors)
        self._pipeline = Pipeline(self.settings, self.lookups, events, errors)
        self.errors = errors
        if self.settings.state_dir != "off":
            self.close_store()
            self.store = SteppedStore(self.settings, lambda: self.now)
        self.look_up()

    def close_store(self):
        if self.store:
            self.store.close()

    def restart_worker(self):
        self.close()
        self._local = NodeReader(lambda *_: None, lambda: self.now)
        self._network = NetworkReader(lambda *_: None, lambda: self.now)

    def close(self):
        if self._reader:
            self._reader.communicate()
        self._reader = None

    def look_up(self):
        """Poll the sources of names once, as their background tasks would."""

        async def poll():
            for lookup in (self.lookups.docker, self.lookups.kubelet_logs):
                await lookup.poll_once(lambda: self.now)

        asyncio.run(poll())

    def sample(self, seconds=None, *, slices=1, read_processes=True, **request):
        """Let time pass, by default one interval, and take a sample."""
        self.node.step(self.settings.interval if seconds is None else seconds, slices)
        with open(self.settings.kmsg, "rb") as kmsg:
            kmsg.seek(self._log_offset)
            self._log.feed(kmsg.read(), self.now, self.wall, backlog=self._backlog)
            self._log_offset, self._backlog = kmsg.tell(), False
        if self.store:
            self.store.step()
            if stored := self.store.stored:
                self._pipeline.restore(stored, self.now, self.wall)
        if self.settings.nics:
            self._read_nics()
        if not read_processes:
            request["left_out"] = frozenset({(progress.PROCESSES, "")})
        self.reading = self._read(
            ReadRequest(
                sysfs="/sys" if self._rocm else self.settings.sysfs,
                procfs=self.settings.procfs,
                interval=self.settings.interval,
                source=self.settings.source,
                rocm_path=self.settings.rocm_path,
                refresh_ecc=frozenset(self._ecc_wanted),
                resetting=self._events.open_resets(self.now - LONGEST_RESET_SECONDS),
                occupancy=self.settings.occupancy,
                cgroup_patterns=self.settings.cgroup_patterns,
                skip=frozenset(self.hung),
                **request,
            )
        )
        self._ecc_wanted.clear()
        outcome = Round(reading=self.reading, hung=self.hung)
        self.snapshot = self._update(outcome)
        assert self.expects_errors or not (self.errors.by_kind or self.reading.misread)
        return self.snapshot

    def sequel(self):
        """A later round of the same sample, as a slow GPU's answer brings about."""
        reading = msgspec.structs.replace(self.reading, gpus=())
        outcome = Round(reading=reading, hung=self.hung, is_sequel=True)
        return self._update(outcome)

    def run(self, seconds, step=None):
        step = step or self.settings.interval
        for _ in range(round(seconds / step)):
            self.sample(step)
        return self.snapshot

    def scrape(self, seconds=None, **request):
        return Scrape.of(self.sample(seconds, **request))

    def _update(self, outcome):
        snapshot = self._pipeline.update(outcome, self.now, self.wall)
        if self.store and self.store.stored:
            self.store.save(self._pipeline.to_store(self.now, self.wall))
            self.store.step()
        assert self.expects_errors or not self.store or self.store.feature.up, self.store.feature
        return snapshot

    def _read_nics(self):
        settings, hung = self.settings, self.hung_nics
        request = ReadRequest(
            sysfs=settings.sysfs, procfs="", interval=settings.interval, skip=frozenset(hung)
        )
        reading = decode_reply(frame_reply(self._network.read(request))[LENGTH.size :])
        assert not reading.misread
        self._pipeline.observe_nics(Round(reading=reading, hung=hung))

    def _read(self, request):
        if not self._rocm:
            return decode_reply(frame_reply(self._local.read(request))[LENGTH.size :])
        if not self._reader:
            command = ["env", NO_TABLE_CACHE, *self._env, sys.executable, "-m", __name__]
            command = on_real_library(self.node.root, *command, rocm=self._rocm)
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            env = os.environ | with_troubled_reads()
            self._reader = subprocess.Popen(command, cwd=CHECKOUT, env=env, **pipes)
        _send(self._reader.stdin, frame((self.now, request)))
        return decode_reply(_receive(self._reader.stdout))


def _send(pipe, framed):
    pipe.write(framed)
    pipe.flush()


def _receive(pipe):
    header = pipe.read(LENGTH.size)
    return header and pipe.read(*LENGTH.unpack(header))


if __name__ == "__main__":
    replies, sys.stdout = sys.stdout.buffer, sys.stderr  # an old wrapper prints as it fails
    reader = NodeReader(lambda *_: None, lambda: now)
    while body := _receive(sys.stdin.buffer):
        now, request = msgspec.msgpack.decode(body, type=tuple[float, ReadRequest])
        _send(replies, frame_reply(reader.read(request)))
