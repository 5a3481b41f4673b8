"""The views that users may query. docs/fleet.md describes them, so they only gain columns."""

import enum

SILENT_INTERVALS = 3
STALLED_SECONDS = 900


class NodeState(enum.StrEnum):
    REPORTING = "reporting"
    SENDING = "sending"  # its past, or what piled up while the service was away
    STALLED = "stalled"  # it is in contact, and its records do not advance
    SILENT = "silent"  # with no goodbye
    LEFT = "left"  # with all sent, or it is known only through the clones of its store
    RETIRED = "retired"


def node_state(now: str) -> str:
    """The `NodeState` of a row of `nodes`. `now` is SQL for the present."""
    return f"""CASE
        WHEN last_contact IS NULL OR goodbye_time IS NOT NULL THEN '{NodeState.LEFT}'
        WHEN retired_time IS NOT NULL THEN '{NodeState.RETIRED}'
        WHEN last_contact + {SILENT_INTERVALS} * greatest(send_interval, 20) < {now}
            THEN '{NodeState.SILENT}'
        WHEN has_backlog THEN '{NodeState.SENDING}'
        WHEN booked_until + {STALLED_SECONDS} < last_contact THEN '{NodeState.STALLED}'
        ELSE '{NodeState.REPORTING}' END"""


IDLE = "greatest(0, watched - greatest(0, busy))"  # of a row of `usage_hours`
TEAM_COLUMNS = ("is_unattributed", "cluster", "model", "namespace", "account", "project", "labels")


def _figures(idle: str) -> str:
    return f"""held / 3600 AS held_gpu_hours, busy / 3600 AS busy_gpu_hours,
        {idle} / 3600 AS idle_gpu_hours, unavailable / 3600 AS unavailable_gpu_hours,
        free / 3600 AS free_gpu_hours, joules / 3600000 AS energy_kwh,
        peak_bytes AS peak_memory_bytes"""


_TEAM = """names.is_unattributed, names.cluster, names.model, names.namespace, names.account,
    names.project, CAST(coalesce(nullif(names.labels, ''), '{}') AS {json}) AS labels"""
_GROUP = f'{_TEAM}, names."user" AS user_name, names.workload_kind, names.workload'
_NODE = "nodes.id AS node_id, nodes.name AS node"
_JOINS = """JOIN usage_groups AS names ON names.id = usage_group
    JOIN runs ON runs.id = used.run JOIN nodes ON nodes.id = runs.node"""
_HOUR = "hour, CAST(hour AS bigint) * 3600 AS time"

USAGE_VIEWS = f"""
    CREATE VIEW use_by_tenant AS SELECT {_HOUR}, {_NODE}, gpu, {_GROUP},
            coalesce(container_id, '') AS container_id, coalesce(container, '') AS container,
            coalesce(pod, '') AS pod, coalesce(job, '') AS job, {_figures(IDLE)}
        FROM usage_hours AS used {_JOINS} LEFT JOIN tenants ON tenants.id = tenant;
    CREATE VIEW use_by_day AS SELECT day, CAST(day AS bigint) * 86400 AS time, {_NODE}, {_GROUP},
            {_figures("idle")}
        FROM usage_days AS used {_JOINS};
    CREATE VIEW use_by_team AS SELECT {_HOUR}, {_TEAM}, {_figures("idle")}
        FROM team_hours AS names;
    CREATE VIEW node_states AS SELECT id AS node_id, name AS node, cluster,
            {node_state("{now}")} AS state,
            coalesce((SELECT gpus FROM gpu_counts WHERE gpu_counts.node = nodes.id
                ORDER BY since DESC LIMIT 1), 0) AS gpus,
            version, simulated, first_time, last_contact,
            coalesce(backlog_since, booked_until) AS complete_until
        FROM nodes;
    CREATE VIEW lost_records AS SELECT {_NODE}, nodes.cluster, start_time, end_time, message,
            accepted_time IS NOT NULL AS is_retired
        FROM losses LEFT JOIN nodes ON nodes.id = losses.node WHERE start_time IS NOT NULL;
"""
