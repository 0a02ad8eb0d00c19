"""Follows an infinite value from its pole, to see whether anything can make it finite again, and so make a jump.

A pole that stays infinite shows itself in the samples near it. One that is squashed, as in atan(y / x), does not.
"""

from __future__ import annotations

import enum
import functools

import sympy

from ...ir import Node, Smoothness, constant_value, reachable
from ...ir.operations import NORMAL, UNIFORM, elementwise, is_draw, surrogate
from ...ir.operations.elementwise import Elementwise, add, divide, subtract
from ...ir.operations.increments import PRODUCTS
from ...ir.symbolic import Reading
from .dependences import Landscape, nodes_of
from .smoothness import powers_in
from .zeros import NARROW, Zero, Zeros

_LARGEST_READ_MATRIX = 3


class Fate(enum.IntEnum):
    """The first three are proved to make no jump. The last two are signs of one."""

    #: A `where` takes its other branch there.
    DISCARDED = 0
    #: It is multiplied by what vanishes faster, as in x log|x|.
    REMOVED = 1
    INFINITE = 2
    UNKNOWN = 3
    #: It reaches a bounded function.
    SQUASHED = 4
    #: It is multiplied by what vanishes there too.
    CANCELLED = 5


class Squashing:
    def __init__(self, landscape: Landscape, zeros: Zeros, poles: list[Node]) -> None:
        self.landscape, self.zeros, self.poles = landscape, zeros, poles

    def _after(self, origins: list[Node]) -> set[Node]:
        return nodes_of(self.landscape.reached(origins, lambda node, _: not is_draw(node)))

    @functools.cached_property
    def rough(self) -> set[Node]:
        """What may not be analytic in the draws. A quotient of analytic values has a pole or none, and never a jump."""
        return self._after(
            [node for node in self.landscape.nodes if self.zeros.varies(node) and not _is_analytic(node)]
        )

    @functools.cached_property
    def unbounded(self) -> set[Node]:
        return self._after(self.poles)

    def fate(self, pole: Node, operand: Node, zero: Zero, power: float | None) -> Fate:
        """Of the value of `pole`, which goes as this `power` of its `operand` at a zero of that, or turns there."""
        if power and pole.op is divide and self._outweighs(pole.operands[0], zero, -power * zero.degree):
            return Fate.REMOVED
        equations = self.landscape.equations
        # What is seen only after the pole has fed its own state is no sign: every long path would show one.
        sources = equations.order([operand])
        feedback = {equations.recurrences[node].next for node in sources if node in equations.recurrences}
        fates = [self._of_factors(pole, pole.operands[:1] if pole.op is divide else (), zero)]
        pending, is_read, is_removed = [(pole, False, power == 0)], False, False
        seen = set(pending)
        for node, has_fed_back, is_logarithmic in pending:
            is_read |= node is self.landscape.root
            for user, position in self.landscape.users_of(node):
                if user.op is elementwise.where and position and self.zeros.is_discarded(zero, user, position):
                    continue
                if is_logarithmic and self._removes_a_logarithm(user, operand, zero):
                    is_removed = True
                    continue
                is_late = has_fed_back or node in feedback
                fate = Fate.INFINITE if position is None else self._through(user, position, zero, power is None)
                fates.append(min(fate, Fate.UNKNOWN) if is_late else fate)
                step = user, is_late, is_logarithmic and position is not None and fate is Fate.INFINITE
                if step not in seen:
                    seen.add(step)
                    pending.append(step)
        return max(fates) if is_read else Fate.REMOVED if is_removed else Fate.DISCARDED

    def _removes_a_logarithm(self, node: Node, operand: Node, zero: Zero) -> bool:
        """Any factor that vanishes does, and so does the exponential that makes a positive power of the `operand`."""
        if node.op is elementwise.exp:
            powers = [p for base, p in powers_in(node.operands[0], self.zeros.spreads.varying) if base is operand]
            return bool(powers) and all(self.landscape.ranges.of(p).sign > 0 for p in powers)
        return node.op is elementwise.multiply and any(self._outweighs(x, zero, 0) for x in node.operands)

    def _outweighs(self, factor: Node, zero: Zero, order: float) -> bool:
        """Whether `factor` vanishes at the place to a higher order, so that the quotient is continuous there."""
        return any(own.pins == zero.pins and own.is_exact and own.degree > order for own in self.zeros.of(factor))

    def _through(self, user: Node, position: int, zero: Zero, is_turn: bool) -> Fate:
        op, others = user.op, [x for k, x in enumerate(user.operands) if k != position]
        if op in PRODUCTS or (op is divide and position == 0):
            return self._of_factors(user, others if op is not divide and not is_turn else (), zero)
        if op in (add, subtract):
            return Fate.UNKNOWN if user in self.rough and self.unbounded.issuperset(others) else Fate.INFINITE
        if (
            op.linear
            or op in (surrogate, UNIFORM)
            or (op is NORMAL and position == 0)
            or _keeps_infinity(user, position)
        ):
            return Fate.INFINITE
        own = self.landscape.ranges.of(user)
        return Fate.SQUASHED if op is divide or own.is_bounded or (is_turn and op is elementwise.exp) else Fate.UNKNOWN

    def _of_factors(self, node: Node, factors: list[Node] | tuple[Node, ...], zero: Zero) -> Fate:
        """Infinity times 0 may be anything."""
        vanishing = [x for x in factors if self.zeros.varies(x) and self.landscape.ranges.of(x).holds(0)]
        if not vanishing or node not in self.rough:
            return Fate.INFINITE
        if zero.can_cross:
            is_shared = any(self.landscape.ranges.of(zero.pinned(x)).size().high < NARROW for x in vanishing)
        else:
            is_shared = any(self._touches_with(factor, zero.gaps[0]) for factor in vanishing)
        return Fate.CANCELLED if is_shared else Fate.UNKNOWN

    def _touches_with(self, factor: Node, touching: Node) -> bool:
        """Whether both are functions of one value, and `touching` comes down to 0 and turns back as it changes."""
        if len(sources := self._sources(touching)) != 1 or sources != self._sources(factor):
            return False
        if self.landscape.ranges.of(touching).sign:
            return True
        reading = Reading(sources.__contains__)
        above, below = (sympy.numer(sympy.together(reading.entries(x).flat[0])) for x in (factor, touching))
        return self._may_vanish(sympy.gcd(above, below), reading)

    def has_a_touching_pivot(self, factor: Node) -> bool:
        """Whether a pivot of this Cholesky factor is a square, as x² is. The entries below it are then like x / |x|."""
        (matrix,), reading = factor.operands, Reading()
        if not ((size := matrix.shape[-1]).is_Integer and size <= _LARGEST_READ_MATRIX):
            return False
        stack = map(sympy.Matrix, reading.entries(matrix).reshape(-1, int(size), int(size)))
        minors = ((own + own.T)[:k, :k].det(method="berkowitz") for own in stack for k in range(1, own.rows))
        factors = (pair for minor in minors for pair in sympy.sqf_list(sympy.numer(sympy.together(minor)))[1])
        return any(power > 1 and self._may_vanish(part, reading) for part, power in factors)

    def _may_vanish(self, polynomial: sympy.Expr, reading: Reading) -> bool:
        nodes = [reading.places[symbol][0] for symbol in polynomial.free_symbols if symbol in reading.places]
        return any(self.zeros.varies(x) and self.landscape.ranges.of(x).holds(0) for x in nodes)

    def _sources(self, root: Node) -> set[Node]:
        """The varying values that `root` is an elementwise function of."""
        parts = reachable([root], lambda node: node.operands if isinstance(node.op, Elementwise) else ())
        return {node for node in parts if self.zeros.varies(node) and not isinstance(node.op, Elementwise)}


def _keeps_infinity(node: Node, position: int) -> bool:
    if node.op is elementwise.power:
        exponent = constant_value(node.operands[1])
        return position == 0 and exponent is not None and exponent.is_positive is True
    return node.op.facts is not None and node.op.facts.keeps_infinity


def _is_analytic(node: Node) -> bool:
    """Apart from poles. A logarithm is not, since exp(log(x**2) / 2) is |x|."""
    if node.op is elementwise.power:
        exponent = constant_value(node.operands[1])
        return exponent is not None and exponent.is_integer is True
    return node.op.smoothness is Smoothness.SMOOTH and not (node.op.facts and node.op.facts.ends)
