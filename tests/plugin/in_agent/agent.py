"""The agent's own discovery, allocation and statistics code, around real etcd and Valkey.

The daemon itself needs a manager and a Docker engine. This class makes the calls that it would.
"""

import asyncio
import inspect
import os
import time
import uuid
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

from ai.backend.agent.affinity_map import AffinityMap, AffinityPolicy
from ai.backend.agent.agent import AbstractAgent
from ai.backend.agent.docker.agent import DockerKernelCreationContext
from ai.backend.agent.docker.kernel import DockerKernel
from ai.backend.agent.resources import (
    ComputePluginContext,
    ComputerContext,
    KernelResourceSpec,
    allocate,
)
from ai.backend.agent.stats import StatContext
from ai.backend.agent.types import Container, KernelOwnershipData
from ai.backend.agent.utils import update_nested_dict
from ai.backend.common.clients.valkey_client.valkey_stat.client import ValkeyStatClient
from ai.backend.common.etcd import AsyncEtcd, ConfigScopes
from ai.backend.common.types import HostPortPair, ResourceSlot, SlotName, ValkeyTarget
from aiohttp import web
from prometheus_client import REGISTRY

from rocm_exporter.simulator import tenants
from rocm_exporter.simulator.workloads import Workload, steady
from tests.plugin.nodes import injected
from tests.support.processes import animated
from tests.support.waiting import LIMIT_SECONDS

SLOT = SlotName("rocm.device")
NO_ROOM = "insufficient allocatable"
SPLITS_NODES = "local_config" in inspect.signature(StatContext).parameters  # not in 25.15


class Session:
    """A kernel and its container."""

    def __init__(self, agent, resource_txt, host_config):
        self.agent, self.resource_txt, self.host_config = agent, resource_txt, host_config
        self.kernel_id = uuid.uuid4()
        self.id = tenants.container_id(str(self.kernel_id))
        self.cgroup = tenants.docker(agent.node, str(self.kernel_id))
        agent.node.containers[self.id]["HostConfig"] = host_config
        self.spec = KernelResourceSpec.read_from_string(resource_txt)
        folder = agent.node.root / "scratch" / self.id
        folder.mkdir(parents=True)
        (folder / "resource.txt").write_text(resource_txt)
        mounts = [{"Target": "/home/config", "Source": str(folder)}]
        described = {"HostConfig": {"Devices": None, **host_config, "Mounts": mounts}}
        self.container = Container(self.id, "running", "image", {}, [], described)

    @property
    def device_ids(self):
        return sorted(self.spec.allocations.get("rocm", {}).get(SLOT, {}))

    @property
    def device_files(self):
        return [device["PathOnHost"] for device in self.host_config["Devices"]]

    @property
    def gpus(self):
        serials = {key.partition("-p")[0] for key in self.device_ids}
        return [gpu for gpu in self.agent.node.gpus if gpu.serial in serials]

    @property
    def render_minors(self):
        return [int(path.rpartition("renderD")[2]) for path in self.device_files[:-1]]

    def run(self, load, gpu=None, **details):
        work = Workload(gpu=gpu or self.gpus[0], demand=steady(load), cgroup=self.cgroup, **details)
        with self.agent.lock:
            return self.agent.node.start(work)


class Agent:
    def __init__(self, node, lock, computers, valkey):
        self.node, self.lock = node, lock
        self.id, self.computers, self.valkey_stat_client = str(uuid.uuid4()), computers, valkey
        self.kernel_registry, self.sessions, self.docker_requests = {}, [], []
        self.share = Decimal(1)  # of the node, where several agents split it
        every = SimpleNamespace(interval=30)
        intervals = SimpleNamespace(node=every, container=every, process=every)
        self.local_config = SimpleNamespace(
            debug=SimpleNamespace(log_stats=False),
            agent=SimpleNamespace(utilization_metric=intervals),
        )
        self.stat_ctx = StatContext(self, *[self.local_config] * SPLITS_NODES)

    @property
    def plugin(self):
        return self.computers["rocm"].instance

    @property
    def snapshot(self):
        return self.plugin._watch.feed.snapshot

    @property
    def alloc_map(self):
        return self.computers["rocm"].alloc_map

    @property
    def devices(self):
        return {device.device_id: device for device in self.computers["rocm"].devices}

    @property
    def taken(self):
        return sorted(key for key, amount in self.alloc_map.allocations[SLOT].items() if amount)

    async def slots(self):
        return (await self.plugin.available_slots())[SLOT]

    async def hwinfo(self):
        return (await AbstractAgent.gather_hwinfo(self))["rocm"]

    async def offers(self, count):
        await eventually(self.slots, lambda slots: slots == count)

    @contextmanager
    def fault(self, name, gpu):
        with injected(name, self.node, gpu, self.lock):
            yield

    async def end(self, session):
        """The agent frees a session's slots by restoring all the others to an empty map."""
        del self.kernel_registry[session.kernel_id]
        self.sessions.remove(session)
        self.alloc_map.clear()
        for other in self.sessions:
            await self.plugin.restore_from_container(other.container, self.alloc_map)

    async def adopt(self, session):
        """Restore a session of an earlier agent on this node, whose processes run on."""
        session.agent = self
        await self.plugin.restore_from_container(self._register(session).container, self.alloc_map)

    def allocate(self, count, policy=AffinityPolicy.PREFER_SINGLE_NODE):
        spec = KernelResourceSpec(ResourceSlot({"rocm.device": Decimal(count)}), {}, 0)
        affinity = AffinityMap.build(list(self.devices.values()))
        allocate(self.computers, spec, ["rocm"], affinity, policy)
        return spec

    async def create_session(self, *request):
        spec = self.allocate(*request)
        allocation, environ = spec.allocations["rocm"], {}
        creation = SimpleNamespace(
            computers=self.computers,
            resolve_krunner_filepath=Path(inspect.getfile(StatContext)).parents[1].joinpath,
            _seccomp_profile_as_path=False,
        )
        config = {"HostConfig": {}}
        await DockerKernelCreationContext.inject_additional_device_env_vars(creation, spec, environ)
        await DockerKernelCreationContext._apply_seccomp_profile(creation, config)
        update_nested_dict(config, await self.plugin.generate_docker_args(None, allocation))
        data = await self.plugin.generate_resource_data(allocation)
        text = spec.write_to_string() + "".join(f"{key}={value}\n" for key, value in data.items())
        session = self._register(Session(self, text, config["HostConfig"]))
        session.environ = environ
        session.attached = await self.plugin.get_attached_devices(allocation)
        return session

    async def restore(self, resource_txt, host_config):
        session = self._register(Session(self, resource_txt, host_config))
        await self.plugin.restore_from_container(session.container, self.alloc_map)
        return session

    def _register(self, session):
        self.sessions.append(session)
        self.kernel_registry[session.kernel_id] = DockerKernel(
            KernelOwnershipData(session.kernel_id, uuid.uuid4(), self.id),
            *("network", None, 1, "bridge"),
            agent_config={},
            resource_spec=session.spec,
            service_ports=[],
            environ={},
            data={"container_id": session.id},
        )
        return session

    async def node_stats(self):
        """Run the agent's pass, and return what it leaves in Valkey. The next two do the same."""
        await self.stat_ctx.collect_node_stat(*[defaultdict(lambda: self.share)] * SPLITS_NODES)
        return await self._stored(self.id)

    async def container_stats(self, session):
        await self.stat_ctx.collect_container_stat(list(self.node.containers))
        return await self._stored(session.kernel_id)

    async def process_stats(self, session):
        await self.stat_ctx.collect_per_container_process_stat(list(self.node.containers))
        return await self._stored(session.id)

    async def _stored(self, key):
        """Read as the manager's idle checker does."""
        return await self.valkey_stat_client.get_kernel_statistics(str(key)) or {}

    def series(self, level, **labels):
        """The current values in the agent's own Prometheus gauge, by key."""
        wanted = {"agent_id": self.id, "value_type": "current", **labels}
        return {
            sample.labels[f"{level}_metric_name"]: sample.value
            for family in REGISTRY.collect()
            if family.name == f"backendai_{level}_utilization"
            for sample in family.samples
            if all(sample.labels[name] == str(value) for name, value in wanted.items())
        }

    async def answer_as_docker(self, request):
        self.docker_requests.append(request.path)
        works = [work for work in self.node.workloads if request.path.split("/")[-2] in work.cgroup]
        processes = [["work", str(pid)] for pid in (1, *(work.pid for work in works))]
        return web.json_response({"ApiVersion": "1.43", "Processes": processes})


async def computer_of(plugin):
    return ComputerContext(plugin, await plugin.list_devices(), await plugin.create_alloc_map())


async def discover(plugin_config, toml=None, **lists):
    """The agent's plugin context, started with these settings in etcd."""
    address = HostPortPair("127.0.0.1", int(os.environ["ETCD_PORT"]))
    etcd = AsyncEtcd(address, uuid.uuid4().hex, {ConfigScopes.GLOBAL: ""})
    async with AsyncExitStack() as stack:
        if hasattr(etcd, "__aenter__"):
            await stack.enter_async_context(etcd)
        for key, value in plugin_config.items():
            await etcd.put(f"config/plugins/accelerator/rocm/{key}", str(value))
        context = ComputePluginContext(etcd, toml or {})
        await context.init(**lists)
    return context


@asynccontextmanager
async def agent_on(node, toml=None, lists=None, **settings):
    """sysfs is left at its default, where the real libamd_smi reads it too."""
    own = {key: node.settings[key] for key in ("procfs", "kmsg", "docker_socket")}
    async with AsyncExitStack() as stack:
        lock = stack.enter_context(animated(node))
        context = await discover(own | {"interval": 0.25} | settings, toml, **(lists or {}))
        stack.push_async_callback(context.cleanup)
        computers = {key: await computer_of(plugin) for key, plugin in context.plugins.items()}
        target = ValkeyTarget(addr=f"127.0.0.1:{os.environ['VALKEY_PORT']}", request_timeout=30_000)
        valkey = await ValkeyStatClient.create(target, db_id=0, human_readable_name="test")
        stack.push_async_callback(valkey.close)
        agent = Agent(node, lock, computers, valkey)
        docker = web.ServerRunner(web.Server(agent.answer_as_docker))
        await docker.setup()
        stack.push_async_callback(docker.cleanup)
        await web.UnixSite(docker, os.environ["DOCKER_HOST"].removeprefix("unix://")).start()
        yield agent


async def eventually(read, condition):
    """Await `read()` until its answer meets the condition. A missing key does not."""
    give_up_at = time.monotonic() + LIMIT_SECONDS
    while True:
        answer = await read()
        try:
            if condition(answer):
                return answer
        except KeyError:
            pass
        assert time.monotonic() < give_up_at, answer
        await asyncio.sleep(0.05)


def pair(stored):
    return float(stored["current"]), float(stored["capacity"])


def near(stored, value):
    return abs(float(stored["current"]) - value) <= 1


def utilization(agent, session, percent):
    return eventually(
        lambda: agent.container_stats(session), lambda stored: near(stored["rocm_util"], percent)
    )
