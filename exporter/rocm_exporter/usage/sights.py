"""Who was on a GPU at its last two readings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from rocm_exporter.model import Frozen
from rocm_exporter.usage.parties import Party, parties_of
from rocm_exporter.usage.shares import Division, Work, divide

_Tenancy = tuple[str, int | None]  # a tenant and a partition


class Company(Frozen, frozen=True, array_like=True):
    """Who was on a GPU at one reading."""

    read_at: float | None = None
    users: frozenset[_Tenancy] = frozenset()
    present: frozenset[_Tenancy] = frozenset()  # with those that only keep memory
    same_users_since: float | None = None


class Sight(Frozen, frozen=True):
    """The last sight of a GPU's processes."""

    company: Company = Company()
    before: Company = Company()
    works: Sequence[Work] = ()
    divisions: Mapping[int | None, Division] = {}  # these two are by partition
    parties: Mapping[int | None, Sequence[Party]] = {}


def next_sight(last: Sight, works: Sequence[Work], read_at: float) -> Sight:
    before = last.company
    if works is last.works:
        return replace(last, company=replace(before, read_at=read_at), before=before)
    by_partition: dict[int | None, list[Work]] = defaultdict(list)
    for work in works:
        by_partition[work.use.partition].append(work)
    divisions = {partition: divide(own) for partition, own in by_partition.items()}
    parties = {partition: parties_of(each) for partition, each in divisions.items()}
    tenancies = [((p.owner.id, partition), p) for partition, own in parties.items() for p in own]
    users = frozenset(tenancy for tenancy, party in tenancies if party.is_user)
    present = frozenset(tenancy for tenancy, _ in tenancies)
    is_same = before.read_at is not None and users == before.users
    company = Company(read_at, users, present, before.same_users_since if is_same else read_at)
    return Sight(company, before, works, divisions, parties)
