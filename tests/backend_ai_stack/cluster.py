"""The real agent daemon on a simulated node, and sessions as the manager's API shows them."""

import itertools
import json
import time
from contextlib import ExitStack
from pathlib import Path

from rocm_exporter.simulator.workloads import Workload, steady
from tests.backend_ai_stack import engine
from tests.backend_ai_stack.manager import AGENT_PORT, COMMON_TOML, LIMIT_SECONDS, etcdctl, program
from tests.plugin.nodes import injected
from tests.support.components import run
from tests.support.processes import Running
from tests.support.real_library import on_real_library

AGENT_ID, PLUGIN_SETTINGS = "i-simulated", "config/plugins/accelerator/rocm"
AGENT_TOML = f"""
[agent]
id = "{AGENT_ID}"
mode = "docker"
rpc-listen-addr = {{ host = "127.0.0.1", port = 6001 }}
service-addr = {{ host = "127.0.0.1", port = {AGENT_PORT} }}
initial-resource-group-name = "default"
pid-file = "agent.pid"
event-loop = "uvloop"
ipc-base-path = "/run/backend.ai"
var-base-path = "var"
image-commit-path = "commits"
mount-path = "vfroot"
utilization-metric = {{ node.interval = 5, container.interval = 5, process.interval = 30 }}
# That sync takes a container for missing if it starts while the sync is listing them.
sync-container-lifecycles = {{ enabled = false }}
[container]
port-range = PORT_RANGE
kernel-uid = 1100
kernel-gid = 1100
bind-host = "127.0.0.1"
sandbox-type = "docker"
# Docker can take longer to give a container's CPU use than the 2 s that the agent waits for it.
stats-type = "cgroup"
scratch-type = "hostdir"
scratch-root = "scratches"
[resource]
reserved-cpu = 0
reserved-mem = "1G"
allocation-order = ["rocm", "cpu", "mem"]
affinity-policy = "INTERLEAVED"
"""
# The node's tree covers /sys, where the agent also reads its containers' CPU and memory.
WITH_CGROUPS = 'mount --rbind /run/cgroups /sys/fs/cgroup && exec "$@"'


def eventually(read, condition=bool):
    """Call `read` until its answer meets the condition. A missing key does not."""
    give_up_at = time.monotonic() + LIMIT_SECONDS
    while True:
        answer = read()
        try:
            if condition(answer):
                return answer
        except KeyError:
            pass
        assert time.monotonic() < give_up_at, answer
        time.sleep(1)


class Session:
    def __init__(self, cluster, devices):
        self._cluster = cluster
        self.id = cluster.manager.request_session(devices)

    def _field(self, name):
        answer = self._cluster.manager.query(f'{{compute_session(id: "{self.id}") {{{name}}}}}')
        (value,) = answer.values()
        return value

    @property
    def status(self):
        return self._field("status")

    @property
    def reason(self):
        return self._field("status_info")

    @property
    def stats(self):
        return json.loads(self._field("containers {live_stat}")[0]["live_stat"] or "{}")

    @property
    def judged(self):
        """The averages that the idle checker last went by."""
        extra = json.loads(self._field("idle_checks"))["utilization"]["extra"]
        return {key: average for key, (average, _) in extra["resources"].items()}

    @property
    def scheduling_results(self):
        route, body = "/scheduling-history/sessions/search", {"limit": 1000}
        history = self._cluster.manager.call("POST", route, body)["items"]
        return [step["result"] for step in history if step["session_id"] == self.id]

    @property
    def gpu_files(self):
        """As the container itself sees them."""
        listing = "ls -d /dev/dri/* /dev/kfd"
        return engine.docker("exec", self.container_id, "sh", "-c", listing).split()

    def wait_until_running(self):
        status = eventually(lambda: self.status, lambda now: now in ("RUNNING", "TERMINATED"))
        assert status == "RUNNING", self.reason
        self.container_id = self._field("containers {container_id}")[0]["container_id"]
        devices = engine.host_config(self.container_id)["Devices"]
        self.device_files = [device["PathOnHost"] for device in devices]
        self.units = [
            (gpu, partition)
            for gpu in self._cluster.node.gpus
            for partition in range(gpu.partitions)
            if f"/dev/dri/renderD{128 + gpu.minor + partition}" in self.device_files
        ]
        self.gpus = [gpu for gpu, _ in self.units]

    def run(self, load, **details):
        """Simulated work on its first device, in the real container's name."""
        gpu, partition = self.units[0]
        cgroup = f"/docker/{self.container_id}"
        details = {"partition": partition, "cgroup": cgroup} | details
        work = Workload(gpu=gpu, demand=steady(load), **details)
        with self._cluster.lock:
            return self._cluster.node.start(work)

    def shows(self, percent):
        """Wait for that `rocm_util` in the manager's live statistics."""
        return eventually(
            lambda: self.stats, lambda now: abs(float(now["rocm_util"]["current"]) - percent) < 1
        )

    def ends_as_idle(self):
        eventually(lambda: self.status, lambda status: status == "TERMINATED")
        assert self.reason == "idle-utilization"

    def end(self):
        if self.status not in ("TERMINATING", "TERMINATED", "CANCELLED"):
            self._cluster.manager.call("DELETE", f"/session/{self.id}")


class Cluster:
    def __init__(self, manager, folder, site, node, lock):
        self.manager, self.node, self.lock = manager, node, lock
        self._folder, self._site = folder, site
        self._agent, self._sessions, self.agent = ExitStack(), [], None
        # An agent that restarts forgets the ports of sessions on the host's network.
        self._port_ranges = ([first, first + 99] for first in itertools.count(30000, 100))
        (node.root / "sys/fs/cgroup").mkdir(parents=True)
        if not Path("/run/cgroups").exists():
            Path("/run/cgroups").mkdir()
            run("mount", "--rbind", "/sys/fs/cgroup", "/run/cgroups")

    def start_agent(self, **settings):
        """Also restarts it. sysfs is left at its default, where the real libamd_smi reads too."""
        self.stop_agent()
        own_toml = AGENT_TOML.replace("PORT_RANGE", str(next(self._port_ranges)))
        (self._folder / "agent.toml").write_text(COMMON_TOML + own_toml)
        etcdctl("del", PLUGIN_SETTINGS, "--prefix")
        own = {key: self.node.settings[key] for key in ("procfs", "kmsg")} | {"interval": 2}
        for key, value in (own | settings).items():
            etcdctl("put", f"{PLUGIN_SETTINGS}/{key}", str(value))
        command = ["sh", "-c", WITH_CGROUPS, "sh", program("backend.ai"), "ag", "start-server"]
        env = {"PATH": engine.path(), "PYTHONPATH": self._site}
        env["BACKEND_CPU_OVERCOMMIT_FACTOR"] = "10"  # or each session would take a core
        # An agent that fails signals its whole process group.
        options = {"cwd": self._folder, "start_new_session": True}
        self.agent = Running(on_real_library(self.node.root, *command), env, **options)
        self._agent.enter_context(self.agent)

        def log():
            assert self.agent.process.poll() is None, self.agent.log
            return self.agent.log

        eventually(log, lambda text: "started handling RPC requests" in text)
        eventually(lambda: self.agent_field("status"), lambda status: status == "ALIVE")

    def stop_agent(self):
        if self.agent:
            with (self._folder / "agent.log").open("a") as file:
                file.write(self.agent.log)
        self.agent = None
        self._agent.close()

    def agent_field(self, name):
        agents = self.manager.query(f"{{agents {{id {name}}}}}")
        return agents[0][name] if agents else None

    def agent_json(self, name):
        return json.loads(self.agent_field(name) or "{}")

    def offers(self, count):
        """Wait until the manager has that many of the node's `rocm.device`, used or not."""
        slots = lambda: self.agent_json("available_slots")  # noqa: E731
        eventually(slots, lambda now: float(now["rocm.device"]) == count)

    def uses(self, count):
        slots = lambda: self.agent_json("occupied_slots")  # noqa: E731
        eventually(slots, lambda now: float(now["rocm.device"]) == count)

    def request(self, devices):
        self._sessions.append(Session(self, devices))
        return self._sessions[-1]

    def start(self, devices, load=None):
        session = self.request(devices)
        session.wait_until_running()
        if load is not None:
            session.run(load)
        return session

    def let_the_idle_checker_judge(self):
        """Start an idle session, and wait for its end. By then a whole window has been judged."""
        self.start(1).ends_as_idle()

    def fault(self, name, gpu):
        return injected(name, self.node, gpu, self.lock)

    def end_sessions(self):
        sessions, self._sessions = self._sessions, []
        for session in sessions:
            session.end()
        for session in sessions:
            eventually(lambda s=session: s.status, lambda now: now in ("TERMINATED", "CANCELLED"))
