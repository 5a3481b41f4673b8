"""What the doctor says, and its words about each feature that a snapshot reports on."""

from typing import NamedTuple

OK, NOTE, PROBLEM = "ok", "note", "PROBLEM"


class Diagnosis(NamedTuple):
    level: str
    subject: str
    text: str
    missing: str = ""  # the figures that it costs
    fix: str = ""


class Advice(NamedTuple):
    subject: str
    working: str
    missing: str
    fix: str


_NAMES = "names of containers"
ADVICE = {
    "worker": Advice(
        "sampling",
        "the process that reads the GPUs answers",
        "every reading",
        "Look in `dmesg` for a stuck driver, and check the limits on memory and processes.",
    ),
    "driver": Advice(
        "driver",
        "amdgpu",
        "every GPU",
        "Check that `lspci -d 1002:` lists the GPUs, run `modprobe amdgpu`, and read `dmesg`. "
        "In a container, point --sysfs at the host's /sys.",
    ),
    "nics": Advice(
        "NICs",
        "each one answers",
        "a NIC's link, traffic and errors",
        "Look in `dmesg` for its driver's errors. To go without NICs, set `nics: false`.",
    ),
    "amdsmi": Advice(
        "library",
        "libamd_smi",
        "UUIDs, a Radeon's name, and any metrics table that is newer than this exporter",
        "Install the amd-smi package of a ROCm as new as the driver, and set ROCM_PATH if it is "
        "not in /opt/rocm. Library and wrapper must be of one release: uninstall any other "
        "`amdsmi` from Python's path. To go without, give `--source sysfs`.",
    ),
    "processes": Advice(
        "processes",
        "the host's PID namespace and KFD's processes are visible",
        "everything per container and per process",
        "Run in the host's PID namespace (`--pid=host`, `hostPID: true`), or mount the host's "
        "/proc and point --procfs at it. KFD's topology needs access to /dev/dri.",
    ),
    "drm_clients": Advice(
        "other users",
        "their open DRM files are visible",
        "other users' graphics and video clients, and whether a GPU is unused",
        "Run as root with CAP_SYS_PTRACE.",
    ),
    "docker": Advice(
        "Docker",
        "the API names containers",
        f"{_NAMES}, their images, labels and allocations",
        "Mount the Docker or Podman socket with the right to use it, or set `docker_socket` to "
        "its path. For Podman, run `systemctl enable --now podman.socket`.",
    ),
    "kubelet_logs": Advice(
        "pod names",
        "the kubelet's log folder names pods",
        f"{_NAMES}, pods and namespaces",
        "Mount the host's /var/log/containers, or set `kubelet_logs` to its path.",
    ),
    "kubelet_socket": Advice(
        "kubelet",
        "PodResources says which pod holds which GPU",
        "pods' allocations",
        "Mount the host's /var/lib/kubelet/pod-resources or set `kubelet_socket`, run as root, "
        "and install the `grpc` extra.",
    ),
    "kernel_log": Advice(
        "kernel log",
        "it is read",
        "events, and findings such as resets, hangs and page faults",
        "Give the exporter /dev/kmsg and CAP_SYSLOG, or point --kmsg at it.",
    ),
    "container_limit": Advice(
        "containers",
        "each has series of its own",
        "the series of the containers past the limit",
        "Raise `max_containers`.",
    ),
    "store": Advice(
        "store",
        "it keeps the history",
        "the history, `recurring`, and findings that must outlast a restart",
        "Give `state_dir` a folder with room, that the exporter may write and no other uses.",
    ),
    "store_history": Advice(
        "store",
        "it has been read",
        "which GPUs are cordoned or `recurring`; schedulers keep out those that they had",
        "Mend the disk, or restore a backup to another folder.",
    ),
    "fleet_history": Advice(
        "fleet service",
        "it has told of each board",
        "a new board's faults and cordon from before; schedulers keep out those that they had",
        "Check `fleet_url`, and that the service answers.",
    ),
    "store_records": Advice(
        "store",
        "it has lost nothing",
        "those records; the bills that they touch say so",
        "Check the disk. Then run `rocm-exporter store ack` to say that you have seen this.",
    ),
    "store_disk": Advice(
        "store",
        "it is on a local disk",
        "nothing yet",
        "Stop the exporter, and move the folder. If the node has no disk, run `rocm-exporter store "
        "backup` to another machine often, and `store restore` at each boot.",
    ),
    "device_plugin": Advice(
        "scheduling",
        "AMD's device plugin asks which GPUs are sick",
        "the withdrawal of sick GPUs from scheduling",
        "Run AMD's device plugin with `-pulse=10`, and mount the socket's folder in its pod. "
        "While AMD's exporter runs, it answers instead.",
    ),
    "node_condition": Advice(
        "node condition",
        "the API server takes it",
        "the Node's condition AMDGPUUnhealthy, and its Events",
        "Check the service account's rights, and that the pod can reach the API server.",
    ),
    "device_taints": Advice(
        "device taints",
        "the API server takes them",
        "the withdrawal of sick GPUs from DRA's scheduling",
        "Check that the API server offers DeviceTaintRules, the service account's rights, and "
        "that the pod can reach the API server.",
    ),
    "pod_metadata": Advice(
        "pod metadata",
        "the API server tells of this node's pods",
        "the workloads and labels of new pods",
        "Check the service account's rights, and that the pod can reach the API server.",
    ),
    "fleet": Advice(
        "fleet service",
        "it takes this node's records",
        "this node's latest usage and faults there; they wait in the store",
        "Check that the service at `fleet_url` runs, and that `fleet_token_file` has its token "
        "for nodes.",
    ),
    "otlp": Advice(
        "OTLP",
        "pushes arrive",
        "every figure at the collector",
        "Check `otlp_endpoint` and the OTEL_EXPORTER_OTLP_* variables against the collector's.",
    ),
    "remote": Advice(
        "upstream",
        "the exporter that this one reads answers",
        "every reading",
        "Check that the exporter at `url` runs, and the `remote` credentials.",
    ),
}


def unknown_feature(name: str) -> Advice:
    """For one that a newer exporter reports."""
    return Advice(name, "it works", "", "See the exporter's log.")
