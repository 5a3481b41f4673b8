"""What the exporter costs at its defaults, on the real libamd_smi, beside node_exporter.

`defaults` is the headline, and runs alone. `others` runs the other rows side by side, and `nics`
gives what NICs add. Give a name to run only that. The count of system calls needs strace.
"""

import contextlib
import gzip
import http.client
import http.server
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from benchmarks.load import cpu_seconds, empty_node, fill, memory_mib, own_cpu_seconds
from rocm_exporter.settings import SamplerSettings
from rocm_exporter.simulator import cards
from rocm_exporter.simulator.gpu import SimulatedGpu
from rocm_exporter.simulator.nics import CONNECTX7_ROCE, NicCard
from rocm_exporter.simulator.node import SimulatedNode
from rocm_exporter.simulator.profiles import boards
from tests.support.components import require
from tests.support.processes import Exporter, Running, children, free_port, get
from tests.support.real_library import on_real_library
from tests.support.waiting import wait_for

INTERVAL = SamplerSettings().interval
SCRAPE_SECONDS = 15
WARM_UP_SECONDS = 30  # until what is done at the start is over
CYCLE_SECONDS = 60  # which takes in every slow read once
HEADERS = {
    "Accept": "application/openmetrics-text;q=0.5,text/plain;q=0.3",
    "Accept-Encoding": "gzip",
}


@dataclass
class Subject:
    name: str
    pid: int
    url: str
    scrape_seconds: list[float] = field(default_factory=list)
    body: bytes = b""
    cpu: float = 0.0  # milliseconds a second, in the measured time
    own_cpu: float = 0.0  # of that, without its workers

    def __post_init__(self) -> None:
        self._connection = http.client.HTTPConnection(urlsplit(self.url).netloc)

    def scrape(self) -> None:
        started = time.perf_counter()
        self._connection.request("GET", "/metrics", headers=HEADERS)
        self.body = self._connection.getresponse().read()
        self.scrape_seconds.append(time.perf_counter() - started)

    def report(self, peer: "Subject") -> str:
        series = sum(not line.startswith(b"#") for line in gzip.decompress(self.body).splitlines())
        return (
            f"  {self.name}: CPU {self.cpu:.2f} ms/s, {self.cpu / peer.cpu:.1f} times "
            f"node_exporter's, RSS {memory_mib(self.pid, 'Rss'):.0f} MiB, "
            f"median scrape {statistics.median(self.scrape_seconds) * 1000:.1f} ms, {series} series"
        )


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
def otlp_receiver() -> Iterator[str]:
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Receiver) as receiver:
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{receiver.server_port}"
        receiver.shutdown()


@contextlib.contextmanager
def ours(node: SimulatedNode, name: str, **settings: Any) -> Iterator[Subject]:
    with tempfile.TemporaryDirectory() as folder:  # on disk, unlike the node
        kmsg = f"{folder}/kmsg"
        os.mkfifo(kmsg)  # with a writer, it can be waited on like /dev/kmsg; a file would be polled
        settings |= {"interval": INTERVAL, "docker_socket": node.root / "docker.sock", "kmsg": kmsg}
        started = time.perf_counter()
        with (
            open(kmsg, "r+b", buffering=0),
            Exporter.on(node, state_dir=folder, **settings) as exporter,
        ):
            exporter.wait()
            print(f"  {name}: first reading after {time.perf_counter() - started:.1f} s")
            yield Subject(name, exporter.process.pid, exporter.url)
            snapshot = exporter.snapshot()
    assert {gpu.source for gpu in snapshot.gpus} == {settings.get("source", "amdsmi")}
    assert all(gpu.readings and gpu.readings.sensors.xgmi_lanes for gpu in snapshot.gpus)
    assert len(snapshot.processes) == len(node.workloads)
    assert sum(bool(nic.readings and nic.gpus) for nic in snapshot.nics) == len(node.nics)
    state = snapshot.exporter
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


def run(nodes: list[SimulatedNode], subjects: list[Subject], seconds: int) -> None:
    """Lets the nodes run, and scrapes each subject in a second of its own."""
    began = time.monotonic()
    for second in range(seconds):
        for node in nodes:
            node.step(1)
        time.sleep(max(0, began + second + 0.5 - time.monotonic()))
        if (turn := second % SCRAPE_SECONDS) < len(subjects):
            subjects[turn].scrape()
        time.sleep(max(0, began + second + 1 - time.monotonic()))


def measure(nodes: list[SimulatedNode], subjects: list[Subject], seconds: int) -> None:
    """The last subject is node_exporter."""
    run(nodes, subjects, WARM_UP_SECONDS)
    before = [(cpu_seconds(each.pid), own_cpu_seconds(each.pid)) for each in subjects]
    run(nodes, subjects, seconds)
    for subject, (cpu, own_cpu) in zip(subjects, before, strict=True):
        subject.cpu = (cpu_seconds(subject.pid) - cpu) / seconds * 1000
        subject.own_cpu = (own_cpu_seconds(subject.pid) - own_cpu) / seconds * 1000
    for subject in subjects:
        print(subject.report(subjects[-1]), flush=True)


def calls_in_a_sample(node: SimulatedNode, subject: Subject) -> float:
    """The worker's system calls, as a mean. Tracing slows it, so CPU is measured apart."""
    (worker,) = children(subject.pid)
    with tempfile.NamedTemporaryFile("r") as summary:
        command = ["strace", "-qfc", "-U", "calls,name", "-o", summary.name, "-p", str(worker)]
        with subprocess.Popen(command) as strace:
            run([node], [subject], CYCLE_SECONDS)
            strace.terminate()
        (calls,) = re.findall(r"(\d+) total", summary.read())
    return int(calls) / (CYCLE_SECONDS / INTERVAL)


@contextlib.contextmanager
def busy_node(
    gpus: list[SimulatedGpu], nic_card: NicCard | None = None, **load: Any
) -> Iterator[SimulatedNode]:
    with empty_node(gpus, nic_card) as node:
        fill(node, **load)
        node.step(1)
        yield node


def eight_gpus() -> list[SimulatedGpu]:
    """As card0 to card7, since node_exporter misses card10 and up and would do less work."""
    gpus = boards(cards.MI300X, 8)
    return [replace(gpu, minor=index, spare_nodes=0) for index, gpu in enumerate(gpus)]


def defaults() -> None:
    """a sample every 5 s, a scrape every 15 s, 8 GPUs, 64 processes in 8 containers, the store"""
    with (
        busy_node(eight_gpus()) as node,
        ours(node, "rocm-exporter") as subject,
        node_exporter(node) as peer,
    ):
        measure([node], [subject, peer], 2 * CYCLE_SECONDS)
        print(f"  CPU: {subject.cpu / peer.cpu:.1f} times node_exporter's", end=", ")
        print(f"{1 - subject.own_cpu / subject.cpu:.0%} of it in the worker")
        print(f"  PSS: {memory_mib(subject.pid):.1f} MiB", end=", ")
        print(f"and node_exporter's {memory_mib(peer.pid):.1f} MiB", flush=True)
        print(f"  The worker's system calls in a sample: {calls_in_a_sample(node, subject):.0f}")


def others() -> None:
    """as the defaults but for one thing each; they share pages, so PSS would mean nothing"""
    partitioned = boards(replace(cards.MI300X, table="1.9"), 10, 8)
    with (
        busy_node(eight_gpus()) as node,
        busy_node(eight_gpus(), spread=True) as shared,
        busy_node(partitioned, bystanders=5000) as large,
        otlp_receiver() as endpoint,
        ours(node, "--source sysfs", source="sysfs") as on_sysfs,
        ours(node, "an OTLP push every minute", otlp_endpoint=endpoint) as pushing,
        ours(shared, "every container on every GPU") as sharing,
        ours(large, "80 partitions, 640 GPU processes, 5,000 others") as tenfold,
        node_exporter(node) as peer,
    ):
        measure([node, shared, large], [on_sysfs, pushing, sharing, tenfold, peer], CYCLE_SECONDS)


def nics() -> None:
    """the defaults with eight ConnectX-7 on RoCE, beside the same node with none"""
    with (
        busy_node(eight_gpus()) as plain,
        busy_node(eight_gpus(), CONNECTX7_ROCE) as networked,
        ours(networked, "eight NICs") as subject,
        ours(plain, "no NICs") as baseline,
        node_exporter(plain) as peer,
    ):
        measure([plain, networked], [subject, baseline, peer], 2 * CYCLE_SECONDS)
        added = memory_mib(subject.pid) - memory_mib(baseline.pid)
        print(f"  CPU: {subject.cpu / baseline.cpu - 1:+.0%} (limit 30%)", end=", ")
        print(f"{(subject.own_cpu - baseline.own_cpu) / baseline.cpu:.0%} in the serving process")
        print(f"  PSS: {added:+.1f} MiB (limit 15 MiB)")


if __name__ == "__main__":
    parts = {"defaults": defaults, "others": others, "nics": nics}
    for name in sys.argv[1:] or parts:
        print(f"{name}: {parts[name].__doc__}", flush=True)
        parts[name]()
