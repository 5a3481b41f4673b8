"""What the alerts remember of a node or cluster that has stopped answering.

A rule that reads its own last result keeps it for as long as the outage lasts. That costs nothing
while all is well, unlike a look back over days.
"""

from dashboards.source.promql import GPU, JOB, NODE

CLUSTER = "job, cluster"
DOWN_WITHOUT_GPUS = "instance:amdgpu_down_without_gpus:info"
LAST_FINDINGS = "gpu:amdgpu_finding_before_outage:info"
SAMPLE_AGE = "job:amdgpu_newest_sample_age:seconds"
PUSHED_GPUS = "job:amdgpu_pushed_gpus:sum"

# Findings that can take the host down before their alert has fired.
HOST_KILLERS = (
    "ecc_uncorrectable",
    "bad_page_limit",
    "recurring",
    "lost",
    "reset_failed",
    "temperature_critical",
)

DOWN = f"(up == 0 unless on ({NODE}) {DOWN_WITHOUT_GPUS})"
WATCHED = f"(up == 1 unless on ({NODE}) amdgpu_exporter_gpus == 0)"

# These have their names in quotes, so that they are not confined to our job.
_ANY_TARGET = '{__name__="up"} == 1'
_GPUS_BY_OTHERS = f"""group by (cluster) (
    kube_node_status_capacity{{resource="amd_com_gpu"}} > 0
    or {{__name__="amdgpu_exporter_gpus", job!="{JOB}"}} > 0)"""
_KNOWN_CLUSTERS = f"last_over_time({SAMPLE_AGE}[1d])"

# Prometheus marks the series of a removed target as stale at once, so they never grow old. Those of
# a cluster that stops sending do, for five minutes. A sample may be two minutes old.
_LAST_PUSHED = f"last_over_time({PUSHED_GPUS}[1d])"  # 0 if the exporters stopped cleanly
_SILENT = f"""{_LAST_PUSHED} > 0
    or {_KNOWN_CLUSTERS} > 150 unless on (cluster) ({_ANY_TARGET} or {_LAST_PUSHED})"""
# Another job may label its cluster otherwise, or watch one that never had our exporter.
_NOT_SCRAPED = f"""{_GPUS_BY_OTHERS} and on (cluster) {_KNOWN_CLUSTERS}
    or {_GPUS_BY_OTHERS} unless on () {WATCHED}"""
UNWATCHED_CLUSTERS = f"""group by (cluster) ({DOWN} or ({_SILENT}) or ({_NOT_SCRAPED}))
    unless on (cluster) {WATCHED}"""


def rules() -> dict[str, str]:
    reasons = "|".join((*HOST_KILLERS, "hardware_error"))
    last_seen = f"""last_over_time(amdgpu_health_finding{{reason=~"{reasons}"}}[3m])
        and on ({NODE}) (max_over_time(up[3m]) unless up == 1)
        unless on ({GPU}, reason) last_over_time(amdgpu_health_acknowledged[3m])"""
    # The host may die after the kernel has logged an error, and before the driver has counted it.
    # `seen_as` keeps the two apart until they are merged.
    fatal = f"""label_replace(max without (action, state, seen_as) (
        label_replace(label_replace({last_seen}, "seen_as", "$1", "reason", "(.*)"),
          "reason", "ecc_uncorrectable", "reason", "hardware_error")),
        "state", "unhealthy", "", "")"""
    return {
        # A node may have had none only at the last, as before its driver had loaded.
        DOWN_WITHOUT_GPUS: f"""up == 0 and on ({NODE}) (
            max_over_time(amdgpu_exporter_gpus[10m]) == 0
            unless max_over_time(amdgpu_exporter_gpus[1h]) > 0 or {DOWN_WITHOUT_GPUS})""",
        LAST_FINDINGS: f"{fatal} or {LAST_FINDINGS} and on ({NODE}) up == 0",
        SAMPLE_AGE: f"""time() - max by ({CLUSTER}) (timestamp(up{{cluster!=""}})
            and on ({NODE}) amdgpu_exporter_gpus > 0)""",
        # Those that vanished stay for longer, so that one clean stop among them hides none.
        PUSHED_GPUS: f"""sum by ({CLUSTER}) (
            amdgpu_exporter_pushed_gpus or last_over_time(amdgpu_exporter_pushed_gpus[10m]) > 0)""",
    }
