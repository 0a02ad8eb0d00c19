"""Interval arithmetic on a graph: a range that holds every entry of a value, at every step."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, MutableMapping
from typing import NamedTuple

import sympy

from ...ir import INPUT, TABLE, Equations, Node, constant_value, topological_order
from ...ir.operations import arrays, elementwise, is_discrete_draw, mesh, product, timeline
from ...ir.operations.draws import BERNOULLI
from ...ir.operations.elementwise import Elementwise, Logical, spelt_out
from ...ir.operations.integers import poisson_quantile
from ...ir.operations.pools import SAMPLE_COUNT
from ...ir.operations.running import cumsum
from ...ir.operations.softmax import softmax

#: A number, and whether the range takes it in. An open end is only ever approached, as 0 is by exp(x).
End = tuple[float, bool]


class Range(NamedTuple):
    low: float = -math.inf
    high: float = math.inf
    has_low: bool = False
    has_high: bool = False

    @classmethod
    def around(cls, ends: Iterable[End]) -> Range:
        """The smallest range with all these ends."""
        found = [(value, is_closed and math.isfinite(value)) for value, is_closed in ends]
        if any(math.isnan(value) for value, _ in found):
            return ANYTHING
        (low, has_low), (high, has_high) = min(found, key=lambda end: (end[0], not end[1])), max(found)
        return cls(low, high, has_low, has_high)

    @classmethod
    @functools.cache
    def of_set(cls, interval: sympy.Interval) -> Range:
        return cls(float(interval.start), float(interval.end), not interval.left_open, not interval.right_open)

    @property
    def ends(self) -> tuple[End, End]:
        return (self.low, self.has_low), (self.high, self.has_high)

    @property
    def is_bounded(self) -> bool:
        return math.isfinite(self.low) and math.isfinite(self.high)

    @property
    def sign(self) -> int:
        """1 if nothing in it is negative, -1 if nothing is positive, and else 0."""
        return 1 if self.low >= 0 else -1 if self.high <= 0 else 0

    @property
    def least_size(self) -> float:
        return max(self.low, -self.high, 0)

    def holds(self, number: float) -> bool:
        return self.low < number < self.high or (number, True) in self.ends

    def negated(self) -> Range:
        return Range(-self.high, -self.low, self.has_high, self.has_low)

    def plus(self, other: Range) -> Range:
        return Range.around((a + b, p and q) for (a, p), (b, q) in zip(self.ends, other.ends, strict=True))

    def times(self, other: Range) -> Range:
        return Range.around(
            (a * b, p and q) if a and b else (0.0, (p and not a) or (q and not b))
            for a, p in self.ends
            for b, q in other.ends
        )

    def size(self) -> Range:
        sizes = [(abs(value), closed) for value, closed in self.ends]
        return Range.around(sizes if self.sign else [*sizes, (0.0, self.holds(0))])

    def inverse(self) -> Range:
        if not self.sign:
            return ANYTHING
        return Range.around((1 / value if value else self.sign * math.inf, closed) for value, closed in self.ends)

    def larger(self, other: Range) -> Range:
        """The range of the larger of two values."""
        low = max(self.ends[0], other.ends[0], key=lambda end: (end[0], not end[1]))
        return Range.around([low, max(self.ends[1], other.ends[1])])


ANYTHING, NONNEGATIVE, POSITIVE = Range(), Range(0, has_low=True), Range(0)
FALSE, TRUE, EITHER = Range(0, 0, True, True), Range(1, 1, True, True), Range(0, 1, True, True)
_ONE_OR_MORE = Range(1, has_low=True)


def _hull(ranges: Iterable[Range]) -> Range:
    return Range.around(end for own in ranges for end in own.ends)


class Ranges:
    """With `inputs=NONNEGATIVE` they are the ranges that a model has if no parameter or input is negative."""

    def __init__(self, equations: Equations, inputs: Range = ANYTHING) -> None:
        self.recurrences, self.inputs = equations.recurrences, inputs
        self._has_other_clocks = timeline.has_other_clocks(equations)
        self.known: MutableMapping[Node, Range] = {}
        states = {state: self.of(rule.init) for state, rule in self.recurrences.items()}
        while True:
            self.known = dict(states)
            wider = {state: _widened(own, self.of(self.recurrences[state].next)) for state, own in states.items()}
            if wider == states:
                break
            states = wider

    def of(self, root: Node) -> Range:
        for node in topological_order([root], known=self.known):
            self.known[node] = self._range(node, [self.known[operand] for operand in node.operands])
        return self.known[root]

    def _over_no_steps(self, node: Node, usual: Range) -> Range:
        """An example with no steps adds nothing to the loss, unless it has some on another clock."""
        can_be_empty = self._has_other_clocks and node.op in (timeline.total, timeline.first, timeline.peak)
        empty = Range(high=-math.inf) if node.op is timeline.peak else FALSE
        return _hull([usual, empty]) if can_be_empty else usual

    def _range(self, node: Node, operands: list[Range]) -> Range:
        op, value = node.op, constant_value(node)
        if value is not None:
            if value.is_number:
                return Range.around([(float(value), True)])
            return POSITIVE if value.is_positive else NONNEGATIVE if value.is_nonnegative else ANYTHING
        if is_discrete_draw(node) or op is poisson_quantile:
            return EITHER if op is BERNOULLI else NONNEGATIVE
        if isinstance(op, Elementwise):
            return self.of(form) if (form := spelt_out(node)) else _elementwise(node, operands)
        if op is TABLE:
            return Range.around((entry, True) for entry in node.attributes[1])
        if node is mesh.SUBSTEP or node is mesh.LENGTH:
            return NONNEGATIVE
        if op is INPUT:
            return POSITIVE if node is timeline.STEP_LENGTH else Range(0, 1) if node.leaf.is_uniform else self.inputs
        if op in (arrays.arange, timeline.step_number, timeline.step_count):
            return NONNEGATIVE
        if op.keeps_range:
            return self._over_no_steps(node, _hull(own for k, own in enumerate(operands) if op.passes_derivative(k)))
        if node is SAMPLE_COUNT:
            return _ONE_OR_MORE
        if op in (arrays.sum_of, cumsum, timeline.total):
            return self._over_no_steps(node, operands[0].times(_ONE_OR_MORE))
        if op is arrays.scatter:
            return _hull([FALSE, operands[0].times(_ONE_OR_MORE) if op.terms(node) != 1 else operands[0]])
        if op is product:
            return operands[0].times(operands[1]).times(_ONE_OR_MORE)
        return Range(0, 1, False, True) if op is softmax else ANYTHING


def _widened(old: Range, new: Range) -> Range:
    """An end that moves goes on to 0 or to infinity, so that the search for a state's range ends."""
    both = _hull([old, new])
    outer = both.times(POSITIVE)
    return Range.around(
        end if end == was else far for end, was, far in zip(both.ends, old.ends, outer.ends, strict=True)
    )


def _elementwise(node: Node, operands: list[Range]) -> Range:
    op, a, b = node.op, operands[0], operands[-1]
    if isinstance(op, Logical):
        return _truth(op, a, b)
    if op is elementwise.where:
        return _hull(branch for branch, truth in zip(operands[1:], (1, 0), strict=True) if a.holds(truth))
    if op in (elementwise.add, elementwise.subtract):
        return a.plus(b if op is elementwise.add else b.negated())
    if op in (elementwise.multiply, elementwise.scale):
        return a.size().times(a.size()) if node.operands[0] is node.operands[1] else a.times(b)
    if op is elementwise.divide:
        return a.times(b.inverse())
    if op is elementwise.power:
        return _power(a, b)
    if op is elementwise.maximum:
        return a.larger(b)
    if op is elementwise.minimum:
        return a.negated().larger(b.negated()).negated()
    if op is elementwise.atan2:
        return Range(-math.pi, math.pi, True, True)
    return a.size() if op is elementwise.absolute else _image(op, a)  # type: ignore[arg-type]


def _truth(op: Logical, a: Range, b: Range) -> Range:
    """A comparison is decided only where its sides are apart, so that it is also decided close by."""
    if op is elementwise.logical_not:
        return TRUE.plus(a.negated())
    if op in (elementwise.logical_and, elementwise.logical_or):
        return a.times(b) if op is elementwise.logical_and else a.larger(b)
    gap = a.plus(b.negated())
    if op not in elementwise.COMPARISONS or not gap.least_size:
        return EITHER
    return TRUE if op.head(gap.sign, 0) else FALSE


def _power(base: Range, exponent: Range) -> Range:
    n = exponent.low
    if n != exponent.high:
        return (NONNEGATIVE if base.holds(0) else POSITIVE) if base.sign > 0 else ANYTHING
    if n < 0:
        return _power(base, exponent.negated()).inverse()
    base = base.size() if n % 2 == 0 else base if n % 1 == 0 else base.larger(FALSE)
    return Range.around((math.copysign(float(sympy.Float(abs(v)) ** n), v), closed) for v, closed in base.ends)


@functools.lru_cache(maxsize=4096)
def _image(op: Elementwise, operand: Range) -> Range:
    facts = op.facts
    assert facts is not None
    values, domain = Range.of_set(facts.values), Range.of_set(facts.domain)
    if not facts.trend:
        return values
    ends = []
    for (at, is_closed), (limit, has_limit) in zip(operand.ends, values.ends[:: facts.trend], strict=True):
        if domain.low < at < domain.high:
            value = float(op.definition.xreplace({elementwise.x: sympy.Float(at)}))
            # A value that rounds to an open end has not reached it.
            ends.append((value, (is_closed or op.smoothness is elementwise.JUMP) and values.holds(value)))
        else:
            ends.append((limit, has_limit and (is_closed or at not in map(float, facts.ends))))
    return Range.around(ends)
