"""Finds each place that a draw can reach at which continuity, or a bound on the slope, is not proved.

A function is continuous with a bounded slope, between its breaks, so long as its operands stay clear of its poles and
roots and it is not steepened without bound. What the ranges cannot clear is listed here, to be watched in each call.
That a place is a `likely_jump` only steers the choice of estimator, so no result rests on it.
"""

from __future__ import annotations

import functools
from collections.abc import Container, Iterator
from typing import NamedTuple

import sympy

from ...ir import Level, Node, Smoothness, constant, constant_value, topological_order
from ...ir.operations import NORMAL, Fold, arrays, elementwise, is_continuous_draw, is_draw
from ...ir.operations.elementwise import Elementwise, absolute, add, divide, multiply, spelt_out, subtract, where
from ...ir.operations.increments import PRODUCTS
from ...ir.operations.linalg import cholesky, inv, logdet, solve
from ...ir.operations.matrices import diag
from ...ir.operations.matrix_exponential import expm
from ...ir.operations.softmax import log_softmax, logsumexp, max_of, softmax
from ...ir.operations.stationary import lyapunov
from ..draws.gaussians import gaussian_of
from .dependences import Landscape, nodes_of
from .dimensions import different_entries
from .ramps import ramps
from .ranges import Range
from .smoothness import Break, jumps
from .spreads import Spreads
from .squashing import Fate, Squashing
from .zeros import NARROW, WIDE, Zero, Zeros

JUMP, KINK = Smoothness.JUMP, Smoothness.KINK
#: A turn of this share of the spread is resolved by many samples and missed by few, so it is watched.
_FIRM = 2.0**-7


class SingularPlace(NamedTuple):
    """Near the zeros of `operand` an operation goes as this `power` of it: 0 for a logarithm, and None for a turn.

    A turn is where a function goes over from one way to another. Made steep enough, it `breaks` like this.
    """

    operand: Node
    power: float | None
    breaks: Smoothness = JUMP
    #: Whether a negative operand gives NaN.
    ends_domain: bool = False
    #: An exponent that only a call can show to make a pole.
    exponent: Node | None = None
    #: For a turn, whether it leads to ever larger values, which something else must squash to make a jump.
    is_open: bool = False

    @property
    def measure(self) -> Node:
        """What is least at the place. A turn lasts while its operand is below 1."""
        return absolute(self.operand) if self.power is not None else add(1, absolute(self.operand))


class Singularity(NamedTuple):
    """At `zero` the operation `node` may break in this way, or be unbounded in its slope, or both."""

    node: Node
    breakpoint: SingularPlace
    zero: Zero
    breaks: Smoothness | None
    is_unbounded: bool
    likely_jump: bool
    #: A jump that is as sure as that of `sign`, or that no samples could show.
    is_jump: bool
    #: A power whose exponent is not meant to be negative, so that it is enough to see that it is not.
    needs_only_its_exponent: bool


def turns(node: Node) -> bool:
    """Whether it is a bounded function that a steep operand makes a step of."""
    facts = node.op.facts
    return facts is not None and facts.sharpened is JUMP and Range.of_set(facts.values).is_bounded


def _has_no_poles(node: Node) -> bool:
    op = node.op
    return op.linear or op.sums_exponentials or op in (*elementwise.SUMS, *PRODUCTS) or is_draw(node)


def _counts(mark: SingularPlace, zero: Zero) -> bool:
    """A state's units are not known and watching a root costs little, so only a wide floor is trusted under one."""
    widest = WIDE if (mark.power or 0) > 0 else _FIRM if zero.entries == 1 and mark.power != 0 else NARROW
    return zero.has_width or zero.width < widest


def _exponent(node: Node) -> Node | None:
    """u, if `node` is exp(u) with a weight."""
    while node.op in (multiply, divide):
        factors = node.operands if node.op is multiply else node.operands[:1]
        node = next((x for x in factors if x.op is elementwise.exp), factors[0])
    return node.operands[0] if node.op is elementwise.exp else None


def _break(mark: SingularPlace, zero: Zero, fate: Fate) -> Smoothness | None:
    """What samples that pass over the place would miss."""
    if not zero.can_cross:
        # Only a factor that vanishes with it can differ on the two sides of a place that is just touched.
        return JUMP if fate is Fate.CANCELLED and (mark.power or 0) < 0 else None
    if mark.power is None:
        # A steep kink that is squashed is a step, as in exp(-softplus(k x)).
        return JUMP if fate is Fate.SQUASHED else KINK if mark.is_open else mark.breaks
    if mark.power > 0:
        return KINK if not zero.is_exact and zero.width < NARROW and mark.power * zero.degree < 2 else None
    return None if fate <= Fate.INFINITE else JUMP


def _contest(entries: Node, axes: tuple[int, ...]) -> Node:
    """Each entry less the midpoint of the largest two, which changes sign where another entry takes the lead."""
    leader = arrays.spread(max_of(entries, axes), entries.shape, axes)
    second = max_of(where(elementwise.equal(entries, leader), -sympy.oo, entries), axes)
    return subtract(entries, divide(add(leader, arrays.spread(second, entries.shape, axes)), 2))


class Singularities:
    def __init__(
        self, landscape: Landscape, varying: Container[Node], charted: Container[Node] = (), order: int = 1
    ) -> None:
        """The poles of the `charted` nodes are those of a metric, which no path may cross.

        The slope that must be bounded is the derivative of this `order`. A first one sees a corner however sharp
        a parameter makes it, and a second one has a spike there.
        """
        self.order = order
        self.landscape, self.zeros, self.charted = landscape, Zeros(landscape, varying, has_gains=order > 1), charted
        self.varying, self.varies = varying, self.zeros.varies
        self.nodes = list(filter(varying.__contains__, landscape.nodes))

    def __iter__(self) -> Iterator[Singularity]:
        marks = [*((node, mark) for node in self.nodes for mark in self._singular_places(node)), *self._ramps]
        places = [(node, mark, zero) for node, mark in marks for zero in self._zeros_of(mark) if _counts(mark, zero)]
        squashing = Squashing(self.landscape, self.zeros, [node for node, mark, _ in places if (mark.power or 0) < 0])
        # A pole that the metric itself squashes leaves no trace in its pivots.
        squashed = topological_order(node for node in self.nodes if node in self.charted and turns(node))
        walls = {
            zero.pins for node, mark, zero in places if mark.power and node in self.charted and node not in squashed
        }
        for node, mark, zero in places:
            if fate := squashing.fate(node, mark.operand, zero, mark.power):
                found = self._judged(node, mark, zero, fate, zero.pins in walls)
                yield from [found] if found.breaks is not None or found.is_unbounded else ()

    def _singular_places(self, node: Node) -> Iterator[SingularPlace]:
        op, operands = node.op, node.operands
        if form := spelt_out(node):
            for part in topological_order([form], known=operands):
                yield from self._singular_places(part) if self.varies(part) else ()
        elif isinstance(op, Elementwise) and (facts := op.facts):
            ends_domain = bool(facts.ends)
            if facts.pole is not None:
                yield SingularPlace(op.at(node, facts.pole), 0 if ends_domain else -1, ends_domain=ends_domain)
            if facts.root is not None:
                yield SingularPlace(op.at(node, facts.root), 0.5, KINK, ends_domain=True)
            if facts.sharpened is not Smoothness.SMOOTH and self._may_be_steep(operands[0], node):
                is_open = not self.landscape.ranges.of(node).is_bounded
                yield SingularPlace(operands[0], None, facts.sharpened, is_open=is_open)
        elif op is divide:
            yield SingularPlace(operands[1], -1)
        elif op is elementwise.power:
            yield from self._of_power(*operands)
        elif op in (softmax, log_softmax, logsumexp):
            if self._may_be_steep(operands[0]):
                yield SingularPlace(_contest(operands[0], *node.attributes), None, JUMP if op is softmax else KINK)
        elif op in (add, arrays.sum_of) and all(exponents := list(map(_exponent, operands))):
            yield from self._of_exponentials(node, exponents)  # type: ignore[arg-type]
        elif op is NORMAL and node.attributes[1] in ("var", "cov"):
            yield from self._singular_places(gaussian_of(node).root()) if self.varies(operands[1]) else ()  # type: ignore[attr-defined]
        elif op is expm:
            # Its trace is the sum of the rates at which it grows or decays.
            yield from (
                [SingularPlace(arrays.sum_of(diag(operands[0])), None)] if self._may_be_steep(operands[0]) else ()
            )
        elif op in (solve, inv):
            is_needed = not any(user.op in (logdet, cholesky) for user, _ in self.landscape.users_of(operands[0]))
            if self.varies(operands[0]):
                yield self._of_determinant(operands[0], -1, ends_domain=not is_needed)
        elif op is lyapunov:
            if self.varies(operands[0]):
                yield self._at_the_edge(arrays.sum_of(node), operands[0], -1, ends_domain=True)
        elif op in (logdet, cholesky):
            yield self._of_determinant(operands[0], 0 if op is logdet else 0.5, ends_domain=True)
        elif operands and op.smoothness is Smoothness.SMOOTH and not _has_no_poles(node):
            raise NotImplementedError(f"the poles of {op.name} are not known")

    def jumps(self, likely: bool = False) -> Iterator[Break]:
        """All that is known to jump, and perhaps all that is `likely` to."""
        yield from jumps(self.landscape, self.varying)
        factors = (node for node in self.nodes if node.op is cholesky and node not in self.charted)
        squashing = Squashing(self.landscape, self.zeros, [])
        yield from (Break(node, node.operands[0]) for node in factors if squashing.has_a_touching_pivot(node))
        yield from (Break(own.node, own.zero.gaps[0]) for own in self if own.is_jump or (likely and own.likely_jump))

    def _of_exponentials(self, total: Node, exponents: list[Node]) -> Iterator[SingularPlace]:
        """Their sum turns where another term takes the lead, which makes a step of each term's share."""
        if any(map(self._may_be_steep, exponents)):
            entries = arrays.broadcast(exponents[0], total.operands[0].shape)
            lead = subtract(*exponents) if total.op is add else _contest(entries, *total.attributes)
            yield SingularPlace(lead, None, is_open=True)

    def _of_power(self, base: Node, exponent: Node) -> Iterator[SingularPlace]:
        n = constant_value(exponent)
        if not self.varies(base):
            yield from [SingularPlace(exponent, None, is_open=True)] if self._may_be_steep(exponent) else ()
        elif n is None or not n.is_number:
            yield SingularPlace(base, -1, exponent=exponent)
        elif not (n.is_integer and n >= 0):
            yield SingularPlace(base, float(n), JUMP if n < 0 else KINK, ends_domain=not n.is_integer)

    def _of_determinant(self, matrix: Node, power: float, ends_domain: bool) -> SingularPlace:
        return self._at_the_edge(logdet(matrix), matrix, power, ends_domain)

    @staticmethod
    def _at_the_edge(value: Node, matrix: Node, power: float, ends_domain: bool) -> SingularPlace:
        """Where a value of the matrix turns NaN. The product keeps the zero from being read through the choice."""
        sign = where(elementwise.isnan(value), -1, 1)
        return SingularPlace(add(sign, multiply(0, arrays.sum_of(diag(matrix)))), power, ends_domain=ends_domain)

    @functools.cached_property
    def _without_gains(self) -> Spreads:
        return Spreads(self.zeros.spreads.judged, self.varying)

    def _only_grows(self, node: Node) -> bool:
        """Whether it is an exponential of which nothing makes a corner, as log(1 + exp(x)) does."""
        after = nodes_of(self.landscape.reached([node], lambda user, _: not is_draw(user)))
        is_exponential = node.op in (elementwise.exp, elementwise.expm1, elementwise.sinh)
        return is_exponential and not any(x.op in (elementwise.log, elementwise.log1p) for x in after)

    def _may_be_steep(self, operand: Node, function: Node | None = None) -> bool:
        is_tame = self.order > 1 and function and self._only_grows(function)
        size, has_width = (self._without_gains if is_tame else self.zeros.spreads).of(operand)
        return has_width or size * _FIRM > 1

    @functools.cached_property
    def _ramps(self) -> list[tuple[Node, SingularPlace]]:
        found = ramps(self.landscape, self.nodes, self.zeros.spreads)
        return [(node, SingularPlace(along, None)) for node, along in found]

    def turns_of_paths(self) -> Iterator[tuple[Node, Node]]:
        """Each turn of one number that a whole path gives, with that number. No constant tells how far it spreads."""
        bounded = [(node, node.operands[0]) for node in self.nodes if turns(node) or self._bends(node)]
        for node, operand in [*bounded, *((node, mark.operand) for node, mark in self._ramps)]:
            is_one_number = operand.level is Level.ROW and not operand.rank
            if is_one_number and any(isinstance(x.op, Fold) for x in topological_order([operand])):
                yield node, operand

    def _bends(self, node: Node) -> bool:
        """Whether it is a rounded corner, in which a second derivative has a step."""
        return self.order > 1 and node.op is elementwise.softplus

    def _zeros_of(self, mark: SingularPlace) -> list[Zero]:
        if mark.ends_domain:
            return list(self.zeros.at_the_end_of_a_domain(mark.operand))
        if mark.power is not None:
            return self.zeros.of(mark.operand)
        # What is the same on both sides of a turn makes a spike, and no step.
        crossed = [zero for zero in self.zeros.of(mark.operand) if zero.entries == 1 and not zero.is_even]
        return list(self.zeros.raised(crossed, constant(1), mark.operand))

    def _judged(self, node: Node, mark: SingularPlace, zero: Zero, fate: Fate, is_wall: bool) -> Singularity:
        is_narrow = zero.width < NARROW and not zero.has_width
        is_sure = zero.is_expected and is_narrow and not zero.has_floor and self._is_one_condition(zero)
        dimensions = self._dimensions(zero)
        breaks = None if is_wall or dimensions > 1 else _break(mark, zero, fate)
        # The slope of log|x| has no mean, though its value has one. A floor under a logarithm is mostly a precaution.
        is_logarithm = mark.power == 0 and fate is Fate.INFINITE and zero.can_cross and zero.is_exact and not is_wall
        has_infinite_slope = mark.power is not None and mark.power * zero.degree < self.order
        if has_infinite_slope and dimensions > 1:
            # The square of a slope that goes as r**(p - 1) has a mean in more than 2 (1 - p) dimensions.
            has_infinite_slope = dimensions <= 2 * (self.order - (mark.power or 0) * zero.degree)
        is_shown = breaks is JUMP and mark.exponent is None and (mark.power is None or fate >= Fate.SQUASHED)
        return Singularity(
            node,
            mark,
            zero,
            breaks,
            is_unbounded=has_infinite_slope and (is_narrow or (mark.power or 0) > 0),
            likely_jump=is_sure and (is_shown or is_logarithm),
            is_jump=is_sure and is_shown and fate is Fate.CANCELLED and zero.is_exact,
            needs_only_its_exponent=mark.exponent is not None
            and self.landscape.usual_ranges.of(mark.exponent).sign > 0,
        )

    def _dimensions(self, zero: Zero) -> int:
        """How many independent directions are proved to lead away from the place, as from the origin of a draw."""
        (draw, _), *others = zero.pins
        is_one_draw = not others and draw.op is NORMAL and zero.entries != 1
        is_free = (
            is_one_draw and gaussian_of(draw).is_diagonal and not self.landscape.ranges.of(draw.operands[1]).holds(0)
        )
        return different_entries(zero.square, zero.gaps[0]) if is_free else 1

    def _is_one_condition(self, zero: Zero) -> bool:
        """Samples pass through such a place. They go round one that takes two conditions, as the origin of a plane."""
        draws = [
            node for node in self.landscape.equations.order(zero.gaps) if is_continuous_draw(node) and self.varies(node)
        ]
        is_scalar = len(draws) == 1 and draws[0].level is Level.ROW and sympy.Mul(*draws[0].leaf.shape) == 1
        return zero.entries == 1 or is_scalar
