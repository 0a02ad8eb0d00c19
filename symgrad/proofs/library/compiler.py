"""The compiler's reverse mode, run on the basic recurrent network, gives backpropagation through time."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import sympy as sp

from ...calculus.derivatives.reverse import Seed, reverse
from ...ir import STATE, Equations, Level, Node, Operation, Recurrence, Role, Shape
from ...ir.operations import matmul
from ...ir.operations.elementwise import add, multiply
from ..algebra.exact import Evaluation, Place, variable
from ..algebra.generic import function
from ..checker import Step, claim
from . import recurrent
from .network import AXES, PARAMETERS, Backward, Unrolled

# mypy: disable-error-code="override"


class _Activation(Operation):
    """A generic function of each entry. It stays out of the table of operations."""

    def __init__(self, name: str, *slots: int) -> None:
        self.name, self.slots = name, slots

    def shape(self, x: Node) -> Shape:
        return x.shape

    def meaning(self, numbers: Any, x: Any) -> Any:
        return np.frompyfunc(function(self.name, *self.slots), 1, 1)(x)

    def adjoint(self, node: Node, cotangent: Node, position: int) -> Node:
        return multiply(cotangent, _Activation(self.name, *self.slots, 1).build(node.operands))


def _derived(sizes: dict[str, int]) -> tuple[Equations, dict[str, Node]]:
    """The compiler's equations, and in them each gradient, given w = ∂l/∂y at each step."""
    v = {
        name: variable(name, *(sizes[axis] for axis in axes), level=Level.CALL if name in PARAMETERS else Level.STEP)
        for name, axes in {**AXES, "w": "K"}.items()
    }
    h = STATE(Role.VARIABLE, "h", v["B"].shape, Level.STEP)
    h_next = _Activation("f").build(
        [functools.reduce(add, [matmul(v["U"], v["x"]), matmul(v["W"], h), v["B"], v["z"]])]
    )
    y = _Activation("g").build([functools.reduce(add, [matmul(v["V"], h_next), v["C"], v["o"]])])
    model = Equations({"y": y}, {h: Recurrence(variable("h_before", sizes["H"]), h_next)})
    derived, cotangents = reverse(model, [Seed(y, v["w"], Level.STEP)], [v[name] for name in AXES])
    return derived, {name: cotangents[v[name]] for name in AXES}


def _entry(network: Unrolled, node: Node, point: Place, index: tuple[int, ...]) -> sp.Expr:
    name, t = node.leaf.name, point[1] if point else 0
    return network.variable(name, t)(*index) if name in AXES else getattr(network.steps[t], name)(*index)


@claim(
    "reverse-mode-bptt",
    "The compiler derives backpropagation through time",
    statement=recurrent.bptt.statement,
    hypotheses=recurrent.NETWORK,
    scope="generic f, g and e, at fixed small sizes",
    formula=recurrent.bptt.formula,
    mutants=recurrent.bptt.mutants,
)
def reverse_mode_bptt(backward: Backward) -> Iterator[Step]:
    for T, sizes in [(3, {"D": 2, "H": 3, "K": 2}), (4, {"D": 2, "H": 2, "K": 2})]:
        network, (equations, gradients) = Unrolled(backward, T, **sizes), _derived(sizes)
        evaluation = Evaluation(equations.recurrences, [T], functools.partial(_entry, network))
        yield Step(
            "The graph that reverse mode writes has the value of these formulas, for every gradient.",
            [evaluation.everywhere(gradient) for gradient in gradients.values()],
            [list(network.gradients(name).values()) for name in gradients],
            network.label,
        )
