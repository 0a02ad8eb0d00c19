"""Imports run one way."""

import ast
import importlib.util
import subprocess
import sys
import tomllib

import pytest
from modules import ROOT

LAYERS = ["language", "calculus", "proofs", "codegen"]


def imports_of(path, package):
    """The full name of everything that a file imports, inside functions too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)


def imports_under(folder):
    found = [
        (path.relative_to(ROOT).as_posix(), name)
        for path in sorted((ROOT / folder).rglob("*.py"))
        for name in imports_of(path, ".".join(path.relative_to(ROOT).parent.parts))
    ]
    assert found
    return found


def is_within(name, packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_itself_and_those_before_it(layer):
    allowed = [f"symgrad.{name}" for name in LAYERS[: LAYERS.index(layer) + 1]]
    own = [(file, name) for file, name in imports_under(f"symgrad/{layer}") if is_within(name, ["symgrad"])]
    assert [(file, name) for file, name in own if not is_within(name, allowed)] == []


def test_support_code_imports_only_what_a_generated_module_may():
    allowed = ["templates.support", "numpy", "numba", "llvmlite", "scipy.special", *sys.stdlib_module_names]
    assert [(file, name) for file, name in imports_under("templates/support") if not is_within(name, allowed)] == []


def test_bundled_models_use_the_public_surface_alone():
    allowed = ["sympy", "numpy", *sys.stdlib_module_names]
    assert {name for _, name in imports_under("symgrad/models") if not is_within(name, allowed)} == {"symgrad"}
    public = importlib.import_module("symgrad").__all__
    for path in (ROOT / "symgrad" / "models").glob("*.py"):
        nodes = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Attribute)]
        used = {node.attr for node in nodes if ast.unparse(node.value) in ("sg", "symgrad")}
        assert used <= set(public), path.name


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]["packages"]
    folders = {path.parent.relative_to(ROOT) for top in ("symgrad", "templates") for path in (ROOT / top).rglob("*.py")}
    assert set(listed) == {".".join(folder.parts).replace("templates", "symgrad.templates") for folder in folders}


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_no_lock_file_is_committed():
    """One would record the addresses of its author's registries."""
    assert subprocess.check_output(["git", "ls-files", "*.lock", "*pylock*.toml"], cwd=ROOT) == b""
