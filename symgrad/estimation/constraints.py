"""A model's constraints and their derivatives, as functions of the flat vector that is estimated."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..templates.support.interface.description import formula_value
from .region import Limits


class Constraints:
    """`interface` is that of the module's second model, which `calculus/constraints.py` describes."""

    def __init__(self, interface: Any, objective: Any) -> None:
        model, sizes = interface.model, objective.plan.sizes
        self.multipliers, *lengths = model.named("data")
        inputs = {name: np.zeros(model.shape_of(name, sizes), interface.dtype) for name in (self.multipliers, *lengths)}
        self.objective, (self.sides,) = (
            interface.objective(objective.arrays, inputs, [*objective.places]),
            interface.outputs,
        )
        names, relations, counts, are_linear = zip(*objective.interface.model.relations, strict=True)
        counts = tuple(int(formula_value(count, sizes)) for count in counts)
        self.names, kinds = np.repeat(names, counts), np.repeat(relations, counts)
        self.equations, self.strict, self.is_linear = kinds == "==", kinds == "<", all(are_linear)
        self.rounding = 4 * float(np.finfo(interface.dtype).eps)
        self.normals: np.ndarray | None = None
        self.last: tuple[np.ndarray, Limits] | None = None

    def limits(self, x: np.ndarray, scale: np.ndarray) -> Limits:
        if self.is_linear and self.last:
            # Far inside, the last digits do not matter.
            origin, (gaps, normals, tolerances) = self.last
            if not np.count_nonzero((gaps := gaps + normals.dot(x - origin)) > -1e3 * tolerances):
                return Limits(gaps, normals, tolerances)
        try:
            left, right = self.objective.output(x, self.sides).astype(float, copy=False)
            if self.normals is None or not self.is_linear:
                self.normals = np.subtract(*self.objective.jacobian(x, self.sides), dtype=float)
                self.sizes = np.nan_to_num(np.abs(self.normals), posinf=0)
        except ValueError:
            unknown = np.full(len(self.names), math.nan)
            return Limits(unknown, np.outer(unknown, x), unknown)
        # A step mixes the scaled entries, so it leaves one that should be 0 with the rounding of the largest.
        blur = np.abs(x * scale).max() / scale
        tolerances = self.rounding * (np.abs(left) + np.abs(right) + self.sizes @ blur) + 1e-300
        limits = Limits(left - right + self.strict * tolerances / 4, self.normals, tolerances)
        self.last = None if self.equations.any() else (x, limits)
        return limits

    def hessian(self, x: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        """That of the constraints' sum, with these weights."""
        if self.is_linear or not (size := np.abs(multipliers).max()):
            return np.zeros((len(x), len(x)))
        self.objective.arrays[self.multipliers][:] = multipliers / size
        return size * self.objective.hessian(x).astype(float, copy=False)

    def names_of(self, mask: np.ndarray) -> str:
        return ", ".join(dict.fromkeys(self.names[mask].tolist())) or "the constraints"
