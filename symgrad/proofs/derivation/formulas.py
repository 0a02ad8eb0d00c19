"""The form that each node takes when it is read as mathematics, apart from any notation."""

from __future__ import annotations

from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np
import sympy

from ...ir import TABLE, Node, constant, constant_value
from ...ir.index_maps import Coordinate, IndexMap
from ...ir.operations import ADVANCE, GEOMETRIC, WIENER, arrays, definite, elementwise, matrices, timeline
from ...ir.operations.elementwise import Elementwise
from ...ir.operations.opaque import Opaque
from ...ir.operations.products import product, summed_indices

#: A constant array with more entries than this is shown by its shape.
_LARGEST_TABLE = 16
#: The loss, the number of steps and the step. Python rewrites these letters in a name, so no user's name has them.
LOSS, STEPS, STEP = "ℒ", "𝒯", "𝓉"


class Label(NamedTuple):
    """A name on the page. `kind` is value, cotangent, carry, gradient or seed. `copy` counts a name's rebindings."""

    name: str
    time: str = ""
    kind: str = "value"
    copy: int = 1


class Form(NamedTuple):
    """`parts` are nodes, forms, labels and SymPy expressions. A `kind` with no notation is a function."""

    kind: str
    parts: tuple[Any, ...] = ()

    def nodes(self) -> list[Node]:
        nested = (part.nodes() if isinstance(part, Form) else [part] for part in self.parts)
        return [part for parts in nested for part in parts if isinstance(part, Node)]


def _form(kind: str, *parts: Any) -> Form:
    return Form(kind, parts)


def form_of(node: Node, named: Container[Node]) -> Form:
    """The form of one operation. It may take in operands that are not `named`, as a product does in a dot product."""
    op, operands = node.op, node.operands
    if op is constant:
        return _form("same", node.attributes[0])
    if op is TABLE:
        return _table(node)
    if isinstance(op, Elementwise):
        return _elementwise(node, op)
    if op is product:
        return _product(node)
    if isinstance(op, Opaque):
        return _matrix_function(node, op)
    if op is timeline.total:
        return _form("total", *operands)
    if node in (timeline.TIME, timeline.STEP_NUMBER):
        return _form("time")
    if node is timeline.DT or op is WIENER:
        return _form("same", Label(node.leaf.name if op is WIENER else "dt"))
    if op in (ADVANCE, GEOMETRIC):
        return _form("add", *operands) if op is ADVANCE else _form("same", operands[0])
    if op is arrays.sum_of and (inner := operands[0]).op is elementwise.multiply and inner not in named:
        a, b = inner.operands
        if a.rank == 1 and a.shape == b.shape:
            return _form("dot", _form("transpose", a), b)
    if op is arrays.sum_of and (inner := operands[0]).op is elementwise.where and inner not in named:
        matrix = inner.operands[1]
        if matrix.rank == 2 and matrix.shape[0] == matrix.shape[1] and node is matrices.diag(matrix):
            return _form("diag", matrix)
    if op.linear and (moved := _moved(node, named)):
        return moved
    extras = [a for a in node.attributes if isinstance(a, sympy.Expr)]
    if operands and node.attributes and type(axes := node.attributes[0]) is tuple and operands[0].rank > 1:
        # Without an axis a reduction reads as over all entries, and a softmax as along the last axis.
        if len(axes) == 1:
            extras.append(_form("axis", sympy.Integer(axes[0])))
        elif node.shape == operands[0].shape:
            extras.append(_form("axis", _form("new axis")))
    return _form(op.name, *operands, *extras)


def _matrix_function(node: Node, op: Opaque) -> Form:
    """A stack keeps the function's name, since a power or a product would not say which axes it takes."""
    (matrix, *others), name = node.operands, op.name.removeprefix("definite_")
    read = _form("sym", matrix) if op in definite.OF_DEFINITE_MATRICES else matrix
    if name in ("solve", "inv", "mahalanobis") and not op.stack(node):
        solution = _form("times", _form("inverse", read), *others) if others else _form("inverse", read)
        return _form("dot", _form("transpose", *others), solution) if op is definite.mahalanobis else solution
    if name == "solve" and node.attributes == (1,):
        name = "solve_vectors"
    return _form("expm_derivative" if name == "expm" and others else name, read, *others)


def _table(node: Node) -> Form:
    shape, entries = node.attributes
    if len(entries) > _LARGEST_TABLE:
        return _form("table", *shape)
    rows = np.reshape(entries, (int(shape[0]), -1))
    return _form(
        "column", *(_form("cells", *(constant_value(constant(float(entry))) for entry in row)) for row in rows)
    )


def _elementwise(node: Node, op: Elementwise) -> Form:
    a, b = node.operands[0], node.operands[-1]
    if op is elementwise.multiply:
        if a.rank and b.rank:
            return _form("entrywise", a, b)
        a, b = sorted((a, b), key=lambda factor: (factor.op is not constant, factor.rank > 0))
        if (share := constant_value(a)) is not None and share.is_Rational and share.p == 1 and share.q < 1000:
            return _form("divide", b, 1 / share)
        return _form("times", a, b)
    if op is elementwise.power:
        is_square = constant_value(b) == 2
        return (
            _form("entrywise power", a, b) if a.rank == 2 else _form("square", a) if is_square else _form("power", a, b)
        )
    if op is elementwise.where:
        chosen = node.operands[1]
        if node.rank == 2 and node.shape[0] == node.shape[1] and node is matrices.eye(node.shape[0]):
            return _form("identity", node.shape[0])
        if chosen.rank == 1 and node.shape == chosen.shape * 2 and node is matrices.diag(chosen):
            return _form("diag", chosen)
        if chosen.rank == 2 and node is matrices.tril(chosen):
            return _form("tril", chosen)
        if (constant_value(chosen), constant_value(b)) == (1, 0):
            return _form("indicator", a)
    if op in elementwise.ARITHMETIC or op is elementwise.where or isinstance(op, elementwise.Logical):
        return _form(op.name, *node.operands)
    return _form(op.head.__name__, *node.operands)


def _product(node: Node) -> Form:
    (a, b), (of_a, of_b, _) = node.operands, node.attributes
    if not summed_indices(node):
        return _form("times", a, _form("transpose", b))
    if len(of_a) == 1:
        a, b, of_a, of_b = b, a, of_b, of_a
    left, right = (a if of_a[-1] == "k" else _form("transpose", a)), (b if of_b[0] == "k" else _form("transpose", b))
    return _form("times", left, right)


def _moved(node: Node, named: Container[Node]) -> Form | None:
    """The operations that move entries."""
    op, x = node.op, node.operands[0]
    if op is arrays.concat:
        is_lifted = [part not in named and _is_one_number(part) for part in node.operands]
        parts = [part.operands[0] if lifted else part for part, lifted in zip(node.operands, is_lifted, strict=True)]
        return _form("row" if node.attributes[0] else "column", *parts)
    if op is arrays.scatter and node.shape[1:] == x.shape and node.attributes[0].coordinates[0].pick:
        unit = _form("unit", node.operands[1])
        if x.rank:
            return _form("times", unit, _form("transpose", x))
        return unit if constant_value(x) == 1 else _form("times", x, unit)
    if op is arrays.scatter and len(node.operands) == 2:
        axis = len(_through_picks(*node.attributes)) - 1
        along = [_form("axis", sympy.Integer(axis))] if axis else []
        return _form("scatter", *node.operands, node.shape[axis], *along)
    if not (view := arrays.view_of(node)):
        return None
    if view.has_picks:
        return _form(
            "index",
            x,
            _form("list", *(node.operands[at.pick] if at.pick else _form("all") for at in _through_picks(view))),
        )
    if view.span:
        axis, start, length = view.span
        return _along(x, axis, _form("range", start, start + length))
    if entry := _entry(node, named):
        whole, axis, place = entry
        if whole not in named and (outer := _entry(whole, named)):
            return _form("index", outer[0], _form("list", *((place, outer[2]) if outer[1] else (outer[2], place))))
        return _along(whole, axis, place)
    if view.permutation == (1, 0):
        return _form("transpose", x)
    if view.is_reshape and x.rank == 1 and node.rank == 2 and 1 in node.shape:
        return _form("transpose", x) if node.shape[0] == 1 else _along(x, 1, _form("new axis"))
    if view.is_broadcast:
        ones = _form("ones", _form("list", *node.shape))
        if constant_value(x) in (0, 1):
            return ones if constant_value(x) else _form("zeros", _form("list", *node.shape))
        return _form("entrywise", ones, x) if x.rank else _form("times", x, ones)
    if view.is_reshape:
        return _form("reshape", x, *node.shape) if node.rank else _form("sum", x)
    return None


def _through_picks(view: IndexMap) -> tuple[Coordinate, ...]:
    return view.coordinates[: 1 + max(axis for axis, at in enumerate(view.coordinates) if at.pick)]


def _is_one_number(node: Node) -> bool:
    return arrays.is_broadcast(node) and set(node.shape) == {1} and not node.operands[0].rank


def _entry(node: Node, named: Container[Node]) -> tuple[Node, int, sympy.Expr] | None:
    """The array, the axis and the position, if `node` is one entry or one row or column."""
    if not arrays.is_reshape(node) or not (span := arrays.span_of(x := node.operands[0])) or x in named:
        return None
    axis, start, length = span
    is_entry = length == 1 and node.shape == x.shape[:axis] + x.shape[axis + 1 :]
    return (x.operands[0], axis, start) if is_entry else None


def _along(x: Node, axis: int, key: Any) -> Form:
    return _form("index", x, _form("list", *[_form("all")] * axis, key))
