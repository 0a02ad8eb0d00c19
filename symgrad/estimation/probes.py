"""Asks the loss itself about a direction on which its second derivatives say too little."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .problem import Iterate, NoMinimum, Problem, length
from .quadratic import Quadratic

_GROWTH, _MOST_PROBES, _BISECTIONS = 4, 600, 80
#: How far a probe goes, in units of the point's own distance from 0.
_REACH = 1e9
#: A plateau is level for this many times as far on one side as on the other.
_LOPSIDED = 100


class Lower(Exception):
    """A point at which the loss is lower, by more than rounding."""

    def __init__(self, point: Iterate) -> None:
        self.point = point


class Side(NamedTuple):
    """The loss is level up to this distance. If it then rises, as a tail does that never ends, it `fades`."""

    level: float
    fades: bool = False


class Prober:
    """Every method raises `Lower` if it finds such a point. `firm` marks the model's axes that are beyond doubt."""

    def __init__(self, problem: Problem, model: Quadratic, firm: np.ndarray) -> None:
        self.problem, self.model, self.point, self.scale = problem, model, model.point, model.scale
        self.noise = problem.noise(self.point, self.scale)
        self.firm, self.has_seen_a_rise = model.whitened()[:, firm], False

    def _at(self, x: np.ndarray) -> tuple[Iterate, float]:
        """With how much higher it is, which is 0 within rounding."""
        found = self.problem.at(x, self.scale, self.model.face.tight)
        rise = found.loss - self.point.loss
        noise = self.problem.noise(found._replace(loss=self.point.loss), self.scale)
        return found, 0 if abs(rise) <= 4 * max(noise, self.noise) else rise

    def rise(self, move: np.ndarray) -> float:
        found, rise = self._at(self.point.x + move)
        if rise < 0:
            # It may as well go on for as long as the loss falls.
            for _ in range(40):
                further = self._at(self.point.x + (move := 2 * move))[0]
                if not further.loss < found.loss:
                    break
                found = further
            raise Lower(found)
        self.has_seen_a_rise |= 0 < rise < math.inf
        return rise

    def steepness(self, axis: np.ndarray) -> float:
        """The rise just beyond rounding, over that of a parabola for which the axis is one standard error long."""
        move = math.sqrt(2000 * self.noise) * axis
        return (self.rise(move) + self.rise(-move)) / (2000 * self.noise)

    def follow(self, direction: np.ndarray) -> None:
        """Looks along a line, near and far. It raises `NoMinimum` if the point is on a tail that falls for ever."""
        if not (size := length(direction * self.scale)) > 0:
            return
        near, far = sorted(self._side(sign * direction / size) for sign in (1, -1))
        if near.fades and far.level > _LOPSIDED * near.level:
            names = self.problem.names_in(direction * self.scale)
            raise NoMinimum(
                f"the loss levels off along {names} and never turns up again, so its least value lies at infinity, as "
                "it does for classes that can be separated. Add a bound or a penalty, or start elsewhere"
            )

    def _side(self, unit: np.ndarray) -> Side:
        x, region = self.point.x, self.problem.region
        sizes = np.abs(x / unit)[np.abs(unit * self.scale) > 1e-3]
        distance = min(math.sqrt(self.noise), 1e-6 * sizes[sizes > 0].min(initial=math.inf))
        reach = _REACH * (max(self.model.extent, math.sqrt(abs(self.point.loss))) or 1)
        level = 0.0
        for _ in range(_MOST_PROBES):
            is_inside = region.blocked(x, self.point.limits, 0 * x, distance * unit, self.model.face)[0] == 1
            if rise := self.rise(distance * unit):
                self._look_round_bend(unit, distance)
                return self._edge(unit, level, distance, rise)
            if not is_inside:
                # The loss has a least value on the way to a wall, however level it is.
                return Side(0)
            if (level := distance) > reach:
                break
            distance *= _GROWTH
        return Side(math.inf)

    def _look_round_bend(self, unit: np.ndarray, distance: float) -> None:
        """A valley may curve away from the line and fall. Newton's steps on the firm axes lead back down to it."""
        for further in (1, 4, 16, 64) if self.firm.size else ():
            found = self._at(self.point.x + further * distance * unit)[0]
            for _ in range(3):
                if found.loss < math.inf:
                    slope = found.lagrangian_slope(self.model.face.multipliers)
                    found, rise = self._at(found.x - self.firm @ (slope @ self.firm))
                    if rise < 0:
                        raise Lower(found)

    def _edge(self, unit: np.ndarray, level: float, beyond: float, rise: float) -> Side:
        """Bisects for the foot of the rise. A dip between a plateau and a wall comes to light on the way."""
        mark = 1e4 * self.noise
        for _ in range(8):
            if rise < mark:
                level, rise = beyond, self.rise((beyond := 2 * beyond) * unit)
        for _ in range(_BISECTIONS):
            if rise < 100 * mark:
                break
            if (between := self.rise((middle := (level + beyond) / 2) * unit)) < mark:
                level = middle
            else:
                beyond, rise = middle, between
        found = self._at(self.point.x + beyond * unit)[0]
        if not (mark <= rise < math.inf and (rate := found.slope.dot(unit)) > 0):
            return Side(beyond)
        # A hinge, or its square or cube, is at its foot after four times this distance. An exponential is at 2%.
        return Side(beyond, self.rise(max(beyond - 4 * rise / rate, 0) * unit) > 1e-3 * rise)
