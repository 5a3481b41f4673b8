"""Counters never fall, and what they add is true."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from rocm_exporter.pipeline.meters import (
    BusyTrial,
    EnergyMeter,
    EnergyState,
    Gain,
    Meter,
    MeterState,
)
from rocm_exporter.pipeline.totals import Totals
from rocm_exporter.simulator import cards, tenants
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.gpu import Firmware
from rocm_exporter.simulator.profiles import PROFILES, boards
from rocm_exporter.simulator.workloads import Workload, bursts, steady


def metered(counts, watts=200, cap=750):
    """What each 5 s step adds, for a steady power and these values of the hardware's counter."""
    meter = EnergyMeter(EnergyState(), longest_step=15)
    return [meter.read(5 * i, watts, count, cap).amount for i, count in enumerate(counts)][
        1:
    ], meter


def test_a_counter_that_agrees_with_power_is_used():
    added, meter = metered([7000, 8000, 9100, 9800, 12000])
    assert (added, meter.method) == ([1000, 1100, 700, 2200], "counter")


@pytest.mark.parametrize("scale", [0.81, 1.24])
def test_and_so_is_one_within_a_quarter_of_it(scale):
    assert metered([(i + 1) * 1000 * scale for i in range(4)])[1].method == "counter"


@pytest.mark.parametrize("scale", [0.001, 0.4, 0.79, 1.26, 3, 65536])
def test_a_counter_in_another_unit_is_not(scale):
    added, meter = metered([(i + 1) * 1000 * scale for i in range(200)])
    assert (set(added), meter.method) == ({1000}, "integrated")


@pytest.mark.parametrize(
    "counts",
    [
        [3000, 4000, 5000, 300, 1300, 2300],  # a reset or a wrap
        [3000, 4000, 5000, 5000, 5000, 8000, 9000],  # a stall, then it catches up
        [3000, 4000, 5000, None, None, 8000, 9000],  # sysfs stood in
        [3000, 4000, 5000, 9e9, 7000, 8000],  # a glitch
    ],
)
def test_no_step_is_lost_or_counted_twice(counts):
    assert set(metered(counts)[0]) == {1000}


def test_power_is_not_integrated_across_a_gap_but_the_counter_spans_it():
    with_counter, without = metered([1000, 2000, 3000])[1], metered([None] * 3)[1]
    assert with_counter.read(610, 200, 93_000, 750).amount == 90_000
    assert without.read(610, 200, None, 750).amount == 0


@given(
    st.lists(
        st.tuples(
            st.floats(0.01, 100), st.none() | st.floats(0, 750), st.none() | st.floats(1, 1e9)
        )
    )
)
def test_energy_never_falls_and_never_passes_what_the_cap_allows(steps):
    meter, now = EnergyMeter(EnergyState(), 15), 0
    for seconds, watts, count in steps:
        now += seconds
        assert 0 <= meter.read(now, watts, count, 750).amount <= 2 * 750 * (now + 1)


@pytest.mark.parametrize(
    ("reads", "expected"),
    [
        ([7, 9, None, 9, 2, 2, 3], [7, 9, None, 9, 9, 11, 12]),  # it starts again
        ([70000, 5, 9], [70000, 70000, 70009]),
        ([70000, 0, 70000, 70001], [70000, 70000, 70000, 70001]),  # one low read
        ([70000, 0, 0, 0, 70002], [70000, 70000, 70000, 70000, 70002]),
        ([1, 0, 1], [1, 1, 1]),
        ([1, 0, 0, 1], [1, 1, 1, 2]),  # so few errors can well come again
        ([500, 0, 0, 300, 600], [500, 500, 500, 800, 1100]),
    ],
)
def test_totals_through_restarts_and_low_reads(reads, expected):
    totals = Totals()
    seen = [totals.follow({} if count is None else {"a": count}).get("a") for count in reads]
    assert seen == expected
    assert totals.follow({"a": 10**6}, rebase=True) == {"a": expected[-1]}


def test_one_count_that_starts_again_leaves_the_others_as_they_are():
    totals = Totals()
    reads = [{"a": 5, "b": 7}, {"b": 8}, {"a": 1, "b": 9}, {"a": 2, "b": 9, "c": 4}]
    assert [totals.follow(counts) for counts in reads] == [
        {"a": 5, "b": 7},
        {"b": 8},
        {"a": 5, "b": 9},
        {"a": 7, "b": 9, "c": 4},
    ]


def test_counts_that_have_only_risen_go_on_after_a_restart_or_from_another_source():
    restarted, rebased = Totals(), Totals()
    for totals in (restarted, rebased):
        assert totals.follow({"a": 5}, rebase=True) == {"a": 5}
    restarted.restart()
    assert restarted.follow({"a": 5}) == {"a": 10}
    assert rebased.follow({"a": 90}, rebase=True) == {"a": 5}
    assert rebased.follow({"a": 92}) == {"a": 7}


def test_the_hardwares_accumulators_catch_what_sampling_misses(lockstep):
    bench = lockstep(boards(cards.MI300X, 1))
    start = bench.run(15).gpus[0].readings.counters
    true_start = bench.gpu.joules
    work = bench.node.start(Workload(gpu=bench.gpu, demand=bursts(1.0, 0.3, seed=1)))
    for _ in range(20):
        end = bench.sample(slices=50).gpus[0].readings.counters
    assert end.energy_joules - start.energy_joules == approx(bench.gpu.joules - true_start)
    assert end.busy_seconds - start.busy_seconds == approx(work.true_busy_seconds)


def test_32_bit_accumulators_wrap(lockstep):
    bench = lockstep(boards(cards.MI300X, 1))
    bench.gpu.seconds = bench.gpu.throttled_seconds["ppt"] = 2**32 / 1000 - 12
    bench.gpu.busy_seconds = [2**32 / 100_000 - 7] * 8
    bench.node.start(Workload(gpu=bench.gpu, demand=steady(1)))
    counters = bench.run(25).gpus[0].readings.counters
    assert counters.busy_seconds == approx(20)
    assert counters.throttled_seconds["power"] == approx(20)


def test_no_counter_falls_or_leaps_through_resets_reloads_and_restarts(lockstep):
    bench = lockstep(boards(cards.MI300X, 2))
    bench.gpu.ecc["umc", "ce"], bench.gpu.pcie_replays = 40, 9
    highest = {}

    def run():
        if not bench.node.workloads:
            bench.node.start(Workload(gpu=bench.gpu, demand=steady(1)))
        for _ in range(7):
            for name, labels, value, *_ in bench.scrape().samples:
                if name.endswith("_total"):
                    key = name, *labels.items()
                    assert value >= highest.get(key, 0), key
                    highest[key] = value

    run()
    with FAULTS["reset"](bench.node, bench.gpu):
        run()
    run()
    bench.restart_worker()
    run()
    bench.node.replug(bench.gpu)
    bench.gpu.ecc["umc", "ce"] = 2
    run()
    counters = bench.snapshot.gpus[0].readings.counters
    assert counters.ecc_errors["umc"]["correctable"] == 42
    assert counters.pcie_errors["replay"] == 9
    assert 750 * 130 <= counters.energy_joules <= 750 * bench.node.seconds
    assert 130 <= counters.busy_seconds <= bench.node.seconds


def busy_bench(lockstep, load=0.6):
    bench = lockstep(boards(cards.MI300X, 1))
    bench.node.start(Workload(gpu=bench.gpu, demand=steady(load), cgroup=tenants.slurm_job(1)))
    bench.run(20)
    return bench


def counters(bench):
    return bench.snapshot.gpus[0].readings.counters


def hang(bench, seconds):
    bench.hung[bench.gpu.address] = "it hung"
    bench.run(seconds)
    bench.hung.clear()


@pytest.mark.parametrize("low_reads", [1, 3])
def test_a_low_read_of_replays_or_ecc_is_no_reset(lockstep, low_reads):
    bench = lockstep(boards(cards.MI300X, 1), interval=30)
    for count in (70000, *[0] * low_reads, 70000):
        bench.gpu.pcie_replays = bench.gpu.ecc["umc", "ce"] = count
        (gpu,) = bench.sample().gpus
        assert counters(bench).pcie_errors["replay"] == 70000
        assert counters(bench).ecc_errors["umc"]["correctable"] == 70000
        assert gpu.health.findings == ()


def test_a_low_read_does_not_clear_an_uncorrectable_error(lockstep):
    bench = lockstep(boards(cards.MI300X, 1), interval=30)
    for count in (1, 0, 1):
        bench.gpu.ecc["umc", "ue"] = count
        assert bench.sample().gpus[0].health.state == "unhealthy"
    assert counters(bench).ecc_errors["umc"]["uncorrectable"] == 1


@pytest.mark.parametrize("outage", ["hang", "timeouts"])
def test_busy_time_and_energy_both_span_an_outage(lockstep, outage):
    bench = busy_bench(lockstep)
    before, watts = counters(bench), bench.gpu.watts
    if outage == "hang":
        hang(bench, 25)
    else:
        bench.gpu.firmware = Firmware.TIMES_OUT
        bench.run(25)
        bench.gpu.firmware = Firmware.ANSWERS
    (container,) = bench.sample().containers
    assert counters(bench).busy_seconds - before.busy_seconds == approx(0.6 * 30)
    assert counters(bench).energy_joules - before.energy_joules == approx(watts * 30)
    assert container.usage[0].busy_seconds == approx(counters(bench).busy_seconds)
    assert container.usage[0].energy_joules == approx(counters(bench).energy_joules)


def test_a_newcomer_is_not_billed_for_a_gap(lockstep):
    bench = busy_bench(lockstep)
    before, watts = counters(bench), bench.gpu.watts
    hang(bench, 600)
    bench.node.stop(bench.node.workloads[0].pid)
    bench.node.start(Workload(gpu=bench.gpu, demand=steady(0.6), cgroup=tenants.slurm_job(2)))
    bench.run(10)
    (use,) = next(c.usage for c in bench.snapshot.containers if c.id == "job_2")
    assert (use.energy_joules, use.busy_seconds) == approx((watts * 5, 0.6 * 5))
    unattributed = counters(bench).unattributed_energy_joules - before.unattributed_energy_joules
    assert unattributed == approx(watts * 605)


def test_counters_go_on_when_a_gpu_returns_from_a_guest(lockstep):
    bench = busy_bench(lockstep)
    before = counters(bench)
    bench.gpu.driver = "vfio-pci"
    bench.node.replug(bench.gpu)
    assert bench.run(60).gpus == ()
    bench.gpu.driver = "amdgpu"
    bench.node.replug(bench.gpu)
    bench.gpu.joules = 9e6  # what the guest used
    bench.run(15)
    assert counters(bench).energy_joules == approx(before.energy_joules + bench.gpu.watts * 10)
    assert counters(bench).busy_seconds == before.busy_seconds


@pytest.mark.parametrize("scale", [0.01, 100])
def test_a_busy_counter_in_another_unit_gives_way_to_utilization(lockstep, scale):
    gpus = boards(cards.MI300X, 1)
    gpus[0].busy_ticks_scale = scale
    bench = lockstep(gpus)
    bench.node.start(Workload(gpu=bench.gpu, demand=steady(0.6)))
    bench.run(40)
    before = counters(bench).busy_seconds
    bench.run(100)
    assert counters(bench).busy_seconds - before == approx(60)


@pytest.mark.parametrize("hits", [(), (10,), (10, 300, 301)])
def test_short_bursts_that_samples_seldom_meet_do_not_discredit_it(hits):
    meter = Meter(MeterState(is_trusted=True), BusyTrial(15), 15)
    for step in range(720):  # a request of 50 ms in every step
        meter.step(5 * step, 1.0 if step in hits else 0.0, Gain(0.05))
    assert (meter.total, meter.method) == (approx(36), "counter")


@pytest.fixture
def two_dies(lockstep):
    """One MI250X, whose first die has the power reading of both."""
    bench = lockstep(PROFILES["mi250x"]()[:2], rocm=None)
    for job, die in enumerate(bench.node.gpus, 1):
        bench.node.start(Workload(gpu=die, demand=steady(1), cgroup=tenants.slurm_job(job)))
    bench.run(30)
    return bench


def bills(bench):
    return {c.id: c.usage[0].energy_joules for c in bench.snapshot.containers if c.usage}


def test_nor_is_a_newcomer_billed_for_a_gap_of_the_other_die(two_dies):
    bench, second_die = two_dies, two_dies.node.gpus[1]
    before = counters(bench)
    bench.hung[bench.gpu.address] = "it hung"
    bench.run(600)
    bench.node.stop(bench.node.workloads[1].pid)
    bench.node.start(Workload(gpu=second_die, demand=steady(1), cgroup=tenants.slurm_job(3)))
    bench.sample()
    bench.hung.clear()
    bench.sample()
    assert bills(bench)["job_3"] == 0
    unattributed = counters(bench).unattributed_energy_joules - before.unattributed_energy_joules
    assert unattributed == approx((counters(bench).energy_joules - before.energy_joules) / 2)


@pytest.mark.parametrize("prompt_die", [0, 1])
def test_dies_with_equal_loads_pay_alike_however_often_each_is_read(two_dies, prompt_die):
    before = bills(two_dies)
    for _ in range(30):
        two_dies.sample(only=two_dies.node.gpus[prompt_die].address)
        two_dies.sample()
    first, second = (bills(two_dies)[job] - before[job] for job in ("job_1", "job_2"))
    assert first == approx(second)
    assert first > 0


def test_a_sample_counts_once_however_many_rounds_it_takes(lockstep):
    bench = lockstep(boards(cards.MI300X, 2), rocm=None)
    bench.hung = {bench.gpu.address: "a read of its sensors hangs"}
    snapshots = [bench.sample(), bench.sequel(), bench.sequel(), bench.sample()]
    assert [snapshot.sequence for snapshot in snapshots] == [1, 2, 3, 4]
    assert [snapshot.exporter.samples for snapshot in snapshots] == [1, 1, 1, 2]
    assert [snapshot.gpus[0].read_errors for snapshot in snapshots] == [1, 1, 1, 2]


@pytest.mark.parametrize("reset_seconds", [10, 20, 40])
def test_a_reset_is_not_busy_time_however_short(lockstep, reset_seconds):
    bench = lockstep(boards(cards.MI300X, 1), rocm=None, interval=10)
    bench.node.start(Workload(gpu=bench.gpu, demand=steady(1.0)))
    bench.run(30)
    before = bench.scrape().value("busy_seconds_total")
    with FAULTS["reset"](bench.node, bench.gpu):
        bench.run(reset_seconds)
    assert bench.scrape().value("busy_seconds_total") - before <= 10.01
