"""What each function of one operand does: its values, its zero, and the places where it is not tame.

The analysis of continuity knows nothing else about a function. One that is not here is read through its definition.
"""

from __future__ import annotations

from typing import NamedTuple

import sympy
from sympy import Interval, S, oo, pi

from ..graph import Node, Smoothness
from ..translation import from_sympy
from . import elementwise as op
from .elementwise import Elementwise, x

_POSITIVE, _NONNEGATIVE, _UNIT = Interval.open(0, oo), Interval(0, oo), Interval(-1, 1)
_JUMP, _KINK = Smoothness.JUMP, Smoothness.KINK


class Facts(NamedTuple):
    """`pole` and `root` are expressions in the operand x. Outside its `domain` the function is NaN."""

    values: sympy.Set
    #: 1 if it never falls, and -1 if it never rises.
    trend: int = 0
    domain: sympy.Set = S.Reals
    #: The one operand at which it is 0, and the power of the distance from there that it grows with.
    zero: int | None = None
    order: sympy.Rational = S.One
    #: Where this is 0 the function is infinite.
    pole: sympy.Expr | None = None
    #: Where this is 0 the function is finite, and its slope is infinite as that of a square root is.
    root: sympy.Expr | None = None
    #: Whether an operand that grows without bound within its domain makes it do so too.
    keeps_infinity: bool = False
    #: What it does at 0 in the limit of an ever steeper operand.
    sharpened: Smoothness = Smoothness.SMOOTH


FACTS: dict[Elementwise, Facts] = {
    op.negative: Facts(S.Reals, -1, zero=0, keeps_infinity=True),
    op.stop_gradient: Facts(S.Reals, 1, zero=0, keeps_infinity=True),
    op.absolute: Facts(_NONNEGATIVE, zero=0, keeps_infinity=True),
    op.sign: Facts(_UNIT, 1),
    op.heaviside: Facts(Interval(0, 1), 1),
    op.sqrt: Facts(_NONNEGATIVE, 1, _NONNEGATIVE, zero=0, order=S.Half, root=x, keeps_infinity=True),
    op.exp: Facts(_POSITIVE, 1, sharpened=_JUMP),
    op.log: Facts(S.Reals, 1, _POSITIVE, zero=1, pole=x, keeps_infinity=True),
    op.sin: Facts(_UNIT),
    op.cos: Facts(_UNIT),
    op.tan: Facts(S.Reals, pole=sympy.cos(x)),
    op.sinh: Facts(S.Reals, 1, zero=0, keeps_infinity=True),
    op.cosh: Facts(Interval(1, oo), keeps_infinity=True, sharpened=_KINK),
    op.tanh: Facts(Interval.open(-1, 1), 1, zero=0, sharpened=_JUMP),
    op.asin: Facts(Interval(-pi / 2, pi / 2), 1, _UNIT, zero=0, root=1 - x**2),
    op.acos: Facts(Interval(0, pi), -1, _UNIT, zero=1, order=S.Half, root=1 - x**2),
    op.atan: Facts(Interval.open(-pi / 2, pi / 2), 1, zero=0, sharpened=_JUMP),
    op.erf: Facts(Interval.open(-1, 1), 1, zero=0, sharpened=_JUMP),
    op.erfc: Facts(Interval.open(0, 2), -1, sharpened=_JUMP),
    op.sigmoid: Facts(Interval.open(0, 1), 1, sharpened=_JUMP),
    op.softplus: Facts(_POSITIVE, 1, sharpened=_KINK),
    # These have a pole at 0 and at each negative integer.
    **dict.fromkeys([op.loggamma, op.digamma, op.trigamma], Facts(S.Reals, pole=sympy.Max(x, 0))),
}
#: The analysis has a rule of its own for each of these.
STRUCTURAL = (*op.ARITHMETIC, op.scale, op.power, op.maximum, op.minimum, op.where, op.atan2)


def facts_of(node: Node) -> Facts | None:
    return FACTS.get(node.op)  # type: ignore[call-overload]


def in_operand(expression: sympy.Expr, node: Node) -> Node:
    """A `pole` or a `root`, for the operand of `node`."""
    return from_sympy(expression, {x: node.operands[0]})


def spelt_out(node: Node) -> Node | None:
    """The definition of an elementwise operation that has no facts or rule of its own."""
    own = node.op
    if not isinstance(own, Elementwise) or isinstance(own, op.Logical) or own in FACTS or own in STRUCTURAL:
        return None
    return from_sympy(own.definition, dict(zip(own.arguments, node.operands, strict=True)))
