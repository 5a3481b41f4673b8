import ast

import rocm_exporter
from rocm_exporter import embedding
from tests.support.components import CHECKOUT


def imported_names(path):
    for statement in ast.walk(ast.parse(path.read_text())):
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            yield from (f"{statement.module}.{alias.name}" for alias in statement.names)


def test_the_plugin_takes_only_the_public_names_and_its_own_interface():
    public = {f"rocm_exporter.{name}" for name in (*rocm_exporter.__all__, "__version__")}
    internal = {f"rocm_exporter.embedding.{name}" for name in embedding.__all__}
    taken = {
        name
        for path in (CHECKOUT / "plugin").rglob("*.py")
        for name in imported_names(path)
        if name.partition(".")[0] == "rocm_exporter"
    }
    assert taken - public - internal == set()
    assert "rocm_exporter.embedding.list_gpus" in taken
