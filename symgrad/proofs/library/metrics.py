"""A Riemannian metric in index notation, in any dimension and written out at a fixed one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import sympy as sp

from ...language.manifolds import geometry
from ..algebra import generic
from ..algebra.indices import Axis, tensor
from .densities import matrix_changes


class Geometry:
    """`g(i, j)` is the metric, `inverse(i, j)` its inverse, `G` its determinant and `f` a generic function."""

    axis: Axis
    g: Callable
    inverse: Callable
    G: sp.Expr
    f: sp.Expr

    def partial(self, expr: sp.Expr, k: Any) -> sp.Expr:
        """The derivative in coordinate k."""
        raise NotImplementedError

    def christoffel(self, i: Any, j: Any, k: Any) -> sp.Expr:
        """Γⁱⱼₖ of the Levi-Civita connection."""
        return geometry.christoffel(self, i, j, k)

    def divergence(self, field: Callable) -> sp.Expr:
        return self.axis.sum(lambda j: self.partial(sp.sqrt(self.G) * field(j), j)) / sp.sqrt(self.G)

    def laplacian(self, f: sp.Expr) -> sp.Expr:
        return self.divergence(lambda j: self.axis.sum(lambda i: self.inverse(i, j) * self.partial(f, i)))


class Chart(Geometry):
    """A metric given as a matrix, with the determinant and the inverse spelled out in its entries."""

    def __init__(self, coordinates: list[sp.Symbol], matrix: sp.Matrix) -> None:
        self.coordinates, self.matrix = coordinates, matrix
        self.axis = Axis("n", len(coordinates))
        self.G, self.f = generic.determinant(matrix), generic.function("f")(*coordinates)
        inverse = generic.inverse(matrix)
        self.g = lambda i, j: matrix[i, j]
        self.inverse = lambda i, j: inverse[i, j]

    def partial(self, expr: sp.Expr, k: int) -> sp.Expr:
        return generic.partial(expr, self.coordinates[k])


class AnyMetric(Geometry):
    """Every metric of every dimension at once."""

    axis = Axis("n")
    g: Any = tensor("g", symmetric=True)
    inverse = tensor("ginv", symmetric=True, inverse_of=g)
    G, f = sp.Symbol("G", positive=True), sp.Symbol("f", real=True)

    def partial(self, expr: sp.Expr, k: Any) -> sp.Expr:
        def dg(i: Any, j: Any) -> sp.Expr:
            return tensor("dg", symmetric=True)(i, j, k)

        df, ddf = tensor("df"), tensor("ddf", symmetric=True)
        changes = {self.g: dg, self.f: df(k), df: functools.partial(ddf, k)}
        return generic.differential(expr, changes | matrix_changes(self.axis, self.G, self.inverse, dg))


def metrics(largest: int = 4) -> Iterator[Geometry]:
    """The metric of any dimension, then the generic ones of dimension 1 to `largest`."""
    yield AnyMetric()
    for n in range(1, largest + 1):
        x = list(generic.matrix("x", n))
        yield Chart(x, generic.matrix("g", n, n, of=x, symmetric=True))
