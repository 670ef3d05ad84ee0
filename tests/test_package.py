"""The package's public names, and the two import rules that import-linter cannot check."""

import ast
import pkgutil
from pathlib import Path

import zenzip

PACKAGE = Path(zenzip.__file__).parent


def imports_in(path):
    nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            yield from ((node.module, alias.name) for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)


def test_every_public_name_can_be_imported():
    assert [name for name in zenzip.__all__ if not hasattr(zenzip, name)] == []


def test_modules_import_only_modules_from_the_root():
    """The root imports every layer, so taking a name from it would make a cycle."""
    imported = {
        name
        for path in PACKAGE.rglob("*.py")
        for module, name in imports_in(path)
        if module == "zenzip"
    }
    assert "_core" in imported
    assert imported <= {module.name for module in pkgutil.iter_modules(zenzip.__path__)}


def test_the_cores_stub_imports_only_data():
    modules = {module for module, _ in imports_in(PACKAGE / "_core.pyi")}
    own = {module for module in modules if module.startswith("zenzip")}
    assert own <= {"zenzip.errors", "zenzip.options", "zenzip.values"}
