"""What each release offered still works, and what it stored still opens.

A release made each file in its folder: its list with surface.py, and the rest on its simulator.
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

RELEASES = [path.parent for path in sorted(Path(__file__).parent.glob("*/surface.json"))]
ROUTES = (
    "/",
    "/metrics",
    "/metrics/amd",
    "/metrics/dcgm",
    "/api/v1/snapshot",
    "/healthz",
    "/readyz",
)


@pytest.fixture(scope="module", params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def offered(release):
    return json.loads((release / "surface.json").read_text())


@pytest.fixture
def snapshot(release):
    return json.loads((release / "snapshot.json").read_text())


def test_nothing_that_it_offered_is_gone(offered):
    now = surface()
    gone = {
        name: sorted(set(parts) - set(now[name])) if name in now else "all of it"
        for name, parts in offered.items()
    }
    assert {name: parts for name, parts in gone.items() if parts} == {}


def test_only_an_info_family_has_gained_a_label(offered):
    now = surface()
    ours = [name for name in offered if " amdgpu_" in name and not name.endswith("_info")]
    assert len(ours) > 50
    assert {name: now[name] for name in ours} == {name: offered[name] for name in ours}


def within(old, new):
    """`new`, less the fields that `old` lacks."""
    if isinstance(old, dict):
        return {key: within(value, new[key]) for key, value in old.items()}
    if isinstance(old, list):
        return [within(*pair) for pair in zip(old, new, strict=True)]
    return new


def test_its_snapshot_opens_whole(release, snapshot):
    opened = msgspec.json.decode((release / "snapshot.json").read_bytes(), type=Snapshot)
    assert within(snapshot, json.loads(msgspec.json.encode(opened))) == snapshot


def test_its_config_opens_whole(release):
    config = release / "config.yaml"
    opened = json.loads(msgspec.json.encode(load_settings({"config": str(config)})))
    written = yaml.safe_load(config.read_text())
    assert within(written, opened) == written


@pytest.fixture(scope="module")
def replay(release):
    with Exporter([COMMAND, "demo", "--replay", release / "capture.json"]) as exporter:
        exporter.wait(lambda snapshot: snapshot.node_read and snapshot.containers)
        yield exporter


def test_its_capture_replays_with_the_figures_that_it_saw(replay, snapshot):
    [then], [now] = snapshot["gpus"], replay.snapshot().gpus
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
