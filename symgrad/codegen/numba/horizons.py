"""Shortens the loops along a stack where a mask, such as a causal one, bounds the position by the step.

Past some position the mask has one value, so what is made from it has a known tail: -inf, and then 0. A sum, a maximum
or a product leaves out a tail that would not change it, and a value whose tail nothing reads is computed without one.
A weight of 0 in a tail counts as 0 whatever it multiplies.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import sympy

from ...calculus.analysis.signs import is_positive
from ...ir import Level, Node, Shape, constant_value
from ...ir.lengths import clocks_in
from ...ir.numbers import Symbols
from ...ir.operations import arrays, elementwise, product, stack_over_time, step_number, total
from ...ir.operations.elementwise import Elementwise, add, divide, multiply, negative, subtract
from ...ir.operations.products import lengths_of
from ...ir.operations.softmax import max_of
from ..integers import as_int64, as_real
from ..loops import Buffer, Kind
from ..schedule import Program
from .own_lengths import Horizon

#: For each axis of an array, the loop of an operation that runs along it, or None.
Labels = Sequence[Hashable]
#: The tails that are followed. Conditions are 0 and 1.
_TAILS = (0, 1, sympy.oo, -sympy.oo)
_NEUTRAL = {arrays.sum_of: 0, product: 0, total: 0, max_of: -sympy.oo}
_STEP, _NUMBER = "step", "number"


class Lead(NamedTuple):
    """A number plus multiples of integers that are constant in time."""

    number: int
    terms: tuple[tuple[Node, int], ...]


class _Tail(NamedTuple):
    axis: int
    horizon: Horizon
    value: sympy.Expr


class Horizons:
    def __init__(self, program: Program) -> None:
        self._known: dict[tuple[Lead, sympy.Expr, str], Horizon] = {}
        self._tails: dict[Node, _Tail] = {}
        #: For each operation, where its loops stop.
        self._stops: dict[Node, dict[Hashable, Horizon]] = {}
        for node in program.order:
            if node.level.clock and clocks_in(*node.shape) and (tail := self._tail(node)):
                self._tails[node] = tail
        if self._tails:
            self._shorten(program)

    def shape(self, node: Node) -> Shape:
        """The part of it that is computed."""
        return self._cut(node, node.shape, _labels(node)[0]) if node in self._stops else node.shape

    def shape_folded(self, node: Node) -> Shape:
        """The part of its operand that a reduction or a fold reads."""
        shape = node.operands[0].shape
        return self._cut(node, shape, range(len(shape)))

    def lengths(self, node: Node) -> dict[str, sympy.Expr]:
        """Those of the loops of a contraction."""
        return {index: self._stops.get(node, {}).get(index, length) for index, length in lengths_of(node).items()}

    def leads(self, program: Program) -> dict[Horizon, tuple[Lead, int]]:
        """The horizons in use, each with its lead and the first sweep that needs it."""
        leads = {horizon: lead for (lead, *_), horizon in self._known.items()}
        stages = {node: program.folded_in.get(node) or program.stage_of[node] for node in self._stops}
        found: dict[Horizon, tuple[Lead, int]] = {}
        for node in sorted(stages, key=stages.__getitem__):
            for horizon in self._stops[node].values():
                found.setdefault(horizon, (leads[horizon], stages[node].sweep))
        return found

    def _cut(self, node: Node, shape: Shape, labels: Labels) -> Shape:
        stops = self._stops.get(node, {})
        return tuple(stops.get(label, length) for label, length in zip(labels, shape, strict=True))

    def _tail(self, node: Node) -> _Tail | None:
        if node.op in elementwise.COMPARISONS and (tail := self._of_comparison(node)):
            return tail
        own, of_operands = _labels(node)
        tails = [self._tails.get(x) for x in node.operands]
        along = [tail and (labels[tail.axis], tail.horizon) for tail, labels in zip(tails, of_operands, strict=True)]
        for label, horizon in (pair for pair in along if pair and pair[0] is not None and pair[0] in own):
            values = [
                tail.value if tail and pair == (label, horizon) else _constant(x)
                for x, tail, pair in zip(node.operands, tails, along, strict=True)
            ]
            if (value := _value(node, values)) in _TAILS:
                return _Tail(own.index(label), horizon, value)
        return None

    def _of_comparison(self, node: Node) -> _Tail | None:
        gap = _sum_of(node.operands, (1, -1)) or Counter()
        axes = [key for key in gap if isinstance(key, int)]
        if len(axes) != 1 or abs(sign := gap[axes[0]]) != 1 or gap[_STEP] != -sign:
            return None
        past, at = (Symbols().entry(node.op, sympy.S(sign * distance), sympy.S.Zero) for distance in (1, 0))
        terms = tuple((key, -sign * times) for key, times in gap.items() if isinstance(key, Node))
        key = Lead((past != at) - sign * gap[_NUMBER], terms), node.shape[axes[0]], node.level.clock
        if key not in self._known:
            horizon = self._known[key] = Horizon("seen", integer=True, positive=True)
            horizon.length, horizon.lead = key[1], Buffer(Kind.HORIZON, "horizon", (), Level.ROW, is_int64=True)
        return _Tail(axes[0] + node.rank, self._known[key], past)

    def _shorten(self, program: Program) -> None:
        uses = program.uses()
        for node in (node for node in reversed(program.order) if node.operands):
            own, of_operands = _labels(node)
            stops: dict[Hashable, Horizon] = {}
            if node.level.clock:
                sweep = program.stage_of[node].sweep
                reads = [self._read(node, user) if at.sweep == sweep else set() for user, at in uses[node]]
                stops = {own[axis]: horizon for axis, horizon in set.intersection(*reads) if own[axis] is not None}
            for x, labels in zip(node.operands, of_operands, strict=True):
                tail = self._tails.get(x)
                if tail and tail.value == _NEUTRAL.get(node.op) and labels[tail.axis] not in (None, *own):
                    stops.setdefault(labels[tail.axis], tail.horizon)
            if stops:
                self._stops[node] = stops

    def _read(self, node: Node, user: Node | str) -> set[tuple[int, Horizon]]:
        """The axes of `node` that `user` reads only up to a horizon."""
        if isinstance(user, str) or user not in self._stops:
            return set()
        stops, places = self._stops[user], zip(user.operands, _labels(user)[1], strict=True)
        reads = ({(k, stops[at]) for k, at in enumerate(labels) if at in stops} for x, labels in places if x is node)
        return set.intersection(*reads)


def _labels(node: Node) -> tuple[Labels, list[Labels]]:
    """Those of its result, and those of each operand."""
    op, axes = node.op, range(node.rank)
    if op is product:
        return list(node.attributes[2]), [list(own) for own in node.attributes[:2]]
    if isinstance(op, Elementwise) or op in (as_int64, as_real):
        return axes, [
            [None if length == 1 else k for k, length in enumerate(x.shape, node.rank - x.rank)] for x in node.operands
        ]
    if op in (arrays.sum_of, max_of):
        every = range(node.operands[0].rank)
        return [k for k in every if k not in node.attributes[0]], [every]
    if op is total:
        return [None] * node.rank, [axes]
    if op is arrays.gather and len(node.operands) == 1 and not (view := node.attributes[0]).merges:
        whole = {pair: axis for axis, pair in enumerate(zip(view.own_coordinates, view.shape, strict=True))}
        return axes, [[whole.get(pair) for pair in zip(view.coordinates, view.source, strict=True)]]
    return [None] * node.rank, [[None] * x.rank for x in node.operands]


def _constant(node: Node) -> sympy.Expr | None:
    return _constant(node.operands[0]) if node.op in (arrays.gather, as_int64, as_real) else constant_value(node)


def _value(node: Node, values: list[sympy.Expr | None]) -> sympy.Expr | None:
    """An entry of `node`, from those of its operands that are known."""
    op, first = node.op, values[0]
    infinite = [k for k, value in enumerate(values) if value in (sympy.oo, -sympy.oo)]
    if op is elementwise.where:
        return values[1] if first == 1 or values[1] == values[2] else values[2] if first == 0 else None
    if op in (product, multiply, elementwise.logical_and) and 0 in values:
        return sympy.S.Zero
    if op is elementwise.logical_or and 1 in values:
        return sympy.S.One
    if op in (arrays.gather, max_of, as_int64, as_real) or (op in (arrays.sum_of, divide) and first == 0):
        return first
    if None not in values:
        is_plain = isinstance(op, Elementwise) and all(value.is_Number and value is not sympy.nan for value in values)  # type: ignore[union-attr]
        if is_plain and (op.is_cheap or op is elementwise.exp):
            return Symbols().entry(op, *values)
    if len(infinite) == 1 and len(values) == 2:
        (k,) = infinite
        if op in (add, subtract):
            return -values[k] if op is subtract and k else values[k]  # type: ignore[operator]
        if (op is multiply or (op is divide and not k)) and is_positive(node.operands[1 - k]):
            return values[k]
    return None


def _sum_of(nodes: Sequence[Node], signs: Sequence[int]) -> Counter[Hashable] | None:
    """A sum of integers, as multiples of positions (by axis, from the last), of the step, of 1 and of other scalars."""
    found: Counter[Hashable] = Counter()
    for node, sign in zip(nodes, signs, strict=True):
        if (not node.dtype.is_integer and node.op is not as_real) or (terms := _terms(node)) is None:
            return None
        found.update({key: sign * times for key, times in terms.items()})
    return Counter({key: times for key, times in found.items() if times})


def _terms(node: Node) -> Counter[Hashable] | None:
    signs = {add: (1, 1), subtract: (1, -1), negative: (-1,), as_int64: (1,), as_real: (1,)}
    if (value := constant_value(node)) is not None:
        return Counter({_NUMBER: int(value)})
    if node.op in signs:
        return _sum_of(node.operands, signs[node.op])
    if node.op in (arrays.arange, step_number):
        return Counter([_STEP if node.op is step_number else -1])
    if not node.rank and not node.level.clock:
        return Counter([node])
    if node.op not in (arrays.gather, stack_over_time) or (inner := _sum_of(node.operands[:1], (1,))) is None:
        return None
    if node.op is stack_over_time:
        return Counter({-1 if key == _STEP else key: times for key, times in inner.items()}) if node.rank == 1 else None
    moved = {key: _labels(node)[1][0][key] for key in inner if isinstance(key, int)}
    if None in moved.values() or len(set(moved.values())) < len(moved):
        return None
    return Counter({moved[key] - node.rank if key in moved else key: times for key, times in inner.items()})  # type: ignore[operator]
