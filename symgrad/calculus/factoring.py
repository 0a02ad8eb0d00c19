"""Factors each matrix once, for all the solves, inverses and log-determinants of it and of its transpose."""

from __future__ import annotations

from ..ir import Equations, Node
from ..ir.operations.arrays import broadcast, gather
from ..ir.operations.definite import definite_inv
from ..ir.operations.factored import factored_inverse, factored_logdet, factored_solve, factors
from ..ir.operations.linalg import cholesky, inv, logdet, solve
from ..ir.operations.matrices import Triangular, eye, transposed, triangle_of

#: A matrix of a fixed size up to this is factored with pivots, and never waits for its Cholesky factor.
_SMALL = 8


def factored(equations: Equations) -> Equations:
    with_cholesky = {node.operands[0] for node in equations.order() if node.op is cholesky}
    stored: dict[Node, tuple[Node, str]] = {}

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
        return *stored[matrix], is_transposed

    def routine(node: Node, operands: list[Node]) -> Node | None:
        if node.op is definite_inv:
            return factored_inverse.build([cholesky(*operands)], ("cholesky",))
        if node.op not in (solve, inv, logdet):
            return None
        source, form, is_transposed = stored_for(node.operands[0], operands[0])
        if node.op is logdet:
            return factored_logdet.build([source], (form,))
        if node.op is solve:
            return factored_solve.build([source, operands[1]], (*node.attributes, form, is_transposed))
        if form != "pivoted":
            identity = broadcast(eye(node.shape[-1]), node.shape)
            return factored_solve.build([source, identity], (2, form, is_transposed))
        slope = factored_inverse.build([source], (form,))
        return slope if is_transposed else transposed(slope)

    return equations.rebuild(routine)
