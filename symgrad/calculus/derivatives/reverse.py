"""Reverse mode, through time: each state gets an adjoint state that runs the other way."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import sympy

from ...ir import INPUT, STATE, Equations, Level, Node, Recurrence, Role, constant, topological_order
from ...ir.operations import Fold, arrays, elementwise, final, total
from ...ir.operations.timeline import level_of_steps
from .guards import Guards
from .singular_points import SingularPoints, carries_derivative


class Seed(NamedTuple):
    """The objective gains the sum of `cotangent * node` over all points of `level`."""

    node: Node
    cotangent: Node
    level: Level


def reverse(
    equations: Equations,
    seeds: Sequence[Seed],
    targets: Iterable[Node],
    coarsest: Level = Level.CALL,
    optional: Iterable[Node] = (),
) -> tuple[Equations, dict[Node, Node]]:
    """The cotangent of every node between the targets and the seeds, and equations that hold their adjoint states.

    Cotangents are summed no further than to `coarsest`: `Level.ROW` gives each example its own. The cotangent of a
    state is that of its value on entering a step, and the gradient for its start is `final` of its adjoint state.
    The `optional` nodes may get a cotangent of 0 while they are not finite.
    """
    scope = equations.with_results({str(k): seed.node for k, seed in enumerate(seeds)})
    order, active = scope.order(), scope.dependents(targets, carries_derivative)
    influences = scope.upstream(scope.results.values(), carries_derivative)
    carries = {state: adjoint_state(state) for state in influences if state in active and state.op is STATE}
    points = SingularPoints(scope, active, [seed.node for seed in seeds if not _is_output(seed)])
    seeds = list(seeds)
    for state, carry in carries.items():
        init, leaving, _ = equations.recurrences[state]
        seeds += [Seed(leaving, carry, state.level), Seed(init, final(carry), Level.ROW)]
    unread = {*_unread_at_the_end(scope, order), *optional}
    dropped = unread.union(scope.order(discardable(influences)))
    guards = Guards(points, dropped.union(scope.order(discardable(order))), dropped)
    cotangents = backpropagate(order, seeds, active, guards, lambda level: level | coarsest)

    recurrences, names = dict(equations.recurrences), dict(equations.names)
    for state, carry in carries.items():
        zeros = arrays.zeros(state.shape)
        backward = not equations.recurrences[state].backward
        recurrences[carry] = Recurrence(cotangents.get(final(state), zeros), cotangents.get(state, zeros), backward)
    recurrences |= guards.recurrences(recurrences)
    for node, name in equations.names.items():
        if node in cotangents and arrays.unstretched(cotangents[node]).op is not constant:
            names.setdefault(cotangents[node], f"d:{name}")
    return Equations(equations.results, recurrences, names, equations.sources), cotangents


def _is_output(seed: Seed) -> bool:
    return seed.cotangent.op is INPUT and seed.cotangent.leaf.role is Role.COTANGENT


def _unread_at_the_end(scope: Equations, order: Sequence[Node]) -> set[Node]:
    """What comes from a series that only feeds new states. The last step's entry may be NaN, as nothing reads it."""
    finals = [scope.recurrences[node.operands[0]].next for node in order if node.op is final]
    read = set(topological_order([*scope.results.values(), *finals]))
    unread: set[Node] = set()
    for node in order:
        is_series = node.op is INPUT and node.leaf.role is Role.SERIES
        if node not in read and node.level.clock and (is_series or unread.intersection(node.operands)):
            unread.add(node)
    return unread


def within_a_step(scalar: Node, x: Node, cotangent: Node | None = None) -> dict[Node, Node]:
    """The cotangents between `x` and `scalar` at one point, with the states held fixed. No fold may lie between.

    With a `cotangent` of its own, an array may take the place of the scalar.
    """
    scope = Equations({"scalar": scalar})
    order, active = scope.order(), scope.dependents([x], carries_derivative)
    points = SingularPoints(scope, active, [scalar])
    dropped = set(topological_order(discardable(order)))
    guards = Guards(points, dropped, dropped, analysed=True)
    finest = level_of_steps(scalar)
    return backpropagate(order, [Seed(scalar, cotangent or constant(1), finest)], active, guards, lambda level: finest)


def adjoint_state(state: Node) -> Node:
    """What all later steps add to the cotangent of `state.next`."""
    return STATE(Role.CARRY, state.leaf.key, state.shape, state.level)


def discardable(order: Sequence[Node]) -> list[Node]:
    """The operands that a choice can throw away."""
    choices = [node for node in order if node.op.discards]
    return [operand for node in choices for k, operand in enumerate(node.operands) if carries_derivative(node, k)]


def backpropagate(
    order: Sequence[Node],
    seeds: Sequence[Seed],
    active: set[Node],
    guards: Guards,
    counted_at: Callable[[Level], Level],
) -> dict[Node, Node]:
    """One sweep against `order`, with states as leaves. A value of some level has a cotangent `counted_at` another."""
    shares: dict[Node, list[Node]] = defaultdict(list)
    slices: dict[tuple[Node, int], list[tuple[sympy.Expr, Node]]] = defaultdict(list)

    def summed(node: Node, level: Level, share: Node) -> Node:
        return total(arrays.broadcast(share, node.shape), counted_at(level), counted_at(node.level))

    for node, cotangent, level in seeds:
        shares[node].append(summed(node, level, cotangent))
    cotangents: dict[Node, Node] = {}
    for node in reversed(order):
        for axis in range(node.rank):
            shares[node] += _joined(node, axis, slices.pop((node, axis), []))
        if node not in active or not shares[node]:
            continue
        cotangents[node] = cotangent = functools.reduce(elementwise.add, shares.pop(node))
        if span := arrays.span_of(node):
            axis, start, _ = span
            slices[node.operands[0], axis].append((start, cotangent))
        elif node.op is not final:
            level = node.op.level_folded(node) if isinstance(node.op, Fold) else node.level
            for position, operand in enumerate(node.operands):
                if operand in active and carries_derivative(node, position):
                    over_points = functools.partial(summed, operand, level)
                    shares[operand].append(guards.share(node, cotangent, position, over_points))
    return cotangents


def _joined(node: Node, axis: int, pieces: list[tuple[sympy.Expr, Node]]) -> list[Node]:
    """The adjoints of slices of `node`, laid side by side wherever they are sure not to overlap."""
    runs: list[list[tuple[sympy.Expr, Node]]] = []
    for start, piece in sorted(pieces, key=lambda pair: pair[0].xreplace(dict.fromkeys(pair[0].free_symbols, 10**6))):
        run = next((run for run in runs if (start - run[-1][0] - run[-1][1].shape[axis]).is_nonnegative), None)
        if run is None:
            runs.append(run := [])
        run.append((start, piece))
    return [arrays.assemble(node.shape, axis, run) for run in runs]
