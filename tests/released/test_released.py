"""What release 73888fd offered still works, and what it stored still opens.

That release made each file here: its list with surface.py, and the rest from its own simulator.
"""

import json
from pathlib import Path

import msgspec
import pytest
import yaml

from rocm_exporter import Snapshot
from rocm_exporter.cli.options import load_settings
from tests.released.surface import surface
from tests.support.processes import COMMAND, Exporter, get

RELEASE = Path(__file__).parent / "73888fd"
ROUTES = (
    "/",
    "/metrics",
    "/metrics/amd",
    "/metrics/dcgm",
    "/api/v1/snapshot",
    "/healthz",
    "/readyz",
)
OFFERED = json.loads((RELEASE / "surface.json").read_text())
SNAPSHOT = json.loads((RELEASE / "snapshot.json").read_text())


def test_nothing_that_it_offered_is_gone():
    now = surface()
    gone = {
        name: sorted(set(parts) - set(now[name])) if name in now else "all of it"
        for name, parts in OFFERED.items()
    }
    assert {name: parts for name, parts in gone.items() if parts} == {}


def test_only_an_info_family_has_gained_a_label():
    now = surface()
    ours = [name for name in OFFERED if " amdgpu_" in name and not name.endswith("_info")]
    assert len(ours) > 50
    assert {name: now[name] for name in ours} == {name: OFFERED[name] for name in ours}


def within(old, new):
    """`new`, less the fields that `old` lacks."""
    if isinstance(old, dict):
        return {key: within(value, new[key]) for key, value in old.items()}
    if isinstance(old, list):
        return [within(*pair) for pair in zip(old, new, strict=True)]
    return new


def test_its_snapshot_opens_whole():
    opened = msgspec.json.decode((RELEASE / "snapshot.json").read_bytes(), type=Snapshot)
    assert within(SNAPSHOT, json.loads(msgspec.json.encode(opened))) == SNAPSHOT


def test_its_config_opens_whole():
    config = RELEASE / "config.yaml"
    opened = json.loads(msgspec.json.encode(load_settings({"config": str(config)})))
    written = yaml.safe_load(config.read_text())
    assert within(written, opened) == written


@pytest.fixture(scope="module")
def replay():
    with Exporter([COMMAND, "demo", "--replay", RELEASE / "capture.json"]) as exporter:
        exporter.wait(lambda snapshot: snapshot.node_read and snapshot.containers)
        yield exporter


def test_its_capture_replays_with_the_figures_that_it_saw(replay):
    [then], [now] = SNAPSHOT["gpus"], replay.snapshot().gpus
    assert (now.address, now.source, now.info.model) == (
        then["address"],
        "amdsmi",
        then["info"]["model"],
    )
    readings = json.loads(msgspec.json.encode(now.readings))
    for part in ("sensors", "memory", "limits"):
        assert within(then["readings"][part], readings[part]) == then["readings"][part]


@pytest.mark.parametrize("route", ROUTES)
def test_its_route_answers(replay, route):
    assert get(replay.url + route)
