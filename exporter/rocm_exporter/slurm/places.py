"""Which GPUs and partitions Slurm's numbers stand for. Nothing here reaches the hardware."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from rocm_exporter.hardware.files import list_names, read_text
from rocm_exporter.slurm import gres
from rocm_exporter.slurm.conf import NodeConf, Warn
from rocm_exporter.slurm.environment import JobEnvironment
from rocm_exporter.slurm.gres import DeviceFiles
from rocm_exporter.slurm.notes import SeenGpu
from rocm_exporter.tenants.devices import Device


class JobDevices(NamedTuple):
    """The fields of `Job` that say what it holds."""

    places: tuple[Device, ...] = ()
    gpu_fractions: tuple[float, ...] = ()
    shard_fraction: float | None = None
    may_share: bool = False


def gpus_at_slurmds_start(
    present: Mapping[str, SeenGpu], seen: Mapping[str, SeenGpu], conf: NodeConf, procfs: str
) -> dict[str, SeenGpu]:
    """slurmd numbers its GPUs once, so one that has gone since keeps its number."""
    gone = {address: gpu for address, gpu in seen.items() if address not in present}
    wanted = gres.configured_count(conf)
    # With fewer than it was told of, slurmd would not have been given a job.
    if gone and wanted <= sum(len(gpu.partitions) for gpu in present.values()):
        started_at = _slurmd_started_at(procfs) or (math.inf if wanted else 0.0)
        gone = {address: gpu for address, gpu in gone.items() if gpu.seen_at >= started_at}
    return gone | dict(present)


def devices_of(
    job_env: JobEnvironment, gpus: Mapping[str, SeenGpu], conf: NodeConf, sysfs: str, warn: Warn
) -> JobDevices:
    """Raises ValueError if Slurm's numbers cannot be told."""
    by_file = {
        file: Device(address, index if len(gpu.partitions) > 1 else None)
        for address, gpu in sorted(gpus.items(), key=lambda each: each[1].seen_at)
        for index, files in enumerate(gpu.partitions)
        for file in files
    }
    in_pci_order = [gpus[address].partitions for address in sorted(gpus)]
    listed = gres.numbered(conf, in_pci_order, job_env.vendors)
    if listed is None:
        if conf.gres is not None:
            warn(f"GPUs are taken in PCI order, since gres.conf lists none for {conf.node}")
        listed = gres.in_detected_order(conf, in_pci_order)
    places: dict[Device, None] = {}
    for number in job_env.gpus:
        files: DeviceFiles = listed[number] if number < len(listed) else ()
        targets = [_target(file, Path(sysfs).parent) for file in files]
        found = [by_file[target] for target in targets if target in by_file]
        if not found:
            named = f" ({', '.join(files)})" if files else ""
            warn(f"Slurm's GPU {number}{named} is not an AMD GPU of this node, and is left out")
        places |= dict.fromkeys(found)
    shards = gres.shard_counts(conf, listed)
    all_shards = sum(shards[number] for number in job_env.gpus if number < len(shards))
    return JobDevices(
        places=tuple(places),
        gpu_fractions=tuple(1 / len(gpus[device.gpu].partitions) for device in places),
        shard_fraction=min(1, job_env.shards / all_shards)
        if job_env.shards and all_shards
        else None,
        may_share=gres.may_share(conf),
    )


def _slurmd_started_at(procfs: str) -> float | None:
    """Seconds after the boot. From Slurm 23.11, `scontrol reconfigure` starts a new one."""
    stats = (read_text(f"{procfs}/{name}/stat") for name in list_names(procfs) if name.isdecimal())
    after_names = (stat.partition(" (slurmd) ")[2].split() for stat in stats if stat)
    ticks = [int(fields[19]) for fields in after_names if len(fields) > 19]
    return min(ticks) / os.sysconf("SC_CLK_TCK") if ticks else None


def _target(file: str, root: Path) -> str:
    """Follows a link, such as those in /dev/dri/by-path. `root` holds the node's /dev."""
    path = os.path.realpath(root / file.lstrip("/"))
    return "/" + os.path.relpath(path, os.path.realpath(root))
