"""Installs the demo's stand-in for ROCm in the tree, and keeps the tables that it answers from."""

import json
from importlib.resources import files

from rocm_exporter.simulator.gpu import SimulatedGpu
from rocm_exporter.simulator.table_values import UNSET, table_values
from rocm_exporter.simulator.tables import table_fields
from rocm_exporter.simulator.tree import Tree

FOLDER = "opt/rocm"


def install(tree: Tree) -> None:
    source = files("rocm_exporter.simulator").joinpath("amdsmi_stand_in.py").read_text()
    package = {"__init__.py": source, "_version.py": '__version__ = "99.0.0"'}
    tree.write(f"{FOLDER}/share/amd_smi/amdsmi", package)


def update(tree: Tree, gpu: SimulatedGpu) -> None:
    values = table_values(gpu)
    table = {name: values.get(name, UNSET) for name in table_fields(gpu.table)}
    answer = {"model": gpu.card.name, "unique_id": gpu.unique_id, "table": table}
    tree.write(f"{FOLDER}/gpus", {gpu.address: json.dumps(answer)})
