"""The gradients of a surface's constraints, and what follows from them: tangent parts and curvature."""

from __future__ import annotations

from typing import Any, NamedTuple

import sympy

from ...ir import Equations, Node, constant_value
from ...ir.operations import arrays, linalg, matmul, matrices
from ...ir.operations.elementwise import add, divide, multiply, negative, subtract
from ...ir.operations.surfaces import Constraints
from ...ir.operations.timeline import replaced_at_this_step
from ...ir.shapes import size_of
from ..derivatives.inner_gradients import gradient, without_gradients


def flat(x: Node) -> Node:
    return arrays.reshape(x, (size_of(x.shape),))


class Normals(NamedTuple):
    """The constraints' `values` at one `point`, and their Jacobian J: their own axis if any, and then the point's."""

    point: Node
    values: Node
    jacobian: Node

    @classmethod
    def of(cls, constraints: Constraints) -> Normals:
        """A constant factor of J is divided out of the constraints, which spares each step its products."""
        values = without_gradients(Equations({"values": constraints.values})).results["values"]
        factor, jacobian = _factored(gradient(values, constraints.state))
        return cls(constraints.state, multiply(1 / sympy.S(factor), values), jacobian)

    def at(self, point: Node) -> Normals:
        return Normals(point, *(replaced_at_this_step(x, {self.point: point}) for x in (self.values, self.jacobian)))

    @property
    def rows(self) -> Node:
        """J with one axis for the point."""
        return arrays.reshape(self.jacobian, (*self.values.shape, size_of(self.point.shape)))

    def slopes(self, v: Node) -> Node:
        """J v."""
        return matmul(self.rows, flat(v)) if self.values.rank else arrays.sum_of(multiply(self.jacobian, v))

    def gram(self, other: Normals) -> Node:
        """J Kᵀ, where K is the other's Jacobian."""
        return matmul(self.rows, arrays.transpose(other.rows)) if self.values.rank else self.slopes(other.jacobian)

    def combination(self, weights: Node) -> Node:
        """Jᵀ λ."""
        if not self.values.rank:
            return multiply(weights, self.jacobian)
        return arrays.reshape(matmul(weights, self.rows), self.point.shape)

    def normal_with_slopes(self, slopes: Node) -> Node:
        """Jᵀ (J Jᵀ)⁻¹ s."""
        return self.combination(solved(self.gram(self), slopes))

    def tangent_part(self, v: Node) -> Node:
        """P v."""
        return subtract(v, self.normal_with_slopes(self.slopes(v)))

    def mean_curvature(self) -> Node:
        """H = -Jᵀ (J Jᵀ)⁻¹ tr(P ∇²c), which is the Laplace-Beltrami operator on the point itself."""
        size, own = size_of(self.point.shape), self.values.shape
        hessians = arrays.reshape(gradient(self.jacobian, self.point), (*own, size, size))
        rows = arrays.reshape(self.rows, (size_of(own), size))
        onto_normals = matmul(arrays.transpose(rows), solved(self.gram(self), rows))
        weighted = subtract(multiply(hessians, matrices.eye(size)), multiply(hessians, onto_normals))
        return negative(self.normal_with_slopes(arrays.sum_of(weighted, [len(own), len(own) + 1])))


def _factored(node: Node) -> tuple[Any, Node]:
    if node.op is add and node.operands[0] is node.operands[1]:
        return 2, node.operands[0]
    if node.op is multiply and (factor := constant_value(node.operands[0])) and node.operands[1].shape == node.shape:
        return factor, node.operands[1]
    return 1, node


def solved(matrix: Node, right: Node) -> Node:
    """The matrix may be a scalar."""
    return linalg.solve(matrix, right) if matrix.rank else divide(right, matrix)
