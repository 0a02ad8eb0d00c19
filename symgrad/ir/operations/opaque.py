"""Opaque routines, such as factorisations: operations that act on each array of a stack as a whole."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import sympy

from ..graph import Node, Operation
from ..numbers import HIDDEN
from ..shapes import Shape


class Opaque(Operation):
    """The compiler does not look inside. It calls the support code's function `<name>_in_lanes`, `<name>_in_blocks`
    or `<name>_in_numpy`, with the attributes under their `keywords`.

    The last axes of the result and of each operand are its own, and those before them are stacks that broadcast.
    """

    keywords: tuple[str, ...] = ()
    #: Its multiply-adds, as a multiple of the cube of the matrix's size.
    cubes = sympy.Rational(1, 3)

    def own_ranks(self, node: Node) -> tuple[int, ...]:
        """Of the result, and then of each operand."""
        return (2,) * (1 + len(node.operands))

    def stack(self, node: Node) -> Shape:
        return node.shape[: node.rank - self.own_ranks(node)[0]]

    def options(self, node: Node) -> dict[str, Any]:
        return dict(zip(self.keywords, node.attributes, strict=True))

    def work(self, node: Node) -> sympy.Expr:
        """The multiply-adds for one array of the stack."""
        return self.cubes * node.operands[0].shape[-1] ** 3

    def workspace(self, node: Node) -> list[Shape]:
        """The shapes of the buffers that its kernel takes after the operands."""
        return []

    def masked_adjoint(self, node: Node, cotangent: Node, position: int, masked: Callable[[Node], Node]) -> Node:
        """`masked` takes a value with the stack of `node`, and clears what is not finite where the cotangent is 0."""
        return masked(self.adjoint(node, cotangent, position))


def as_stack(matrix: np.ndarray) -> np.ndarray:
    """For a meaning: with the hidden axes before those of the matrix, as NumPy has them, or back again."""
    return np.moveaxis(matrix, (-4, -3), HIDDEN)
