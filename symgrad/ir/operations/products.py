"""Every product of two arrays is a contraction over named indices. The adjoint of one is another."""

from __future__ import annotations

from typing import Any

import numpy as np
import sympy

from ...errors import ModelError
from ..graph import Node, Operation
from ..numbers import Numbers
from ..shapes import ONE, Shape, broadcast_shapes, show
from .arrays import reshape, sum_of, transpose, view_of
from .elementwise import multiply

# mypy: disable-error-code="override"

#: The letters of a contraction's result, and those that it sums over.
KEPT, SUMMED = "ijabcdef", "klmnopqr"


class _Contraction(Operation):
    """Its attributes are the indices of its two operands and of its result, as in `einsum`.

    Each index stands in at least two of the three, and at most once in any.
    """

    def __call__(self, a: Node, b: Node, of_a: str, of_b: str, of_result: str) -> Node:
        (a, of_a), (b, of_b) = _untransposed(a, of_a), _untransposed(b, of_b)
        # One spelling for each product, so that equal ones are computed once.
        if any(index in of_b for index in [index for index in of_result if (index in of_a) != (index in of_b)][:1]):
            a, b, of_a, of_b = b, a, of_b, of_a
        letters = dict(zip(of_result, KEPT, strict=False))
        letters |= zip([index for index in of_a if index not in of_result], SUMMED, strict=False)
        return self.build([a, b], tuple("".join(map(letters.__getitem__, own)) for own in (of_a, of_b, of_result)))

    def shape(self, a: Node, b: Node, of_a: str, of_b: str, of_result: str) -> Shape:
        lengths = dict(zip(of_a + of_b, a.shape + b.shape, strict=True))
        return tuple(lengths[index] for index in of_result)

    def meaning(self, numbers: Numbers, a: Any, b: Any, of_a: str, of_b: str, of_result: str) -> Any:
        return np.einsum(f"{of_a}...,{of_b}...->{of_result}...", a, b)

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        indices = node.attributes
        return product(cotangent, node.operands[1 - position], indices[2], indices[1 - position], indices[position])

    def tangent(self, node: Node, tangent: Node, position: int) -> Node:
        a, b = node.operands
        return product(a, tangent, *node.attributes) if position else product(tangent, b, *node.attributes)

    def terms(self, node: Node) -> sympy.Expr:
        return sympy.Mul(*map(lengths_of(node).__getitem__, summed_indices(node)))


product = _Contraction("contraction")


def _untransposed(x: Node, indices: str) -> tuple[Node, str]:
    if (view := view_of(x)) and (order := view.permutation):
        return x.operands[0], "".join(indices[order.index(axis)] for axis in range(x.rank))
    return x, indices


def lengths_of(node: Node) -> dict[str, sympy.Expr]:
    (a, b), (of_a, of_b, _) = node.operands, node.attributes
    return dict(zip(of_a + of_b, a.shape + b.shape, strict=True))


def summed_indices(node: Node) -> str:
    return "".join(index for index in node.attributes[0] if index in SUMMED)


def aligned(x: Node, indices: str, to: str) -> Node:
    """`x`, whose axes bear these indices, laid out to broadcast against an array whose axes bear those."""
    x = transpose(x, [indices.index(index) for index in to if index in indices])
    lengths = iter(x.shape)
    return reshape(x, tuple(next(lengths) if index in indices else ONE for index in to))


def contract(a: Node, b: Node, of_a: str, of_b: str, of_result: str) -> Node:
    """As `product`, but a dot product, or one with no sum, is written entry by entry."""
    summed = "".join(index for index in of_a if index not in of_result)
    if summed and set(of_a) != set(of_b):
        return product(a, b, of_a, of_b, of_result)
    every = of_a if summed else of_result
    sums = sum_of(multiply(aligned(a, of_a, every), aligned(b, of_b, every)), [*map(every.index, summed)])
    return aligned(sums, "".join(index for index in every if index in of_result), of_result)


def matmul(a: Node, b: Node) -> Node:
    """`a @ b`, for vectors, matrices and stacks of matrices."""
    if not a.rank or not b.rank:
        raise ModelError("`@` needs vectors or matrices, and one side is a scalar", "use `*` to scale")
    shapes = f"the shapes are {show(a.shape)} and {show(b.shape)}"
    if a.shape[-1] != b.shape[-min(b.rank, 2)]:
        fix = "declare both with the same size, or transpose one with `.T`"
        if max(a.rank, b.rank) > 2:
            fix = "`@` takes the last two axes for matrices: name the axes with `sg.einsum`"
        elif not all(length.is_Atom for length in a.shape + b.shape):
            fix += "; weights that are declared after a value can take its length, as in `sg.param(K, x.shape[0])`"
        raise ModelError(f"`@` needs equal inner dimensions, and {shapes}", fix)
    try:
        stack = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ModelError:
        fix = "make the axes before the last two equal or 1, or name the axes with `sg.einsum`"
        raise ModelError(f"`@` needs stacks that broadcast, and {shapes}", fix) from None
    letters = "abcdefgh"[: len(stack)]

    def unstacked(x: Node, own: str) -> tuple[Node, str]:
        """Without the axes that only stretch."""
        kept = [k for k in range(len(own) - x.rank, 0) if x.shape[k - len(own)] == stack[k]]
        shape = (*(stack[k] for k in kept), *x.shape[-len(own) :])
        return reshape(x, shape), "".join(letters[k] for k in kept) + own

    rows, columns = "i"[: a.rank - 1], "j"[: b.rank - 1]
    (a, of_a), (b, of_b) = unstacked(a, rows + "k"), unstacked(b, "k" + columns)
    return contract(a, b, of_a, of_b, letters + rows + columns)


def outer(a: Node, b: Node) -> Node:
    if a.rank != 1 or b.rank != 1:
        raise ModelError(
            f"`sg.outer` takes two vectors, and the shapes are {show(a.shape)} and {show(b.shape)}",
            "use `*` for a scalar and `@` for a matrix",
        )
    return product(a, b, "i", "j", "ij")
