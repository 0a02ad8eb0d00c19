"""A module's loss as a function of one flat vector, which is infinite wherever the module cannot evaluate it."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from .region import Limits, Region
from .results import entry_name


class Iterate(NamedTuple):
    """A point of the search. `limits` has the values and slopes of the constraints, if the model has any."""

    x: np.ndarray
    loss: float
    slope: np.ndarray
    limits: Limits | None = None

    def lagrangian_slope(self, multipliers: np.ndarray | None) -> np.ndarray:
        return self.slope if multipliers is None or not self.limits else self.slope + multipliers @ self.limits.normals


class NoMinimum(Exception):
    """Why the search ends with no answer."""


def length(vector: np.ndarray) -> float:
    square = vector.dot(vector)
    # The squares of very large or small numbers are out of range.
    return math.sqrt(square) if 1e-290 < square < math.inf else math.hypot(*vector.tolist())


class Problem:
    """`objective` is what `module.objective` gives."""

    def __init__(self, objective: Any, region: Region) -> None:
        self.objective, self.region, self.eps = objective, region, region.eps
        self.evaluations = self.hessians = 0
        #: Its size gives the loss's unit where the loss itself is 0.
        self.first_loss = 1.0
        #: The rounding that has been seen in the loss, as a share of it.
        self.roughness = 0.0
        self.steepest = np.zeros(len(region.lower))
        #: Below this a loss underflows, and so do the squares of its slopes.
        self.floor = 1e3 * float(np.finfo(region.dtype).tiny)

    def at(
        self, x: np.ndarray, scale: np.ndarray, tight: np.ndarray | None = None, is_in_bounds: bool = False
    ) -> Iterate:
        """The feasible point nearest to x, at which the `tight` constraints hold as equations."""
        limits, is_feasible = None, True
        if not is_in_bounds or self.region.constraints or self.region.is_rounded:
            x, limits, is_feasible = self.region.restored(x, scale, tight)
        if is_feasible:
            self.evaluations += 1
            try:
                loss, slope = self.objective(x)
            except ValueError:
                # The arguments passed at the start, so this is the module's refusal of these values.
                return Iterate(x, math.inf, x, limits)
            if math.isfinite(loss + slope.dot(x)) or (math.isfinite(loss) and self._is_walled(x, slope)):
                return Iterate(x, loss, slope, limits)
        return Iterate(x, math.inf, x, limits)

    def _is_walled(self, x: np.ndarray, slope: np.ndarray) -> bool:
        """Whether each infinite slope presses against a bound, as a root's does at 0. Those are made finite."""
        pressing = np.isinf(slope) & (x == np.where(slope > 0, self.region.lower, self.region.upper))
        slope[pressing] = np.copysign(1e100, slope[pressing])
        return bool(np.isfinite(slope).all())

    def hessian(self, x: np.ndarray, multipliers: np.ndarray | None = None) -> np.ndarray:
        """That of the Lagrangian. A parameter in which it is not finite gets none, so the loss must show more."""
        self.hessians += 1
        try:
            matrix = self.objective.hessian(x).astype(float, copy=False)
        except ValueError:
            return np.zeros((len(x), len(x)))
        if multipliers is not None:
            matrix = matrix + self.region.constraints.hessian(x, multipliers)
        if not math.isfinite(matrix.sum()):
            # A parameter whose own entry is broken spoils a row of every other, so those go first.
            broken = ~np.isfinite(matrix.diagonal())
            broken |= ~np.isfinite(matrix[~broken]).all(0)
            matrix[broken] = matrix[:, broken] = 0
        return matrix

    def bends(self, x: np.ndarray, multipliers: np.ndarray | None, directions: np.ndarray) -> np.ndarray:
        """The Hessian times each column, which keeps the digits that the matrix loses where its entries cancel."""
        products = np.stack([self.objective.hvp(x, column) for column in directions.T], 1).astype(float)
        if multipliers is not None:
            products += self.region.constraints.hessian(x, multipliers) @ directions
        return products

    def noise(self, point: Iterate, scale: np.ndarray) -> float:
        """How far rounding can move the loss: in its sum, and through the last digits of what the parameters give."""
        root, blur = math.sqrt(abs(point.loss)), self.eps * length(scale * point.x)
        return 8 * (self.eps * root * root + root * blur + 4 * blur * blur) + self.roughness * root * root + self.floor

    def gauge(self, point: Iterate, other: Iterate) -> float:
        """Learns of rounding inside the loss, as a diffuse filter has, and gives its size.

        Over a short step the loss changes by between what the slopes at the two ends say, across a kink too.
        """
        move, size = other.x - point.x, abs(point.loss)
        most = max(1e-8, 100 * self.eps) * size
        if abs(rise := other.loss - point.loss) < most:
            low, high = sorted([point.slope.dot(move), other.slope.dot(move)])
            if high - low < most:
                self.roughness = max(self.roughness, 4 * min(max(low - rise, rise - high), most) / size)
        return self.roughness * size

    def label(self, entry: int) -> str:
        for name, (place, shape) in self.objective.places.items():
            if entry < place.stop:
                return entry_name(name, np.unravel_index(entry - place.start, shape))
        raise IndexError(entry)

    def names_in(self, weights: np.ndarray) -> str:
        """The few parameters with the largest weights."""
        sizes = np.nan_to_num(np.abs(weights))
        chief = np.flatnonzero(sizes >= 0.1 * sizes.max())
        return ", ".join(map(self.label, chief[:4].tolist())) + (" and others" if len(chief) > 4 else "")
