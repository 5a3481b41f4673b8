"""The accelerator plugin: each method of the agent's contract."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ai.backend.accelerator.rocm.exporter import stats
from ai.backend.accelerator.rocm.exporter.allocation import (
    SLOT,
    Restored,
    SlotAllocation,
    SlotMap,
    allocation_of,
    capacity,
    ids_of,
)
from ai.backend.accelerator.rocm.exporter.internals import Internals
from ai.backend.agent.resources import AbstractComputeDevice, AbstractComputePlugin
from ai.backend.common.types import BinarySize, DeviceId, DeviceName, SlotName, SlotTypes

from rocm_exporter import __version__
from rocm_exporter.embedding import KFD
from rocm_exporter_backendai.boards import Survey, find_boards
from rocm_exporter_backendai.devices import AgentDevice
from rocm_exporter_backendai.figures import POWER, DeviceFigures
from rocm_exporter_backendai.health import judge
from rocm_exporter_backendai.log import log
from rocm_exporter_backendai.sessions import Sessions
from rocm_exporter_backendai.settings import read_settings
from rocm_exporter_backendai.slots import Slots
from rocm_exporter_backendai.watch import NodeWatcher

if TYPE_CHECKING:
    from ai.backend.agent.alloc_map import AbstractAllocMap
    from ai.backend.agent.stats import (
        ContainerMeasurement,
        NodeMeasurement,
        ProcessMeasurement,
        StatContext,
    )
    from ai.backend.agent.types import Container, MountInfo
    from ai.backend.common.types import AcceleratorMetadata, DeviceModelInfo, HardwareMetadata

KEY = DeviceName("rocm")
# ROCm places host memory on a GPU's NUMA node. Docker's profile allows the rest of what it calls.
SYSTEM_CALLS = ("get_mempolicy", "mbind", "set_mempolicy")


class RocmPlugin(AbstractComputePlugin):
    """Owns the settings, the watch on the node, the allocation maps and the record of sessions.

    It only translates between those and the agent's types. One instance serves all the agents
    of a node.
    """

    key = KEY
    slot_types = ((SLOT, SlotTypes.COUNT),)
    exclusive_slot_types = {str(SLOT)}  # noqa: RUF012 - the agent declares it so
    config_watch_enabled = False  # the agent fixes its slots when it starts

    def __init__(self, plugin_config: Mapping[str, Any], local_config: Mapping[str, Any]) -> None:
        super().__init__(plugin_config, local_config)
        self._settings = read_settings(plugin_config, local_config)
        self._watch = NodeWatcher(self._settings, Survey(problem="it has not started"))
        self._maps: list[SlotMap] = []  # one for each agent of the node
        self._sessions = Sessions()
        self._internals = Internals(KEY)

    # Life cycle

    async def init(self, context: Any | None = None) -> None:
        self._watch = NodeWatcher(self._settings, await find_boards(self._settings))
        if not self._survey.boards:
            log.warning("the ROCm plugin is off: %s", self._survey.problem)
            return
        for entry in self._slots.unmatched:
            log.warning("device_mask: %.80r matches no GPU", entry)
        await self._watch.start()
        log.info("rocm-exporter %s offers %s: %s", __version__, SLOT, list(self._slots.devices))

    async def cleanup(self) -> None:
        await self._watch.stop()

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
            "display_unit": "GPU",
            "number_format": {"binary": False, "round_length": 0},
            "display_icon": "rocm",
        }

    async def extra_info(self) -> Mapping[str, Any]:
        if not self._survey.boards:
            return {"rocm_support": False}
        return {"rocm_support": True, "driver_version": self._survey.driver_version}

    async def list_devices(self) -> list[AbstractComputeDevice]:
        return [
            AbstractComputeDevice(
                device_id=DeviceId(key),
                hw_location=device.board.addresses[0],
                memory_size=device.memory_bytes,
                processing_units=device.compute_units,
                numa_node=device.board.dies[0].numa_node,
                device_name=KEY,
            )
            for key, device in self._slots.devices.items()
        ]

    async def available_slots(self) -> Mapping[SlotName, Decimal]:
        return {SLOT: Decimal(capacity(self._watch, self._maps))}

    async def get_node_hwinfo(self) -> HardwareMetadata:
        if not self._slots.offered:
            why = self._survey.problem or "device_mask covers every GPU"
            return {"status": "unavailable", "status_info": why, "metadata": {}}
        feed = self._watch.feed
        notes = [f"{key} is not offered: {why}" for key, why in self._watch.withheld().items()]
        if feed.detour:
            notes.append(feed.detour)
        status, summary, details = judge(feed.snapshot, self._slots, notes)
        return {"status": status, "status_info": summary, "metadata": details}

    # Allocation

    async def create_alloc_map(self) -> AbstractAllocMap:
        self._maps.append(SlotMap(self._watch, self._internals.steering))
        return self._maps[-1].alloc_map

    async def restore_from_container(
        self, container: Container, alloc_map: AbstractAllocMap
    ) -> None:
        ids = await self._internals.ids_in_resource_file(container.backend_obj)
        if ids is None:
            return
        files = container.backend_obj["HostConfig"].get("Devices") or []
        held = self._slots.held(ids, self._slots.behind([file["PathOnHost"] for file in files]))
        slots = self._slots.taken_by(held)
        if set(slots) != set(ids) and container.id not in self._sessions:
            log.warning("container %.12s has ROCm ids %s, taken as %s", container.id, ids, slots)
        self._sessions.note(container.id, held, time.monotonic(), given=len(ids))
        alloc_map.apply_allocation(allocation_of(slots))
        for own in self._maps:
            if own.alloc_map is alloc_map:
                own.note_restored(Restored(ids, slots))

    async def generate_docker_args(
        self, docker: object, device_alloc: SlotAllocation
    ) -> Mapping[str, Any]:
        if not (ids := ids_of(device_alloc)):
            return {}
        # A change of partition mode, or a driver reload, gives a board other render nodes.
        survey = await self._watch.resurvey()
        devices = [self._as_it_is_now(key, survey) for key in ids]
        paths = [*(unit.render_node for device in devices for unit in device.units), KFD]
        host_config = {
            "Devices": [
                {"PathOnHost": path, "PathInContainer": path, "CgroupPermissions": "mrw"}
                for path in paths
            ],
            "GroupAdd": sorted({str(gid) for device in devices for gid in device.group_ids}),
        }
        if self._settings.seccomp == "unconfined":
            host_config["SecurityOpt"] = ["seccomp=unconfined"]
        return {"HostConfig": host_config}

    async def generate_resource_data(self, device_alloc: SlotAllocation) -> Mapping[str, str]:
        if not self._survey.boards:
            return {}
        pairs = (f"{index}:{key}" for index, key in enumerate(ids_of(device_alloc)))
        return {"ROCm_GLOBAL_DEVICE_IDS": ",".join(pairs)}

    async def get_attached_devices(self, device_alloc: SlotAllocation) -> Sequence[DeviceModelInfo]:
        # Only libamd_smi knows the name of a card with no FRU data.
        models = {gpu.address: gpu.info.model for gpu in self._watch.feed.snapshot.gpus}
        attached: list[Any] = [  # the declared type lacks "smp", which consumers read
            {
                "device_id": device.id,
                "model_name": models.get(device.board.addresses[0]) or device.board.dies[0].model,
                "data": {
                    "smp": device.compute_units,
                    "proc": device.compute_units,
                    "mem": BinarySize(device.memory_bytes),
                },
            }
            for device in self._slots.held(ids_of(device_alloc), otherwise=())
        ]
        return attached

    def get_additional_gids(self) -> list[int]:
        boards = map(AgentDevice, self._slots.known.values())
        return sorted({gid for board in boards for gid in board.group_ids})

    def get_additional_allowed_syscalls(self) -> list[str]:
        return list(SYSTEM_CALLS) if self._survey.boards else []

    # A session's image brings its own ROCm, so it needs no library, mount or network of ours.

    async def get_hooks(self, distro: str, arch: str) -> Sequence[Path]:
        return []

    async def generate_mounts(
        self, source_path: Path, device_alloc: SlotAllocation
    ) -> list[MountInfo]:
        return []

    async def get_docker_networks(self, device_alloc: SlotAllocation) -> list[str]:
        return []

    # Live statistics. None of these waits for anything.

    async def gather_node_measures(self, ctx: StatContext) -> Sequence[NodeMeasurement]:
        figures = self._figures()
        node, devices = figures.of_node(), figures.by_device(self._slots.devices.values())
        self._internals.forget_devices(ctx, node, devices)
        return stats.of_node(node, devices)

    async def gather_container_measures(
        self, ctx: StatContext, container_ids: Sequence[str]
    ) -> Sequence[ContainerMeasurement]:
        figures, ids = self._figures(), self._internals.ids_by_container(ctx)
        seen_by_docker = defaultdict(list)
        for allocation in (*figures.snapshot.allocations, *figures.snapshot.access):
            if device := self._slots.at(allocation.gpu, allocation.partition):
                seen_by_docker[allocation.container_id].append(device)
        held = {c: self._slots.held(ids.get(c, ()), seen_by_docker[c]) for c in container_ids}
        table = self._sessions.report(figures, held, time.monotonic())
        if not self._settings.container_power:
            del table[POWER]
        return stats.of_containers(table)

    async def gather_process_measures(
        self, ctx: StatContext, pid_map: Mapping[int, str]
    ) -> Sequence[ProcessMeasurement]:
        table = self._figures().by_process(pid_map)
        self._internals.forget_processes(ctx, table)
        return stats.of_processes(table)

    @property
    def _survey(self) -> Survey:
        return self._watch.first_survey

    @property
    def _slots(self) -> Slots:
        return self._watch.slots

    def _figures(self) -> DeviceFigures:
        return DeviceFigures(self._watch.feed.snapshot, self._slots)

    def _as_it_is_now(self, key: str, survey: Survey) -> AgentDevice:
        device = None if survey.failed else self._slots.named(key)
        if device and (board := self._watch.availability.intact(device.board)):
            now = AgentDevice(board, device.partition)
            if now.units:
                return now
        raise LookupError(f"ROCm device {key}: {survey.problem or 'not on this node'}")
