"""The entries of a graph over any number of steps, for one example, in index notation.

A state is a tensor on the boundaries 0, …, T between the steps 0, …, T - 1. It enters a step by one of that step's two
boundaries and leaves by the other, as its direction says. A sum over a clock has that clock's own index.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import sympy as sp

from ...ir import INPUT, STATE, Equations, Level, Node, Operation, Shape
from ...ir.lengths import own_steps
from ...ir.numbers import POINTS, alike
from ...ir.operations import product, timeline
from .generic import constant, differential, function
from .index_notation import Indices, entry, summed
from .indices import Entry, tensor

# mypy: disable-error-code="override"

#: A step on a node's clock, or None for a node that is constant in time.
Now: TypeAlias = sp.Expr | None


class _Generic(Operation):
    """A differentiable function of whole arrays, of which nothing else is known. It stays out of the table.

    Its attributes are its name, its shape and, for a Jacobian, the position of an operand.
    """

    def __init__(self) -> None:
        self.name = "generic"

    def __call__(self, name: str, shape: Shape, *operands: Node) -> Node:
        return self.build(operands, (name, shape, None))

    def shape(self, *arguments: Any) -> Shape:
        *operands, _, shape, position = arguments
        return shape if position is None else shape + operands[position].shape

    def meaning(self, numbers: Any, *arguments: Any) -> Any:
        (name, shape, position), operands = arguments[-3:], alike(*arguments[:-3])
        places = [(k, index) for k, x in enumerate(operands) for index in np.ndindex(x.shape[:POINTS])]
        inner = () if position is None else operands[position].shape[:POINTS]
        value = np.empty(shape + inner + operands[0].shape[POINTS:], object)
        for index in np.ndindex(shape + inner):
            slots = [] if position is None else [places.index((position, index[len(shape) :])) + 1]
            own = function(f"{name}{index[: len(shape)]}", *slots)
            for point in np.ndindex(value.shape[POINTS:]):
                value[index + point] = own(*(operands[k][at + point] for k, at in places))
        return value

    def jacobian(self, node: Node, position: int) -> Node:
        return self.build(node.operands, (*node.attributes[:2], position))

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        own, other = "ab"[: node.rank], "cd"[: node.operands[position].rank]
        return product(self.jacobian(node, position), cotangent, own + other, own, other)

    def tangent(self, node: Node, tangent: Node, position: int) -> Node:
        own, other = "ab"[: node.rank], "cd"[: tangent.rank]
        return product(self.jacobian(node, position), tangent, own + other, other, own)


generic = _Generic()


def _tensor_of(node: Node) -> type[Entry]:
    return tensor(node.leaf.key if node.op in (INPUT, STATE) else f"{node.attributes[0]}/{node.attributes[2]}")


def over(level: Level, shape: Shape, body: Callable[[Now, Indices], sp.Expr]) -> sp.Expr:
    """The sum over all entries of an array, and over all steps if its level has a clock."""
    if not level.clock:
        return summed(shape, lambda at: body(None, at))
    return summed([own_steps(level.clock)], lambda step: summed(shape, lambda at: body(step[0], at)))


class Reading:
    """No state is replaced by its recurrence, unless `unfolded` is asked to."""

    def __init__(self, equations: Equations) -> None:
        self.equations = equations

    def entry(self, node: Node, now: Now, at: Indices) -> sp.Expr:
        return entry(node, at, functools.partial(self._beyond_arrays, now))

    def _beyond_arrays(self, now: Now, node: Node, at: Indices) -> sp.Expr:
        op = node.op
        if op is INPUT or op is generic:
            return _tensor_of(node)(now if node.level.clock else 0, *at)
        if op is STATE:
            return _tensor_of(node)(now + int(self.runs_backward(node)), *at)  # type: ignore[operator]
        if op is timeline.step_number:
            return now
        (x,) = node.operands
        if op is timeline.final:
            return _tensor_of(x)(self.ends(x)[1], *at)
        if op is timeline.stack_over_time:
            return self.entry(x, at[0], at[1:])
        if op is timeline.total:
            return over(node.attributes[0], (), lambda step, _: self.entry(x, step, at))
        raise NotImplementedError(f"{op.name} has no entries in index notation")

    def runs_backward(self, state: Node) -> bool:
        return self.equations.recurrences[state].backward

    def ends(self, state: Node) -> tuple[sp.Expr, sp.Expr]:
        """The boundaries at which it starts and ends."""
        last = own_steps(state.level.clock)
        return (last, sp.S.Zero) if self.runs_backward(state) else (sp.S.Zero, last)

    def at_boundary(self, state: Node, boundary: sp.Expr, at: Indices) -> sp.Expr:
        return _tensor_of(state)(boundary, *at)

    def leaving(self, state: Node, now: sp.Expr, at: Indices) -> sp.Expr:
        return self.at_boundary(state, now + int(not self.runs_backward(state)), at)

    def unfolded(self, expr: sp.Expr) -> sp.Expr:
        """With each state replaced by its start or by what the step before gave it. No state may feed itself."""
        states = {_tensor_of(state): state for state in self.equations.recurrences}

        def earlier(own: Entry) -> sp.Expr:
            state, (boundary, *at) = states[own.func], own.args
            init, leaving, backward = self.equations.recurrences[state]
            if boundary == self.ends(state)[0]:
                return self.entry(init, None, at)
            return self.entry(leaving, boundary - int(not backward), at)

        while found := [own for own in expr.atoms(Entry) if own.func in states]:
            expr = expr.xreplace({own: earlier(own) for own in found})
        return expr

    def differential(self, moving: Mapping[Node, Node]) -> Callable[[sp.Expr], sp.Expr]:
        """What gives the change of an expression when each of these inputs and states moves along the leaf given."""
        changes: dict[Any, Any] = {_tensor_of(node): _tensor_of(along) for node, along in moving.items()}

        def d(expr: sp.Expr) -> sp.Expr:
            return differential(expr, {own.func: constant for own in expr.atoms(Entry)} | changes)

        def chain_rule(node: Node, now: sp.Expr, *at: sp.Expr) -> sp.Expr:
            def through(position: int, inner: Indices) -> sp.Expr:
                slope = self.entry(generic.jacobian(node, position), now, [*at, *inner])
                return slope * d(self.entry(node.operands[position], now, inner))

            return sp.Add(*(summed(x.shape, functools.partial(through, k)) for k, x in enumerate(node.operands)))

        functions = (node for node in self.equations.order() if node.op is generic and node.attributes[2] is None)
        changes |= {_tensor_of(node): functools.partial(chain_rule, node) for node in functions}
        return d
