"""Where a value that varies can reach 0, or come so close that samples cannot tell the difference."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

import sympy

from ...ir import STATE, DType, Level, Node, constant, constant_value, substituted, topological_order
from ...ir.facts import Facts
from ...ir.operations import arrays, elementwise, final, product, total
from ...ir.operations.elementwise import add, multiply, spelt_out, subtract
from ...ir.operations.running import cumsum
from ...ir.operations.softmax import max_of
from ..stable import line_of
from .dependences import Landscape
from .ranges import FALSE, TRUE, Range
from .spreads import Spreads

#: A feature of this share of a draw's spread is met by too few samples for a mean of slopes to see it.
NARROW = 2.0**-11
#: A floor that reaches this far clears the zero that it lies over.
WIDE = 0.125
_MOST_ZEROS = 16
_LIMITS = (elementwise.maximum, elementwise.minimum)
_STEPS = sympy.Dummy("steps", integer=True, positive=True)


class Zero(NamedTuple):
    """The value is least where each of the `pins` has the value given, and grows as the `degree` of the distance.

    `square` is the squared distance, shaped like the value: a sum of the squares of `entries` of the `gaps`.
    """

    pins: tuple[tuple[Node, Node], ...]
    square: Node
    entries: sympy.Expr = sympy.S.One
    degree: float = 1
    #: How far from the place a floor under the value reaches, as a share of the spread, by the model's constants.
    width: float = 0
    #: Whether parameters or inputs give a floor, or a width to measure it by. They may make it wide or narrow.
    has_floor: bool = False
    has_width: bool = False
    #: Whether the value is the same on both sides of the place, as that of |x| is.
    is_even: bool = False
    #: False if the far side is outside the domain of a function, so that the place can only be touched.
    can_cross: bool = True
    #: False if it takes a negative parameter or input to get there, or a step that overshoots.
    is_expected: bool = True

    @property
    def gaps(self) -> list[Node]:
        return [subtract(node, value) for node, value in self.pins]

    @property
    def is_exact(self) -> bool:
        return not (self.width or self.has_floor or self.has_width)

    def mapped(self, change: Callable[[Node], Node]) -> Zero:
        return self._replace(square=change(self.square))

    def pinned(self, node: Node) -> Node:
        """What `node` is at this place."""
        values = dict(self.pins)
        for pin, value in self.pins:
            # A limit takes over where what it limits has come down to it.
            values |= {x: value for x in pin.operands if pin.op in _LIMITS and x.level is not Level.CALL}
        return substituted(node, {x: add(value, arrays.zeros(x.shape)) for x, value in values.items()})


def _at(node: Node, value: Node | None = None, **facts: bool) -> Zero:
    """Where `node` is `value`, or else 0. The place is put in terms of what `node` is a multiple and a shift of."""
    if value is None:
        offset, slope, node = line_of(node)
        value = constant(-offset / slope)
    gap = subtract(node, value)
    return Zero(((node, value),), multiply(gap, gap), **facts)  # type: ignore[arg-type]


class Zeros:
    def __init__(self, landscape: Landscape, varying: Container[Node], has_gains: bool = False) -> None:
        self.landscape = landscape
        self.spreads = Spreads(set(landscape.equations.order([landscape.root])), varying, has_gains)
        self.varies = self.spreads.varies
        self.known: dict[Node, list[Zero]] = {}

    def of(self, root: Node) -> list[Zero]:
        for node in topological_order([root], known=self.known):
            can_vanish = self.varies(node) and node.dtype is not DType.CONDITION
            found = list(itertools.islice(self._zeros(node), _MOST_ZEROS + 1)) if can_vanish else []
            found = [zero.mapped(lambda x, node=node: arrays.broadcast(x, node.shape)) for zero in found]  # type: ignore[misc]
            self.known[node] = list(dict.fromkeys(found)) if len(found) <= _MOST_ZEROS else [_at(node)]
        return self.known[root]

    def at_the_end_of_a_domain(self, operand: Node) -> Iterator[Zero]:
        """The zeros of an operand that gives NaN once it is negative."""
        is_never_negative = self.landscape.ranges.of(operand).sign > 0
        for zero in (zero for zero in self.of(operand) if zero.is_expected):
            is_safe = is_never_negative or zero.is_even or not zero.is_exact or zero.entries != 1
            yield zero if is_safe or self._is_clamp(zero) else zero._replace(can_cross=False)

    def is_discarded(self, zero: Zero, choice: Node, position: int) -> bool:
        """Whether the `where` takes its other branch at this place and around it."""
        return self.landscape.ranges.of(zero.pinned(choice.operands[0])) == (FALSE if position == 1 else TRUE)

    def _zeros(self, node: Node) -> Iterator[Zero]:
        op, operands = node.op, node.operands
        if form := spelt_out(node):
            yield from self.of(form)
        elif op is arrays.gather:
            yield from (z.mapped(functools.partial(arrays.viewed, node)) for z in self.of(operands[0]))
        elif op is elementwise.divide:
            yield from self.of(operands[0])
        elif op in (multiply, elementwise.scale):
            is_square = operands[0] is operands[1]
            yield from self._of_power(operands[0], 2) if is_square else [*self.of(operands[0]), *self.of(operands[1])]
        elif op is elementwise.power:
            exponent = constant_value(operands[1])
            is_known = exponent is not None and exponent.is_number
            yield from self._of_power(operands[0], float(exponent or 0) if is_known else 1)
        elif op is elementwise.where:
            yield from (z for k in (1, 2) for z in self.of(operands[k]) if not self.is_discarded(z, node, k))
            yield from self._of_clamp(node, [x for x in operands[1:] if not self.varies(x)])
        elif facts := op.facts:
            yield from self._of_function(node, facts)
        elif op in (add, subtract):
            yield from self._of_sum(node)
        elif op in _LIMITS and not all(map(self.varies, operands)):
            yield from self._of_clamp(node, [x for x in operands if not self.varies(x)])
        elif op is elementwise.maximum and all(self._usual(x).sign > 0 for x in operands):
            yield from self._of_sum(node)
        elif op in (arrays.sum_of, max_of) and self._usual(operands[0]).sign:
            count = sympy.Mul(*(operands[0].shape[axis] for axis in node.attributes[0]))
            for zero in self.of(operands[0]):
                yield zero._replace(square=arrays.sum_of(zero.square, *node.attributes), entries=zero.entries * count)
            yield from self._unexpected(node)
        elif op is arrays.concat and self._usual(node).sign:
            yield from self._of_parts(node)
        elif op in (cumsum, arrays.scatter) and self._usual(operands[0]).sign:
            yield from (zero.mapped(functools.partial(_summed_like, node)) for zero in self.of(operands[0]))
            yield from self._unexpected(node)
        elif op is product and not all(map(self.varies, operands)) and all(self._usual(x).sign for x in operands):
            yield from self._of_weighted_sum(node)
        elif op is total and self._usual(operands[0]).sign:
            for zero in self.of(operands[0]):
                yield zero._replace(square=total(zero.square, *node.attributes), entries=zero.entries * _STEPS)
            yield from self._unexpected(node)
        else:
            yield from self._of_unknown(node)

    def _usual(self, node: Node) -> Range:
        return self.landscape.usual_ranges.of(node)

    def _of_unknown(self, node: Node) -> Iterator[Zero]:
        """The value's own zero, if its range allows one."""
        usual = self._usual(node)
        if not usual.sign:
            yield _at(node, is_expected=not self._keeps_its_sign(node))
            return
        if usual.holds(0) or 0 < usual.least_size < NARROW**2:
            yield _at(node, is_even=True, can_cross=False)
        yield from self._unexpected(node)

    def _unexpected(self, node: Node) -> Iterator[Zero]:
        """The zero that only a negative parameter or input can make it cross."""
        if not self.landscape.ranges.of(node).sign:
            yield _at(node, is_expected=False)

    def _keeps_its_sign(self, node: Node) -> bool:
        """Whether it is a state that would stay at 0 if it got there, as a price does."""
        node = line_of(node)[2] if not line_of(node)[0] else node
        state = node.operands[0] if node.op is final else node
        if state.op is not STATE:
            return False
        leaving = self.landscape.equations.recurrences[state].next
        return self.landscape.ranges.of(substituted(leaving, {state: arrays.zeros(state.shape)})) == FALSE

    def _of_power(self, base: Node, exponent: float) -> Iterator[Zero]:
        for zero in () if exponent <= 0 else self.at_the_end_of_a_domain(base) if exponent % 1 else self.of(base):
            is_even = zero.is_even or (exponent % 2 == 0 and not self._is_clamp(zero))
            yield zero._replace(degree=zero.degree * exponent, is_even=is_even)

    def _of_function(self, node: Node, facts: Facts) -> Iterator[Zero]:
        if facts.zero is None:
            yield from self._of_unknown(node) if node.op.smoothness is not elementwise.JUMP else ()
            return
        gap = subtract(*node.operands, facts.zero)
        for zero in self.at_the_end_of_a_domain(gap) if facts.ends and facts.order != 1 else self.of(gap):
            is_even = zero.is_even or (facts.is_even and not self._is_clamp(zero))
            yield zero._replace(degree=zero.degree * float(facts.order), is_even=is_even)

    @staticmethod
    def _is_clamp(zero: Zero) -> bool:
        return any(pin.op.smoothness is not elementwise.Smoothness.SMOOTH for pin, _ in zero.pins)

    def _of_parts(self, node: Node) -> Iterator[Zero]:
        """One zero from each part that has any. The other parts stay at a distance of 1."""
        choices = [[zero for zero in self.of(part) if zero.is_expected] for part in node.operands]
        for zeros in itertools.product(*(own or (None,) for own in choices)):
            if found := [zero for zero in zeros if zero]:
                ones = (arrays.broadcast(constant(1), part.shape) for part in node.operands)
                squares = [zero.square if zero else one for zero, one in zip(zeros, ones, strict=True)]
                square = arrays.concat(squares, *node.attributes)
                yield functools.reduce(_joint, [zero._replace(square=square) for zero in found])
        yield from self._unexpected(node)

    def _of_weighted_sum(self, node: Node) -> Iterator[Zero]:
        """A contraction of terms of one sign, whose weights may leave as few as one."""
        for zero in self.of(next(filter(self.varies, node.operands))):
            factors = [zero.square if self.varies(x) else elementwise.absolute(x) for x in node.operands]
            square = product.build(factors, node.attributes)
            yield zero._replace(square=square, entries=zero.entries * product.terms(node))
        yield from self._unexpected(node)

    def _of_clamp(self, node: Node, limits: list[Node]) -> Iterator[Zero]:
        """A choice between a varying value and a limit rests at that limit, which is then a floor."""
        if not limits or len(limits) == 2:
            return
        (limit,), (rest,) = limits, [x for x in node.operands[-2:] if self.varies(x)]
        sense = {elementwise.maximum: 1, elementwise.minimum: -1}.get(node.op, 0)  # type: ignore[call-overload]
        if sense and not self._usual(node).sign:
            yield from self._of_unknown(node)
        elif sense and self._usual(node).sign != sense:
            # An upper limit on what is never negative leaves its zeros as they are.
            yield from self.of(rest)
        else:
            resting = self.of(rest) if sense and self._usual(rest).sign == sense else [_at(node, limit)]
            yield from self.raised(resting, limit, rest)

    def _of_sum(self, node: Node) -> Iterator[Zero]:
        first, second = node.operands
        signs = self._usual(first).sign, self._usual(second).sign * (-1 if node.op is subtract else 1)
        if not signs[0] or signs[0] != signs[1]:
            yield from self._of_unknown(node)
            return
        if self.varies(first) and self.varies(second):
            expected = ([zero for zero in self.of(term) if zero.is_expected] for term in (first, second))
            yield from itertools.starmap(_joint, itertools.product(*expected))
        else:
            rest, floor = (first, second) if self.varies(first) else (second, first)
            yield from self.raised([zero for zero in self.of(rest) if zero.is_expected], floor, rest)
        yield from self._unexpected(node)

    def raised(self, zeros: list[Zero], floor: Node, rest: Node) -> Iterator[Zero]:
        """Those zeros of `rest` that may still be narrow once it cannot go below `floor`."""
        sizes, (spread, has_width) = self.landscape.ranges.of(floor).size(), self.spreads.of(rest)
        is_known = math.isfinite(sizes.high)
        for zero in zeros:
            width = zero.width + min(sizes.low / (spread or 1), 1) ** (1 / zero.degree)
            if width < WIDE:
                has_floor = zero.has_floor or not is_known or sizes.low < sizes.high
                yield zero._replace(
                    width=width, has_floor=has_floor, has_width=zero.has_width or (has_width and width >= NARROW)
                )
            elif has_width:
                yield zero._replace(has_width=True)


def _summed_like(node: Node, square: Node) -> Node:
    """A sum here may have one term, so it counts as one condition. One with none stays at a distance of 1."""
    sums, counts = (
        node.op.build([x, *node.operands[1:]], node.attributes)
        for x in (square, arrays.broadcast(constant(1), square.shape))
    )
    return sums if node.op is cumsum else elementwise.where(elementwise.equal(counts, 0), 1, sums)


def _joint(a: Zero, b: Zero) -> Zero:
    """Where both are 0."""
    is_same = a.square is b.square
    return Zero(
        tuple(dict.fromkeys(a.pins + b.pins)),
        a.square if is_same else add(a.square, b.square),
        a.entries if is_same else a.entries + b.entries,
        max(a.degree, b.degree),
        max(a.width, b.width),
        a.has_floor or b.has_floor,
        a.has_width or b.has_width,
        a.is_even and b.is_even,
        a.can_cross and b.can_cross,
    )
