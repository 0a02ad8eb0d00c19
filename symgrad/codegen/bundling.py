"""Copies into a generated module the support code that it uses, and no more."""

from __future__ import annotations

import ast
import functools
import importlib.util
import re
import sys
from collections import defaultdict
from importlib import resources
from typing import NamedTuple

#: Third-party names that only printed equations use.
_EXTRA_IMPORTS = "from scipy import special"
_PARTS = ("interface", "numpy", "staging", "functions", "matrices", "layouts", "threads")


class _Definition(NamedTuple):
    file: str
    text: str
    statement: ast.stmt
    is_block: bool


class _Library(NamedTuple):
    definitions: list[_Definition]
    defining: dict[str, list[int]]
    #: For each imported name: the module, and the text of the alias, which is empty for a plain `import`.
    imports: dict[str, tuple[str, str]]
    titles: dict[str, str]


@functools.cache
def _library() -> _Library:
    """All the support files, each after those that it imports."""
    folder = resources.files("symgrad.templates")
    library = _Library([], defaultdict(list), {}, {})

    def read(file: str, text: str) -> None:
        tree, lines = ast.parse(text), text.splitlines()
        library.titles[file] = (ast.get_docstring(tree) or "").split("\n\n")[0]
        for statement in tree.body[bool(library.titles[file]) :]:
            if isinstance(statement, ast.ImportFrom) and statement.level:
                visit(
                    importlib.util.resolve_name("." * statement.level + str(statement.module), file.rpartition(".")[0])
                )
            elif isinstance(statement, ast.ImportFrom):
                library.imports.update(
                    {a.asname or a.name: (str(statement.module), ast.unparse(a)) for a in statement.names}
                )
            elif isinstance(statement, ast.Import):
                library.imports.update({a.asname or a.name: (ast.unparse(a), "") for a in statement.names})
            else:
                add(file, statement, lines)

    def add(file: str, statement: ast.stmt, lines: list[str]) -> None:
        start = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", [])]) - 1
        while lines[start - 1].startswith("#"):
            start -= 1
        targets = getattr(statement, "targets", [getattr(statement, "target", statement)])
        words = [node for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)]
        is_block = isinstance(statement, ast.FunctionDef | ast.ClassDef)
        defined = (
            [getattr(statement, "name", "")] if is_block else [w.id for w in words if isinstance(w.ctx, ast.Store)]
        )
        # A statement that defines nothing belongs to the definition before it.
        for name in defined or [name for name, at in library.defining.items() if len(library.definitions) - 1 in at]:
            assert not defined or name not in library.defining, f"the support code defines {name} twice"
            library.defining[name].append(len(library.definitions))
        text = "\n".join(lines[start : statement.end_lineno])
        library.definitions.append(_Definition(file, text, statement, is_block))

    def visit(file: str) -> None:
        if file not in library.titles:
            read(file, folder.joinpath(f"{file.replace('.', '/')}.py").read_text(encoding="utf-8"))

    read("", _EXTRA_IMPORTS)
    for part in _PARTS:
        for name in sorted(entry.name for entry in folder.joinpath("support", part).iterdir()):
            if name.endswith(".py") and not name.startswith("_"):
                visit(f"support.{part}.{name.removesuffix('.py')}")
    return library


@functools.cache
def _uses(statement: ast.stmt) -> frozenset[str]:
    return _global_names(ast.Module([statement], []))


def _global_names(module: ast.Module) -> frozenset[str]:
    """The names that top-level statements can look up in their module, annotations included."""

    def free(scope: ast.AST) -> set[str]:
        used: set[str] = set()
        bound: set[str] = set()
        pending = list(ast.iter_child_nodes(scope))
        for node in pending:
            if isinstance(node, ast.FunctionDef | ast.Lambda | ast.ClassDef):
                used |= free(node)
                bound.add(getattr(node, "name", ""))
                continue
            if isinstance(node, ast.Name):
                (used if isinstance(node.ctx, ast.Load) else bound).add(node.id)
            bound.add(getattr(node, "arg", "") if isinstance(node, ast.arg) else "")
            pending += ast.iter_child_nodes(node)
        return used - bound if isinstance(scope, ast.FunctionDef | ast.Lambda) else used

    return frozenset(free(module))


def support_names() -> set[str]:
    """Every name that the support code can bring into a module."""
    return {*_library().defining, *_library().imports}


def bundle(code: str) -> tuple[str, str]:
    """The imports and the support code that `code` needs."""
    library = _library()
    needed, chosen = sorted(_global_names(ast.parse(code))), set()
    for name in needed:
        for number in library.defining.get(name, ()):
            if number not in chosen:
                chosen.add(number)
                needed += sorted(_uses(library.definitions[number].statement))
    text, previous = "", None
    for definition in (library.definitions[number] for number in sorted(chosen)):
        if previous is None or previous.file != definition.file:
            title = "\n".join(f"# {line}" for line in library.titles[definition.file].splitlines())
            text += f"\n\n# {'-' * 118}\n{title}\n\n" + "\n" * definition.is_block
        elif previous.is_block or definition.is_block:
            text += "\n\n"
        text, previous = f"{text}{definition.text}\n", definition
    return _import_lines([library.imports[name] for name in set(needed) if name in library.imports]), text.strip("\n")


def _import_lines(imports: list[tuple[str, str]]) -> str:
    """In isort's order: the standard library first, and plain imports before the others."""
    aliases = defaultdict(list)
    for module, alias in sorted(imports, key=lambda pair: (bool(pair[1]), pair[0], pair[1].islower(), pair[1])):
        aliases[module, bool(alias)].append(alias)
    sections: dict[bool, list[str]] = {True: [], False: []}
    for (module, is_from), names in aliases.items():
        line = f"from {module} import {', '.join(names)}" if is_from else f"import {module}"
        sections[re.split(r"\W", module)[0] in sys.stdlib_module_names].append(line)
    return "\n\n".join("\n".join(lines) for lines in sections.values() if lines)
