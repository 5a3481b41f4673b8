"""Copies the files that the exporter reads. Any read may hang, so only `probe` runs this."""

import contextlib
import glob
import os
import re
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product

import msgspec

from rocm_exporter.hardware.discovery import AMD, PciGpu, discover, with_derived_nodes
from rocm_exporter.hardware.files import list_names, read_bytes, read_hex, read_text
from rocm_exporter.hardware.messages import NicDescription
from rocm_exporter.hardware.sensor_files import Hwmon, SensorFiles
from rocm_exporter.hardware.sysfs import SysfsGpu
from rocm_exporter.network import counter_files
from rocm_exporter.network.discovery import describe_nics, list_nics
from rocm_exporter.network.pairing import place_of

# Takes a path in the capture, what is known of it, and its content, target or error.
ReportFile = Callable[[str, str, bytes], None]
SkipReason = Callable[[], str | None]  # why a file is not to be read now
READING, FILE, UNREAD, FOLDER, LINK, DESCRIPTOR = (
    "reading", "file", "unread", "folder", "link", "descriptor",
)  # fmt: skip

PAUSE_SECONDS = 1.0  # between two reads of a counter, from which a replay takes its rate

_KFD = "class/kfd/kfd"
_NODE = f"""module/amdgpu/version module/amdgpu/initstate bus/pci/devices bus/pci/drivers/amdgpu
    class/drm/renderD* devices/platform/amdgpu_xcp*/drm/* {_KFD}/proc
    {_KFD}/topology/generation_id devices/system/node/node*"""
_KFD_NODE = "gpu_id name properties io_links mem_banks/0/properties"
_DEVICE = """vendor device class subsystem_vendor subsystem_device revision numa_node uevent driver
    physfn drm/card* drm/card*/device drm/renderD* drm/renderD*/device
    power/control power/runtime_status power/autosuspend_delay_ms
    hwmon/*/name hwmon/*/*_label mem_info_* vbios_version unique_id serial_number product_name
    product_number xgmi_hive_info/xgmi_hive_id fw_version/* aer_dev_* devcoredump
    ip_discovery/die/*/GC/*/harvest"""
# These reach the card. Those most likely to hang come last, since a hang loses the rest.
_SENSORS = """max_link_* current_link_* ras/features ras/gpu_vram_bad_pages
    gpu_metrics *_busy_percent hwmon/*/*_input hwmon/*/*_average hwmon/*/*_crit
    hwmon/*/*_emergency hwmon/*/power1_cap hwmon/*/power1_cap_default hwmon/*/pwm1
    board/*_power board/*_power_limit pp_dpm_sclk ras/*_err_count ras/aca_*"""
_KFD_PROCESS = """queues queues/*/gpuid vram_* stats_*/evicted_ms
    context_*/queues/*/gpuid context_*/vram_* context_*/stats_*/evicted_ms"""
_PCI_IDS = "vendor device subsystem_vendor subsystem_device"
# No file of a NIC that has a GUID, a MAC or a GID is among these.
_NIC_FUNCTION = "numa_node driver physfn sfnum net/* properties/link properties/speed"
_NIC_PORT = "link_layer state rate gid_attrs/ndevs/0"
MAX_NIC_PORTS = 4  # of one device. In switchdev mode it has hundreds, which the exporter skips.


class ReadLimits(msgspec.Struct):
    """What the sampler would leave unread, and a capture must too."""

    spared_gpus: list[str]  # a reset may be open in their hives
    reads_occupancy: bool
    reads_nics: bool


class Copier:
    """Walks sysfs and /proc, and reports each file as it goes. It keeps nothing."""

    def __init__(self, sysfs: str, procfs: str, limits: ReadLimits, report: ReportFile) -> None:
        self._sysfs, self._procfs = os.path.realpath(sysfs), os.path.realpath(procfs)
        self._limits, self._report = limits, report

    def jobs(self, pids: Iterable[int]) -> list[Callable[[], None]]:
        """To be run side by side, so that one that hangs costs only its own files."""
        bus = f"{self._sysfs}/bus/pci/devices"
        ours = [
            address for address in list_names(bus) if read_hex(f"{bus}/{address}/vendor") == AMD
        ]
        everyone = {*map(str, pids), *list_names(f"{self._sysfs}/{_KFD}/proc")}
        gpus = discover(self._sysfs).gpus
        listed = list_nics(self._sysfs) if self._limits.reads_nics else {}
        return [
            self._node,
            partial(self._processes, sorted(everyone)),
            *(partial(self._device, address, gpus.get(address)) for address in ours),
            *(partial(self._nic, nic) for nic in describe_nics(self._sysfs, listed)),
        ]

    def _node(self) -> None:
        self._copy(self._sysfs, _NODE)
        nodes = f"{self._sysfs}/{_KFD}/topology/nodes"
        for name in list_names(nodes):
            self._copy(f"{nodes}/{name}", _KFD_NODE)
        self._copy(self._procfs, "sys/kernel/osrelease")
        if read_text(f"{self._procfs}/2/comm") == "kthreadd":  # else it is somebody's program
            self._copy(self._procfs, "2/comm")

    def _device(self, address: str, gpu: PciGpu | None) -> None:
        folder = os.path.realpath(f"{self._sysfs}/bus/pci/devices/{address}")
        self._copy(f"{self._sysfs}/bus/pci", f"devices/{address} drivers/*/{address}")
        self._copy(folder, _DEVICE)
        if not gpu:  # a card's own bridge or its audio, and a read of its link would wake the card
            return
        if_asleep = partial(_if_asleep, folder)
        bridge = os.path.dirname(folder)
        while os.path.exists(f"{bridge}/vendor"):
            self._copy(bridge, f"{_PCI_IDS} aer_dev_*")
            self._copy(bridge, "max_link_* current_link_*", if_asleep)
            bridge = os.path.dirname(bridge)
        self._copy(folder, _SENSORS, if_asleep)
        self._registers(gpu)
        time.sleep(PAUSE_SECONDS)
        self._copy(folder, "gpu_metrics", if_asleep)

    def _registers(self, gpu: PciGpu) -> None:
        """The driver does not guard these files against a reset, as it does the sensors."""
        if_unsafe = partial(self._if_unsafe, gpu)
        self._copy(gpu.folder, "current_*_partition", if_unsafe)
        if gpu.is_virtual_function:
            return
        self._copy(gpu.folder, "pcie_replay_count", if_unsafe)
        if not self._limits.reads_occupancy:
            return
        (gpu,) = with_derived_nodes(self._sysfs, [gpu], lambda _: not if_unsafe())
        own_ids = {str(node.kfd_id) for node in gpu.nodes}
        processes = f"{self._sysfs}/{_KFD}/proc"
        for folder in (*glob.glob(f"{processes}/*"), *glob.glob(f"{processes}/*/context_*")):
            queues = list_names(f"{folder}/queues")
            ids = {read_text(f"{folder}/queues/{queue}/gpuid") for queue in queues}
            for kfd_id in ids & own_ids:
                self._copy(folder, f"stats_{kfd_id}/cu_occupancy", if_unsafe)

    def _if_unsafe(self, gpu: PciGpu) -> str | None:
        if gpu.address in self._limits.spared_gpus:
            return "a GPU of its hive was in a reset, or did not answer"
        if reason := _if_asleep(gpu.folder):
            return reason
        return None if SensorFiles(Hwmon(gpu.folder)).answers() else "its sensors did not answer"

    def _nic(self, nic: NicDescription) -> None:
        folder = os.path.realpath(f"{self._sysfs}/class/{nic.path}")
        function = os.path.realpath(f"{folder}/device")
        self._copy(f"{self._sysfs}/class", glob.escape(nic.path))
        if nic.address:
            self._copy(f"{self._sysfs}/bus/pci/devices", nic.address)
            for each in place_of(self._sysfs, nic.address).chain:
                self._copy(each, _PCI_IDS)
        self._copy(folder, "device fw_ver board_id ports/*")
        self._copy(function, _NIC_FUNCTION)
        ports = sorted(glob.glob(f"{glob.escape(folder)}/ports/*"), key=lambda p: (len(p), p))
        del ports[MAX_NIC_PORTS:]
        netdevs = set(list_names(f"{function}/net"))
        for port in ports:
            self._copy(port, _NIC_PORT)
            netdevs.add(read_text(f"{port}/gid_attrs/ndevs/0") or "")
        for netdev in filter(None, netdevs):
            self._copy(f"{self._sysfs}/class/net", glob.escape(netdev))
            own = os.path.realpath(f"{self._sysfs}/class/net/{netdev}")
            self._copy(own, "speed")
            self._counters([own], counter_files.ETHERNET_LINK)
        if not nic.virtual_function:
            self._counters(ports, counter_files.RDMA_TRANSPORT, counter_files.INFINIBAND_LINK)
            self._counters([function], counter_files.SLINGSHOT_ERRORS)
        for pause in (PAUSE_SECONDS, 0):
            self._counters(ports, counter_files.RDMA_TRAFFIC)
            self._counters([function], counter_files.SLINGSHOT_TRAFFIC)
            time.sleep(pause)

    def _counters(self, folders: list[str], *tables: counter_files.CounterTable) -> None:
        for folder, table in product(folders, tables):
            for source in counter_files.sources_in(folder, table).values():
                for path in source.files:
                    self._copy_one(path, lambda: None)

    def _processes(self, pids: Iterable[str]) -> None:
        drm_files = []
        for pid in pids:
            folder = f"{self._procfs}/{pid}"
            self._copy(f"{self._sysfs}/{_KFD}/proc/{pid}", _KFD_PROCESS)
            self._copy(folder, "stat cgroup")
            for number in list_names(f"{folder}/fd"):
                with contextlib.suppress(OSError):  # closed since the listing
                    target = os.readlink(f"{folder}/fd/{number}")
                    if re.fullmatch(r"/dev/dri/\w+", target):
                        self._report(f"proc/{pid}/fd/{number}", DESCRIPTOR, target.encode())
                        drm_files.append(f"{pid}/fdinfo/{number}")
        self._copy(self._procfs, " ".join(drm_files))
        time.sleep(PAUSE_SECONDS)
        self._copy(self._procfs, " ".join(drm_files))

    def _copy(self, folder: str, patterns: str, skip_reason: SkipReason = lambda: None) -> None:
        for pattern in patterns.split():
            for name in sorted(glob.glob(pattern, root_dir=folder)):
                self._copy_one(f"{folder}/{name}", skip_reason)

    def _copy_one(self, path: str, skip_reason: SkipReason) -> None:
        name = self._name(path)
        if os.path.islink(path):
            self._report(name, LINK, self._name(os.path.realpath(path)).encode())
        elif os.path.isdir(path):
            self._report(name, FOLDER, b"")
        elif reason := skip_reason():
            self._report(name, UNREAD, reason.encode())
        else:
            self._report(name, READING, b"")
            try:
                self._report(name, FILE, read_bytes(path))
            except OSError as error:
                self._report(name, UNREAD, (error.strerror or "too large").encode())

    def _name(self, path: str) -> str:
        if path.startswith(f"{self._procfs}/"):
            return f"proc{path.removeprefix(self._procfs)}"
        return f"sys{path.removeprefix(self._sysfs)}"


def _if_asleep(gpu_folder: str) -> str | None:
    return "the card was asleep" if SysfsGpu(gpu_folder).is_suspended() else None
