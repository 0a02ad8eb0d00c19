"""Square matrices and stacks of them: solving, the inverse, the log-determinant and the Cholesky factor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import sympy

from ...errors import ModelError
from ..graph import Node
from ..numbers import Numbers
from ..shapes import ONE, Shape, broadcast_shapes, show
from ..types import Level
from .arrays import broadcast, reshape, sum_of
from .elementwise import divide, equal, greater, log, multiply, negative, sqrt, where
from .matrices import (
    diag,
    eye,
    only_diagonal,
    positions,
    require_square,
    symmetric_part,
    transposed,
    triangle_of,
    tril,
    with_axes,
)
from .opaque import Opaque, as_stack
from .products import matmul, product

# mypy: disable-error-code="override"

_STACK_INDICES = "abcdefg"


def _eliminated(matrix: Any, right: Any) -> tuple[Any, Any]:
    """The determinant and the solution, by Gauss-Jordan elimination on objects."""
    rows, determinant = np.column_stack([matrix, right]).astype(object), 1
    for k in range(len(rows)):
        symbolic = any(getattr(number, "free_symbols", None) for number in rows[k:, k])
        pivot = k + int(np.argmax(rows[k:, k] != 0 if symbolic else np.abs(rows[k:, k])))
        rows[[k, pivot]] = rows[[pivot, k]]
        determinant = determinant * rows[k, k] * (1 if pivot == k else -1)
        scaled = rows[k] / rows[k, k]
        rows = rows - np.multiply.outer(rows[:, k], scaled)
        rows[k] = scaled
    return determinant, rows[:, len(rows) :].reshape(np.shape(right))


_each_eliminated = np.vectorize(_eliminated, [object, object], signature="(n,n),(n,k)->(),(n,k)")


def stacked_product(a: Node, b: Node, of_a: str, of_b: str, of_result: str, stack: Shape) -> Node:
    """A contraction of two stacks of one shape, which is summed over the axes that `stack` would be stretched along."""
    whole = a.shape[: a.rank - len(of_a)]
    padded, letters = (ONE,) * (len(whole) - len(stack)) + stack, _STACK_INDICES[: len(whole)]
    kept = "".join(letter for letter, own, length in zip(letters, padded, whole, strict=True) if own == length)
    found = product(a, b, letters + of_a, letters + of_b, kept + of_result)
    return reshape(found, stack + found.shape[len(kept) :])


class MatrixFunction(Opaque):
    """Of one square matrix. By default its result is another."""

    def __call__(self, matrix: Node) -> Node:
        require_square(self.name, matrix)
        return self.build([matrix])

    def shape(self, matrix: Node, *_: Any) -> Shape:
        return matrix.shape


class Solve(Opaque):
    """X with A X = B. Its attribute is 1 if B is a vector or a stack of them, and else 2. B has the stack of X."""

    def __call__(self, matrix: Node, right: Node) -> Node:
        """As in NumPy, B is a vector only if it has one axis."""
        require_square("solve", matrix)
        rank, shapes = min(right.rank, 2), f"the shapes are {show(matrix.shape)} and {show(right.shape)}"
        if not rank or right.shape[-rank] != matrix.shape[-1]:
            is_vectors = right.rank > 1 and right.shape[-1] == matrix.shape[-1]
            raise ModelError(
                f"`sg.solve(A, b)` needs as many rows in b as in A, and {shapes}",
                "for a stack of vectors write `sg.solve(A, b[..., None])[..., 0]`"
                if is_vectors
                else "declare both with the same size",
            )
        try:
            stack = broadcast_shapes(matrix.shape[:-2], right.shape[:-rank])
        except ModelError:
            raise ModelError(
                f"`sg.solve(A, b)` needs stacks that broadcast, and {shapes}",
                "declare the axes before those of the matrices with the same sizes",
            ) from None
        right = broadcast(right, stack + right.shape[-rank:])
        if right is eye(matrix.shape[-1]):
            return inv(matrix)
        if rank == 2 and right.shape[-1] == 1:
            return with_axes(self.build([matrix, reshape(right, right.shape[:-1])], (1,)), 1)
        return self.build([matrix, right], (rank,))

    def shape(self, matrix: Node, right: Node, *_: Any) -> Shape:
        return right.shape

    def own_ranks(self, node: Node) -> tuple[int, ...]:
        return node.attributes[0], 2, node.attributes[0]

    def meaning(self, numbers: Numbers, matrix: Any, right: Any, rank: int) -> Any:
        if rank == 1:
            return Solve.meaning(self, numbers, matrix, right[..., None, :, :], 2)[..., 0, :, :]
        matrix, right = as_stack(matrix), as_stack(right)
        right = np.broadcast_to(right, np.broadcast_shapes(matrix.shape[:-2], right.shape[:-2]) + right.shape[-2:])
        if matrix.dtype == object:
            return as_stack(_each_eliminated(matrix, right)[1] if right.size else right)
        # LAPACK would raise for one singular matrix among the variants.
        is_regular = np.isfinite(np.linalg.slogdet(matrix).logabsdet)[..., None, None]
        solution = np.linalg.solve(np.where(is_regular, matrix, np.eye(matrix.shape[-1])), right)
        return as_stack(np.where(is_regular, solution, np.nan))

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        return self.masked_adjoint(node, cotangent, position, lambda x: x)

    def masked_adjoint(self, node: Node, cotangent: Node, position: int, masked: Callable[[Node], Node]) -> Node:
        # Masking the factors and not the result keeps the gradient of a shared matrix a plain product.
        matrix, columns = node.operands[0], "k" if node.attributes[0] == 2 else ""
        of_right = masked(self.build([self._for_adjoint(matrix), cotangent], node.attributes))
        if position == 1:
            return of_right
        return stacked_product(negative(of_right), masked(node), "i" + columns, "j" + columns, "ij", matrix.shape[:-2])

    def adjoint_of_shared(self, node: Node, cotangent: Node, summed: Callable[[Node], Node]) -> Node:
        """That of the matrix, with one solve after the terms of all points are `summed`, and not one for each."""
        matrix, columns = node.operands[0], "k" if node.attributes[0] == 2 else ""
        terms = stacked_product(cotangent, node, "i" + columns, "j" + columns, "ij", matrix.shape[:-2])
        return negative(self.build([transposed(matrix), summed(terms)], (2,)))

    def _for_adjoint(self, matrix: Node) -> Node:
        return transposed(matrix)

    def tangent(self, node: Node, tangent: Node, position: int) -> Node:
        matrix, columns = node.operands[0], "j" if node.attributes[0] == 2 else ""
        if position == 0:
            change = broadcast(tangent, self.stack(node) + matrix.shape[-2:])
            tangent = negative(stacked_product(change, node, "ik", "k" + columns, "i" + columns, self.stack(node)))
        return self.build([matrix, tangent], node.attributes)


class Inverse(MatrixFunction):
    def meaning(self, numbers: Numbers, matrix: Any) -> Any:
        return solve.meaning(numbers, matrix, numbers.array(np.eye(matrix.shape[-3], dtype=int)[..., None, None]), 2)

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        return negative(matmul(matmul(transposed(node), cotangent), transposed(node)))

    def tangent(self, node: Node, tangent: Node, position: int) -> Node:
        return negative(matmul(matmul(node, tangent), node))


class LogDet(MatrixFunction):
    """The log of the determinant: NaN if that is negative."""

    def shape(self, matrix: Node, *_: Any) -> Shape:
        return matrix.shape[:-2]

    def own_ranks(self, node: Node) -> tuple[int, ...]:
        return 0, 2

    def meaning(self, numbers: Numbers, matrix: Any) -> Any:
        if (matrix := as_stack(matrix)).dtype == object and matrix.size:
            return numbers.function(log)(_each_eliminated(matrix, matrix[..., :0])[0])
        sign, logarithm = np.linalg.slogdet(matrix.astype(float))
        return logarithm + np.log(sign)

    def slope(self, matrix: Node) -> Node:
        if triangle_of(matrix):
            # Its zeros cannot move, and the rest of its triangle has a slope of 0.
            reciprocals = divide(1, diag(matrix))
            return only_diagonal(reshape(reciprocals, (*matrix.shape[:-2], ONE, matrix.shape[-1])))
        return transposed(inv(matrix))

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        return multiply(with_axes(cotangent, 2), self.slope(*node.operands))

    def tangent(self, node: Node, tangent: Node, position: int) -> Node:
        return sum_of(multiply(tangent, self.slope(*node.operands)), [node.rank, node.rank + 1])


def _lower_with_half_diagonal(x: Node) -> Node:
    row, column = positions(x.shape)
    return where(greater(row, column), x, where(equal(row, column), multiply(sympy.S.Half, x), 0))


class _Cholesky(MatrixFunction):
    """The lower factor L of the symmetric part of A, so that its gradient is symmetric too."""

    is_lower_triangular = True
    cubes = sympy.Rational(1, 6)

    def meaning(self, numbers: Numbers, matrix: Any) -> Any:
        matrix = as_stack(matrix)
        rest, factor = (matrix + matrix.mT) / 2, numbers.array(np.zeros(matrix.shape, int))
        for k in range(matrix.shape[-1]):
            factor[..., k:, k] = column = rest[..., 0] / numbers.function(sqrt)(rest[..., :1, 0])
            rest = rest[..., 1:, 1:] - column[..., 1:, None] * column[..., None, 1:]
        return as_stack(factor)

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        upper = transposed(node)
        middle = _lower_with_half_diagonal(matmul(upper, tril(cotangent)))
        return symmetric_part(solve(upper, transposed(solve(upper, middle))))

    def tangent(self, node: Node, tangent: Node, position: int) -> Node:
        whitened = solve(node, transposed(solve(node, symmetric_part(tangent))))
        return matmul(node, _lower_with_half_diagonal(whitened))


def is_shared_factor(node: Node) -> bool:
    """Whether a solve is with a Cholesky factor that all points share, whose own adjoint costs a few whole solves."""
    matrix = node.operands[0]
    return matrix.level is Level.CALL < node.level and cholesky in (matrix.op, transposed(matrix).op)


solve, inv, logdet, cholesky = Solve("solve"), Inverse("inv"), LogDet("logdet"), _Cholesky("cholesky")
