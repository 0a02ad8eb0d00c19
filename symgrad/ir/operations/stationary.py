"""The discrete Lyapunov equation. Its derivatives of every order are further solutions of one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import sympy

from ...errors import ModelError
from ..graph import Node
from ..numbers import Numbers
from ..shapes import Shape, broadcast_shapes, show
from .arrays import broadcast, sum_to_shape
from .elementwise import add
from .matrices import require_square, transposed
from .opaque import Opaque, as_stack
from .products import matmul

# mypy: disable-error-code="override"

#: The meaning takes a matrix for unstable if so many squarings leave something of it, or make it this large.
_SQUARINGS, _HUGE = 64, 2.0**200


def _series(power: Any, total: Any) -> Any:
    """Q + A Q Aᵀ + A² Q A²ᵀ + …, to the precision of its numbers. Each turn doubles the terms."""
    for _ in range(_SQUARINGS):
        if not (size := abs(power).sum()) < _HUGE:
            break
        if 1 + size == 1:
            return total
        total, power = total + power @ total @ power.T, power @ power
    return total * np.nan


class _Lyapunov(Opaque):
    """The P with P = A P Aᵀ + Q, or NaN if A is not stable. Q has the stack of P, and need not be symmetric."""

    cubes = sympy.Integer(50)

    def __call__(self, matrix: Node, noise: Node) -> Node:
        require_square(self.name, matrix)
        shapes = f"the shapes are {show(matrix.shape)} and {show(noise.shape)}"
        if noise.shape[-2:] != matrix.shape[-2:]:
            raise ModelError(
                f"`sg.lyapunov(A, Q)` needs two matrices of one size, and {shapes}",
                "declare both with the same size; for variances write `sg.diag(q)` or `q * sg.eye(n)`",
            )
        try:
            shape = broadcast_shapes(matrix.shape, noise.shape)
        except ModelError:
            raise ModelError(
                f"`sg.lyapunov(A, Q)` needs stacks that broadcast, and {shapes}",
                "declare the axes before those of the matrices with the same sizes",
            ) from None
        return self.build([matrix, broadcast(noise, shape)])

    def shape(self, matrix: Node, noise: Node) -> Shape:
        return noise.shape

    def meaning(self, numbers: Numbers, matrix: Any, noise: Any) -> Any:
        """For numbers only: symbols do not tell whether the series converges."""
        stacks = np.broadcast_arrays(as_stack(matrix), as_stack(noise))
        return as_stack(np.vectorize(_series, [stacks[0].dtype], signature="(n,n),(n,n)->(n,n)")(*stacks))

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        return self.masked_adjoint(node, cotangent, position, lambda x: x)

    def masked_adjoint(self, node: Node, cotangent: Node, position: int, masked: Callable[[Node], Node]) -> Node:
        matrix = node.operands[0]
        of_noise = self.build([transposed(matrix), cotangent])
        if position == 1:
            return masked(of_noise)
        sides = matmul(matmul(of_noise, matrix), transposed(node)), matmul(matmul(transposed(of_noise), matrix), node)
        return sum_to_shape(masked(add(*sides)), matrix.shape)

    def tangent(self, node: Node, tangent: Node, position: int) -> Node:
        matrix = node.operands[0]
        if position == 0:
            left, right = matmul(tangent, matmul(node, transposed(matrix))), matmul(matrix, node)
            tangent = add(left, matmul(right, transposed(tangent)))
        return self.build([matrix, tangent])

    def workspace(self, node: Node) -> list[Shape]:
        return [(sympy.S(6), *node.shape[-2:])]


lyapunov = _Lyapunov("lyapunov")
