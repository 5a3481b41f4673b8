"""Every setting, declared once. The flags, variables, config keys and reference come from here."""

import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from rocm_exporter._helpers.cgroup_patterns import mistake_in

AUTO, OFF = "auto", "off"
DAY = 86400
MAX_OCCASIONS = 100  # of each kind, that are remembered for a board
# Empty, as from `--pod "$UNSET"`, these would show more than was meant.
NEVER_EMPTY = ("namespace", "pod", "container", "web_config_file", "token_file")


class SettingsError(ValueError):
    """A setting is wrong. The message is one line, and names it."""


def about(description: str, flag: str | None = None, metavar: str = "", **limits: Any) -> Meta:
    """Describe a setting. Only one with a `flag` is also an option of the command."""
    return Meta(description=description, extra={"flag": flag, "metavar": metavar}, **limits)


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A group of settings."""


# The reasons in health/rules.py, but for `cordoned` and `no_data`, which shows at each start.
FaultReason = Literal[
    "recurring", "lost", "unbound", "unresponsive", "reset_failed", "ecc_uncorrectable",
    "bad_page_limit", "temperature_critical", "firmware_frozen", "clock_stuck",
    "firmware_unresponsive", "ecc_deferred", "hardware_error", "ecc_correctable_rate",
    "pages_pending", "pages_retired", "temperature_high", "thermal_throttling", "pcie_width",
    "pcie_error", "pcie_replays", "xgmi_link_down", "reset", "hive_reset", "ring_timeout",
    "queue_hang", "gpus_missing", "nic_down", "nic_flapping", "nic_slow", "nic_errors",
]  # fmt: skip


class Thresholds(Section, frozen=True, kw_only=True):
    unhealthy: Annotated[
        tuple[FaultReason, ...],
        about(
            "Reasons of [findings](runbook.md#findings) that count as unhealthy at this site, "
            "and not only degraded, such as `[xgmi_link_down, nic_down]`."
        ),
    ] = ()
    uncorrectable_errors: Annotated[
        int, about("How many uncorrectable ECC errors a healthy GPU may have.", ge=0)
    ] = 0
    deferred_errors: Annotated[
        int, about("How many deferred ECC errors a healthy GPU may have.", ge=0)
    ] = 0
    correctable_errors_per_hour: Annotated[
        int, about("How many new correctable ECC errors a healthy GPU may have in an hour.", ge=0)
    ] = 100
    retired_pages: Annotated[
        int, about("How many bad memory pages a healthy GPU may have.", ge=0)
    ] = 128  # the driver's own limit on MI200 and MI300X; one bad row takes 16
    pcie_replays_per_hour: Annotated[
        int, about("How many new PCIe replays a healthy link may have in an hour.", ge=0)
    ] = 500
    nic_flaps_per_hour: Annotated[
        int, about("How often a healthy NIC's port may lose its link in an hour.", ge=0)
    ] = 2  # reseating a cable costs one or two
    nic_errors_per_hour: Annotated[
        int,
        about("How many new errors of one kind a healthy NIC's link may have in an hour.", ge=0),
    ] = 120
    nic_bring_up_seconds: Annotated[
        float, about("How long after a boot the NICs' links may take to settle.", ge=0, le=DAY)
    ] = 600.0
    apu_critical_celsius: Annotated[
        float,
        about("The critical temperature to assume for an APU, which reports none.", gt=0, le=200),
    ] = 105.0  # a Ryzen's firmware holds it at 95 or 100 C under load
    temperature_margin_celsius: Annotated[
        float,
        about("How many degrees below its critical temperature a GPU counts as hot.", ge=0, le=50),
    ] = 0.0
    temperature_hysteresis_celsius: Annotated[
        float, about("How many degrees a hot GPU must cool before its finding clears.", ge=0, le=50)
    ] = 5.0
    throttled_ratio: Annotated[
        float, about("The fraction of the time for which heat may slow a healthy GPU.", ge=0, le=1)
    ] = 0.1
    sustain_seconds: Annotated[
        float,
        about("How long throttling or a stuck clock must last to become a finding.", ge=0, le=DAY),
    ] = 60.0
    recovery_seconds: Annotated[
        float,
        about("How long a fault that comes and goes must be gone before it clears.", ge=0, le=DAY),
    ] = 60.0
    event_seconds: Annotated[
        float, about("How long a fault in the kernel log counts against a GPU.", gt=0, le=30 * DAY)
    ] = 600.0
    incident_seconds: Annotated[
        float,
        about("A board's faults that are this close in time count as one occasion.", ge=0, le=DAY),
    ] = 600.0
    recurring_faults: Annotated[
        int,
        about(
            "On how many separate occasions a board must have an uncorrectable error, fail a reset "
            "or be lost to get the finding `recurring`. 0 turns this off.",
            ge=0,
            le=MAX_OCCASIONS,
        ),
    ] = 2
    recurring_faults_seconds: Annotated[
        float, about("The period in which `recurring_faults` are counted.", gt=0, le=400 * DAY)
    ] = 30.0 * DAY
    recurring_resets: Annotated[
        int,
        about(
            "How many resets give a board the finding `recurring`. Resets that are blamed on an "
            "application do not count. 0 turns this off.",
            ge=0,
            le=MAX_OCCASIONS,
        ),
    ] = 4  # one fault can bring three: the driver's, its retry, and the operator's
    recurring_resets_seconds: Annotated[
        float, about("The period in which `recurring_resets` are counted.", gt=0, le=400 * DAY)
    ] = 1.0 * DAY


class SamplerSettings(Section, frozen=True, kw_only=True):
    """The settings that sampling needs. They are the keywords of `Sampler`."""

    interval: Annotated[
        float,
        about(
            "The time between two samples of the GPUs.", "--interval", "SECONDS", ge=0.01, le=3600
        ),
    ] = 5.0
    deadline: Annotated[
        float, about("How long a read of a GPU may take before it counts as hung.", ge=0.1, le=600)
    ] = 5.0
    sysfs: Annotated[str, about("Where sysfs is mounted.", "--sysfs", "DIR")] = "/sys"
    procfs: Annotated[str, about("Where the host's procfs is mounted.", "--procfs", "DIR")] = (
        "/proc"
    )
    source: Annotated[
        Literal["auto", "sysfs"],
        about(
            "How to read the GPUs. `auto` uses libamd_smi where it can. `sysfs` reads only the "
            "driver's files, and never loads that library.",
            "--source",
            "auto|sysfs",
        ),
    ] = "auto"
    rocm_path: Annotated[
        str | None,
        about(
            "The ROCm folder to load libamd_smi from. If this is not set, the exporter tries "
            "`$ROCM_PATH`, `/opt/rocm` and the distribution's package. It then skips the library "
            "if the setting `sysfs` shows other devices than `/sys`, the only place that the "
            "library reads."
        ),
    ] = None
    kmsg: Annotated[
        str,
        about(
            "Where to read the kernel log: the device, a FIFO or file with the same records, or "
            "`off`.",
            "--kmsg",
            "PATH",
        ),
    ] = "/dev/kmsg"
    expect_gpus: Annotated[
        int | None,
        about("Report a fault if the node has fewer GPUs than this.", "--expect-gpus", "COUNT"),
    ] = None
    nics: Annotated[bool, about("Read the node's [RDMA NICs](network.md), if it has any.")] = True
    docker_socket: Annotated[
        str,
        about(
            "The path of Docker's or Podman's API socket, which gives containers' names. `auto` "
            "tries the usual paths, and `off` goes without."
        ),
    ] = AUTO
    kubelet_logs: Annotated[
        str,
        about(
            "The kubelet's folder of container logs, whose file names give pods' names. `auto` "
            "tries the usual paths, and `off` goes without."
        ),
    ] = AUTO
    kubelet_socket: Annotated[
        str,
        about(
            "The path of the kubelet's PodResources socket, which says which pod was given which "
            "GPU. `auto` tries the usual paths, and `off` goes without."
        ),
    ] = AUTO
    container_labels: Annotated[
        tuple[str, ...],
        about("The Docker or Podman labels to copy to a container and its usage.", max_length=64),
    ] = ()
    pod_metadata: Annotated[
        bool,
        about(
            "Watch the pods of the Kubernetes Node that `$NODE_NAME` names, for each one's "
            "workload and labels.",
            "--pod-metadata",
        ),
    ] = False
    pod_labels: Annotated[
        tuple[str, ...],
        about("The labels of a pod to copy to its containers and their usage.", max_length=64),
    ] = ()
    namespace_labels: Annotated[
        tuple[str, ...],
        about("The same for the labels of its namespace. A pod's own label wins.", max_length=64),
    ] = ()
    cgroup_patterns: Annotated[
        tuple[str, ...],
        about(
            "Further cgroups to count as containers, such as `/system.slice/train-*.service`. See "
            "[Containers](containers.md#a-pattern-of-your-own).",
            max_length=64,
        ),
    ] = ()
    max_containers: Annotated[
        int,
        about(
            "How many containers get series of their own. Any more are added together under the id "
            "`other`.",
            ge=1,
        ),
    ] = 2000
    occupancy: Annotated[
        Literal["containers", "processes", "off"],
        about(
            "When to read occupancy, by which a shared GPU's load is divided: when several "
            "`containers` share the GPU, when several `processes` do, or never (`off`)."
        ),
    ] = "containers"
    cluster: Annotated[
        str,
        about(
            "The name of this node's cluster, which is kept with its usage. If this is not set, a "
            "Slurm job has Slurm's own.",
            "--cluster",
            "NAME",
            max_length=256,
        ),
    ] = ""
    ignore_holders: Annotated[
        tuple[str, ...],
        about(
            "The containers that are never billed for holding a GPU, as patterns of a name or of "
            "`NAMESPACE/POD`, such as `monitoring/*`.",
            max_length=256,
        ),
    ] = ()
    state_dir: Annotated[str, about("The folder of the store, `auto` or `off`.")] = OFF
    simulated: Annotated[bool, about("Label the data as coming from a simulated node.")] = False
    health: Thresholds = Thresholds()

    def __post_init__(self) -> None:
        for name, value in msgspec.structs.asdict(self).items():
            if isinstance(value, str) and "\0" in value:
                raise ValueError(f"{name}: holds a NUL character")
        if self.expect_gpus is not None and self.expect_gpus < 0:
            raise ValueError("expect_gpus: must not be negative")
        for pattern in self.cgroup_patterns:
            if mistake := mistake_in(pattern):
                raise ValueError(f"cgroup_patterns: {pattern!r:.80}: {mistake}")
        keys: dict[str, str] = {}  # by their names in a metric
        for name in ("container_labels", "pod_labels", "namespace_labels"):
            for key in getattr(self, name):
                if keys.setdefault(label_name(key), key) != key:
                    raise ValueError(f"{name}: two of them would be called {label_name(key)}")
                if name != "container_labels" and not self.pod_metadata:
                    raise ValueError(f"{name}: needs pod_metadata")

    @property
    def label_keys(self) -> tuple[str, ...]:
        """Of every label that a container may be given."""
        keys = (*self.container_labels, *self.pod_labels, *self.namespace_labels)
        return tuple(dict.fromkeys(keys))


class RemoteSettings(Section, frozen=True, kw_only=True):
    token_file: Annotated[
        str | None, about("A file that holds the token of the exporter at `url`.")
    ] = None
    username: Annotated[str | None, about("A user name to give that exporter instead.")] = None
    password_file: Annotated[str | None, about("A file that holds that user's password.")] = None
    ca_file: Annotated[
        str | None, about("The CA certificate to trust, instead of the system's.")
    ] = None
    server_name: Annotated[
        str | None, about("The name to expect in its certificate, instead of the host in `url`.")
    ] = None
    cert_file: Annotated[str | None, about("A client certificate to show that exporter.")] = None
    key_file: Annotated[str | None, about("The key of that certificate.")] = None


class ServeSettings(SamplerSettings, frozen=True, kw_only=True):
    """All settings of the commands. They are the keys of the config file."""

    version: Annotated[Literal[1], about("The version of the config file's format.")] = 1
    listen: Annotated[
        str, about("The address to serve HTTP on, or `off`.", "--listen", "HOST:PORT")
    ] = ":9477"
    state_dir: Annotated[
        str,
        about(
            "The folder of the store, which keeps faults and usage, or `off`. `auto` means "
            "`$STATE_DIRECTORY` if that is set, or else `/var/lib/rocm-exporter` if that exists.",
            "--state-dir",
            "DIR|auto|off",
        ),
    ] = AUTO
    token_file: Annotated[
        str | None,
        about(
            "A file that holds a bearer token, which opens every route. With it, a stranger gets "
            "only the probes.",
            "--token-file",
            "FILE",
        ),
    ] = None
    public_metrics: Annotated[
        bool, about("Serve `/metrics` and the routes below it to callers without that token too.")
    ] = False
    web_config_file: Annotated[
        str | None,
        about(
            "A file that turns on TLS and passwords, in Prometheus's web config format.",
            "--web.config.file",
            "FILE",
        ),
    ] = None
    otlp_endpoint: Annotated[
        str | None,
        about(
            "Push metrics to this OTLP receiver, such as `http://HOST:4318`.",
            "--otlp-endpoint",
            "URL",
        ),
    ] = None
    otlp_names: Annotated[
        Literal["opentelemetry", "prometheus"],
        about(
            "Which metric names to push. `prometheus` pushes the names and labels of `/metrics`, "
            "which the supplied alerts and dashboards need.",
            "--otlp-names",
            "opentelemetry|prometheus",
        ),
    ] = "opentelemetry"
    fleet_url: Annotated[
        str | None,
        about(
            "Send this node's usage and faults to the [fleet service](fleet.md) at this URL.",
            "--fleet-url",
            "URL",
        ),
    ] = None
    fleet_token_file: Annotated[
        str | None, about("A file that holds that service's token for nodes.")
    ] = None
    fleet_interval: Annotated[
        float, about("The time between two sends to that service.", ge=0.1, le=3600)
    ] = 60.0
    fleet_ca_file: Annotated[
        str | None, about("The CA certificate to trust for that service, instead of the system's.")
    ] = None
    fleet_cert_file: Annotated[str | None, about("A client certificate to show it.")] = None
    fleet_key_file: Annotated[str | None, about("The key of that certificate.")] = None
    url: Annotated[
        str | None,
        about("Ask the exporter or fleet service at this URL, not this node.", "--url", "URL"),
    ] = None
    remote: RemoteSettings = RemoteSettings()
    namespace: Annotated[
        str | None, about("Show only this namespace's pods and GPUs.", "--namespace", "NAME")
    ] = None
    pod: Annotated[
        str | None, about("Show only this pod of `namespace`, and its GPUs.", "--pod", "NAME")
    ] = None
    container: Annotated[
        str | None, about("Show only this container and its GPUs.", "--container", "NAME_OR_ID")
    ] = None
    exclude_metrics: Annotated[
        tuple[str, ...],
        about(
            "The metrics to leave out of `/metrics` and OTLP, as patterns such as `amdgpu_xgmi_*`.",
            max_length=256,
        ),
    ] = ()
    amd_prefix: Annotated[
        str,
        about(
            "A prefix for the metric names on `/metrics/amd`, such as `amd_`.",
            pattern=r"^([a-zA-Z_][a-zA-Z0-9_]*)?\Z",
        ),
    ] = ""
    device_plugin_socket: Annotated[
        str | None,
        about(
            "The path of a socket on which to tell AMD's Kubernetes device plugin which GPUs are "
            "out of service. `auto` means the usual path, where it is no fault if no plugin asks."
        ),
    ] = None
    node_condition: Annotated[
        bool,
        about(
            "Publish the condition `AMDGPUUnhealthy`, and Events, on the Kubernetes Node that "
            "`$NODE_NAME` names.",
            "--node-condition",
        ),
    ] = False
    device_taints: Annotated[
        bool,
        about(
            "Keep a Kubernetes DeviceTaintRule for each GPU that is out of service, so that DRA "
            "gives it to no new claim.",
            "--device-taints",
        ),
    ] = False
    log_format: Annotated[
        Literal["text", "json"], about("The format of the log.", "--log-format", "text|json")
    ] = "text"
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], about("The lowest level of message to log.")
    ] = "info"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in NEVER_EMPTY:
            value = getattr(self, name)
            if value is not None and not value.strip():
                raise ValueError(f"{name}: must not be empty; to go without, leave it out")


def label_name(key: str) -> str:
    """The metric label that carries a container's label."""
    return "label_" + re.sub(r"[^a-zA-Z0-9_]", "_", key)
