"""Writes the reference pages, the chart's settings and each copy of the version: `make docs`."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from docs.source.chart_schema import chart_schema
from docs.source.configuration import configuration
from docs.source.metrics import metrics
from docs.source.peer_metrics import peer_metrics
from docs.source.runbook import runbook
from rocm_exporter import __version__

DOCS = Path(__file__).parent
CHART_SCHEMA = "../helm/rocm-exporter/values.schema.json"
WITH_VERSION = (
    "../helm/rocm-exporter/Chart.yaml",
    "../examples/sidecar.yaml",
    "../examples/compose/compose.yaml",
    "../examples/compose/with-fleet.yaml",
    "kubernetes.md",
)
VERSION = re.compile(r"(^version: |^appVersion: |/rocm-exporter:)\d[\w.]*", re.MULTILINE)


def with_version(name: str) -> str:
    return VERSION.sub(rf"\g<1>{__version__}", (DOCS / name).read_text())


PAGES: dict[str, Callable[[], str]] = {
    "metrics.md": metrics,
    "configuration.md": configuration,
    "runbook.md": runbook,
    "peer-metrics.md": peer_metrics,
    CHART_SCHEMA: lambda: chart_schema((DOCS / CHART_SCHEMA).read_text()),
    **{name: partial(with_version, name) for name in WITH_VERSION},
}

if __name__ == "__main__":
    for name, write in PAGES.items():
        (DOCS / name).write_text(write())
