"""A bundle method, for where the slope jumps: at a minimum there, the slopes of the sides have 0 between them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from .problem import Iterate, Problem, length
from .quadratic import Quadratic
from .region import nonnegative_least_squares, unit_rows


class Kink(NamedTuple):
    """Points on its sides, within rounding of the minimum, and the weights under which their slopes cancel.

    Each row of `jumps` is how the Lagrangian's slope differs between two sides. With none, the point is a smooth one.
    """

    sides: list[Iterate]
    weights: np.ndarray
    jumps: np.ndarray


class _Lowest(NamedTuple):
    """`weights` are those of the loss's planes, and `is_used` marks the cuts whose plane or wall has a force."""

    move: np.ndarray
    gain: float
    weights: np.ndarray
    is_used: np.ndarray
    jumps: np.ndarray


def descend_over_kinks(problem: Problem, model: Quadratic, radius: float) -> tuple[Iterate, Kink | None]:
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
        noise = problem.noise(point, scale)
        if (solved := _lowest(problem, model, point, cuts, axes, noise)) is None:
            break
        move, gain, weights, active, jumps = solved
        if gain <= noise:
            if damping <= least:
                return point, Kink([cuts[k] for k in np.flatnonzero(weights)], weights[weights > 0], jumps)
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


def on_zeros(problem: Problem, model: Quadratic) -> Iterate:
    """The minimum with exact zeros where it has only rounding, since a lasso's are read as its choice of variables."""
    point, noise = model.point, problem.noise(model.point, model.scale)
    is_tiny = np.abs(point.x * model.scale) < 10 * math.sqrt(noise)
    found = problem.at(np.where(is_tiny, 0, point.x), model.scale, model.face.tight)
    return found if found.loss <= point.loss + noise else point


def _lowest(
    problem: Problem, model: Quadratic, point: Iterate, cuts: list[Iterate], axes: np.ndarray, noise: float
) -> _Lowest | None:
    """The best step, by Lawson and Hanson's least-distance programming."""
    away = np.array([cut.x for cut in cuts]) - point.x
    slopes = np.array([cut.slope for cut in cuts]) - (bent := away @ model.matrix)
    under = point.loss - np.array([cut.loss for cut in cuts]) + np.sum((slopes + bent / 2) * away, 1)
    # The loss need not be convex, so a plane from far away counts for less, however well it fits here.
    distances = np.sum(np.linalg.solve(axes, away.T) ** 2, 0)
    errors, slopes = np.maximum(np.abs(under), 0.01 * distances), slopes @ axes
    if not 0 < (size := np.linalg.norm(slopes, axis=1).max()) < math.inf:
        own = np.eye(len(cuts))[errors.argmin()]
        return _Lowest(0 * point.x, 0, own, own > 0, away[:0]) if size == 0 else None
    walls, slack = _walls(problem, point)
    owners, turns, facets, gaps = _facets(problem, point, cuts, model.scale)
    walls, lengths = unit_rows(np.vstack([walls, facets]) @ axes)
    first = len(slack)
    slack = np.concatenate([slack, np.maximum(np.abs(gaps), 0.01 * distances[owners] / size * lengths[first:])])
    turns = turns / lengths[first:, None]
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
    is_used, is_pushed = weights > 1e-9, pushes[first:] > 1e-9 * size
    sides = np.array([cut.slope for cut in cuts])[is_used]
    jumps = np.vstack([sides[1:] - sides[0], size * turns[is_pushed]])
    if len(jumps) and gain <= noise:
        # Slopes on one side differ too, by what curvature does over a distance that the loss can barely tell.
        mixes, values, _ = np.linalg.svd(jumps @ axes, full_matrices=False)
        jumps = mixes[:, values**2 > 1e4 * noise].T @ jumps
    weights = weights * is_used
    is_used[owners[is_pushed]] = True
    return _Lowest(-(axes @ slope), float(gain), weights, is_used, jumps)


def _facets(problem: Problem, point: Iterate, cuts: list[Iterate], scale: np.ndarray) -> tuple[np.ndarray, ...]:
    """Other planes that inequalities have shown, as one on a sum of absolute values does.

    For each: its cut, how its normal differs from that at the point, that normal, and the point's room.
    """
    found: list[Any] = []
    for k, cut in enumerate(cuts):
        if point.limits and cut.limits:
            gaps, normals, _ = cut.limits
            turns, room = normals - point.limits.normals, -gaps - normals @ (point.x - cut.x)
            is_turned = np.abs(turns / scale).max(1) > 1e-2 * np.abs(normals / scale).max(1)
            is_turned &= ~problem.region.constraints.equations
            found += [(k, turns[row], normals[row], room[row]) for row in np.flatnonzero(is_turned)]
    none = np.zeros((0, len(point.x)))
    return tuple(map(np.array, zip(*found, strict=True))) if found else (np.zeros(0, int), none, none, np.zeros(0))


def _walls(problem: Problem, point: Iterate) -> tuple[np.ndarray, np.ndarray]:
    """The outward normals of the bounds and constraints, and how far the point is from each."""
    region, eye = problem.region, np.eye(len(point.x))
    normals, slack = [eye, -eye], [region.upper - point.x, point.x - region.lower]
    if limits := point.limits:
        equations = region.constraints.equations
        normals += [limits.normals, -limits.normals[equations]]
        slack += [np.where(equations, 0, np.maximum(-limits.gaps, 0)), np.zeros(np.count_nonzero(equations))]
    is_finite = np.isfinite(distances := np.concatenate(slack))
    return np.vstack(normals)[is_finite], distances[is_finite]
