"""Each way to give a container a GPU, as Docker's API shows it."""

import pytest
from msgspec.structs import replace

from rocm_exporter.simulator import cards, tenants
from rocm_exporter.simulator.kernels import LINUX_7_2
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.tenants.devices import devices_by_name
from tests.support.lockstep import Lockstep
from tests.tenants.test_names import poll_docker


def nodes():
    """A whole GPU, one in two partitions, and a whole one. Their minors run the other way."""
    gpus = boards(cards.MI300X, 3)
    gpus[1].partitions = 2
    gpus[0].minor, gpus[2].minor = gpus[2].minor, gpus[0].minor
    return gpus


A, B, C = nodes()
PLACES = [(A.address, None), (B.address, 0), (B.address, 1), (C.address, None)]
ALL = [0, 1, 2, 3]


def path(device):
    return {"Devices": [{"PathOnHost": device}]}


def every_node(**first_numbers):
    minors = A.minor, B.minor, B.minor + 1, C.minor
    names = (f"{kind}{first + minor}" for kind, first in first_numbers.items() for minor in minors)
    return {"Devices": [{"PathOnHost": f"/dev/dri/{name}"} for name in names]}


def cdi(*names):
    return {"DeviceRequests": [{"Driver": "cdi", "DeviceIDs": names, "Capabilities": None}]}


def gpus(count=0, ids=None, driver="", capabilities=("gpu",)):
    request = {"Driver": driver, "Count": count, "DeviceIDs": ids, "Capabilities": [capabilities]}
    return {"DeviceRequests": [request | {"Options": {}}]}


def visible(value, runtime="amd", name="AMD_VISIBLE_DEVICES"):
    return {"Runtime": runtime, "Env": ["AMD_VISIBLE_DEVICES=3", f"{name}={value}", "A=1"]}


CASES = {
    "CDI": (cdi("amd.com/gpu=0"), [0]),
    "CDI, a partition and the next GPU": (cdi("amd.com/gpu=2", "amd.com/gpu=3"), [2, 3]),
    "CDI, all": (cdi("amd.com/gpu=all"), ALL),
    "CDI, NVIDIA": (cdi("nvidia.com/gpu=0", "nvidia.com/gpu=all"), []),
    "--gpus all": (gpus(-1), ALL),
    "--gpus 2": (gpus(2), [0, 1]),
    "--gpus 0": (gpus(0), []),
    "--gpus 2**62": (gpus(2**62), ALL),
    "--gpus device=all": (gpus(ids=["all"]), ALL),
    "--gpus device=1,3": (gpus(ids=["1", "3"]), [1, 3]),
    "--gpus device=amd.com/gpu=1": (gpus(ids=["amd.com/gpu=1"]), [1]),
    "--gpus device=GPU-UUID": (gpus(ids=["GPU-3a23c669-1f69-c64e-cf85-44e9b07e7a2a"]), []),
    "--gpus driver=amd": (gpus(1, driver="amd"), [0]),
    "--gpus driver=nvidia": (gpus(-1, driver="nvidia"), []),
    "--gpus capabilities=utility": (gpus(-1, capabilities=["utility", "gpu"]), []),
    "--gpus, NVIDIA's runtime": (gpus(-1) | {"Runtime": "nvidia"}, []),
    "--gpus beats the variable": (gpus(1) | visible("all"), [0]),
    "CDI and the variable": (cdi("amd.com/gpu=0") | visible("2"), [0, 2]),
    "all": (visible("ALL"), ALL),
    "an image's variable": (visible("all", runtime="runc"), []),
    "the runtime alone": ({"Runtime": "amd"}, []),
    "a list and a range": (visible("0,2-99999999999"), [0, 2, 3]),
    "bad parts": (visible("1, 2,3-0,x,,9,-1," + "9" * 5000), [1]),
    "none": (visible("none"), []),
    "empty": (visible(""), []),
    "a unique id": (visible(f"0x{C.unique_id:X}"), [3]),
    "a partitioned GPU's unique id": (visible(f"{B.unique_id:x}"), [1, 2]),
    "Swarm": (visible(f"0x{A.unique_id:x}", name="DOCKER_RESOURCE_AMD_GPU"), [0]),
    "by path": (path(f"/dev/dri/by-path/pci-{C.address}-render"), [3]),
    "by path, the card": (path(f"/dev/dri//by-path/pci-{B.address}-card"), [1]),
    "by path, a partition": (path("/dev/dri/by-path/platform-amdgpu_xcp_7-render"), [2]),
    "by path, another vendor": (path("/dev/dri/by-path/pci-0000:fd:00.0-card"), []),
    "the folder": (path("/dev/dri/"), ALL),
    "the folder, as Podman lists it": (every_node(card=0, renderD=128), ALL),
    "every render node": (every_node(renderD=128), ALL),
}
ONLY_ACCESS = {"CDI, all", "--gpus all", "--gpus device=all", "all", "the folder"}
ONLY_ACCESS |= {"the folder, as Podman lists it"}


@pytest.fixture
def bench(new_root, request):
    root, options = new_root(), getattr(request, "param", {})
    return Lockstep(root, nodes(), rocm=None, docker_socket=f"{root}/docker.sock", **options)


async def check(bench, cases):
    for name, (host, _) in cases.items():
        described = {"Name": name, "HostConfig": host, "Config": {"Env": host.get("Env")}}
        bench.node.containers[tenants.container_id(name)] = described
    await poll_docker(bench)
    assert len(bench.lookups.docker.found.names) == len(cases)
    held = {name: [] for name in cases}
    snapshot = bench.sample()
    with_access = {each.container for each in snapshot.access}
    assert with_access == ONLY_ACCESS & cases.keys() - {
        n for n, case in cases.items() if not case[1]
    }
    assert with_access.isdisjoint(each.container for each in snapshot.allocations)
    for each in (*snapshot.allocations, *snapshot.access):
        held[each.container].append(PLACES.index((each.gpu, each.partition)))
    for name, (_, numbers) in cases.items():
        assert sorted(held[name]) == numbers, name


async def test_every_way_to_give_a_gpu(bench):
    await check(bench, CASES)


async def test_beside_nvidias_driver_only_a_request_that_names_amd_counts(bench):
    bench.node.tree.mkdir("sys/module/nvidia")
    cases = {name: CASES[name] for name in ("CDI", "--gpus driver=amd", "all")}
    cases["--gpus all"] = gpus(-1), []
    cases["--gpus capabilities=amd"] = gpus(1, capabilities=["amd", "gpu"]), [0]
    await check(bench, cases)


@pytest.mark.parametrize("bench", [{"kernel": LINUX_7_2}], indirect=True)
async def test_a_partition_with_a_unique_id_of_its_own(bench):
    cases = {
        "a partition": (visible(f"0x{B.unique_id + (2 << 40):x}"), [2]),
        "its chip, which the toolkit no longer knows": (visible(f"0x{B.unique_id:x}"), []),
        "a whole GPU": CASES["a unique id"],
    }
    await check(bench, cases)


def test_partitions_that_the_toolkit_misses_take_no_number(bench):
    first, divided, last = bench.sample().gpus
    dotted = replace(divided.partitions[1], platform_device="amdgpu_xcp.7")
    places = devices_by_name(
        [first, replace(divided, partitions=(divided.partitions[0], dotted)), last]
    )
    assert places["amd.com/gpu=2"] == [PLACES[3]]
