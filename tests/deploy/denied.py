"""What the kernel keeps from a container that was given no GPU."""

from rocm_exporter.simulator.kfd import KFD


def deny_topology(node):
    """The real files answer EPERM. These refuse even root, once it has no capabilities."""
    for folder in (node.root / KFD / "topology/nodes").iterdir():
        if folder.name != "0":  # the CPU
            for name in ("gpu_id", "name", "properties", "mem_banks/0/properties"):
                (folder / name).chmod(0)
