"""The views of faults that users may query. They are documented, so they only gain columns."""

# What a row of `boards` has in common with the other records of that board.
BOARD_ID = """CASE WHEN boards.chip = '' OR boards.is_shared
    THEN CAST(boards.node AS text) || '/' || boards.address || '/' || boards.chip
    ELSE boards.chip END"""
# An outage that lasts is counted for as long as its node has reported.
HOURS_LOST = """(counted_faults.lost_seconds + counted_faults.gpus_out
    * greatest(0, nodes.booked_until - counted_faults.lost_until)) / 3600"""
_NODE = "nodes.id AS node_id, nodes.name AS node, nodes.cluster"

FAULT_VIEWS = f"""
    CREATE VIEW faults AS SELECT counted_faults.time, {_NODE}, reason, counted_faults.gpu, nic,
            {BOARD_ID} AS board_id, coalesce(boards.serial, '') AS serial,
            coalesce(setups.model, '') AS model, coalesce(firmware, '') AS firmware,
            coalesce(driver, '') AS driver, jobs_hit, {HOURS_LOST} AS gpu_hours_lost
        FROM counted_faults JOIN nodes ON nodes.id = counted_faults.node
        LEFT JOIN boards ON boards.node = counted_faults.node AND boards.key = counted_faults.board
        LEFT JOIN setups ON setups.key = setup;
    CREATE VIEW board_stays AS SELECT {BOARD_ID} AS board_id, boards.serial, {_NODE},
            stays.address AS gpu, setups.model, firmware, driver, start_time, end_time
        FROM stays JOIN nodes ON nodes.id = stays.node JOIN setups ON setups.key = setup
        JOIN boards ON boards.node = stays.node AND boards.key = stays.board;
    CREATE VIEW board_list AS SELECT board_id, serial, unique_id, model, node_id, node, cluster,
            gpu, is_present, last_seen
        FROM (SELECT {BOARD_ID} AS board_id, serial, unique_id, model, {_NODE}, address AS gpu,
                boards.run = nodes.run AND NOT replaced AS is_present, last_seen,
                row_number() OVER (PARTITION BY {BOARD_ID}
                    ORDER BY coalesce(last_seen, first_seen) DESC, boards.run DESC) AS place
            FROM boards JOIN nodes ON nodes.id = boards.node) AS records
        WHERE place = 1;
    CREATE VIEW reliability AS SELECT model, firmware, CAST(sum(faults) AS bigint) AS faults,
            sum(seconds) / 86400 AS gpu_days,
            sum(faults) * 86400000.0 / nullif(sum(seconds), 0) AS faults_per_1000_gpu_days
        FROM (SELECT setup, 0 AS faults, sum(end_time - start_time) AS seconds
                FROM stays GROUP BY setup
            UNION ALL SELECT setup, count(*), 0 FROM counted_faults GROUP BY setup) AS parts
        JOIN setups ON setups.key = setup GROUP BY model, firmware;
    CREATE VIEW open_findings AS SELECT entries.key AS finding_id, start_time AS time, {_NODE},
            entries.name AS reason, state, gpu, serial,
            NOT coalesce(is_undo OR given.count < entries.count, true) AS is_acknowledged,
            given.until AS acknowledged_until
        FROM entries JOIN nodes ON nodes.id = entries.node
        LEFT JOIN acknowledgements AS given ON given.entry = entries.key AND given.time = (
            SELECT max(time) FROM acknowledgements WHERE entry = entries.key)
        WHERE end_time IS NULL;
"""
