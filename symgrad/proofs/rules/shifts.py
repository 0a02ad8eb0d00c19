"""A lag as one operation, with the value and the adjoint that `bptt-lag` proves of its states."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import sympy

from ...calculus.diffusions.substeps import is_on_mesh
from ...ir import Equations, Level, Node, Operation, Role, Shape, Specification, topological_order
from ...ir.operations.delays import delay_of

# mypy: disable-error-code="override"


class _Shift(Operation):
    """Its operand so many steps later, and 0 outside the steps. It is only printed, so it stays out of the table."""

    linear = keeps_integers = True

    def __init__(self) -> None:
        self.name = "shift"

    def __call__(self, x: Node, steps: sympy.Expr, level: Level) -> Node:
        return self.build([x], (steps, level))

    def shape(self, x: Node, *attributes: Any) -> Shape:
        return x.shape

    def level(self, operands: Sequence[Node], attributes: tuple[Any, ...]) -> Level:
        return attributes[1]

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        steps, level = node.attributes
        return shift(cotangent, -steps, level)


shift = _Shift()


def with_shifts(model: Specification, equations: Equations) -> tuple[Specification, Equations]:
    """The model without the states of its lags, and equations with a shift for each lag. No call is resumed."""
    states = {name: model.leaves[name] for name in model.lags}
    if is_on_mesh(model):
        # There the page counts substeps, so a lag of whole steps is no shift.
        states = {name: state for name, state in states.items() if state.level is not Level.STEP}
    if not states:
        return model, equations
    hidden, finals = set(states.values()), set(map(Role.FINAL.of, states))
    own_names = {*states, *(f"{name}.next" for name in states)}
    names = {node: name for node, name in equations.names.items() if name not in own_names}
    new: dict[Node, Node] = {}

    def rebuilt(root: Node) -> Node:
        for node in topological_order([root], known=new):
            new[node] = node.op.build([new[x] for x in node.operands], node.attributes)
        return new[root]

    results = {key: node for key, node in equations.results.items() if key not in finals}
    delayed = {}
    # The states of a lag are declared after those of any lag that it delays.
    for name, state in states.items():
        if state in equations.recurrences and (found := delay_of(state, equations.recurrences, hidden)):
            delayed[Role.VARIABLE.of(name)], x, steps = found[0], rebuilt(found[0]), -found[1]
            if x.op is shift and found[0] not in names:
                x, steps = x.operands[0], steps + x.attributes[0]
            new[state] = shift(x, steps, state.level)
    kept = {state: rule for state, rule in equations.recurrences.items() if state not in hidden}
    shifted = Equations(results | delayed, kept, names).rebuild(lambda node, _: rebuilt(node))
    leaves = {name: node for name, node in model.leaves.items() if node not in hidden}
    model = dataclasses.replace(model, leaves=leaves, lags=tuple(name for name in model.lags if name not in states))
    return model, shifted.with_results({key: new[x] for key, x in results.items()})
