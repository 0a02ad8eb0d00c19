"""How large the error of a substep is, beside what the tolerance allows: of the values, and of a probe of their slopes.

The probe is the tangent of the whole path along one direction of all the parameters. A gradient in either mode is made
of such tangents, so a mesh that resolves the probe also resolves what a value at rest, or a parameter at 0, would hide.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import sympy

from ...ir import STATE, Level, Node, Recurrence, Role, constant
from ...ir.operations import arrays
from ...ir.operations import elementwise as ew
from ...ir.operations.elementwise import absolute, add, divide, maximum, minimum, multiply, subtract, where
from ...ir.operations.softmax import max_of
from ...ir.shapes import size_of
from .flow import Step

#: A value is held to its largest size so far, but to no more than so many times its present size.
_MEMORY = 16
#: What has fallen to this share of its largest size counts as 0.
_VANISHED = sympy.Rational(1, 10**30)
#: A slope is resolved down to this share of its value's size.
_SHARE_OF_VALUE = sympy.Rational(1, 2**10)
_GOLDEN = 0.6180339887498949


class Precision(NamedTuple):
    eps: sympy.Rational
    tiny: sympy.Rational

    @classmethod
    def of(cls, dtype: str) -> Precision:
        bits = (23, 120) if dtype == "float32" else (52, 1000)
        return cls(*(sympy.Rational(1, 2**count) for count in bits))


class Measured(NamedTuple):
    """A state or an integral before and after a substep, with its estimated error.

    An integral has a `slack`: what the tolerance of the states already leaves uncertain in this substep's share of it.
    """

    before: Node
    after: Node
    error: Node
    slack: Node | None = None


def largest(values: Iterable[Node], least: object = 0) -> Node:
    """Of all their entries. A NaN wins."""
    tops = [max_of(x, range(x.rank)) if x.rank else x for x in values] or [constant(least)]
    while tops[1:]:
        tops = [functools.reduce(maximum, tops[k : k + 2]) for k in range(0, len(tops), 2)]
    return tops[0]


def scattered(node: Node, number: int) -> Node:
    """In its shape, numbers of a size between ½ and 1 that follow no pattern, and differ for each `number`."""
    phase = (number + 1) * _GOLDEN % 1
    if not node.rank:
        return constant((0.5 + phase / 2) * (-1 if number % 3 == 1 else 1))
    place = add(arrays.reshape(arrays.arange(size_of(node.shape)), node.shape), 7 * phase)
    wave = ew.sin(multiply(multiply(_GOLDEN, place), place))
    # A quotient is stored, where a product would be computed again at each use.
    return divide(add(wave, where(ew.less(wave, 0), -1, 1)), 2)


class Gauge:
    """Weighs errors against a `tolerance`. It keeps the largest sizes of the substeps that are `accepted`."""

    def __init__(self, tolerance: Node, accepted: Node, precision: Precision) -> None:
        self.tolerance, self.accepted, self.precision = tolerance, accepted, precision
        self.recurrences: dict[Node, Recurrence] = {}

    def ratio(self, values: Mapping[Node, Measured], slopes: Mapping[Node, Measured]) -> Node:
        """At most 1 if the substep is good. It is NaN if a state is, and slopes that are not finite are passed over."""
        allowed = self._allowed(values, {})
        of_slopes = self._allowed(slopes, {key: multiply(_SHARE_OF_VALUE, own) for key, own in allowed.items()})
        ratios = []
        for key, own in values.items():
            ratio = divide(absolute(own.error), allowed[key])
            is_lost = ew.is_not_finite(add(own.before, own.slack)) if own.slack else None
            ratios.append(where(is_lost, 0, ratio) if is_lost else add(ratio, subtract(own.after, own.after)))
        for key, own in slopes.items():
            ratio = divide(absolute(own.error), of_slopes[key])
            ratios.append(where(ew.isnan(ratio), 0, ratio))
        return largest(ratios)

    def _allowed(self, measured: Mapping[Node, Measured], floors: Mapping[Node, Node]) -> dict[Node, Node]:
        sizes = {key: maximum(absolute(own.before), absolute(own.after)) for key, own in measured.items()}
        # A small state may be a difference of large ones, and have no more digits than they leave it.
        rounding = multiply(4 * self.precision.eps, largest(sizes[k] for k, own in measured.items() if not own.slack))
        allowed = {}
        for key, size in sizes.items():
            peak = self.peak(size)
            relative = multiply(self.tolerance, minimum(peak, multiply(_MEMORY, size)))
            floor = absolute(slack) if (slack := measured[key].slack) else rounding
            floor = add(floor, add(multiply(_VANISHED, peak), floors.get(key) or self.precision.tiny))
            allowed[key] = add(relative, floor)
        return allowed

    def peak(self, size: Node) -> Node:
        """The largest that it has been."""
        state = STATE(Role.HELD, f"peak:{len(self.recurrences)}", size.shape, Level.STEP)
        peak = maximum(state, size)
        is_kept = ew.logical_and(self.accepted, ew.logical_not(ew.is_not_finite(peak)))
        self.recurrences[state] = Recurrence(arrays.zeros(size.shape), where(is_kept, peak, state))
        return peak


def is_held_back(step: Step, states: Iterable[Node], length: Node, scales: int) -> Node | None:
    """Whether the substep is longer than so many of the fastest time scale, as it is only where stability bounds it."""
    if len(step.ends) < 2:
        return None
    (changes, rates), (other_changes, other_rates) = step.ends[-2:]
    states = [x for x in states if x in changes and x in other_changes]
    apart, steep = (
        largest(absolute(subtract(a[x], b[x])) for x in states)
        for a, b in ((changes, other_changes), (rates, other_rates))
    )
    return ew.greater(multiply(length, steep), multiply(scales, apart))
