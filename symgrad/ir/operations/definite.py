"""What a model computes from the Cholesky factor L of a matrix, as functions of that matrix.

Each is computed as it was written. But its derivatives pass the factor by, whose own cost several times as much.
Each reads the symmetric part S = L Lᵀ, and is NaN unless that is positive definite.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..graph import Node
from ..numbers import Numbers
from ..shapes import Shape
from .arrays import sum_of
from .elementwise import multiply, negative, power, scale
from .linalg import Inverse, LogDet, Solve, cholesky, logdet, solve, stacked_product
from .matrices import symmetric_part, transposed, with_axes
from .opaque import Opaque

# mypy: disable-error-code="override"


def _definite_part(numbers: Numbers, matrix: Any) -> Any:
    return (matrix + np.swapaxes(matrix, -4, -3)) / 2 + 0 * cholesky.meaning(numbers, matrix)[..., -1:, -1:, :, :]


def _whitened(node: Node, rank: int) -> Node:
    matrix, right = node.operands
    return solve.build([cholesky(matrix), right], (rank,))


def _solved(node: Node, rank: int) -> Node:
    return solve.build([transposed(cholesky(node.operands[0])), _whitened(node, rank)], (rank,))


class _DefiniteSolve(Solve):
    def meaning(self, numbers: Numbers, matrix: Any, right: Any, rank: int) -> Any:
        return super().meaning(numbers, _definite_part(numbers, matrix), right, rank)

    def expansion(self, node: Node) -> Node:
        return _solved(node, *node.attributes)

    def _for_adjoint(self, matrix: Node) -> Node:
        return matrix

    def masked_adjoint(self, node: Node, cotangent: Node, position: int, masked: Callable[[Node], Node]) -> Node:
        share = super().masked_adjoint(node, cotangent, position, masked)
        return share if position else symmetric_part(share)

    def tangent(self, node: Node, tangent: Node, position: int) -> Node:
        return super().tangent(node, tangent if position else symmetric_part(tangent), position)


class _DefiniteInverse(Inverse):
    def meaning(self, numbers: Numbers, matrix: Any) -> Any:
        return super().meaning(numbers, _definite_part(numbers, matrix))

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        return self.tangent(node, cotangent, position)

    def tangent(self, node: Node, tangent: Node, position: int) -> Node:
        return super().tangent(node, symmetric_part(tangent), position)


class _DefiniteLogDet(LogDet):
    def meaning(self, numbers: Numbers, matrix: Any) -> Any:
        return super().meaning(numbers, _definite_part(numbers, matrix))

    def expansion(self, node: Node) -> Node:
        return multiply(2, logdet(cholesky(*node.operands)))

    def slope(self, matrix: Node) -> Node:
        return definite_inv(matrix)


class _Mahalanobis(Opaque):
    """bᵀ S⁻¹ b, for a vector b or each of a stack."""

    def shape(self, matrix: Node, vector: Node) -> Shape:
        return vector.shape[:-1]

    def own_ranks(self, node: Node) -> tuple[int, ...]:
        return 0, 2, 1

    def meaning(self, numbers: Numbers, matrix: Any, vector: Any) -> Any:
        return (vector * definite_solve.meaning(numbers, matrix, vector, 1)).sum(-3)

    def expansion(self, node: Node) -> Node:
        return sum_of(power(_whitened(node, 1), 2), [node.rank])

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        return self.masked_adjoint(node, cotangent, position, lambda x: x)

    def masked_adjoint(self, node: Node, cotangent: Node, position: int, masked: Callable[[Node], Node]) -> Node:
        solution = masked(definite_solve.build(node.operands, (1,)))
        # Under a square root the cotangent is infinite at b = 0, where a norm has the slope 0.
        weighted = scale(with_axes(cotangent, 1), solution)
        if position == 1:
            return multiply(2, weighted)
        return stacked_product(negative(weighted), solution, "i", "j", "ij", node.operands[0].shape[:-2])

    def tangent(self, node: Node, tangent: Node, position: int) -> Node:
        solution = definite_solve.build(node.operands, (1,))
        if position == 1:
            return multiply(2, sum_of(multiply(tangent, solution), [node.rank]))
        slope = stacked_product(negative(solution), solution, "i", "j", "ij", node.shape)
        return sum_of(multiply(tangent, slope), [node.rank, node.rank + 1])


definite_solve, definite_inv = _DefiniteSolve("definite_solve"), _DefiniteInverse("definite_inv")
definite_logdet, mahalanobis = _DefiniteLogDet("definite_logdet"), _Mahalanobis("mahalanobis")
OF_DEFINITE_MATRICES = (definite_solve, definite_inv, definite_logdet, mahalanobis)
