"""Euler's step as a Gaussian draw of the next states, whose density the score estimator differentiates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import sympy

from ...ir import INPUT, Level, Node, substituted, topological_order
from ...ir.operations import NORMAL, arrays, product
from ...ir.operations.elementwise import multiply, sqrt
from ...ir.shapes import size_of
from ..draws.gaussians import column
from . import euler
from .systems import UNIT, System, VectorField, is_entrywise, times


class NoDensity(Exception):
    """Its text says why the step has no density that can be used."""


class Transition(NamedTuple):
    """`leaving` has the next states. `noise` gives the draw's standard normals in terms of those of each dW."""

    draw: Node
    leaving: VectorField
    noise: VectorField


def coupled_with(system: System, wiener: Node) -> list[Node]:
    """The Wiener processes that share a state with this one, directly or by way of others."""
    group, moves = [wiener], {w: system.moved_by({w: w}).keys() for w in system.wieners}
    for member in group:
        group += [w for w in system.wieners if w not in group and moves[w] & moves[member]]
    return [w for w in system.wieners if w in group]


def transition(system: System, wieners: Sequence[Node], dt: Node) -> Transition:
    """Of the states that a coupled group of Wiener processes moves."""
    parts, means = system.moved_by({w: w for w in wieners}), euler.mean(system, dt)
    name, (state, *others) = ", ".join(w.leaf.name for w in wieners), parts
    if held := [x for surface in system.surfaces if (x := surface.normals.point) in parts]:
        raise NoDensity(f"`{held[0].leaf.name}` is held on a surface, and has no density in the space around it")
    is_single = not others and len(wieners) == 1
    if is_single and state.shape == wieners[0].shape and is_entrywise(parts[state], wieners[0]):
        gain = system.moved_by({wieners[0]: arrays.broadcast(UNIT, state.shape)})[state]
        draw = NORMAL(name, means[state], [times(gain, sqrt(dt))], "std", "score", Level.STEP)
        return Transition(draw, {state: draw}, {})

    mean, noise = _joined([means[x] for x in parts]), _joined([INPUT.build((), (w.leaf,)) for w in wieners])
    if (mean.shape[0] - noise.shape[0]).is_positive:
        raise NoDensity(f"`{name}` moves {mean.shape[0]} values with a diffusion of rank {noise.shape[0]} at most")
    matrix = _written_matrix(parts[state], wieners[0]) if is_single else None
    if matrix is None:
        columns = [[moved.get(x) or arrays.zeros(x.shape) for x in parts] for moved in system.columns(wieners)]
        matrix = arrays.transpose(arrays.stack([_joined(pieces) for pieces in columns]))
    draw = NORMAL(name, mean, [times(matrix, sqrt(dt))], "factor", "score", Level.STEP)
    leaving, start = {}, sympy.S.Zero
    for x in parts:
        (length,) = _joined([x]).shape
        leaving[x], start = arrays.reshape(arrays.slice_of(draw, 0, start, length), x.shape), start + length
    return Transition(draw, leaving, {INPUT.build((), (draw.leaf,)): noise})


def _joined(values: Sequence[Node]) -> Node:
    return arrays.concat([arrays.reshape(value, (size_of(value.shape),)) for value in values])


def _written_matrix(part: Node, wiener: Node) -> Node | None:
    """S, for a noise S @ dW whose entries may then be scaled. It serves sizes that are not fixed."""
    readers = [node for node in topological_order([part]) if wiener in node.operands]
    if len(readers) != 1 or readers[0].op is not product or not part.rank == readers[0].rank == wiener.rank == 1:
        return None
    (mixed,) = readers
    position = 1 - mixed.operands.index(wiener)
    matrix = mixed.operands[position]
    if not is_entrywise(part, mixed):
        return None
    gains = arrays.unstretched(substituted(part, {mixed: arrays.broadcast(UNIT, mixed.shape)}))
    return multiply(column(gains), matrix if mixed.attributes[position] == "ik" else arrays.transpose(matrix))
