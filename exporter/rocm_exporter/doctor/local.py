"""What only a process on the node can check. Nothing here opens a device."""

import os
from collections.abc import Iterator
from importlib.metadata import entry_points

from rocm_exporter.doctor.advice import OK, PROBLEM, Diagnosis
from rocm_exporter.hardware.library import reads_same_devices
from rocm_exporter.model import Snapshot

PLUGIN_GROUP = "backendai_accelerator_v21"


def diagnose_locally(snapshot: Snapshot, sysfs: str) -> Iterator[Diagnosis]:
    if reads_same_devices(sysfs):  # else /dev has nothing to do with these GPUs
        yield from _devices(snapshot)
    yield from _plugins()


def _devices(snapshot: Snapshot) -> Iterator[Diagnosis]:
    nodes = [f"/dev/dri/{gpu.info.render_node}" for gpu in snapshot.gpus if gpu.info.render_node]
    absent = [node for node in nodes if not os.path.exists(node)]
    # access() also asks the device cgroup, and unlike open() it wakes no card.
    denied = [n for n in nodes if n not in absent and not os.access(n, os.R_OK | os.W_OK)]
    missing = "whatever libamd_smi reads, and KFD's topology"
    if absent:
        fix = "Pass the devices in: `--device /dev/dri --device /dev/kfd`, or run privileged."
        yield Diagnosis(PROBLEM, "devices", f"not there: {', '.join(absent)}", missing, fix)
    if denied:
        fix = (
            "Add the user to the group that owns them, usually `render`. A container must be "
            "given them with `--device`, or be privileged: a mount is not enough."
        )
        yield Diagnosis(PROBLEM, "devices", f"no access to {', '.join(denied)}", missing, fix)
    if nodes and not absent and not denied:
        yield Diagnosis(OK, "devices", "each GPU's render node may be opened")


def _plugins() -> Iterator[Diagnosis]:
    """The agent refuses to start with two plugins of one name."""
    for plugin in entry_points(group=PLUGIN_GROUP, name="rocm"):
        package = plugin.dist.name if plugin.dist else plugin.module
        if not package.replace("_", "-").startswith("rocm-exporter"):
            yield Diagnosis(
                PROBLEM,
                "Backend.AI",
                f"{package} installs a second ROCm plugin",
                "every figure in Backend.AI: its agent will not start with both",
                f"Run `pip uninstall {package}`, or block it with `block-compute-plugins`.",
            )
