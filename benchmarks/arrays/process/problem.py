"""The sizes and the arrays that every contender gets, and the kernel matrix as the peers compute it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...harness.suite import ROUNDING, Case


@dataclass(frozen=True)
class Process(Case):
    points: int
    inputs: int

    @property
    def name(self) -> str:
        return f"Gaussian process: {self.points} points, {self.inputs} inputs, float64"

    @property
    def tolerance(self) -> float:
        return ROUNDING["float64"]

    def params(self) -> dict[str, np.ndarray]:
        return {"length": np.linspace(1, 2, self.inputs), "amplitude": np.array(1.2), "noise": np.array(0.3)}

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(1)
        X = rng.standard_normal((self.points, self.inputs))
        return X, np.sin(X).sum(1) + 0.3 * rng.standard_normal(self.points)

    def kernel(self, xp: Any, distances: str, p: dict[str, Any], X: Any) -> Any:
        squares = DISTANCES[distances](X / p["length"])
        return p["amplitude"] ** 2 * xp.exp(-squares / 2) + p["noise"] ** 2 * xp.eye(self.points, dtype=X.dtype)


def by_differences(Z: Any) -> Any:
    return sum((Z[:, k, None] - Z[None, :, k]) ** 2 for k in range(Z.shape[1]))


def by_gram_matrix(Z: Any) -> Any:
    norms = (Z**2).sum(1)
    return norms[:, None] + norms - 2 * Z @ Z.T


DISTANCES = {"differences": by_differences, "Gram matrix": by_gram_matrix}
