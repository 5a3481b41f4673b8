"""What the pipeline takes from the store, and what it gives to it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rocm_exporter.history.records import Acknowledgements, Changes, Memory
from rocm_exporter.model import Frozen
from rocm_exporter.pipeline.counters import CarriedCounters
from rocm_exporter.tenants.jobs import Job
from rocm_exporter.usage.accounts import CarriedTotals
from rocm_exporter.usage.holds import CarriedHolds
from rocm_exporter.usage.hours import Hours
from rocm_exporter.usage.recorder import Watch
from rocm_exporter.usage.sights import Company
from rocm_exporter.usage.tails import SoleUser


class Carry(Frozen, frozen=True, kw_only=True):
    """What the next run needs to count on. Users' files hold it, so a new field has a default.

    It is saved with each sample, since a counter that went on from an older value would fall.
    """

    boot: str = ""
    saved_at: float = 0.0
    saved_time: float = 0.0
    booked_jobs: Mapping[str, float] = {}  # seconds, by key. All the rest ends with the boot
    counters: Mapping[str, CarriedCounters] = {}  # these four are by GPU
    unattributed_joules: Mapping[str, float] = {}
    companies: Mapping[str, Company] = {}
    watches: Mapping[str, Watch] = {}
    sole_users: Sequence[SoleUser] = ()
    accounts: Mapping[str, Sequence[CarriedTotals]] = {}  # by container
    holds: CarriedHolds = CarriedHolds()


class Stored(NamedTuple):
    memory: Memory  # these two are as they were first read
    carry: Carry
    acknowledgements: Acknowledgements
    jobs: Sequence[Job] = ()


class Books(NamedTuple):
    """Saved together or not at all, so that nothing is booked twice."""

    carry: Carry
    hours: Hours
    finished_jobs: frozenset[str]  # whose records may go once this is saved


class ToStore(NamedTuple):
    changes: Changes | None
    books: Books | None
