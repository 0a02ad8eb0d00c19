"""The Gaussian density, in any dimension and written out at a fixed one."""

from __future__ import annotations

import functools
from typing import Any

import sympy as sp

from ..algebra.generic import along, constant, determinant, differential, inner, inverse, matrix, partial
from ..algebra.indices import Axis, delta, tensor

MATRIX_CALCULUS = (
    r"In any dimension, $d \det A = \det A \, \mathrm{tr}(A^{-1} dA)$ and $d(A^{-1}) = -A^{-1} dA \, A^{-1}$. "
    "The checks at fixed sizes assume neither."
)


def matrix_changes(axis: Axis, det: sp.Symbol, inv: Any, change: Any) -> dict:
    """Jacobi's formula and the differential of the inverse, for a symmetric matrix that changes by `change(i, j)`."""
    return {
        det: det * axis.sum(lambda i, j: inv(i, j) * change(i, j)),
        inv: lambda i, j: -axis.sum(lambda k, l: inv(i, k) * change(k, l) * inv(l, j)),
    }


def log_density(xi: sp.Matrix, mean: sp.Matrix, covariance: sp.Matrix) -> sp.Expr:
    """log N(ξ | μ, C)."""
    square = inner(xi - mean, inverse(covariance) * (xi - mean))
    return -(square + sp.log(determinant(covariance)) + len(xi) * sp.log(2 * sp.pi)) / 2


class Gaussian:
    """N(ξ | μ, C) in dimension d, with the determinant and the inverse spelled out in the entries of C."""

    def __init__(self, d: int) -> None:
        self.axis = Axis("d", d)
        self.xi, self.mean, self.mean_change = matrix("xi", d), matrix("mu", d), matrix("dmu", d)
        self.covariance, self.covariance_change = (matrix(name, d, d, symmetric=True) for name in ("C", "dC"))
        self.density = sp.exp(log_density(self.xi, self.mean, self.covariance), evaluate=False)

    def by_point(self, expr: sp.Expr, i: int) -> sp.Expr:
        return partial(expr, self.xi[i])

    def by_mean(self, expr: sp.Expr, i: int) -> sp.Expr:
        return partial(expr, self.mean[i])

    def by_covariance(self, expr: sp.Expr) -> sp.Expr:
        return differential(expr, along(self.covariance, self.covariance_change))

    def dC(self, i: int, j: int) -> sp.Expr:
        return self.covariance_change[i, j]


class AnyGaussian:
    """N(ξ | μ, C) in every dimension at once."""

    axis = Axis("d")
    xi, mean, dC = tensor("xi"), tensor("mu"), tensor("dC", symmetric=True)
    precision, det = tensor("P", symmetric=True), sp.Symbol("detC", positive=True)

    def __init__(self) -> None:
        xi, mean = self.xi, self.mean
        square = self.axis.sum(lambda i, j: (xi(i) - mean(i)) * self.precision(i, j) * (xi(j) - mean(j)))
        self.density = sp.exp(-square / 2) / sp.sqrt((2 * sp.pi) ** sp.Symbol("d", positive=True) * self.det)

    def _differential(self, expr: sp.Expr, changes: dict) -> sp.Expr:
        return differential(expr, dict.fromkeys([delta, self.xi, self.mean, self.precision], constant) | changes)

    def by_point(self, expr: sp.Expr, i: Any) -> sp.Expr:
        return self._differential(expr, {self.xi: functools.partial(delta, i)})

    def by_mean(self, expr: sp.Expr, i: Any) -> sp.Expr:
        return self._differential(expr, {self.mean: functools.partial(delta, i)})

    def by_covariance(self, expr: sp.Expr) -> sp.Expr:
        return self._differential(expr, matrix_changes(self.axis, self.det, self.precision, self.dC))


def gaussians(largest: int = 4) -> Any:
    """The generic Gaussians of dimension 1 to `largest`, made as they are needed."""
    return map(Gaussian, range(1, largest + 1))
