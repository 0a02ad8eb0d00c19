"""Finds the values whose squares a calibration's loss adds up, so that `sg.estimate` can take differences of those.

They are parts of `forward`, which has been verified, and each call compares their squares with its loss.
"""

from __future__ import annotations

from collections.abc import Container, Iterator

from ..ir import INPUT, Equations, Level, Node, Role, constant, constant_value, role_of
from ..ir.operations import arrays, product, total
from ..ir.operations.elementwise import add, divide, multiply, power, scale, sqrt, stop_gradient, where
from ..ir.operations.norms import square
from ..ir.operations.pools import differing, is_pool
from .entry_points import Derived

_MOST_TERMS = 32


def _roots(node: Node, weight: Node, pooled: Container[Node], level: Level) -> Iterator[Node | None]:
    """Those of a term that is counted at each point of `level`. None stands for a part that is no square."""
    op, operands = node.op, node.operands
    is_product = op in (multiply, scale) or (op is product and not node.rank and len(set(node.attributes[:2])) == 1)
    if (
        op is square
        or (op is power and constant_value(operands[1]) == 2)
        or (is_product and operands[0] is operands[1])
    ):
        own = multiply(sqrt(weight), operands[0]) if weight is not constant(1) else operands[0]
        yield own if own.level | Level.ROW is level | Level.ROW else None
    elif op is add or op is stop_gradient:
        yield from (root for x in operands for root in _roots(x, weight, pooled, level))
    elif op in (arrays.sum_of, total) and not weight.rank:
        yield from _roots(operands[0], weight, pooled, node.attributes[0] if op is total else level)
    elif op in (multiply, scale, divide) and operands[1] not in pooled:
        yield from _roots(operands[0], op(weight, operands[1]), pooled, level)
    elif op in (multiply, scale) and operands[0] not in pooled:
        yield from _roots(operands[1], multiply(weight, operands[0]), pooled, level)
    elif (
        op is where and (zeros := [k for k in (1, 2) if constant_value(operands[k]) == 0]) and operands[0] not in pooled
    ):
        for root in _roots(operands[3 - zeros[0]], weight, pooled, level):
            fits = root and operands[0].shape in ((), root.shape)
            yield where(operands[0], *((0, root) if zeros[0] == 1 else (root, 0))) if fits else None
    else:
        yield None


def residuals_entry_point(derived: Derived) -> Equations | None:
    """The loss, the checks, and results "residual:<k>". None unless the loss is a sum of squares of means."""
    forward = derived.entry_points["forward"]
    if "loss" not in forward.results or not (pools := list(filter(is_pool, forward.order()))):
        return None
    roots = list(_roots(forward.results["loss"], constant(1), forward.dependents(pools), Level.CALL))
    varying = differing(
        forward, (x for x in forward.order() if x.op is INPUT and x.leaf.role in (Role.NOISE, Role.MASK))
    )
    if len(roots) > _MOST_TERMS or None in roots or forward.results["loss"] in varying:
        return None
    kept = {key: node for key, node in forward.results.items() if key == "loss" or role_of(key) is Role.CHECK}
    return forward.with_results(kept | {Role.RESIDUAL.of(k): root for k, root in enumerate(filter(None, roots))})
