"""What the score and Price's theorem may take for the loss, where their draw reaches a surrogate.

Both read slopes off the values of a loss, and a surrogate's values do not have its slopes. A loss that is linear in it
has the slopes of the same loss with `like` in its place. Any other has no function whose slopes those are.
"""

from __future__ import annotations

import functools

from ...errors import ModelError
from ...ir import Equations, Level, Node, Specification, reachable, topological_order
from ...ir.operations import elementwise, final, surrogate, total
from ...ir.operations.arrays import broadcast, zeros
from ...ir.operations.increments import PRODUCTS
from ..analysis.dependences import Landscape

_FOR_A_JUMP = (
    'give `{draw}` the estimator "reparam" or "auto", and hide each jump that it can cross, also one that tests the '
    "surrogate, in a surrogate or an `sg.stop_gradient`"
)
_FOR_A_CHOICE = "read the surrogate wherever this term reads `{draw}`, or read `{draw}` in a term of its own"


def softened_loss(model: Specification, draw: Node, estimator: str) -> Node:
    """The loss of the model if the draw reaches no surrogate, and else that of one row with the slopes declared."""
    equations, loss = model.equations, model.equations.results["loss"]
    surrogates = [node for node in equations.order([loss]) if node.op is surrogate]
    fed = equations.dependents([draw]) if surrogates else set()
    if not (met := fed.intersection(surrogates).intersection(Landscape(equations, loss).nodes) if fed else set()):
        return loss
    after = equations.dependents(met)
    opened = functools.partial(_linear_operands, fed=fed, after=after)
    linear, soft = set(reachable([loss], opened)), dict[Node, Node]()
    for node in filter(linear.__contains__, topological_order([loss])):
        if node.op is surrogate:
            soft[node] = broadcast(soft.get(node.operands[1], node.operands[1]), node.shape)
        elif opened(node):
            soft[node] = node.op.build([soft.get(x, x) for x in node.operands], node.attributes)
        else:
            soft[node] = _of_bend(model, draw, estimator, node, met)
    return total(soft[loss], loss.level | Level.ROW, Level.ROW)


def _linear_operands(node: Node, fed: set[Node], after: set[Node]) -> list[Node]:
    """Those that come `after` a surrogate, if `node` is linear in all that the draw has `fed`."""
    op, moving = node.op, [k for k, operand in enumerate(node.operands) if operand in fed]
    if op is surrogate:
        return [x for x in node.operands[1:] if x in after]
    if op in (*PRODUCTS, elementwise.divide):
        is_linear = moving == [0] or (moving == [1] and op is not elementwise.divide)
    else:
        is_sum = op in (*elementwise.SUMS, elementwise.where) or (op.linear and op is not final)
        is_linear = is_sum and all(map(op.passes_derivative, moving))
    return [x for x in node.operands if x in after] if is_linear else []


def _of_bend(model: Specification, draw: Node, estimator: str, node: Node, met: set[Node]) -> Node:
    """A part that sees the draw only in the values of surrogates has no slope through it.

    A discrete draw has no slope for `like` to replace, so its score takes the part as it is, unless `like` is there to
    stand for that score.
    """
    equations, seen = model.equations, Landscape(model.equations, node).nodes
    if not (own := [part for part in seen if part in met]):
        return node
    if draw not in seen:
        return zeros(node.shape)
    if draw.dtype.is_integer and not (own := [part for part in own if _stands_for(equations, part, draw)]):
        return node
    name = draw.leaf.name
    raise ModelError(
        f"a term of the loss is not linear in this surrogate and reads `{name}` other than in its value, so "
        f'"{estimator}" would take the slope of the value, and not that of `like`',
        (_FOR_A_CHOICE if draw.dtype.is_integer else _FOR_A_JUMP).format(draw=name),
        equations.source_of(own[0], model.declared_at["loss"]),
    )


def _stands_for(equations: Equations, node: Node, draw: Node) -> bool:
    """Whether the value of a surrogate reads the draw and `like` does not: at this step, or at all."""
    in_value, in_like = (draw in topological_order([operand]) for operand in node.operands)
    if in_value or in_like:
        return not in_like
    return draw not in Landscape(equations, node.operands[1]).nodes
