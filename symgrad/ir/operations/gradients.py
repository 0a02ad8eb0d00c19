"""A gradient or a Jacobian inside a model. It is a node of the graph until it is derived."""

from __future__ import annotations

from ...errors import ModelError
from ..equations import topological_order
from ..graph import STATE, Node, Operation, constant
from ..shapes import Shape
from ..types import DType
from . import arrays, elementwise


class _Gradient(Operation):
    def shape(self, value: Node, x: Node) -> Shape:  # type: ignore[override]
        return value.shape + x.shape


GRADIENT = _Gradient("grad")


def function_for(value: Node) -> str:
    """The one that differentiates this value."""
    return "`sg.jacobian`" if value.rank else "`sg.grad`"


def gradient_node(value: Node, x: Node, function: str = "`sg.grad`") -> Node:
    """It has the axes of the value, and then those of `x`."""
    if (view := arrays.view_of(x)) and not (view.stretches or view.has_picks):
        # The value may read these entries through the whole array.
        whole = rotated(gradient_node(value, x.operands[0], function), value.rank)
        for length in value.shape:
            view = view.with_last_axis(length)
        return rotated(arrays.gather(whole, view), x.rank)
    is_an_index = arrays.index_bound(x) is not None or (x.op is STATE and x.dtype.is_integer)
    if x.op in (constant, elementwise.negative) or arrays.is_broadcast(x) or x.dtype is DType.CONDITION or is_an_index:
        raise ModelError(
            f"{function} cannot differentiate for a constant, an index, or a value that is only negated or repeated",
            "differentiate for the real value that it is made from",
        )
    if x not in topological_order([value]):
        raise ModelError(
            f"the first argument of {function} is not computed from the second",
            "differentiate for a value that it reads at this step, or write 0",
        )
    return GRADIENT.build([value, x])


def rotated(x: Node, count: int) -> Node:
    """With its first so many axes last, or if that is negative, its last ones first."""
    axes = list(range(x.rank))
    return arrays.transpose(x, axes[count:] + axes[:count])
