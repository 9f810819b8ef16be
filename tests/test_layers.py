"""The shape of the package: imports go one way, and the public names explain themselves."""

import ast
import importlib.util
import inspect
import re

import pytest
from machine import CONV, PROJECT

import ortboot

# Each may import only those after it.
LAYERS = [
    *("__main__", "_cli", "_bench", "_fix", "_hook", "_launch", "_doctor", "_tune", "_session"),
    *("_rewrite", "_preload", "_wording", "_advice", "_diagnosis", "_locate", "_gpu", "_system"),
    *("_models", "_errors", "_report", "_terminal", "_progress", "_tally", "_visual_cpp"),
    "_process",
]
# Python runs these as programs of their own, above all the layers.
ENTRY_POINTS = [
    PROJECT / "ortboot/__init__.py",
    PROJECT / "ortboot/_launch/startup/sitecustomize.py",
]
FILES = [path for path in PROJECT.glob("ortboot/**/*.py") if path not in ENTRY_POINTS]


def imported(node, package):
    """The modules that these statements import, if only for their types."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{base}.{alias.name}" for alias in node.names)
    for child in ast.iter_child_nodes(node):
        yield from imported(child, package)


def edges():
    """Each pair of a layer and one that it imports."""
    found = set()
    for path in FILES:
        parts = path.relative_to(PROJECT).with_suffix("").parts
        for name in imported(ast.parse(path.read_text("utf-8")), ".".join(parts[:-1])):
            if name.startswith("ortboot."):
                found.add((parts[1], name.split(".")[1]))
    return found


def test_imports_go_one_way():
    assert ("_locate", "_system") in edges()
    assert [(a, b) for a, b in edges() if LAYERS.index(a) > LAYERS.index(b)] == []


def test_only_the_command_line_reaches_what_changes_packages():
    assert {a for a, b in edges() if b == "_fix"} == {"_cli", "_fix"}


def test_a_refusal_and_a_diagnosis_import_none_of_that(machine):
    machine.onnxruntime().wheels(without=["cudnn"]).driver()
    code, modules = machine.run(f"""
        import ortboot
        (finding,) = refusal({CONV!r})
        assert "--fix" in finding["fix"] and not ortboot.diagnose().ok
        answer([finding["code"], list(sys.modules)])
    """)
    assert code == "library-missing" and "ortboot._advice" in modules
    assert {"ortboot._fix", "ortboot._launch.enable"}.isdisjoint(modules)


def test_the_architecture_names_files_that_exist():
    text = (PROJECT / "docs/architecture.md").read_text("utf-8")
    paths = re.findall(r"`((?:_|tests/|tools/)[\w/]+(?:\.py|/))`", text)
    assert len(paths) > 30
    for path in paths:
        assert (PROJECT / path).exists() or (PROJECT / "ortboot" / path).exists(), path


def test_few_modules_at_the_top():
    assert len(list(PROJECT.glob("ortboot/*.py"))) <= 12


@pytest.mark.parametrize("name", sorted(ortboot._OWN_NAMES))
def test_a_public_docstring_names_every_argument_and_field(name):
    public = getattr(ortboot, name)
    if inspect.isfunction(public):
        named = [*inspect.signature(public).parameters, "Example"]
    else:
        named = getattr(public, "__dataclass_fields__", ())
    assert public.__doc__ and [one for one in named if f"{one}:" not in public.__doc__] == []
