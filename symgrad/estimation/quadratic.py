"""The loss near a point, to second order, on the axes of its curvature within one face of the region."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .problem import Iterate, Problem, length
from .region import Face


def scale_of(problem: Problem, diagonal: np.ndarray, point: Iterate) -> np.ndarray:
    """For each parameter, one over the distance that changes the loss by about 1/2. Scaled, nothing has units."""
    scale = np.sqrt(np.abs(diagonal))
    if not scale.min() > 1e-150:
        size = math.sqrt(abs(point.loss) or problem.first_loss)
        # With no curvature, the steepest slope so far gives a unit, or failing that the parameter's own size.
        by_slope = np.abs(point.slope) / size
        steepest = problem.steepest = np.maximum(problem.steepest, by_slope * (scale <= 1e-150))
        by_value = np.minimum(size / np.abs(point.x), np.where(steepest > 0, steepest, math.inf))
        scale = np.where(scale > 1e-150, scale, np.maximum(by_slope, np.where(by_value < math.inf, by_value, size)))
        scale = np.clip(scale, 1e-300, 1e300)
    return scale


class Step(NamedTuple):
    """`gain` is what the model expects the loss to fall by, and `size` the scaled length."""

    move: np.ndarray
    gain: float
    size: float
    #: What was added to each curvature. It is 0 for Newton's own step, and NaN for one that turned at a wall.
    damping: float


class Quadratic:
    """The columns of `axes` have a scaled length of 1, and the Hessian is diagonal on them, with `bends` ascending.

    `matrix` is the Hessian or, if `is_root`, an R of which it is RᵀR. Steps take each bend for its absolute value, so
    they lead away from a saddle.
    """

    def __init__(
        self, problem: Problem, point: Iterate, face: Face, scale: np.ndarray, matrix: np.ndarray, is_root: bool = False
    ) -> None:
        self.point, self.face, self.scale, self.matrix, self.is_root = point, face, scale, matrix, is_root
        basis, eps = face.basis(scale), problem.eps
        if is_root:
            _, values, turn = np.linalg.svd(matrix / scale if basis is None else matrix @ basis)
            bends, turn = np.zeros(len(turn)), turn[::-1].T
            bends[len(bends) - len(values) :] = values[::-1] ** 2
        else:
            bends, turn = np.linalg.eigh(matrix / scale / scale[:, None] if basis is None else basis.T @ matrix @ basis)
        self.bends, self.axes = bends, turn / scale[:, None] if basis is None else basis @ turn
        self.largest = largest = max(1, bends[-1], -bends[0]) if len(bends) else 1
        #: A bend below `least` is rounding, and one below `doubtful` may be.
        self.least, self.doubtful = eps ** (4 / 3) * largest, 16 * eps ** (5 / 6) * largest
        self.is_firm = not len(bends) or bends[0] > self.doubtful
        if not is_root and len(bends) and bends[0] < eps**0.5 * largest:
            self._refine(problem)
            self.is_firm = self.is_firm and self.bends.min() > self.doubtful
        self.curvatures = self.bends if self.is_firm else np.maximum(np.abs(self.bends), self.least)
        self.extent, self.eps = length(scale * point.x), eps
        self.aim(point.lagrangian_slope(face.multipliers))

    def _refine(self, problem: Problem) -> None:
        """Takes the small bends from products with the Hessian. The matrix has them only to the last place of 1."""
        small = np.abs(self.bends) < problem.eps**0.5 * self.largest
        if not small.any() or not self.matrix.any():
            return
        own, others = self.axes[:, small], self.axes[:, ~small]
        products = problem.bends(self.point.x, self.face.multipliers, own)
        coupling = others.T @ products
        shift = coupling / self.bends[~small, None]
        if np.isfinite(block := own.T @ products - coupling.T @ shift).all() and np.abs(shift).max(initial=0) < 0.1:
            self.bends[small], turn = np.linalg.eigh((block + block.T) / 2)
            self.axes[:, small] = (own - others @ shift) @ turn

    def aim(self, slope: np.ndarray) -> None:
        """Sets the slope, and with it Newton's step and the `decrement`, which is twice that step's gain."""
        self.slopes = slopes = slope @ self.axes
        if not self.is_firm:
            # Rounding alone must not move a point along a level valley.
            sizes = np.sqrt(self.curvatures) * self.extent + math.sqrt(abs(self.point.loss)) + length(slopes)
            slopes[(self.curvatures <= self.doubtful) & (np.abs(slopes) <= 8 * self.eps * sizes)] = 0
        self.newton = slopes / self.curvatures
        self.decrement = float(slopes.dot(self.newton))

    def times(self, vector: np.ndarray) -> np.ndarray:
        return (self.matrix @ vector) @ self.matrix if self.is_root else self.matrix @ vector

    def step(self, radius: float) -> Step:
        """The model's lowest point within the radius, by Hebden's iteration on the damping."""
        back, size = self.newton, length(self.newton)
        if size <= radius:
            return Step(-(self.axes @ back), self.decrement / 2, size, 0)
        damping = max(0, (np.abs(self.slopes) / radius - self.curvatures).max())
        for _ in range(20):
            back = self.slopes / (damped := self.curvatures + damping)
            if not (size := length(back)) > 1.05 * radius:
                break
            unit = back / size
            damping += (size / radius - 1) / unit.dot(unit / damped)
        return Step(-(self.axes @ back), float(back.dot(self.slopes - self.curvatures * back / 2)), size, damping)

    def whitened(self) -> np.ndarray:
        """The axes, each as long as one standard error."""
        return self.axes / np.sqrt(self.curvatures)
