"""Counters never fall, and what they add is true."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from rocm_exporter.sampling.counters import Totals
from rocm_exporter.sampling.energy import EnergyMeter
from rocm_exporter.simulator import cards
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, bursts, steady


def metered(counts, watts=200, cap=750):
    """What each 5 s step adds, for a steady power and these values of the hardware's counter."""
    meter = EnergyMeter(longest_step=15)
    return [meter.step(5 * i, watts, count, cap) for i, count in enumerate(counts)][1:], meter


def test_a_counter_that_agrees_with_power_is_used():
    added, meter = metered([7000, 8000, 9100, 9800, 12000])
    assert (added, meter.method) == ([1000, 1100, 700, 2200], "counter")


@pytest.mark.parametrize("scale", [0.001, 0.4, 3, 65536])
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
    assert with_counter.step(610, 200, 93_000, 750) == 90_000
    assert without.step(610, 200, None, 750) == 0


@given(
    st.lists(
        st.tuples(
            st.floats(0.01, 100), st.none() | st.floats(0, 750), st.none() | st.floats(1, 1e9)
        )
    )
)
def test_energy_never_falls_and_never_passes_what_the_cap_allows(steps):
    meter, now = EnergyMeter(15), 0
    for seconds, watts, count in steps:
        now += seconds
        assert 0 <= meter.step(now, watts, count, 750) <= 2 * 750 * (now + 1)


def test_totals_carry_on_when_a_count_restarts_or_goes_missing():
    totals = Totals()
    seen = [totals.follow(counts) for counts in ({"a": 7}, {"a": 9}, {}, {"a": 9}, {"a": 2})]
    assert seen == [{"a": 7}, {"a": 9}, {}, {"a": 9}, {"a": 11}]
    assert totals.follow({"a": 500}, rebase=True) == {"a": 11}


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
    bench.gpu.seconds = bench.gpu.capped_seconds = 2**32 / 1000 - 12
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
