"""Who owns a process, from its cgroup paths alone.

Nothing is anchored at the root: inside a cgroup namespace, paths start with /../ and lack the
ancestors that they share with ours.
"""

import functools
import re
from typing import NamedTuple

from rocm_exporter._helpers.cgroup_patterns import matching_cgroup
from rocm_exporter.model import Frozen

HOST = "host"
COMMAND = "command"  # that `run` started. Its processes have this in place of a cgroup's path
SHORT_ID_LENGTH = 12

_CONTAINER = re.compile(
    r"(?:(?P<runtime>docker|cri-containerd|crio|libpod|nerdctl)-(?:payload-)?|.*:(?P<colon>[\w-]+):)?"
    r"(?P<id>[0-9a-f]{64})(?:\.scope)?"
)
_POD = re.compile(r"(?:^|[/-])pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})(?![0-9a-f])")
# Slurm 26.05 names a job's folder by its SLUID, and earlier versions by its number.
_SLURM_JOB = re.compile(
    r"(?:slurmstepd\.scope|/slurm(?:_[^/]+)?/uid_\d+|/\.\.(?:/uid_\d+)?)"
    r"/(?:job_(\d{1,12})|(s[0-9A-Z]{13}))(?:/|$)"
)
_RUNTIMES = {
    "cri-containerd": "containerd",
    "nerdctl": "containerd",
    "crio": "cri-o",
    "libpod": "podman",
}
# Tenants that a folder names, by runtime.
_NAMED = (
    # LXC 4 and later, and so Incus and LXD; LXC 3.1; earlier ones, and Proxmox
    ("lxc", re.compile(r"(?:/lxc\.payload[./]|^(?:/\.\.)*/lxc/)(?P<name>[^/]+)")),
    # An allocation's id and a task's name, as in Nomad's client/lib/cgroupslib
    (
        "nomad",
        re.compile(
            r"/(?:nomad|share|reserve|\.\.)(?:\.slice)?"
            r"/(?P<within>[0-9a-f]{8}-[0-9a-f-]{27}\.)(?P<name>[^/]+?)(?:\.scope)?(?:/|$)"
        ),
    ),
    # The hook pbs_cgroups, with its default prefix of today and of earlier versions
    ("pbs", re.compile(r"/(?:pbs(?:_jobs|pro)\.service/job(?:id|s)|pbspro)/(?P<name>\d[^/]*)")),
    ("pbs", re.compile(r"/pbspro\.slice/pbspro-(?P<name>\d[^/]*)\.slice(?:/|$)")),
)
_USER = re.compile(r"/user-(\d{1,10})\.slice/")


class Tenant(Frozen, frozen=True):
    """Whom a process is billed to."""

    id: str
    runtime: str = ""
    pod_uid: str = ""
    slurm_job_id: str = ""
    inside: str = ""  # of a Slurm job, the id of the container that slurmd runs in
    name: str = ""  # where the path tells it, and so no lookup does

    @property
    def is_container(self) -> bool:
        """One that an engine or the kubelet may know by `id`."""
        return self.id != HOST and self.runtime != "slurm" and not self.name


class _Marks(NamedTuple):
    """What one path shows."""

    pod_uid: str
    container: Tenant | None  # with a job's id if it is within that job
    job_id: str
    named: Tenant | None


@functools.lru_cache(maxsize=2048)  # the default of `max_containers` fits
def tenant_of(paths: tuple[str, ...], patterns: tuple[str, ...] = ()) -> Tenant:
    """On cgroup v1 each of a process's hierarchies may tell only a part.

    The operator's `patterns` divide what would otherwise be the host.
    """
    if paths == (COMMAND,):
        return Tenant(COMMAND, name=COMMAND)
    marks = [_marks(path) for path in paths]
    pod_uid = next((each.pod_uid for each in marks if each.pod_uid), "")
    job_id = next((each.job_id for each in marks if each.job_id), "")
    containers = [each.container for each in marks if each.container]
    named = [each.named for each in marks if each.named]
    container = max(containers, key=lambda tenant: bool(tenant.slurm_job_id), default=None)
    if job_id and not (container and _is_within_job(container, marks)):
        return _job(job_id, pod_uid, container)
    return container or next(iter(named), None) or _by_pattern(paths, patterns)


def _is_within_job(container: Tenant, marks: list[_Marks]) -> bool:
    if any(each.container and each.job_id for each in marks):
        return bool(container.slurm_job_id)
    # No hierarchy shows both. Only rootless Podman leaves a job's own hierarchies as they were.
    return container.runtime == "podman"


def _job(job_id: str, pod_uid: str, container: Tenant | None) -> Tenant:
    """Two pods of one node may run two clusters, or two nodes of one job."""
    if container and container.name:
        return Tenant(f"job_{job_id}_{container.id}", "slurm", "", job_id, name=container.name)
    inside = container.id if container else ""
    place = (inside or pod_uid.replace("-", ""))[:SHORT_ID_LENGTH]
    return Tenant(f"job_{job_id}_{place}".removesuffix("_"), "slurm", pod_uid, job_id, inside)


def _marks(path: str) -> _Marks:
    pod = _POD.search(path)
    job = _SLURM_JOB.search(path)
    job_id = job[1] or job[2] if job else ""
    job_at = job.end() - 1 if job else len(path)
    if pod and pod.start() >= job_at:  # a cluster that a job has started
        return _Marks("", _container(path, pod, job_id), job_id, None)
    # Of nested containers the outermost is the tenant, unless it is a node that runs pods.
    pod_uid = _pod_uid(pod)
    named_at, named = _named(path)
    around = path[: job_at + 1]
    if not pod and named and named.runtime == "lxc" and named_at < job_at:
        return _Marks("", _container(path[:named_at], None, "") or named, job_id, None)
    container = _container(around, pod, "")
    if job and not container and not pod:
        container = _container(path, None, job_id)
    return _Marks(pod_uid, container, job_id, named)


def _pod_uid(pod: re.Match[str] | None) -> str:
    return pod[1].replace("_", "-") if pod else ""


def _container(path: str, pod: re.Match[str] | None, job_id: str) -> Tenant | None:
    segments = path[path.rfind("/", 0, pod.start(1)) + 1 if pod else 0 :].split("/")
    for parent, segment in zip(["", *segments], segments, strict=False):
        match = _CONTAINER.fullmatch(segment)
        if match and (match["runtime"] or parent != "libpod_parent"):  # that would be a Podman pod
            runtime = match["runtime"] or match["colon"] or ("docker" if parent == "docker" else "")
            return Tenant(match["id"], _RUNTIMES.get(runtime, runtime), _pod_uid(pod), job_id)
    return None


def _named(path: str) -> tuple[int, Tenant | None]:
    """The outermost, and where it starts."""
    found = [(match, runtime) for runtime, shape in _NAMED if (match := shape.search(path))]
    if not found:
        return 0, None
    match, runtime = min(found, key=lambda each: each[0].start())
    # Users name their own cgroups, so theirs must not pass for root's or for each other's.
    user = _USER.search(path, 0, match.start() + 1)
    prefix = f"{runtime}-{user[1]}" if user else runtime
    own_id = f"{prefix}_{match.groupdict().get('within', '')}{match['name']}"
    return match.start(), Tenant(own_id, runtime, name=match["name"])


def _by_pattern(paths: tuple[str, ...], patterns: tuple[str, ...]) -> Tenant:
    for path in paths:
        if cgroup := matching_cgroup(path, patterns):
            return Tenant(cgroup, "cgroup", name=cgroup.rpartition("/")[2])
    return Tenant(HOST)
