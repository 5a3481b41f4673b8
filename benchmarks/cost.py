"""What the exporter costs on the real libamd_smi, beside node_exporter in the same run.

Both are scraped once a second as Prometheus would, and we sample once a second, so that neither
is credited for a cache. Give the names of scenarios to run only those.
"""

import contextlib
import gzip
import http.client
import http.server
import os
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from benchmarks.load import cpu_seconds, empty_node, fill, memory_mib
from rocm_exporter.simulator import cards
from rocm_exporter.simulator.gpu import SimulatedGpu
from rocm_exporter.simulator.node import SimulatedNode
from rocm_exporter.simulator.profiles import boards
from tests.support.components import require
from tests.support.processes import Exporter, Running, free_port, get
from tests.support.real_library import on_real_library
from tests.support.waiting import wait_for

WARM_UP_SECONDS = 30  # until new processes have had their extra looks
SECONDS = 60  # which takes in every slow read
HEADERS = {
    "Accept": "application/openmetrics-text;q=0.5,text/plain;q=0.3",
    "Accept-Encoding": "gzip",
}


@dataclass
class Subject:
    name: str
    pid: int
    url: str
    scraped: bool = True
    scrape_seconds: list[float] = field(default_factory=list)
    body: bytes = b""
    cpu: float = 0.0  # seconds, in the measured time

    def __post_init__(self) -> None:
        self._connection = http.client.HTTPConnection(urlsplit(self.url).netloc)

    def scrape(self) -> None:
        started = time.perf_counter()
        self._connection.request("GET", "/metrics", headers=HEADERS)
        self.body = self._connection.getresponse().read()
        self.scrape_seconds.append(time.perf_counter() - started)

    @property
    def median_scrape(self) -> float:
        return statistics.median(self.scrape_seconds[-SECONDS:])

    def report(self, peer: "Subject | None") -> str:
        lines = gzip.decompress(self.body).splitlines() if self.scraped else []
        figures = [
            f"CPU {self.cpu / SECONDS * 1000:5.1f} ms/s",
            f"PSS {memory_mib(self.pid):5.1f} MiB",
            f"RSS {memory_mib(self.pid, 'Rss'):5.1f} MiB",
        ]
        if self.scraped:
            figures.append(f"median scrape {self.median_scrape * 1000:4.1f} ms")
            figures.append(f"{sum(not line.startswith(b'#') for line in lines)} series")
        if peer and peer is not self:
            ratios = self.cpu / peer.cpu, self.median_scrape / peer.median_scrape
            figures.append("of node_exporter's: CPU {:.2f}, scrape {:.2f}".format(*ratios))
        return f"  {self.name:14} {', '.join(figures)}"


class _Receiver(http.server.BaseHTTPRequestHandler):
    """Accepts every OTLP request."""

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


@contextlib.contextmanager
def ours(
    node: SimulatedNode, name: str, scraped: bool = True, **settings: Any
) -> Iterator[Subject]:
    kmsg = node.root / "kmsg"
    os.mkfifo(kmsg)  # with a writer, it can be waited on like /dev/kmsg; a file would be polled
    settings = {"interval": 1, "docker_socket": node.root / "docker.sock", "kmsg": kmsg} | settings
    started = time.perf_counter()
    with (
        open(kmsg, "r+b", buffering=0),
        tempfile.TemporaryDirectory() as state_dir,  # on disk, unlike the node
        Exporter.on(node, state_dir=state_dir, **settings) as exporter,
    ):
        snapshot = exporter.wait()
        print(f"  {name:14} first reading after {time.perf_counter() - started:.2f} s")
        assert {gpu.source for gpu in snapshot.gpus} == {settings.get("source", "amdsmi")}
        assert all(gpu.readings and gpu.readings.sensors.xgmi_lanes for gpu in snapshot.gpus)
        assert len(snapshot.processes) == len(node.workloads)
        yield Subject(name, exporter.process.pid, exporter.url, scraped)
        state = exporter.snapshot().exporter
        assert all(feature.up for feature in state.features.values()), state.features
        assert "store" in state.features
        assert not any(state.errors.values())


@contextlib.contextmanager
def node_exporter(node: SimulatedNode) -> Iterator[Subject]:
    address = f"127.0.0.1:{free_port()}"
    program = require("node_exporter") / "usr/bin/prometheus-node-exporter"
    flags = "--collector.disable-defaults --collector.drm --collector.hwmon"
    flags += f" --web.disable-exporter-metrics --web.listen-address={address}"
    with Running(on_real_library(node.root, program, *flags.split())) as running:
        wait_for(lambda: get(f"http://{address}/metrics"))
        yield Subject("node_exporter", running.process.pid, f"http://{address}")


def measure(
    gpus: list[SimulatedGpu],
    start: Callable[[SimulatedNode], Any],
    *,
    peer: bool = True,
    bystanders: int = 0,
    spread: bool = False,
    allocating: bool = False,
) -> None:
    with empty_node(gpus) as node, contextlib.ExitStack() as stack:
        fill(node, bystanders, spread=spread)
        node.step(1)
        subjects = [stack.enter_context(start(node))]
        subjects += [stack.enter_context(node_exporter(node))] if peer else []
        began = time.monotonic()
        for second in range(WARM_UP_SECONDS + SECONDS):
            if second == WARM_UP_SECONDS:
                before = [cpu_seconds(subject.pid) for subject in subjects]
            for work in node.workloads if allocating else ():
                work.vram_bytes += cards.MIB
            node.step(1)
            for index, subject in enumerate(subjects):
                time.sleep(max(0, began + second + 0.5 + index * 0.2 - time.monotonic()))
                if subject.scraped:
                    subject.scrape()
            time.sleep(max(0, began + second + 1.1 - time.monotonic()))
        for subject, cpu in zip(subjects, before, strict=True):
            subject.cpu = cpu_seconds(subject.pid) - cpu
        for subject in subjects:
            print(subject.report(subjects[-1] if peer else None), flush=True)


def eight_gpus() -> list[SimulatedGpu]:
    """As card0 to card7, since node_exporter misses card10 and up and would do less work."""
    gpus = boards(cards.MI300X, 8)
    return [replace(gpu, minor=index, spare_nodes=0) for index, gpu in enumerate(gpus)]


def default(node: SimulatedNode) -> Any:
    return ours(node, "rocm-exporter")


def base() -> None:
    """8 GPUs, 64 GPU processes, 8 containers"""
    measure(eight_gpus(), default)


def sysfs() -> None:
    """as base, with --source sysfs"""
    measure(eight_gpus(), lambda node: ours(node, "--source sysfs", source="sysfs"))


def allocating() -> None:
    """as base, with every process taking more memory every second"""
    measure(eight_gpus(), default, allocating=True)


def shared() -> None:
    """as base, with every container on every GPU"""
    measure(eight_gpus(), default, spread=True)


def bystanders() -> None:
    """as base, with 5,000 processes that use no GPU"""
    measure(eight_gpus(), default, bystanders=5000)


def tenfold() -> None:
    """80 partitions, 640 GPU processes, 80 containers, 5,000 other processes"""
    measure(boards(replace(cards.MI300X, table="1.9"), 10, 8), default, bystanders=5000)


def idle() -> None:
    """as base, at the default interval and never scraped"""
    measure(
        eight_gpus(),
        lambda node: ours(node, "rocm-exporter", False, interval=5),
        peer=False,
    )


def otlp() -> None:
    """as base, also pushing OTLP over HTTP every second"""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Receiver) as receiver:
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{receiver.server_port}"
        env = {"OTEL_METRIC_EXPORT_INTERVAL": "1000"}
        measure(
            eight_gpus(),
            lambda node: ours(node, "rocm-exporter", otlp_endpoint=endpoint, env=env),
        )
        receiver.shutdown()


if __name__ == "__main__":
    for scenario in (base, sysfs, allocating, shared, bystanders, tenfold, idle, otlp):
        if scenario.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(f"{scenario.__name__}: {scenario.__doc__}", flush=True)
            scenario()
