"""What an operation tells the analyses about itself. They know nothing else about a function of one operand."""

from __future__ import annotations

import enum
from typing import NamedTuple

import sympy
from sympy import S


class Smoothness(enum.IntEnum):
    """How smooth an operation is in its operands, poles aside."""

    JUMP = 0
    KINK = 1
    SMOOTH = 2


class Levels(enum.IntEnum):
    """At how many of the two infinities of an operand the result can be finite."""

    NEVER = 0
    ONCE = 1
    TWICE = 2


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
    #: Whether it rises with the size of its operand, whatever the sign.
    is_even: bool = False
    #: What it does at 0 in the limit of an ever steeper operand.
    sharpened: Smoothness = Smoothness.SMOOTH
    #: Beyond this size of its operand, it rounds to its limit or its square overflows in float64.
    saturates: int | None = None

    @property
    def ends(self) -> list[sympy.Expr]:
        """Those of its domain that are finite."""
        return [end for end in (self.domain.start, self.domain.end) if end.is_finite]

    @property
    def limits(self) -> list[sympy.Expr]:
        """What it is known to tend to, at the infinities that its domain reaches."""
        if not self.trend:
            return [self.values.end] * 2 if self.is_even else []
        pairs = zip(
            (self.domain.start, self.domain.end), (self.values.start, self.values.end)[:: self.trend], strict=True
        )
        return [limit for end, limit in pairs if end.is_infinite]

    @property
    def keeps_infinity(self) -> bool:
        """Whether an operand that grows without bound within its domain makes it do so too."""
        return bool(self.limits) and all(limit.is_infinite for limit in self.limits)
