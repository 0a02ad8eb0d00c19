"""Follows every unit direction at once: each tangent gains a last axis, with a column for each entry of the parameters.

A product with a vector then has the directions as its columns, and one with the directions themselves is only a copy.
So the Hessian of a regression is a single matrix product.
"""

from __future__ import annotations

from collections.abc import Sequence

import sympy

from ...ir import INPUT, Equations, Level, Node, Role
from ...ir.operations import arrays, elementwise, product, total
from ...ir.operations.elementwise import Elementwise, equal, multiply, scale, where
from ...ir.operations.running import cumsum
from ...ir.shapes import ONE, size_of
from .columns import matrices_of

_LINEAR = (arrays.gather, arrays.scatter, arrays.concat, arrays.sum_of, cumsum, product, total)


def has_columns(equations: Equations, directions: Sequence[Node]) -> bool:
    """Whether `with_columns` takes these equations, and each row's tangents would be no more than a matrix."""
    moved = equations.dependents(directions)
    formed = {x for node in moved if node.op is not total for x in node.operands} | {*equations.results.values()}
    is_taken = all(node.op in _LINEAR or isinstance(node.op, Elementwise) or not node.operands for node in moved)
    ranks = (node.rank + (node in formed) - (node.level is Level.CALL) for node in moved)
    return is_taken and not equations.recurrences and max(ranks) <= 2


def with_columns(equations: Equations, directions: Sequence[Node]) -> Equations:
    """The results are tangents along `directions`, whose entries in order become the columns."""
    sizes = [size_of(node.shape) for node in directions]
    flat = INPUT(Role.VARIABLE, "directions", (sympy.Add(*sizes),), Level.CALL)
    parts = {
        node: arrays.reshape(arrays.slice_of(flat, 0, sympy.Add(*sizes[:k]), sizes[k]), node.shape)
        for k, node in enumerate(directions)
    }
    equations = equations.rewrite(parts.get)
    # A row's columns in one array make one product, where their parts would make one each.
    matrices = matrices_of(equations.results, flat, is_dense=lambda node: bool(node.level) and not node.rank)
    return equations.with_results(matrices).rewrite(_as_outer_product)


def along(matrix: Node, directions: Sequence[Node]) -> Node:
    """The tangent that its columns give."""
    flat = arrays.concat([arrays.reshape(x, (size_of(x.shape),)) for x in directions])
    return arrays.sum_of(multiply(matrix, flat), [matrix.rank - 1])


def _as_outer_product(node: Node) -> Node | None:
    """The sum over rows of a vector times the columns, which is then one matrix product."""
    if (
        node.op is not total
        or node.rank != 2
        or (term := arrays.unstretched(node.operands[0])).op not in (multiply, scale)
    ):
        return None
    columns, vector = sorted(term.operands, key=lambda x: x.rank)
    if columns.shape != node.shape[1:] or vector.shape != (node.shape[0], ONE):
        return None
    vector = arrays.reshape(vector, node.shape[:1])
    if term.op is scale:
        # A row that a `where` discards has tangents of 0, and a vector that need not be finite.
        vector = where(equal(arrays.sum_of(elementwise.absolute(columns)), 0), 0, vector)
    return total.build([product(vector, columns, "i", "j", "ij")], node.attributes)
