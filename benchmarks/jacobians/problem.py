"""The sizes and the arrays that every contender gets."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..harness.suite import ROUNDING, Case
from ..recursions.problem import Recursion


@dataclass(frozen=True)
class Logistic:
    rows: int
    columns: int

    @property
    def name(self) -> str:
        return f"logistic {self.rows},{self.columns}"

    def params(self) -> dict[str, np.ndarray]:
        return {"w": np.random.default_rng(0).standard_normal(self.columns) / self.columns**0.5}

    def data(self) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(1)
        return {"x": rng.standard_normal((self.rows, self.columns)), "y": rng.integers(2, size=self.rows) * 1.0}


@dataclass(frozen=True)
class Derivative(Case):
    """`what` is "scores", "hessian" or "hvp". The answer has the parameters flat."""

    what: str
    problem: Recursion | Logistic

    @property
    def name(self) -> str:
        return f"{self.what}: {self.problem.name}"

    def vector(self) -> dict[str, np.ndarray]:
        """What `hvp` multiplies by. With the parameters themselves, a peer could leave out a pass over the data."""
        rng = np.random.default_rng(2)
        return {name: rng.standard_normal(np.shape(own)) for name, own in self.problem.params().items()}

    @property
    def tolerance(self) -> float:
        return ROUNDING["float64"]
