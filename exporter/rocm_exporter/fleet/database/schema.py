"""The service's tables.

Times are Unix time, an `hour` is that over 3600, and a `day` is an hour over 24, so in UTC. Text in
a column is already `escaped`, and '' where it is not known. A `body` is the JSON of a struct in
`history/`, as the node had it, so its names are raw.
"""

import re

from rocm_exporter.fleet.database.fault_views import FAULT_VIEWS
from rocm_exporter.fleet.database.views import USAGE_VIEWS

# Each takes a database from one format to the next. A new format adds a script, and edits none.
# A script only adds, so that a service of the release before can go on while the others upgrade.
MIGRATIONS = (
    """
    -- One machine under one name, through reboots, restores and new images.
    CREATE TABLE nodes (
        id {serial},
        name text NOT NULL, cluster text NOT NULL, -- these are as it last said
        simulated boolean NOT NULL,
        cloned_from integer, -- the node whose store it began with
        first_time double precision NOT NULL, -- the start of its first run
        booked_until double precision NOT NULL, -- the latest time of which its usage has come
        run integer, -- the one that last sent. The rest is NULL if only its clones have told of it
        version text,
        send_interval double precision,
        has_backlog boolean,
        backlog_since double precision, -- the earliest time that its backlog may be of
        last_contact double precision, -- these three are by the service's clock
        goodbye_time double precision, -- NULL unless it has stopped, with all sent
        retired_time double precision -- NULL again if it returns
    );
    -- See store/runs.py.
    CREATE TABLE runs (
        id {serial},
        key text NOT NULL UNIQUE,
        parent text NOT NULL DEFAULT '', -- the key of its store's run before it
        node integer NOT NULL,
        store text NOT NULL,
        kind text NOT NULL,
        name text NOT NULL, cluster text NOT NULL, -- the node's, at that time
        boot text NOT NULL, machine text NOT NULL,
        boards text NOT NULL, -- a JSON list of serials
        start_time double precision NOT NULL,
        resumed_from double precision NOT NULL, -- until when its store had booked before it
        counts_from double precision, -- what it books for earlier times, other runs have booked
        booked_until double precision NOT NULL,
        revision bigint NOT NULL,
        sequence bigint NOT NULL -- of its last batch
    );
    CREATE INDEX runs_by_node ON runs (node);
    CREATE INDEX runs_by_name ON runs (name);
    CREATE INDEX runs_by_boot ON runs (boot);

    CREATE TABLE tenants (
        id {bigserial},
        node integer NOT NULL, store text NOT NULL, key bigint NOT NULL, -- its id in that store
        first_hour integer NOT NULL, last_hour integer NOT NULL,
        container_id text NOT NULL, container text NOT NULL, pod text NOT NULL,
        namespace text NOT NULL, job text NOT NULL, "user" text NOT NULL, account text NOT NULL,
        queue text NOT NULL, array_job text NOT NULL, array_task text NOT NULL,
        project text NOT NULL, cluster text NOT NULL, job_start double precision,
        workload_kind text NOT NULL, workload text NOT NULL,
        labels text NOT NULL, -- a JSON object
        UNIQUE (node, key, store)
    );
    CREATE INDEX tenants_by_job ON tenants (job) WHERE job != '';
    CREATE INDEX tenants_by_array ON tenants (array_job) WHERE array_job != '';
    CREATE INDEX tenants_by_workload ON tenants (namespace, workload) WHERE workload != '';
    -- The names that many tenants have in common, so that a bill needs no table of every tenant.
    CREATE TABLE usage_groups (
        id bigint PRIMARY KEY, -- a digest of the rest
        is_unattributed boolean NOT NULL,
        cluster text NOT NULL, model text NOT NULL, -- these two are the row's, not the tenant's
        namespace text NOT NULL, "user" text NOT NULL, account text NOT NULL, queue text NOT NULL,
        project text NOT NULL, workload_kind text NOT NULL, workload text NOT NULL,
        labels text NOT NULL
    );
    -- Each run's part of a node's row; see `HourRow`. Tenant 0 is nobody, and has no row.
    CREATE TABLE usage_hours (
        hour integer NOT NULL, run integer NOT NULL, tenant bigint NOT NULL,
        usage_group bigint NOT NULL,
        peak_bytes bigint NOT NULL,
        first double precision NOT NULL, last double precision NOT NULL,
        {sums},
        throttle_watched_seconds double precision, power_seconds double precision,
        thermal_seconds double precision, memory_thermal_seconds double precision,
        vr_thermal_seconds double precision, prochot_seconds double precision,
        lowered_cap_seconds double precision, lowered_cap_joules double precision,
        clock_seconds double precision, clock_cycles double precision,
        slowest_xcc_cycles double precision, eviction_watched_seconds double precision,
        evicted_seconds double precision, network_seconds double precision,
        after_link_loss_seconds double precision, stalled_seconds double precision,
        default_cap_watts double precision, memory_size_bytes double precision,
        gpu text NOT NULL,
        PRIMARY KEY (hour, run, tenant, gpu)
    ) {often_updated};
    -- The sums of `usage_hours`, written in the same transaction.
    CREATE TABLE usage_days (
        day integer NOT NULL, run integer NOT NULL, usage_group bigint NOT NULL,
        peak_bytes bigint NOT NULL,
        first_time double precision NOT NULL, last_time double precision NOT NULL,
        {sums},
        idle double precision NOT NULL, -- watched less busy, but for no hourly row below 0
        PRIMARY KEY (day, run, usage_group)
    ) {often_updated};
    -- The sums of `usage_hours` over all nodes; see bills/team_hours.py.
    CREATE TABLE team_hours (hour integer NOT NULL, {of_team});
    CREATE INDEX team_hours_by_hour ON team_hours (hour);
    CREATE TABLE team_days (day integer NOT NULL, {of_team});
    CREATE INDEX team_days_by_day ON team_days (day);
    CREATE TABLE summed_hours (hour integer PRIMARY KEY, booked double precision NOT NULL);
    CREATE TABLE changed_hours (hour integer NOT NULL); -- since they were summed
    CREATE INDEX changed_hours_by_hour ON changed_hours (hour);
    -- Which run's copy of an hour counts, of those that stores of format 2 and 3 have in common.
    CREATE TABLE past_hours (digest bigint PRIMARY KEY, run integer NOT NULL);
    CREATE TABLE gpu_counts (
        node integer NOT NULL, since double precision NOT NULL, gpus integer NOT NULL,
        PRIMARY KEY (node, since)
    );
    CREATE TABLE losses (
        key bigint PRIMARY KEY,
        node integer NOT NULL, store text NOT NULL,
        id text NOT NULL, time double precision NOT NULL, seen_time double precision,
        accepted_time double precision, -- of `retire`
        start_time double precision, end_time double precision, -- around all use that it touches
        message text NOT NULL,
        body text NOT NULL -- a Loss
    );
    CREATE INDEX losses_by_node ON losses (node);

    -- One store's record of a board. A board has one for each node and store that it has been in.
    CREATE TABLE boards (
        node integer NOT NULL, key bigint NOT NULL,
        run integer NOT NULL, -- that last sent it
        serial text NOT NULL, unique_id text NOT NULL, address text NOT NULL, model text NOT NULL,
        chip text NOT NULL, -- the name that follows it to other nodes; see faults/boards.py
        is_shared boolean NOT NULL DEFAULT false, -- another board has had that name at one time
        replaced boolean NOT NULL, is_cordoned boolean NOT NULL,
        first_seen double precision NOT NULL,
        last_seen double precision, -- it lags by up to an hour while the node runs
        body text NOT NULL, -- a BoardRecord
        PRIMARY KEY (node, key)
    );
    CREATE INDEX boards_by_key ON boards (key);
    CREATE INDEX boards_by_serial ON boards (serial);
    CREATE INDEX boards_by_unique_id ON boards (unique_id);
    CREATE INDEX boards_by_chip ON boards (chip);
    -- What a node last knew of its ports: a JSON object of `KnownPort`.
    CREATE TABLE known_ports (node integer PRIMARY KEY, store text NOT NULL, body text NOT NULL);
    CREATE TABLE setups (
        key bigint PRIMARY KEY, -- a digest of the rest
        model text NOT NULL, firmware text NOT NULL, driver text NOT NULL
    );
    -- See `Stay`.
    CREATE TABLE stays (
        board bigint NOT NULL, node integer NOT NULL,
        start_time double precision NOT NULL, end_time double precision NOT NULL,
        address text NOT NULL, setup bigint NOT NULL,
        PRIMARY KEY (board, node, start_time)
    ) {often_updated};
    -- One for each chain of strikes and findings; see faults/counting.py.
    CREATE TABLE counted_faults (
        id {bigserial},
        node integer NOT NULL, time double precision NOT NULL, reason text NOT NULL,
        board bigint, setup bigint, -- NULL for a NIC's
        gpu text NOT NULL, nic text NOT NULL,
        jobs_hit integer NOT NULL,
        lost_seconds double precision NOT NULL, -- to that, add `gpus_out` from `lost_until` on
        lost_until double precision NOT NULL, gpus_out integer NOT NULL
    );
    CREATE INDEX counted_faults_by_node ON counted_faults (node, board);
    CREATE INDEX counted_faults_by_time ON counted_faults (time);
    CREATE TABLE strikes (
        board bigint NOT NULL, name text NOT NULL, time double precision NOT NULL,
        node integer NOT NULL,
        body text NOT NULL, -- a CountedFault
        PRIMARY KEY (board, name, time)
    );
    CREATE TABLE entries (
        key bigint PRIMARY KEY,
        node integer NOT NULL,
        run integer NOT NULL, -- that last changed it
        board bigint, -- a key in `boards`, or NULL for the node's own
        serial text NOT NULL, gpu text NOT NULL,
        kind text NOT NULL, name text NOT NULL, state text NOT NULL,
        start_time double precision NOT NULL, end_time double precision,
        count bigint NOT NULL,
        nic text NOT NULL, jobs text NOT NULL, -- a JSON list of those that were on the GPU
        body text NOT NULL -- a HistoryEntry
    );
    CREATE INDEX entries_by_board ON entries (board);
    CREATE INDEX entries_by_node ON entries (node, start_time);
    CREATE INDEX entries_by_start ON entries (kind, start_time);
    CREATE INDEX open_entries ON entries (node) WHERE end_time IS NULL;
    CREATE TABLE acknowledgements (
        entry bigint NOT NULL, time double precision NOT NULL,
        until double precision, is_undo boolean NOT NULL, in_service boolean NOT NULL,
        count bigint NOT NULL,
        body text NOT NULL, -- an Acknowledgement
        PRIMARY KEY (entry, time)
    );
    CREATE TABLE cordons (
        key bigint PRIMARY KEY,
        node integer NOT NULL, -- where it was given
        serial text NOT NULL, unique_id text NOT NULL, gpu text NOT NULL,
        time double precision NOT NULL, until double precision, is_undo boolean NOT NULL,
        body text NOT NULL -- a CordonRecord
    );
    CREATE INDEX cordons_by_node ON cordons (node);
    CREATE INDEX cordons_by_serial ON cordons (serial);
    CREATE INDEX cordons_by_unique_id ON cordons (unique_id);
    """
    + USAGE_VIEWS
    + FAULT_VIEWS,
)

_SUMS = """held double precision NOT NULL, watched double precision NOT NULL,
    busy double precision NOT NULL, joules double precision NOT NULL,
    estimated_busy double precision NOT NULL, estimated_joules double precision NOT NULL,
    recorded double precision NOT NULL, unavailable double precision NOT NULL,
    free double precision NOT NULL"""
_OF_TEAM = f"""peak_bytes bigint NOT NULL, {_SUMS}, idle double precision NOT NULL,
    is_unattributed boolean NOT NULL, cluster text NOT NULL, model text NOT NULL,
    namespace text NOT NULL, account text NOT NULL, project text NOT NULL, labels text NOT NULL"""
# What a script writes in braces, as SQLite and as PostgreSQL spell it.
_SPELLINGS = {
    "serial": ("INTEGER PRIMARY KEY", "integer GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY"),
    "bigserial": ("INTEGER PRIMARY KEY", "bigint GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY"),
    "often_updated": ("WITHOUT ROWID", "WITH (fillfactor = 90)"),  # a new version fits its page
    "sums": (_SUMS, _SUMS),
    "of_team": (_OF_TEAM, _OF_TEAM),
    "json": ("text", "jsonb"),
    "now": ("CAST(strftime('%s', 'now') AS integer)", "extract(epoch FROM now())"),
}


def statements_of(script: str, *, is_postgres: bool) -> list[str]:
    script = re.sub(r"--.*", "", script)
    script = re.sub(r"\{(\w+)\}", lambda found: _SPELLINGS[found[1]][is_postgres], script)
    return [statement for statement in script.split(";") if statement.strip()]
