"""Square matrices: solving, the log-determinant and the Cholesky factor."""

from __future__ import annotations

from typing import Any

import numpy as np
import sympy

from ...errors import ModelError
from ..graph import Node, Operation
from ..numbers import HIDDEN, Numbers, alike
from ..shapes import ONE, Shape, show
from .arrays import arange, reshape, sum_of, transpose
from .elementwise import add, equal, greater, greater_equal, log, multiply, negative, sqrt, where
from .products import matmul, outer

# mypy: disable-error-code="override"


def positions(shape: Shape) -> tuple[Node, Node]:
    """The row and the column of each entry of a matrix."""
    return reshape(arange(shape[0]), (shape[0], ONE)), arange(shape[1])


def eye(length: sympy.Expr) -> Node:
    return where(equal(*positions((length, length))), 1, 0)


def tril(x: Node, diagonal: int = 0) -> Node:
    row, column = positions(x.shape)
    return where(greater_equal(add(row, diagonal), column), x, 0)


def diag(x: Node) -> Node:
    """A vector as a diagonal matrix, or the diagonal of a square matrix."""
    on_diagonal = where(equal(*positions((x.shape[0], x.shape[0]))), x, 0)
    return on_diagonal if x.rank == 1 else sum_of(on_diagonal, [0])


def symmetric_part(x: Node) -> Node:
    return multiply(sympy.S.Half, add(x, transpose(x)))


def _lower_with_half_diagonal(x: Node) -> Node:
    row, column = positions(x.shape)
    return where(greater(row, column), x, where(equal(row, column), multiply(sympy.S.Half, x), 0))


def require_square(name: str, matrix: Node) -> None:
    if matrix.rank != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ModelError(
            f"`sg.{name}` needs a square matrix, and the shape is {show(matrix.shape)}",
            "declare both of its dimensions with the same size",
        )


def _eliminated(matrix: Any, right: Any) -> tuple[Any, Any]:
    """The determinant and the solution, by Gauss-Jordan elimination on objects."""
    rows, determinant = np.column_stack([matrix, right]).astype(object), 1
    for k in range(len(rows)):
        symbolic = any(getattr(number, "free_symbols", None) for number in rows[k:, k])
        pivot = k if symbolic else k + int(np.argmax(np.abs(rows[k:, k])))
        rows[[k, pivot]] = rows[[pivot, k]]
        determinant = determinant * rows[k, k] * (1 if pivot == k else -1)
        scaled = rows[k] / rows[k, k]
        rows = rows - np.multiply.outer(rows[:, k], scaled)
        rows[k] = scaled
    return determinant, rows[:, len(rows) :].reshape(np.shape(right))


_each_eliminated = np.vectorize(_eliminated, [object, object], signature="(n,n),(n,k)->(),(n,k)")


def as_stack(matrix: np.ndarray) -> np.ndarray:
    """With the hidden axes before those of the matrix, as NumPy has them, or back again."""
    return np.moveaxis(matrix, (-4, -3), HIDDEN)


class Factorisation(Operation):
    def __call__(self, *operands: Node) -> Node:
        require_square(self.name, operands[0])
        return self.build(operands)


class _Solve(Factorisation):
    """X with A X = B, for a vector or a matrix B."""

    def __call__(self, matrix: Node, right: Node) -> Node:
        node = super().__call__(matrix, right)
        # A matrix that many points share is inverted once, and not factorised for each.
        return matmul(self(matrix, eye(matrix.shape[0])), right) if matrix.level < right.level else node

    def shape(self, matrix: Node, right: Node) -> Shape:
        if right.shape[:1] != matrix.shape[:1]:
            raise ModelError(
                f"`sg.solve(A, b)` needs as many rows in b as in A, and the shapes are {show(matrix.shape)} "
                f"and {show(right.shape)}",
                "declare both with the same size",
            )
        return right.shape

    def meaning(self, numbers: Numbers, matrix: Any, right: Any) -> Any:
        if right.ndim < matrix.ndim:
            return self.meaning(numbers, matrix, right[..., None, :, :])[..., 0, :, :]
        matrix, right = map(as_stack, alike(matrix, right))
        if matrix.dtype == object:
            return as_stack(_each_eliminated(matrix, right)[1] if right.size else right)
        # LAPACK would raise for one singular matrix among the variants.
        is_regular = np.isfinite(np.linalg.slogdet(matrix).logabsdet)[..., None, None]
        solution = np.linalg.solve(np.where(is_regular, matrix, np.eye(matrix.shape[-1])), right)
        return as_stack(np.where(is_regular, solution, np.nan))

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        of_right = solve(transpose(node.operands[0]), cotangent)
        if position == 1:
            return of_right
        return negative(outer(of_right, node) if node.rank == 1 else matmul(of_right, transpose(node)))

    def tangent(self, node: Node, tangent: Node, position: int) -> Node:
        return solve(node.operands[0], tangent if position else negative(matmul(tangent, node)))


class _LogDet(Factorisation):
    """The log of the determinant: NaN if that is negative."""

    def shape(self, matrix: Node) -> Shape:
        return ()

    def meaning(self, numbers: Numbers, matrix: Any) -> Any:
        if (matrix := as_stack(matrix)).dtype == object and matrix.size:
            return numbers.function(log)(_each_eliminated(matrix, matrix[..., :0])[0])
        sign, logarithm = np.linalg.slogdet(matrix.astype(float))
        return logarithm + np.log(sign)

    @staticmethod
    def _slope(node: Node) -> Node:
        (matrix,) = node.operands
        return transpose(solve(matrix, eye(matrix.shape[0])))

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        return multiply(cotangent, self._slope(node))

    def tangent(self, node: Node, tangent: Node, position: int) -> Node:
        return sum_of(multiply(tangent, self._slope(node)))


class _Cholesky(Factorisation):
    """The lower factor L of the symmetric part of A, so that its gradient is symmetric too."""

    def shape(self, matrix: Node) -> Shape:
        return matrix.shape

    def meaning(self, numbers: Numbers, matrix: Any) -> Any:
        matrix = as_stack(matrix)
        rest, factor = (matrix + matrix.mT) / 2, numbers.array(np.zeros(matrix.shape, int))
        for k in range(matrix.shape[-1]):
            factor[..., k:, k] = column = rest[..., 0] / numbers.function(sqrt)(rest[..., :1, 0])
            rest = rest[..., 1:, 1:] - column[..., 1:, None] * column[..., None, 1:]
        return as_stack(factor)

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        upper = transpose(node)
        middle = _lower_with_half_diagonal(matmul(upper, tril(cotangent)))
        return symmetric_part(solve(upper, transpose(solve(upper, middle))))

    def tangent(self, node: Node, tangent: Node, position: int) -> Node:
        whitened = solve(node, transpose(solve(node, symmetric_part(tangent))))
        return matmul(node, _lower_with_half_diagonal(whitened))


solve, logdet, cholesky = _Solve("solve"), _LogDet("logdet"), _Cholesky("cholesky")
