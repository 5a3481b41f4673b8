"""A file that no simulated driver writes is one whose reader no test has run."""

import builtins
import glob
import os
import re

from rocm_exporter.capture import files as capture
from rocm_exporter.hardware.node_reader import NodeReader
from rocm_exporter.simulator import cards, kfd, tenants
from rocm_exporter.simulator.gpu import Firmware
from rocm_exporter.simulator.kernels import KERNELS
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, steady

CARDS = [card for card in vars(cards).values() if isinstance(card, cards.Card)]
WAYS_TO_LOOK = ("open", "listdir", "scandir", "stat", "lstat", "readlink", "access")


def node_with_everything(lockstep, kernel):
    """Every card, the first shared and the second in partitions, and three rare states."""
    gpus = boards(cards.MI300X, len(CARDS) + 3)
    for gpu, card in zip(gpus[3:], CARDS, strict=True):
        gpu.card = card
    gpus[0].card, gpus[0].has_crash_dump = cards.MI355X, True
    gpus[1].partitions = 8
    gpus[2].driver, gpus[2].physical_function = "vfio-pci", gpus[0].folder
    bench = lockstep(gpus, kernel=kernel, rocm=None)
    for job, kind in enumerate(("compute", "compute", "gfx")):
        work = Workload(gpu=gpus[0], demand=steady(0.2), kind=kind, cgroup=tenants.slurm_job(job))
        work.secondary_context = 1 if job == 0 and kernel is KERNELS["7.2"] else None
        bench.node.start(work)
    return bench


def kind_of(path):
    """The path without what differs from one node, device or process to the next."""
    path = re.sub(r".*/0000:\w\w:\w\w\.\w", "DEVICE", re.sub(r"^/dev/shm/[^/]+", "", path))
    return re.sub(r"(?:(?<=/)|(?<=_)|(?<=hwmon)|(?<=renderD)|(?<=card))\d+\b", "N", path)


def test_every_file_that_the_reader_looks_for_is_simulated(lockstep, monkeypatch):
    looked_for, found, exists, read = set(), set(), os.access, NodeReader.read

    def noting(call):
        def noted(path, *arguments, **options):
            if isinstance(path, str) and path.startswith("/dev/shm/"):
                looked_for.add(kind := kind_of(path))
                if kind not in found and exists(path, os.F_OK, follow_symlinks=False):
                    found.add(kind)
            return call(path, *arguments, **options)

        return noted

    def traced_read(reader, request):
        with monkeypatch.context() as patch:
            for name in WAYS_TO_LOOK:
                patch.setattr(os, name, noting(getattr(os, name)))
            patch.setattr(builtins, "open", noting(open))
            return read(reader, request)

    monkeypatch.setattr(NodeReader, "read", traced_read)
    for kernel in KERNELS.values():
        bench = node_with_everything(lockstep, kernel)
        bench.sample()
        bench.node.gpus[3].firmware = Firmware.OFF_THE_BUS
        bench.node.tree.remove(f"{kfd.KFD}/topology/nodes")  # as in an unprivileged pod
        bench.restart_worker()
        bench.sample()
    assert {"DEVICE/gpu_metrics", "DEVICE/config", "DEVICE/subsystem_vendor"} <= looked_for
    assert looked_for - found == set()


def test_so_is_every_file_that_a_capture_copies(lockstep):
    """This has the files that the reader opens only once it has seen them in a folder."""
    wanted = {
        f"{folder}/{pattern}"
        for folder, patterns in [
            ("sys", capture._NODE),
            (f"{kfd.KFD}/topology/nodes/*", capture._KFD_NODE),
            (f"{kfd.KFD}/proc/*", capture._KFD_PROCESS),
            ("sys/bus/pci/devices/*", f"{capture._DEVICE} {capture._SENSORS}"),
        ]
        for pattern in patterns.split()
    }
    for name in ("6.12", "7.2", "out-of-tree"):
        root = node_with_everything(lockstep, KERNELS[name]).node.root
        wanted = {each for each in wanted if not any(glob.iglob(each, root_dir=root))}
    assert wanted == set()
