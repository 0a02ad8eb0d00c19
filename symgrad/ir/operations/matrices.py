"""Diagonals and triangles of a matrix, or of each in a stack, and how to tell them in a graph."""

from __future__ import annotations

import enum

import numpy as np
import sympy

from ...errors import ModelError
from ..graph import TABLE, Node, constant_value
from ..index_maps import counter
from ..shapes import ONE, Shape, as_ints, show
from .arrays import arange, reshape, sum_of, transpose, view_of
from .elementwise import Elementwise, add, divide, equal, greater_equal, multiply, negative, scale, subtract, where
from .products import product

#: How many operations are looked through for a triangle.
_DEEPEST = 8


def positions(shape: Shape) -> tuple[Node, Node]:
    """The row and the column of each entry of a matrix."""
    return reshape(arange(shape[-2]), (shape[-2], ONE)), arange(shape[-1])


def _on_diagonal(length: sympy.Expr) -> Node:
    return equal(*positions((length, length)))


def _in_triangle(shape: Shape, diagonal: int) -> Node:
    row, column = positions(shape)
    return greater_equal(add(row, diagonal), column)


def eye(length: sympy.Expr) -> Node:
    return where(_on_diagonal(length), 1, 0)


def tril(x: Node, diagonal: int = 0) -> Node:
    return where(_in_triangle(x.shape, diagonal), x, 0)


def only_diagonal(x: Node) -> Node:
    return where(_on_diagonal(x.shape[-1]), x, 0)


def diag(x: Node) -> Node:
    """A vector as a diagonal matrix, or the diagonal of each square matrix."""
    return only_diagonal(x) if x.rank == 1 else sum_of(only_diagonal(x), [x.rank - 2])


def matrix_of_diagonal(node: Node) -> Node | None:
    """x, if `node` is `diag(x)` for a matrix or a stack."""
    if node.op is not sum_of or node.operands[0].op is not where:
        return None
    x = node.operands[0].operands[1]
    return x if is_square(x) and node is diag(x) else None


def transposed(x: Node) -> Node:
    """Each matrix of a stack."""
    return transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def symmetric_part(x: Node) -> Node:
    return multiply(sympy.S.Half, add(x, transposed(x)))


def with_axes(x: Node, count: int) -> Node:
    """With so many more axes of length 1, at the end."""
    return reshape(x, x.shape + (ONE,) * count) if x.rank else x


def is_square(x: Node) -> bool:
    return x.rank >= 2 and x.shape[-2] == x.shape[-1]


def require_square(name: str, matrix: Node) -> None:
    if not is_square(matrix):
        raise ModelError(
            f"`sg.{name}` needs a square matrix or a stack of them, and the shape is {show(matrix.shape)}",
            "declare its last two dimensions with the same size",
        )


class Triangular(enum.Flag):
    """A diagonal matrix is both."""

    NO = 0
    LOWER = enum.auto()
    UPPER = enum.auto()

    @property
    def transposed(self) -> Triangular:
        return self if self in (Triangular.NO, ~Triangular.NO) else ~self


def triangle_of(node: Node, depth: int = _DEEPEST) -> Triangular:
    """What a square matrix is by the way it is built, whatever the inputs."""
    op, both = node.op, ~Triangular.NO
    if not depth or not is_square(node):
        return Triangular.NO
    if op is TABLE:
        entries = np.reshape(node.attributes[1], as_ints(node.shape))
        return Triangular((not np.triu(entries, 1).any()) + 2 * (not np.tril(entries, -1).any()))

    def of(position: int) -> Triangular:
        x = node.operands[position]
        is_whole = x.shape[-2:] == node.shape[-2:]
        return both if constant_value(x) == 0 else triangle_of(x, depth - 1) if is_whole else Triangular.NO

    if op is where:
        masks = {_in_triangle(node.shape, k): Triangular.LOWER for k in (0, -1)} | {_on_diagonal(node.shape[-1]): both}
        return (of(1) | masks.get(node.operands[0], Triangular.NO)) & of(2)
    if op in (add, subtract, multiply, scale):
        return of(0) & of(1) if op in (add, subtract) else of(0) | of(1)
    if op in (negative, divide):
        return of(0)
    if _keeps_matrices(node):
        return of(0)
    if view_of(node) and ((flipped := transposed(node)) is node.operands[0] or _keeps_matrices(flipped)):
        return of(0).transposed
    return Triangular.LOWER if getattr(op, "is_lower_triangular", False) else Triangular.NO


def _keeps_matrices(node: Node) -> bool:
    """Whether it is a view that takes whole matrices from a stack."""
    if not (view := view_of(node)) or view.axes[-2:] != tuple((n,) for n in view.source[-2:]):
        return False
    last = len(view.lengths) - 1
    return view.coordinates[-2:] == (counter(last - 1), counter(last)) and not any(
        k >= last - 1 for at in view.coordinates[:-2] for k, _ in at.terms
    )


def is_gram(node: Node) -> bool:
    """Whether it is X Xᵀ, or a stack of those."""
    if node.op is not product or not is_square(node):
        return False
    of_a, of_b, (*_, row, column) = node.attributes
    return node.operands[0] is node.operands[1] and column not in of_a and of_a.replace(row, column) == of_b


def is_symmetric(node: Node, depth: int = _DEEPEST) -> bool:
    """Whether each matrix equals its transpose by the way it is built. A scalar does, and a stack of them."""
    if all(length == 1 for length in node.shape[-2:]) or is_gram(node):
        return True
    if not depth or not is_square(node) or not isinstance(node.op, Elementwise):
        return False
    if node.op is add and is_square(first := node.operands[0]) and node.operands[1] is transposed(first):
        return True
    return triangle_of(node) == ~Triangular.NO or all(is_symmetric(x, depth - 1) for x in node.operands)
