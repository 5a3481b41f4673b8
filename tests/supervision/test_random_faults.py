"""The policy under random hangs, kills and slowness, at the default settings."""

import itertools
import os
import random

import pytest

from rocm_exporter.hardware import progress
from rocm_exporter.model import FRESH_INTERVALS
from rocm_exporter.supervision.events import FailureKind
from tests.support.fake_workers import FIRMWARE, HANG, Fault, World

SEEDS = range(int(os.environ.get("POLICY_SEEDS", "60")))
FRESH_SECONDS = FRESH_INTERVALS * 5
FAULTS_END = 400
HALF_AN_HOUR = 1800
OF_NO_GPU = (
    progress.LIBRARY_TABLE,
    progress.LIBRARY_START,
    progress.OCCUPANCY,
    progress.PROCESS_MEMORY,
    progress.FDINFO,
    progress.PROCESSES,
)


def random_faults(chance, gpus, sick):
    """Those of the driver strike the sick GPUs. Those of the library or a process strike any."""
    together = chance.uniform(10, 100)
    for _ in range(chance.randint(1, 6)):
        effect = chance.choice([HANG, HANG, chance.uniform(0.1, 2), chance.uniform(1, 8), None])
        begins = chance.choice([together, chance.uniform(10, 300)])
        ends = min(FAULTS_END, begins + chance.expovariate(1 / 100))
        if sick and chance.random() < 0.6:
            steps = chance.choice([FIRMWARE, (*FIRMWARE, progress.LIBRARY_START), (progress.ECC,)])
            where = ("", *chance.choice([sick, chance.sample(sick, 1)]))
            effect = effect or FailureKind.KILLED
        else:
            steps = (chance.choice(OF_NO_GPU),)
            where = chance.choice([None, ("", chance.choice(gpus))])
            effect = effect or chance.choice(
                [FailureKind.KILLED, FailureKind.CRASH, FailureKind.ERROR]
            )
        yield Fault(steps, where, effect, begins, ends, unkillable=chance.random() < 0.3)


def troubled(seed):
    chance, world = random.Random(seed), World()
    sick = chance.sample(world.bound, chance.randint(0, 7))
    world.faults = list(random_faults(chance, world.bound, sick))
    for time in sorted(chance.uniform(10, FAULTS_END) for _ in range(chance.randint(0, 3))):
        world.run(time).kill(chance.choice)
    return world.run(FAULTS_END + 33), set(world.bound) - set(sick)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_prompt_gpu_is_never_withheld_and_all_returns_once_the_faults_end(seed):
    world, prompt = troubled(seed)
    ages = world.oldest_served()
    assert max(ages[gpu] for gpu in prompt) <= FRESH_SECONDS
    assert not world.ever_hung() & prompt
    assert world.most_workers <= 24

    while not world.is_all_well():
        # At worst a GPU sits out the longest wait, and then the longest probation.
        assert world.run(world.now + 30).now < FAULTS_END + 2 * HALF_AN_HOUR
    errors, lines = world.last.errors, len(world.logs)
    assert world.run(world.now + 60).is_all_well()
    assert (world.last.errors, len(world.logs)) == (errors, lines)


@pytest.mark.parametrize("seed", range(12))
def test_retries_of_a_deadly_read_thin_out_to_one_in_half_an_hour(seed):
    chance, world = random.Random(seed), World(gpus=3)
    places = [FIRMWARE, (progress.ECC,), (progress.DISCOVERY,), *((step,) for step in OF_NO_GPU)]
    gpus = ("", chance.choice(world.bound))
    world.faults = [
        Fault(places[seed % len(places)], gpus, FailureKind.KILLED, chance.uniform(0, 60))
    ]
    times = [time for time, *_ in world.run(3 * 3600).struck]
    gaps = [later - time for time, later in itertools.pairwise(times)]
    assert all(HALF_AN_HOUR <= gap <= HALF_AN_HOUR + 11 for gap in gaps[-3:])
    assert len(times) <= 17
    assert world.last.errors["worker_killed"] == len(times)
