"""Copies into a generated module the support code that it can run, and no more.

Starting from the module's kernels and its binding, a definition is kept if live code reads its name, and a method if
live code names it on any object. Code is live unless it lies behind a condition that the module settles.
"""

from __future__ import annotations

import functools
import itertools
import re
import sys
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping

from .library import Definition, Method, Source
from .live_code import Edit, LiveCode, edited, without
from .readings import Reading, Readings, reading_of, reading_of_kernels

#: A definition, or one of its methods.
_Part = tuple[Definition, Method | None]
_readings = functools.cache(Readings)


def support_names() -> set[str]:
    """Every name that the support code can bring into a module."""
    return {*_readings().library.defining, *_readings().library.imports}


def bundle(kernels: str, binding: str, known: Mapping[str, bool]) -> tuple[str, str]:
    """The imports and the support code that a module needs, given the truth of some attributes in all its calls."""
    library, own = _readings().library, Source("", binding.encode())
    names, live = _reached([reading_of_kernels(kernels), reading_of(LiveCode(own, own.tree.body, {}))], known)
    _readings().keep()
    chosen = [definition for definition in library.definitions if (definition, None) in live]
    # An annotation is no reason to bring a definition along.
    annotated = {name for part in live.values() for name, *_ in part.annotations}
    absent = annotated & library.defining.keys() - names
    imported = (names | annotated | ({"Any"} if absent else set())) & library.imports.keys()
    text = ""
    for (source, title), definitions in itertools.groupby(chosen, lambda own: (own.source, own.title)):
        heading = "".join(f"# {line}\n" for line in title.splitlines())
        text, was_block = f"{text}\n\n# {'-' * 118}\n{heading}", None
        for definition in definitions:
            text += "\n\n" if definition.is_block or was_block else "\n" if was_block is None else ""
            text += edited(source, definition.lines, _edits(definition, live, absent))
            was_block = definition.is_block
    return _import_lines([library.imports[name] for name in imported]), text.strip("\n")


def _reached(roots: list[Reading], known: Mapping[str, bool]) -> tuple[set[str], dict[_Part, Reading]]:
    """The global names that are read, and the live code of each definition and method that is kept."""
    names, attributes, live, pending = set[str](), set[str](), {}, list(roots)
    waiting: dict[str, list[_Part]] = defaultdict(list)
    defining = _readings().library.defining
    for code in pending:
        found: list[_Part] = [(own, None) for name in code.names - names for own in defining.get(name, ())]
        found += [part for name in code.attributes - attributes for part in waiting.pop(name, ())]
        names |= code.names
        attributes |= code.attributes
        for definition, method in found:
            if (definition, method) not in live:
                live[definition, method] = reading = _readings().of(definition, method, known)
                pending.append(reading)
                for own in () if method else definition.methods:
                    (found if own.name in attributes else waiting[own.name]).append((definition, own))
    return names, live


def _edits(definition: Definition, live: Mapping[_Part, Reading], absent: Container[str]) -> Iterable[Edit]:
    source = definition.source
    for method in (None, *definition.methods):
        if reading := live.get((definition, method)):
            yield from reading.edits
            yield from (Edit(start, stop, "Any") for name, start, stop in reading.annotations if name in absent)
        elif method:
            yield without(source, method.lines)
    if definition.has_only_methods and not any((definition, method) in live for method in definition.methods):
        yield Edit(end := source.starts[definition.lines.stop], end, "    pass\n")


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
