"""Points at which a search comes to rest only because the digits have run out."""

from __future__ import annotations

import itertools
import math

import numpy as np

from .problem import Iterate, NoMinimum, Problem
from .quadratic import Quadratic

#: So many moves, from a few last places of a parameter to this share of it, give each term new rounding errors.
_JITTERS, _FURTHEST = 8, 1e-4


def rounding_between(problem: Problem, model: Quadratic, other: Iterate) -> float:
    """What the slopes cannot explain of the change in the loss, if that is far more than any sum loses. Else 0."""
    point = model.point
    move, rise, size = other.x - point.x, other.loss - point.loss, abs(point.loss)
    low, high = sorted([point.slope.dot(move), other.slope.dot(move)])
    if not problem.eps ** (2 / 3) * size < (error := max(low - rise, rise - high)) < math.inf:
        return 0
    return error if error > 4 * (problem.noise(point, model.scale) - problem.roughness * size) else 0


def refuse_cancellation(problem: Problem, model: Quadratic) -> None:
    """On the way to a limit in which large terms cancel, their rounding gives the slope false roots."""
    free = _free(model)
    for entry in free if _rounding(problem, model, free) else ():
        if (rounding := _rounding(problem, model, [entry])) and not _is_steady(problem, model, entry, rounding):
            raise NoMinimum(
                f"rounding swamps the effect of {problem.label(entry)} at {model.point.x[entry]:.3g}. The loss may "
                "fall toward a limit in which its terms cancel, as Student's t does toward the normal. Bound that "
                "parameter, fit the limiting model, or start elsewhere"
            )


def refuse_poles(problem: Problem, model: Quadratic, start: np.ndarray) -> None:
    """Beside a pole the curvature is so large that the last digits of the parameters blur the loss."""
    x, noise = model.point.x, problem.noise(model.point, model.scale)
    if noise < 1e-10 * abs(model.point.loss):
        return
    poles = [
        entry
        for entry in _free(model)
        if any(_is_pole(problem, model, sign * math.sqrt(noise) * _axis(model, entry)) for sign in (1, -1))
    ]
    if poles:
        # Seen from that far, any scale of a likelihood has a pole at 0. The narrowest pole is to blame.
        entry = poles[int(np.argmax((model.scale * (np.abs(x) + np.abs(start)))[poles]))]
        raise NoMinimum(
            f"the loss falls without limit as {problem.label(entry)} nears {x[entry]:.6g}, as a likelihood does when a "
            "variance shrinks onto data that are fitted exactly. Add a bound or a penalty, or start elsewhere"
        )


def _free(model: Quadratic) -> list[int]:
    held = model.face.held
    return [entry for entry in range(len(model.scale)) if held is None or not held[entry]]


def _axis(model: Quadratic, entry: int) -> np.ndarray:
    return np.eye(1, len(model.scale), entry)[0] / model.scale


def _moved(problem: Problem, model: Quadratic, move: np.ndarray) -> Iterate:
    return problem.at(model.point.x + move, model.scale, model.face.tight)


def _rounding(problem: Problem, model: Quadratic, entries: list[int]) -> float:
    """The most that is seen in the loss when these parameters barely change."""
    point, furthest = model.point, np.zeros(len(model.scale))
    furthest[entries] = (_FURTHEST * np.minimum(np.abs(point.x), math.sqrt(abs(point.loss)) / model.scale))[entries]
    shares = np.geomspace(30 * problem.eps / _FURTHEST, 1, _JITTERS) * (-1) ** np.arange(_JITTERS)
    return max(rounding_between(problem, model, _moved(problem, model, share * furthest)) for share in shares)


def _is_steady(problem: Problem, model: Quadratic, entry: int, rounding: float) -> bool:
    """Whether the curvature in this parameter holds for as far as the loss takes to rise well above its rounding."""
    if not (bend := model.matrix[entry, entry]) > 0:
        return False
    axis = np.eye(1, len(model.scale), entry)[0]
    for sign in (1, -1):
        end = _moved(problem, model, sign * math.sqrt(16 * rounding / bend) * axis)
        if end.loss == math.inf:
            return False
        if not abs(problem.bends(end.x, model.face.multipliers, axis[:, None])[entry, 0] - bend) < bend / 2:
            return False
    return True


def _is_pole(problem: Problem, model: Quadratic, move: np.ndarray) -> bool:
    """Toward a minimum the slope fades, or at a kink stays. Toward a pole it grows as one over the distance."""
    rates = []
    for distance in (8, 64, 512):
        found = _moved(problem, model, distance * move)
        if not model.point.loss < found.loss < math.inf:
            return False
        rates.append(found.slope.dot(move))
    is_felt = rates[0] > problem.eps * abs(model.point.loss)
    return is_felt and all(0 < 4 * far < near for near, far in itertools.pairwise(rates))
