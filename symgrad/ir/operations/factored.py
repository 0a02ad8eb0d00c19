"""The routines that solves, inverses and log-determinants are computed by. They come after all derivatives.

Each takes a matrix in some form: "pivoted" for what `factors` gives, "lower" or "upper" for that triangle of its
operand, and "cholesky" for L Lᵀ.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import sympy

from ..graph import Node
from ..numbers import Numbers
from ..shapes import ONE, Shape
from .linalg import inv, logdet, solve
from .opaque import Opaque, as_stack

# mypy: disable-error-code="override"


def _matrix_in(numbers: Numbers, stored: Any, form: str, is_transposed: bool = False) -> Any:
    matrix = as_stack(stored)[..., : stored.shape[-3], :]
    if form != "pivoted":
        triangle = np.tri(matrix.shape[-1], dtype=bool)
        matrix = np.where(triangle.T if form == "upper" else triangle, matrix, numbers.array(0))
    matrix = matrix @ matrix.mT if form == "cholesky" else matrix
    return as_stack(matrix.mT if is_transposed else matrix)


class _Factors(Opaque):
    """A matrix, factored as each back end sees fit, with a row to spare. A second operand is its Cholesky factor."""

    def shape(self, matrix: Node, *_: Node) -> Shape:
        return (*matrix.shape[:-2], matrix.shape[-1] + 1, matrix.shape[-1])

    def meaning(self, numbers: Numbers, matrix: Any, *_: Any) -> Any:
        """All that matters is which matrix it stands for."""
        return np.concatenate([matrix, matrix[..., :1, :, :, :]], -4)


class _FactoredSolve(Opaque):
    keywords = ("rank", "form", "transposed")

    def shape(self, stored: Node, right: Node, *_: Any) -> Shape:
        return right.shape

    def own_ranks(self, node: Node) -> tuple[int, ...]:
        return solve.own_ranks(node)

    def work(self, node: Node) -> sympy.Expr:
        rank, form, _ = node.attributes
        columns = node.shape[-1] if rank == 2 else ONE
        return node.operands[0].shape[-1] ** 2 * columns / (1 if form == "pivoted" else 2)

    def meaning(self, numbers: Numbers, stored: Any, right: Any, rank: int, *form: Any) -> Any:
        return solve.meaning(numbers, _matrix_in(numbers, stored, *form), right, rank)


class _FactoredInverse(Opaque):
    """The transpose of the inverse, which is the slope of the log-determinant."""

    keywords, cubes = ("form",), sympy.Rational(2, 3)

    def shape(self, stored: Node, form: str) -> Shape:
        return stored.shape[:-2] + stored.shape[-1:] * 2

    def meaning(self, numbers: Numbers, stored: Any, form: str) -> Any:
        return inv.meaning(numbers, _matrix_in(numbers, stored, form, is_transposed=True))


class _FactoredLogDet(Opaque):
    keywords = ("form",)

    def shape(self, stored: Node, form: str) -> Shape:
        return stored.shape[:-2]

    def own_ranks(self, node: Node) -> tuple[int, ...]:
        return 0, 2

    def work(self, node: Node) -> sympy.Expr:
        return 24 * node.operands[0].shape[-1]

    def meaning(self, numbers: Numbers, stored: Any, form: str) -> Any:
        return logdet.meaning(numbers, _matrix_in(numbers, stored, form))


factors, factored_solve = _Factors("factors"), _FactoredSolve("factored_solve")
factored_inverse, factored_logdet = _FactoredInverse("factored_inverse"), _FactoredLogDet("factored_logdet")
