"""The places in time where an ODE's rates jump or kink, as its equations show them.

An adaptive mesh ends a substep at each, and the stages keep a hair's breadth away from both ends, so that they all see
one side. A switch that parameters or inputs move gets a substep of no length before it, which ends at the switch's own
time as a function of those. Derivatives of every order then follow the switch.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ...ir import Node, Role, constant, topological_order
from ...ir.facts import Smoothness
from ...ir.graph import INPUT, STATE
from ...ir.operations import Fold, arrays, functions, is_draw, mesh
from ...ir.operations import elementwise as ew
from ...ir.operations.elementwise import add, divide, equal, greater, less, multiply, subtract, where
from ...ir.shapes import size_of
from ..derivatives.forward import propagate
from ..diffusions.systems import UNIT, moved, within_the_step
from .flow import Flow

#: Two of Newton's steps from a root give its first three derivatives.
_NEWTON_STEPS = 2


class Switch(NamedTuple):
    """`node` changes its form where an entry of `gap` crosses 0, or for one that `rounds`, any integer."""

    node: Node
    gap: Node
    slope: Node
    rounds: bool
    is_affine: bool
    moves: bool

    def at(self, time: Node) -> tuple[Node, Node]:
        """The gap and its slope."""
        gap, slope = moved({self.node: self.gap, UNIT: self.slope}, {mesh.NOW: time}).values()
        return gap, slope

    def side(self, time: Node) -> Node:
        gap = self.at(time)[0]
        return functions.floor(gap) if self.rounds else where(greater(gap, 0), 1, 0)

    def way_to_root(self, time: Node) -> Node:
        """Newton's step to the nearest, or 0 where the gap stands still."""
        gap, slope = self.at(time)
        gap = subtract(gap, functions.floor(add(gap, 0.5))) if self.rounds else gap
        return where(equal(slope, 0), 0, ew.negative(divide(gap, where(equal(slope, 0), 1, slope))))


def _slope(value: Node) -> Node | None:
    return propagate(within_the_step([value]), {mesh.NOW: UNIT}).get(value)


def is_beyond_switches(node: Node) -> bool:
    """For a break in time alone: whether that moves it smoothly, and it has no gap whose roots a mesh could find."""
    reals = (x for x in node.operands if not (x.dtype.is_integer or ew.is_condition(x)))
    return node.op is not where and not ew.gap_of(node) and any(map(_slope, reals))


def switches_in(flow: Flow) -> list[Switch]:
    order, of_time, of_states = within_the_step(flow.rates.values()), {mesh.NOW}, set(flow.states)
    for node in order:
        for found in (of_time, of_states):
            found |= set() if found.isdisjoint(node.operands) else {node}
    switches = []
    for node in order:
        if not isinstance(node.op, ew.Elementwise) or node not in of_time or node in of_states:
            continue
        if node.op not in ew.INEQUALITIES and node.op.smoothness is Smoothness.SMOOTH:
            continue
        rounds = node.op in (functions.floor, functions.ceil)
        gap = node.operands[0] if rounds else ew.gap_of(node)
        if gap and (slope := _slope(gap := arrays.broadcast(gap, node.shape))):
            moves = any(map(_can_move, topological_order([gap])))
            switches.append(Switch(node, gap, arrays.broadcast(slope, gap.shape), rounds, not _slope(slope), moves))
    return switches


def _can_move(node: Node) -> bool:
    is_source = node.op in (INPUT, STATE) or is_draw(node)
    return (is_source and node.leaf.role is not Role.STEP and not node.dtype.is_integer) or isinstance(node.op, Fold)


def numbered(switches: Iterable[Switch]) -> list[tuple[Switch, Node]]:
    """Those that move, each with a number from 1 for each of its entries."""
    found, count = [], constant(1)
    for switch in (switch for switch in switches if switch.moves):
        shape, size = switch.gap.shape, size_of(switch.gap.shape)
        found.append((switch, add(count, arrays.reshape(arrays.arange(size), shape)) if shape else count))
        count = add(count, constant(size))
    return found


def between_switches(flow: Flow, switches: Sequence[Switch]) -> Flow:
    """The flow on a mesh that has a node at each switch."""
    if not switches:
        return flow
    moving = numbered(switches)
    start, end = (_displacement(moving, number) for number in (mesh.FROM_SWITCH, mesh.TO_SWITCH))

    def time_at(share: Any) -> Node:
        time = ew.minimum(ew.maximum(flow.time_at(share), mesh.EARLIEST), mesh.LATEST)
        return add(time, add(multiply(1 - share, start), multiply(share, end))) if moving else time

    if not moving:
        return Flow(flow.states, flow.rates, flow.length, time_at)
    rates = flow.rates
    if len(moving) > 1 or moving[0][1].rank:
        # Switches that coincide are passed one at a time. The outer ones are replaced first.
        for switch, numbers in reversed(moving):
            passed = _chosen(less(numbers, mesh.TO_SWITCH), _once_passed(switch), switch.node)
            rates = moved(rates, {switch.node: passed})
    return Flow(flow.states, rates, add(flow.length, subtract(end, start)), time_at)


def _displacement(moving: list[tuple[Switch, Node]], number: Node) -> Node:
    """From the substep's start to the root of the switch with this number: next to nothing, with the root's slopes."""
    terms = [constant(0)]
    for switch, numbers in moving:
        way = constant(0)
        for _ in range(1 if switch.is_affine else _NEWTON_STEPS):
            step = where(equal(numbers, number), switch.way_to_root(add(mesh.NOW, way)), 0)
            way = add(way, arrays.sum_to_shape(step, ()))
        terms.append(way)
    return functools.reduce(add, terms)


def _once_passed(switch: Switch) -> Node:
    """Its node in the form that it has just beyond the substep's start."""
    node, op = switch.node, switch.node.op
    assert isinstance(op, ew.Elementwise)
    if op.pieces and op.smoothness is Smoothness.KINK:
        before, after = (op.at(node, piece) if piece != 0 else constant(0) for piece in op.pieces)
        return where(greater(switch.at(mesh.BEYOND)[0], 0), after, before)
    return moved({node: node}, {mesh.NOW: mesh.BEYOND})[node]


def _chosen(condition: Node, a: Node, b: Node) -> Node:
    if not ew.is_condition(a):
        return where(condition, a, b)
    return ew.logical_or(ew.logical_and(condition, a), ew.logical_and(ew.logical_not(condition), b))
