"""Reads a contraction as a product of stacks of matrices, whose columns run along memory."""

from __future__ import annotations

from typing import Any, NamedTuple

from ...ir import Level, Node
from ...ir.lengths import clocks_in
from ...ir.operations import total
from ...ir.operations.arrays import gather
from ...ir.operations.products import lengths_of
from ..storage import is_view


class Tiling(NamedTuple):
    """The indices of a contraction by group, without those of length 1. `right` is the operand with the columns.

    `points` is the group that the points of a stage join, if they can be taken together.
    """

    right: int
    batch: str
    rows: str
    inner: str
    columns: str
    points: str

    @property
    def indices(self) -> str:
        return self.batch + self.rows + self.inner + self.columns


def long_indices(node: Node) -> tuple[str, str, str]:
    """Those of a contraction's operands and of its result."""
    lengths = lengths_of(node)
    of_a, of_b, of_result = ("".join(k for k in own if lengths[k] != 1) for own in node.attributes)
    return of_a, of_b, of_result


def is_stack(node: Node) -> bool:
    """Whether it is a stack of matrices, or has an axis as long as a stack over time."""
    return node.rank > 2 or bool(clocks_in(*node.shape))


def has_own_lengths(node: Node) -> bool:
    """Whether the indices of a contraction are longer in some rows than in others."""
    return bool(clocks_in(*lengths_of(node).values()))


def is_shared_by_steps(x: Node, node: Node) -> bool:
    """Whether it is a factor of the contraction `node` that a row's steps take through the tiles together."""
    return x.level is Level.ROW < node.level and has_own_lengths(node)


def is_summed_in_tiles(node: Node, user: Node) -> bool:
    """Whether `user` is a total whose points can be more terms of the contraction."""
    return user.op is total and (user.level is Level.CALL or has_own_lengths(node))


def tiling(node: Node, along: str, is_total: bool, is_scattered: bool = False, in_scan: bool = False) -> Tiling | None:
    """With vectors `along` an index of the result. None unless a tile would use each factor several times.

    One that `is_scattered` needs no sum, since the tiles then spare it being formed.
    """
    *of_operands, of_result = long_indices(node)
    if not along or all(along in own for own in of_operands):
        return None
    right = int(along in of_operands[1])
    of_a, of_b = of_operands[1 - right], of_operands[right]
    factor = node.operands[right]
    is_shared = factor.level is Level.CALL < node.level or (is_shared_by_steps(factor, node) and not in_scan)
    points = "inner" if is_total else "rows" if is_shared else ""
    # Neighbouring rows and terms should lie close together in the left factor.
    places = {k: _depth(node.operands[1 - right], node.attributes[1 - right].index(k)) for k in of_a}
    of_a = "".join(sorted(of_a, key=places.__getitem__))
    batch, rows = ("".join(k for k in of_a if k in of_result and (k in of_b) == both) for both in (True, False))
    inner = "".join(k for k in of_a if k not in of_result)
    columns = "".join(k for k in of_result if k not in of_a and k != along) + along
    has_all = (rows or points == "rows") and (inner or is_total or is_scattered)
    return Tiling(right, batch, rows, inner, columns, points) if has_all else None


def is_strided(node: Node) -> bool:
    """Whether it is a view that an offset and strides give."""
    return node.op is gather and is_view(node) and len(node.operands) == 1


def base_of(node: Node) -> Node:
    return base_of(node.operands[0]) if is_strided(node) else node


def last_long_axis(node: Node) -> int:
    return max((axis for axis, length in enumerate(node.shape) if length != 1), default=node.rank - 1)


def moves(node: Node, axis: int) -> dict[int, Any]:
    """How far a step along an axis goes in each axis of the array under the views."""
    if not is_strided(node):
        return {axis: 1}
    (view,) = node.attributes
    found: dict[int, Any] = {}
    for counter, _ in view.own_coordinates[axis].terms:
        for source, at in enumerate(view.coordinates):
            if step := dict(at.terms).get(counter):
                for deeper, stride in moves(node.operands[0], source).items():
                    found[deeper] = found.get(deeper, 0) + step * stride
    return found


def contiguous_axes(node: Node) -> list[int]:
    """The axes that run along memory. A window has two."""
    return [axis for axis in range(node.rank) if moves(node, axis) == {last_long_axis(base_of(node)): 1}]


def _depth(node: Node, axis: int) -> int:
    return max(moves(node, axis), default=-1)
