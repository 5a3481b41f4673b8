"""The dashboard on the fleet service's SQL views, for Grafana's PostgreSQL data source.

Grafana expands macros after variables, even within quotes, and a link can give a variable any
value. So a variable holds a name's hex digits, and enters a query only percent-encoded.
"""

from dataclasses import replace

from dashboards.source.grafana import Json, Panel, framed, graph, stat

_SOURCE = {"type": "grafana-postgresql-datasource", "uid": "${database}"}
_COLUMN_KEYS = ("account", "namespace", "project", "cluster", "model")
CHARTED_KEYS, LISTED_ROWS = 10, 100


def _hex(text: str) -> str:
    return f"encode(convert_to({text}, 'UTF8'), 'hex')"


_IN_CLUSTER = f"'${{site:percentencode}}' IN ('all', {_hex('cluster')})"
_USE = f"""FROM use_by_team WHERE {_IN_CLUSTER}
    AND hour BETWEEN ($__unixEpochFrom() + 3599) / 3600 AND ($__unixEpochTo() - 1) / 3600"""
_FAULTS = f"FROM faults WHERE {_IN_CLUSTER} AND $__unixEpochFilter(time)"
# A loss with no node is the database's own, so it touches every cluster.
_MISSING = f"""FROM (
        SELECT node_id, node, cluster, state AS what, state = 'retired' AS is_retired,
            complete_until AS start_time, NULL AS end_time
        FROM node_states WHERE state NOT IN ('reporting', 'left')
        UNION ALL SELECT coalesce(node_id, 0), coalesce(node, '(database)'), cluster,
            CASE WHEN is_retired THEN 'retired: ' ELSE '' END || message, is_retired,
            start_time, end_time
        FROM lost_records) AS missing
    WHERE (cluster IS NULL OR {_IN_CLUSTER}) AND start_time < $__unixEpochTo()
        AND coalesce(end_time > $__unixEpochFrom(),
            NOT is_retired OR start_time > $__unixEpochFrom())"""
_LABEL = f"""SELECT value FROM jsonb_each_text(CAST(labels AS jsonb))
    WHERE {_hex("key")} = '${{by:percentencode}}'"""
_KEY = f"""CASE WHEN is_unattributed AND '${{by:percentencode}}' NOT IN ('cluster', 'model')
    THEN '(unattributed)' ELSE coalesce(nullif(CASE '${{by:percentencode}}'
        {" ".join(f"WHEN '{key}' THEN {key}" for key in _COLUMN_KEYS)}
        ELSE ({_LABEL}) END, ''), '(none)') END"""
_HARM = 'count(*) AS "Faults", sum(jobs_hit) AS "Jobs hit", sum(gpu_hours_lost) AS "GPU-hours lost"'
_WORST = f'ORDER BY "Faults" DESC, "GPU-hours lost" DESC LIMIT {LISTED_ROWS}'
_OF_USE = "In the hours that start in the time range. Bill with `usage`, which says what it lacks."


def _number(title: str, description: str, sql: str, alarm: str = "") -> Panel:
    return replace(stat(title, description, "locale", sql, alarm), targets=[{"format": "table"}])


def _table(title: str, description: str, sql: str) -> Panel:
    defaults = {"custom": {"filterable": True}}
    return Panel("table", title, description, [sql], 9, [{"format": "table"}], defaults)


def _by_day(title: str, description: str, sql: str) -> Panel:
    panel = graph(title, description, "locale", {"": sql}, stacked=True)
    custom = panel.defaults["custom"] | {"drawStyle": "bars", "barAlignment": 1, "fillOpacity": 80}
    defaults = panel.defaults | {"custom": custom}
    return replace(panel, targets=[{"format": "time_series"}], defaults=defaults)


_LINES = (
    (
        _number("GPU-hours held", _OF_USE, f"SELECT sum(held_gpu_hours) {_USE}"),
        _number("GPU-hours idle", _OF_USE, f"SELECT sum(idle_gpu_hours) {_USE}"),
        _number("Faults", "Of GPUs and NICs, in the time range.", f"SELECT count(*) {_FAULTS}"),
        _number("Nodes with records missing", "While there are any, the figures are incomplete.",
                f"SELECT count(DISTINCT node_id) {_MISSING} AND NOT is_retired", alarm="orange"),
    ),
    (
        _by_day("GPU-hours held by day", f"Days are UTC's. The largest {CHARTED_KEYS} are named.",
                f"""WITH days AS (
                      SELECT time / 86400 * 86400 AS time, {_KEY} AS key,
                        sum(held_gpu_hours) AS held
                      {_USE} AND held_gpu_hours != 0 GROUP BY 1, 2),
                    largest AS (
                      SELECT key FROM days GROUP BY 1 ORDER BY sum(held) DESC LIMIT {CHARTED_KEYS})
                    SELECT time, coalesce(largest.key, '(others)') AS metric, sum(held) AS value
                    FROM days LEFT JOIN largest USING (key) GROUP BY 1, 2 ORDER BY 1, 2"""),
        _table("Use", _OF_USE,
               f"""SELECT {_KEY} AS "Name", sum(held_gpu_hours) AS "GPU-hours held",
                     sum(busy_gpu_hours) AS "Busy", sum(idle_gpu_hours) AS "Idle",
                     sum(energy_kwh) AS "kWh" {_USE} GROUP BY 1 ORDER BY 2 DESC"""),
    ),
    (
        _table("Worst boards", "By their faults in the time range, in any node.",
               f"""SELECT max(serial) AS "Serial", string_agg(DISTINCT node, ', ') AS "Failed in",
                     {_HARM} {_FAULTS} AND board_id IS NOT NULL GROUP BY board_id {_WORST}"""),
        _table("Worst nodes", "By the faults of their GPUs and NICs in the time range.",
               f"""SELECT cluster AS "Cluster", node AS "Node", {_HARM} {_FAULTS}
                   GROUP BY node_id, cluster, node {_WORST}"""),
    ),
    (
        _table("Faults by model and firmware", "Of all clusters, since records began.",
               """SELECT model AS "Model", firmware AS "Firmware", faults AS "Faults",
                    gpu_days AS "GPU-days", faults_per_1000_gpu_days AS "Per 1,000 GPU-days"
                  FROM reliability ORDER BY 5 DESC NULLS LAST"""),
        _table("Missing records", "Of the time range. Bring a silent node back, or retire it.",
               f"""SELECT cluster AS "Cluster", node AS "Node", what AS "Why",
                     to_timestamp(start_time) AS "Since", to_timestamp(end_time) AS "Until"
                   {_MISSING} ORDER BY is_retired, 4"""),
    ),
)  # fmt: skip

_CLUSTERS = f"""SELECT 'All' AS __text, 'all' AS __value UNION ALL
    (SELECT DISTINCT cluster, {_hex("cluster")} FROM node_states WHERE cluster != '' ORDER BY 1)"""
_KEYS = f"""SELECT key AS __text, key AS __value
    FROM unnest(ARRAY{list(_COLUMN_KEYS)}) AS key UNION ALL
    (SELECT DISTINCT 'label:' || key, {_hex("key")}
     FROM (SELECT DISTINCT CAST(labels AS jsonb) AS labels {_USE}) AS sets,
        jsonb_object_keys(labels) AS key ORDER BY 1)"""


def _one_line(sql: str) -> str:
    return " ".join(sql.split())


def _variable(name: str, title: str, sql: str) -> Json:
    names = {"type": "query", "name": name, "label": title}
    return names | {"datasource": _SOURCE, "query": _one_line(sql), "refresh": 2}


def _query(_: Panel, sql: str) -> Json:
    return {"rawSql": _one_line(sql), "rawQuery": True, "editorMode": "code"}


RECORDS = framed(
    "records",
    "Bills and faults",
    "What the fleet service has kept, of nodes that are gone too.",
    [
        {"type": "datasource", "name": "database", "label": "Database", "query": _SOURCE["type"]},
        _variable("site", "Cluster", _CLUSTERS),
        _variable("by", "Use by", _KEYS),
    ],
    _LINES,
    _SOURCE,
    _query,
) | {"refresh": "", "time": {"from": "now-30d/d", "to": "now"}, "timezone": "utc"}
