"""A job's report names the cause that was simulated, and no other."""

import random

import pytest

from rocm_exporter.simulator import cards, kernels, nics
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.nic_faults import NIC_FAULTS
from rocm_exporter.simulator.profiles import PROFILES, boards
from rocm_exporter.simulator.workloads import wave
from tests.reports.job_scenes import GIB, STEP, causes_of, explanation_of, slow_down

FIRST, SECOND = (gpu.address for gpu in boards(cards.MI300X, 2))


def test_full_load_at_the_default_power_cap_is_no_fault(job_node):
    node = job_node()
    node.start(vram_bytes=96 * GIB)
    found = explanation_of(node.run(60))
    assert (found.verdict, found.causes, found.stands_out, found.unmeasured) == (
        "none",
        (),
        None,
        (),
    )
    assert found.summary == "No cause was found: the job kept its GPUs busy."
    total = found.total
    assert total.throttled_ratio["power"] > 0.8 and "default power cap" in found.notes[0]
    assert (total.memory_ratio, total.clock_hertz) == pytest.approx((0.5, 2.1e9), rel=0.01)


@pytest.mark.parametrize("rocm", [None, "amdsmi"])
def test_heat_is_named_with_its_sensor_and_time_in_text_and_json(job_node, usage, rocm):
    node = job_node(rocm=rocm)
    node.start()
    node.gpus[1].throttled = {"hbm_thm": 0.5, "vr_thm": 0.2}
    slow_down(node.gpus[1], 1400)
    store = f"--state-dir={node.run(100).bench.settings.state_dir}"
    [found] = usage(store, "--job=7").json["explanations"]
    [cause] = found["causes"]
    assert (cause["kind"], cause["owner"], cause["gpus"]) == ("heat", "operator", [SECOND])
    assert found["gpus"][1]["throttled_ratio"] == pytest.approx(
        {"power": 0, "thermal": 0, "memory_thermal": 0.5, "vr_thermal": 0.2, "prochot": 0}
    )
    lines = usage(store, "--job=7", form="table").out.splitlines()
    assert lines[3:7] == [
        "Likeliest cause: Heat slowed a GPU.",
        f"  {SECOND} was throttled by the heat of its memory for 50% of the time "
        "(50 of 100 GPU-seconds).",
        f"  For the operator to mend: {cause['advice']}",
        f"Stands out: GPU {SECOND}.",
    ]
    assert " ".join(lines[10].split()).startswith(
        f"{SECOND} 0.0278 100% 2.0 GiB (1%) 1400 0% 50% 0%"
    )


def test_heat_is_found_in_the_log_where_the_table_has_no_throttling(job_node):
    node = job_node(kernel=kernels.LINUX_6_12)
    node.start()
    assert explanation_of(node.run(60)).verdict == "unmeasured"
    node.gpus[0].throttled = {"socket_thm": 1.0}
    slow_down(node.gpus[0], 1000)
    found = explanation_of(node.run(150))
    assert causes_of(found) == {"heat": ("operator", FIRST)}
    assert found.total.throttled_ratio == {} and "Throttling of" in found.unmeasured[0]


@pytest.mark.parametrize(("load", "kinds"), [(1.0, ["power_cap"]), (0.75, [])])
def test_a_lowered_cap_is_a_cause_only_if_the_job_reaches_it(job_node, load, kinds):
    gpus = boards(cards.MI300X, 2)
    for gpu in gpus:
        gpu.lowered_cap_watts = 650
    node = job_node(gpus)
    node.start(load, load)
    found = explanation_of(node.run(60))
    assert (list(causes_of(found)), found.stands_out, found.notes) == (kinds, None, ())
    assert all(
        "at 650 W" in line and "is 750 W" in line for c in found.causes for line in c.evidence
    )


@pytest.mark.parametrize(("gib", "owner"), [(20, "operator"), (92, "user")])
def test_one_long_eviction_of_two_processes_counts_once_when_it_ends(job_node, gib, owner):
    node = job_node(1)
    [first] = node.start(vram_bytes=gib * GIB)
    both = first, node.work(0, vram_bytes=gib * GIB)
    node.run(60)
    busy = first.demand
    for work in both:
        work.demand = lambda _: 0
    node.run(150)
    for work in both:
        work.demand, work.evicted_milliseconds = busy, 150_000
    found = explanation_of(node.run(70))
    assert causes_of(found) == {"eviction": (owner, FIRST)}
    assert "(150 of 280 GPU-seconds)" in found.causes[0].evidence[0]


def test_one_slow_gpu_among_64_is_found_while_the_others_spin(job_node):
    nodes, chance = [job_node(8, f"n{number}") for number in range(8)], random.Random(1)
    for node in nodes:
        node.start()
        for gpu in node.gpus:
            slow_down(gpu, chance.randrange(1950, 2100))
    slow_down(slow := nodes[5].gpus[3], 1500)
    found = explanation_of(*(node.run(40) for node in nodes))
    assert causes_of(found) == {"slow_gpu": ("operator", f"n5/{slow.address}")}
    assert (found.stands_out.node, found.stands_out.gpu) == ("n5", f"n5/{slow.address}")
    assert [gpu.load_ratio for gpu in found.gpus] == pytest.approx([1] * 64, abs=0.03)


def test_a_slow_node_stands_out_and_another_model_is_not_slow(job_node):
    nodes = [job_node(2, "a"), job_node(2, "b"), job_node(boards(cards.MI250X, 2), "older")]
    for node in nodes:
        node.start()
    for gpu in nodes[1].gpus:
        gpu.slow_xccs = {5: 1200}
    found = explanation_of(*(node.run(40) for node in nodes))
    assert causes_of(found) == {"slow_gpu": ("operator", f"b/{FIRST}", f"b/{SECOND}")}
    assert "1200 MHz on its slowest XCC" in found.causes[0].evidence[0]
    assert (found.stands_out.node, found.stands_out.gpu) == ("b", None)


def test_those_that_block_on_a_slow_gpu_are_not_the_users_fault(job_node):
    node = job_node()
    node.start(0.35, 1.0)
    slow_down(node.gpus[1], 700)
    assert causes_of(explanation_of(node.run(40))) == {"slow_gpu": ("operator", SECOND)}


def test_a_gpu_that_is_starved_while_the_others_spin_stands_out(job_node):
    node = job_node(4)
    node.start(1.0, 1.0, 0.3, 1.0)
    found = explanation_of(node.run(40))
    assert causes_of(found) == {"waiting": ("user", node.gpus[2].address)}
    assert found.stands_out.gpu == node.gpus[2].address


def test_both_dies_of_a_board_are_under_its_cap(job_node):
    dies = PROFILES["mi250x"]()[:4]
    dies[0].lowered_cap_watts = dies[1].lowered_cap_watts = 300
    node = job_node(dies)
    node.start()
    found = explanation_of(node.run(40))
    assert causes_of(found) == {"power_cap": ("operator", dies[0].address, dies[1].address)}
    assert found.unmeasured == ()


def test_a_neighbours_partition_that_takes_the_boards_power_is_nobodys_fault(job_node):
    node = job_node(boards(cards.MI300X, 2, partitions=2))
    for gpu, partition, job in ((0, 0, 7), (1, 0, 7), (1, 1, 8)):
        node.work(gpu, job=job, partition=partition)
    node.gpus[1].throttled = {"ppt": 1.0}
    slow_down(node.gpus[1], 1300)
    assert causes_of(explanation_of(node.run(50))) == {}


@pytest.mark.parametrize("part", [1.0, 0.4])
def test_a_low_clock_at_the_cap_beside_light_work_is_no_hardware_fault(job_node, part):
    node = job_node()
    node.start(0.9, 1.0)
    node.gpus[1].throttled = {"ppt": part}
    slow_down(node.gpus[1], 1400)
    assert causes_of(explanation_of(node.run(40))) == {"uneven_work": ("user", SECOND)}


@pytest.mark.parametrize(
    ("fault", "causes"),
    [
        ("ecc_uncorrectable", {"gpu_failed": ("operator", FIRST)}),
        ("lost", {"gpu_failed": ("operator", FIRST)}),
        ("reset", {"gpu_failed": ("operator", FIRST)}),
        ("page_fault", {"application_fault": ("user", FIRST)}),
        ("ring_timeout reset", {"application_fault": ("user", FIRST)}),
        ("xgmi_link_down", {"slow_link": ("operator", FIRST)}),
        ("pages_retired", {}),
    ],
)
def test_a_fault_is_a_cause_if_it_can_stop_or_slow_the_job(job_node, fault, causes):
    node = job_node()
    node.start()
    node.run(40)
    for name in fault.split():
        with FAULTS[name](node.bench.node, node.gpus[0]):
            node.run(20)
    found = explanation_of(node.run(STEP))
    assert causes_of(found) == causes


def test_an_earlier_jobs_memory_error_did_not_end_this_one(job_node):
    node = job_node()
    with FAULTS["ecc_uncorrectable"](node.bench.node, node.gpus[0]):
        node.run(40).start()
        assert explanation_of(node.run(40)).causes == ()


def test_a_loss_that_is_seen_just_after_the_job_died_of_it_is_named(job_node):
    node = job_node()
    works = node.start()
    node.run(40)
    with FAULTS["gpus_missing"](node.bench.node, node.gpus[0]):
        node.bench.node.stop(works[1].pid)
        node.hooks.epilog(7)
        assert list(causes_of(explanation_of(node.run(20)))) == ["gpu_failed"]


def networked(job_node, name, card=cards.MI300X):
    """Its NICs are left to settle, as they are after a boot."""
    return job_node(boards(card, 4), name, nic_card=nics.CONNECTX7_ROCE).run(40)


@pytest.mark.parametrize("fault", NIC_FAULTS)
def test_a_nics_fault_is_named_and_the_waiting_is_not_the_users(job_node, usage, fault):
    sound, node = networked(job_node, "a"), networked(job_node, "b")
    for each in (sound, node):
        each.start(0.5, 0.5)
    own, others = node.bench.node.nics[1], node.bench.node.nics[3]
    with NIC_FAULTS[fault](node.bench.node, own), NIC_FAULTS[fault](node.bench.node, others):
        found = explanation_of(sound.run(90), node.run(90))
    assert causes_of(found) == {"network": ("operator", f"b/{own.name}")}
    assert (found.stands_out.node, found.stands_out.gpu) == ("b", None)
    said = usage(f"--state-dir={node.bench.settings.state_dir}", "--job=7", form="table").out
    assert (f"Fault on {own.name}: {fault}," in said, others.name in said) == (True, False)


def test_any_nic_counts_in_a_guest_but_not_flapping_that_had_stopped(job_node):
    node = networked(job_node, "guest", cards.MI300X_VF)
    nic = node.bench.node.nics[3]
    with NIC_FAULTS["nic_flapping"](node.bench.node, nic):
        node.run(90)
    node.run(40).start()
    assert causes_of(explanation_of(node.run(40))) == {}
    nic.counts["link_downs"] += 1
    assert causes_of(explanation_of(node.run(40))) == {"network": ("operator", nic.name)}


def test_a_nic_or_a_link_that_the_job_did_not_use_hides_no_true_cause(job_node):
    node = networked(job_node, "a")
    for nic in node.bench.node.nics:
        nic.load = 0
    node.start(0.1)
    node.bench.node.nics[0].set_link(up=False)
    with FAULTS["xgmi_link_down"](node.bench.node, node.gpus[0]):
        found = explanation_of(node.run(90))
    assert causes_of(found) == {"waiting": ("user", node.gpus[0].address)}
    assert "only if the job ran on other nodes too" in found.notes[0]


@pytest.mark.parametrize("seconds_down", [0, 20])
def test_one_loss_of_a_link_is_the_cause_only_if_the_job_ends_soon(job_node, seconds_down):
    """It is too short to be a finding, and long enough to use up RDMA's retries."""
    node = job_node(2, nic_card=nics.CONNECTX7_ROCE)
    node.start()
    nic = node.run(40).bench.node.nics[1]
    nic.set_link(up=False)
    node.run(seconds_down)
    nic.set_link(up=True)
    found = explanation_of(node.run(40))
    assert not node.bench.snapshot.node_findings
    assert causes_of(found) == {"network": ("operator", SECOND)}
    node.bench.run(2100, 100)
    found = explanation_of(node)
    assert not found.causes and "lost its link" in found.notes[-1]


def test_a_hang_after_work_is_named_and_light_work_is_not(job_node):
    node = job_node(2, nic_card=nics.CONNECTX7_ROCE)
    hung, light = node.gpus
    light.is_spinning = True
    node.start()
    node.run(40)
    hung.is_spinning = True
    found = explanation_of(node.run(200))
    assert (found.summary, "little power" in found.notes[-1]) == ("No cause was found.", True)
    found = explanation_of(node.run(160))
    assert causes_of(found) == {"stalled": ("user", FIRST)}
    assert "(360 of 400 GPU-seconds)" in found.causes[0].evidence[0]


def test_a_little_heat_does_not_hide_a_starved_gpu(job_node):
    node = job_node()
    node.start(1.0, 0.2)
    node.gpus[0].throttled = {"socket_thm": 0.08}
    assert list(causes_of(explanation_of(node.run(60)))) == ["waiting", "heat"]


def mixed_node(job_node, chance, name, card, cap):
    """Returns it with the job's process on each GPU. Job 8 is a neighbour, with its own trouble."""
    gpus = boards(card, 2, partitions=chance.choice([1, 1, 2]))
    gpus[0].lowered_cap_watts = cap
    node, works = job_node(gpus, name, seed=chance.randrange(1000), nic_card=nics.CONNECTX7), []
    for index, gpu in enumerate(gpus):
        own = chance.randrange(gpu.partitions)
        load = wave(chance.uniform(0.9, 1), 0.08, chance.uniform(20, 90), chance.random())
        works.append(
            node.work(index, load, partition=own, vram_bytes=chance.randrange(2, 60) * GIB)
        )
        node.evict(works[-1], chance.uniform(0, 0.02))
        gpu.throttled = {"socket_thm": chance.uniform(0, 0.02)}
        if chance.random() < 0.5:
            partition = chance.randrange(gpu.partitions)
            node.evict(node.work(index, 0.2, job=8, partition=partition), 0.4)
    return node, works


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["heat", "power_cap", "eviction", "slow_gpu", "network", None])
def test_a_cause_is_named_alone_amid_noise_partitions_neighbours_and_restarts(job_node, kind, seed):
    chance = random.Random(f"{kind} {seed}")
    node, works = mixed_node(
        job_node, chance, "a", cards.MI300X, 300 if kind == "power_cap" else None
    )
    other, _ = mixed_node(job_node, chance, "b", chance.choice([cards.MI300X, cards.MI355X]), None)
    if kind == "heat":
        node.gpus[0].throttled[chance.choice(["socket_thm", "hbm_thm", "prochot"])] = 0.4
    elif kind == "eviction":
        node.evict(works[0], chance.uniform(0.2, 0.6))
    elif kind == "network":
        node.bench.node.nics[0].per_second["link_downs"] = chance.uniform(0.15, 0.4)
    if kind in ("heat", "slow_gpu"):
        slow_down(node.gpus[0], chance.randrange(900, 1600))
    for each in (node, other):
        each.run(40)
        if chance.random() < 0.5:
            each.bench.node.step(chance.choice([0, 8, 40]))
            each.bench.restart_exporter()
        each.run(50)
    found = explanation_of(node, other)
    place = node.bench.node.nics[0].name if kind == "network" else FIRST
    assert causes_of(found) == ({kind: ("operator", f"a/{place}")} if kind else {})
    assert (found.stands_out and found.stands_out.node) == (kind and "a")
    assert (found.verdict, found.unmeasured) == ("found" if kind else "none", ())
