"""Exact means of polynomials in standard normals over a half-space, and their derivatives."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import sympy as sp

Powers = tuple[int, ...]


def _changed(powers: Powers, k: int, by: int) -> Powers:
    return (*powers[:k], powers[k] + by, *powers[k + 1 :])


class HalfSpace:
    """Where a `gap` that is affine in the `noise` is positive.

    Its `chance`, and the `density` of the gap at 0, are symbols whose derivatives `changes` gives.
    """

    def __init__(self, gap: sp.Expr, noise: Sequence[sp.Symbol], chance: sp.Symbol, density: sp.Symbol) -> None:
        self.noise, self.chance, self.density = list(noise), chance, density
        self.centre, self.slopes = (
            gap.xreplace(dict.fromkeys(noise, sp.S.Zero)),
            [sp.expand(gap.diff(x)) for x in noise],
        )
        self.variance = sp.expand(sp.Add(*(slope**2 for slope in self.slopes)))
        self._on_the_edge, self._above = functools.cache(self._edge_moment), functools.cache(self._moment)

    def changes(self, x: sp.Symbol) -> dict[sp.Symbol, sp.Expr]:
        """The derivatives in x of Φ(m / √v) and of N(0; m, v)."""
        m, v = self.centre, self.variance
        shift = m.diff(x) - m * v.diff(x) / (2 * v)
        return {self.chance: self.density * shift, self.density: -self.density * (m * shift + v.diff(x) / 2) / v}

    def _edge_moment(self, powers: Powers) -> sp.Expr:
        """Given that the gap is 0, the noise is Gaussian again, and Stein's lemma gives its moments."""
        if (k := next((k for k, power in enumerate(powers) if power), None)) is None:
            return sp.S.One
        rest, pull = _changed(powers, k, -1), self.slopes[k] / self.variance
        pairs = ((j, n * (int(j == k) - pull * self.slopes[j])) for j, n in enumerate(rest) if n)
        further = (weight * self._on_the_edge(_changed(rest, j, -1)) for j, weight in pairs)
        return sp.Add(-self.centre * pull * self._on_the_edge(rest), *further)

    def _moment(self, powers: Powers) -> sp.Expr:
        """By parts, with a term from the edge."""
        if (k := next((k for k, power in enumerate(powers) if power), None)) is None:
            return self.chance
        rest = _changed(powers, k, -1)
        inside = rest[k] * self._above(_changed(rest, k, -1)) if rest[k] else 0
        return inside + self.slopes[k] * self.density * self._on_the_edge(rest)

    def mean(self, above: sp.Expr, below: sp.Expr) -> sp.Expr:
        """Of what is one polynomial in the half-space and another outside it."""
        terms = sp.Poly(above - below, *self.noise).terms()
        everywhere = sp.Add(*(c * _normal_moment(powers) for powers, c in sp.Poly(below, *self.noise).terms()))
        return everywhere + sp.Add(*(c * self._above(powers) for powers, c in terms))


def _normal_moment(powers: Powers) -> sp.Expr:
    return sp.Mul(*(0 if n % 2 else sp.factorial2(n - 1) for n in powers))
