"""Claims that the facts from which continuity is proved are true of each function's definition."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import sympy as sp
from sympy.calculus.util import function_range

from ...ir.facts import Facts, Smoothness
from ...ir.operations.elementwise import ELEMENTWISE, Elementwise, x
from ..checker import Claim, Step


def _finite(end: sp.Expr) -> sp.Expr:
    """The extended line drawn in to an interval, so that infinite ends can be compared too."""
    return sp.atan(end)


def _truth(holds: object) -> sp.Expr:
    return sp.Integer(bool(holds))


def _steps(op: Elementwise, facts: Facts) -> Iterator[Step]:
    f, domain = op.definition, facts.domain
    slope, ends = f.diff(x), [_finite(facts.values.start), _finite(facts.values.end)]
    place = facts.pole if facts.pole is not None else facts.root if facts.root is not None else sp.S.One
    limits = [sp.limit(f, x, domain.start, "+"), sp.limit(f, x, domain.end, "-")]
    if facts.trend:
        inside = sp.Symbol("inside", positive=True)
        rate = slope.subs(x, domain.start + inside) if len(facts.ends) == 1 else slope.subs(place, inside)
        rate = rate if facts.ends else sp.factor(slope.rewrite(sp.exp))
        yield Step("Its slope has one sign.", sp.Abs(rate), facts.trend * rate)
        yield Step("Its values run between its limits.", list(map(_finite, limits[:: facts.trend])), ends)
    elif facts.values != sp.S.Reals:
        values = function_range(f, x, domain)
        yield Step("These are its least and greatest values.", [_finite(values.inf), _finite(values.sup)], ends)
    if facts.zero is not None:
        h = sp.Symbol("h", positive=True)
        near = facts.zero + (-h if facts.zero == domain.end else h)
        leading = sp.limit(f.subs(x, near) / h**facts.order, h, 0)
        yield Step("It vanishes at its zero, to this order.", _truth(leading.is_finite and leading != 0), 1)
    if facts.is_even:
        yield Step("It is even, and grows with its operand.", [f.subs(x, -x), _finite(limits[1])], [f, ends[1]])
    period = sp.periodicity(f, x) if f.has(sp.tan) else None
    window = sp.Interval(0, period) if period else domain.closure
    singular, listed = sp.singularities(slope, x, window), sp.solveset(place, x, window)
    yield Step("Its slope is finite but at the places listed.", _truth(singular == listed), 1)


def facts_claim(op: Elementwise) -> Claim:
    facts = op.facts
    assert facts is not None
    mutants = {"a pole where there is none": facts._replace(pole=x - 3)}
    if facts.trend:
        mutants["a trend the other way"] = facts._replace(trend=-facts.trend)
    if facts.values != sp.S.Reals:
        mutants["a range that is too short"] = facts._replace(values=sp.Interval(facts.values.start + sp.S.Half, 3))
    if facts.zero is not None:
        mutants["a zero of twice the order"] = facts._replace(order=2 * facts.order)
    return Claim(
        name=f"facts-{op.name}",
        title=f"The range, zero and singular places of {op.name}",
        statement=[rf"{sp.latex(op.definition)} \in {sp.latex(facts.values)}"],
        scope="every operand in its domain",
        formula=facts,
        proof=functools.partial(_steps, op),
        mutants=mutants,
    )


def _is_provable(op: Elementwise) -> bool:
    """SymPy finds no singular places for the gamma family, erfinv or a function in pieces. These are tested."""
    return op.smoothness is Smoothness.SMOOTH and not op.definition.has(sp.loggamma, sp.polygamma, sp.erfinv)


CLAIMS: dict[str, Callable[[], Claim]] = {
    f"facts-{op.name}": functools.partial(facts_claim, op)
    for op in ELEMENTWISE.values()
    if op.facts and _is_provable(op)
}
