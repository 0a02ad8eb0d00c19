"""Prove or refute a user's identity, with no limit on time. `identity.prove` runs this as a process of its own."""

from __future__ import annotations

import contextlib
import faulthandler
import itertools
import pickle
import random
import sys
from collections.abc import Iterator

import sympy as sp
from sympy.core.function import AppliedUndef

from ..algebra.rewriting import binds, differ, reduces, regions, switches
from . import domains
from .operators import carried_out

Assignment = dict[sp.Symbol, sp.Expr]
Decision = tuple[str, str, Assignment | None]

_SIZES = [sp.S(1), sp.S(2), sp.S.Half, sp.S(3), sp.Rational(7, 5), sp.S(4), sp.S(10), sp.Rational(1, 100), sp.pi]
_REAL = [sp.S.Zero, *(sign * size for size in _SIZES for sign in (1, -1))]
VALUES = [*_REAL, sp.I, -sp.I, 1 + sp.I, -1 - 2 * sp.I, 4 * sp.I, sp.Rational(1, 3) - 7 * sp.I]
POINTS = 120


def _exact(number: sp.Float) -> sp.Rational:
    """A float means the decimal that it prints as."""
    return sp.Rational(repr(float(number)) if sp.Float(float(number)) == number else str(number))


def _prepared(expr: sp.Basic) -> sp.Basic:
    """`expr` with exact numbers, and with its derivatives, sums and integrals carried out where that is safe."""
    if expr.is_Float:
        return _exact(expr)
    if isinstance(expr, sp.UnevaluatedExpr):
        return _prepared(expr.args[0])
    arguments = tuple(map(_prepared, expr.args))
    if arguments != expr.args:
        # Evaluation would cancel (x - 1.0)/(x - 1), and its pole with it.
        with sp.evaluate(False):
            expr = expr.func(*arguments)
    return carried_out(expr)


def _proof(lhs: sp.Expr, rhs: sp.Expr) -> str | None:
    """How the sides are shown to be defined at the same points and equal there, if they are."""
    if not all(map(domains.is_numerical, (lhs, rhs))):
        return None
    # The conditions come first, because a substitution can cancel a pole.
    problem = sp.Tuple(lhs, rhs, *(sp.Tuple(*domains.conditions(side)) for side in (lhs, rhs)))
    partial = somewhere = False
    for _, (left, right, *needs) in regions(problem):
        if any(0 in group for group in needs):
            partial = True
            if not all(0 in group for group in needs):
                return None
            continue
        poles = domains.zeros(*needs)
        if poles[0] != poles[1] or not reduces(left, right):
            return None
        partial, somewhere = partial or bool(poles[0]), True
    if not somewhere:
        return None
    return "the difference reduces to zero" + (", and the two sides are defined at the same points" if partial else "")


def _admits(symbol: sp.Symbol, value: sp.Expr) -> bool:
    return value.is_number and all(getattr(value, f"is_{fact}") is truth for fact, truth in symbol.assumptions0.items())


def _special_values(symbol: sp.Symbol, quantities: list[sp.Expr], point: Assignment) -> Iterator[sp.Expr]:
    """Where one of `quantities` vanishes as `symbol` alone moves, and on either side."""
    for quantity in quantities:
        line = quantity.xreplace({x: value for x, value in point.items() if x != symbol})
        if line.has(symbol):
            with contextlib.suppress(NotImplementedError, ValueError, TypeError):
                for root in sp.solve(line, symbol, simplify=False):
                    yield from (root, root + 1, root - 1)


def _points(lhs: sp.Expr, rhs: sp.Expr) -> Iterator[Assignment]:
    """Plain values first, then the poles and the ties, which no fixed list would meet."""
    both = sp.Tuple(lhs, rhs)
    choices = {x: [value for value in VALUES if _admits(x, value)] for x in sp.ordered(both.free_symbols)}
    if not all(choices.values()):
        return
    rng = random.Random(0)
    plain = itertools.islice(itertools.product(*(values[:3] for values in choices.values())), POINTS // 4)
    mixed = (tuple(map(rng.choice, choices.values())) for _ in range(POINTS))
    alike = zip(*choices.values(), strict=False)
    points = [dict(zip(choices, values, strict=True)) for values in dict.fromkeys([*plain, *alike, *mixed])]
    yield from points
    quantities = [*domains.conditions(both), *switches(both)]
    for point, x in itertools.product(points[-2:], choices):
        yield from (point | {x: value} for value in _special_values(x, quantities, point) if _admits(x, value))


def _value(expr: sp.Expr, point: Assignment) -> sp.Expr | None:
    """The exact value at `point`, or None where it is undefined. SymPy alone would take 1/(1/0) for 0."""
    for condition in domains.conditions(expr):
        number = condition.subs(point, simultaneous=True)
        if number == 0 or (not number.has(domains.defined) and reduces(number)):
            return None
    return expr.subs(point, simultaneous=True)


def _refutation(lhs: sp.Expr, rhs: sp.Expr) -> Decision | None:
    if any(binds(side) or side.has(AppliedUndef, sp.Indexed, sp.MatrixSymbol) for side in (lhs, rhs)):
        return None
    for point in _points(lhs, rhs):
        # A point at which SymPy cannot evaluate a side is no evidence either way.
        with contextlib.suppress(ArithmeticError, TypeError, ValueError):
            left, right = _value(lhs, point), _value(rhs, point)
            if left is None or right is None:
                other = right if left is None else left
                if other is not None and other.is_finite:
                    return "refuted", f"only the {'right' if left is None else 'left'} side is defined", point
            elif differ(left, right):
                return "refuted", f"the left side is {left} and the right side is {right}", point
    return None


def decide(lhs: sp.Expr, rhs: sp.Expr) -> Decision:
    """The status, the reason for it and any counterexample."""
    lhs, rhs = _prepared(lhs), _prepared(rhs)
    with contextlib.suppress(ArithmeticError, TypeError, ValueError, sp.PolynomialError):
        if reason := _proof(lhs, rhs):
            return "proved", reason, None
    return _refutation(lhs, rhs) or ("undecided", "neither a proof nor a counterexample was found", None)


def _serve() -> None:
    """Answer the pickled problem on standard input."""
    # This ends the process even inside a long integer operation, should its parent die first.
    faulthandler.dump_traceback_later(float(sys.argv[1]) + 1, exit=True)
    with contextlib.redirect_stdout(sys.stderr):
        # Unpickling must not cancel what the user left unevaluated, such as x/x.
        with sp.evaluate(False):
            problem = pickle.load(sys.stdin.buffer)
        sp.core.cache.clear_cache()
        decision = decide(*problem)
    pickle.dump(decision, sys.stdout.buffer)


if __name__ == "__main__":
    _serve()
