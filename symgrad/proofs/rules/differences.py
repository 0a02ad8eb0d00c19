"""The claim that a module's differences have the bias that it counts. A test puts the module's code through it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import sympy as sp

from ...calculus.draws.differences import DIFFERENCES
from ..checker import Claim, Step


def _difference(mean_at: Callable[[sp.Expr], sp.Expr], h: sp.Expr, is_central: bool) -> sp.Expr:
    places = [-h, h] if is_central else [sp.S.Zero, h, 2 * h]
    return sp.apply_finite_diff(1, places, list(map(mean_at, places)))


def _bias(slope: sp.Expr, doubled: sp.Expr) -> sp.Expr:
    return (doubled - slope) / (2**2 - 1)


def _steps(formulas: tuple[Callable[..., Any], Callable[..., Any]]) -> Iterator[Step]:
    (difference, bias), h, terms = formulas, sp.Symbol("h", real=True), sp.symbols("a0:4", real=True)

    def mean_at(shift: sp.Expr) -> sp.Expr:
        return sp.Add(*(term * shift**power for power, term in enumerate(terms)))

    for is_central, side in (True, "central"), (False, "one-sided"):
        slope, doubled = (difference(mean_at, step, is_central) for step in (h, 2 * h))
        want = terms[1] + (1 if is_central else -2) * terms[3] * h**2
        yield Step("A difference is the slope, and a multiple of the step's square.", slope, want, side)
        yield Step("The estimate of its bias is that multiple.", bias(slope, doubled), slope - terms[1], side)


def differences_claim() -> Claim:
    return Claim(
        name=DIFFERENCES,
        title="Differences of the mean loss, and their bias",
        statement=[
            r"D_h = \frac{m(\theta + h) - m(\theta - h)}{2h} = m'(\theta) + \frac{D_{2h} - D_h}{3} + O(h^3)",
            r"\text{and the same for } D_h = \frac{4 m(\theta + h) - 3 m(\theta) - m(\theta + 2h)}{2h}",
        ],
        hypotheses=["The mean loss $m$ has four derivatives, and $h$ does not depend on the samples that estimate it."],
        scope="the terms of Taylor's series to the third order, with generic coefficients; the choice of h is tested",
        formula=(_difference, _bias),
        proof=_steps,
        mutants={
            "a forward difference": (lambda mean_at, h, _: (mean_at(h) - mean_at(0 * h)) / h, _bias),
            "a bias of the first order": (_difference, lambda slope, doubled: doubled - slope),
        },
    )


CLAIMS = {DIFFERENCES: differences_claim}
