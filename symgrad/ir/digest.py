"""Hashes of a finished model, which are the same in every process: of all that it holds, and of its loss."""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import linecache
import os
from typing import Any

import sympy

from ..errors import Source
from .equations import topological_order
from .graph import Leaf, Node
from .specification import Specification

_PLAIN = (str, int, float, bool, type(None))


class _Unreadable(Exception):
    """Something of a kind whose whole content is not known here."""


def digest_of(model: Specification) -> str | None:
    """Models with equal digests give equal modules. It is None for a model that holds what cannot be read in full."""
    reader = _Reader()
    try:
        whole = reader.text(model)
    except (_Unreadable, RecursionError, ValueError):  # Python refuses to print an integer of thousands of digits.
        return None
    return reader.digest(whole)


def loss_digest_of(model: Specification) -> str:
    """How a saved run knows its model: by what the loss and the penalty compute, as written.

    Outputs, starting values, bounds, lines and the names of intermediate values do not count. Whatever changes the
    digest of an unchanged model makes `sg.fit` refuse its users' files.
    """
    equations, reader = model.equations, _LossReader()
    roots = {key: equations.results[key] for key in ("loss", "penalty") if key in equations.results}
    states = {
        node: equations.recurrences[node] for node in equations.order(roots.values()) if node in equations.recurrences
    }
    try:
        whole = reader.text((roots, states))
    except (_Unreadable, RecursionError, ValueError):
        return ""
    return reader.digest(whole)[:16]


class _Reader:
    """Each node has one of the `lines`, and is named by its number. Types and the order of dicts count."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._numbers: dict[Node, int] = {}
        self._files: dict[str, int] = {}
        self._dummies: dict[sympy.Dummy, int] = {}

    def text(self, part: Any) -> str:
        kind = type(part)
        if kind in _PLAIN:
            return repr(part)
        if kind is Node:
            return f"#{self._number(part)}"
        return f"{self._label(kind)}({','.join(map(self.text, self._content(part)))})"

    def digest(self, whole: str) -> str:
        return hashlib.sha256("\n".join([*self.lines, whole]).encode(errors="backslashreplace")).hexdigest()

    def _label(self, kind: type) -> str:
        """A class from anywhere else has methods that no digest of the installed code covers."""
        if str(kind.__module__).partition(".")[0] not in ("builtins", "sympy", "symgrad"):
            raise _Unreadable
        return f"{kind.__module__}.{kind.__qualname__}"

    def _number(self, root: Node) -> int:
        for node in () if root in self._numbers else topological_order([root], known=self._numbers):
            if not type(node.op).__module__.startswith("symgrad."):
                raise _Unreadable
            line = f"{node.op.name} {[self._numbers[x] for x in node.operands]} {self.text(node.attributes)}"
            self._numbers[node] = len(self.lines)
            self.lines.append(line)
        return self._numbers[root]

    def _content(self, part: Any) -> Any:
        if isinstance(part, Source):
            # A module's messages quote the line, and name the file without its folder.
            file = self._files.setdefault(part.file, len(self._files)), os.path.basename(part.file)
            return *file, part.line, part.name, linecache.getline(part.file, part.line)
        if isinstance(part, tuple | list):
            return part
        if isinstance(part, dict):
            return (entry for pair in part.items() for entry in pair)
        if isinstance(part, frozenset):
            return sorted(map(self.text, part))
        if isinstance(part, enum.Enum):
            return (part.name,)
        if isinstance(part, sympy.Basic):
            return self._expression(part)
        if dataclasses.is_dataclass(part):
            return (getattr(part, field.name) for field in dataclasses.fields(part))
        raise _Unreadable

    def _expression(self, part: sympy.Basic) -> Any:
        if isinstance(part, sympy.Rational):
            return int(part.p), int(part.q)
        if isinstance(part, sympy.Float):
            return *map(int, part._mpf_), part._prec
        if isinstance(part, sympy.Symbol):
            number = self._dummies.setdefault(part, len(self._dummies)) if isinstance(part, sympy.Dummy) else None
            return part.name, number, str(sorted(part.assumptions0.items()))
        if part.args or isinstance(type(part), sympy.core.singleton.Singleton):
            return part.args
        raise _Unreadable


class _LossReader(_Reader):
    """It leaves out what may change with the versions of symgrad and SymPy, such as the names of their classes."""

    def _label(self, kind: type) -> str:
        return ""

    def _content(self, part: Any) -> Any:
        return (part.key, part.shape, part.level) if isinstance(part, Leaf) else super()._content(part)

    def _expression(self, part: sympy.Basic) -> Any:
        return (str(part),)
