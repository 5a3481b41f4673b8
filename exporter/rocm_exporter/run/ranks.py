"""Tells whether a launcher has started many copies of `run`, and which one this is."""

from collections.abc import Mapping
from typing import NamedTuple

# A rank's number and their count, with the launcher that is usually the inner one first.
_VARIABLES = (
    ("RANK", "WORLD_SIZE"),  # torchrun
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),  # MPICH and its kin
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),  # a batch script has SLURM_NTASKS too, and runs once
)


class Rank(NamedTuple):
    number: int
    total: int


def rank_in(environment: Mapping[str, str]) -> Rank | None:
    for names in _VARIABLES:
        values = [environment.get(name, "") for name in names]
        if all(value.isdecimal() and len(value) < 10 for value in values) and int(values[1]) > 1:
            return Rank(*map(int, values))
    return None
