"""What each part of the support code mentions. It is recorded, since to parse it all costs more than a small model."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from typing import NamedTuple

from ..naming import OWN_VARIABLES
from ..records import Records
from .library import Definition, Library, Method, read_library
from .live_code import Edit, LiveCode

_SUBJECT = "support code"
#: A string, a comment, or a word that is not the name of a keyword argument, with any dot before it.
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*+"|#.*|(\.?[\w\x80-\U0010ffff]++)(?!=)|\w+')


class Reading(NamedTuple):
    """What `LiveCode` found. It holds wherever the attributes that it `asked` about have the same truth."""

    asked: dict[str, bool | None]
    names: set[str]
    attributes: set[str]
    #: Each name with its start and its stop.
    annotations: list[tuple[str, int, int]]
    edits: list[Edit]


def reading_of(code: LiveCode) -> Reading:
    annotations = [(name.id, *code.source.span_of(name)) for name in code.annotations]
    return Reading(code.asked, code.names, code.attributes, annotations, code.edits)


def reading_of_kernels(text: str) -> Reading:
    """They can be too long to parse. No variable of theirs hides a name of the support code, so their words will do."""
    words = set(_TOKEN.findall(text))
    attributes = {word[1:] for word in words if word.startswith(".")}
    return Reading({}, words.difference(OWN_VARIABLES), attributes, [], [])


class Readings:
    library: Library
    _made: dict[tuple[Definition, Method | None], list[Reading]]

    def __init__(self) -> None:
        self._records, self._has_news = Records(), False
        self.library, self._made = self._records.get(_SUBJECT) or (read_library(), {})

    def of(self, definition: Definition, method: Method | None, known: Mapping[str, bool]) -> Reading:
        """That of a class leaves out its `methods`."""
        made = self._made.setdefault((definition, method), [])
        for reading in made:
            if all(known.get(key) is truth for key, truth in reading.asked.items()):
                return reading
        made.append(reading := reading_of(_live_code(definition, method, known)))
        self._has_news = True
        return reading

    def keep(self) -> None:
        if self._has_news:
            self._has_news = False
            # Another thread may be adding to them.
            self._records.keep({_SUBJECT: (self.library, self._made.copy())})


def _live_code(definition: Definition, method: Method | None, known: Mapping[str, bool]) -> LiveCode:
    source, statement = definition.source, definition.source.statement_on(definition.lines)
    if not isinstance(statement, ast.ClassDef):
        return LiveCode(source, [statement], known)
    if method:
        return LiveCode(source, [part for part in statement.body if part.lineno in method.lines], known)
    optional = [part for part in statement.body if any(part.lineno in own.lines for own in definition.methods)]
    code = LiveCode(source, [part for part in ast.iter_child_nodes(statement) if part not in optional], known)
    # In the body of a class, a bare name can be a method.
    code.attributes |= code.names
    return code
