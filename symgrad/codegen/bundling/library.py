"""The support code, read as top-level definitions."""

from __future__ import annotations

import ast
import functools
import importlib.util
import itertools
from importlib import resources
from typing import NamedTuple

#: Third-party names that only printed equations use.
_EXTRA_IMPORTS = b"from scipy import special"
_PARTS = ("interface", "numpy", "staging", "functions", "matrices", "layouts", "threads")


class Source:
    """A file of Python. Places in it count bytes, as `ast` does."""

    def __init__(self, name: str, text: bytes) -> None:
        self.name, self.lines, self.tree = name, text.splitlines(), ast.parse(text)
        self.text = b"\n".join([*self.lines, b""])
        #: Where each line starts, by its number.
        self.starts = [0, *itertools.accumulate((len(line) + 1 for line in self.lines), initial=0)]
        self.title = (ast.get_docstring(self.tree) or "").split("\n\n")[0]

    def span_of(self, node: ast.expr | ast.stmt) -> tuple[int, int]:
        assert node.end_lineno is not None and node.end_col_offset is not None
        return self.starts[node.lineno] + node.col_offset, self.starts[node.end_lineno] + node.end_col_offset

    def lines_of(self, statement: ast.stmt) -> range:
        """With its decorators and the comment above it."""
        assert statement.end_lineno is not None
        first = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", [])])
        while first > 1 and self.lines[first - 2].lstrip().startswith(b"#"):
            first -= 1
        return range(first, statement.end_lineno + 1)


class Definition(NamedTuple):
    source: Source
    statement: ast.stmt


class Library(NamedTuple):
    #: In an order in which they can run.
    definitions: list[Definition]
    defining: dict[str, list[Definition]]
    #: For each imported name: the module, and the text of the alias, which is empty for a plain `import`.
    imports: dict[str, tuple[str, str]]


@functools.cache
def support_library() -> Library:
    """All the support files, each after those that it imports."""
    folder, library, seen = resources.files("symgrad.templates"), Library([], {}, {}), set()

    def read(source: Source) -> None:
        names: list[str] = []
        for statement in source.tree.body[bool(source.title) :]:
            if isinstance(statement, ast.ImportFrom) and statement.level:
                package = source.name.rpartition(".")[0]
                visit(importlib.util.resolve_name("." * statement.level + str(statement.module), package))
            elif isinstance(statement, ast.ImportFrom):
                module = str(statement.module)
                library.imports.update({a.asname or a.name: (module, ast.unparse(a)) for a in statement.names})
            elif isinstance(statement, ast.Import):
                library.imports.update({a.asname or a.name: (ast.unparse(a), "") for a in statement.names})
            else:
                defined = _names_defined_by(statement)
                assert library.defining.keys().isdisjoint(defined), f"the support code defines {defined} twice"
                library.definitions.append(definition := Definition(source, statement))
                # A statement that defines nothing belongs to the definition before it.
                for name in (names := defined or names):
                    library.defining.setdefault(name, []).append(definition)

    def visit(file: str) -> None:
        if file not in seen:
            seen.add(file)
            read(Source(file, folder.joinpath(f"{file.replace('.', '/')}.py").read_bytes()))

    read(Source("", _EXTRA_IMPORTS))
    for part in _PARTS:
        for name in sorted(entry.name for entry in folder.joinpath("support", part).iterdir()):
            if name.endswith(".py") and not name.startswith("_"):
                visit(f"support.{part}.{name.removesuffix('.py')}")
    return library


def _names_defined_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    targets = getattr(statement, "targets", [getattr(statement, "target", statement)])
    nodes = (node for target in targets for node in ast.walk(target))
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
