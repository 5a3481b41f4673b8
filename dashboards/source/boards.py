"""The four dashboards."""

from collections.abc import Sequence
from dataclasses import replace

from dashboards.source import hints
from dashboards.source.grafana import Column, Link, Panel, dashboard, graph, stat, table, variable
from dashboards.source.promql import GPU

TO_NODE = Link("This node", "node", ("instance",))
TO_GPU = Link("This GPU", "node", ("instance", "gpu"))
TO_HEALTH = Link("This node's health", "health", ("instance",))
TO_NAMESPACE = Link("This namespace", "containers", ("namespace",))
TO_CONTAINER = Link("This container", "containers", ("container_id",))

RATIO, KWH = "percentunit", "kwatth"
_JOB = 'job="$job", cluster=~"$cluster"'
_NODES = f"amdgpu_exporter_gpus{{{_JOB}}}"
_WHO = ("instance", "namespace", "pod", "container", "container_id")
_SLURM_JOB = ("cluster", "slurm_job_id")  # two clusters use the same numbers
_VERSION = ("model", "component", "version")
_NAME = "{{namespace}} {{pod}} {{name}}"


def _rate(counter: str) -> str:
    return f"rate(amdgpu_{counter}[$__rate_interval])"


def _total(level: str, name: str) -> str:
    return f"sum_over_time({level}:amdgpu_{name}:increase1m[$__range])"


def _bill(level: str, labels: Sequence[str]) -> dict[str, Column]:
    """The totals of the 100 tenants that held the most."""
    held, busy, idle, joules = (
        f"sum by ({', '.join(labels)}) ({_total(level, name)})"
        for name in ("held_gpu_hours", "busy_gpu_hours", "idle_gpu_hours", "energy_joules")
    )
    listed = f"topk(100, {held} or {busy})"
    return {
        "GPU-hours held": Column(f"{held} and {listed}"),
        "GPU-hours busy": Column(f"{busy} and {listed}"),
        "GPU-hours idle": Column(f"{idle} and {listed}"),
        "Energy": Column(f"{joules} / 3.6e6 and {listed}", KWH),
    }


def _named(expression: str) -> str:
    """Sum by container, with a `name` even for a Slurm job, which has only an id."""
    total = f"sum by (cluster, {', '.join(_WHO)}) ({expression})"
    by_id = f'label_replace({total}, "name", "$1", "container_id", "(.{{1,16}}).*")'
    return f'label_replace({by_id}, "name", "$1", "container", "(.+)")'


def _of_nics(panel: Panel) -> Panel:
    """A NIC's series have no `gpu`, so these show the whole node's."""
    return replace(panel, matchers=f'{_JOB}, instance="$instance"')


def _of_fleet(name: str) -> str:
    """A recorded sum has a series for each set of target labels."""
    return f"sum(job:amdgpu_{name})"


def _fleets_share(part: str, whole: str) -> str:
    return f"{_of_fleet(part)} / {_of_fleet(whole)}"


def _nodes_share(part: str, whole: str) -> str:
    return f"instance:amdgpu_{part} / instance:amdgpu_{whole}"


_BUSY = ("busy_gpus:sum", "measured_gpus:count")
_VRAM = ("memory_used_bytes:sum", "memory_size_bytes:sum")

FLEET = dashboard(
    "fleet", "Fleet", "Every node at a glance. It reads only recorded series.", [], _JOB,
    [
        [
            stat("GPUs", "GPUs known, lost ones included.", "short", _of_fleet("gpus:count")),
            stat("Unhealthy", "GPUs that should get no work.", "short",
                 _of_fleet('health_state:sum{state="unhealthy"}'), "red"),
            stat("Degraded", "GPUs that work, with a fault.", "short",
                 _of_fleet('health_state:sum{state="degraded"}'), "orange"),
            stat("Utilization", "The mean of the GPUs that can be read.", RATIO,
                 _fleets_share(*_BUSY)),
            stat("VRAM", "VRAM in use, of all there is.", RATIO, _fleets_share(*_VRAM)),
            stat("Power", "All GPUs together.", "watt", _of_fleet("power_watts:sum")),
        ],
        [
            graph("GPUs held and busy", "Idle is held and not in use: the waste.", "short", {
                "installed": _of_fleet("gpus:count"),
                "held": "60 * sum(namespace:amdgpu_held_gpu_hours:increase1m)",
                "idle": "60 * sum(namespace:amdgpu_idle_gpu_hours:increase1m)",
                "busy": _of_fleet("busy_gpus:sum")}),
            graph("Power over time", "Unattributed power went to no container.", "watt", {
                "all": _of_fleet("power_watts:sum"),
                "unattributed": _of_fleet("unattributed_watts:sum")}),
            graph("Health", "GPUs in each state but healthy.", "short",
                  {"{{state}}": 'sum by (state) (job:amdgpu_health_state:sum{state!="healthy"})'},
                  stacked=True),
        ],
        [
            table("Nodes", "Each node now, those with faults first.", ["instance"], {
                "GPUs not healthy": Column("""sum without (state)
                    (instance:amdgpu_health_state:sum{state!="healthy"})"""),
                "GPUs": Column("instance:amdgpu_gpus:count"),
                "Utilization": Column(_nodes_share(*_BUSY), RATIO),
                "VRAM": Column(_nodes_share(*_VRAM), RATIO),
                "Power": Column("instance:amdgpu_power_watts:sum", "watt"),
                "Hottest sensor": Column("instance:amdgpu_temperature_celsius:max", "celsius"),
            }, {"instance": TO_NODE}),
        ],
        [
            table("Namespaces", "Totals for the time range. The blank row is all that is no pod.",
                  ["namespace"], _bill("namespace", ["namespace"]), {"namespace": TO_NAMESPACE}),
            table("Slurm jobs", "Totals for the time range, of the 100 largest.",
                  _SLURM_JOB, _bill("slurm_job", _SLURM_JOB)),
        ],
        [
            table("Slurm users", "Held against used, in the time range. It needs Slurm's hooks.",
                  ["slurm_user"], _bill("slurm_user", ["slurm_user"])),
            table("Slurm accounts", "Held against used, in the time range.",
                  ["slurm_account"], _bill("slurm_account", ["slurm_account"])),
        ],
        [
            graph("Hottest sensor", "The highest temperature of any GPU.", "celsius",
                  {"hottest": "max(job:amdgpu_temperature_celsius:max)"}),
            table("Models", "GPUs by model and driver.", ["model", "driver_version"],
                  {"GPUs": Column("""sum by (model, driver_version)
                      (job:amdgpu_gpus_by_model:count)""")}),
            table("Firmware", "GPUs by model and version.", _VERSION,
                  {"GPUs": Column(f"sum by ({', '.join(_VERSION)}) ({hints.FLEETS_VERSIONS})")}),
        ],
    ],
)  # fmt: skip

NODE = dashboard(
    "node", "Node and GPU", "One node's GPUs. A panel is empty if the card has no such sensor.",
    [
        variable("instance", "Node", _NODES, many=False),
        variable("gpu", "GPU", f'amdgpu_up{{{_JOB}, instance="$instance"}}'),
    ],
    f'{_JOB}, instance="$instance", gpu=~"$gpu"',
    [
        [
            table("GPUs", "What each GPU is, and its state.",
                  ["instance", "gpu", "index", "model", "serial", "driver_version", "state"],
                  {"": Column(f"""amdgpu_info * on ({GPU}) group_left (state)
                                 (amdgpu_health_state == 1)""")},
                  {"gpu": TO_GPU, "state": TO_HEALTH}),
            table("Containers", "Who has memory on the GPUs now.", [*_WHO, "gpu", "partition"], {
                "VRAM": Column("amdgpu_container_memory_used_bytes", "bytes"),
                "Utilization": Column("amdgpu_container_utilization_ratio", RATIO),
            }, {"container_id": TO_CONTAINER}),
        ],
        [
            graph("Utilization", "The part of the time that the GPU was busy.", RATIO,
                  {"{{gpu}}": _rate("busy_seconds_total")}, TO_GPU),
            graph("VRAM", "VRAM in use.", "bytes", {
                "{{gpu}}": "amdgpu_memory_used_bytes", "size": "max(amdgpu_memory_size_bytes)"}),
            graph("Memory controller", "Activity of the memory controller.", RATIO,
                  {"{{gpu}}": "amdgpu_memory_controller_utilization_ratio"}, TO_GPU),
        ],
        [
            graph("Power", "Of the whole package. An MI250X's is on its first die.", "watt", {
                "{{gpu}}": _rate("energy_joules_total"), "cap": "max(amdgpu_power_cap_watts)"}),
            graph("Temperature", "Each sensor that the card has.", "celsius",
                  {"{{gpu}} {{sensor}}": "amdgpu_temperature_celsius"}, TO_GPU),
            graph("Throttling", "Time throttled. To run at the power cap is no fault.", RATIO,
                  {"{{cause}}": f"max by (cause) ({_rate('throttled_seconds_total')})"}),
        ],
        [
            graph("Clocks", "Graphics and memory clocks.", "hertz",
                  {"{{gpu}} {{clock}}": 'amdgpu_clock_hertz{clock=~"gfx|memory"}'}, TO_GPU),
            graph("PCIe traffic", "Both directions together.", "Bps",
                  {"{{gpu}}": "amdgpu_pcie_traffic_bytes_per_second"}, TO_GPU),
            graph("XGMI traffic", "All of a GPU's links together.", "Bps", {
                "{{gpu}} read": f"sum without (link) ({_rate('xgmi_read_bytes_total')})",
                "{{gpu}} written": f"sum without (link) ({_rate('xgmi_written_bytes_total')})",
            }, TO_GPU),
        ],
        [
            graph("Partition utilization", "Only for a partitioned board.", RATIO,
                  {"{{gpu}} / {{partition}}": _rate("partition_busy_seconds_total")}, TO_GPU),
            graph("Partition VRAM", "Only for a partitioned board.", "bytes",
                  {"{{gpu}} / {{partition}}": "amdgpu_partition_memory_used_bytes"}, TO_GPU),
            graph("Fan", "Only for a card with its own fan.", "rotrpm",
                  {"{{gpu}}": "amdgpu_fan_speed_rpm"}, TO_GPU),
        ],
        [
            _of_nics(table("NICs", "Each RDMA port of the node.",
                           ["nic", "port"], {
                "Link up": Column("amdgpu_nic_link_up", "bool_yes_no"),
                "Speed": Column("8 * amdgpu_nic_speed_bytes_per_second", "bps"),
            })),
            table("Nearest NICs", "As RCCL pairs them. Unknown in a guest whose PCI tree is flat.",
                  ["instance", "gpu", "nic", "path"], {"": Column("amdgpu_gpu_nic_info")},
                  {"gpu": TO_GPU}),
        ],
        [
            _of_nics(graph("RDMA traffic", "Of each port of the node.", "bps", {
                "{{nic}}:{{port}} sent": f"8 * {_rate('nic_transmit_bytes_total')}",
                "{{nic}}:{{port}} received": f"8 * {_rate('nic_receive_bytes_total')}"})),
            _of_nics(graph("NIC errors", "All kinds together, in a second.", "short",
                  {"{{nic}}:{{port}}": f"sum without (kind) ({_rate('nic_errors_total')})"})),
            _of_nics(graph("NIC congestion", "Of the port that has most, in a second.", "short",
                  {"{{kind}}": f"max by (kind) ({_rate('nic_congestion_total')})"})),
        ],
    ],
)  # fmt: skip

_WORKED = "container:amdgpu_busy_gpu_hours:increase1m"
_WASTE = _total("container", "idle_gpu_hours")
_ON_GPU = "{{instance}} {{gpu}} {{container_id}}"
_TENANTS = f"amdgpu_container_info{{{_JOB}}}"

CONTAINERS = dashboard(
    "containers", "Containers",
    "Use, waste and energy of pods, containers and Slurm jobs. On a shared GPU, all but memory "
    "is an estimate.",
    [
        variable("instance", "Node", _NODES),
        variable("namespace", "Namespace", _TENANTS),
        variable("pod", "Pod", f'amdgpu_container_info{{{_JOB}, namespace=~"$namespace"}}'),
        {"type": "textbox", "name": "container_id", "label": "Container id", "query": ".*"},
    ],
    f'{_JOB}, instance=~"$instance", namespace=~"$namespace", pod=~"$pod", '
    'container_id=~"$container_id"',
    [
        [
            stat("GPU-hours held", "Split among those who shared a GPU, in the time range.",
                 "short", f"sum({_total('container', 'held_gpu_hours')})"),
            stat("GPU-hours busy", "In the time range.", "short",
                 f"sum({_total('container', 'busy_gpu_hours')})"),
            stat("GPU-hours wasted", "Held while measured idle.", "short", f"sum({_WASTE})"),
            stat("Energy", "In the time range.", KWH,
                 f"sum({_total('container', 'energy_joules')}) / 3.6e6"),
        ],
        [
            graph("GPUs busy", "The 20 busiest. A partition counts as its part of a GPU.", "short",
                  {_NAME: f"topk(20, {_named(f'60 * {_WORKED}')})"}, TO_CONTAINER),
            graph("VRAM", "The 20 largest. Measured.", "bytes",
                  {_NAME: f"topk(20, {_named('amdgpu_container_memory_used_bytes')})"},
                  TO_CONTAINER),
            graph("Power", "The 20 that draw the most.", "watt",
                  {_NAME: f"topk(20, {_named(_rate('container_energy_joules_total'))})"},
                  TO_CONTAINER),
        ],
        [
            table("Waste", "The 100 that held the most GPU-hours of idle time.", _WHO,
                  {"GPU-hours wasted": Column(f"topk(100, {_WASTE})")},
                  {"instance": TO_NODE, "container_id": TO_CONTAINER}),
            graph("GPUs held", "Those that cannot be read are neither busy nor idle.", "short", {
                name: f"60 * sum(container:amdgpu_{name}_gpu_hours:increase1m)"
                for name in ("held", "busy", "idle")}),
        ],
        [
            graph("Clock against its job", "The 20 busy GPUs that lag their job's others most.",
                  RATIO, {_ON_GPU: f"bottomk(20, {hints.CLOCK_SHARE})"}, TO_GPU),
            graph("Power while busy", "The 20 that draw the least of their cap. A hung job's "
                  "GPUs are busy, on little power.",
                  RATIO, {_ON_GPU: f"bottomk(20, {hints.POWER_SHARE})"}, TO_GPU),
        ],
        [
            table("Totals", "For the time range, of the 100 largest.", _WHO,
                  _bill("container", ["cluster", *_WHO]),
                  {"instance": TO_NODE, "container_id": TO_CONTAINER}),
        ],
    ],
)  # fmt: skip


def _in_state(state: str) -> str:
    return f'sum(instance:amdgpu_health_state:sum{{state="{state}"}})'


def _counts(counter: str, label: str) -> str:
    return f"sum by ({label}) (increase(amdgpu_{counter}[$__rate_interval]))"


def _with_serial(findings: str) -> str:
    serials = f"topk by ({GPU}) (1, amdgpu_info)"
    return f"({findings} * on ({GPU}) group_left (serial) {serials} or on ({GPU}) {findings})"


_RECURRING = _with_serial('amdgpu_health_finding{reason="recurring"}')
_ACKNOWLEDGED = 'label_replace(amdgpu_health_acknowledged, "action", "(acknowledged)", "", "")'
_ALIKE = "cluster, model, device_id, component, version"
_SHARED_BY = f"""{hints.VERSIONS} ^ 0
    * on ({_ALIKE}) group_left () sum by ({_ALIKE}) ({hints.VERSIONS})"""
_MARGIN = """amdgpu_temperature_limit_celsius{limit="critical"}
    - ignoring (limit) amdgpu_temperature_celsius"""

HEALTH = dashboard(
    "health", "Health", "Faults, what to do about them, and the state of the exporters.",
    [variable("instance", "Node", _NODES)],
    f'{_JOB}, instance=~"$instance"',
    [
        [
            stat("Unhealthy", "GPUs that should get no work.", "short",
                 _in_state("unhealthy"), "red"),
            stat("Degraded", "GPUs that work, with a fault.", "short",
                 _in_state("degraded"), "orange"),
            stat("Unknown", "GPUs that cannot be read.", "short", _in_state("unknown"), "yellow"),
            stat("Exporters down", "Nodes whose GPUs are not watched.", "short",
                 "sum(up == bool 0)", "red"),
        ],
        [
            table("Findings", "Each fault now. The runbook has an entry for each reason.",
                  ["instance", "gpu", "serial", "state", "reason", "action"],
                  {"": Column(f"""{_with_serial("amdgpu_health_finding")}
                                  or amdgpu_node_health_finding
                                  or {_with_serial(_ACKNOWLEDGED)}""")},
                  {"instance": TO_NODE, "gpu": TO_GPU}),
            graph("Findings over time", "GPUs with each fault.", "short",
                  {"{{reason}}": "count by (reason) (amdgpu_health_finding)"}, stacked=True),
        ],
        [
            table("Boards that keep failing", "Those that were `recurring` in the time range. "
                  "`rocm-exporter history SERIAL` on the node has their record.",
                  ["serial", "instance", "gpu"],
                  {"": Column(f"max_over_time(({_RECURRING})[$__range:1m])")}, {"gpu": TO_GPU}),
            table("Rarest versions", "The 20 driver and firmware versions that fewest GPUs have.",
                  ["instance", "model", "component", "version"],
                  {"GPUs that have it": Column(f"bottomk(20, {_SHARED_BY})")},
                  {"instance": TO_NODE}),
            table("Lowest power caps", "The 20 lowest, against the usual cap of their model.",
                  ["instance", "gpu", "model"],
                  {"Cap": Column(f"bottomk(20, {hints.CAP_SHARE})", RATIO)}, {"gpu": TO_GPU}),
        ],
        [
            graph("New ECC errors", "Errors of the last four minutes or step.", "short",
                  {"{{error_type}}": _counts("ecc_errors_total", "error_type")}),
            graph("Kernel log", "Faults of the last four minutes or step.", "short",
                  {"{{event}}": _counts("events_total", "event")}),
            graph("New PCIe errors", "Errors of the last four minutes or step.", "short",
                  {"{{kind}}": _counts("pcie_errors_total", "kind")}),
        ],
        [
            table("ECC errors", "The 20 highest counts since the driver was loaded.",
                  ["instance", "gpu", "block", "error_type"],
                  {"Errors": Column("topk(20, amdgpu_ecc_errors_total > 0)")}, {"gpu": TO_GPU}),
            table("Bad pages", "The 20 highest counts.", ["instance", "gpu", "status"],
                  {"Pages": Column("topk(20, amdgpu_bad_pages > 0)")}, {"gpu": TO_GPU}),
            graph("Thermal margin", "The 10 GPUs nearest to their own critical limit.", "celsius",
                  {"{{instance}} {{gpu}}": f"bottomk(10, min by ({GPU}) ({_MARGIN}))"}, TO_GPU),
        ],
        [
            graph("Features down", "Nodes that lack each feature. Their logs say why.", "short",
                  {"{{feature}}": "sum by (feature) (amdgpu_exporter_feature_up == bool 0)"}),
            graph("Source of readings", "GPUs read through amdsmi, and through sysfs.", "short",
                  {"{{source}}": "count by (source) (amdgpu_source_info)"}, stacked=True),
            graph("Sample time", "The 10 nodes that take longest to read.", "s",
                  {"{{instance}}": "topk(10, amdgpu_exporter_sample_duration_seconds)"}, TO_NODE),
        ],
    ],
)  # fmt: skip

BOARDS = {"fleet": FLEET, "node": NODE, "containers": CONTAINERS, "health": HEALTH}
