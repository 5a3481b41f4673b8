import pytest

from rocm_exporter.simulator import cards
from rocm_exporter.simulator.profiles import boards
from tests.support.holders import Hooks


@pytest.fixture
def bench(lockstep, new_root):
    """Four GPUs with a store, read for long enough that their busy counters are believed."""
    bench = lockstep(boards(cards.MI300X, 4), rocm=None, state_dir=str(new_root() / "state"))
    bench.run(20)
    return bench


@pytest.fixture
def hooks(bench):
    return Hooks(bench)
