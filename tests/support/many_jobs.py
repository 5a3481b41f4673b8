"""Fills a store with a great many Slurm jobs, in bulk SQL."""

import datetime

import msgspec

from rocm_exporter.history.records import BootRecord
from rocm_exporter.store.database import FILE_NAME, open_for_writing, transaction

END = int(datetime.datetime(2026, 12, 1, tzinfo=datetime.UTC).timestamp())
# Each job holds 1, 2 or 4 of 8 GPUs for 1 to 15 minutes, or one in fifty for up to 6 hours.
# A tenant's id is scattered, as the hash that the exporter gives it is.
SCRIPT = """
CREATE TEMP TABLE counting AS
    WITH RECURSIVE c(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM c WHERE n < 7) SELECT n FROM c;
CREATE TEMP TABLE jobs AS
    WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < {jobs})
    SELECT n, n * 2654435761 % 4294967291 * 2147483647 AS id, n * 7919 % 200 AS owner,
        {began} + (n - 1) * 86400 / {jobs_a_day} AS start,
        60 + n * 104729 % (CASE WHEN n % 50 THEN 840 ELSE 21540 END) AS seconds,
        CASE n % 5 WHEN 3 THEN 2 WHEN 4 THEN 4 ELSE 1 END AS gpus
    FROM c;
INSERT INTO tenants (id, first_hour, last_hour, known, container_id, container, pod, namespace,
        job, user, account, queue, array_job, array_task, project, cluster, job_start)
    SELECT id, start / 3600, (start + seconds - 1) / 3600, 7, 'job_' || n, '', '', '', n,
        'user' || owner, 'account' || (owner % 20), 'gpu', '', '', '', 'lab', start
    FROM jobs ORDER BY id;
INSERT INTO hours
    WITH RECURSIVE c(hour) AS (
        SELECT {began} / 3600 UNION ALL SELECT hour + 1 FROM c WHERE hour + 1 < {end} / 3600)
    SELECT hour FROM c;
INSERT INTO usage (hour, tenant, gpu, model, cluster, peak_bytes, first, last, held, watched, busy,
        joules, estimated_busy, estimated_joules, recorded, throttle_watched_seconds, power_seconds,
        thermal_seconds, memory_thermal_seconds, vr_thermal_seconds, prochot_seconds,
        lowered_cap_seconds, lowered_cap_joules, clock_seconds, clock_cycles, slowest_xcc_cycles,
        eviction_watched_seconds, evicted_seconds, default_cap_watts, memory_size_bytes)
    SELECT hour, id, printf('0000:%02x:00.0', 5 + 30 * gpu), 'AMD Instinct MI300X', 'lab',
        id % 137438953472, first, last, held, held, held * 0.61, held * 427.3 + 0.1, 0, 0,
        3600 * (id = 0), worked, worked * 0.53, zero, zero, zero, zero, zero, zero, worked * 0.61,
        worked * 1159000000.1, worked * 1098000000.1, worked, zero, zero + 750, zero + 206141652992
    FROM (
        SELECT *, last - first AS held, CASE WHEN id THEN 0 END AS zero,
            CASE WHEN id THEN last - first - 0.1 END AS worked
        FROM (
            SELECT start / 3600 + later.n AS hour, id, (jobs.n + gpu.n) % 8 AS gpu,
                max(0, start % 3600 - later.n * 3600) AS first,
                min(3600, start % 3600 + seconds - later.n * 3600) AS last
            FROM jobs CROSS JOIN counting AS later CROSS JOIN counting AS gpu
            WHERE later.n * 3600 < start % 3600 + seconds AND gpu.n < gpus)
        UNION ALL SELECT hour, 0, n, 0, 3600, 0, NULL, NULL FROM hours, counting)
    WHERE hour < {end} / 3600 ORDER BY 1, 2, 3;
"""


def fill(folder, days, jobs_a_day):
    """The days before END. Job N is of `user{N * 7919 % 200}`."""
    database = open_for_writing(folder / FILE_NAME)
    for pragma in ("journal_mode = OFF", "synchronous = OFF", "temp_store = FILE"):
        database.execute(f"PRAGMA {pragma}")
    sizes = {"jobs": days * jobs_a_day, "jobs_a_day": jobs_a_day}
    database.executescript(SCRIPT.format(began=END - days * 86400, end=END, **sizes))
    boot = BootRecord(id="boot", hostname="n1", saved_at=0, saved_time=END, saved_steady=0)
    with transaction(database):
        body = msgspec.json.encode(boot).decode()
        database.execute("INSERT INTO node VALUES ('boot', ?)", (body,))
    database.execute("PRAGMA journal_mode = WAL")
    database.close()
