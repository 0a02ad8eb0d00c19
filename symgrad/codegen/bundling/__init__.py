"""Copies into a generated module the support code that it can run, and no more.

Starting from the module's kernels and its binding, a definition is kept if live code reads its name, and a method if
live code names it on any object. Code is live unless it lies behind a condition that the module settles.
"""

from __future__ import annotations

import ast
import functools
import itertools
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping

from .library import Definition, Source, support_library
from .live_code import Edit, LiveCode, edited, without

#: Objects of the classes in these files leave their module: to users, the adapters, `fit` and `check`, and to other
#: modules through the pool. They keep all their public methods.
_SEEN_FROM_OUTSIDE = ("support.interface.", "support.threads.pool", "support.threads.workers")

_Known = frozenset[tuple[str, bool]]


def support_names() -> set[str]:
    """Every name that the support code can bring into a module."""
    return {*support_library().defining, *support_library().imports}


def bundle(code: str, known: Mapping[str, bool]) -> tuple[str, str]:
    """The imports and the support code that `code` needs, given the truth of some attributes in all its calls."""
    library, own = support_library(), Source("", code.encode())
    names, live = _reached(LiveCode(own, own.tree.body, {}), frozenset(known.items()))
    chosen = [definition for definition in library.definitions if definition.statement in live]
    # An annotation is no reason to bring a definition along.
    annotated = {name.id for part in live.values() for name in part.annotations}
    absent = annotated & library.defining.keys() - names
    imported = (names | annotated | ({"Any"} if absent else set())) & library.imports.keys()
    text = ""
    for source, definitions in itertools.groupby(chosen, lambda definition: definition.source):
        title = "".join(f"# {line}\n" for line in source.title.splitlines())
        text, was_block = f"{text}\n\n# {'-' * 118}\n{title}", None
        for definition in definitions:
            is_block = isinstance(definition.statement, ast.FunctionDef | ast.ClassDef)
            text += "\n\n" if is_block or was_block else "\n" if was_block is None else ""
            text, was_block = text + edited(source, definition.statement, _edits(definition, live, absent)), is_block
    return _import_lines([library.imports[name] for name in imported]), text.strip("\n")


def _reached(root: LiveCode, known: _Known) -> tuple[set[str], dict[ast.stmt, LiveCode]]:
    """The global names that are read, and the live code of each definition and method that is kept."""
    names, attributes, live, pending = set[str](), set[str](), {}, [root]
    waiting: dict[str, list[Definition]] = defaultdict(list)
    for code in pending:
        found = [definition for name in code.names - names for definition in support_library().defining.get(name, ())]
        found += [method for name in code.attributes - attributes for method in waiting.pop(name, ())]
        names |= code.names
        attributes |= code.attributes
        for definition in found:
            if definition.statement not in live:
                live[definition.statement] = own = _live_code(definition, known)
                pending.append(own)
                for method in _optional_methods(definition):
                    (found if method.name in attributes else waiting[method.name]).append(
                        Definition(definition.source, method)
                    )
    return names, live


@functools.cache
def _optional_methods(definition: Definition) -> list[ast.FunctionDef]:
    """Those that only the module's own code can call, and only by name."""
    source, statement = definition
    if not isinstance(statement, ast.ClassDef) or _has_foreign_base(statement):
        return []
    methods = [part for part in statement.body if isinstance(part, ast.FunctionDef) and not part.name.endswith("__")]
    return [part for part in methods if part.name.startswith("_") or not source.name.startswith(_SEEN_FROM_OUTSIDE)]


def _has_foreign_base(statement: ast.stmt) -> bool:
    """A library may call the methods of such a class."""
    defining, bases = support_library().defining, map(ast.unparse, getattr(statement, "bases", ()))
    return any(base not in defining or _has_foreign_base(defining[base][0].statement) for base in bases)


@functools.cache
def _live_code(definition: Definition, known: _Known) -> LiveCode:
    """That of a class leaves out its optional methods."""
    source, statement = definition
    if not isinstance(statement, ast.ClassDef):
        return LiveCode(source, [statement], dict(known))
    optional = _optional_methods(definition)
    code = LiveCode(source, [part for part in ast.iter_child_nodes(statement) if part not in optional], dict(known))
    # In the body of a class, a bare name can be a method.
    code.attributes |= code.names
    return code


def _edits(definition: Definition, live: Mapping[ast.stmt, LiveCode], absent: set[str]) -> Iterable[Edit]:
    source, statement = definition
    methods = _optional_methods(definition)
    for part in [statement, *methods]:
        if part in live:
            yield from live[part].edits
            yield from (Edit(*source.span_of(name), "Any") for name in live[part].annotations if name.id in absent)
        else:
            yield without(source, part)
    if methods and all(part in methods and part not in live for part in getattr(statement, "body", ())):
        yield Edit(end := source.starts[source.lines_of(statement).stop], end, "    pass\n")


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
