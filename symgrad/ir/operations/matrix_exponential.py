"""The matrix exponential and its derivatives of every order, which are one operation."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import sympy

from ..graph import Node
from ..numbers import Numbers
from ..shapes import Shape
from .linalg import MatrixFunction
from .matrices import transposed
from .opaque import as_stack

# mypy: disable-error-code="override"

#: The meaning sums the series where the norm is below 2 to minus this.
_HALVINGS = 3


def _product(a: list[Any], b: list[Any]) -> list[Any]:
    """Of two jets, by Leibniz's rule. A jet has a matrix for each subset of the directions, numbered by its bits."""
    return [sum(a[own] @ b[both - own] for own in range(both + 1) if own & both == own) for both in range(len(a))]


def _series(jet: list[Any]) -> list[Any]:
    """exp - 1, to the precision of its numbers."""
    total, term, norm = jet, jet, abs(jet[0]).sum(-1).max()
    one = bound = norm * 0 + 1
    for k in itertools.count(2):
        term = [part / k for part in _product(term, jet)]
        total = [so_far + part for so_far, part in zip(total, term, strict=True)]
        # A derivative's terms lag behind those of the value.
        bound = bound * norm / k if k > len(jet) else bound
        if one + bound == one:
            break
    return total


def _exponential(*operands: Any) -> Any:
    matrix, *directions = operands
    norm = abs(matrix).sum(-1).max()
    if not abs(matrix).sum() < 2.0**1023:
        return matrix * np.nan
    halvings = max(0, int(np.frexp(float(norm))[1]) + _HALVINGS)
    given = {0: matrix} | {1 << k: direction for k, direction in enumerate(directions)}
    jet = _series([given.get(subset, 0 * matrix) / 2**halvings for subset in range(1 << len(directions))])
    jet[0] = jet[0] + np.eye(len(matrix), dtype=int)
    for _ in range(halvings):
        jet = _product(jet, jet)
    return jet[-1]


class _Exponential(MatrixFunction):
    """exp(A), or with further operands its derivative at A in each of those directions, in which it is symmetric."""

    def shape(self, matrix: Node, *directions: Node) -> Shape:
        return matrix.shape

    def meaning(self, numbers: Numbers, *operands: Any) -> Any:
        """For numbers only: symbols have no closed form."""
        signature = f"{','.join(['(n,n)'] * len(operands))}->(n,n)"
        stacks = np.broadcast_arrays(*map(as_stack, operands))
        return as_stack(np.vectorize(_exponential, [stacks[0].dtype], signature=signature)(*stacks))

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        others = (transposed(x) for k, x in enumerate(node.operands) if k == 0 or k != position)
        return self.build([*others, cotangent])

    def tangent(self, node: Node, tangent: Node, position: int) -> Node:
        return self.build([*(x for k, x in enumerate(node.operands) if k == 0 or k != position), tangent])

    def work(self, node: Node) -> sympy.Expr:
        return 10 * 3 ** (len(node.operands) - 1) * node.shape[-1] ** 3

    def workspace(self, node: Node) -> list[Shape]:
        """Five jets and a diagonal."""
        size = node.shape[-1]
        return [(sympy.S(5), sympy.S(2 ** (len(node.operands) - 1)), size, size), (size,)]


expm = _Exponential("expm")
