"""An explicit scheme of order 8 in twelve stages. A thirteenth gives one of order 7, which estimates the error.

It has the structure of Verner's pairs: once the nodes are chosen, the order conditions are linear in the tableau. The
nodes were chosen for a small error of order 9, for weights that are not negative, and for an estimate that sees a jump
of the rate, such as a kink makes in the slopes, wherever in the substep it lies.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sympy
from sympy.polys.matrices import DomainMatrix

from .flow import Flow, Step
from .runge_kutta import Tableau, fractions

ORDER, LONGEST_ACCURATE = 8, 3
#: The third and the fourth follow from the next two, and the ninth is the one with which the conditions can be met.
_NODES = fractions("0 1/20 161/1650 161/1100 19/50 23/50 7/50 7/25 58143565/97211563 3/4 87/100 1 1")
#: The one entry that the conditions leave free.
_FREE = {(7, 6): sympy.Rational(-3, 10)}
#: The stages that both schemes weigh, and those that later stages read although they have no weight.
_WEIGHED, _UNWEIGHED = (0, 5, 6, 7, 8, 9), (3, 4)
#: The stages that each one reads.
_READS = [(), (0,), (0, 1), (0, 2), (0, 2, 3), *((0, *range(3, end)) for end in (*range(5, 12), 10))]

#: The factor of each unknown, and what their sum must be.
_Condition = tuple[Mapping[Any, sympy.Expr], Any]


def step(flow: Flow) -> Step:
    return tableau().step(flow)


@functools.cache
def tableau() -> Tableau:
    weights, embedded = _quadrature((*_WEIGHED, 10, 11)), _quadrature((*_WEIGHED, 12))
    entries = _solved(list(_conditions(weights, embedded)))
    stages = tuple(tuple(entries.get((i, j), sympy.S.Zero) for j in range(i)) for i in range(1, len(_NODES)))
    return Tableau(
        stages, *(tuple(own.get(i, sympy.S.Zero) for i in range(len(_NODES))) for own in (weights, embedded))
    )


def _quadrature(stages: Sequence[int]) -> dict[int, sympy.Rational]:
    return _solved([({i: _NODES[i] ** q for i in stages}, sympy.Rational(1, q + 1)) for q in range(len(stages))])


def _conditions(b: Mapping[int, sympy.Rational], embedded: Mapping[int, sympy.Rational]) -> Iterator[_Condition]:
    c = _NODES

    def column(weights: Mapping[int, sympy.Rational], j: int, power: int = 0) -> dict[Any, sympy.Expr]:
        return {(i, j): weight * c[i] ** power for i, weight in weights.items() if j in _READS[i]}

    # Each stage integrates the first few powers of the time exactly.
    for i, reads in enumerate(_READS):
        for q in range(1, min(len(reads), 4) + 1):
            yield {(i, j): c[j] ** (q - 1) for j in reads}, c[i] ** q / q
    # What Σᵢ bᵢ cᵢ aᵢⱼ has beyond bⱼ (1 - cⱼ²) / 2 must be orthogonal to six powers of the nodes.
    moments: list[_Condition] = [({j: c[j] ** q for j in (*_WEIGHED, 10)}, 0) for q in range(6)]
    excess = _solved([*moments, ({10: 1}, b[10] * (1 - c[10]) ** 2 / 2)])
    for j in range(3, 11):
        yield from ((column(own, j), own.get(j, 0) * (1 - c[j])) for own in (b, embedded))
        yield column(b, j, 1), excess.get(j, 0) + b.get(j, 0) * (1 - c[j] ** 2) / 2
    for j in _UNWEIGHED:
        yield from ((own, 0) for own in (column(b, j, 2), column(excess, j), column(embedded, j, 1)))
    for own, power in ((b, 2), (embedded, 1)):
        terms = {key: x * c[j] ** 4 for j in range(11) for key, x in column(own, j, power).items()}
        yield terms, sympy.Rational(1, 5 * (6 + power))
    yield from (({key: 1}, value) for key, value in _FREE.items())


def _solved(conditions: Sequence[_Condition]) -> dict[Any, sympy.Rational]:
    unknowns = sorted({key for factors, _ in conditions for key in factors})
    rows = [[*(factors.get(key, 0) for key in unknowns), total] for factors, total in conditions]
    reduced, pivots = DomainMatrix.from_Matrix(sympy.Matrix(rows)).to_field().rref(method="GJ")
    assert list(pivots) == list(range(len(unknowns)))
    return dict(zip(unknowns, reduced[:, -1].to_Matrix(), strict=False))
