"""The dashboards under Grafana's own code and types, with two clusters in real Prometheus."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest
from opentelemetry.sdk.resources import Resource

from rocm_exporter.outputs.otlp.messages import (
    Instrument,
    OtlpFamily,
    PushBatch,
    SeriesPoint,
    blank_point,
)
from tests.deploy.boards import BOARDS, PANELS, filled
from tests.deploy.rules import DASHBOARDS
from tests.support import remote_write
from tests.support.components import require, run

# By name: the labels of each series, and its value a minute.
SERIES = {
    "namespace:amdgpu_held_gpu_hours:increase1m": [
        ({"cluster": "east", "namespace": "lab"}, 3),
        ({"cluster": "west", "namespace": "lab"}, 2),
        ({"cluster": "west"}, 1),
    ],
    "namespace:amdgpu_busy_gpu_hours:increase1m": [({"cluster": "west"}, 0.5)],
    "namespace:amdgpu_idle_gpu_hours:increase1m": [({"cluster": "east", "namespace": "lab"}, 3)],
    "namespace:amdgpu_energy_joules:increase1m": [({"cluster": "west"}, 3.6e6)],
    "slurm_user:amdgpu_held_gpu_hours:increase1m": [({"slurm_user": "ada"}, 2)],
    "slurm_user:amdgpu_busy_gpu_hours:increase1m": [({"slurm_user": "ada"}, 1)],
    "slurm_account:amdgpu_held_gpu_hours:increase1m": [({"slurm_account": "physics"}, 2)],
    "instance:amdgpu_gpus:count": [({"cluster": "east"}, 8), ({"cluster": "west"}, 4)],
    "amdgpu_info": [({"cluster": "east", "gpu": "0000:05:00.0", "serial": "692412"}, 1)],
    "amdgpu_health_finding": [
        ({"cluster": "east", "gpu": "0000:05:00.0", "reason": "recurring"}, 1),
        ({"cluster": "west", "gpu": "0000:05:00.0", "reason": "lost"}, 1),
    ],
    "amdgpu_busy_seconds_total": [({"cluster": "east", "gpu": "0000:05:00.0"}, 30)],
}


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """Ten scrapes, a minute apart, of two nodes that have the same name."""
    resource = Resource({"service.name": "rocm-exporter", "service.instance.id": "node-1"})
    began = time.time() - 599
    with remote_write.receiving(tmp_path_factory.mktemp("grafana")) as prometheus:
        for minute in range(10):
            entries = []
            for name, series in SERIES.items():
                family = OtlpFamily(name, "", "", Instrument.GAUGE)
                for labels, value in series:
                    total = value * minute if name.endswith("_total") else value
                    point = blank_point(labels)
                    entries.append(SeriesPoint(None, family, point, 0, began + 60 * minute, total))
            assert remote_write.write(prometheus, PushBatch(resource, entries).request) is None
        yield prometheus


def panel_of(board, title):
    [panel] = [panel for panel in BOARDS[board]["panels"] if panel["title"] == title]
    return panel


def shown(prometheus, board, title, **chosen):
    panel = panel_of(board, title)
    answers = {
        target["refId"]: prometheus.query(filled(board, target["expr"], **chosen))
        for target in panel["targets"]
    }
    rows = run(
        *("node", Path(__file__).with_name("grafana_table.cjs")),
        input=json.dumps({"transformations": panel["transformations"], "answers": answers}),
        env={
            "NODE_PATH": str(require("grafana_code") / "node_modules"),
            "PATH": os.environ["PATH"],
        },
    )
    return [{name: cell for name, cell in row.items() if cell} for row in json.loads(rows)]


def test_a_column_that_only_the_blank_row_has_is_in_no_other(prometheus):
    rows = sorted(shown(prometheus, "fleet", "Namespaces"), key=len, reverse=True)
    assert {"namespace": "lab", "GPU-hours held": 50, "GPU-hours idle": 30} in rows
    assert {"GPU-hours held": 10, "GPU-hours busy": 5, "Energy": 10} in rows
    assert len(rows) == 2


def test_one_cluster_can_be_chosen(prometheus):
    assert shown(prometheus, "fleet", "Namespaces", cluster="east") == [
        {"namespace": "lab", "GPU-hours held": 30, "GPU-hours idle": 30}
    ]


def test_held_against_used_by_user_and_account(prometheus):
    assert shown(prometheus, "fleet", "Slurm users") == [
        {"slurm_user": "ada", "GPU-hours held": 20, "GPU-hours busy": 10}
    ]
    assert shown(prometheus, "fleet", "Slurm accounts") == [
        {"slurm_account": "physics", "GPU-hours held": 20}
    ]


def test_nodes_of_one_name_stay_apart(prometheus):
    rows = shown(prometheus, "fleet", "Nodes")
    assert {row["cluster"]: row["GPUs"] for row in rows} == {"east": 8, "west": 4}


def test_findings_have_their_own_boards_serial(prometheus):
    [board] = shown(prometheus, "health", "Boards that keep failing")
    assert (board["cluster"], board["serial"]) == ("east", "692412")
    rows = shown(prometheus, "health", "Findings")
    assert {row["reason"]: row.get("serial") for row in rows} == {
        "recurring": "692412",
        "lost": None,
    }


def rate_interval(target):
    """As Grafana works it out when zoomed in, with its default scrape interval of 15 s."""
    return f"{4 * {'': 15, '1m': 60}[target.get('interval', '')]}s"


def test_rates_have_data_at_a_scrape_a_minute(prometheus):
    [target] = panel_of("node", "Utilization")["targets"]
    chosen = {"instance": "node-1", "__rate_interval": rate_interval(target)}
    [row] = prometheus.query(filled("node", target["expr"], **chosen))
    assert float(row["value"][1]) == pytest.approx(0.5, rel=0.2)
    rates = [t for _, panel in PANELS for t in panel["targets"] if "__rate_interval" in t["expr"]]
    assert {rate_interval(each) for each in rates} == {rate_interval(target)}


# An enum is written as its value, and Grafana fills in what is left out.
TYPES = """
import type { Dashboard, GraphFieldConfig, TableFieldOptions } from "@grafana/schema";
import type { Options as stat } from "@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen";
import type { Options as table } from "@grafana/schema/dist/esm/raw/composable/table/panelcfg/x/TablePanelCfg_types.gen";
import type { Options as timeseries } from "@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen";
type AsJson<T> = unknown extends T ? T : T extends string ? `${T}` : T extends (infer E)[] ? AsJson<E>[]
  : T extends object ? { [K in keyof T]?: AsJson<T[K]> } : T;
"""  # noqa: E501
CUSTOM = {"timeseries": "GraphFieldConfig", "table": "TableFieldOptions"}


def type_errors(folder, boards):
    typed = [("Dashboard", board) for board in boards]
    for panel in (panel for board in boards for panel in board["panels"]):
        typed.append((panel["type"], panel["options"]))
        if custom := panel["fieldConfig"]["defaults"].get("custom"):
            typed.append((CUSTOM[panel["type"]], custom))
    lines = (f"const _{n}: AsJson<{kind}> = {json.dumps(v)};" for n, (kind, v) in enumerate(typed))
    (folder / "boards.ts").write_text(TYPES + "\n".join(lines))
    (folder / "node_modules").symlink_to(require("grafana_code") / "node_modules")
    flags = "--noEmit --strict --skipLibCheck --moduleResolution node10 --types @grafana/schema"
    tsc = ["node", "node_modules/typescript/bin/tsc", *flags.split(), "boards.ts"]
    done = subprocess.run(tsc, cwd=folder, capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


def test_the_files_have_grafanas_types(tmp_path):
    boards = [json.loads(file.read_text()) for file in DASHBOARDS.glob("grafana*/*.json")]
    assert type_errors(tmp_path, boards) == ""


def test_that_check_finds_a_wrong_option(tmp_path):
    board = json.loads(
        json.dumps(BOARDS["fleet"]).replace('"graphMode": "none"', '"graphMode": "no"')
    )
    assert '"no"' in type_errors(tmp_path, [board])
