"""`sg.Surface`: the set where constraints on a state are 0."""

from __future__ import annotations

from typing import Any

import sympy

from ...errors import ModelError
from ...ir import STATE, DType, Node, constant, show
from ...ir.operations import WIENER, arrays, elementwise, is_draw, is_stratonovich
from ...ir.operations.increments import SURFACE_BROWNIAN, TANGENT_PART, Order, orders_in
from ...ir.operations.timeline import read_at_this_step
from ...ir.shapes import size_of
from ..conversion import as_node_for
from ..values import Value, as_value


class Surface:
    """The set of values of the state `x` where `constraint` is 0, with the metric of the space around it.

    `constraint` is a scalar or an equation, or an array or a list of independent ones. A state whose `.d` reads
    `brownian` or `project` is held on the surface: it moves by the tangent part of its `.d`, and returns after each
    step. It must start there.
    """

    def __init__(self, x: Any, constraint: Any) -> None:
        if not isinstance(x, Value) or x.node.op is not STATE or x.node.dtype.is_integer:
            raise ModelError(
                "a surface needs one whole state of real numbers",
                "declare `x = sg.state(3)`, and write the constraint in its entries, as in `sg.Surface(x, x @ x - 1)`",
            )
        self._state, self._values = x.node, _values_of(constraint)
        count, room = size_of(self._values.shape), size_of(x.node.shape)
        if (count - room).is_nonnegative:
            raise ModelError(
                f"a surface needs fewer constraints than its state has entries, and has {count} for {room}",
                "keep only independent ones: of a symmetric matrix such as `R.T @ R - sg.eye(3)`, one triangle",
            )
        read = read_at_this_step(self._values)
        if x.node not in read:
            raise ModelError("the constraint does not read the surface's state", "write it in that state itself")
        if any(_varies_by_itself(node) for node in read if node is not x.node):
            raise ModelError(
                "a surface cannot move, so its constraint cannot read other states, series, `sg.time` or draws made "
                "at each step",
                "read only its state, parameters and data; join states that a constraint ties into one",
            )

    def project(self, v: Any) -> Value:
        """The part of `v`, which is shaped like the state, that is tangent to the surface at the state."""
        return Value(TANGENT_PART.build([self._shaped_like_the_state("project", v), self._state, self._values]))

    def brownian(self, dW: Any) -> Value:
        """The increment of Brownian motion, whose generator is ½Δ. `brownian(s * dW)`, for a scalar s, has ½s²Δ."""
        noise, scale = _noise_and_scale(self._shaped_like_the_state("brownian", dW))
        if noise.op is not WIENER or is_stratonovich(noise) or orders_in(scale)[scale] is Order.LINEAR:
            raise ModelError(
                "`brownian` takes Wiener increments in Itô's sense, as they were declared or times a scalar",
                "declare `dW = sg.wiener(…)` with the state's shape and pass `dW`; for other noise, use `project`",
            )
        return Value(SURFACE_BROWNIAN.build([noise, self._state, self._values, scale]))

    def _shaped_like_the_state(self, method: str, thing: Any) -> Node:
        if (node := as_node_for(self._state.shape, thing)).shape != self._state.shape:
            raise ModelError(
                f"`{method}` takes a value of the state's shape {show(self._state.shape)}, and got {show(node.shape)}",
                "give it an entry for each of the state's, and not for each dimension of the surface",
            )
        return node


def _values_of(constraint: Any) -> Node:
    """One scalar, or a vector of several."""
    parts = [as_value(part).node for part in (constraint if isinstance(constraint, list | tuple) else [constraint])]
    parts = [elementwise.subtract(*part.operands) if part.op is elementwise.equal else part for part in parts]
    if not parts or any(part.dtype is DType.CONDITION for part in parts):
        raise ModelError(
            "a surface takes equations, or the values that are 0 on it", "write `left - right` or `Eq(left, right)`"
        )
    count = sympy.Add(*(size_of(part.shape) for part in parts))
    if not count.is_Integer:
        raise ModelError(
            f"a surface needs a fixed number of constraints, and has {count}", "declare that size as an int"
        )
    if count == 1:
        return arrays.reshape(parts[0], ())
    return arrays.concat([arrays.reshape(part, (size_of(part.shape),)) for part in parts])


def _varies_by_itself(node: Node) -> bool:
    return bool(node.level.clock) and (is_draw(node) or not any(x.level.clock for x in node.operands))


def _noise_and_scale(node: Node) -> tuple[Node, Node]:
    if node.op in (elementwise.multiply, elementwise.divide):
        orders = [node.operands] if node.op is elementwise.divide else [node.operands, node.operands[::-1]]
        for array, factor in orders:
            if not factor.rank:
                noise, scale = _noise_and_scale(array)
                return noise, node.op.build([scale, factor])
    return node, constant(1)
