"""Matrix products, as contractions over named indices: the adjoint of one is another."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...errors import ModelError
from ..graph import Node, Operation
from ..shapes import Shape, show
from .arrays import sum_of, transpose
from .elementwise import multiply

# mypy: disable-error-code="override"


class _Product(Operation):
    """Its attributes are the indices of its two operands and of its result, as in `einsum`."""

    def __call__(self, a: Node, b: Node, of_a: str, of_b: str, of_result: str) -> Node:
        if a.op is transpose:
            a, of_a = a.operands[0], of_a[::-1]
        if b.op is transpose:
            b, of_b = b.operands[0], of_b[::-1]
        # One spelling for each product, so that equal ones are computed once: i and j index the result.
        letters = {**dict.fromkeys(of_a + of_b, "k"), **dict(zip(of_result, "ij", strict=False))}
        of_a, of_b, of_result = ("".join(map(letters.__getitem__, indices)) for indices in (of_a, of_b, of_result))
        if "i" in of_b:
            a, b, of_a, of_b = b, a, of_b, of_a
        return self.build([a, b], (of_a, of_b, of_result))

    def shape(self, a: Node, b: Node, of_a: str, of_b: str, of_result: str) -> Shape:
        lengths = dict(zip(of_a + of_b, a.shape + b.shape, strict=True))
        return tuple(lengths[index] for index in of_result)

    def meaning(self, a: Any, b: Any, of_a: str, of_b: str, of_result: str) -> Any:
        if "k" not in of_a:
            return np.multiply.outer(a, b)
        return np.tensordot(a, b, (of_a.index("k"), of_b.index("k")))

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        indices = node.attributes
        return product(cotangent, node.operands[1 - position], indices[2], indices[1 - position], indices[position])

    def tangent(self, node: Node, tangent: Node, position: int) -> Node:
        a, b = node.operands
        return product(a, tangent, *node.attributes) if position else product(tangent, b, *node.attributes)


product = _Product("product")


def matmul(a: Node, b: Node) -> Node:
    """`a @ b`, for vectors and matrices."""
    if not a.rank or not b.rank:
        raise ModelError("`@` needs vectors or matrices, and one side is a scalar", "use `*` to scale")
    if a.shape[-1] != b.shape[0]:
        raise ModelError(
            f"`@` needs equal inner dimensions, and the shapes are {show(a.shape)} and {show(b.shape)}",
            "declare both with the same size, or transpose one with `.T`",
        )
    if a.rank == b.rank == 1:
        return sum_of(multiply(a, b))
    rows, columns = "i" * (a.rank - 1), "j" * (b.rank - 1)
    return product(a, b, rows + "k", "k" + columns, rows + columns)


def outer(a: Node, b: Node) -> Node:
    if a.rank != 1 or b.rank != 1:
        raise ModelError(
            f"`sg.outer` takes two vectors, and the shapes are {show(a.shape)} and {show(b.shape)}",
            "use `*` for a scalar and `@` for a matrix",
        )
    return product(a, b, "i", "j", "ij")
