import pytest

from rocm_exporter.simulator import cards
from rocm_exporter.simulator.profiles import boards


@pytest.fixture
def with_store(lockstep, new_root):
    """Like `lockstep`, with a store, and already read. By default it is a hive of three."""

    def make(gpus=None, *, rocm=None, **options):
        gpus = gpus or boards(cards.MI300X, 3)
        bench = lockstep(gpus, rocm=rocm, state_dir=str(new_root() / "state"), **options)
        bench.run(10)
        return bench

    return make


@pytest.fixture
def bench(with_store):
    return with_store()
