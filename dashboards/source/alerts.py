"""Alert rules. The exporter judges the GPUs; these decide who hears of it, and how often."""

from typing import Any, NamedTuple

from dashboards.source.alert import (
    GPU_WORDS,
    HOLDER_WORDS,
    NODE_WORDS,
    OWN_GPU,
    OWN_UNIT,
    Alert,
    asked,
    gpu_details,
    holder_words,
    own_findings,
)
from dashboards.source.fleet_alerts import FLEET_ALERTS
from dashboards.source.hints import HINTS
from dashboards.source.outages import (
    CLUSTER,
    DOWN,
    HOST_KILLERS,
    LAST_FINDINGS,
    UNWATCHED_CLUSTERS,
    WATCHED,
)
from dashboards.source.promql import GPU, JOB, NODE, query_of
from dashboards.source.use import BY_UNIT, HOLDERS
from rocm_exporter.health.rules import ACTIONS, GPUS_MISSING, NIC_RULES, RULES, Rule, advice
from rocm_exporter.model import UNHEALTHY

DOCS = "docs"  # the base of the runbook links, until someone says where the docs are published
KEEP_FIRING = "5m"  # so that a missed scrape or a restarted exporter does not page again
# For a finding that only `health.unhealthy` makes unhealthy.
SEVERITY_BY_STATE = '{{ if eq $labels.state "unhealthy" }}critical{{ else }}warning{{ end }}'
GRAVER_ACTION = "Another of its findings calls for more: `{}`. See the actions in the runbook."


class Fault(NamedTuple):
    """The alert of a health rule. It stays quiet while a finding that explains it is present."""

    name: str
    hold: str
    words: str
    on_gpu: tuple[str, ...] = ()  # explaining findings of the same GPU
    on_node: tuple[str, ...] = ()  # of any GPU of the node
    on_port: tuple[str, ...] = ()  # of the same port of a NIC


# Each of these can take a whole hive with it, and already has its node drained.
_FATAL = ("lost", "ecc_uncorrectable", "bad_page_limit")
_DOWN = (*_FATAL, "reset_failed", "unresponsive", "firmware_frozen")
_ECC = ("ecc_uncorrectable", "bad_page_limit")

FAULTS: dict[str, Fault | None] = {
    "recurring": Fault("Recurring", "1m", "keeps failing", on_gpu=("bad_page_limit",)),
    "lost": Fault("Lost", "1m", "gone from the PCI bus", on_gpu=(*_ECC, "recurring")),
    "unbound": Fault("Unbound", "5m", "no driver", on_gpu=("bad_page_limit",)),
    "unresponsive": Fault("Unresponsive", "3m", "reads hang", on_node=(*_FATAL, "reset_failed")),
    "reset_failed": Fault("ResetFailed", "2m", "reset failed",
                          on_gpu=("recurring",), on_node=_FATAL),
    "ecc_uncorrectable": Fault("EccUncorrectable", "1m", "uncorrectable ECC errors",
                               on_gpu=("bad_page_limit", "recurring")),
    "bad_page_limit": Fault("BadPageLimit", "1m", "limit of bad pages reached"),
    "temperature_critical": Fault("TemperatureCritical", "30s", "about to power off from heat"),
    "firmware_frozen": Fault("FirmwareFrozen", "3m", "firmware frozen",
                             on_node=(*_FATAL, "reset_failed", "unresponsive")),
    "clock_stuck": Fault("ClockStuck", "2m", "clock stuck far too low", on_gpu=_DOWN),
    "firmware_unresponsive": Fault("FirmwareUnresponsive", "5m", "firmware does not answer",
                                   on_node=_DOWN),
    "ecc_deferred": Fault("EccDeferred", "2m", "deferred ECC errors", on_gpu=_ECC),
    "hardware_error": Fault("HardwareError", "3m", "hardware error logged", on_node=_DOWN),
    "ecc_correctable_rate": Fault("EccCorrectableRate", "15m", "many correctable ECC errors",
                                  on_gpu=_ECC),
    "pages_pending": Fault("PagesPending", "15m", "bad pages still in use",
                           on_gpu=(*_ECC, "ecc_deferred")),
    "pages_retired": Fault("PagesRetired", "15m", "many bad pages", on_gpu=("bad_page_limit",)),
    "temperature_high": Fault("TemperatureHigh", "5m", "too hot", on_gpu=("temperature_critical",)),
    "thermal_throttling": Fault("ThermalThrottling", "10m", "slowed by heat",
                                on_gpu=("temperature_critical", "temperature_high")),
    "pcie_width": Fault("PcieWidth", "10m", "PCIe lanes lost", on_gpu=("lost",)),
    "pcie_error": Fault("PcieError", "3m", "uncorrected PCIe error", on_node=_DOWN),
    "pcie_replays": Fault("PcieReplays", "15m", "many PCIe replays", on_gpu=("lost", "pcie_width")),
    "xgmi_link_down": Fault("XgmiLinkDown", "5m", "XGMI link down", on_node=(*_DOWN, "unbound")),
    # A reset that never ends becomes reset_failed after five minutes.
    "reset": Fault("Reset", "6m", "reset by the driver",
                   on_gpu=("hardware_error", "pcie_error", "recurring"), on_node=_DOWN),
    "hive_reset": None,  # the GPU that is to blame has the alert
    "ring_timeout": Fault("RingTimeout", "3m", "a job timed out",
                          on_node=(*_DOWN, "reset", "hardware_error")),
    "queue_hang": Fault("QueueHang", "3m", "a queue hung",
                        on_gpu=("ring_timeout",), on_node=(*_DOWN, "reset", "hardware_error")),
    "no_data": Fault("NoData", "10m", "cannot be read", on_node=_DOWN),
}  # fmt: skip

_UNSTEADY = ("nic_down", "nic_flapping")
NIC_FAULTS = {
    "nic_down": Fault("NicDown", "2m", "link down"),
    "nic_flapping": Fault("NicFlapping", "2m", "link keeps dropping", on_port=("nic_down",)),
    "nic_slow": Fault("NicSlow", "10m", "slower than its like", on_port=_UNSTEADY),
    "nic_errors": Fault("NicErrors", "15m", "many link errors", on_port=_UNSTEADY),
}  # fmt: skip

_HAS_GPUS = f"on ({NODE}) amdgpu_exporter_gpus > 0"
_IS_TARGET = f"on ({NODE}) up"  # and not a push under OpenTelemetry's names, which lacks findings
_SICK_NODE = f'on ({NODE}) amdgpu_health_finding{{state="{UNHEALTHY}", reason!="cordoned"}}'
_KNOWN_HUNG = 'amdgpu_health_acknowledged{reason=~"unresponsive|reset_failed|lost"}'
_BLIND = """amdgpu_exporter_feature_up{
    feature=~"processes|docker|kubelet_logs|kubelet_socket|container_limit"} == 0"""
# The part of the time that a GPU or partition is busy. One that cannot be read has none.
_BUSY = """(rate(amdgpu_partition_busy_seconds_total[3m]) or rate(amdgpu_busy_seconds_total[3m])
    or 0 * (amdgpu_asleep == 1))"""
_LARGEST_USER = asked(f"topk(1, amdgpu_container_memory_used_bytes{{{OWN_UNIT}}})")
LAST_READ = "amdgpu_exporter_last_success_timestamp_seconds"

OTHERS = (
    Alert("AMDGPUDisappeared", "warning", "15m",
          NODE_WORDS + ": {{ $value }} fewer GPUs than earlier",
          "The node has come back with fewer GPUs than it had in the last six hours.",
          f"""max_over_time(amdgpu_exporter_gpus[6h]) - amdgpu_exporter_gpus > 0 and {_IS_TARGET}
              unless on ({NODE}) amdgpu_node_health_finding{{reason="{GPUS_MISSING.reason}"}}
              unless on ({NODE}) amdgpu_health_acknowledged{{reason="lost"}}"""),
    Alert("AMDGPUMemoryNearlyFull", "info", "15m",
          GPU_WORDS + ": VRAM is {{ $value | humanizePercentage }} full"
          + f"{{{{ with {_LARGEST_USER} }}}}, and its largest user is "
          + holder_words("(first .).Labels") + "{{ end }}",
          "The next allocation may fail.",
          f"""amdgpu_partition_memory_used_bytes / amdgpu_partition_memory_size_bytes > 0.95
              or on ({GPU}) amdgpu_memory_used_bytes / amdgpu_memory_size_bytes > 0.95""",
          details=gpu_details()),
    # No details: a healthy fleet has thousands of these pending, and each would run the lookups.
    Alert("AMDGPUHeldButIdle", "info", "1h",
          f"{GPU_WORDS}: held by {HOLDER_WORDS} and idle",
          "The GPU has been busy for less than 1% of the time for an hour.",
          f"{HOLDERS} and {BY_UNIT} {_BUSY} < 0.01"),
    # Some firmware pins activity at 100% on an idle card, so this goes by power.
    Alert("AMDGPULoadUnattributed", "warning", "15m",
          GPU_WORDS + ": at work, for nobody that the exporter can see",
          "Over half of the GPU's power cap goes to no container, so bills will be too low.",
          f"""rate(amdgpu_unattributed_energy_joules_total[5m]) > amdgpu_power_cap_watts / 2
              unless on ({NODE}) {_BLIND}""", details=gpu_details()),
    Alert("AMDGPUAttributionBroken", "warning", "15m",
          NODE_WORDS + ": GPU use cannot be attributed ({{ $labels.feature }} is down)",
          "Container series are missing or have no names. The exporter's log says why.",
          f"""({_BLIND} unless on ({NODE}) amdgpu_health_finding{{reason=~"lost|unbound"}}
                  unless on ({NODE}) amdgpu_health_acknowledged{{reason=~"lost|unbound"}}
                or amdgpu_exporter_feature_up{{feature="pod_metadata"}} == 0) and {_HAS_GPUS}"""),
    Alert("AMDGPUSchedulerNotTold", "warning", "15m",
          NODE_WORDS + ": a sick GPU would stay in service ({{ $labels.feature }} is down)",
          "Kubernetes is not told of the GPUs' health. The exporter's log says why.",
          f"""amdgpu_exporter_feature_up{{
                feature=~"node_condition|device_taints|device_plugin"}} == 0 and {_HAS_GPUS}"""),
    Alert("AMDGPUTenantLabelsLost", "warning", "15m",
          NODE_WORDS + ": its pods' GPU use is booked to the wrong namespace",
          "Prometheus has replaced the tenants' labels with the exporter's, so bills are wrong.",
          f'group by ({NODE}) (amdgpu_container_info{{exported_namespace!=""}})'),
    Alert("AMDGPUKernelLogUnread", "warning", "15m",
          NODE_WORDS + ": the kernel log cannot be read",
          "Resets, ring timeouts and queue hangs of the node's GPUs go unseen.",
          f'amdgpu_exporter_feature_up{{feature="kernel_log"}} == 0 and {_HAS_GPUS}'),
    Alert("AMDGPUNicUnread", "warning", "15m",
          NODE_WORDS + ": a NIC cannot be read",
          "Its firmware may be stuck, and its faults go unseen. The exporter's log names it.",
          'amdgpu_exporter_feature_up{feature="nics"} == 0'),
    Alert("AMDGPUHistoryNotKept", "warning", "15m",
          NODE_WORDS + ": the store does not work",
          "A restart would forget the faults of the node's GPUs. The exporter's log says why.",
          f'amdgpu_exporter_feature_up{{feature="store"}} == 0 and {_HAS_GPUS}'),
    Alert("AMDGPURecordsLost", "warning", "5m",
          NODE_WORDS + ": the store was damaged, or has lost records",
          "Bills or faults may be missing. `rocm-exporter history` says which.",
          'amdgpu_exporter_feature_up{feature="store_records"} == 0'),
    Alert("AMDGPUExporterWorkerFailing", "warning", "15m",
          NODE_WORDS + ": the process that reads the GPUs keeps failing",
          "It hung, crashed or was killed more than three times in 15 minutes.",
          f"""sum without (kind) (
                increase(amdgpu_exporter_errors_total{{kind=~"worker_.*"}}[15m])) > 3
              and on ({NODE}) changes({LAST_READ}[5m]) > 0 unless {_SICK_NODE}
              unless on ({NODE}) {_KNOWN_HUNG}"""),
    Alert("AMDGPUExporterOwnErrors", "warning", "15m",
          NODE_WORDS + ": a part of the exporter keeps failing ({{ $labels.kind }})",
          "A health rule, a figure or an output is missing. The exporter's log has the error.",
          'increase(amdgpu_exporter_errors_total{kind!~"|worker_.*"}[15m]) > 3'),
    # The node's clock may be wrong, so the time must also have stopped changing.
    Alert("AMDGPUExporterStale", "critical", "5m",
          NODE_WORDS + ": none of its GPUs is being read",
          "The exporter answers, but its samples fail. It withholds the old readings.",
          f"""(time() - {LAST_READ} > 3 * amdgpu_exporter_sample_interval_seconds
               and changes({LAST_READ}[2m]) == 0
               or amdgpu_exporter_sample_interval_seconds unless {LAST_READ})
              and {_IS_TARGET} unless {_SICK_NODE}
              unless on ({NODE}) (count by ({NODE}) (group by ({GPU}) ({_KNOWN_HUNG}))
                >= on ({NODE}) amdgpu_exporter_gpus)"""),
    Alert("AMDGPUExporterDown", "warning", "5m",
          NODE_WORDS + ": the exporter does not answer, so its GPUs are not watched",
          "Prometheus cannot scrape it. Its page of targets says why.",
          f"{DOWN} and on ({CLUSTER}) {WATCHED}"),
    Alert("AMDGPUExporterGone", "info", "15m",
          NODE_WORDS + ": had GPUs, and is no longer scraped",
          "The node was removed, or its exporter no longer runs there.",
          f"""max by ({NODE}) (max_over_time(amdgpu_exporter_gpus[1h])) > 0
              and on ({NODE}) max_over_time(up[1h])
              unless on ({NODE}) up and on ({CLUSTER}) {WATCHED}"""),
    Alert("AMDGPUExporterAbsent", "critical", "10m",
          "No GPU of any node is watched{{ with $labels.cluster }} in {{ . }}{{ end }}",
          f"There are GPUs, and Prometheus has no working target with any in the job {JOB}.",
          UNWATCHED_CLUSTERS),
)  # fmt: skip


def _findings(*reasons: str, or_before_outage: bool = False) -> str:
    matcher = f'{{reason=~"{"|".join(reasons)}"}}'
    now = f"amdgpu_health_finding{matcher}"
    return f"({now} or {LAST_FINDINGS}{matcher})" if or_before_outage else now


def _advice(rule: Rule) -> str:
    """A finding carries its GPU's most severe action, which may not be its rule's."""
    own = advice(rule.action, '{{ or $labels.gpu "ADDRESS" }}')
    graver = GRAVER_ACTION.format("{{ (first .).Labels.action }}")
    matchers = f"{OWN_GPU},reason='{rule.reason}',action!='{rule.action}'"
    found = asked(f"amdgpu_health_finding{{{matchers}}}")
    return f"{{{{ with {found} }}}}{graver}{{{{ else }}}}{own}{{{{ end }}}}"


def _of_fault(rule: Rule, fault: Fault) -> Alert:
    # The action changes with the GPU's other findings, and that must not make it a new alert.
    may_kill = rule.reason in HOST_KILLERS
    found = f"max without (action) ({_findings(rule.reason, or_before_outage=may_kill)})"
    for scope, reasons in ((GPU, fault.on_gpu), (NODE, fault.on_node)):
        if reasons:
            found += f" unless on ({scope}) {_findings(*reasons, or_before_outage=may_kill)}"
    # The same fault on several GPUs of a node is one alert, which has no gpu label and lists them.
    query = asked(own_findings(rule.reason))
    gpus = (
        "{{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}GPUs"
        f'{{{{ range {query} | sortByLabel "gpu" }}}}'
        " {{ .Labels.gpu }}{{ end }}{{ end }}"
    )
    return Alert(
        f"AMDGPU{fault.name}",
        "critical" if rule.state == UNHEALTHY else SEVERITY_BY_STATE,
        fault.hold,
        f"{NODE_WORDS}, {gpus}: {fault.words}",
        f"{rule.meaning} {_advice(rule)}",
        f"count without (gpu) ({found}) > 1 or ignoring (gpu) ({found})",
        rule.action,
        gpu_details(rule.reason),
    )


def _of_nic_fault(rule: Rule, fault: Fault) -> Alert:
    found = f'max without (action) (amdgpu_nic_health_finding{{reason="{rule.reason}"}})'
    if fault.on_port:
        explaining = f'amdgpu_nic_health_finding{{reason=~"{"|".join(fault.on_port)}"}}'
        found += f" unless on ({NODE}, nic, port) {explaining}"
    return Alert(
        f"AMDGPU{fault.name}",
        SEVERITY_BY_STATE,
        fault.hold,
        NODE_WORDS + ", NIC {{ $labels.nic }} port {{ $labels.port }}: " + fault.words,
        f"{rule.meaning} {ACTIONS[rule.action]}",
        found,
        rule.action,
    )


_MISSING = Alert(
    "AMDGPUMissing",
    "critical",
    "5m",
    f"{NODE_WORDS}: has fewer GPUs than expected",
    f"{GPUS_MISSING.meaning} {ACTIONS[GPUS_MISSING.action]}",
    f"""amdgpu_node_health_finding{{reason="{GPUS_MISSING.reason}"}}
        unless on ({NODE}) {_findings("lost")}
        unless on ({NODE}) (
          amdgpu_health_acknowledged{{reason="lost"}} and on ({GPU}) amdgpu_up)""",
)


def groups(docs: str = DOCS) -> list[dict[str, Any]]:
    def rule(alert: Alert, entry: str) -> dict[str, Any]:
        action = {"action": alert.action} if alert.action else {}
        return {
            "alert": alert.name,
            "expr": query_of(alert.expression, f'job="{alert.job}"'),
            "for": alert.hold,
            "keep_firing_for": KEEP_FIRING,
            "labels": {"severity": alert.severity, **action},
            "annotations": {
                "summary": alert.summary,
                "description": alert.description + alert.details,
                "runbook_url": f"{docs.rstrip('/')}/{entry}",
            },
        }

    health = {r.reason: _of_fault(r, fault) for r in RULES if (fault := FAULTS[r.reason])}
    health[GPUS_MISSING.reason] = _MISSING
    health |= {rule.reason: _of_nic_fault(rule, NIC_FAULTS[rule.reason]) for rule in NIC_RULES}
    return [
        {
            "name": "amdgpu-health",
            "rules": [rule(alert, f"runbook.md#{reason}") for reason, alert in health.items()],
        },
        {
            "name": "amdgpu-use-and-exporter",
            "rules": [rule(alert, f"alerts.md#{alert.name.lower()}") for alert in OTHERS],
        },
        {
            "name": "amdgpu-fleet-service",
            "rules": [rule(alert, f"alerts.md#{alert.name.lower()}") for alert in FLEET_ALERTS],
        },
        {
            "name": "amdgpu-hints",
            "rules": [rule(alert, f"alerts.md#{alert.name.lower()}") for alert in HINTS],
        },
    ]
