"""Steps between one exact Hessian and the next, on updates of its inverse. They prove nothing."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .quadratic import Quadratic

#: How much of the way to a bound a step goes the first time. A variance or a probability seldom belongs on it.
_APPROACH = 0.7
_MOST_SETBACKS = 8
#: A step that gains this many times the loss, and what was expected, has met rounding, as at a singular matrix.
IMPLAUSIBLE = 10


def coast(search: Any, model: Quadratic, target: float, noise: float) -> bool:
    """Moves the search's point within the model's face. Gives whether the decrement fell to `target` or noise."""
    problem, region, radius = search.problem, search.region, search.radius
    point, scale, face = model.point, model.scale, model.face
    inverse = (model.axes / (model.curvatures + model.step(radius).damping)).dot(model.axes.T)
    slope, setbacks, least, approached = point.lagrangian_slope(face.multipliers), 0, math.inf, set()
    for _ in range(20 + 5 * len(scale)):
        back = inverse.dot(slope)
        if not (decrement := float(slope.dot(back))) > target or least < decrement < noise:
            return True
        scaled, least = back * scale, min(least, decrement)
        share = radius / size if (size := math.sqrt(scaled.dot(scaled))) > radius else 1
        x = point.x - back if share == 1 else point.x - share * back
        if region.is_bounded and region.excludes(x):
            rooms, bounds = region.rooms(point.x, -back)
            if not (share := float(rooms[entry := rooms.argmin()])):
                # The inverse on what is left, once this entry is held.
                inverse = inverse - inverse[entry, :, None] * (inverse[entry] / inverse[entry, entry])
                inverse[entry] = inverse[:, entry] = 0
                continue
            share *= 1 if entry in approached else _APPROACH
            x = region.clipped(point.x - share * back)
            x[entry] = bounds[entry] if entry in approached else x[entry]
            approached.add(entry)
        while True:
            trial = problem.at(x, scale, face.tight, is_in_bounds=True)
            gain, expected = point.loss - trial.loss, share * decrement
            if gain > IMPLAUSIBLE * max(expected, abs(point.loss), noise):
                gain = -math.inf
            if gain >= 0.05 * expected:
                break
            noise = max(noise, problem.gauge(point, trial))
            if expected < 100 * noise and gain > -noise:
                break
            if (setbacks := setbacks + 1) > _MOST_SETBACKS:
                return False
            share *= min(0.5, max(0.2, expected / (2 * (expected - gain))))
            x, radius = point.x - share * back, 2 * share * size
        radius = max(radius, 3 * share * size)
        new_slope = trial.slope if face.multipliers is None else trial.lagrangian_slope(face.multipliers)
        search.point = trial
        if not _update(inverse, trial.x - point.x, new_slope - slope, slope, share, decrement):
            return False
        point, slope = trial, new_slope
    return False


def _update(
    inverse: np.ndarray, move: np.ndarray, change: np.ndarray, slope: np.ndarray, share: float, decrement: float
) -> bool:
    """SR1, which needs fewer steps, where it keeps the matrix positive, and else BFGS with Powell's damping."""
    bend, believed = float(move.dot(change)), share * share * decrement
    if bend < 0.2 * believed:
        kept = 0.8 * believed / (believed - bend)
        change, bend = kept * change - (1 - kept) * share * slope, 0.2 * believed
    if not 0 < bend < math.inf:
        return False
    pulled = inverse.dot(change)
    reach = float(change.dot(pulled))
    if bend > 1.02 * reach or (bend > 1.02 * believed and reach > 1.02 * bend):
        missed = move - pulled
        inverse += missed[:, None] * (missed / (bend - reach))
    else:
        half = (move * ((1 + reach / bend) / 2) - pulled)[:, None] * (move / bend)
        inverse += half + half.T
    return True
