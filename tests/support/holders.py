"""Slurm's hooks and the kubelet, as they act on a lockstep node."""

from pathlib import Path

from rocm_exporter.model import Container
from rocm_exporter.slurm.hooks import record
from rocm_exporter.slurm.records import HookTime
from rocm_exporter.tenants.lookup import DeviceHolder, LookupResult


def slurmd_environment(number, gpus, **more):
    """As Slurm 24.11 gives it to a prolog, with no PATH. `more` is named as after `SLURM_`."""
    values = {
        "job_id": number,
        "job_user": "ada",
        "job_account": "physics",
        "job_partition": "gpu",
        "job_gpus": ",".join(map(str, gpus)),
        "script_context": "prolog_slurmd",
        "conf": "/nonexistent/slurm.conf",
    }
    return {f"SLURM_{name.upper()}": str(value) for name, value in (values | more).items()}


class Hooks:
    """Runs the hooks' own code on the node's fake clock. Slurm's times are whole seconds."""

    def __init__(self, bench):
        self._bench, self._running, self.said = bench, {}, []
        self._conf = bench.node.root / "etc/slurm/slurm.conf"
        files = {"slurm.conf": "PrologFlags=Alloc", "gres.conf": "AutoDetect=rsmi"}
        bench.node.tree.write("etc/slurm", files)

    def prolog(self, number, gpus, **more):
        numbers = [gpu if isinstance(gpu, int) else self._number_of(gpu) for gpu in gpus]
        more = {"job_start_time": int(self._bench.wall), "conf": self._conf} | more
        self._running[number] = slurmd_environment(number, numbers, **more)
        self._run("prolog", self._running[number])

    def epilog(self, number, seconds_late=0):
        end = str(int(self._bench.wall - seconds_late))
        more = {"SLURM_JOB_END_TIME": end, "SLURM_SCRIPT_CONTEXT": "epilog_slurmd"}
        self._run("epilog", self._running[number] | more)

    def _number_of(self, gpu):
        return sorted(each.address for each in self._bench.node.gpus).index(gpu.address)

    def _run(self, hook, environment):
        bench, settings = self._bench, self._bench.settings
        now = HookTime(bench.boot_id, bench.wall, bench.now)
        state = Path(settings.state_dir)
        record(hook, environment, state, settings.sysfs, now, self.said.append, settings.procfs)


class Kubelet:
    """Stands in for its socket, which cannot run on a fake clock. Pods are `lab/NAME/main`."""

    def __init__(self, bench):
        self._bench, self._pods = bench, {}

    def give(self, pod, gpu):
        self._pods[gpu.address] = Container(id="", name="main", pod=pod, namespace="lab")

    def take_back(self, gpu):
        self._pods.pop(gpu.address, None)

    def answer(self):
        lookup = self._bench.lookups.pod_resources
        lookup.found = LookupResult(holdings=[DeviceHolder(*each) for each in self._pods.items()])
        lookup.found_at = self._bench.now

    def fall_silent(self):
        """As a lookup is after its third failure."""
        lookup = self._bench.lookups.pod_resources
        lookup.found, lookup.found_at = LookupResult(), None
