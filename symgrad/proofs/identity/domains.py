"""Where an expression is defined.

The normal form cancels freely, so it shows only that two sides agree where both are defined. This module compares
where that is. Roots and logarithms take their principal values, as in SymPy, so only poles matter.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import sympy as sp
from sympy.core.function import AppliedUndef

from ..algebra.normal import NOT_NUMBERS, RationalFunctions
from ..algebra.rewriting import binds, elementary

ENTIRE = (sp.Add, sp.Mul, AppliedUndef, sp.exp, sp.sin, sp.cos, sp.sinh, sp.cosh, sp.erf, sp.erfc)
MEROMORPHIC = (*ENTIRE, sp.tan, sp.sec, sp.cot, sp.csc, sp.tanh, sp.sech, sp.coth, sp.csch)
ORDERINGS = (sp.Max, sp.Min, sp.Heaviside, sp.Lt, sp.Le, sp.Gt, sp.Ge)
EVERYWHERE = (
    *ENTIRE,
    *(sp.Abs, sp.sign, sp.Max, sp.Min, sp.Heaviside, sp.floor, sp.ceiling),
    *(sp.asin, sp.acos, sp.asinh, sp.acosh, sp.re, sp.im, sp.conjugate),
)
# Each function is defined except where this is zero.
POLES = {
    sp.log: lambda x: x,
    sp.arg: lambda x: x,
    sp.DiracDelta: lambda x, *order: x,
    sp.tan: sp.cos,
    sp.sec: sp.cos,
    sp.cot: sp.sin,
    sp.csc: sp.sin,
    sp.tanh: sp.cosh,
    sp.sech: sp.cosh,
    sp.coth: sp.sinh,
    sp.csch: sp.sinh,
    sp.atan: lambda x: 1 + x**2,
    sp.atanh: lambda x: 1 - x**2,
    sp.atan2: lambda y, x: x**2 + y**2,
}


class defined(sp.Function):
    """1 where its argument is defined and 0 elsewhere, for a function whose poles are not known here."""

    @classmethod
    def eval(cls, value: sp.Expr) -> sp.Expr | None:
        # A limit of an integral, or the base in zoo**y, may be infinite while the value is not.
        if value.is_number and value.has(*NOT_NUMBERS) and not binds(value):
            return sp.S.Zero
        return sp.S.One if value.is_Rational or (value.is_Function and value.is_finite) else None


def conditions(expr: sp.Basic) -> Iterator[sp.Expr]:
    """Quantities that are all nonzero exactly where `expr` is defined, innermost first."""
    if isinstance(expr, sp.Piecewise):
        earlier: list[tuple] = []
        for value, guard in expr.args:
            yield from (sp.Piecewise(*earlier, (c, True)) for c in conditions(guard))
            yield from (sp.Piecewise(*earlier, (c, guard), (1, True)) for c in conditions(value))
            earlier.append((1, guard))
        yield sp.Piecewise(*earlier, (0, True))
        return
    if expr in NOT_NUMBERS:
        yield sp.S.Zero
    if _is_a_slope_of_an_unknown(expr):
        yield from conditions(expr.point if isinstance(expr, sp.Subs) else expr.expr)
        return
    if not _has_a_variable_of_its_own(expr):
        for argument in expr.args:
            # An infinite bound may be compared with.
            if not (expr.is_Relational and argument in (sp.oo, -sp.oo)):
                yield from conditions(argument)
    if expr.func in POLES:
        yield POLES[expr.func](*expr.args)
    elif expr.is_Pow and not expr.exp.is_nonnegative:
        if expr.exp.is_negative:
            yield expr.base
        elif expr.base.is_zero is not False:
            yield defined(expr)
    elif isinstance(expr, sp.Expr) and expr.args and not expr.is_Pow and not isinstance(expr, EVERYWHERE):
        yield defined(expr)


def _is_a_slope_of_an_unknown(expr: sp.Basic) -> bool:
    """An undefined function is taken to be smooth."""
    slope = expr.expr if isinstance(expr, sp.Subs) else expr
    if not (isinstance(slope, sp.Derivative) and isinstance(slope.expr, AppliedUndef)):
        return False
    variables = [variable for variable, _ in slope.variable_count]
    return all(argument in variables or not argument.has(*variables) for argument in slope.expr.args)


def _has_a_variable_of_its_own(expr: sp.Basic) -> bool:
    """The poles of what a limit, an integral or a transform runs over are not its own."""
    if expr.is_Add or expr.is_Mul or expr.is_Pow or expr.is_Atom:
        return False
    return bool(getattr(expr, "bound_symbols", ()) or sp.Tuple(*expr.args).free_symbols - expr.free_symbols)


def are_defined_alike(a: sp.Basic, b: sp.Basic) -> bool:
    """Whether the two are known to be defined at the same points."""
    try:
        first, second = zeros(conditions(a), conditions(b))
    except (ArithmeticError, TypeError, ValueError, sp.PolynomialError):
        return False
    return first == second


def is_total(expr: sp.Basic) -> bool:
    """Whether `expr` is known to be defined for every value of its symbols."""
    return all(condition.is_zero is False for condition in conditions(expr))


def is_smooth(expr: sp.Basic, variables: Sequence[sp.Expr]) -> bool:
    """Whether, as `variables` move, `expr` is known to meet no kink, no jump and no branch cut."""

    def is_smooth_at_the_top(part: sp.Basic) -> bool:
        if part.is_Pow:
            return bool(part.exp.is_integer or part.base.is_positive)
        if isinstance(part, sp.log | sp.gamma | sp.loggamma):
            return bool(part.args[0].is_positive)
        if isinstance(part, sp.atan | sp.asinh):
            return bool(part.args[0].is_real)
        return isinstance(part, (*MEROMORPHIC, sp.Tuple)) or _is_a_slope_of_an_unknown(part)

    parts = (part for part in sp.preorder_traversal(expr) if part.args and part.has(*variables))
    return all(map(is_smooth_at_the_top, parts))


def is_numerical(expr: sp.Basic) -> bool:
    """Whether the laws of arithmetic apply: nothing stands for an infinity or a set, and only reals are ordered."""
    for part in sp.preorder_traversal(expr):
        if isinstance(part, sp.AccumBounds | sp.Order):
            return False
        if part.is_Symbol and not part.is_finite and (part.is_extended_real or part.is_infinite):
            return False
        if isinstance(part, ORDERINGS) and any(sp.im(argument) != 0 for argument in part.args):
            return False
    return True


def _never_zero(expr: sp.Expr) -> bool:
    return isinstance(expr, sp.exp) or expr.is_zero is False


def zeros(*groups: Iterable[sp.Expr]) -> list[set[sp.Expr]]:
    """For each group of conditions, the irreducible factors that might vanish, written alike in all groups."""
    # Written as x gamma(x), gamma(x + 1) would seem to vanish at 0.
    masked = ((c.replace(sp.gamma, lambda x: sp.exp(sp.loggamma(x))) for c in group) for group in groups)
    rewritten = [[elementary(c) for c in group if not _never_zero(c)] for group in masked]
    field = RationalFunctions(c for group in rewritten for c in group)
    return [
        {f for c in group for f, power in field.factors(c).items() if power > 0 and not _never_zero(f)}
        for group in rewritten
    ]
