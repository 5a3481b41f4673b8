"""The accelerator plugin: each method of the agent's contract."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from decimal import Decimal
from pathlib import Path
from typing import Any

from ai.backend.accelerator.rocm.exporter import stats
from ai.backend.agent.alloc_map import AbstractAllocMap, DeviceSlotInfo, DiscretePropertyAllocMap
from ai.backend.agent.docker.resources import get_resource_spec_from_container
from ai.backend.agent.resources import AbstractComputeDevice, AbstractComputePlugin
from ai.backend.agent.stats import (
    ContainerMeasurement,
    NodeMeasurement,
    ProcessMeasurement,
    StatContext,
)
from ai.backend.agent.types import Container, MountInfo
from ai.backend.common.types import (
    AcceleratorMetadata,
    BinarySize,
    DeviceId,
    DeviceModelInfo,
    DeviceName,
    HardwareMetadata,
    SlotName,
    SlotTypes,
)

from rocm_exporter import Snapshot, __version__
from rocm_exporter.embedding import KFD, Source
from rocm_exporter_backendai.boards import Survey
from rocm_exporter_backendai.figures import Figures
from rocm_exporter_backendai.health import judge
from rocm_exporter_backendai.settings import make_source, read_settings
from rocm_exporter_backendai.slots import Slots, find_boards, in_id_order

log = logging.getLogger(__name__)

KEY, SLOT = DeviceName("rocm"), SlotName("rocm.device")
# ROCm places host memory on a GPU's NUMA node. Docker's profile allows the rest of what it calls.
SYSTEM_CALLS = ("get_mempolicy", "mbind", "set_mempolicy")

Allocation = Mapping[SlotName, Mapping[DeviceId, Decimal]]


class RocmPlugin(AbstractComputePlugin):
    key = KEY
    slot_types = ((SLOT, SlotTypes.COUNT),)
    exclusive_slot_types = {str(SLOT)}  # noqa: RUF012 - the agent declares it so
    config_watch_enabled = False  # the agent fixes its slots when it starts

    def __init__(self, plugin_config: Mapping[str, Any], local_config: Mapping[str, Any]) -> None:
        super().__init__(plugin_config, local_config)
        self._settings = read_settings(plugin_config, local_config)
        self._survey = Survey(problem="it has not started")
        self._slots = Slots()
        self._source: Source | None = None
        self._running = AsyncExitStack()

    # Life cycle

    async def init(self, context: Any | None = None) -> None:
        self._survey = await find_boards(self._settings)
        if not self._survey.boards:
            log.warning("the ROCm plugin is off: %s", self._survey.problem)
            return
        self._slots = Slots(self._survey.boards, self._settings.device_mask)
        for entry in self._slots.unmatched:
            log.warning("device_mask: %.80r matches no GPU", entry)
        self._source = await self._running.enter_async_context(make_source(self._settings))
        log.info("rocm-exporter %s offers %s: %s", __version__, SLOT, list(self._slots.offered))

    async def cleanup(self) -> None:
        self._source = None
        await self._running.aclose()

    async def update_plugin_config(self, plugin_config: Mapping[str, Any]) -> None:
        self.plugin_config = plugin_config
        log.info("new settings of the ROCm plugin take effect when the agent restarts")

    # What the node has

    def get_version(self) -> str:
        return __version__

    def get_metadata(self) -> AcceleratorMetadata:
        return {
            "slot_name": str(SLOT),
            "description": "ROCm",
            "human_readable_name": "ROCm Device",
            "display_unit": "Core",
            "number_format": {"binary": False, "round_length": 0},
            "display_icon": "gpu2",
        }

    async def extra_info(self) -> Mapping[str, Any]:
        if not self._survey.boards:
            return {"rocm_support": False}
        return {"rocm_support": True, "driver_version": self._survey.driver_version}

    async def list_devices(self) -> list[AbstractComputeDevice]:
        return [
            AbstractComputeDevice(
                device_id=DeviceId(board.id),
                hw_location=board.addresses[0],
                memory_size=board.memory_bytes,
                processing_units=board.compute_units,
                numa_node=board.numa_node,
                device_name=KEY,
            )
            for board in self._slots.offered.values()
        ]

    async def available_slots(self) -> Mapping[SlotName, Decimal]:
        return {SLOT: Decimal(len(self._slots.offered))}

    async def get_node_hwinfo(self) -> HardwareMetadata:
        if not self._slots.offered:
            why = self._survey.problem or "device_mask covers every GPU"
            return {"status": "unavailable", "status_info": why, "metadata": {}}
        status, summary, details = judge(self._snapshot, self._slots)
        return {"status": status, "status_info": summary, "metadata": details}

    # Allocation

    async def create_alloc_map(self) -> AbstractAllocMap:
        slot = DeviceSlotInfo(SlotTypes.COUNT, SLOT, Decimal(1))
        alloc_map = DiscretePropertyAllocMap(
            device_slots={DeviceId(key): slot for key in self._slots.offered},
            exclusive_slot_types={SLOT},
        )
        free = alloc_map.free

        def free_offered(existing_alloc: Allocation) -> None:
            free(self._offered(_ids(existing_alloc)))

        # When a session fails to restart, the agent frees the ids that it first had, and one that
        # the map lacks makes later allocations raise. A subclass would break auto-split mode.
        vars(alloc_map)["free"] = free_offered
        return alloc_map

    async def restore_from_container(
        self, container: Container, alloc_map: AbstractAllocMap
    ) -> None:
        spec = await get_resource_spec_from_container(container.backend_obj)
        if not spec or KEY not in spec.allocations:
            return
        ids = _ids(spec.allocations[KEY])
        devices = container.backend_obj["HostConfig"].get("Devices") or []
        held = self._slots.held(ids, self._slots.behind([d["PathOnHost"] for d in devices]))
        if held != set(ids):
            log.warning("container %.12s has ROCm ids %s, taken as %s", container.id, ids, [*held])
        alloc_map.apply_allocation(self._offered([*held]))

    async def generate_docker_args(
        self, docker: object, device_alloc: Allocation
    ) -> Mapping[str, Any]:
        if not (ids := _ids(device_alloc)):
            return {}
        # A change of partition mode, or a driver reload, gives a board other render nodes.
        now = await find_boards(self._settings)
        present = {board.id: board for board in now.boards}
        if missing := [key for key in ids if key not in present]:
            raise LookupError(f"ROCm device {missing[0]}: {now.problem or 'not on this node'}")
        boards = [present[key] for key in ids]
        paths = [*(path for board in boards for path in board.render_nodes), KFD]
        host_config = {
            "Devices": [
                {"PathOnHost": path, "PathInContainer": path, "CgroupPermissions": "mrw"}
                for path in paths
            ],
            "GroupAdd": sorted({str(gid) for board in boards for gid in board.group_ids}),
        }
        if self._settings.seccomp == "unconfined":
            host_config["SecurityOpt"] = ["seccomp=unconfined"]
        return {"HostConfig": host_config}

    async def generate_resource_data(self, device_alloc: Allocation) -> Mapping[str, str]:
        if not self._survey.boards:
            return {}
        pairs = (f"{index}:{key}" for index, key in enumerate(_ids(device_alloc)))
        return {"ROCm_GLOBAL_DEVICE_IDS": ",".join(pairs)}

    async def get_attached_devices(self, device_alloc: Allocation) -> Sequence[DeviceModelInfo]:
        ids = _ids(device_alloc)
        # Only libamd_smi knows the name of a card with no FRU data.
        models = {gpu.address: gpu.info.model for gpu in self._snapshot.gpus}
        attached: list[Any] = [  # the declared type lacks "smp", which consumers read
            {
                "device_id": board.id,
                "model_name": models.get(board.addresses[0]) or board.model,
                "data": {
                    "smp": board.compute_units,
                    "proc": board.compute_units,
                    "mem": BinarySize(board.memory_bytes),
                },
            }
            for board in self._slots.known.values()
            if board.id in ids
        ]
        return attached

    def get_additional_gids(self) -> list[int]:
        return sorted({gid for board in self._slots.known.values() for gid in board.group_ids})

    def get_additional_allowed_syscalls(self) -> list[str]:
        return list(SYSTEM_CALLS) if self._survey.boards else []

    # A session's image brings its own ROCm, so it needs no library, mount or network of ours.

    async def get_hooks(self, distro: str, arch: str) -> Sequence[Path]:
        return []

    async def generate_mounts(self, source_path: Path, device_alloc: Allocation) -> list[MountInfo]:
        return []

    async def get_docker_networks(self, device_alloc: Allocation) -> list[str]:
        return []

    # Live statistics. None of these waits for anything.

    async def gather_node_measures(self, ctx: StatContext) -> Sequence[NodeMeasurement]:
        figures = Figures(self._snapshot, self._slots.known)
        return stats.report_node(ctx, figures.by_board(self._slots.offered))

    async def gather_container_measures(
        self, ctx: StatContext, container_ids: Sequence[str]
    ) -> Sequence[ContainerMeasurement]:
        snapshot, slots = self._snapshot, self._slots
        kernel_ids, ids = {}, {}
        for kernel_id, kernel in ctx.agent.kernel_registry.items():
            kernel_ids[container := kernel.get("container_id")] = kernel_id
            if spec := getattr(kernel, "resource_spec", None):
                ids[container] = _ids(spec.allocations.get(KEY, {}))
        seen_by_docker = defaultdict(list)
        for allocation in snapshot.allocations:
            seen_by_docker[allocation.container_id].append(allocation.gpu)
        held = {
            container: slots.held(ids.get(container, ()), slots.behind(seen_by_docker[container]))
            for container in container_ids
        }
        table = Figures(snapshot, slots.known).by_container(held)
        return stats.report_containers(ctx, table, {c: kernel_ids.get(c) for c in container_ids})

    async def gather_process_measures(
        self, ctx: StatContext, pid_map: Mapping[int, str]
    ) -> Sequence[ProcessMeasurement]:
        figures = Figures(self._snapshot, self._slots.known)
        return stats.report_processes(ctx, figures.by_process(pid_map))

    @property
    def _snapshot(self) -> Snapshot:
        if self._source:
            return self._source.snapshot
        return Snapshot(interval_seconds=self._settings.interval)

    def _offered(self, ids: Sequence[str]) -> Allocation:
        return {SLOT: {DeviceId(key): Decimal(1) for key in ids if key in self._slots.offered}}


def _ids(allocation: Allocation) -> list[str]:
    return in_id_order(key for key, amount in allocation.get(SLOT, {}).items() if amount > 0)
