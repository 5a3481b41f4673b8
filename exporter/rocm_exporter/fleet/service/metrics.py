"""The service's own metrics. Each service counts only what it has done itself."""

from aiohttp import web
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from rocm_exporter import __version__

OUTCOMES = TAKEN, BUSY, INVALID, FAILED = "taken", "busy", "invalid", "failed"


class ServiceMetrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def gauge(name: str, words: str, *labels: str) -> Gauge:
            return Gauge(f"amdgpu_fleet_{name}", words, labels, registry=registry)

        def counter(name: str, words: str, *labels: str) -> Counter:
            return Counter(f"amdgpu_fleet_{name}", words, labels, registry=registry)

        gauge("build_info", "The service's version.", "version").labels(__version__).set(1)
        self.database_up = gauge("database_up", "Whether the database answers.")
        self.silent_nodes = gauge("silent_nodes", "Nodes whose records stopped, with no goodbye.")
        self.waiting = gauge("waiting_batches", "Batches that are being taken, or wait for that.")
        self.batches = counter("batches_total", "Batches that nodes have sent.", "outcome")
        for outcome in OUTCOMES:
            self.batches.labels(outcome)
        self.refused = counter("refused_records_total", "Records that could not be read.")
        self.seconds = Histogram(
            "amdgpu_fleet_batch_duration_seconds",
            "From a batch's arrival to its commit.",
            buckets=(0.01, 0.03, 0.1, 0.3, 1, 3, 10),
            registry=registry,
        )

    def response(self) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        return web.Response(body=generate_latest(self._registry), headers=headers)
