"""A gradient inside a model. It is a node of the graph until reverse mode replaces it."""

from __future__ import annotations

from ...errors import ModelError
from ..equations import topological_order
from ..graph import STATE, Node, Operation, constant
from ..shapes import Shape
from ..types import DType
from . import arrays, elementwise


class _Gradient(Operation):
    def shape(self, scalar: Node, x: Node) -> Shape:  # type: ignore[override]
        return x.shape


GRADIENT = _Gradient("grad")


def gradient_node(scalar: Node, x: Node) -> Node:
    if (view := arrays.view_of(x)) and not (view.stretches or view.has_picks):
        # The scalar may read these entries through the whole array.
        return x.op.build([gradient_node(scalar, *x.operands)], x.attributes)
    is_an_index = arrays.index_bound(x) is not None or (x.op is STATE and x.dtype.is_integer)
    if x.op in (constant, elementwise.negative) or arrays.is_broadcast(x) or x.dtype is DType.CONDITION or is_an_index:
        raise ModelError(
            "`sg.grad` cannot differentiate for a constant, an index, or a value that is only negated or repeated",
            "differentiate for the real value that it is made from",
        )
    if x not in topological_order([scalar]):
        raise ModelError(
            "the first argument of `sg.grad` is not computed from the second",
            "differentiate for a value that the scalar reads at this step, or write 0",
        )
    return GRADIENT.build([scalar, x])
