"""Containers, pods and jobs on a simulated node. Each function returns the tenant's cgroup."""

import hashlib
import uuid
from collections.abc import Mapping, Sequence

from aiohttp import web

from rocm_exporter.simulator.gpu import SimulatedGpu
from rocm_exporter.simulator.node import SimulatedNode


def container_id(name: str) -> str:
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()


def slurm_job(job: int, inside: str = "") -> str:
    """`inside` is the cgroup of the container or pod that slurmd runs in."""
    return f"{inside}/system.slice/slurmstepd.scope/job_{job}/step_0/user/task_0"


def pod(node: SimulatedNode, namespace: str, name: str, container: str) -> str:
    own_id = container_id(f"{namespace}/{name}/{container}")
    uid = str(uuid.UUID(container_id(f"{namespace}/{name}")[:32]))
    link = f"{name}_{namespace}_{container}-{own_id}"[:251] + ".log"  # the kubelet cuts it so
    log = f"/var/log/pods/{namespace}_{name}_{uid}/{container}/0.log"
    node.tree.link(f"var/log/containers/{link}", log)
    unit = f"kubepods-pod{uid.replace('-', '_')}.slice"
    return f"/kubepods.slice/{unit}/cri-containerd-{own_id}.scope"


def docker(
    node: SimulatedNode,
    name: str,
    *,
    image: str = "rocm/pytorch:latest",
    labels: Mapping[str, str] | None = None,
    holds: Sequence[tuple[SimulatedGpu, int]] = (),
) -> str:
    """`holds` has the GPUs, each with a partition, that the container was given."""
    paths = [f"/dev/dri/renderD{128 + gpu.minor + partition}" for gpu, partition in holds]
    node.containers[container_id(name)] = {
        "Name": f"/{name}",
        "Config": {"Image": image, "Labels": labels},
        "HostConfig": {"Devices": [{"PathOnHost": path} for path in ["/dev/kfd", *paths]]},
    }
    return f"/system.slice/docker-{container_id(name)}.scope"


async def serve_docker_api(node: SimulatedNode) -> web.AppRunner:
    """Describe `node.containers` on the socket `docker.sock` in the node's root."""

    async def listing(_: web.Request) -> web.Response:
        return web.json_response([{"Id": own_id} for own_id in node.containers])

    async def inspection(request: web.Request) -> web.Response:
        container = node.containers.get(request.match_info["id"])
        return web.json_response(container, status=200 if container else 404)

    app = web.Application()
    app.router.add_get("/containers/json", listing)
    app.router.add_get("/containers/{id}/json", inspection)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.UnixSite(runner, str(node.root / "docker.sock")).start()
    return runner
