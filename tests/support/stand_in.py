"""Changes the simulator's stand-in for amdsmi, for failures that the real one cannot show."""

from pathlib import Path


def add_to_wrapper(node, code):
    with open(Path(node.stand_in_rocm, "share/amd_smi/amdsmi/__init__.py"), "a") as wrapper:
        wrapper.write(code)
