"""A bundle method, for where the slope jumps: at a minimum there, the slopes of the sides have 0 between them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .problem import Point, Problem, length
from .quadratic import Quadratic
from .region import nonnegative_least_squares, unit_rows


class Kink(NamedTuple):
    """Points on its sides, within rounding of the minimum, and the weights under which their slopes cancel."""

    sides: list[Point]
    weights: np.ndarray

    @property
    def jumps(self) -> np.ndarray:
        slopes = np.array([side.slope for side in self.sides])
        return slopes[1:] - slopes[0]


def descend_over_kinks(problem: Problem, model: Quadratic, radius: float) -> tuple[Point, Kink | None]:
    """The lowest point that it finds, with the kink if it has shown that no step from there gains anything.

    Each point seen gives a plane, and a step minimises the highest of them plus the model's curvature.
    """
    point, scale, face = model.point, model.scale, model.face
    if face.held is not None or face.tight is not None:
        model = Quadratic(problem, point, face._replace(held=None, tight=None, normals=None), scale, model.matrix)
    # This much curvature is added, so that a loss of planes alone has a lowest point too.
    least = 1e-3 * length(model.slopes) / (max(model.extent, math.sqrt(abs(point.loss))) or 1)
    damping, cuts, plain = max(least, min(1, length(model.slopes) / radius) if not model.is_firm else 0), [point], 0
    for _ in range(200 + 40 * len(scale)):
        axes = model.axes / np.sqrt(model.curvatures + damping)
        if (solved := _lowest(problem, model, point, cuts, axes)) is None:
            break
        move, gain, weights, spread = solved
        active = weights > 1e-9
        if gain <= (noise := problem.noise(point, scale)):
            if damping <= least:
                if spread <= noise:
                    # The planes differ by rounding alone.
                    return point, Kink([point], np.ones(1))
                return point, Kink([cut for cut, own in zip(cuts, active, strict=True) if own], weights[active])
            damping = max(damping / 100, least)
            continue
        trial = problem.at(point.x + move, scale)
        if trial.loss == math.inf:
            damping = 8 * max(damping, least, 1e-3)
            continue
        problem.gauge(point, trial)
        spare = len(cuts) - 2 * len(scale) - 8
        cuts = [cut for k, cut in enumerate(cuts) if active[k] or k >= spare or cut is point] + [trial]
        if point.loss - trial.loss >= 0.01 * gain:
            damping = max(damping / 4, least) if point.loss - trial.loss > gain / 2 else damping
            point, plain = trial, plain + 1 if np.count_nonzero(active) == 1 else 0
            if plain >= 2:
                break
        elif trial.loss - point.loss > 3 * gain:
            damping *= 1.5
    return point, None


def _lowest(
    problem: Problem, model: Quadratic, point: Point, cuts: list[Point], axes: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray, float] | None:
    """The step, its expected gain, the planes' weights and their slopes' variance, by least-distance programming."""
    away = np.array([cut.x for cut in cuts]) - point.x
    slopes = np.array([cut.slope for cut in cuts]) - (bent := away @ model.matrix)
    under = point.loss - np.array([cut.loss for cut in cuts]) + np.sum((slopes + bent / 2) * away, 1)
    # The loss need not be convex, so a plane from far away counts for less, however well it fits here.
    distances = np.sum(np.linalg.solve(axes, away.T) ** 2, 0)
    errors, slopes = np.maximum(np.abs(under), 0.01 * distances), slopes @ axes
    if not 0 < (size := np.linalg.norm(slopes, axis=1).max()) < math.inf:
        return (0 * point.x, 0, np.eye(len(cuts))[errors.argmin()], 0) if size == 0 else None
    walls, slack = _walls(problem, point)
    walls, lengths = unit_rows(walls @ axes)
    # The height of the highest plane is one more variable, whose square is shifted until it is nearly linear.
    rows = np.block([[slopes / size, np.full((len(cuts), 1), -2.0)], [walls, np.zeros((len(walls), 1))]])
    room = np.concatenate([errors / size**2 - 4, slack / lengths / size])
    rows, lengths = unit_rows(np.column_stack([rows, room]))
    forces = nonnegative_least_squares(rows.T, -np.eye(rows.shape[1])[-1]) / lengths
    if not (total := forces[: len(cuts)].sum()) > 0:
        return None
    weights, pushes = forces[: len(cuts)] / total, forces[len(cuts) :] / total * size
    slope = weights @ slopes + pushes @ walls
    gain = slope.dot(slope) / 2 + weights @ errors + pushes @ (room[len(cuts) :] * size)
    return -(axes @ slope), float(gain), weights, weights @ np.sum((slopes - weights @ slopes) ** 2, 1)


def _walls(problem: Problem, point: Point) -> tuple[np.ndarray, np.ndarray]:
    """The outward normals of the bounds and constraints, and how far the point is from each."""
    region, eye = problem.region, np.eye(len(point.x))
    normals, slack = [eye, -eye], [region.upper - point.x, point.x - region.lower]
    if limits := point.limits:
        equations = region.constraints.equations
        normals += [limits.normals, -limits.normals[equations]]
        slack += [np.where(equations, 0, np.maximum(-limits.gaps, 0)), np.zeros(np.count_nonzero(equations))]
    is_finite = np.isfinite(distances := np.concatenate(slack))
    return np.vstack(normals)[is_finite], distances[is_finite]
