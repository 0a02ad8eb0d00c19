"""The claim that both modes, and one over the other, differentiate a surrogate as it is declared."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import sympy as sp

from ...calculus.derivatives.forward import forward
from ...calculus.derivatives.reverse import Seed, reverse
from ...ir import Equations, Node, constant
from ...ir.operations.elementwise import add, exp, multiply, power, sin
from ...ir.operations.surrogates import surrogate
from ..algebra.exact import Evaluation, symbol, variable
from ..checker import Claim, Step

#: That the slope of `like` may stand for that of the value. It is the model's choice, and nothing can prove or test it.
ASSUMPTION = "surrogate-slope"
_ORDERS = 3


def _by_reverse(node: Node, x: Node) -> Node:
    return reverse(Equations({"loss": node}), [Seed(node, constant(1), node.level)], [x])[1].get(x) or constant(0)


def _by_forward(node: Node, x: Node) -> Node:
    return forward(Equations({"slope": node}), {x: constant(1)}, "along")[1].get(node) or constant(0)


def _steps(build: Callable[[Node, Node], Node]) -> Iterator[Step]:
    def expression(node: Node) -> sp.Expr:
        return Evaluation().everywhere(node)[0]

    def reader(y: Node) -> Node:
        return multiply(power(y, 3), x)

    x, a, b, y = map(variable, "xaby")
    value, soft, h = sin(multiply(a, x)), exp(multiply(b, x)), sp.Symbol("h", real=True)
    yield Step("Its value is that of its first operand.", expression(value), expression(build(value, soft)))
    ahead = {symbol(x): symbol(x) + h}
    moved = expression(value) + expression(soft).xreplace(ahead) - expression(soft)
    truth, nodes = expression(reader(y)).xreplace(ahead | {symbol(y): moved}), [reader(build(value, soft))]
    for order in range(1, _ORDERS + 1):
        # Every sequence of the two modes, but that the last order is only taken forward.
        nodes = [mode(node, x) for node in nodes for mode in (_by_forward, _by_reverse)[: 1 + (order < _ORDERS)]]
        says = "What reads it changes as it would if the value moved by as much as the second operand does."
        yield Step(says, [truth.diff(h, order).subs(h, 0)] * len(nodes), list(map(expression, nodes)), f"order {order}")


def orders_claim() -> Claim:
    return Claim(
        name="derivative-surrogate-orders",
        title="The higher derivatives of what reads a surrogate",
        statement=[r"\partial_x^n F(r, x) = \partial_h^n F\big(v(x) + s(x + h) - s(x),\, x + h\big)\big|_{h = 0}"],
        hypotheses=["$r$ has the value $v(x)$, and is declared to have the derivatives of $s(x)$."],
        scope=f"orders 1 to {_ORDERS}, for one nonlinear v, s and F with generic coefficients",
        formula=surrogate,
        proof=_steps,
        mutants={
            "the slope of the value": lambda value, soft: value,
            "the value of the second operand": lambda value, soft: soft,
            "the slopes of both": lambda value, soft: surrogate(value, add(value, soft)),
        },
    )
