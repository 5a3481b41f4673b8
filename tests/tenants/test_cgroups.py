import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from rocm_exporter.capture.anonymizer import Anonymizer
from rocm_exporter.hardware.procfs import read_cgroups
from rocm_exporter.tenants.cgroups import Tenant, tenant_of

ID, INNER = "3f" * 32, "a9" * 32
UID = "0c8d4a1e-7b52-4f0a-9d3e-5a6b7c8d9e0f"
UID_, STATIC = UID.replace("-", "_"), UID.replace("-", "")
BURSTABLE = f"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{UID_}.slice"
ROOTLESS = "/user.slice/user-1000.slice/user@1000.service/user.slice"
DOCKER, PODMAN, HOST = Tenant(ID, "docker"), Tenant(ID, "podman"), Tenant("host")
JOB = Tenant("job_912", "slurm", slurm_job_id="912")
SLUID = "s5K1KKYAYG5D00"
STEP, V1_STEP = "system.slice/slurmstepd.scope/job_912/step_0", "slurm/uid_0/job_912/step_0"
JOB_IN_POD = Tenant(f"job_912_{ID[:12]}", "slurm", UID, "912", inside=ID)
JOB_IN_DOCKER = replace(JOB_IN_POD, pod_uid="")
JOB_BESIDE = Tenant(f"job_912_{STATIC[:12]}", "slurm", UID, "912")
LXC, PBS = Tenant("lxc_web", "lxc", name="web"), Tenant("pbs_77.head", "pbs", name="77.head")
NOMAD = Tenant(f"nomad_{UID}.train.v2", "nomad", name="train.v2")

CASES = {
    f"/docker/{ID}": DOCKER,
    f"/{ID}": Tenant(ID),
    f"/system.slice/docker-{ID}.scope": DOCKER,
    f"/kubepods/besteffort/pod{UID}/{ID}": Tenant(ID, "", UID),
    f"/kubepods/burstable/pod{STATIC}/{ID}": Tenant(ID, "", STATIC),
    f"/kubepods/pod{UID}/{ID}": Tenant(ID, "", UID),
    f"{BURSTABLE}/cri-containerd-{ID}.scope": Tenant(ID, "containerd", UID),
    f"/kubepods.slice/kubepods-pod{UID_}.slice/cri-containerd-{ID}.scope": Tenant(
        ID, "containerd", UID
    ),
    f"{BURSTABLE}/crio-{ID}.scope": Tenant(ID, "cri-o", UID),
    f"{BURSTABLE}/docker-{ID}.scope": Tenant(ID, "docker", UID),
    f"/system.slice/containerd.service/kubepods-pod{UID_}:cri-containerd:{ID}": Tenant(
        ID, "containerd", UID
    ),
    f"/containerd.service/kubepods-burstable-pod{UID_}.slice:cri-containerd:{ID}": Tenant(
        ID, "containerd", UID
    ),
    f"/kubepods/burstable/pod{UID}/{ID}/kube-proxy": Tenant(ID, "", UID),
    f"{BURSTABLE}/crio-{ID}.scope/container": Tenant(ID, "cri-o", UID),
    f"/system.slice/k3s.service{BURSTABLE}/cri-containerd-{ID}.scope": Tenant(
        ID, "containerd", UID
    ),
    f"{ROOTLESS}/libpod-{ID}.scope": PODMAN,
    f"{ROOTLESS}/libpod-{ID}.scope/container": PODMAN,
    f"/machine.slice/libpod-{ID}.scope": PODMAN,
    f"/libpod_parent/libpod-{ID}": PODMAN,
    # A Podman pod is a parent with an id of its own.
    f"/libpod_parent/{INNER}/libpod-{ID}": PODMAN,
    f"/machine.slice/machine-libpod_pod_{INNER}.slice/libpod-{ID}.scope": PODMAN,
    f"/system.slice/train.service/libpod-payload-{ID}": PODMAN,
    f"/machine.slice/libpod-conmon-{ID}.scope": HOST,
    f"{BURSTABLE}/crio-conmon-{ID}.scope": HOST,
    "/slurm/uid_1000/job_912/step_0/task_0": JOB,
    "/slurm_node7/uid_1000/job_912/step_batch": JOB,
    "/system.slice/slurmstepd.scope/job_912/step_0/user/task_0": JOB,
    "/system.slice/node7_slurmstepd.scope/job_912/step_extern": JOB,
    f"/system.slice/slurmstepd.scope/{SLUID}/step_0": Tenant(f"job_{SLUID}", "slurm", "", SLUID),
    "/system.slice/slurmstepd.scope/system": HOST,
    # Slurm in a container
    f"{BURSTABLE}/cri-containerd-{ID}.scope/{STEP}": JOB_IN_POD,
    f"{BURSTABLE}/cri-containerd-{ID}.scope/{STEP}/libpod-{INNER}": JOB_IN_POD,
    f"/kubepods/pod{UID}/{ID}/{V1_STEP}": JOB_IN_POD,
    f"{BURSTABLE}/{STEP}": JOB_BESIDE,
    f"{BURSTABLE}/{STEP}/libpod-{INNER}": JOB_BESIDE,
    f"/system.slice/docker-{ID}.scope/{STEP}": JOB_IN_DOCKER,
    f"/system.slice/docker-{ID}.scope/system.slice/slurmstepd.scope/system": DOCKER,
    f"/lxc.payload.web/{STEP}": Tenant("job_912_lxc_web", "slurm", "", "912", name="web"),
    # LXC and Incus
    "/lxc.payload.web": LXC,
    "/lxc.payload.web/system.slice/llama.service": LXC,
    "/lxc.payload/web/init.scope": LXC,
    "/lxc/web/ns/init.scope": LXC,
    "/../../lxc.payload.web": LXC,
    "/lxc.payload.vision_web": Tenant("lxc_vision_web", "lxc", name="vision_web"),
    f"{ROOTLESS}/run-r1.scope/lxc.payload.web": replace(LXC, id="lxc-1000_web"),
    "/lxc.monitor.web": HOST,
    "/system.slice/lxc/web": HOST,
    # Nomad
    f"/nomad.slice/share.slice/{UID}.train.v2.scope": NOMAD,
    f"/nomad.slice/reserve.slice/{UID}.train.v2.scope/child": NOMAD,
    f"/nomad.slice/{UID}.train.v2.scope": NOMAD,
    f"/nomad/{UID}.train.v2": NOMAD,
    f"/nomad/reserve/{UID}.train.v2": NOMAD,
    f"/nomad.slice/docker-{ID}.scope": DOCKER,
    "/nomad/share": HOST,
    "/system.slice/nomad.service": HOST,
    # PBS
    "/pbs_jobs.service/jobid/77.head": PBS,
    "/pbs_jobs.service/jobs/77.head/child": PBS,
    "/pbspro.service/jobid/77.head": PBS,
    "/pbspro/77.head": PBS,
    "/pbspro.slice/pbspro-77.head.slice": PBS,
    "/pbs_jobs.service/jobid/77[3].head": Tenant("pbs_77[3].head", "pbs", name="77[3].head"),
    "/pbs_jobs.service/jobid": HOST,
    # Nested
    f"/lxc.payload.web/system.slice/docker-{ID}.scope": LXC,
    "/lxc.payload.web/lxc.payload.inner": LXC,
    f"/lxc.payload.web/kubepods/pod{UID}/{ID}": Tenant(ID, "", UID),
    f"/docker/{ID}/lxc.payload.web": DOCKER,
    f"/{STEP}/lxc.payload.web": JOB,
    f"/{STEP}/kubepods/pod{UID}/{ID}": Tenant(ID, "", UID, "912"),
    "/pbs_jobs.service/jobid/77.head/lxc.payload.web": PBS,
    f"/pbs_jobs.service/jobid/77.head/libpod-{ID}": PODMAN,
    f"/docker/{ID}/docker/{INNER}": DOCKER,
    f"/kubepods/pod{UID}/{ID}/docker/{INNER}": Tenant(ID, "", UID),
    f"/docker/{INNER}/kubepods/pod{UID}/{ID}": Tenant(ID, "", UID),
    f"/slurm/uid_1/job_912/step_0/libpod-{ID}": Tenant(ID, "podman", "", "912"),
    # From inside a cgroup namespace
    f"/../docker-{ID}.scope": DOCKER,
    f"/../../pod{UID}/{ID}": Tenant(ID, "", UID),
    f"/../../kubepods-burstable-pod{UID_}.slice/crio-{ID}.scope": Tenant(ID, "cri-o", UID),
    "/../../job_912/step_0": JOB,
    "/../slurmstepd.scope/job_912": JOB,
    "/": HOST,
    "/user.slice/user-1000.slice/session-3.scope": HOST,
    f"{ROOTLESS}/job_912": HOST,
    f"/docker/{ID[:-1]}": HOST,
}


@pytest.mark.parametrize("path", CASES)
def test_owner(path):
    assert tenant_of((path,)) == CASES[path]


@pytest.mark.parametrize(
    ("text", "owner"),
    [
        (f"0::/system.slice/docker-{ID}.scope\n", DOCKER),
        (f"12:rdma:/\n4:cpu,cpuacct:/docker/{ID}\n1:name=systemd:/docker/{ID}\n", DOCKER),
        (f"5:devices:/docker/{ID}\n0::/system.slice/containerd.service\n", DOCKER),
        ("9:pids:/system.slice/slurmd.service\n3:freezer:/slurm/uid_1/job_912/step_0\n0::/\n", JOB),
        (f"0::/kubepods-pod{UID_}:cri-containerd:{ID}\n", Tenant(ID, "containerd", UID)),
        (f"9:pids:/docker/{ID}\n3:freezer:/docker/{ID}/{V1_STEP}\n", JOB_IN_DOCKER),
        (f"9:pids:/kubepods/pod{UID}/{ID}\n3:freezer:/{V1_STEP}\n", JOB_IN_POD),
        (f"3:freezer:/{V1_STEP}\n0::{ROOTLESS}/libpod-{ID}.scope\n", PODMAN),
        (f"4:cpuset:/nomad/share\n3:freezer:/nomad/{UID}.train.v2\n", NOMAD),
    ],
    ids=[
        *("v2", "v1", "hybrid", "one hierarchy", "colons", "a job in a container"),
        *("a pod's job at the root", "rootless in a job", "Nomad"),
    ],
)
def test_cgroup_file(tmp_path, text, owner):
    (tmp_path / "7").mkdir()
    (tmp_path / "7/cgroup").write_text(text)
    assert tenant_of(read_cgroups(str(tmp_path), 7)) == owner


segments = st.sampled_from([part for path in CASES for part in path.split("/")]) | st.text()


@given(st.lists(segments).map("/".join))
def test_any_path_has_an_owner_that_it_names(path):
    owner = tenant_of((path,))
    assert owner == HOST or (owner.name or owner.slurm_job_id or owner.id) in path


@pytest.mark.parametrize("path", [path for path, owner in CASES.items() if owner.name])
def test_a_capture_hides_a_tenants_name_and_keeps_its_kind(path):
    owner = tenant_of((Anonymizer().file("proc/7/cgroup", path),))
    assert owner.runtime == CASES[path].runtime
    assert owner.name != CASES[path].name


def test_a_very_long_path():
    assert tenant_of(("/" + "a:pod-" * 100_000,)) == HOST
