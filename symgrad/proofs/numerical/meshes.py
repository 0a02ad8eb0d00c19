"""What the inputs of a mesh are at a sampled point."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir import Node, Point
from ...ir.operations import mesh

#: A search for the model's domain may move these two. The other inputs of a mesh follow from them, or are marks.
MOVABLE = mesh.SUBSTEP, mesh.NOW
_OF_STEPS = mesh.LENGTH, mesh.START, mesh.IS_FIRST, mesh.IS_LAST, mesh.NUMBER, mesh.COUNT
_KEYS = {node: node.leaf.key for node in (*MOVABLE, *_OF_STEPS, *mesh.WITHOUT_SWITCHES)}
#: Times and lengths are whole multiples of this, so that float32 adds them exactly.
_GRAIN = 2.0**-15


def is_of_mesh(node: Node) -> bool:
    return node in _KEYS


def sampled_mesh(frame: Point, rng: np.random.Generator, attempt: int) -> dict[str, Any]:
    """Every other one has marks at random, so that the derivatives are tested on both sides of each."""
    shape = frame.array_shape(mesh.SUBSTEP)
    substeps = rng.integers(3, 12, shape) / 2 ** (6 + 3 * (attempt % 3))
    now = rng.integers(1, 20) + np.cumsum(substeps, 1) - substeps
    inputs = _whole(frame, substeps, now)
    if attempt % 2:
        inputs |= {
            _KEYS[x]: rng.integers(2, size=shape).astype(float)
            for x in (mesh.IS_FIRST, mesh.FROM_SWITCH, mesh.TO_SWITCH)
        }
        inputs[_KEYS[mesh.IS_LAST]] = np.maximum(rng.integers(2, size=shape), np.arange(shape[1]) == 1).astype(float)
        inputs |= {_KEYS[mesh.EARLIEST]: now + substeps / 8, _KEYS[mesh.BEYOND]: now + substeps / 16}
    return inputs


def _whole(frame: Point, substeps: np.ndarray, now: np.ndarray) -> dict[str, Any]:
    values = {mesh.SUBSTEP: substeps, mesh.LENGTH: substeps, mesh.NOW: now, mesh.START: now}
    values |= {
        x: np.full(now.shape, n) for x, n in (mesh.WITHOUT_SWITCHES | {mesh.IS_FIRST: 1.0, mesh.IS_LAST: 1.0}).items()
    }
    values |= {mesh.NUMBER: np.broadcast_to(np.arange(now.shape[1]), now.shape), mesh.COUNT: np.array(frame.lengths)}
    return {_KEYS[node]: value for node, value in values.items()}


def in_whole_steps(point: Point) -> Point:
    """With one substep in each step, and no switch."""
    if _KEYS[mesh.SUBSTEP] not in point.inputs:
        return point
    return point.with_inputs(_whole(point, *(np.asarray(point.inputs[_KEYS[x]]) for x in MOVABLE)))


def times_of(point: Point) -> np.ndarray | None:
    """What a caller gives for the nearest mesh of whole steps that follow one another."""
    if _KEYS[mesh.SUBSTEP] not in point.inputs:
        return None
    substeps, now = (np.asarray(point.inputs[_KEYS[x]], float) for x in MOVABLE)
    start = now[:, :1] if now.size else np.zeros((len(now), 1))
    return np.cumsum(np.ceil(np.concatenate([start, substeps], 1) / _GRAIN), 1) * _GRAIN


def as_called(point: Point) -> Point:
    """The point that `times_of` gives."""
    if (times := times_of(point)) is None:
        return point
    return point.with_inputs(_whole(point, np.diff(times), times[:, :-1]))
