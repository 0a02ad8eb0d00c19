"""Steps between one exact Hessian and the next, on its BFGS updates. They cost a gradient each, and prove nothing."""

from __future__ import annotations

import math
from typing import Any

from .quadratic import Quadratic


def coast(search: Any, model: Quadratic, target: float, noise: float) -> bool:
    """Moves the search's point within the model's face. Gives whether the decrement fell to `target`."""
    problem, radius = search.problem, search.radius
    point, scale, face, region = model.point, model.scale, model.face, problem.region
    inverse = (model.axes / (model.curvatures + model.step(radius).damping)).dot(model.axes.T)
    slope, setbacks = point.lagrangian_slope(face.multipliers), 0
    for _ in range(20 + 5 * len(scale)):
        back = inverse.dot(slope)
        if not (decrement := slope.dot(back)) > target:
            return True
        scaled = back * scale
        share = radius / size if (size := math.sqrt(scaled.dot(scaled))) > radius else 1
        x = point.x - back if share == 1 else point.x - share * back
        if region.is_bounded and region.excludes(x):
            rooms, bounds = region.rooms(point.x, -back)
            if not (room := rooms[entry := rooms.argmin()]):
                # The inverse on what is left, once this entry is held.
                inverse = inverse - inverse[entry, :, None] * (inverse[entry] / inverse[entry, entry])
                inverse[entry] = inverse[:, entry] = 0
                continue
            x = region.clipped(point.x - (share := room) * back)
            x[entry] = bounds[entry]
        while True:
            trial = problem.at(x, scale, face.tight, is_in_bounds=True)
            gain, expected = point.loss - trial.loss, share * decrement
            if gain >= 0.05 * expected or (expected < 100 * noise and gain > -noise):
                break
            if (setbacks := setbacks + 1) > 5:
                return False
            share *= min(0.5, max(0.2, expected / (2 * (expected - gain))))
            x, radius = point.x - share * back, 2 * share * size
        radius = max(radius, 3 * share * size)
        new_slope = trial.slope if face.multipliers is None else trial.lagrangian_slope(face.multipliers)
        move, change = trial.x - point.x, new_slope - slope
        point = search.point = trial
        slope = new_slope
        if not (bend := move.dot(change)) > 0:
            return False
        pulled = inverse.dot(change)
        half = (move * ((1 + change.dot(pulled) / bend) / 2) - pulled)[:, None] * (move / bend)
        inverse += half + half.T
    return False
