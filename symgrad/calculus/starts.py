"""The equations of a parameter's `init=`, where that is an expression of sizes, constants and draws.

The expression is broadcast before anything is drawn. Inside it, a draw takes the shape of the elementwise formula that
it stands in. Each place on the parameter's leading axes, which the expression lacks, is a row with draws of its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

import sympy

from ..errors import ModelError
from ..ir import INPUT, Equations, Level, Node, Shape, Specification, reachable, show, substituted, topological_order
from ..ir.operations import NORMAL, arrays, is_draw
from ..ir.operations.draws import CATEGORICAL
from ..ir.operations.elementwise import Elementwise, greater, where
from ..ir.operations.integers import Guard
from ..ir.shapes import broadcast_shapes
from .draws.laws import law_of
from .stable import stabilise


def start_equations(model: Specification, name: str) -> Equations:
    """Their one result, "start", has the parameter's last axes. Their only inputs are the noises of one row."""
    written, shape = model.settings[name]["init"], model.leaves[name].shape
    whole = Equations({"start": arrays.broadcast(written, shape[len(shape) - written.rank :])})
    if any(isinstance(node.op, Guard) for node in whole.order()):
        raise ModelError(
            "in `init=`, an index must be sure to lie in its axis, and a divisor to be other than 0",
            "write `x[i % length]`, and `sg.Max(n, 1)` for a divisor",
            model.declared_at[name],
        )
    draws = list(filter(is_draw, whole.order()))
    # A Gaussian with no law is NaN by itself.
    faults = [test for draw in draws if draw.op is not NORMAL for test, _ in law_of(draw).faults()]
    whole = whole.with_results(whole.results | {str(k): test for k, test in enumerate(faults)})
    sampled = whole.rewrite(lambda node: law_of(node).sample() if is_draw(node) else None)
    widened = _widening(sampled.results["start"], {law_of(draw).noise for draw in draws if draw.op is CATEGORICAL})
    start, *faults = map(widened, sampled.results.values())
    # Repeating is harmless where the same noise also comes in whole, as in x / norm(x).
    parts = [part for part in _formula(start) if part.level is Level.ROW and not _is_entrywise(part)]
    whole_noises = set(topological_order(part for part in parts if part.shape == start.shape))
    for part in parts:
        if not whole_noises.issuperset(_noises(part)):
            raise ModelError(
                f"`init=` would repeat a random value of shape {show(part.shape)} to fill {show(start.shape)}",
                "give the draw the whole shape, as in `sg.normal(sg.zeros(D, N), std=1)`",
                model.declared_at[name],
            )
    for test in faults:
        start = where(greater(arrays.sum_of(where(test, 1, 0)), 0), sympy.nan, start)
    return stabilise(Equations({"start": start}))[0]


def _is_entrywise(node: Node) -> bool:
    return isinstance(node.op, Elementwise) or arrays.is_broadcast(node)


def _formula(root: Node) -> list[Node]:
    """The elementwise operations at the top of `root`, and their operands."""
    return reachable([root], lambda node: node.operands if _is_entrywise(node) else ())


def _noises(root: Node) -> list[Node]:
    return [node for node in topological_order([root]) if node.op is INPUT]


def _widening(root: Node, kept: set[Node]) -> Callable[[Node], Node]:
    """What gives each noise the shape of its formula. One that stands in formulas of several shapes keeps its own."""
    shapes: dict[Node, set[Shape]] = defaultdict(set)
    order = topological_order([root])
    for top in (root, *(x for node in order if not _is_entrywise(node) for x in node.operands)):
        for noise in (node for node in _formula(top) if node.op is INPUT and node not in kept):
            shapes[noise].add(top.shape)
    wide = {x: INPUT.build((), (x.leaf._replace(shape=own.pop()),)) for x, own in shapes.items() if len(own) == 1}

    def stretched(node: Node, operands: list[Node]) -> Node | None:
        (x, *_), is_broadcast = operands, arrays.is_broadcast(node)
        return arrays.broadcast(x, broadcast_shapes(x.shape, node.shape)) if is_broadcast else None

    return lambda node: substituted(node, wide, stretched)
