"""Alerts about the fleet service. Each is raised once, however many nodes or replicas there are."""

from dashboards.source.alert import Alert
from dashboards.source.promql import FLEET_JOB

_IN_CLUSTER = "{{ with $labels.cluster }} in {{ . }}{{ end }}"

FLEET_ALERTS = (
    Alert("AMDGPUFleetServiceDown", "warning", "10m",
          "The fleet service or its database does not answer" + _IN_CLUSTER,
          "Nobody can read the fleet's bills. Nodes keep their records until it is back.",
          "max by (cluster) (amdgpu_fleet_database_up or 0 * up) == 0", job=FLEET_JOB),
    # A service in another cluster, or one whose pod cannot be placed, is no target here.
    Alert("AMDGPUFleetRecordsWaiting", "warning", "30m",
          "Nodes that cannot send to the fleet service" + _IN_CLUSTER + ": {{ $value }}",
          "If one is removed now, its use goes unbilled. The exporter's log says why.",
          'count by (cluster) (amdgpu_exporter_feature_up{feature="fleet"} == 0)'),
    Alert("AMDGPUFleetNodesSilent", "warning", "30m",
          "Nodes that have stopped reporting without a goodbye: {{ $value }}",
          "Bills are incomplete until each returns or is retired. The service's page names them.",
          "max by (cluster) (amdgpu_fleet_silent_nodes) > 0", job=FLEET_JOB),
)  # fmt: skip
