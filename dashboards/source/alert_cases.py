"""For each alert, series that fire it and near misses that must not, as tests for promtool."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from dashboards.source import alerts
from dashboards.source.alerts import LAST_READ
from dashboards.source.promql import FLEET_JOB, JOB, scoped
from rocm_exporter.health.rules import CORDONED, NIC_RULES, RULES, advice

Series = Mapping[str, str]  # in promtool's notation, a value a minute; a bare value is held
TARGET = {"job": JOB, "instance": "node-1"}
A, B = "0000:05:00.0", "0000:23:00.0"


class Case(NamedTuple):
    alert: str
    minute: int  # by when it fires
    summary: str
    labels: Mapping[str, str]
    series: Series
    misses: Mapping[str, Series]  # by what they show; each replaces or adds to `series`
    graver_action: str = ""  # that another finding of the GPU calls for
    details: str = ""  # that follow the description


_RULES = {rule.reason: rule for rule in (*RULES, *NIC_RULES, CORDONED)}


def _finding(reason: str, gpu: str = A, action: str = "") -> str:
    action = action or _RULES[reason].action
    return f'amdgpu_health_finding{{gpu="{gpu}", reason="{reason}", action="{action}"}}'


def _feature(name: str) -> str:
    return f'amdgpu_exporter_feature_up{{feature="{name}"}}'


def _of_gpu(name: str, labels: str = "") -> str:
    return f'amdgpu_{name}{{gpu="{A}"{labels}}}'


def _faults() -> Iterator[Case]:
    for reason in (rule.reason for rule in RULES):
        if fault := alerts.FAULTS[reason]:
            misses = {"it passes at once": {_finding(reason): "1 stale"}}
            misses |= {f"it has {r}": {_finding(r): "1"} for r in fault.on_gpu[:1]}
            misses |= {f"its peer has {r}": {_finding(r, B): "1"} for r in fault.on_node[-1:]}
            summary = f"node-1, GPU {A}: {fault.words}"
            labels = {"gpu": A, "reason": reason}
            minute = int(fault.hold[:-1]) + 1 if fault.hold.endswith("m") else 2
            found = {_finding(reason): "1"}
            yield Case(f"AMDGPU{fault.name}", minute, summary, labels, found, misses)


def _nic_finding(reason: str, nic: str = "mlx5_0", state: str = "degraded") -> str:
    labels = f'nic="{nic}", port="1", reason="{reason}", state="{state}", action="check_link"'
    return f"amdgpu_nic_health_finding{{{labels}}}"


def _nic_faults() -> Iterator[Case]:
    for (reason, fault), state in itertools.product(
        alerts.NIC_FAULTS.items(), ("degraded", "unhealthy")
    ):
        own = _nic_finding(reason, state=state)
        misses = {"it passes at once": {own: "1 stale"}}
        misses |= {f"it has {other}": {_nic_finding(other): "1"} for other in fault.on_port}
        series = {own: "1"} | {_nic_finding(other, "mlx5_1"): "1" for other in fault.on_port}
        summary = f"node-1, NIC mlx5_0 port 1: {fault.words}"
        labels = {"nic": "mlx5_0", "port": "1", "reason": reason, "state": state}
        minute, quiet = int(fault.hold[:-1]) + 1, misses if state == "degraded" else {}
        yield Case(f"AMDGPU{fault.name}", minute, summary, labels, series, quiet)


_POD = ', namespace="lab", pod="notebook"'
_PART = ', partition="3"'
_MISSING = 'amdgpu_node_health_finding{reason="gpus_missing"}'
_CRASHES = 'amdgpu_exporter_errors_total{kind="worker_crash"}'
_RULE_ERRORS = 'amdgpu_exporter_errors_total{kind="rule_error"}'
_OVERRIDDEN = 'amdgpu_container_info{namespace="rocm-exporter", exported_namespace="lab"}'
_OTHER_NODE = 'up{instance="node-2"}'
_GPUS, _PUSHED = "amdgpu_exporter_gpus", "amdgpu_exporter_pushed_gpus"
_OTHER_GPUS = 'amdgpu_exporter_gpus{instance="node-2"}'
_KUBERNETES = 'kube_node_status_capacity{job="kube-state-metrics", resource="amd_com_gpu"}'
_ENDS, _DIES = "1x5 stale", "1x5 0x30"  # a series of a target, and its `up`
_INTERVAL = "amdgpu_exporter_sample_interval_seconds"

_TRAINER = ', container_id="job_7"'
_ON_NODE_2 = ', instance="node-2"'
_OWNED = {"container_id": "job_7"}
_MODEL = {"model": "MI300X"}


_ONCE = {"job": "", "instance": ""}
_DATABASE, _SILENT = "amdgpu_fleet_database_up", "amdgpu_fleet_silent_nodes"


def _of_service(name: str, replica: int = 1) -> str:
    return f'{name}{{job="{FLEET_JOB}", instance="replica-{replica}"}}'


def _info(gpu: str = A, labels: str = "", model: str = "MI300X") -> str:
    return f'amdgpu_info{{gpu="{gpu}", model="{model}", serial="s{gpu[5:7]}"{labels}}}'


def _at(name: str, gpu: str, labels: str = "") -> str:
    return f'amdgpu_{name}{{gpu="{gpu}"{labels}}}'


def _busy(gpu: str, labels: str = "") -> str:
    return _at("container_busy_seconds_total", gpu, _TRAINER + labels)


def _clock(gpu: str, labels: str = "") -> str:
    return _at("clock_hertz", gpu, ', clock="gfx"' + labels)


def _smc(gpu: str, version: int, device_id: str = "0x74a1") -> str:
    labels = f', component="smc", version="{version}", device_id="{device_id}"'
    return _at("firmware_info", gpu, labels)


def _held(gpu: str, labels: str) -> str:
    return _at("container_held_seconds_total", gpu, labels)


def _driver(node: int, version: str, model: str = "MI300X") -> str:
    return _info(A, f', instance="node-{node}", driver_version="{version}"', model)


def _in(cluster: str, metric: str, node: int = 1) -> str:
    return f'{metric}{{cluster="{cluster}", instance="node-{node}"}}'


def _pod(node: int, hertz: int, workload: str = "llm", namespace: str = "lab") -> Series:
    """A pod that keeps a GPU busy, on a node of its own."""
    at = f', instance="node-{node}"'
    pod = f'container_id="c{node}", namespace="{namespace}", pod="p{node}"{at}'
    return {
        _info(A, at): "1",
        _at("container_busy_seconds_total", A, f", {pod}"): _FULL_TIME,
        _clock(A, at): str(hertz),
        f'amdgpu_container_info{{{pod}, workload_kind="JobSet", workload="{workload}"}}': "1",
    }


def _instead(old: Series, new: Series) -> Series:
    return {**dict.fromkeys(old, "_"), **new}


def _stated(reason: str, state: str = "unhealthy", gpu: str = A) -> str:
    return _finding(reason, gpu).replace("}", f', state="{state}"}}')


def _acknowledged(reason: str, gpu: str = A) -> str:
    return _at("health_acknowledged", gpu, f', reason="{reason}"')


_FULL_TIME = "0+60x70"


def _sent(nic: int) -> str:
    return f'amdgpu_nic_transmit_bytes_total{{nic="mlx5_{nic}", port="1"}}'


_TRAFFIC = "0+6e10x70"
_PAIRS = {
    _at("gpu_nic_info", gpu, f', nic="mlx5_{nic}", path="PXB"'): "1"
    for nic, gpu in enumerate((A, B, "0000:99:00.0"))
}


def _hung(network: Series, misses: Mapping[str, Series]) -> Case:
    series = dict(network)
    for gpu in (A, B):
        series[_busy(gpu)] = _FULL_TIME
        series[_at("power_cap_watts", gpu)] = "750"
        series[_at("energy_joules_total", gpu)] = f"0+{190 * 60}x70"
    summary = "node-1: job_7 keeps its GPUs busy, on little power"
    return Case("AMDGPUJobSeemsHung", 45, summary, _OWNED, series, misses)


_HINTS = (
    Case("AMDGPUStraggler", 30,
         f"node-1, GPU {A}: runs at 59.46% of the clock of the other GPUs of job_7",
         {"gpu": A, **_OWNED, **_MODEL},
         {_info(): "1", _busy(A): _FULL_TIME, _clock(A): "1100",
          _info(B, _ON_NODE_2): "1", _busy(B, _ON_NODE_2): _FULL_TIME,
          _clock(B, _ON_NODE_2): "2100"},
         {"it is a little slower": {_clock(A): "1850"},
          "it is idle half of the time": {_busy(A): "0+30x70"},
          "the other is of another model": {_info(B, _ON_NODE_2): "_",
                                            _info(B, _ON_NODE_2, "MI355X"): "1"}},
         details=" Serial: s05."),
    Case("AMDGPUStraggler", 30,
         f"node-1, GPU {A}: runs at 50% of the clock of the other GPUs of lab/llm",
         {"gpu": A, "container_id": "c1", "namespace": "lab", "pod": "p1", **_MODEL,
          "workload_kind": "JobSet", "workload": "llm"},
         {**_pod(1, 1050), **_pod(2, 2100), **_pod(3, 2100)},
         {"its pod is a little slower": _pod(1, 1850),
          "its pod is another workload's": _instead(_pod(1, 1050), _pod(1, 1050, "serve")),
          "its pod is another team's": _instead(_pod(1, 1050), _pod(1, 1050, namespace="ops"))},
         details=" Serial: s05."),
    Case("AMDGPUPowerCapLow", 17, f"node-1, GPU {A}: its power cap is 69.57% of its model's usual",
         {"gpu": A, **_MODEL},
         {_info(): "1", _at("power_cap_watts", A): "400",
          _info(B): "1", _at("power_cap_watts", B): "750"},
         {"both are capped": {_at("power_cap_watts", B): "400"},
          "the other is of another model": {_info(B): "_", _info(B, model="MI355X"): "1"}},
         details=" Serial: s05."),
    _hung({},  # on a node with no NICs
          {"one of them works hard": {_at("energy_joules_total", B): f"0+{600 * 60}x70"},
           "they rest now and then": {_busy(A): "0+54x70", _busy(B): "0+54x70"}}),
    _hung({**_PAIRS, _sent(0): "0", _sent(1): "0", _sent(2): _TRAFFIC},  # a job on one node
          {"it works hard and sends nothing": {_at("energy_joules_total", B): f"0+{600 * 60}x70"},
           "it waits for a busy network": {_sent(1): _TRAFFIC}}),
    _hung({**_PAIRS, _sent(0): "0", _sent(8): _TRAFFIC},  # a NIC for storage, near no GPU
          {"a virtual function sends": {
              'amdgpu_nic_info{nic="mlx5_8", port="1", virtual_function="true"}': "1"},
           "only other GPUs' NICs are known": dict.fromkeys(list(_PAIRS)[:2], "_")}),
    _hung({_sent(0): "0+6e10x3 1.8e11+6e4x66"},  # its traffic has stopped, in a flat guest
          {"a NIC that may be its own sends": {_sent(0): _TRAFFIC}}),
    Case("AMDGPUFirmwareMixed", 62, "node-1: GPUs of one model have different firmware", {},
         {_smc(A, 1): "1", _smc(B, 2): "1"},
         {"they have the same": {_smc(B, 2): "_", _smc(B, 1): "1"},
          "they are two models": {_smc(B, 2): "_", _smc(B, 2, "0x75a3"): "1"}}),
    Case("AMDGPUVersionUnusual", 62,
         "node-1: its driver or firmware differs from that of most GPUs of its model", {},
         {_driver(1, "6.10"): "1", _driver(2, "6.16"): "1", _driver(3, "6.16"): "1"},
         {"no version has most": {_driver(3, "6.16"): "_"},
          "it is of another model": {_driver(1, "6.10"): "_", _driver(1, "6.10", "MI210"): "1"}}),
)  # fmt: skip

_ECC = {"gpu": A, "reason": "ecc_uncorrectable", "state": "unhealthy"}
_LOGGED = _stated("hardware_error", "degraded")
_FATAL_ECC = {_stated("ecc_uncorrectable"): "_x5 1 stale", _info(): _ENDS, "up": _DIES,
              _LOGGED: "_x5 1 stale"}  # fmt: skip
_ONLY_LOGGED = {**_FATAL_ECC, _stated("ecc_uncorrectable"): "_"}
_NO_TARGET = {"job": "", "instance": ""}
_WEST = {_in("west", "up"): "1", _in("west", _GPUS): "8"}
_EAST_DOWN = {_in("east", metric, node): values for node in (1, 2)
              for metric, values in (("up", _DIES), (_GPUS, "8x5 stale"))}  # fmt: skip
_EAST_GONE = {_in("east", "up"): _ENDS, _in("east", _GPUS): "8x5 stale"}
_EAST_KUBELET = '{__name__="up", job="kubelet", cluster="east"}'
_EAST_NODES = _KUBERNETES.replace("}", ', cluster="east"}')
_OUTAGES = (
    Case("AMDGPUEccUncorrectable", 8, f"node-1, GPU {A}: uncorrectable ECC errors", _ECC,
         _FATAL_ECC,
         {"its host lives": {"up": "1"},
          "it had cleared before a reboot": {_stated("ecc_uncorrectable"): "1 stale",
                                             _LOGGED: "1 stale"},
          "it was acknowledged before a reboot": {
              _stated("ecc_uncorrectable"): "_x4 1 stale", _LOGGED: "_",
              _acknowledged("ecc_uncorrectable"): "_x5 1 stale"}},
         details=" Serial: s05."),
    Case("AMDGPUEccUncorrectable", 25, f"node-1, GPUs {A} {B}: uncorrectable ECC errors",
         _ECC | {"gpu": ""}, {**_FATAL_ECC, _stated("ecc_uncorrectable", gpu=B): "_x5 1 stale"},
         {"its host has come back well": {"up": "1x5 0x9 1x40"}}, details=" Serial: s05."),
    Case("AMDGPUEccUncorrectable", 8, f"node-1, GPU {A}: uncorrectable ECC errors", _ECC,
         _ONLY_LOGGED, {}, details=" Serial: s05."),
    Case("AMDGPUExporterDown", 30,
         "node-1: the exporter does not answer, so its GPUs are not watched", {},
         {"up": _DIES, _GPUS: "8x5 stale", _OTHER_NODE: "1"},
         {"the node has no GPU": {_GPUS: "0x5 stale"},
          "no other node has a GPU": {_OTHER_GPUS: "0"},
          "all of a cluster are down": {"up": "_", _GPUS: "_", **_WEST, **_EAST_DOWN}}),
    # Its last answer came before the driver had loaded.
    Case("AMDGPUExporterDown", 75,
         "node-1: the exporter does not answer, so its GPUs are not watched", {},
         {"up": "1x8 0x70", _GPUS: "8x5 0x2 stale", _OTHER_NODE: "1"}, {}),
    Case("AMDGPUExporterAbsent", 18, "No GPU of any node is watched", _NO_TARGET,
         {"up": _DIES, _GPUS: "8x5 stale", _OTHER_NODE: "1", _OTHER_GPUS: "0"},
         {"the pool has scaled to zero": {"up": _ENDS},
          "no target is left": {"up": _ENDS, _OTHER_NODE: _ENDS, _OTHER_GPUS: "0x5 stale"},
          "only a node with no GPU is down": {_GPUS: "0x5 stale"}}),
    Case("AMDGPUExporterAbsent", 11, "No GPU of any node is watched", _NO_TARGET,
         {_KUBERNETES: "8"},
         {"Kubernetes has no GPU either": {_KUBERNETES: "0"},
          "only our job names the cluster": _WEST}),
    Case("AMDGPUExporterAbsent", 11, "No GPU of any node is watched", _NO_TARGET,
         {f'{{__name__="{_GPUS}", job="misnamed"}}': "8"},
         {"that job is a sidecar's": {"up": "1"}}),
    Case("AMDGPUExporterAbsent", 18, "No GPU of any node is watched in east",
         _NO_TARGET | {"cluster": "east"}, {**_WEST, **_EAST_DOWN},
         {"one of the cluster's answers": {_in("east", "up", 2): "1"}}),
    Case("AMDGPUExporterAbsent", 40, "No GPU of any node is watched", _NO_TARGET,
         {"up": "1x5 _", _PUSHED: "8x5 _", '{__name__="up", job="prometheus"}': "1"},
         {"its exporters have stopped cleanly": {_PUSHED: "8x4 0 _"},
          "only nodes with no GPU pushed": {_PUSHED: "0x5 _"},
          "another node still pushes": {_OTHER_NODE: "1"},
          "one failed long before the last stopped": {
              _OTHER_NODE: "1x20 _", f'{_PUSHED}{{instance="node-2"}}': "8x19 0 _"}}),
    Case("AMDGPUExporterAbsent", 40, "No GPU of any node is watched in east",
         _NO_TARGET | {"cluster": "east"},
         {**_WEST, _in("east", "up"): "1x5 _", _in("east", _GPUS): "8x5 _",
          _in("east", _PUSHED): "8x5 _", _in("east", _PUSHED, 2): "8x5 0 _"},
         {"its pushing pool has scaled to zero": {_in("east", _PUSHED): "8x4 0 _"}}),
    # It stops sending, so no series is marked as stale.
    Case("AMDGPUExporterAbsent", 25, "No GPU of any node is watched in east",
         _NO_TARGET | {"cluster": "east"},
         {**_WEST, _in("east", "up"): "1x5 _", _in("east", _GPUS): "8x5 _", _EAST_KUBELET: "1x5 _"},
         {"the cluster's pool has scaled to zero": _EAST_GONE,
          "it has, and is federated": {_EAST_KUBELET: "1"},
          "it sends again": {_in("east", "up"): "1x5 _x8 1x40",
                             _in("east", _GPUS): "8x5 _x8 8x40"}}),
    Case("AMDGPUExporterAbsent", 18, "No GPU of any node is watched in east",
         _NO_TARGET | {"cluster": "east"}, {**_WEST, **_EAST_GONE, _EAST_NODES: "8"},
         {"the cluster's nodes went with its targets": {_EAST_NODES: "8x5 stale"}}),
    Case("AMDGPUExporterGone", 25, "node-1: had GPUs, and is no longer scraped", {},
         {"up": _ENDS, _GPUS: "8x5 stale", _OTHER_NODE: "1"},
         {"the pool has scaled to zero": {_OTHER_GPUS: "0"},
          "its whole cluster has gone": {"up": "_", _GPUS: "_", **_WEST, **_EAST_GONE}}),
    *(Case("AMDGPUSchedulerNotTold", 22,
           f"node-1: a sick GPU would stay in service ({name} is down)", {"feature": name},
           {_feature(name): "1x5 0x60", _GPUS: "8"},
           {f"{name} fails for a moment": {_feature(name): "1x5 0x9 1x9"},
            f"{name} is on a node with no GPU": {_GPUS: "0"}})
      for name in ("node_condition", "device_taints", "device_plugin")),
    Case("AMDGPUAttributionBroken", 16,
         "node-1: GPU use cannot be attributed (pod_metadata is down)", {"feature": "pod_metadata"},
         {_feature("pod_metadata"): "0", _GPUS: "8"},
         {"the watch works": {_feature("pod_metadata"): "1"}}),
)  # fmt: skip

_NEVER_READ = {_INTERVAL: "5", "up": "1", _GPUS: "2"}
_ORDERS = (
    Case("AMDGPUXgmiLinkDown", 6, f"node-1, GPU {A}: XGMI link down",
         {"gpu": A, "reason": "xgmi_link_down", "state": "unhealthy"},  # by `health.unhealthy`
         {_stated("xgmi_link_down"): "1"}, {}),
    Case("AMDGPUMissing", 6, "node-1: has fewer GPUs than expected", {"reason": "gpus_missing"},
         {_MISSING: "1", _acknowledged("lost"): "1"},  # in service, so it is no longer listed
         {"the lost GPU is silenced": {_of_gpu("up"): "0"}}),
    Case("AMDGPUExporterStale", 6, "node-1: none of its GPUs is being read", {},
         {**_NEVER_READ, _stated("cordoned"): "1", _acknowledged("unresponsive"): "1"},
         {"every GPU is known to hang": {_acknowledged("unresponsive", B): "1"}}),
)  # fmt: skip


CASES = (
    *_HINTS,
    *_OUTAGES,
    *_ORDERS,
    Case("AMDGPULost", 9, f"node-1, GPU {A}: gone from the PCI bus", {"gpu": A, "reason": "lost"},
         {_finding("lost"): "_x4 1x9", _info(): "1", _info(B): "1",
          _held(A, _POD): "0+60x3 stale", _held(A, _TRAINER): "0+60x4 240x9",
          _held(B, ', container_id="job_8"'): _FULL_TIME}, {},
         details=" Serial: s05. Lately on it: lab/notebook, job_7."),
    Case("AMDGPULost", 3, f"node-1, GPUs {A} {B}: gone from the PCI bus", {"reason": "lost"},
         {_finding("lost"): "1", _finding("lost", B): "1",
          _info(): "1", _info(B): "1", _info("0000:41:00.0"): "1"}, {},
         details=" Serial: s05, s23."),
    *_faults(),
    *_nic_faults(),
    Case("AMDGPUUnresponsive", 4, f"node-1, GPUs {A} {B}: reads hang", {"reason": "unresponsive"},
         {_finding("unresponsive", B): "1", _finding("unresponsive", A): "1"}, {}),
    Case("AMDGPUTemperatureCritical", 2, f"node-1, GPU {A}: about to power off from heat",
         {"gpu": A, "reason": "temperature_critical"},
         {_finding("temperature_critical"): "1", _finding("ecc_uncorrectable"): "1"}, {}),
    Case("AMDGPUPcieReplays", 16, f"node-1, GPU {A}: many PCIe replays",
         {"gpu": A, "reason": "pcie_replays"},
         {_finding("pcie_replays"): "1x9 stale",
          _finding("pcie_replays", action="replace"): "_x10 1x9",
          _finding("pages_retired"): "_x10 1x9"}, {}, "replace"),  # it is one alert throughout
    Case("AMDGPUResetFailed", 3, f"node-1, GPUs {A} {B}: reset failed", {"reason": "reset_failed"},
         {_finding("reset_failed", action="replace"): "1", _finding("reset_failed", B): "1"},
         {}, "replace"),
    Case("AMDGPULost", 7, f"node-1, GPU {A}: gone from the PCI bus", {"gpu": A, "reason": "lost"},
         {_finding("lost"): "1x5 stale _ 1x9"}, {}),  # it outlasts missed scrapes
    Case("AMDGPUMissing", 6, "node-1: has fewer GPUs than expected", {"reason": "gpus_missing"},
         {_MISSING: "1"}, {"the lost GPU has the alert": {_finding("lost"): "1"}}),
    Case("AMDGPUDisappeared", 30, "node-1: 1 fewer GPUs than earlier", {},
         {"amdgpu_exporter_gpus": "8x5 stale _x3 7x30", "up": "1"},
         {"all come back": {"amdgpu_exporter_gpus": "8x5 stale _x3 0 8x30"},
          "AMDGPUMissing says so": {_MISSING: "1"},
          "its loss is acknowledged": {_of_gpu("health_acknowledged", ', reason="lost"'): "1"}}),
    Case("AMDGPUMemoryNearlyFull", 16,
         f"node-1, GPU {A}: VRAM is 97% full, and its largest user is lab/notebook", {"gpu": A},
         {_of_gpu("memory_used_bytes"): "97", _of_gpu("memory_size_bytes"): "100",
          _of_gpu("container_memory_used_bytes", _POD): "90",
          _of_gpu("container_memory_used_bytes", _TRAINER): "7",
          _held(A, _POD): "0+30x20", _held(A, _TRAINER): "0+30x20"},
         {"a server reserves 90%": {_of_gpu("memory_used_bytes"): "90"}},
         details=" Lately on it: lab/notebook, job_7."),
    Case("AMDGPUMemoryNearlyFull", 16, f"node-1, GPU {A} partition 3: VRAM is 98% full",
         {"gpu": A, "partition": "3"},
         {_of_gpu("partition_memory_used_bytes", _PART): "98",
          _of_gpu("partition_memory_size_bytes", _PART): "100"},
         {"a server reserves 90% of it": {_of_gpu("partition_memory_used_bytes", _PART): "90"}}),
    Case("AMDGPUHeldButIdle", 65, f"node-1, GPU {A}: held by lab/notebook and idle",
         {"gpu": A, "namespace": "lab", "pod": "notebook"},
         {_held(A, _POD): _FULL_TIME, _of_gpu("busy_seconds_total"): "5"},
         {"it works a little": {_of_gpu("busy_seconds_total"): "0+2x70"},
          "it worked once": {_of_gpu("busy_seconds_total"): "0x30 20x40"},
          "it cannot be read": {_of_gpu("busy_seconds_total"): "_"},
          "its holder has gone": {_held(A, _POD): "0+60x55 3300x15"}}),
    Case("AMDGPUHeldButIdle", 65, f"node-1, GPU {A} partition 3: held by job_7 and idle",
         {"gpu": A, "partition": "3", "container_id": "job_7"},
         {_held(A, _PART + _TRAINER): _FULL_TIME,
          _of_gpu("container_memory_used_bytes", f'{_PART}, container_id="host"'): "1e9",
          _of_gpu("partition_busy_seconds_total", _PART): "5",
          _of_gpu("busy_seconds_total"): "0+50x70"}, {}),
    Case("AMDGPULoadUnattributed", 20,
         f"node-1, GPU {A}: at work, for nobody that the exporter can see", {"gpu": A},
         {_of_gpu("unattributed_energy_joules_total"): "0+36000x30",
          _of_gpu("power_cap_watts"): "750"},
         {"it draws idle power": {_of_gpu("unattributed_energy_joules_total"): "0+8400x30"},
          "the cause is known": {_feature("processes"): "0"}}),
    Case("AMDGPUTenantLabelsLost", 16,
         "node-1: its pods' GPU use is booked to the wrong namespace", {}, {_OVERRIDDEN: "1"},
         {"they are honoured": {_OVERRIDDEN: "_", 'amdgpu_container_info{namespace="lab"}': "1"}}),
    Case("AMDGPUAttributionBroken", 16, "node-1: GPU use cannot be attributed (processes is down)",
         {"feature": "processes"},
         {_feature("processes"): "0", _feature("drm_clients"): "0", "amdgpu_exporter_gpus": "8"},
         {"it is only unprivileged": {_feature("processes"): "1"},
          "it has no GPU": {"amdgpu_exporter_gpus": "0"},
          "the kubelet names a lost GPU": {_finding("lost"): "1"}}),
    Case("AMDGPUKernelLogUnread", 16, "node-1: the kernel log cannot be read",
         {"feature": "kernel_log"}, {_feature("kernel_log"): "0", "amdgpu_exporter_gpus": "8"},
         {"it is read": {_feature("kernel_log"): "1"}}),
    Case("AMDGPUNicUnread", 16, "node-1: a NIC cannot be read", {"feature": "nics"},
         {_feature("nics"): "0"}, {"its driver is reloaded": {_feature("nics"): "0x3 1x15"}}),
    Case("AMDGPUHistoryNotKept", 16, "node-1: the store does not work",
         {"feature": "store"}, {_feature("store"): "0", "amdgpu_exporter_gpus": "8"},
         {"it works": {_feature("store"): "1"}}),
    Case("AMDGPURecordsLost", 6, "node-1: the store was damaged, or has lost records",
         {"feature": "store_records"}, {_feature("store_records"): "0"},
         {"someone has seen it": {_feature("store_records"): "0x3 stale"}}),
    Case("AMDGPUExporterWorkerFailing", 25,
         "node-1: the process that reads the GPUs keeps failing", {},
         {_CRASHES: "0+1x30", LAST_READ: "0+60x30"},
         {"it failed once": {_CRASHES: "0x5 1x30"},
          "a sick GPU is to blame": {'amdgpu_health_finding{state="unhealthy"}': "1"},
          "the errors are no worker's": {_CRASHES: "0", _RULE_ERRORS: "1+1x30"}}),
    Case("AMDGPUExporterOwnErrors", 25, "node-1: a part of the exporter keeps failing (rule_error)",
         {"kind": "rule_error"}, {_RULE_ERRORS: "1+1x30", _CRASHES: "0+1x30"},
         {"it failed once": {_RULE_ERRORS: "1"}}),
    Case("AMDGPUExporterStale", 15, "node-1: none of its GPUs is being read", {},
         {LAST_READ: "0+60x5 300x20", _INTERVAL: "5", "up": "1"},
         {"its clock is slow": {LAST_READ: "-900+60x30"},
          "it samples seldom": {_INTERVAL: "600"}}),
    Case("AMDGPUExporterStale", 6, "node-1: none of its GPUs is being read", {},
         {_INTERVAL: "5", "up": "1"}, {}),  # it never read them
    Case("AMDGPUExporterDown", 6,
         "node-1: the exporter does not answer, so its GPUs are not watched", {},
         {"up": "0", _OTHER_NODE: "1"},
         {"it restarts": {"up": "1 0 0 1x9"}, "all are down": {_OTHER_NODE: "0"}}),
    Case("AMDGPUExporterGone", 25, "node-1: had GPUs, and is no longer scraped", {},
         {"up": "1x5 stale", "amdgpu_exporter_gpus": "8x5 stale", _OTHER_NODE: "1"},
         {"it is still a target": {"up": "0"},
          "it only ever pushed": {"up": "_"},
          "it had no GPU": {"amdgpu_exporter_gpus": "0x5 stale"}}),
    Case("AMDGPUExporterAbsent", 11, "No GPU of any node is watched", {"job": "", "instance": ""},
         {"up": "0"}, {"one answers": {_OTHER_NODE: "1"}}),
    Case("AMDGPUFleetServiceDown", 11, "The fleet service or its database does not answer", _ONCE,
         {_of_service("up"): "0", _of_service("up", 2): "1", _of_service(_DATABASE, 2): "0"},
         {"one replica works": {_of_service(_DATABASE, 2): "1"}}),
    Case("AMDGPUFleetRecordsWaiting", 31, "Nodes that cannot send to the fleet service: 1", _ONCE,
         {_feature("fleet"): "0"}, {"it is back soon": {_feature("fleet"): "0x20 1x20"}}),
    Case("AMDGPUFleetNodesSilent", 31, "Nodes that have stopped reporting without a goodbye: 2",
         _ONCE, {_of_service(_SILENT): "2", _of_service(_SILENT, 2): "2"},
         {"they return": {_of_service(_SILENT, n): "2x20 0x20" for n in (1, 2)}}),
)  # fmt: skip


def _test(case: Case, name: str, series: Series, expected: list[Any]) -> dict[str, Any]:
    def target(metric: str) -> str:
        return f'job="{JOB}"' if "instance=" in metric else f'job="{JOB}", instance="node-1"'

    inputs = [
        {
            "series": metric if FLEET_JOB in metric else scoped(metric, target(metric)),
            "values": f"{values}x{case.minute}" if values.isalnum() else values,
        }
        for metric, values in series.items()
    ]
    check = {"eval_time": f"{case.minute}m", "alertname": case.alert, "exp_alerts": expected}
    return {"name": f"{case.alert} {name}", "input_series": inputs, "alert_rule_test": [check]}


def tests(docs: str) -> dict[str, Any]:
    rules = {rule["alert"]: rule for group in alerts.groups(docs) for rule in group["rules"]}
    found = []
    for case in CASES:
        rule = rules[case.alert]
        labels = {**TARGET, **case.labels, **rule["labels"]}
        if labels["severity"] == alerts.SEVERITY_BY_STATE:
            labels["severity"] = "critical" if labels.get("state") == "unhealthy" else "warning"
        annotations = rule["annotations"] | {"summary": case.summary}
        annotations["description"] = annotations["description"].partition("{{")[0]
        if health_rule := _RULES.get(labels.get("reason", "")):
            words = advice(health_rule.action, labels.get("gpu", "ADDRESS"))
            if case.graver_action:
                words = alerts.GRAVER_ACTION.format(case.graver_action)
            annotations["description"] = f"{health_rule.meaning} {words}"
        annotations["description"] += case.details
        alert = {
            "exp_labels": {name: value for name, value in labels.items() if value},
            "exp_annotations": annotations,
        }
        found.append(_test(case, "fires", case.series, [alert]))
        found += [
            _test(case, f"is quiet when {reason}", {**case.series, **changes}, [])
            for reason, changes in case.misses.items()
        ]
    rule_files = ["../prometheus/recording.yaml", "../prometheus/alerts.yaml"]
    return {"rule_files": rule_files, "tests": [{"interval": "1m"} | test for test in found]}
