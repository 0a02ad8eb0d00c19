"""The elementwise functions that no pass singles out. A new one is an entry here, and a kernel of the same name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import sympy
from sympy import Interval, S, oo, polygamma

from ..facts import Facts, Levels, Smoothness
from ..graph import Node, constant, constant_value
from . import elementwise as op
from .elementwise import NONNEGATIVE, OPEN_UNIT, REALS, Elementwise, of_sympy, r, x, y
from .logarithms import Tail, logistic


class _Rounding(Elementwise):
    """It jumps at every integer."""

    def __init__(self, name: str, head: Any) -> None:
        gap = x - sympy.floor(x + S.Half)
        super().__init__(name, head(x), (0,), facts=Facts(REALS, 1), head=head, smoothness=Smoothness.JUMP, gap=gap)

    def build(self, operands: Sequence[Node], attributes: tuple[Any, ...] = ()) -> Node:
        """A constant is exact until it is rounded to a float, which could take it across an integer."""
        value = constant_value(operands[0])
        return super().build(operands) if value is None else constant(self.head(value))


def _inverse_hypotenuse(a: Node) -> Node:
    """The larger of 1 and |a| is taken out of the root."""
    size = op.absolute(a)
    is_far, inverse = op.greater(size, 1), op.divide(1, size)
    ratio = op.where(is_far, inverse, size)
    return op.divide(op.where(is_far, inverse, 1), op.sqrt(op.add(1, op.multiply(ratio, ratio))))


def _log_of_two_terms(a: Node, b: Node) -> Node:
    # Equal infinities have no difference.
    gap = op.where(op.equal(a, b), 0, op.absolute(op.subtract(a, b)))
    return op.add(op.maximum(a, b), op.softplus(op.negative(gap)))


#: 1 + x² overflows long before this underflows.
asinh_slope = Elementwise(
    "asinh_slope",
    1 / sympy.sqrt(1 + x**2),
    (-op.scale.head(x, r) * r**2,),
    levels_off=Levels.TWICE,
    computed_as=_inverse_hypotenuse,
)
asinh = of_sympy(sympy.asinh, Facts(REALS, 1, zero=0), partials=(asinh_slope.head(x),), in_numpy="np.arcsinh")
acosh = of_sympy(
    sympy.acosh, Facts(NONNEGATIVE, 1, Interval(1, oo), zero=1, order=S.Half, root=x - 1), in_numpy="np.arccosh"
)
_UNBOUNDED_ON_UNIT = Facts(REALS, 1, OPEN_UNIT, zero=0, pole=1 - x**2)
atanh = of_sympy(sympy.atanh, _UNBOUNDED_ON_UNIT, partials=(1 / ((1 - x) * (1 + x)),), in_numpy="np.arctanh")
erfinv = of_sympy(sympy.erfinv, _UNBOUNDED_ON_UNIT, in_numpy="special.erfinv")

floor, ceil = _Rounding("floor", sympy.floor), _Rounding("ceil", sympy.ceiling)

logaddexp = Tail(
    "logaddexp",
    sympy.log(sympy.exp(x) + sympy.exp(y)),
    (logistic.head(x - y), logistic.head(y - x)),
    gap=x - y,
    computed_as=_log_of_two_terms,
)

tetragamma = Elementwise(
    "tetragamma", polygamma(2, x), facts=op.digamma.facts, in_numpy="real(special.polygamma(2, {}))"
)
# The two terms of each step cancel where y is small beside x, so it has a kernel of its own.
trigamma_step = Elementwise("trigamma_step", polygamma(1, x + y) - polygamma(1, x), in_numpy="trigamma_difference({})")
digamma_step = Elementwise(
    "digamma_step",
    polygamma(0, x + y) - polygamma(0, x),
    (trigamma_step.head(x, y), polygamma(1, x + y)),
    in_numpy="digamma_difference({})",
)
logbeta = Elementwise(
    "logbeta",
    sympy.loggamma(x) + sympy.loggamma(y) - sympy.loggamma(x + y),
    (-digamma_step.head(x, y), -digamma_step.head(y, x)),
    in_numpy="log_of_beta({})",
)


def xlogy(weight: Node, value: Node) -> Node:
    """As a masked product, it takes the stable forms of the logarithm. The 0 keeps a missing weight NaN at log(1)."""
    return op.add(op.scale(weight, op.log(value)), op.multiply(0, weight))


def clip(value: Node, low: Node | None, high: Node | None) -> Node:
    raised = op.maximum(value, low) if low else value
    return op.minimum(raised, high) if high else raised
