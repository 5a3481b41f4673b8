"""Between samples the store's thread does little, and still sees what other programs write."""

import os
from pathlib import Path

import pytest

from rocm_exporter.simulator import cards
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.store.checks import REQUEST
from rocm_exporter.store.database import FILE_NAME
from tests.support.remembered import ack, inflict


@pytest.fixture
def quiet(lockstep, tmp_path):
    bench = lockstep(boards(cards.MI300X, 1), rocm=None, state_dir=str(tmp_path))
    bench.sample()
    inflict(bench, "temperature_high")
    os.utime(tmp_path, (1, 1))  # as if nothing had come or gone for long
    bench.store.step()
    bench.store.step()
    return bench


def test_an_acknowledgement_is_seen_at_the_next_poll(quiet):
    before = quiet.store.stored.from_operators
    ack(quiet)
    os.utime(quiet.settings.state_dir, (1, 1))
    quiet.store.step()
    assert quiet.store.stored.from_operators != before


def test_and_so_is_a_request_for_a_check(quiet):
    request = Path(quiet.settings.state_dir, REQUEST)
    request.touch()
    quiet.store.step()
    assert not request.exists()


def test_and_a_file_that_is_taken_away(quiet):
    for file in Path(quiet.settings.state_dir).glob(f"{FILE_NAME}*"):
        file.unlink()
    quiet.store.step()
    assert Path(quiet.settings.state_dir, FILE_NAME).exists()
