import pytest

from rocm_exporter.simulator import cards, nics
from rocm_exporter.simulator.profiles import boards


@pytest.fixture
def fabric(lockstep, tmp_path):
    """A node with one GPU, which keeps a test quick, and several NICs that carry traffic."""

    def make(card=nics.CONNECTX7_ROCE, count=4, *, has_store=False, **settings):
        if has_store:
            settings["state_dir"] = str(tmp_path / "state")
        bench = lockstep(boards(cards.MI300X, 1), rocm=None, **settings)
        for index in range(count):
            bench.node.replug_nic(nics.in_slot(card, index, load=0.25))
        return bench

    return make
