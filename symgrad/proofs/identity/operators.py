"""Carries out derivatives, sums and integrals, but only where the result is defined exactly where they are."""

from __future__ import annotations

import sympy as sp

from . import domains


class _WholePower(sp.Function):
    """A power whose slope is n x**(n - 1). SymPy's is n x**n / x, which has a pole."""

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        base, n = self.args
        return n * _WholePower(base, n - 1) if argindex == 1 else self * sp.log(base)


def carried_out(expr: sp.Basic) -> sp.Basic:
    """`expr` without the operator at its top, or as it is."""
    has_an_order = isinstance(expr, sp.Derivative) and expr.derivative_count.is_Integer
    if has_an_order and domains.is_smooth(expr.expr, expr.variables):
        # A function that is analytic but for poles has a derivative wherever it has a value.
        result, parts = _derivative(expr), sp.Tuple(expr.expr)
    elif isinstance(expr, sp.Sum | sp.Integral) and _has_a_closed_form(expr):
        result, parts = expr.doit(deep=False), sp.Tuple(*expr.args)
    else:
        return expr
    return result if domains.are_defined_alike(parts, result) else expr


def _derivative(expr: sp.Derivative) -> sp.Expr:
    def is_whole_power(part: sp.Basic) -> bool:
        return bool(part.is_Pow and part.exp.is_integer and not part.exp.is_number)

    function = expr.expr.replace(is_whole_power, lambda power: _WholePower(*power.args))
    return function.diff(*expr.variable_count).replace(_WholePower, sp.Pow)


def _has_a_closed_form(expr: sp.Sum | sp.Integral) -> bool:
    """SymPy's closed forms hold only for most values of a parameter. Those of polynomials hold for all."""
    if any(len(limit) != 3 for limit in expr.limits):
        return False
    if isinstance(expr, sp.Sum) and not all(
        first.is_integer and last.is_integer and (last - first + 1).is_nonnegative for _, first, last in expr.limits
    ):
        return False
    is_polynomial = expr.function.is_polynomial(*expr.free_symbols, *expr.variables)
    return bool(is_polynomial) and all(map(domains.is_total, expr.args))
