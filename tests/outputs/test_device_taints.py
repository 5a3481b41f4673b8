"""Which devices are tainted. tests/deploy/test_api_server.py has the rules on a real server."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from rocm_exporter.kubernetes.client import decode
from rocm_exporter.model import STATES, Gpu, GpuInfo, Health, Snapshot
from rocm_exporter.outputs.device_taints import rules
from rocm_exporter.outputs.device_taints.plan import TaintPlan, plan_taints
from rocm_exporter.simulator.faults import FAULTS

SETTLE = 60
NOT_READ = Snapshot(interval_seconds=5)


def gpu(address, card, state, up=True):
    info = GpuInfo(card_node=f"card{card}", render_node=f"renderD{128 + card}")
    return Gpu(address=address, info=info, up=up, health=Health(state=state))


def node(*gpus):
    return Snapshot(sequence=1, interval_seconds=5, node_read=True, gpus=gpus)


class Cluster:
    """One that does at once what the plan says."""

    def __init__(self, *tainted):
        self.tainted, self.plan, self.now = set(tainted), TaintPlan(), 0

    def run(self, seconds, snapshot, published=None):
        for _ in range(seconds // 5):
            self.now += 5
            self.plan = plan_taints(
                self.plan, snapshot, published or {}, self.tainted, SETTLE, self.now
            )
            self.tainted = set(self.plan.wanted)
        return self.tainted


def test_a_taint_comes_at_once_and_goes_once_the_gpu_has_stayed_well():
    cluster, well = Cluster(), node(gpu("a", 0, "healthy"), gpu("b", 1, "degraded"))
    sick = node(gpu("a", 0, "unhealthy"), well.gpus[1])
    assert cluster.run(5, well) == set()
    for _ in range(2):
        assert cluster.run(5, sick) == {"gpu-0-128"}
        assert cluster.run(SETTLE, well) == {"gpu-0-128"}
    assert cluster.run(5, well) == set()


@pytest.mark.parametrize(
    "snapshot",
    [
        NOT_READ,
        node(gpu("a", 0, "unknown")),
        node(Gpu(address="a")),  # no driver has named it yet
        replace(node(gpu("a", 0, "healthy")), age_seconds=100),
    ],
)
def test_a_lack_of_data_neither_adds_a_taint_nor_removes_one(snapshot):
    assert Cluster("gpu-0-128").run(3600, snapshot) == {"gpu-0-128"}
    assert Cluster().run(3600, snapshot) == set()


def test_the_neighbour_that_takes_a_lost_gpus_number_is_freed():
    after_a_reboot = node(gpu("a", 0, "unhealthy", up=False), gpu("b", 0, "healthy"))
    assert Cluster("gpu-0-128").run(SETTLE + 5, after_a_reboot, {"gpu-0-128": "b"}) == set()


def test_a_slice_that_is_out_of_date_has_both_names_tainted():
    swapped = node(gpu("a", 1, "unhealthy"), gpu("b", 0, "healthy"), gpu("c", 2, "healthy"))
    published = {"gpu-0-128": "a", "gpu-1-129": "b", "gpu-2-130": "c"}
    assert Cluster().run(5, swapped, published) == {"gpu-0-128", "gpu-1-129"}


def test_every_partition_of_a_sick_board_is_tainted(lockstep):
    bench = lockstep("mi300x-cpx", rocm=None)
    sick = bench.node.gpus[1]
    with FAULTS["ecc_uncorrectable"](bench.node, sick):
        names = {f"gpu-{sick.minor + n}-{128 + sick.minor + n}" for n in range(8)}
        assert Cluster().run(5, bench.sample()) == names


@given(
    st.lists(
        st.tuples(st.permutations(range(3)), st.lists(st.sampled_from(STATES), min_size=3)),
        min_size=1,
    )
)
def test_whatever_went_before_sick_gpus_are_tainted_and_well_ones_freed(history):
    cluster = Cluster()
    for cards, states in history:
        snapshot = node(*map(gpu, "abc", cards, states))
        state_of = {f"gpu-{c}-{128 + c}": state for c, state in zip(cards, states, strict=False)}
        published, before = dict(zip(state_of, "abc", strict=True)), cluster.tainted
        sick = {device for device, state in state_of.items() if state == "unhealthy"}
        assert sick <= cluster.run(5, snapshot, published) <= sick | before
    unknown = {device for device, state in state_of.items() if state == "unknown"}
    assert cluster.run(SETTLE, snapshot, published) == sick | (unknown & before)


def test_a_devices_gpu_is_found_in_each_form_of_slice():
    answer = b"""{"metadata": {}, "spec": {"devices": [
        {"name": "whole", "attributes": {"cardIndex": {"int": 1}, "pciAddr": {"string": "A"}}},
        {"name": "part", "basic": {"attributes": {"parentPciAddr": {"string": "b"}}}},
        {"name": "new", "attributes": {"resource.kubernetes.io/pciBusID": {"string": "c"}}},
        {"name": "bare"}]}}"""
    devices = rules.published_devices([decode(answer, rules.ResourceSlice)])
    assert devices == {"whole": "a", "part": "b", "new": "c", "bare": ""}


def test_a_long_nodes_name_fits_a_label():
    labels = {rules.node_label("n" * 70 + end) for end in "ab"}
    assert [len(label) <= 63 for label in labels] == [True, True]
