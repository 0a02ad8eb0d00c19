"""Watches kinks of one number whose slopes cancel, as those of a book of options do.

Inputs may make a step of them: two strikes close together, with large weights of opposite signs. The slopes then
cancel for every sample but the few between the strikes, which carry the whole gradient.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Container, Iterator

from ...ir import INPUT, TABLE, Level, Node, Role, between, constant, topological_order
from ...ir.operations import Fold, arrays, is_draw
from ...ir.operations.elementwise import absolute, add, maximum, minimum, multiply, relu, softplus
from ..analysis.dependences import Landscape
from ..analysis.smoothness import is_affine_in_operands
from ..derivatives.forward import propagate
from ..derivatives.reverse import within_a_step

_KINKS = (relu, softplus, absolute, maximum, minimum)


def cancelling_kinks(landscape: Landscape, varying: Container[Node]) -> Iterator[tuple[Node, Node, Node]]:
    """One kink of each such set, their number, and for a row: 1, the sum of the slopes' sizes, its square, and the size
    of their sum."""
    root, sets = landscape.root, defaultdict(list)
    for node in (node for node in landscape.nodes if node.op in _KINKS and node in varying and node.level is Level.ROW):
        if found := _number_under(node, varying):
            sets[found].append(node)
    for number, kinks in sets.items():
        if root.rank or root.level is not Level.ROW or (len(kinks) == 1 and not kinks[0].rank):
            continue
        # Scalar constants are judged as ramps, and the kinks of a network's layer are no book.
        leaves = [node for node in topological_order(kinks, known=[number]) if node.op in (INPUT, TABLE)]
        if not leaves or any(node.op is INPUT and node.leaf.role is Role.PARAM and node.rank for node in leaves):
            continue
        if any(is_draw(node) or isinstance(node.op, Fold) for node in between(number, root)):
            continue
        cotangents = within_a_step(root, number)
        tangents = propagate(topological_order(kinks), {number: constant(1)})
        if slopes := [multiply(cotangents[x], tangents[x]) for x in kinks if x in cotangents and x in tangents]:
            gross = functools.reduce(add, (arrays.sum_of(absolute(slope)) for slope in slopes))
            net = absolute(functools.reduce(add, map(arrays.sum_of, slopes)))
            yield kinks[0], number, arrays.stack([constant(1), gross, multiply(gross, gross), net])


def _number_under(kink: Node, varying: Container[Node]) -> Node | None:
    """The one varying number in which all that the kink compares is affine."""
    node = kink
    while len(moving := [x for x in node.operands if x in varying]) == 1:
        is_entry = not node.rank and moving[0].rank
        if node is not kink and (is_entry or isinstance(node.op, Fold) or not is_affine_in_operands(node, varying)):
            break
        (node,) = moving
    return node if node is not kink and not node.rank and node.level is Level.ROW else None
