"""Factors each matrix once, for all the solves, inverses and log-determinants of it and of its transpose."""

from __future__ import annotations

from typing import Any

from ..ir import Equations, Level, Node
from ..ir.operations import total
from ..ir.operations.arrays import broadcast, gather
from ..ir.operations.definite import definite_inv
from ..ir.operations.elementwise import multiply, negative
from ..ir.operations.factored import factored_inverse, factored_logdet, factored_solve, factors
from ..ir.operations.linalg import cholesky, inv, is_shared_factor, logdet, solve
from ..ir.operations.matrices import Triangular, eye, is_symmetric, transposed, triangle_of
from ..ir.operations.opaque import Opaque

#: A matrix of a fixed size up to this is factored with pivots, and never waits for its Cholesky factor.
_SMALL = 8


def factored(equations: Equations) -> Equations:
    if not any(isinstance(node.op, Opaque) for node in equations.order()):
        return equations
    equations = equations.rewrite(_after_total)
    with_cholesky = {node.operands[0] for node in equations.order() if node.op is cholesky}
    stored: dict[Node, tuple[Node, str]] = {}
    solutions: dict[tuple[Any, ...], Node] = {}

    def stored_for(old: Node, matrix: Node) -> tuple[Node, str, bool]:
        """What the routines read, its form, and whether `matrix` is the transpose of that."""
        flipped = transposed(matrix)
        is_transposed = matrix not in stored and (flipped in stored or flipped.op is not gather)
        if is_transposed:
            old, matrix = transposed(old), flipped
        if matrix not in stored:
            size, triangle = matrix.shape[-1], triangle_of(old)
            shares = old in with_cholesky and not (size.is_Integer and size <= _SMALL)
            stored[matrix] = (
                (matrix, "lower" if Triangular.LOWER in triangle else "upper")
                if triangle
                else (factors.build([matrix, cholesky(matrix)] if shares else [matrix]), "pivoted")
            )
        return *stored[matrix], is_transposed and not is_symmetric(old)

    def solution(source: Node, right: Node, attributes: tuple[Any, ...]) -> Node:
        """In the gradient of a quadratic form, the right side is a multiple of one that is solved for already."""
        for weight, vector in (right.operands, right.operands[::-1]) if right.op is multiply else ():
            is_even = attributes[0] == 1 and weight.shape[-1:] in ((), (1,)) and vector.shape == right.shape
            if is_even and (known := solutions.get((source, vector, attributes))):
                return multiply(weight, known)
        solutions[source, right, attributes] = found = factored_solve.build([source, right], attributes)
        return found

    def routine(node: Node, operands: list[Node]) -> Node | None:
        if node.op is definite_inv:
            return factored_inverse.build([cholesky(*operands)], ("cholesky",))
        if node.op not in (solve, inv, logdet):
            return None
        source, form, is_transposed = stored_for(node.operands[0], operands[0])
        if node.op is logdet:
            return factored_logdet.build([source], (form,))
        if node.op is solve:
            return solution(source, operands[1], (*node.attributes, form, is_transposed))
        if form != "pivoted":
            identity = broadcast(eye(node.shape[-1]), node.shape)
            return factored_solve.build([source, identity], (2, form, is_transposed))
        slope = factored_inverse.build([source], (form,))
        return slope if is_transposed or is_symmetric(node.operands[0]) else transposed(slope)

    return equations.rebuild(routine)


def _after_total(node: Node) -> Node | None:
    """The total of solutions with one factor is the solution for the total, as for the gradient of a mean."""
    if node.op is not total or node.level is not Level.CALL:
        return None
    (terms,) = node.operands
    solution = terms.operands[0] if terms.op is negative else terms
    if solution.op is not solve or not is_shared_factor(solution):
        return None
    matrix, right = solution.operands
    found = solve.build([matrix, total(right, *node.attributes)], solution.attributes)
    return found if solution is terms else negative(found)
