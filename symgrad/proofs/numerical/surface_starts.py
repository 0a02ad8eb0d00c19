"""Moves a point until its paths start on their surfaces. Those have no volume, so no sampled point is on one."""

from __future__ import annotations

import math

import numpy as np

from ...calculus.surfaces.checks import start_residuals
from ...ir import INPUT, Equations, Interpreter, Level, Node, Point, Role
from .floats import Floats

#: Gauss-Newton steps, the step of their differences, and a residual that needs no more of them.
_STEPS, _DIFFERENCE, _SETTLED = 24, 1e-7, 1e-13


@np.errstate(all="ignore")
def started_on_surfaces(point: Point, equations: Equations) -> Point:
    """It moves the starts that a caller gives, or else each example's data, or else what all examples share."""
    if not (residuals := start_residuals(equations)):
        return point
    own = equations.with_results({str(k): node for k, node in enumerate(residuals)})
    interpreter, leaves = Interpreter(own, Floats), [node for node in own.order() if node.op is INPUT]
    reals = [x for x in leaves if not x.dtype.is_integer and x.leaf.key in point.inputs]
    for roles, level in (
        ([Role.START] if point.has_starts else [], Level.ROW),
        ([Role.DATA], Level.ROW),
        ([Role.PARAM, Role.DATA], Level.CALL),
    ):
        if unknowns := [x for x in reals if x.leaf.role in roles and x.level is level]:
            for _ in range(_STEPS):
                if not (moved := _nearer(point, interpreter, unknowns)):
                    break
                point = moved
    return point


def _nearer(point: Point, interpreter: Interpreter, unknowns: list[Node]) -> Point | None:
    """One step, for each row apart if the unknowns vary by row. None where there is no more to gain."""
    rows = len(point.lengths) if unknowns[0].level else 1
    shapes = {x.leaf.key: np.shape(point.inputs[x.leaf.key]) for x in unknowns}
    now = np.concatenate([np.reshape(point.inputs[key], (rows, -1)) for key in shapes], axis=1)
    edges = np.cumsum([math.prod(shape) // rows for shape in shapes.values()])[:-1]

    def inputs(flat: np.ndarray) -> dict[str, np.ndarray]:
        parts = zip(shapes.items(), np.split(flat, edges, axis=1), strict=True)
        return {key: part.reshape(shape + flat.shape[2:]) for (key, shape), part in parts}

    count = now.shape[1] + 1
    evaluation = interpreter.run(point, variants=inputs(now[..., None] + _DIFFERENCE * np.eye(count)[1:]))
    by_row = (np.moveaxis(evaluation.at_level(x, Level.ROW), -2, 0) for x in interpreter.equations.results.values())
    values = np.concatenate([np.broadcast_to(x, (*x.shape[:-1], count)).reshape(rows, -1, count) for x in by_row], 1)
    if not np.isfinite(values).all() or abs(values[..., 0]).max() < _SETTLED:
        return None
    slopes = (values[..., 1:] - values[..., :1]) / _DIFFERENCE
    return point.with_inputs(inputs(now - (np.linalg.pinv(slopes, 1e-6) @ values[..., :1])[..., 0]))
