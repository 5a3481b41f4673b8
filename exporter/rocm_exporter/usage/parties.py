"""A GPU's processes, taken together by their owner. It is worked out anew only when they change."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from rocm_exporter.tenants.cgroups import Tenant
from rocm_exporter.usage.shares import Division, Work

N = TypeVar("N", int, float)


class Party(NamedTuple):
    """One owner's processes on one GPU or partition."""

    owner: Tenant
    works: Sequence[Work]
    share: float
    is_user: bool  # these two are true if they are for at least one process
    is_gain_known: bool
    started_at: float  # of the oldest
    vram_bytes: int | None
    gtt_bytes: int | None
    evicted_milliseconds: dict[int, int]  # by PID


def parties_of(division: Division) -> list[Party]:
    by_owner: dict[Tenant, list[Work]] = defaultdict(list)
    for work in division.works:
        by_owner[work.owner].append(work)
    return [_party(owner, works, division) for owner, works in by_owner.items()]


def known_sum(values: Sequence[N | None]) -> N | None:
    """None only if none is known."""
    if len(values) == 1:
        return values[0]
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _party(owner: Tenant, works: Sequence[Work], division: Division) -> Party:
    uses = [work.use for work in works]
    return Party(
        owner,
        works,
        share=sum([division.shares.get(use.pid, 0.0) for use in uses]),
        is_user=any(work.is_user for work in works),
        is_gain_known=any(work.engine_gain is not None for work in works),
        started_at=min([use.started_at for use in uses]),
        vram_bytes=known_sum([use.vram_bytes for use in uses]),
        gtt_bytes=known_sum([use.gtt_bytes for use in uses]),
        evicted_milliseconds={
            use.pid: use.evicted_milliseconds
            for use in uses
            if use.evicted_milliseconds is not None
        },
    )
