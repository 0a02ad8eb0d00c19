"""The normal form on which every proof rests: a polynomial with rational coefficients, its denominators cleared.

Whatever is not arithmetic becomes an independent variable, so a polynomial that cancels is zero for every value of
those variables. Only the laws of exponents relate them. A polynomial that does not cancel shows nothing.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Iterable

import sympy as sp
from sympy.polys.rings import PolyElement, PolyRing

# (base, t) stands for the rational powers of base**t, and (x, None) for the powers of an opaque x.
Family = tuple[sp.Expr, sp.Expr | None]

NOT_NUMBERS = (sp.nan, sp.zoo, sp.oo, -sp.oo)


def is_arithmetic(expr: sp.Basic) -> bool:
    """Whether `expr` is a sum, a product or a positive whole power."""
    return expr.is_Add or expr.is_Mul or (expr.is_Pow and expr.exp.is_Integer and expr.exp.p > 0)


def _as_powers(leaf: sp.Expr) -> list[tuple[Family, sp.Rational]]:
    """A leaf as a product of rational powers."""
    if leaf.is_Pow or leaf is sp.I or isinstance(leaf, sp.exp):
        base, exponent = leaf.args if leaf.is_Pow else leaf.as_base_exp()
        terms = sp.Add.make_args(exponent)
        # 0**(a - b) is not 0**a / 0**b.
        if exponent.is_Rational or base.is_zero is False or all(term.is_nonnegative for term in terms):
            parts = [term.as_coeff_Mul(rational=True) for term in terms]
            half_turn = (sp.E, sp.I * sp.pi)
            return [((-sp.S.One, sp.S.One) if (base, t) == half_turn else (base, t), c) for c, t in parts]
    return [((leaf, None), sp.S.One)]


@functools.cache
def _ring(count: int) -> PolyRing:
    return PolyRing([f"v{i}" for i in range(count)], sp.QQ)


class RationalFunctions:
    """The rational functions of the leaves of some expressions. An undefined value raises `ZeroDivisionError`.

    A denominator or a root is one more variable, which may have negative powers, until the very end. That spares
    every greatest common divisor.
    """

    def __init__(self, expressions: Iterable[sp.Expr]) -> None:
        self.leaves: dict[sp.Expr, list[tuple[Family, sp.Rational]]] = {}
        self._orders: dict[Family, int] = {}
        self._known: dict[sp.Expr, PolyElement] = {}
        seen: set[sp.Expr] = set()
        for expr in expressions:
            self._collect(expr, seen)
        self._ring = _ring(len(self._orders))
        denominators = {base for powers in self.leaves.values() for (base, t), p in powers if t == 1 and p < 0}
        if any(map(self.equal, denominators)):
            raise ZeroDivisionError("a denominator is identically zero")

    def _collect(self, expr: sp.Expr, seen: set[sp.Expr]) -> None:
        if expr.is_Rational or expr in seen:
            return
        seen.add(expr)
        if expr in NOT_NUMBERS:
            raise ZeroDivisionError(f"{expr} is not a number")
        if expr.is_Float:
            raise TypeError(f"{expr} is a float, and a proof needs exact numbers")
        if is_arithmetic(expr):
            for argument in expr.args:
                self._collect(argument, seen)
            return
        self.leaves[expr] = _as_powers(expr)
        for (base, t), power in self.leaves[expr]:
            if t == 1:
                self._collect(base, seen)
            self._orders[base, t] = math.lcm(self._orders.get((base, t), 1), power.q)

    def _polynomial(self, expr: sp.Expr) -> PolyElement:
        if expr not in self._known:
            if expr.is_Rational:
                value = self._ring(expr)
            elif expr.is_Add:
                value = sum(map(self._polynomial, expr.args), self._ring.zero)
            elif expr.is_Mul:
                value = math.prod(sorted(map(self._polynomial, expr.args), key=len))
            elif is_arithmetic(expr):
                value = self._polynomial(expr.base) ** expr.exp.p
            else:
                powers: dict[Family, int] = defaultdict(int)
                for family, power in self.leaves[expr]:
                    powers[family] += int(power * self._orders[family])
                value = self._ring({tuple(powers.get(family, 0) for family in self._orders): 1})
            self._known[expr] = value
        return self._known[expr]

    def _clear(self, value: PolyElement) -> tuple[PolyElement, dict[sp.Expr, int]]:
        """Put back what each denominator and root stands for, outermost first. Also gives the powers divided out."""
        common = {}
        for slot, ((base, t), order) in reversed(list(enumerate(self._orders.items()))):
            if t != 1 or not value:
                continue
            parts: dict[int, PolyElement] = defaultdict(lambda: self._ring.zero)
            for monomial, coefficient in value.items():
                whole, left = divmod(monomial[slot], order)
                parts[whole][(*monomial[:slot], left, *monomial[slot + 1 :])] = coefficient
            common[base] = min(parts)
            value = parts[max(parts)]
            for whole in reversed(range(min(parts), max(parts))):
                value = value * self._polynomial(base) + parts[whole]
        return value, common

    def equal(self, lhs: sp.Expr, rhs: sp.Expr = sp.S.Zero) -> bool:
        """Whether the residual lhs - rhs reduces to exactly zero."""
        return lhs == rhs or not self._clear(self._polynomial(lhs) - self._polynomial(rhs))[0]

    def factors(self, expr: sp.Expr) -> dict[sp.Expr, int]:
        """The irreducible factors of `expr` and their powers, negative in the denominator."""
        value, common = self._clear(self._polynomial(expr))
        if not value or not self._orders:
            return {value.as_expr(): 1}
        meanings = [base if t is None else base ** (t / order) for (base, t), order in self._orders.items()]
        lowest = list(map(min, zip(*value, strict=True)))
        scale, irreducibles = value.mul_monom(tuple(-power for power in lowest)).factor_list()
        found = [(sp.QQ.to_sympy(scale), 1), *zip(meanings, lowest, strict=True)]
        found += [(factor.as_expr(*meanings), power) for factor, power in irreducibles]
        found += [(f, k * power) for base, power in common.items() if power for f, k in self.factors(base).items()]
        powers: dict[sp.Expr, int] = defaultdict(int)
        for factor, power in found:
            powers[factor] += power
        return {factor: power for factor, power in powers.items() if power and factor != 1}
