"""Lets rows of unequal lengths share their stacks: each has room for the longest, and sums mask the rest."""

from __future__ import annotations

import functools
from collections.abc import Iterable

import sympy

from ...ir import Equations, Node, constant, constant_value
from ...ir.bounds import is_at_most
from ...ir.lengths import Quotient, clocks_in, own_steps
from ...ir.operations import product
from ...ir.operations.arrays import Reduction, arange, concat, gather, scatter, spread
from ...ir.operations.elementwise import less, logical_and, where
from ...ir.operations.opaque import Opaque
from ...ir.operations.products import summed_indices
from ...ir.operations.running import cumsum
from ...ir.operations.softmax import max_of


def can_be_padded(equations: Equations) -> bool:
    """Whether each array of a row is a corner of what a longer row would have. If not, only equal rows go together."""
    return all(all(map(_grows, node.shape)) and _keeps_corners(node) for node in equations.order())


@functools.lru_cache(maxsize=4096)
def _grows(length: sympy.Expr) -> bool:
    symbols = list(map(own_steps, clocks_in(length)))
    return len(symbols) < 2 and all(is_at_most(length, length.xreplace({steps: steps + 1})) for steps in symbols)


def _keeps_corners(node: Node) -> bool:
    op, operands = node.op, node.operands
    if op in (gather, scatter):
        (view,) = node.attributes
        places = (part for at in view.coordinates for part in (at.offset, *(step for _, step in at.terms)))
        return not clocks_in(*places, *(length for axis in view.axes for length in axis[1:]))
    if op is concat:
        return not clocks_in(*(part.shape[node.attributes[0]] for part in operands[:-1]))
    if isinstance(op, Opaque) or (op is max_of and node.dtype.is_integer):
        return not any(clocks_in(*x.shape) for x in operands)
    # A floor division becomes a position.
    return op is not constant or not clocks_in(*sympy.S(constant_value(node)).atoms(Quotient))


def masked(equations: Equations) -> Equations:
    """The padding may hold anything, so it is replaced wherever entries meet, serve as indices, or leave the kernel."""

    def with_masks(node: Node) -> Node | None:
        op, operands = node.op, list(node.operands)
        if op is product:
            summed = summed_indices(node)
            for k, own in enumerate(node.attributes[:2]):
                operands[k] = _filled(operands[k], [own.index(index) for index in summed])
        elif isinstance(op, Reduction):
            operands[0] = _filled(operands[0], node.attributes[0], -sympy.oo if op is max_of else 0)
        elif op is cumsum:
            operands[0] = _filled(operands[0], node.attributes[:1])
        elif op in (gather, scatter):
            operands[op is gather :] = [_filled(x, range(x.rank)) for x in operands[op is gather :]]
        return op.build(operands, node.attributes) if tuple(operands) != node.operands else None

    inner = equations.rewrite(with_masks)
    return inner.with_results({key: _filled(node, range(node.rank)) for key, node in inner.results.items()})


def _filled(x: Node, axes: Iterable[int], filler: sympy.Expr | int = 0) -> Node:
    masks = []
    for axis in (axis for axis in axes if clocks_in(x.shape[axis])):
        shape = (x.shape[axis], *[sympy.S.One] * (x.rank - 1 - axis))
        masks.append(less(spread(arange(shape[0]), shape, range(1, len(shape))), constant(shape[0])))
    return where(functools.reduce(logical_and, masks), x, filler) if masks else x
