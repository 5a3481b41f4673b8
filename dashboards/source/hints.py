"""What makes a training job slow though no GPU is at fault. These page nobody."""

from dashboards.source.alert import GPU_WORDS, HOLDER_WORDS, NODE_WORDS, Alert, gpu_details
from dashboards.source.promql import GPU, NODE, OF_NODE, other_labels

_MODEL = "model, device_id"  # without libamd_smi, a Radeon has no name
_ALIKE = f"job, cluster, {_MODEL}"
_TEAM = f"{_ALIKE}, container_id"  # a Slurm job has one id on all of its nodes
_WORKLOAD = "workload_kind, workload"
_PODS = f"{_ALIKE}, namespace, {_WORKLOAD}"

_MODELS = "gpu:amdgpu_model:info"
_BUSY = "holder:amdgpu_busy_seconds:rate10m"  # only of those that keep a whole GPU busy
_CLOCK = "holder:amdgpu_busy_clock_hertz:avg10m"
_PODS_CLOCK = "holder:amdgpu_workload_clock_hertz:avg10m"
CLOCK_SHARE = "holder:amdgpu_busy_clock:ratio_to_job"
CAP_SHARE = "gpu:amdgpu_power_cap:ratio_to_model"
POWER_SHARE = "holder:amdgpu_busy_power:ratio_to_cap"
_SENDING = "nic:amdgpu_transmit_bytes:rate10m"  # only of those that send over 1 MB/s
_KINDS = "instance:amdgpu_gpus_by_kind:count"  # by model, driver and VBIOS
VERSIONS = "instance:amdgpu_gpus_by_version:count"
FLEETS_VERSIONS = "job:amdgpu_gpus_by_version:count"


def _with_model(expression: str) -> str:
    return f"({expression}) * on ({GPU}) group_left ({_MODEL}) {_MODELS}"


def _versions() -> str:
    """The driver and the VBIOS count as components."""
    found = ['count without (gpu) (amdgpu_firmware_info{device_id!=""})']
    for name in ("driver", "vbios"):
        label = f"{name}_version"
        kinds = f'label_replace({_KINDS}{{{label}!=""}}, "version", "$1", "{label}", "(.*)")'
        kinds = f'label_replace({kinds}, "component", "{name}", "", "")'
        found.append(f"sum without (driver_version, vbios_version) ({kinds})")
    return " or ".join(found)


def rules() -> dict[str, str]:
    """In the order in which they need each other."""
    counter = 'amdgpu_container_busy_seconds_total{partition="", container_id!~"host|other"}'
    cap = _with_model("amdgpu_power_cap_watts > 0")
    clock = 'avg_over_time(amdgpu_clock_hertz{clock="gfx"}[10m])'
    power = f"rate(amdgpu_energy_joules_total[10m]) / on ({GPU}) (amdgpu_power_cap_watts > 0)"
    others = f"quantile by ({_TEAM}) (0.75, {_CLOCK})"  # even if half of the job's GPUs are slow
    other_pods = f"quantile by ({_PODS}) (0.75, {_PODS_CLOCK})"
    # While a label of the pod changes, it has two series.
    owners = f'topk by ({NODE}, container_id) (1, amdgpu_container_info{{workload!=""}})'
    sent = "rate(amdgpu_nic_transmit_bytes_total[10m])"
    of_one_gpu = other_labels("info", f"{_MODEL}, driver_version, vbios_version")
    return {
        _MODELS: f"topk by ({GPU}) (1, group by ({GPU}, {_MODEL}) (amdgpu_info))",
        _BUSY: f"rate({counter}[10m]) > 0.8",
        _CLOCK: _with_model(f"{_BUSY} ^ 0 * on ({GPU}) group_left () {clock}"),
        _PODS_CLOCK: f"{_CLOCK} * on ({NODE}, container_id) group_left ({_WORKLOAD}) {owners}",
        CLOCK_SHARE: f"""{_PODS_CLOCK} / on ({_PODS}) group_left () {other_pods}
            or on ({GPU}, container_id) {_CLOCK} / on ({_TEAM}) group_left () {others}""",
        CAP_SHARE: f"{cap} / on ({_ALIKE}) group_left () quantile by ({_ALIKE}) (0.5, {cap})",
        POWER_SHARE: f"{_BUSY} ^ 0 * on ({GPU}) group_left () ({power})",
        _SENDING: f"sum by ({NODE}, nic) ({sent}) > 1e6",
        _KINDS: f"count without ({of_one_gpu}) (amdgpu_info)",
        VERSIONS: _versions(),
        FLEETS_VERSIONS: f"sum without ({OF_NODE}) ({VERSIONS})",
    }


_PART = f"{_ALIKE}, component"
_MIXED = f"count by ({NODE}, {_MODEL}, component) ({VERSIONS}) > 1"
_USUAL = f"""(sum by ({_PART}, version) ({FLEETS_VERSIONS})
    > on ({_PART}) group_left () sum by ({_PART}) ({FLEETS_VERSIONS}) / 2)"""
_VIRTUAL = 'amdgpu_nic_info{virtual_function="true"}'
# Any virtual function may be the job's, and so may any NIC where a GPU's pairing is unknown.
_COMMUNICATES = f"""{_BUSY} and on ({GPU}) (amdgpu_gpu_nic_info and on ({NODE}, nic) {_SENDING})
    or {_BUSY} and on ({NODE}) ({_SENDING} and on ({NODE}, nic) {_VIRTUAL})
    or ({_BUSY} unless on ({GPU}) amdgpu_gpu_nic_info) and on ({NODE}) {_SENDING}"""

HINTS = (
    Alert("AMDGPUStraggler", "info", "15m",
          f"{GPU_WORDS}: runs at {{{{ $value | humanizePercentage }}}} of the clock of the other "
          "GPUs of {{ with $labels.workload }}{{ $labels.namespace }}/{{ . }}{{ else }}"
          + HOLDER_WORDS + "{{ end }}",
          "A job that works in step waits for its slowest GPU. This may be wrong if the GPU has "
          "heavier work than the others, which lowers its clock at the same power.",
          f"{CLOCK_SHARE} < 0.8", details=gpu_details()),
    Alert("AMDGPUPowerCapLow", "info", "15m",
          GPU_WORDS + ": its power cap is {{ $value | humanizePercentage }} of its model's usual",
          "It slows down earlier than the others. This may be wrong if it is capped on purpose, "
          "as for its rack's power.",
          f"{CAP_SHARE} < 0.9", details=gpu_details()),
    Alert("AMDGPUJobSeemsHung", "info", "30m",
          f"{NODE_WORDS}: {HOLDER_WORDS} keeps its GPUs busy, on little power",
          "GPUs that wait in a collective call look so, and no RDMA is seen on their NICs. This "
          "may be wrong for work that mostly waits for memory, TCP or a NIC that is not read, and "
          "for firmware that shows an idle GPU as busy.",
          f"""max without (gpu) ({POWER_SHARE}) < 0.35 and max without (gpu) ({_BUSY} > 0.95)
              unless on ({NODE}, container_id) ({_COMMUNICATES})"""),
    Alert("AMDGPUFirmwareMixed", "info", "1h",
          NODE_WORDS + ": GPUs of one model have different firmware",
          "The health dashboard lists the versions. This may be harmless, as after a board was "
          "replaced with one of another batch.",
          f"group by ({NODE}) ({_MIXED})"),
    Alert("AMDGPUVersionUnusual", "info", "1h",
          NODE_WORDS + ": its driver or firmware differs from that of most GPUs of its model",
          "The health dashboard lists the versions. This is expected during an upgrade.",
          f"""group by ({NODE}) (
                {VERSIONS} and on ({_PART}) {_USUAL} unless on ({_PART}, version) {_USUAL})
              unless on ({NODE}) {_MIXED}"""),
)  # fmt: skip
