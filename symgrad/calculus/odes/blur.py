"""What the substeps could not resolve, because rounding kept them from being shorter, and whether that matters.

A root that starts from 0 does no harm there. A pulse does, and so does a jump, such as that of v / |v|: the gradient
would miss how it moves. Only a row's end shows what a value that grew from 0 is to be compared with.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping

import sympy

from ...ir import STATE, Level, Node, Recurrence, Role, constant
from ...ir.operations import arrays, mesh
from ...ir.operations import elementwise as ew
from ...ir.operations.elementwise import absolute, add, greater, logical_and, maximum, multiply, subtract, where
from .accuracy import Gauge, Measured, largest

#: All the substeps that miss the tolerance may together do so by this factor, beside the largest size of a value.
_MOST_MISSED = 10
#: Within one rounding of the time, a slope may move by this share of its value's size or of its own last one.
_MOST_SWING = sympy.Rational(1, 20)
#: The margins at a switch leave a time no finer than this share of itself.
_FINEST_TIME = sympy.Rational(1, 2**47)


class Blur:
    """`ratio` is that of the substep's error, and `strain` what its strain is if no allowance is made for rounding."""

    def __init__(self, gauge: Gauge, ratio: Node, strain: Node) -> None:
        self.gauge, self.recurrences = gauge, dict[Node, Recurrence]()
        self.is_forced, self.is_unresolved = (logical_and(gauge.accepted, greater(x, 1)) for x in (ratio, strain))
        self.excesses, self.growths = list[Node](), list[Node]()
        is_hidden = logical_and(gauge.accepted, ew.equal(strain, sympy.oo))
        self._limit(where(is_hidden, 1, 0), add, constant(0))

    def watch(self, values: Iterable[Measured], slopes: Iterable[Measured], rates: Iterable[tuple[Node, Node]]) -> None:
        """`rates` has each at the substep's two ends. Slopes and leaps must leave half of the tolerance's digits."""
        tolerance = self.gauge.tolerance
        for measured, share in (values, multiply(_MOST_MISSED, tolerance)), (slopes, ew.sqrt(tolerance)):
            for own in measured:
                missed = where(logical_and(self.is_forced, ew.less(absolute(own.error), sympy.oo)), own.error, 0)
                self._limit(absolute(missed), add, multiply(share, self.gauge.peak(absolute(own.after))))
        for start, end in rates:
            leap = where(self.is_unresolved, absolute(subtract(end, start)), 0)
            scale = self.gauge.peak(maximum(absolute(start), absolute(end)))
            self._limit(leap, maximum, multiply(ew.sqrt(tolerance), scale))

    def watch_times(self, values: Mapping[Node, Measured], slopes: Mapping[Node, Measured]) -> None:
        """A slope may swing far out and back, as that for the time of a pulse does. Rounding must not swamp it."""
        spacing = multiply(max(self.gauge.precision.eps, _FINEST_TIME), absolute(mesh.NOW))
        # At a switch, a slope jumps by an exact amount.
        is_plain = logical_and(
            self.gauge.accepted, logical_and(greater(mesh.SUBSTEP, 0), ew.equal(mesh.FROM_SWITCH, 0))
        )
        for key, slope in slopes.items():
            swing = multiply(absolute(subtract(slope.after, slope.before)), ew.divide(spacing, mesh.SUBSTEP))
            scale = maximum(self.gauge.peak(absolute(values[key].after)), absolute(slope.after))
            term = where(logical_and(is_plain, ew.less(swing, sympy.oo)), swing, 0)
            self._limit(term, maximum, multiply(_MOST_SWING, scale))

    def _limit(self, term: Node, gathered: ew.Elementwise, allowed: Node) -> None:
        state = STATE(Role.HELD, f"blur:{len(self.recurrences)}", term.shape, Level.STEP)
        self.recurrences[state] = Recurrence(arrays.zeros(term.shape), gathered(state, term))
        self.excesses.append(where(greater(state, allowed), 1, 0))
        self.growths.append(where(greater(term, multiply(0.5, state)), 1, 0))

    @property
    def is_too_much(self) -> Node:
        """In the substeps before this one."""
        return greater(largest(self.excesses), 0)

    @functools.cached_property
    def time(self) -> Node:
        """A state that holds when it last grew much."""
        state = STATE(Role.HELD, "blur:time", (), Level.STEP)
        self.recurrences[state] = Recurrence(constant(0), where(greater(largest(self.growths), 0), mesh.NOW, state))
        return state
