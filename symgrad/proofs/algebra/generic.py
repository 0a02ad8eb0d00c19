"""Generic functions and matrices, and the calculus that the proofs apply to them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sympy as sp

from .indices import Entry, Total


@functools.cache
def function(name: str, *slots: int) -> type[sp.Function]:
    """A smooth function of which nothing else is known, or its derivative in the arguments numbered `slots`."""

    def fdiff(self: sp.Function, argindex: int = 1) -> sp.Expr:
        return function(name, *sorted((*slots, argindex)))(*self.args)

    label = "_".join(map(str, (name, *slots)))
    return type(label, (sp.Function,), {"fdiff": fdiff, "is_number": False, "_eval_evalf": lambda *_: None})


def matrix(name: str, rows: int, columns: int = 1, of: Sequence[sp.Expr] = (), symmetric: bool = False) -> sp.Matrix:
    """A matrix of independent real symbols, or of generic functions `of` some arguments."""

    def entry(*place: int) -> sp.Expr:
        label = name + "".join(map(str, sorted(place) if symmetric else place))
        return function(label)(*of) if of else sp.Symbol(label, real=True)

    return sp.Matrix(rows, columns, entry)


def constant(*_: Any) -> sp.Expr:
    """The rule for a tensor that does not vary."""
    return sp.S.Zero


def differential(expr: sp.Expr, changes: Mapping[Any, Any]) -> sp.Expr:
    """The first-order change of `expr`, by the sum, product and chain rules.

    `changes` maps a symbol to its change, and a tensor to a function of its indices. Other symbols are constant.
    Every tensor must be listed, so that none is taken for a constant by oversight. Unlike `sympy.diff`, this visits a
    shared subexpression once and never captures a summed index.
    """

    @functools.cache
    def d(e: sp.Expr) -> sp.Expr:
        if not e.args:
            return sp.S(changes.get(e, 0))
        if isinstance(e, Entry):
            return changes[e.func](*e.args)
        if isinstance(e, Total):
            body = d(e.args[0])
            return body if body == 0 else Total(body, e.args[1])
        return sp.Add(*(_slope(e, place) * d(argument) for place, argument in enumerate(e.args) if d(argument) != 0))

    return d(sp.S(expr))


def _slope(expr: sp.Expr, place: int) -> sp.Expr:
    if expr.is_Add:
        return sp.S.One
    if expr.is_Mul:
        return sp.Mul(*expr.args[:place], *expr.args[place + 1 :])
    if expr.is_Pow:
        return expr * sp.log(expr.base) if place else expr.exp * expr.base ** (expr.exp - 1)
    return expr.fdiff(place + 1)


def along(point: Iterable[sp.Expr], direction: Iterable[sp.Expr]) -> dict[sp.Expr, sp.Expr]:
    """The changes that move each symbol of `point` by the matching entry of `direction`."""
    return dict(zip(point, direction, strict=True))


@functools.lru_cache(maxsize=4096)
def partial(expr: sp.Expr, *variables: sp.Symbol) -> sp.Expr:
    """The partial derivative in each of `variables`."""
    return differential(partial(expr, *variables[:-1]), {variables[-1]: 1}) if variables else expr


def gradient(expr: sp.Expr, variables: sp.Matrix) -> sp.Matrix:
    """The partial derivatives, shaped like `variables`."""
    return variables.applyfunc(lambda x: partial(expr, x))


def hessian(expr: sp.Expr, variables: sp.Matrix) -> sp.Matrix:
    return sp.Matrix([[partial(expr, x, y) for y in variables] for x in variables])


def divergence(flux: Iterable[sp.Expr], variables: sp.Matrix) -> sp.Expr:
    return sp.Add(*itertools.starmap(partial, zip(flux, variables, strict=True)))


def inner(a: Iterable[sp.Expr], b: Iterable[sp.Expr]) -> sp.Expr:
    """tr(aᵀ b)."""
    return sp.Add(*itertools.starmap(sp.Mul, zip(a, b, strict=True)))


def determinant(a: sp.Matrix) -> sp.Expr:
    """Laplace's expansion, left unsimplified."""
    return inner(a[0, :], (_cofactor(a, 0, j) for j in range(a.cols))) if a.rows else sp.S.One


def _cofactor(a: sp.Matrix, i: int, j: int) -> sp.Expr:
    return (-1) ** (i + j) * determinant(a.minor_submatrix(i, j))


def inverse(a: sp.Matrix) -> sp.Matrix:
    """Cramer's rule, left unsimplified."""
    scale = 1 / determinant(a)
    return sp.Matrix(*a.shape, lambda i, j: _cofactor(a, j, i) * scale)


def expectation(polynomial: Any, noise: sp.Matrix, covariance: sp.Matrix | None = None) -> Any:
    """The mean of a polynomial, or a matrix of them, in centred Gaussian `noise`, by Isserlis' theorem."""
    if isinstance(polynomial, sp.MatrixBase):
        return polynomial.applyfunc(lambda entry: expectation(entry, noise, covariance))
    if not polynomial.is_polynomial(*noise):
        raise ValueError(f"{polynomial} is not a polynomial in the noise")
    pairs = sp.eye(len(noise)) if covariance is None else covariance
    total, term, order = sp.S.Zero, polynomial, 0
    while term != 0:
        order += 1
        total, term = total + term, inner(hessian(term, noise), pairs) / (2 * order)
    return total.xreplace(dict.fromkeys(noise, sp.S.Zero))
