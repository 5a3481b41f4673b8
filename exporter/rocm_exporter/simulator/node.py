"""A simulated node: GPUs, their workloads and a kernel log, kept as a tree of files."""

import itertools
import math
import random
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rocm_exporter.simulator import amdgpu, kfd, nics, pci, workloads
from rocm_exporter.simulator.gpu import NUMA_NODES, SimulatedGpu
from rocm_exporter.simulator.kernels import OUT_OF_TREE, Kernel
from rocm_exporter.simulator.nics import NicCard, SimulatedNic
from rocm_exporter.simulator.tree import Tree
from rocm_exporter.simulator.workloads import Workload

BMC_ADDRESS, ASPEED = "0000:fd:00.0", 0x1A03
THROTTLING_WORDS = {
    "prochot": "Prochot",
    "ppt": "PPT",
    "socket_thm": "SOC",
    "vr_thm": "VR",
    "hbm_thm": "HBM",
}


class SimulatedNode:
    """Change `gpus`, `nics` and `workloads`, then `step` to let time pass and write the files."""

    def __init__(
        self,
        root: Path,
        gpus: list[SimulatedGpu],
        *,
        kernel: Kernel = OUT_OF_TREE,
        nic_card: NicCard | None = None,  # one for each GPU
        has_kfd: bool = True,
        seed: int = 0,
        uptime: Callable[[], float] = time.monotonic,
    ) -> None:
        self.root = root
        self.tree = Tree(root)
        self.kernel = kernel
        self.gpus = gpus
        for gpu in gpus:
            gpu.kernel = kernel
        self.nics = nics.beside(gpus, nic_card) if nic_card else []
        self.workloads: list[Workload] = []
        self.containers: dict[str, dict[str, Any]] = {}  # as the Docker API would describe them
        self.kfd_ids: dict[tuple[SimulatedGpu, int], int] = {}
        self.seconds = 0.0
        self._has_kfd = has_kfd
        self._uptime = uptime
        self._chance = random.Random(seed)
        self._pids = itertools.count(4100)
        self._generations = itertools.count(1)
        self._log_sequence = itertools.count(1)
        self._quiet_until: dict[SimulatedGpu, float] = {}
        self._boot()

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that point an exporter at this node, and at nothing of the real one."""
        return {
            "sysfs": str(self.root / "sys"),
            "procfs": str(self.root / "proc"),
            "kmsg": str(self.root / "dev/kmsg"),
            "kubelet_logs": str(self.root / "var/log/containers"),
            "kubelet_socket": "off",
            "docker_socket": "off",
            "state_dir": "off",
            "simulated": True,
        }

    def step(self, seconds: float, slices: int = 1) -> None:
        """Let time pass. More slices follow a quickly changing load more closely."""
        for _ in range(slices):
            self._run(seconds / slices)
        for gpu in self._bound_gpus():
            amdgpu.update(self.tree, gpu)
        for nic in self.nics:
            nics.update(self.tree, nic)
        kfd.update_used_memory(self.tree, self.kfd_ids)
        for work in self.workloads:
            workloads.update_files(self.tree, work, self._kfd_id(work), self._chance)
        self.tree.renew_hangs()

    def start(self, work: Workload) -> Workload:
        work.pid = work.pid or next(self._pids)
        if all(other.pid != work.pid for other in self.workloads):
            ticks = int(self._uptime() * 100)
            workloads.add_process(
                self.tree, work.pid, work.name, work.cgroup, ticks, uid=work.uid, parent=work.parent
            )
        workloads.add_files(self.tree, work, self.kfd_ids.values(), self._kfd_id(work))
        workloads.update_files(self.tree, work, self._kfd_id(work), self._chance)
        self.workloads.append(work)
        return work

    def stop(self, pid: int) -> None:
        self.workloads = [work for work in self.workloads if work.pid != pid]
        self.tree.remove(f"proc/{pid}")
        self.tree.remove(f"{kfd.KFD}/proc/{pid}")

    def replug(self, gpu: SimulatedGpu) -> None:
        """Take up a change of `on_bus` or `driver`. With none, this is a driver reload."""
        amdgpu.remove(self.tree, gpu)
        gpu.restart_accumulators()
        gpu.ecc.clear()
        amdgpu.add(self.tree, gpu)
        self.repartition(gpu, gpu.partitions)
        if gpu.is_usable:
            self.log(
                None, f"[drm] Initialized amdgpu 3.64.0 for {gpu.address} on minor {gpu.minor}"
            )

    def replug_nic(self, nic: SimulatedNic) -> None:
        """Add it, or take up a change of its name, `on_bus` or `is_listed`. Its counts stay."""
        if nic not in self.nics:
            self.nics.append(nic)
        nics.remove(self.tree, nic)
        nics.add(self.tree, nic)

    def reboot(self) -> None:
        """The log, the processes and the driver's counts are gone. What is broken stays so."""
        self.tree.write("proc/sys/kernel", {"random/boot_id": str(uuid.uuid4())})
        (self.root / "dev/kmsg").write_bytes(b"")
        for gpu in self.gpus:
            self.replug(gpu)
        for nic in self.nics:  # all go first, since they may come back with each other's names
            nics.remove(self.tree, nic)
        for nic in self.nics:
            nic.counts.clear()
            nics.add(self.tree, nic)

    def repartition(self, gpu: SimulatedGpu, partitions: int) -> None:
        for pid in {work.pid for work in self.workloads if work.gpu is gpu}:
            self.stop(pid)
        gpu.partitions = partitions
        self.step(0)
        self._write_topology()

    def log(self, gpu: SimulatedGpu | None, message: str, seconds_ago: float = 0.0) -> None:
        """Add a record to the kernel log."""
        prefix = f"amdgpu {gpu.address}: {self.kernel.device_prefix}" if gpu else ""
        microseconds = round((self._uptime() - seconds_ago) * 1e6)
        with (self.root / "dev/kmsg").open("a") as kmsg:
            kmsg.write(f"3,{next(self._log_sequence)},{microseconds},-;{prefix}{message}\n")

    def _boot(self) -> None:
        tree = self.tree
        tree.mkdir("var/log/containers")
        for folder in ("bus/pci/drivers/amdgpu", "class/net", "class/scsi_host"):
            tree.mkdir(f"sys/{folder}")
        for number in range(NUMA_NODES):
            tree.mkdir(f"sys/devices/system/node/node{number}")
        tree.write("dev", {"kmsg": b""})
        tree.write("sys/module/amdgpu", {"initstate": "live"})
        if self.kernel.module_version:
            tree.write("sys/module/amdgpu", {"version": self.kernel.module_version})
        tree.write("proc/sys/kernel", {"osrelease": self.kernel.release})
        tree.write("proc/sys/kernel", {"random/boot_id": str(uuid.uuid4())})
        workloads.add_process(tree, 1, "systemd", "/init.scope")
        workloads.add_process(tree, 2, "kthreadd", "/")
        bmc = pci.device_folder(BMC_ADDRESS, has_switch=False)
        pci.plug(tree, bmc, ASPEED, 0x2000, 0x030000)
        pci.bind(tree, bmc, "ast")
        self._run(0)
        for gpu in self.gpus:
            amdgpu.add(tree, gpu)
        for nic in self.nics:
            nics.add(tree, nic)
        self._write_topology()

    def _write_topology(self) -> None:
        if self._has_kfd:
            generation = next(self._generations)
            self.kfd_ids = kfd.write_topology(self.tree, self._bound_gpus(), generation)

    def _bound_gpus(self) -> list[SimulatedGpu]:
        return [gpu for gpu in self.gpus if gpu.is_usable]

    def _kfd_id(self, work: Workload) -> int | None:
        return self.kfd_ids.get((work.gpu, work.partition))

    def _run(self, seconds: float) -> None:
        self.seconds += seconds
        packages: dict[SimulatedGpu, list[SimulatedGpu]] = defaultdict(list)
        for gpu in self.gpus:
            self._schedule(gpu, seconds)
            packages[gpu.first_die or gpu].append(gpu)
        for first_die, dies in packages.items():
            for die in dies:
                die.advance(seconds, sum(die.effort for die in dies) / len(dies))
                self._log_throttling(die)
            self._bill(dies, first_die.watts * seconds)
        for nic in self.nics:
            nic.advance(seconds)
        if self.gpus and self.gpus[0].card.reports_node_power:
            self.gpus[0].node_watts = sum(gpu.watts for gpu in self.gpus)

    def _log_throttling(self, gpu: SimulatedGpu) -> None:
        """MI300's driver does so at most once in 59 s."""
        causes = [word for name, word in THROTTLING_WORDS.items() if name in gpu.throttlers]
        if gpu.card.xccs > 1 and causes and self.seconds >= self._quiet_until.get(gpu, -math.inf):
            self._quiet_until[gpu] = self.seconds + 59
            words = " and ".join(causes)
            self.log(gpu, f"WARN: GPU is throttled, expect performance decrease. {words}.")

    def _schedule(self, gpu: SimulatedGpu, seconds: float) -> None:
        """Each workload gets what it wants, scaled down where the partition is oversubscribed."""
        own = [work for work in self.workloads if work.gpu is gpu]
        wanted = [0.0] * len(gpu.loads)
        for work in own:
            work.load = 0.0 if work.kind == "memory" else max(0.0, work.demand(self.seconds))
            wanted[work.partition] += work.load
        for work in own:
            work.load /= max(1.0, wanted[work.partition])
            work.true_busy_seconds += work.load * seconds
        gpu.loads = [min(1.0, load) for load in wanted]
        gpu.video_load = sum(work.load for work in own if work.kind == "dec")
        gpu.vram_used = sum(work.held_bytes[0] for work in own)
        gpu.gtt_used = sum(work.held_bytes[1] for work in own)

    def _bill(self, dies: list[SimulatedGpu], joules: float) -> None:
        """The truth: energy goes by work done, and while none is, equally to those with queues."""
        own = [work for work in self.workloads if work.gpu in dies]
        total = sum(work.load for work in own)
        waiting = [work for work in own if work.kind == "compute"]
        for work in own if total else waiting:
            work.true_joules += joules * (work.load / total if total else 1 / len(waiting))
