"""Rewrites that bring elementary functions within reach of the normal form, each valid on the whole domain."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator

import sympy as sp
from sympy.core.relational import Relational
from sympy.functions.elementary.hyperbolic import HyperbolicFunction
from sympy.functions.elementary.trigonometric import TrigonometricFunction

from ...ir.numbers import logarithm
from .normal import RationalFunctions

Region = dict[sp.Symbol, sp.Expr]

MOST_SPLITS = 6


@functools.lru_cache(maxsize=4096)
def _is_positive(factor: sp.Expr) -> bool:
    """SymPy does not know that the erf of a real number lies between -1 and 1."""
    term = factor.as_coeff_Add()[1]
    error_function = -term if term.could_extract_minus_sign() else term
    is_tail = isinstance(error_function, sp.erf) and error_function.args[0].is_real and factor - term == 1
    return bool(is_tail or factor.is_positive)


@functools.lru_cache(maxsize=4096)
def _split_positive(expr: sp.Expr) -> tuple[dict[sp.Expr, int], sp.Expr]:
    """The factors known to be positive, which may leave a logarithm or a root, and the product of the rest."""
    positive: dict[sp.Expr, int] = {}
    rest = sp.S.One
    for factor, power in RationalFunctions([expr]).factors(expr).items():
        if _is_positive(-factor):
            factor, rest = -factor, rest * sp.S.NegativeOne**power
        if _is_positive(factor):
            positive[factor] = positive.get(factor, 0) + power
        else:
            rest *= factor**power
    return positive, rest if rest.is_Pow or rest.is_Atom else sp.cancel(rest)


@functools.lru_cache(maxsize=4096)
def _logarithm(argument: sp.Expr) -> sp.Expr:
    positive, rest = _split_positive(argument)
    logarithms = (
        power * (logarithm(factor) if factor.is_Add else sp.expand_log(sp.log(factor), factor=True))
        for factor, power in positive.items()
    )
    return sp.Add(logarithm(rest), *logarithms)


def _power(base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
    if not exponent.is_Rational:
        if base.is_zero is False:
            return sp.exp(sp.expand(exponent * _logarithm(base)))
        return base ** sp.expand(exponent)
    positive, rest = _split_positive(base)
    return sp.Mul(rest**exponent, *(factor ** (power * exponent) for factor, power in positive.items()))


@functools.lru_cache(maxsize=4096)
def elementary(expr: sp.Basic) -> sp.Basic:
    """`expr` in terms of as few functions as may be, with their arguments in a standard form."""
    if not (expr.is_Add or expr.is_Mul or expr.is_Pow or expr.is_Function) or isinstance(expr, sp.Piecewise):
        return expr
    arguments = [elementary(argument) for argument in expr.args]
    if expr.is_Add or expr.is_Mul or (expr.is_Pow and expr.exp.is_Integer):
        return expr.func(*arguments)
    if expr.is_Pow:
        return _power(*arguments)
    if isinstance(expr, sp.log):
        return _logarithm(*arguments)
    if isinstance(expr, TrigonometricFunction | HyperbolicFunction):
        return elementary(expr.rewrite(sp.exp, deep=False))
    if isinstance(expr, sp.exp):
        # A root of unity is better known by its real and imaginary parts.
        terms = sp.Add.make_args(sp.expand(*arguments))
        turns, rest = sp.sift(terms, lambda term: (term / (sp.I * sp.pi)).is_Rational, binary=True)
        return sp.expand_complex(sp.exp(sp.Add(*turns))) * sp.exp(sp.Add(*rest))
    if isinstance(expr, sp.asinh | sp.atanh):
        return elementary(expr.rewrite(sp.log, deep=False))
    if isinstance(expr, sp.acos):
        return sp.pi / 2 - elementary(sp.asin(*arguments))
    if isinstance(expr, sp.erfc):
        return 1 - elementary(sp.erf(*arguments))
    standard = expr.func(*(sp.expand(sp.cancel(a)) if isinstance(a, sp.Expr) else a for a in arguments))
    return sp.expand_func(standard) if isinstance(standard, sp.gamma) else standard


def switches(expr: sp.Basic) -> Iterator[sp.Expr]:
    """The quantities on whose signs the pieces of `expr` depend, innermost first."""
    for part in sp.postorder_traversal(expr):
        if isinstance(part, sp.Abs | sp.sign | sp.Heaviside):
            yield part.args[0]
        elif isinstance(part, sp.Max | sp.Min | Relational):
            yield part.args[0] - part.args[1]
        elif part.is_Pow and not part.exp.is_Rational and part.base.is_zero is None:
            yield part.base


def _split(switch: sp.Expr) -> list[Region]:
    """Three substitutions that make `switch` positive, zero and negative, or none if it is not linear in a symbol."""
    if not switch.is_real:
        return []
    slopes = {x: switch.diff(x) for x in sp.ordered(switch.free_symbols) if x.is_Symbol and x.is_real}
    roots = {x: sp.expand(x - switch / slope) for x, slope in slopes.items() if slope.is_Rational and slope != 0}
    roots = {x: root for x, root in roots.items() if not root.has(x)}
    if not roots:
        return []
    gap = sp.Dummy("gap", positive=True)
    regions = []
    for value in (gap, sp.S.Zero, -gap):
        choices = [(x, root + value / slopes[x]) for x, root in roots.items()]
        if any(x.is_nonnegative and new.is_negative for x, new in choices):
            continue
        # Any choice covers the region. One that keeps a symbol's known sign lets more be decided.
        regions.append(dict([max(choices, key=lambda c: not c[0].is_positive or bool(c[1].is_positive))]))
    return regions


def binds(expr: sp.Basic) -> bool:
    """Whether `expr` holds a sum, an integral, a derivative or the like, whose variable cannot be given a value."""
    return expr.has(sp.Sum, sp.Product, sp.Integral, sp.Derivative, sp.Subs, sp.Limit)


def regions(expr: sp.Basic, splits: int = MOST_SPLITS) -> Iterator[tuple[Region, sp.Basic]]:
    """Substitutions that cover the symbols' domain, boundaries included, each with the piece of `expr` there."""
    parts = next(filter(None, map(_split, switches(expr))), []) if splits and not binds(expr) else []
    if not parts:
        yield {}, expr
    for outer in parts:
        for inner, piece in regions(expr.xreplace(outer), splits - 1):
            yield inner | {x: value.xreplace(inner) for x, value in outer.items()}, piece


def reduces(lhs: sp.Expr, rhs: sp.Expr = sp.S.Zero) -> bool:
    """Whether lhs - rhs reduces to zero, as it stands or once rewritten."""
    if RationalFunctions([lhs, rhs]).equal(lhs, rhs):
        return True
    # The entries of an array often differ only in the names of their symbols.
    if (pattern := _pattern(lhs, rhs)) not in _reduced:
        rewritten = elementary(lhs), elementary(rhs)
        if not RationalFunctions(rewritten).equal(*rewritten):
            return False
        _reduced.add(pattern)
    return True


_reduced: set[Hashable] = set()


def _pattern(*expressions: sp.Expr) -> Hashable:
    """Equal for expressions that a renaming of symbols, which keeps their assumptions, turns into one another."""
    parts: list[Hashable] = []

    @functools.cache
    def number(part: sp.Basic) -> int:
        if type(part) in (sp.Symbol, sp.Dummy):
            parts.append(frozenset(part.assumptions0.items()))
        else:
            parts.append((part.func, *map(number, part.args)) if part.args else part)
        return len(parts)

    return tuple(map(number, expressions)), tuple(parts)


def _may_be_on_a_cut(number: sp.Expr) -> bool:
    """Whether rounding could choose the branch: some argument lies on an axis without being known to."""
    parts = (part for part in number.atoms(sp.Pow, sp.Function) if not isinstance(part, sp.exp))
    for argument in (part.args[0] for part in parts if not (part.is_Pow and part.exp.is_Integer)):
        if not (argument.is_real or argument.is_imaginary):
            small, large = sorted(map(abs, argument.evalf(50).as_real_imag()))
            if small * 10**40 <= large:
                return True
    return False


def differ(lhs: sp.Expr, rhs: sp.Expr) -> bool:
    """Whether two exact numbers certainly differ: by a rational, or by 40 digits that a higher precision confirms."""
    gap = lhs - rhs
    if gap.is_Rational:
        return gap != 0
    try:
        coarse, fine = (gap.evalf(digits, strict=True, maxn=1000) for digits in (50, 150))
    except sp.PrecisionExhausted:
        return False
    if not all(part.is_Float or part.is_Rational for value in (coarse, fine) for part in value.as_real_imag()):
        return False
    return bool(abs(coarse - fine) * 10**40 < abs(fine)) and not _may_be_on_a_cut(gap)
