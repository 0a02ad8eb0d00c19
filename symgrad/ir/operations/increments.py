"""The increments of an SDE, and the test that a value is linear in them. A scheme replaces them."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from typing import Any

from ...errors import ModelError
from ..equations import Equations, topological_order
from ..graph import Leaf, Node, Operation, constant_value
from ..shapes import Shape
from ..types import Level
from . import elementwise
from .draws import is_draw
from .linalg import solve
from .products import product
from .timeline import DT, Fold, read_at_this_step

# mypy: disable-error-code="override"


class _Wiener(Operation):
    """Its attributes are its noise's leaf, whether it is read in Stratonovich's sense, and its estimator."""

    def shape(self, noise: Leaf, *options: Any) -> Shape:
        return noise.shape

    def level(self, operands: Sequence[Node], attributes: tuple[Any, ...]) -> Level:
        return Level.STEP


class _Wrapper(Operation):
    def shape(self, x: Node, *others: Any) -> Shape:
        return x.shape


WIENER = _Wiener("wiener")
#: What a state is after its increment, the second operand. A third is the jump that comes before that.
ADVANCE = _Wrapper("advance")
#: The integral over a step of the rate that its operand has as the factor of `dt`.
INTEGRAL = _Wrapper("integral")
#: Its first operand, which a metric gave. The others describe that metric.
GEOMETRIC = _Wrapper("geometric")
#: What a surface gives for a vector, and for a dW. Then come its state, its constraints, and for a dW, its scale.
TANGENT_PART, SURFACE_BROWNIAN = _Wrapper("project"), _Wrapper("brownian")
PRODUCTS = (elementwise.multiply, elementwise.scale, product)


class Order(enum.Enum):
    """How a value depends on the increments: not at all, as the number 0, linearly, or in some other way."""

    FINITE, ZERO, LINEAR, OTHER = range(4)


def is_stratonovich(wiener: Node) -> bool:
    return wiener.attributes[1]


def is_continuous(equations: Equations) -> bool:
    """Whether time is a span that the steps divide."""
    return any(node is DT or node.op in (ADVANCE, WIENER, INTEGRAL) for node in equations.order())


def linear_positions(node: Node, orders: Mapping[Node, Order]) -> Sequence[int]:
    """The operands in which `node` is linear, all together."""
    op, own = node.op, [orders[operand] for operand in node.operands]
    if op in PRODUCTS:
        return [own.index(order) for order in (Order.LINEAR, Order.ZERO) if order in own][:1]
    if op.linear or op in (elementwise.add, elementwise.subtract, elementwise.negative):
        return [k for k in range(len(own)) if op.passes_derivative(k)]
    if op in (elementwise.divide, elementwise.stop_gradient, GEOMETRIC, TANGENT_PART, SURFACE_BROWNIAN):
        return [0]
    return [1, 2] if op is elementwise.where else [1] if op is solve else []


def orders_in(root: Node) -> dict[Node, Order]:
    """The order of all that `root` reads at this step, operands first."""
    orders: dict[Node, Order] = {}
    for node in topological_order([root]):
        if node is DT or node.op is WIENER:
            orders[node] = Order.LINEAR
        elif constant_value(node) == 0:
            orders[node] = Order.ZERO
        elif isinstance(node.op, Fold) or node.op is ADVANCE or is_draw(node):
            orders[node] = Order.FINITE
        else:
            positions = linear_positions(node, orders)
            terms = {orders[node.operands[k]] for k in positions} or {Order.FINITE}
            others = {orders[operand] for k, operand in enumerate(node.operands) if k not in positions}
            terms = terms - {Order.ZERO} or terms
            orders[node] = terms.pop() if len(terms) == 1 and others <= {Order.FINITE, Order.ZERO} else Order.OTHER
    return orders


def check_increment(increment: Node) -> None:
    orders = orders_in(increment)
    if orders[increment] not in (Order.LINEAR, Order.ZERO):
        raise ModelError(
            "an increment must be linear in `dt` and `dW`: each term needs exactly one of them, as a factor",
            "write `drift * sg.dt + diffusion * dW`; by Itô's table, `dW**2` is `sg.dt` and `sg.dt * dW` is 0",
        )
    if any(node.op is ADVANCE for node in orders):
        raise ModelError(
            "an increment cannot read the `.next` of a state that has a `.d`, which lies in its future",
            "read the state itself, or declare the noise with `stratonovich=True`",
        )


def check_jump(jump: Node) -> None:
    if any(node.op in (ADVANCE, WIENER) for node in read_at_this_step(jump)):
        raise ModelError(
            "a jump comes as the step begins, so it cannot read a `dW`, or the `.next` of a state that has a `.d`",
            "read the state itself; for a random jump, use a draw with `per_step=True`",
        )
