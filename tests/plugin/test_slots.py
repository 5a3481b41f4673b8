import os
from dataclasses import replace

import pytest

from rocm_exporter.simulator.cards import MI300X
from rocm_exporter.simulator.pci import device_folder
from rocm_exporter.simulator.profiles import boards
from rocm_exporter_backendai import boards as survey
from rocm_exporter_backendai.boards import find_boards
from rocm_exporter_backendai.settings import PluginSettings, read_settings
from rocm_exporter_backendai.slots import Slots
from tests.support.processes import children
from tests.support.waiting import until


def settings_of(node):
    return PluginSettings(**node.settings)


@pytest.mark.parametrize(
    ("in_etcd", "in_toml", "masked"),
    [
        ("692412000103", "", [1]),
        ("0000:9b:00.0", "", [2]),  # a board's second die
        (" 9B:00.0 ,\r\n0,", "", [0, 2]),
        ("", "692412000101,7", [0, 3]),
        ("", 692412000101, [0]),
        ("0", [2, "0000:d7:00.0"], [0, 1, 3]),
    ],
)
async def test_a_mask_removes_whole_boards(make_node, in_etcd, in_toml, masked):
    found = (await find_boards(settings_of(make_node("mi250x")))).boards
    settings = read_settings({"device_mask": in_etcd}, {"device_mask": in_toml})
    result = Slots(found, settings.device_mask)
    assert [n for n, board in enumerate(found) if board.id not in result.offered] == masked
    assert result.unmatched == []


async def test_an_index_counts_gpus_with_no_driver_as_the_exporter_does(make_node):
    gpus = boards(MI300X, 3)
    gpus[0].driver = None
    found = await find_boards(settings_of(make_node(gpus)))
    assert [*Slots(found.boards, "1").offered] == [gpus[2].serial]


@pytest.mark.parametrize("serial", ["", "0000000000", "N/A", "FFFFFFFF", "1,2", "a\nb"])
async def test_cards_with_one_unusable_serial_get_an_id_each(make_node, serial):
    node = make_node([replace(gpu, serial=serial) for gpu in boards(MI300X, 2)])
    found = await find_boards(settings_of(node))
    assert [board.id for board in found.boards] == ["pci-0000-05-00-0", "pci-0000-7d-00-0"]


async def test_a_survey_that_hangs_is_ended(make_node, monkeypatch):
    node, before = make_node(boards(MI300X, 1)), set(children(os.getpid()))
    node.tree.hang(f"{device_folder(node.gpus[0].address)}/serial_number")
    monkeypatch.setattr(survey, "SURVEY_SECONDS", 1)
    assert (await find_boards(settings_of(node))).problem == "listing the GPUs took more than 1 s"
    await until(lambda: set(children(os.getpid())) <= before)


async def test_a_survey_that_fails_names_the_cause(make_node, monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.stdout = None")
    monkeypatch.syspath_prepend(tmp_path)
    found = await find_boards(settings_of(make_node(boards(MI300X, 1))))
    assert found.failed
    assert found.problem.startswith("listing the GPUs failed with status 1: AttributeError")


def test_settings_come_as_etcds_strings_and_a_wrong_one_costs_only_itself(caplog):
    config = {"interval": "2.5", "health": {"retired_pages": "3"}, "seccomp": "off"}
    settings = read_settings(config | {"exporter_url": "127.0.0.1:9477"}, {})
    assert (settings.interval, settings.health.retired_pages) == (2.5, 3)
    assert settings.seccomp == "default"
    (line,) = caplog.messages
    assert line.startswith("ROCm plugin setting ignored: seccomp: no such choice: 'off'")
    assert settings.exporter_url == "127.0.0.1:9477"


@pytest.mark.parametrize(("word", "value"), [("true", True), ("False", False), ("1", True)])
def test_switches_come_as_etcds_strings(word, value):
    settings = read_settings({"withhold_unhealthy": word, "container_power": word}, {})
    assert (settings.withhold_unhealthy, settings.container_power) == (value, value)
