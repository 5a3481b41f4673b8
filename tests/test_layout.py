"""The source's shape: imports go one way, and a type's name has one meaning."""

import ast
import functools
import graphlib
import re
from collections import defaultdict

from tests.mutations import mutations
from tests.support.components import CHECKOUT

PACKAGE = CHECKOUT / "exporter/rocm_exporter"
# Each may import only those before it. The table in docs/architecture.md has the same order.
LAYERS = """
    _helpers model settings settings_parser settings_file tenants hardware supervision network usage
    health history pipeline slurm reports store kubernetes sources views metrics outputs fleet
    run embedding migration simulator capture doctor cli
""".split()  # noqa: SIM905 - a list would take a line for each


@functools.cache
def sources():
    paths = [*PACKAGE.rglob("*.py"), *(CHECKOUT / "plugin").rglob("*.py")]
    return {path: ast.parse(path.read_text()) for path in paths}


def imported(tree):
    """Dotted names, wherever the import stands."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "a relative import would escape these tests"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@functools.cache
def imports_by_module():
    """The library's `__init__` stands above all layers, and gives them only the version."""
    return {
        ".".join(path.relative_to(PACKAGE).with_suffix("").parts): {
            name.removeprefix("rocm_exporter.")
            for name in imported(tree)
            if name.startswith("rocm_exporter") and name != "rocm_exporter.__version__"
        }
        for path, tree in sources().items()
        if path.is_relative_to(PACKAGE) and path != PACKAGE / "__init__.py"
    }


def layer_of(name):
    return name.partition(".")[0]


def test_each_package_has_its_place_among_the_layers():
    assert sorted(LAYERS) == sorted(set(map(layer_of, imports_by_module())))


def test_a_package_imports_only_those_before_it():
    wrong = [
        f"{module} imports {name}"
        for module, names in imports_by_module().items()
        for name in names
        if layer_of(name) not in LAYERS[: LAYERS.index(layer_of(module)) + 1]
    ]
    assert wrong == []


def test_no_files_import_each_other():
    modules = imports_by_module()
    graph = {
        module: {name if name in modules else name.rpartition(".")[0] for name in names}
        for module, names in modules.items()
    }
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= modules.keys()


def type_names(tree):
    """Of classes and aliases. A constant has no small letter."""
    for node in tree.body:
        match node:
            case ast.ClassDef(name) | ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                if re.match(r"_*[A-Z].*[a-z]", name):
                    yield name.lstrip("_")


def test_no_type_name_is_defined_twice():
    places = defaultdict(list)
    for path, tree in sources().items():
        for name in type_names(tree):
            places[name].append(str(path.relative_to(CHECKOUT)))
    assert {"Snapshot", "Holders", "RocmPlugin"} <= places.keys()
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}


def test_each_listed_mutation_still_applies():
    assert all((CHECKOUT / tests).is_file() for *_, tests in mutations())
