"""The sizes, the parameters and the integrands that every contender gets."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..harness.suite import ROUNDING, Case


@dataclass(frozen=True)
class Expectation(Case):
    integrand: str
    covariance: str
    dimensions: int
    samples: int

    @property
    def name(self) -> str:
        return f"{self.integrand} {self.covariance} {self.dimensions},{self.samples}"

    @property
    def tolerance(self) -> float:
        """Each contender draws for itself. The noisiest array is the scale's gradient, the more so the larger it is."""
        return ROUNDING["float32"] + 20 * (self.params()["scale"].size / self.dimensions / self.samples) ** 0.5

    def params(self) -> dict[str, np.ndarray]:
        """The scale is a standard deviation for each dimension, or a factor of the covariance."""
        rng, n = np.random.default_rng(0), self.dimensions
        scale = rng.uniform(0.5, 1, n)
        if self.covariance == "full":
            scale = np.diag(scale) + np.tril(rng.standard_normal((n, n)), -1) * 0.3 / n**0.5
        return {"mu": rng.uniform(-1, 1, n).astype("float32"), "scale": scale.astype("float32")}

    def terms(self, xi: Any, softplus: Callable[[Any], Any]) -> Any:
        """f is the sum of these. The first axis of `xi` is the dimension."""
        if self.integrand == "softplus":
            return softplus(xi)
        return 100 * (xi[1:] - xi[:-1] ** 2) ** 2 + (1 - xi[:-1]) ** 2

    def draws(self, p: dict[str, Any], noise: Any) -> Any:
        """For the peers, which do best with the samples on the last axis."""
        return p["mu"][:, None] + (p["scale"] @ noise if self.covariance == "full" else p["scale"][:, None] * noise)
