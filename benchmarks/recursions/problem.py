"""The sizes and the arrays that every contender gets."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..harness.suite import ROUNDING, Case

PARAMS: dict[str, dict[str, Any]] = {
    "garch": {"mu": 0.1, "omega": 0.05, "alpha": 0.1, "beta": 0.8},
    "kalman": {"r": 0.7, "q": 0.2},
    "kalman2x2": {"T": [[0.9, 0.5], [-0.1, 0.7]], "q": [0.2, 0.1], "r": 0.7},
    "biquad": {"b0": 0.2, "b1": 0.4, "b2": 0.2, "a1": -0.6, "a2": 0.3},
}
#: With these, GARCH and the biquad forget over hundreds of steps, and the Kalman filters have a state that never does.
LASTING: dict[str, dict[str, Any]] = {
    "garch": {"alpha": 0.004, "beta": 0.995},
    "kalman": {"q": 0.0},
    "kalman2x2": {"T": [[1.0, 1.0], [0.0, 1.0]], "q": [0.1, 0.0]},
    "biquad": {"a1": -1.9, "a2": 0.995},
}


@dataclass(frozen=True)
class Recursion(Case):
    model: str
    series: int
    steps: int
    is_lasting: bool = False

    @property
    def name(self) -> str:
        return f"{self.model} {self.series},{self.steps}"

    @property
    def tolerance(self) -> float:
        return ROUNDING["float64"]

    def params(self) -> dict[str, np.ndarray]:
        own = PARAMS[self.model] | (LASTING[self.model] if self.is_lasting else {})
        return {name: np.array(value) for name, value in own.items()}

    def data(self) -> dict[str, np.ndarray]:
        """Time is the last axis, and a single series has no other."""
        rng, shape = np.random.default_rng(0), (self.series, self.steps) if self.series > 1 else self.steps
        data = {name: rng.standard_normal(shape) for name in (("x", "y") if self.model == "biquad" else ("y",))}
        if self.model == "kalman":
            data["y"][rng.random(shape) < 0.02] = np.nan
        return data
