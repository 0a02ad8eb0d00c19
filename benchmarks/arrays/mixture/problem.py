"""The sizes and the arrays that every contender gets, and the loss as the peers compute it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...harness.suite import ROUNDING, Case


@dataclass(frozen=True)
class Mixture(Case):
    points: int
    components: int
    dimensions: int

    @property
    def name(self) -> str:
        return f"mixture: {self.points} points, {self.components} components of {self.dimensions}×{self.dimensions}"

    @property
    def tolerance(self) -> float:
        return ROUNDING["float32"]

    def params(self) -> dict[str, np.ndarray]:
        """A covariance is R Rᵀ + I."""
        rng, K, D = np.random.default_rng(0), self.components, self.dimensions
        shapes = {"weight": (K,), "mean": (K, D), "R": (K, D, D)}
        return {name: (rng.standard_normal(shape) / D**0.5).astype("float32") for name, shape in shapes.items()}

    def data(self) -> np.ndarray:
        return np.random.default_rng(1).standard_normal((self.points, self.dimensions), "float32")

    def loss(
        self, xp: Any, solve: Any, logsumexp: Any, distances: Callable[..., Any], p: dict[str, Any], x: Any
    ) -> Any:
        """`solve` takes lower triangles. `distances` gives the squared ones, as (component, point)."""
        identity = xp.eye(self.dimensions, dtype=x.dtype)
        factor = xp.linalg.cholesky(p["R"] @ p["R"].mT + identity)
        offset = p["weight"] - logsumexp(p["weight"], 0) - xp.log(xp.diagonal(factor, 0, 1, 2)).sum(1)
        squares = distances(solve, factor, xp.broadcast_to(identity, factor.shape), p["mean"], x)
        return -logsumexp(offset[:, None] - squares / 2, 0).sum()


def by_solving(solve: Any, factor: Any, identity: Any, mean: Any, x: Any) -> Any:
    return (solve(factor, x.T - mean[..., None]) ** 2).sum(1)


def by_one_product(solve: Any, factor: Any, identity: Any, mean: Any, x: Any) -> Any:
    """With the factors inverted, and laid one below another."""
    inverse = solve(factor, identity)
    white = (inverse.reshape(-1, x.shape[1]) @ x.T).reshape(*mean.shape, -1) - inverse @ mean[..., None]
    return (white**2).sum(1)


def by_features(solve: Any, factor: Any, identity: Any, mean: Any, x: Any) -> Any:
    """The square multiplied out, so that the products of a point's entries serve all components."""
    inverse = solve(factor, identity)
    precision = inverse.mT @ inverse
    linear, features = (precision @ mean[..., None])[..., 0], (x[:, :, None] * x[:, None, :]).reshape(len(x), -1)
    return precision.reshape(len(mean), -1) @ features.T - 2 * linear @ x.T + (linear * mean).sum(1)[:, None]


DISTANCES = {"triangular solve": by_solving, "inverted factors": by_one_product, "quadratic features": by_features}
