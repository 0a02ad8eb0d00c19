"""Finds the ramps between two breaks of one value, as in a clip or a call spread. A narrow one is in effect a step."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator

import sympy

from ...ir import INPUT, Node, Smoothness, constant, constant_value, reachable, topological_order
from ...ir.operations import arrays, elementwise
from ...ir.operations.elementwise import INEQUALITIES, add, divide, maximum, minimum, multiply, relu, subtract
from ...ir.operations.softmax import logsumexp, max_of
from ..stable import line_of
from .dependences import Landscape, nodes_of
from .spreads import Spreads
from .zeros import NARROW

#: A ramp is no step to speak of unless the model's constants make it this high.
_LOWEST = 0.01
_MOST_TERMS = 32
_ONE = constant(1)
#: A weighted sum of nodes, in which a number is a weight on 1.
Terms = dict[Node, sympy.Expr]


def ramps(landscape: Landscape, nodes: list[Node], spreads: Spreads) -> Iterator[tuple[Node, Node]]:
    """One break of each, and a value that goes from -2 to 2 along it, as a sigmoid's operand does along its own."""
    breaks: dict[frozenset[tuple[Node, sympy.Expr]], list[tuple[Node, Terms, Terms]]] = defaultdict(list)
    for node, gap in ((x, own) for x in nodes for own in _gaps(x)):
        terms = _terms(gap, spreads)
        if moving := {x: weight for x, weight in terms.items() if spreads.varies(x)}:
            lead = next(iter(moving.values()))
            fixed = {x: weight / lead for x, weight in terms.items() if x not in moving}
            moving = {x: weight / lead for x, weight in moving.items()}
            breaks[frozenset(moving.items())].append((node, moving, fixed))
    for found in breaks.values():
        found.sort(key=lambda own: own[2].get(_ONE, 0))
        for (node, moving, first), (other, _, second) in itertools.pairwise(found):
            if _in_pieces(landscape, node, spreads).isdisjoint(_in_pieces(landscape, other, spreads)):
                continue
            width = _sum({x: first.get(x, 0) - second.get(x, 0) for x in first | second})
            after, (size, has_width) = nodes_of(landscape.reached([node])), spreads.of(_sum(moving))
            height = max(spreads.of(user).size for user in after) * spreads.of(width).size
            if (number := constant_value(width)) is None:
                is_step = any(user.op is divide and _leaves(user.operands[1]) == _leaves(width) for user in after)
                is_step |= spreads.of(width).size < NARROW * size and height > _LOWEST * size
            else:
                is_step = number != 0 and (has_width or height > _LOWEST * size)
            if is_step:
                yield node, subtract(divide(multiply(4, _sum(moving | first)), width), 2)


def _in_pieces(landscape: Landscape, node: Node, spreads: Spreads) -> set[Node]:
    """What is linear in `node`, or in pieces that are, within a step. Breaks make a ramp only if they meet there."""

    def keeps_pieces(user: Node) -> bool:
        is_scaled = user.op in (multiply, divide) and sum(map(spreads.varies, user.operands)) == 1
        return is_scaled or user.op.linear or user.op in elementwise.SUMS or user.op.smoothness is not Smoothness.SMOOTH

    return set(reachable([node], lambda x: (u for u, k in landscape.users_of(x) if k is not None and keeps_pieces(u))))


def _leaves(root: Node) -> set[Node]:
    return {node for node in topological_order([root]) if node.op is INPUT}


def _gaps(node: Node) -> Iterator[Node]:
    """Each is 0 where `node` may bend, sharply or not."""
    if (node.op.smoothness is not Smoothness.JUMP or node.op in INEQUALITIES) and (gap := elementwise.gap_of(node)):
        yield gap
    yield from itertools.starmap(subtract, itertools.islice(itertools.combinations(_rivals(node), 2), _MOST_TERMS))


def _rivals(node: Node) -> list[Node]:
    """What it is the largest of, if it reduces parts that are joined as in `sg.max([a, b])`, or does that softly."""
    if node.op not in (max_of, logsumexp):
        return []
    offset, slope, joined = line_of(node.operands[0])
    if joined.op is not arrays.concat or joined.attributes[0] not in node.attributes[0]:
        return []
    rivals = []
    for part in joined.operands:
        inner = part.operands[0] if arrays.is_reshape(part) or arrays.is_broadcast(part) else part
        is_single = all(part.shape[axis] == 1 for axis in node.attributes[0]) and inner.shape in ((), node.shape)
        rival = add(multiply(slope, inner if is_single else part), offset)
        rivals.append(rival if is_single else node.op.build([rival], node.attributes))
    return rivals


def _terms(gap: Node, spreads: Spreads) -> Terms:
    """A second limit on a value that has one is a break of that value too, so limits are looked through."""
    terms: Terms = defaultdict(lambda: sympy.S.Zero)
    pending = [(gap, sympy.S.One)]
    for node, weight in pending:
        offset, slope, inner = line_of(node)
        terms[_ONE] += weight * offset
        number, weight = constant_value(inner), weight * slope
        rivals = inner.operands if inner.op in (maximum, minimum, relu) else _rivals(inner)
        limited = [x for x in rivals if spreads.varies(x)]
        if number is not None and number.is_Rational:
            terms[_ONE] += weight * number
        elif inner.op in (add, subtract) and len(pending) < _MOST_TERMS:
            pending += [(inner.operands[0], weight), (inner.operands[1], weight if inner.op is add else -weight)]
        elif len(limited) == 1:
            pending.append((limited[0], weight))
        else:
            terms[inner] += weight
    return {x: weight for x, weight in terms.items() if weight}


def _sum(terms: Terms) -> Node:
    return functools.reduce(add, (multiply(weight, x) for x, weight in terms.items() if weight), constant(0))
