"""The form that each node takes when it is read as mathematics, apart from any notation."""

from __future__ import annotations

from collections.abc import Container

import numpy as np
import sympy

from ...ir import ONE, TABLE, Node, constant, constant_value
from ...ir.lengths import own_steps
from ...ir.operations import ADVANCE, GEOMETRIC, WIENER, arrays, definite, elementwise, matrices, norms, timeline
from ...ir.operations.elementwise import Elementwise
from ...ir.operations.integers import Guard, floor_divide, remainder
from ...ir.operations.opaque import Opaque
from ...ir.operations.pools import SAMPLE_COUNT, for_each_example
from ...ir.operations.products import product
from ...ir.operations.running import cumsum
from ...ir.operations.softmax import max_of
from ..rules.shifts import shift
from .forms import STEPS, Form, Label, Moment, form
from .products import contraction
from .views import moved

#: A constant array with more entries than this is shown by its shape.
_LARGEST_TABLE = 16


def form_of(node: Node, named: Container[Node]) -> Form:
    """The form of one operation. It may take in operands that are not `named`, as a product does in a dot product."""
    op, operands = node.op, node.operands
    if op is constant:
        return form("same", node.attributes[0])
    if op is TABLE:
        return _table(node)
    if isinstance(op, Elementwise):
        return _composite_reduction(node, named) or _elementwise(node, op)
    if isinstance(op, Guard) or op is for_each_example:
        return form("same", *operands)
    if op is product:
        return contraction(node, named)
    if isinstance(op, Opaque):
        return _matrix_function(node, op)
    if over_time := _over_time(node):
        return over_time
    if node is timeline.DT or op is WIENER:
        return form("same", Label(node.leaf.name if op is WIENER else "dt"))
    if node is SAMPLE_COUNT:
        return form("same", Label("samples"))
    if op is ADVANCE and operands[2:]:
        return form("add", form("add", operands[0], operands[2]), operands[1])
    if op in (ADVANCE, GEOMETRIC):
        return form("add", *operands) if op is ADVANCE else form("same", operands[0])
    if op is arrays.sum_of and (inner := operands[0]).op is elementwise.multiply and inner not in named:
        a, b = inner.operands
        if a.rank == 1 and a.shape == b.shape:
            return form("dot", form("transpose", a), b)
    if (matrix := matrices.matrix_of_diagonal(node)) and operands[0] not in named:
        return form("diag", matrix)
    if op in (arrays.gather, arrays.scatter, arrays.concat):
        return moved(node, named)
    if op is cumsum:
        axis, backward = node.attributes
        return form("reverse_cumsum" if backward else "cumsum", *operands, *_along(node, (axis,)))
    extras = [a for a in node.attributes if isinstance(a, sympy.Expr)]
    if operands and node.attributes and type(axes := node.attributes[0]) is tuple and operands[0].rank > 1:
        is_softmax_of_all = node.shape == operands[0].shape and len(axes) == node.rank
        extras += [form("axis", form("new axis"))] if is_softmax_of_all else _along(operands[0], axes)
    return form(op.name, *operands, *extras)


def _over_time(node: Node) -> Form | None:
    op, operands = node.op, node.operands
    if op in (timeline.total, timeline.peak, timeline.stack_over_time):
        clock = node.attributes[0].clock
        return form(op.name, Moment(clock), Moment(clock, STEPS), *operands)
    if op in (timeline.time_on, timeline.step_number):
        return form("subtract", Moment(*node.attributes), ONE)
    if op is timeline.step_count:
        return form("same", Moment(node.attributes[0], STEPS))
    if op is shift:
        return form("shifted", *operands, Moment(node.level.clock, offset=node.attributes[0]))
    return _own_row(node) if op is arrays.gather and len(operands) == 2 else None


def _own_row(node: Node) -> Form | None:
    """A subscript counts from 0, so the row of step t would read as that of t - 1."""
    x, index = node.operands
    step = index.operands[0] if isinstance(index.op, Guard) else index
    if step.op not in (timeline.time_on, timeline.step_number) or x.shape[0] != own_steps(*step.attributes):
        return None
    return form("row of", Moment(*step.attributes), x) if node is arrays.take(x, index) else None


def _along(x: Node, axes: tuple[int, ...]) -> list[Form]:
    """Without an axis a reduction reads as over all entries, and a softmax as along the last axis."""
    numbers = list(map(sympy.Integer, axes))
    return [] if len(axes) == x.rank else [form("axis", form("tuple", *numbers) if axes[1:] else numbers[0])]


def _composite_reduction(node: Node, named: Container[Node]) -> Form | None:
    """A norm or a minimum, unless one of its steps has a name."""
    outer = node.operands[0]
    if not outer.operands or outer in named or (inner := outer.operands[0]) in named:
        return None
    is_minimum = outer.op is max_of and node.op is inner.op is elementwise.negative
    if not (is_minimum or norms.norm_of(node)):
        return None
    return form("min" if is_minimum else "norm", *inner.operands, *_along(inner, *outer.attributes))


def _matrix_function(node: Node, op: Opaque) -> Form:
    """A stack keeps the function's name, since a power or a product would not say which axes it takes."""
    (matrix, *others), name = node.operands, op.name.removeprefix("definite_")
    read = form("sym", matrix) if op in definite.OF_DEFINITE_MATRICES else matrix
    if name in ("solve", "inv", "mahalanobis") and not op.stack(node):
        solution = form("times", form("inverse", read), *others) if others else form("inverse", read)
        return form("dot", form("transpose", *others), solution) if op is definite.mahalanobis else solution
    if name == "solve" and node.attributes == (1,):
        name = "solve_vectors"
    return form("expm_derivative" if name == "expm" and others else name, read, *others)


def _table(node: Node) -> Form:
    shape, entries = node.attributes
    if len(entries) > _LARGEST_TABLE:
        return form("table", *shape)
    rows = np.reshape(entries, (int(shape[0]), -1))
    matrix = form(
        "column", *(form("cells", *(constant_value(constant(float(entry))) for entry in row)) for row in rows)
    )
    # A matrix of one column would read as a vector.
    return matrix if len(shape) == 1 or (len(shape) == 2 and shape[1] != 1) else form("reshape", matrix, *shape)


def _elementwise(node: Node, op: Elementwise) -> Form:
    a, b = node.operands[0], node.operands[-1]
    if op is elementwise.multiply:
        if a.rank and b.rank:
            return form("entrywise", a, b)
        a, b = sorted((a, b), key=lambda factor: (factor.op is not constant, factor.rank > 0))
        if (share := constant_value(a)) is not None and share.is_Rational and share.p == 1 and share.q < 1000:
            return form("divide", b, 1 / share)
        return form("times", a, b)
    if op is floor_divide:
        return form("floor", form("divide", a, b))
    if op is remainder:
        return form("mod", a, b)
    if op in (elementwise.power, norms.square):
        b = constant(2) if op is norms.square else b
        is_square = constant_value(b) == 2
        return form("entrywise power", a, b) if a.rank == 2 else form("square", a) if is_square else form("power", a, b)
    if op is elementwise.where:
        chosen = node.operands[1]
        if node.rank == 2 and node.shape[0] == node.shape[1] and node is matrices.eye(node.shape[0]):
            return form("identity", node.shape[0])
        if chosen.rank == 1 and node.shape == chosen.shape * 2 and node is matrices.diag(chosen):
            return form("diag", chosen)
        if chosen.rank >= 2 and node is matrices.tril(chosen):
            return form("tril", chosen)
        if (constant_value(chosen), constant_value(b)) == (1, 0):
            return form("indicator", a)
    if op in elementwise.ARITHMETIC or op is elementwise.where or isinstance(op, elementwise.Logical):
        return form(op.name, *node.operands)
    return form(op.head.__name__, *node.operands)
