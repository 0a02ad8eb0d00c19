"""The code that can run once some conditions are known: what it mentions, and the edits that cut away the rest."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .library import Source

_INDENT = 4
_JUMPS = (ast.Return, ast.Raise, ast.Continue, ast.Break)
_CONNECTIVE = re.compile(rb"\s+(and|or)\s+")
_REFLECTION = ("getattr", "hasattr")


class Edit(NamedTuple):
    start: int
    stop: int
    text: str = ""


def edited(source: Source, lines: range, edits: Iterable[Edit]) -> str:
    """The edits may overlap."""
    place, parts = source.starts[lines.start], []
    for start, stop, text in sorted(edits):
        parts += [source.text[place:start].decode(), text]
        place = max(place, stop)
    return "".join(parts) + source.text[place : source.starts[lines.stop]].decode()


def without(source: Source, lines: range) -> Edit:
    """The blank lines above it go too."""
    first = lines.start
    while not source.lines[first - 2]:
        first -= 1
    return Edit(source.starts[first], source.starts[lines.stop])


class LiveCode:
    """`known` has the truth of attributes, by their last two words: "model.has_time" covers `plan.model.has_time`."""

    def __init__(self, source: Source, nodes: Iterable[ast.AST], known: Mapping[str, bool]) -> None:
        self.source, self.known = source, known
        #: The global names that it reads, and the attributes that it names on any object.
        self.names: set[str] = set()
        self.attributes: set[str] = set()
        #: The names in its annotations, which are never evaluated.
        self.annotations: list[ast.Name] = []
        self.edits: list[Edit] = []
        #: All that it looked up in `known`, with the answers.
        self.asked: dict[str, bool | None] = {}
        self._bound: set[str] = set()
        self._is_generator = False
        self._outdent = 0
        for node in nodes:
            self._visit(node)

    def _visit(self, node: Any) -> None:
        kind = type(node)
        if kind is ast.Name:
            (self.names if type(node.ctx) is ast.Load else self._bound).add(node.id)
        elif kind is ast.Attribute:
            self.attributes.add(node.attr)
            self._visit(node.value)
        elif kind is ast.FunctionDef or kind is ast.Lambda:
            self._function(node)
        elif kind is ast.IfExp and (truth := self._truth(node.test)) is not None:
            self._choice(node, node.body if truth else node.orelse)
        elif kind is ast.BoolOp:
            self._connected(node)
        elif kind is not ast.Constant:
            if kind is ast.Call and getattr(node.func, "id", "") in _REFLECTION:
                self.attributes.add(getattr(node.args[1], "value", ""))
            self._fields(node, node._fields)

    def _fields(self, node: ast.AST, fields: Iterable[str]) -> None:
        for field in fields:
            part = getattr(node, field)
            if field in ("annotation", "returns") and part:
                self.annotations += [name for name in ast.walk(part) if isinstance(name, ast.Name)]
            elif isinstance(part, ast.AST):
                self._visit(part)
            elif isinstance(part, list) and part and isinstance(part[0], ast.stmt):
                self._block(part)
            elif isinstance(part, list):
                for child in part:
                    if isinstance(child, ast.AST):
                        self._visit(child)

    def _function(self, node: ast.FunctionDef | ast.Lambda) -> None:
        self._fields(node, [field for field in node._fields if field != "body"])
        outer = self.names, self._bound | {getattr(node, "name", "")}, self._is_generator
        given = [*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs, node.args.vararg, node.args.kwarg]
        self.names, self._bound = set(), {argument.arg for argument in given if argument}
        # Without its last `yield`, a generator would become a plain function.
        self._is_generator |= self.source.text.find(b"yield", *self.source.span_of(node)) >= 0
        self._fields(node, ["body"])
        free = self.names - self._bound
        self.names, self._bound, self._is_generator = outer
        self.names |= free

    def _truth(self, test: ast.expr) -> bool | None:
        """None unless all that Python would evaluate of it is known."""
        if isinstance(test, ast.Attribute) and not self._is_generator:
            key = f"{getattr(test.value, 'attr', getattr(test.value, 'id', ''))}.{test.attr}"
            return self.asked.setdefault(key, self.known.get(key))
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            return None if (truth := self._truth(test.operand)) is None else not truth
        if isinstance(test, ast.BoolOp):
            goes_on = isinstance(test.op, ast.And)
            return next((truth for truth in map(self._truth, test.values) if truth is not goes_on), goes_on)
        return None

    def _connected(self, node: ast.BoolOp) -> None:
        """Leading operands that are known not to decide it are left out."""
        operands, goes_on = list(node.values), isinstance(node.op, ast.And)
        while len(operands) > 1 and self._truth(operands[0]) is goes_on:
            start, stop = self.source.span_of(operands[0])
            if not (connective := _CONNECTIVE.match(self.source.text, stop)):
                break
            self.edits.append(Edit(start, connective.end()))
            del operands[0]
        for operand in operands:
            self._visit(operand)

    def _choice(self, node: ast.IfExp, taken: ast.expr) -> None:
        (start, stop), (first, last) = self.source.span_of(node), self.source.span_of(taken)
        needs_brackets = taken.lineno != taken.end_lineno or isinstance(taken, ast.NamedExpr)
        before, after = ("(", ")") if needs_brackets else ("", "")
        self.edits += Edit(start, first, before), Edit(last, stop, after)
        self._visit(taken)

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        if self._is_elif(statements[0]):
            self._visit(statements[0])
        elif not self._statements(statements):
            end = self.source.starts[self._lines(statements).stop]
            self.edits.append(Edit(end, end, " " * (statements[0].col_offset - self._outdent) + "pass\n"))

    def _statements(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        """Gives those that are left."""
        left: list[ast.stmt] = []
        for statement in statements:
            if left and isinstance(left[-1], _JUMPS):
                self.edits.append(without(self.source, self._lines([statement])))
            elif isinstance(statement, ast.If) and (truth := self._truth(statement.test)) is not None:
                left += self._branch(statement, statement.body if truth else statement.orelse)
            else:
                self._visit(statement)
                left.append(statement)
        return left

    def _branch(self, statement: ast.If, taken: list[ast.stmt]) -> list[ast.stmt]:
        """Puts the branch that is `taken` in the place of the statement."""
        if not taken:
            self.edits.append(without(self.source, self._lines([statement])))
            return []
        starts, column = self.source.starts, statement.col_offset
        whole, own = self._lines([statement]), self._lines(taken)
        self.edits += Edit(starts[whole.start], starts[own.start]), Edit(starts[own.stop], starts[whole.stop])
        if self._is_elif(taken[0]):
            self.edits.append(Edit(start := self.source.span_of(taken[0])[0], start + len("el")))
            return self._statements(taken)
        filled = [starts[line] + column for line in own if self.source.lines[line - 1]]
        self.edits += [Edit(start, start + _INDENT) for start in filled]
        self._outdent += _INDENT
        left = self._statements(taken)
        self._outdent -= _INDENT
        return left

    def _is_elif(self, statement: ast.stmt) -> bool:
        return type(statement) is ast.If and self.source.text.startswith(b"elif", self.source.span_of(statement)[0])

    def _lines(self, statements: Sequence[ast.stmt]) -> range:
        return range(self.source.lines_of(statements[0]).start, self.source.lines_of(statements[-1]).stop)
