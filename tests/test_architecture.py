"""Imports run one way."""

import ast
import graphlib
import importlib.util
import subprocess
import sys

import pytest
from modules import ROOT

#: The compiler, the pipeline that drives it, what is built on that, and the ways in.
ORDER = [
    *("process", "errors", "spellings", "ir", "language", "calculus", "proofs", "codegen"),
    *("pipeline", "generation", "checking", "densities", "interop", "fitting", "estimation", "notebooks"),
    *("loading", "cli", "__main__", "__init__"),
]


def imports_of(path, package):
    """The full name of everything that a file imports, inside its functions too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)


def imports_in(paths):
    assert paths
    return [
        (path.relative_to(ROOT).as_posix(), name)
        for path in paths
        for name in imports_of(path, ".".join(path.relative_to(ROOT).parent.parts))
    ]


def imports_under(folder):
    return imports_in(sorted((ROOT / folder).rglob("*.py")))


def is_within(name, packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def files_of(part):
    return sorted([*(ROOT / "symgrad" / part).rglob("*.py"), *(ROOT / "symgrad").glob(f"{part}.py")])


@pytest.mark.parametrize("part", ORDER)
def test_a_part_imports_only_itself_and_those_before_it(part):
    allowed = [f"symgrad.{name}" for name in ORDER[: ORDER.index(part) + 1]]
    allowed += ["symgrad.templates"] * (ORDER.index(part) >= ORDER.index("codegen"))
    own = [(file, name) for file, name in imports_in(files_of(part)) if is_within(name, ["symgrad"])]
    assert [(file, name) for file, name in own if not is_within(name, allowed)] == []


def test_every_part_has_its_place_in_the_order():
    parts = {path.relative_to(ROOT / "symgrad").with_suffix("").parts[0] for path in files_of("")}
    assert parts == {*ORDER, "layers", "models"}


def test_no_files_import_each_other_in_a_circle():
    paths = [*files_of(""), *(ROOT / "templates").rglob("*.py")]
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path for path in paths}

    def module_of(name):
        return name if name in modules else name.rpartition(".")[0]

    graph = {own: {module_of(name) for _, name in imports_in([path])} - {own} for own, path in modules.items()}
    graphlib.TopologicalSorter(graph).prepare()


def test_support_code_imports_only_what_a_generated_module_may():
    allowed = ["templates.support", "numpy", "numba", "llvmlite", "scipy.special", *sys.stdlib_module_names]
    assert [(file, name) for file, name in imports_under("templates/support") if not is_within(name, allowed)] == []


@pytest.mark.parametrize("part", ["layers", "models"])
def test_bundled_layers_and_models_use_the_public_surface_alone(part):
    allowed = ["sympy", "numpy", *sys.stdlib_module_names]
    assert {name for _, name in imports_in(files_of(part)) if not is_within(name, allowed)} == {"symgrad"}
    public = importlib.import_module("symgrad").__all__
    for path in files_of(part):
        nodes = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Attribute)]
        used = {node.attr for node in nodes if ast.unparse(node.value) in ("sg", "symgrad")}
        assert used <= set(public), path.name


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_no_lock_file_is_committed():
    """One would record the addresses of its author's registries."""
    assert subprocess.check_output(["git", "ls-files", "*.lock", "*pylock*.toml"], cwd=ROOT) == b""
