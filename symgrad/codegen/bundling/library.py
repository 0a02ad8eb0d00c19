"""The support code, read as top-level definitions."""

from __future__ import annotations

import ast
import dataclasses
import functools
import importlib.util
import itertools
from importlib import resources
from typing import NamedTuple

#: Third-party names that only printed equations use.
_EXTRA_IMPORTS = b"from scipy import special"
_PARTS = ("interface", "numpy", "staging", "functions", "matrices", "layouts", "threads")
#: Objects of the classes in these files leave their module: to users, the adapters, `fit` and `check`, and to other
#: modules through the pool. They keep all their public methods.
_SEEN_FROM_OUTSIDE = ("support.interface.", "support.threads.pool", "support.threads.workers")


class Source:
    """A file of Python, which is parsed only as far as it is needed. Places in it count bytes, as `ast` does."""

    def __init__(self, name: str, text: bytes) -> None:
        self.name, self.lines = name, text.splitlines()
        self.text = b"\n".join([*self.lines, b""])
        #: The top-level statements that have been parsed, by their lines.
        self.parsed: dict[range, ast.stmt] = {}

    def __reduce__(self) -> tuple[type[Source], tuple[str, bytes]]:
        return Source, (self.name, self.text)

    @functools.cached_property
    def tree(self) -> ast.Module:
        return ast.parse(self.text)

    @functools.cached_property
    def starts(self) -> list[int]:
        """Where each line starts, by its number."""
        return [0, *itertools.accumulate((len(line) + 1 for line in self.lines), initial=0)]

    def statement_on(self, lines: range) -> ast.stmt:
        if lines not in self.parsed:
            own = self.text[self.starts[lines.start] : self.starts[lines.stop]]
            (self.parsed[lines],) = ast.parse(b"\n" * (lines.start - 1) + own).body
        return self.parsed[lines]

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


class Method(NamedTuple):
    name: str
    lines: range


@dataclasses.dataclass(frozen=True, eq=False)
class Definition:
    """A top-level statement. `methods` are those that only the module's own code can call, and only by name."""

    source: Source
    #: That of its file.
    title: str
    lines: range
    is_block: bool
    methods: tuple[Method, ...]
    has_only_methods: bool
    #: Whether it is a class whose methods a library may call.
    has_foreign_base: bool


@dataclasses.dataclass
class Library:
    #: In an order in which they can run.
    definitions: list[Definition] = dataclasses.field(default_factory=list)
    defining: dict[str, list[Definition]] = dataclasses.field(default_factory=dict)
    #: For each imported name: the module, and the text of the alias, which is empty for a plain `import`.
    imports: dict[str, tuple[str, str]] = dataclasses.field(default_factory=dict)


def read_library() -> Library:
    """All the support files, each after those that it imports."""
    folder, library, seen = resources.files("symgrad.templates"), Library(), set()

    def read(source: Source) -> None:
        names: list[str] = []
        title = (ast.get_docstring(source.tree) or "").split("\n\n")[0]
        for statement in source.tree.body[bool(title) :]:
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
                library.definitions.append(definition := _definition(source, title, statement, library))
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


def _definition(source: Source, title: str, statement: ast.stmt, earlier: Library) -> Definition:
    source.parsed[lines := source.lines_of(statement)] = statement
    if not isinstance(statement, ast.ClassDef):
        return Definition(source, title, lines, isinstance(statement, ast.FunctionDef), (), False, False)
    bases = [earlier.defining.get(ast.unparse(base)) for base in statement.bases]
    has_foreign_base = any(not base or base[0].has_foreign_base for base in bases)
    methods = tuple(
        Method(part.name, source.lines_of(part))
        for part in (() if has_foreign_base else statement.body)
        if isinstance(part, ast.FunctionDef) and not part.name.endswith("__")
        if part.name.startswith("_") or not source.name.startswith(_SEEN_FROM_OUTSIDE)
    )
    return Definition(source, title, lines, True, methods, len(methods) == len(statement.body), has_foreign_base)


def _names_defined_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    targets = getattr(statement, "targets", [getattr(statement, "target", statement)])
    nodes = (node for target in targets for node in ast.walk(target))
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
