"""Takes a run's rows of use, and keeps the daily sums right."""

from collections.abc import Iterable, Iterator, Sequence

from rocm_exporter.fleet.database.transaction import Transaction, insert_into, overwriting
from rocm_exporter.fleet.database.views import IDLE
from rocm_exporter.fleet.ingest.records import RecordReader, column_text
from rocm_exporter.fleet.ingest.runs import KnownRun
from rocm_exporter.fleet.ingest.tenants import KnownTenant, UsageGroup, add_groups, save_tenants
from rocm_exporter.fleet.protocol import RunChanges, SentUse, key_of
from rocm_exporter.store.runs import RunKind
from rocm_exporter.store.usage_rows import FIGURE_COLUMNS, SUM_COLUMNS, StoredUse
from rocm_exporter.store.usage_writes import KEEP_HOURS
from rocm_exporter.usage.conditions import CONDITIONS
from rocm_exporter.usage.hours import HOUR

DAY_HOURS = 24

_KEY, _CHANGING = ("hour", "run", "tenant", "gpu"), ("usage_group", *FIGURE_COLUMNS)
_SAVE_ROW = f"""{insert_into("usage_hours", (*_KEY, *_CHANGING))}
    ON CONFLICT ({", ".join(_KEY)}) {overwriting(_CHANGING)}"""
_ONE_ROW = " AND ".join(f"{name} = :{name}" for name in _KEY)
_DROP_ROW = f"DELETE FROM usage_hours WHERE {_ONE_ROW}"
_DAYS_OF_RUN = "SELECT DISTINCT day FROM usage_days WHERE day IN (:days) AND run = :run"
_ROWS_OF_RUN = f"""SELECT hour, tenant, gpu, {", ".join(_CHANGING)} FROM usage_hours
    WHERE hour IN (:hours) AND run = :run"""
_ROWS_OF_TENANT = """SELECT hour, run, gpu, usage_groups.cluster, model
    FROM usage_hours JOIN usage_groups ON usage_groups.id = usage_group
    WHERE hour IN (:hours) AND run IN (:runs) AND tenant = :tenant"""
_DAYS_OF_NODE = """SELECT DISTINCT run, day FROM usage_days
    WHERE day BETWEEN :first AND :last AND run IN (SELECT id FROM runs WHERE node = :node)"""
DAY_SUMS = {
    "peak_bytes": "max(peak_bytes)",
    "first_time": f"min(CAST(hour AS bigint) * {HOUR} + first)",
    "last_time": f"max(CAST(hour AS bigint) * {HOUR} + last)",
    **{name: f"sum({name})" for name in SUM_COLUMNS},
    "idle": f"sum({IDLE})",
}
_GROUPS_OF_HOURS = """SELECT DISTINCT usage_group FROM usage_hours
    WHERE hour IN (:hours) AND run = :run"""
_OF_GROUPS = "(:are_all OR usage_group IN (:groups))"
# Summing again cannot drift, as adding differences would, and a run's day has few rows.
_SUM_DAY = f"""INSERT INTO usage_days (day, run, usage_group, {", ".join(DAY_SUMS)})
    SELECT CAST(:day AS integer), run, usage_group, {", ".join(DAY_SUMS.values())}
    FROM usage_hours WHERE hour IN (:hours) AND run = :run AND {_OF_GROUPS}
    GROUP BY run, usage_group
    ON CONFLICT (day, run, usage_group) {overwriting(list(DAY_SUMS))} RETURNING usage_group"""
_DROP_EMPTIED_GROUPS = f"""DELETE FROM usage_days
    WHERE day = :day AND run = :run AND {_OF_GROUPS} AND NOT (usage_group IN (:left))"""

# Of the machine that a past was made on, only its clones may have told.
_BOARDS = """SELECT address, first_seen, model FROM boards
    WHERE node IN (SELECT id FROM nodes WHERE :node IN (id, cloned_from))
    ORDER BY node = :node DESC, first_seen"""

_RunHour = tuple[int, int]


async def take_usage(
    transaction: Transaction, run: KnownRun, changes: RunChanges, reader: RecordReader
) -> None:
    rows = [_stored(sent) for sent, _ in reader.each(changes.usage, SentUse)]
    if changes.digests:
        own_hours = await _claim_hours(transaction, run, changes.digests)
        rows = [row for row in rows if row.hour in own_hours]
    if not rows:
        return
    latest = max(row.hour * HOUR + row.row.last for row in rows)
    run.booked_until = max(run.booked_until, min(latest, run.sent.until))
    tenants = await save_tenants(transaction, run, changes, rows, reader)
    if run.sent.record.kind is RunKind.PAST and not all(row.model for row in rows):
        rows = await _with_models(transaction, run.node, rows)
    regrouped: set[_RunHour] = set()
    for tenant in tenants.values():
        if tenant.is_regrouped:
            regrouped |= await _regroup(transaction, run.node, tenant)
    await _sum_again(transaction, regrouped)
    groups = await _save_rows(transaction, run, list(_counted(rows, run.counts_from)), tenants)
    await _sum_again(transaction, {(run.id, row.hour) for row in rows}, groups)


async def count_only_from(transaction: Transaction, run: int, time: float) -> None:
    """Cuts off what the run's rows have before that time."""
    last_day = int(time // HOUR // DAY_HOURS)
    days = list(range(last_day - KEEP_HOURS // DAY_HOURS, last_day + 1))
    found = await transaction.fetch(_DAYS_OF_RUN, days=days, run=run)
    hours = [day * DAY_HOURS + hour for (day,) in found for hour in range(DAY_HOURS)]
    saved, dropped, changed = [], [], set()
    for hour, tenant, gpu, group, *figures in await transaction.fetch(
        _ROWS_OF_RUN, hours=hours, run=run
    ):
        key = dict(zip(_KEY, (hour, run, tenant, gpu), strict=True))
        before, after = StoredUse.of((hour, tenant, gpu, "", "", *figures)).divided_at(time)
        if before:
            changed.add((run, hour))
        if not after:
            dropped.append(key)
        elif before:
            saved.append(key | dict(zip(_CHANGING, (group, *after.figures), strict=True)))
    await transaction.execute_many(_SAVE_ROW, saved)
    await transaction.execute_many(_DROP_ROW, dropped)
    await _sum_again(transaction, changed)


async def _sum_again(
    transaction: Transaction, changed: set[_RunHour], groups: set[int] | None = None
) -> None:
    """Of those groups, or else of all."""
    await transaction.execute_many(
        "INSERT INTO changed_hours VALUES (:hour)", [{"hour": hour} for _, hour in changed]
    )
    of_groups = {"are_all": groups is None, "groups": list(groups or ())}
    for number, day in sorted({(number, hour // DAY_HOURS) for number, hour in changed}):
        hours = list(range(day * DAY_HOURS, (day + 1) * DAY_HOURS))
        values = {"day": day, "run": number, **of_groups}
        left = [group for (group,) in await transaction.fetch(_SUM_DAY, hours=hours, **values)]
        if groups != set(left):
            await transaction.execute(_DROP_EMPTIED_GROUPS, left=left, **values)


def _stored(sent: SentUse) -> StoredUse:
    """An older node has fewer figures, and a newer one more."""
    sums = [*sent.sums, *[None] * len(SUM_COLUMNS)][: len(SUM_COLUMNS)]
    conditions = [*sent.conditions, *[None] * len(CONDITIONS)][: len(CONDITIONS)]
    texts = map(column_text, (sent.gpu, sent.model, sent.cluster))
    span = sent.first, sent.last
    return StoredUse.of(
        (sent.hour, sent.tenant, *texts, sent.peak_bytes, *span, *sums, *conditions)
    )


async def _with_models(
    transaction: Transaction, node: int, rows: Sequence[StoredUse]
) -> list[StoredUse]:
    """Release 0.2 stored none, so it is that of the board which was then at the address."""
    boards = await transaction.fetch(_BOARDS, node=node)

    def model_of(row: StoredUse) -> str:
        there = [(seen, model) for address, seen, model in boards if address == row.gpu]
        earlier = [board for board in there if board[0] // HOUR <= row.hour]
        return str(max(earlier or there[:1], default=(0, ""))[1])

    return [row if row.model else row._replace(model=model_of(row)) for row in rows]


def _counted(rows: Iterable[StoredUse], since: float | None) -> Iterator[StoredUse]:
    for row in rows:
        if counted := row if since is None else row.divided_at(since)[1]:
            yield counted


async def _save_rows(
    transaction: Transaction,
    run: KnownRun,
    rows: Sequence[StoredUse],
    tenants: dict[int, KnownTenant],
) -> set[int]:
    """A row whose use has all been taken back goes. Of a key that comes twice, the last counts.

    Returns the groups that those hours have, or had.
    """
    hours = list({row.hour for row in rows})
    had = {group for (group,) in await transaction.fetch(_GROUPS_OF_HOURS, hours=hours, run=run.id)}
    groups = {
        (tenant, *rest): UsageGroup.of(tenants[tenant].names if tenant else None, *rest)
        for tenant, *rest in {(row.tenant, row.cluster, row.model) for row in rows}
    }
    ids = {key: group.id for key, group in groups.items()}
    await add_groups(transaction, {groups[key] for key in ids if ids[key] not in had})
    saved, emptied = [], []
    for row in {row[:3]: row for row in rows}.values():
        tenant = tenants[row.tenant].id if row.tenant else 0
        values = dict(zip(_KEY, (row.hour, run.id, tenant, row.gpu), strict=True))
        if row.is_empty:
            emptied.append(values)
        else:
            group = ids[row.tenant, row.cluster, row.model]
            saved.append(values | dict(zip(_CHANGING, (group, *row.figures), strict=True)))
    await transaction.execute_many(_SAVE_ROW, saved)
    await transaction.execute_many(_DROP_ROW, emptied)
    return had.union(ids.values())


async def _regroup(transaction: Transaction, node: int, tenant: KnownTenant) -> set[_RunHour]:
    """Names that come late apply to the use before them, as they do on the node."""
    first, last = tenant.first_hour // DAY_HOURS, tenant.last_hour // DAY_HOURS
    found = await transaction.fetch(_DAYS_OF_NODE, node=node, first=first, last=last)
    days = {day for _, day in found}
    hours = [day * DAY_HOURS + hour for day in days for hour in range(DAY_HOURS)]
    runs = list({run for run, _ in found})
    rows = await transaction.fetch(_ROWS_OF_TENANT, hours=hours, runs=runs, tenant=tenant.id)
    groups = [UsageGroup.of(tenant.names, row["cluster"], row["model"]) for row in rows]
    ids = await add_groups(transaction, set(groups))
    await transaction.execute_many(
        f"UPDATE usage_hours SET usage_group = :group WHERE {_ONE_ROW}",
        [
            {"hour": hour, "run": run, "tenant": tenant.id, "gpu": gpu, "group": ids[group]}
            for (hour, run, gpu, _, _), group in zip(rows, groups, strict=True)
        ],
    )
    return {(row["run"], row["hour"]) for row in rows}


async def _claim_hours(
    transaction: Transaction, run: KnownRun, digests: dict[int, int]
) -> set[int]:
    """Of a past. An hour counts for the first to send that content, or that hour of that store."""
    claims = {hour: {digest, key_of(run.node, run.store, hour)} for hour, digest in digests.items()}
    keys = sorted(set[int]().union(*claims.values()))
    await transaction.execute_many(
        "INSERT INTO past_hours VALUES (:digest, :run) ON CONFLICT DO NOTHING",
        [{"digest": key, "run": run.id} for key in keys],
    )
    own = await transaction.fetch(
        "SELECT digest FROM past_hours WHERE digest IN (:keys) AND run = :run",
        keys=keys,
        run=run.id,
    )
    won = {digest for (digest,) in own}
    return {hour for hour, wanted in claims.items() if wanted <= won}
