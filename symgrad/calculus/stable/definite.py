"""Finds the solves, log-determinants and squares that a model writes with a Cholesky factor or an inverse."""

from __future__ import annotations

import sympy

from ...ir import INPUT, Level, Node, Role, constant_value
from ...ir.operations import arrays, elementwise, matmul, product
from ...ir.operations.definite import definite_logdet, definite_solve, mahalanobis
from ...ir.operations.linalg import cholesky, inv, logdet, solve
from ...ir.operations.matrices import diag, matrix_of_diagonal, transposed, with_axes


def logdet_of_factor(node: Node) -> Node | None:
    """logdet(L), or a sum of the logarithms of its diagonal."""
    factor, stack_axes = None, ()
    if node.op is logdet:
        (factor,) = node.operands
    elif node.op is arrays.sum_of and (logarithms := node.operands[0]).op is elementwise.log:
        *stack_axes, last = sorted(node.attributes[0])  # type: ignore[assignment]
        factor = matrix_of_diagonal(*logarithms.operands) if last == logarithms.rank - 1 else None
    if not factor or factor.op is not cholesky:
        return None
    return elementwise.multiply(sympy.S.Half, arrays.sum_of(definite_logdet(*factor.operands), stack_axes))


def _whitening(node: Node) -> list[Node] | None:
    """C and b, if `node` is solve(cholesky(C), b). A factor that many points share has one adjoint for them all."""
    if node.op is not solve or (factor := node.operands[0]).op is not cholesky or factor.level is not node.level:
        return None
    return [*factor.operands, node.operands[1]]


def solve_with_both_factors(node: Node) -> Node | None:
    if node.op is not solve or not (operands := _whitening(white := node.operands[1])):
        return None
    is_both = white.attributes == node.attributes and node.operands[0] is transposed(white.operands[0])
    return definite_solve.build(operands, node.attributes) if is_both else None


def squares_of_whitened(node: Node) -> Node | None:
    """The sum of the squares of a whitened vector, which may be written as a column."""
    if node.op is not arrays.sum_of:
        return None
    (squares,), (axes,) = node.operands, node.attributes
    is_power = squares.op is elementwise.power and constant_value(squares.operands[1]) == 2
    if not (is_power or (squares.op is elementwise.multiply and len(set(squares.operands)) == 1)):
        return None
    white = squares.operands[0]
    if arrays.is_reshape(white) and white.shape == (*white.operands[0].shape, 1):
        (white,) = white.operands
    if not (operands := _whitening(white)) or white.attributes != (1,) or white.rank - 1 not in axes:
        return None
    summed = arrays.sum_of(mahalanobis.build(operands), [axis for axis in axes if axis < white.rank - 1])
    return arrays.reshape(summed, node.shape)


def product_with_inverse(node: Node) -> Node | None:
    """Of an inverse and a vector, at one point. As a solve it is more accurate, and its adjoint is not cubic."""
    if node.op is not product or node.attributes[1:] != ("k", "i"):
        return None
    inverse, vector = node.operands
    if inverse.op is not inv or inverse.level is not node.level:
        return None
    (matrix,) = inverse.operands
    return solve(matrix if node.attributes[0] == "ik" else transposed(matrix), vector)


# An example of each, on a stack like that of the vector `v`.


def _factor_and_column(v: Node) -> tuple[Node, Node]:
    stack, size = v.shape[:-1], sympy.Integer(2)
    matrix, vector = (
        INPUT(Role.VARIABLE, name, stack + own, Level.CALL) for name, own in (("definite", (size,) * 2), ("b", (size,)))
    )
    return cholesky(matrix), with_axes(vector, 1) if stack else vector


def written_logdet(v: Node) -> Node:
    factor, _ = _factor_and_column(v)
    return arrays.sum_of(elementwise.log(diag(factor))) if factor.rank > 2 else logdet(factor)


def written_solve(v: Node) -> Node:
    factor, column = _factor_and_column(v)
    both = solve(transposed(factor), solve(factor, column))
    return both.operands[0] if factor.rank > 2 else both


def written_squares(v: Node) -> Node:
    white = solve(*_factor_and_column(v))
    return arrays.sum_of(elementwise.power(white, 2), (1, 2) if white.rank > 1 else None)


def written_product(v: Node) -> Node:
    factor, vector = _factor_and_column(arrays.zeros(v.shape[-1:]))
    inverse = inv(*factor.operands)
    return matmul(inverse, vector) if v.rank > 1 else matmul(vector, inverse)
