"""Least squares: the check that the loss is what `residuals=` claims, and the steps of Levenberg and Marquardt."""

from __future__ import annotations

import math

import numpy as np

from ..templates.support.interface.spelling import known_as
from .problem import Iterate, Problem
from .quadratic import Quadratic
from .search import Search


class Residuals:
    """The loss is `factor` times the sum of the squares of one output. An entry that is NaN is a missing one."""

    def __init__(self, problem: Problem, name: object) -> None:
        model = problem.objective.interface.model
        self.problem, self.name = problem, known_as(name, outputs := model.named("output"))
        if not isinstance(name, str) or self.name not in outputs:
            raise ValueError(
                f"residuals= takes the name of an `sg.output`, and got {name!r}. {model.name} has "
                + (", ".join(outputs) or "none: write `error = sg.output(y - fit)`")
            )
        if model.fields[self.name].sampled:
            raise ValueError(
                f"residuals={self.name!r} differs between samples, which are no observations: make the residual of an "
                "`sg.mean_over_samples`, or leave residuals= out"
            )
        self.factor, self.doubt = math.nan, 0.0
        #: The output's entries, whether none was 0 or missing at the last check, and their size at the first.
        self.size, self.is_whole, self.first_size = 1, False, 0.0

    def jacobian(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The residuals and their slopes, which are 0 for a missing one."""
        objective = self.problem.objective
        values = objective.output(x, self.name).astype(float).ravel()
        slopes = objective.jacobian(x, self.name).astype(float, copy=False).reshape(len(values), len(x))
        if (missing := np.isnan(values)).any():
            values[missing] = slopes[missing] = 0
        return values, slopes

    def root(self, x: np.ndarray) -> np.ndarray:
        """A square R, of which RᵀR is the Hessian with no second derivatives of the residuals."""
        slopes = self.problem.objective.jacobian(x, self.name).reshape(-1, len(x))
        slopes = slopes if self.is_whole else self.jacobian(x)[1]
        slopes = slopes if math.isfinite(slopes.sum()) else np.nan_to_num(slopes, posinf=0, neginf=0)
        return np.multiply(math.sqrt(2 * self.factor), np.linalg.qr(slopes, mode="r"))

    def check(self, point: Iterate) -> None:
        """Both the loss and its slope must be those of the squares, with the same factor wherever it looks."""
        values, slopes = self.jacobian(point.x)
        self.is_whole, self.size = bool(values.all()), max(len(values), 1)
        total, margin = values.dot(values), 4 * self.problem.eps ** (2 / 3)
        # Each residual is a difference, of numbers that are at least as large as this.
        rounding = 64 * self.problem.eps * (np.abs(np.nan_to_num(slopes)) @ np.abs(point.x))
        self.first_size = self.first_size or math.sqrt(total / self.size)
        rounding += 0 if math.isnan(self.factor) else margin * self.first_size
        blur = rounding.dot(2 * np.abs(values) + rounding)
        if math.isnan(self.factor):
            if total <= blur and not point.loss > 1e6 * blur:
                # An exact fit at the start: the curvatures show the factor.
                own = np.sum(slopes**2)
                self.factor = self.problem.hessian(point.x).trace() / (2 * own) if own else 1
            else:
                self.factor = point.loss / total
            self.doubt = margin + (blur / total if total > blur else 0)
        margin += self.doubt
        wrong = np.abs(point.slope - 2 * self.factor * (values @ slopes))
        is_sloped = wrong > 2 * self.factor * ((margin * np.abs(values) + rounding) @ np.abs(slopes))
        is_equal = abs(point.loss - self.factor * total) <= self.factor * (margin * total + blur)
        if not (0 < self.factor < math.inf and is_equal) or is_sloped.any():
            raise ValueError(self.false_claim())

    def false_claim(self) -> str:
        return (
            f"residuals={self.name!r} says that the loss is a multiple of the sum of that output's squares, and it is "
            "not. Make the output the weighted residual, with no other term in the loss and no penalty, or leave "
            "residuals= out"
        )


def approach(search: Search, residuals: Residuals) -> None:
    """Goes on for as long as that gains much. Newton's method then converges faster, and can tell a saddle."""
    problem, hunches, search.hunches = search.problem, search.hunches, 0
    while True:
        point, root = search.point, residuals.root(search.point.x)
        scale = search.rescale(np.sum(root**2, 0))
        model = Quadratic(problem, point, problem.region.pressed(point, scale), scale, root, is_root=True)
        noise = problem.noise(point, scale)
        if (
            model.decrement <= max(noise, 1e-6 * point.loss)
            or search.deadline - problem.evaluations - problem.hessians < 2000
        ):
            break
        if search.advance(model, noise) is None or search.point is not search.trail[-1]:
            search.radius = math.nan
            break
    search.hunches = hunches
