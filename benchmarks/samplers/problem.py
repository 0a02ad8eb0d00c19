"""The integrands, and the search for the samples that each contender needs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..harness.suite import Case

#: The seeds over which an error is measured, and the samples at which the search starts.
SEEDS, FEWEST = 48, 2**10

#: From the samples and a seed to a gradient.
Gradient = Callable[[int, int], Mapping[str, Any]]


@dataclass(frozen=True)
class Accuracy(Case):
    """`error` is the root mean square of the gradient's, over its norm."""

    kind: str
    dimensions: int
    error: float

    @property
    def name(self) -> str:
        return f"{self.kind} {self.dimensions}, {self.error:.0e}"

    @property
    def tolerance(self) -> float:
        return 25 * self.error

    def params(self) -> dict[str, np.ndarray]:
        smooth = {"mu": np.linspace(-1, 1, self.dimensions), "std": np.linspace(0.5, 1, self.dimensions)}
        own: dict[str, Any] = smooth if self.kind == "smooth" else {"spot": 1.0, "vol": 0.2, "rate": 0.05}
        return {name: np.array(value, "float32") for name, value in own.items()}


def error_of(gradient: Gradient, samples: int) -> float:
    """Every contender is unbiased, so its scatter is its error."""
    runs = np.array(
        [np.concatenate([*map(np.ravel, gradient(samples, seed).values())]) for seed in range(SEEDS)], float
    )
    return math.sqrt(runs.var(0, ddof=1).sum() / np.sum(runs.mean(0) ** 2))


def sobol_samples(gradient: Gradient, case: Accuracy) -> int:
    """The least power of 2 that is enough."""
    samples = FEWEST
    while error_of(gradient, samples) > case.error:
        samples *= 2
    return samples


def random_samples(gradient: Gradient, case: Accuracy, chunk: int) -> int:
    """The error falls as the root of the samples, which come in whole chunks."""
    return chunk * math.ceil((error_of(gradient, chunk) / case.error) ** 2)


@functools.cache
def bridge(steps: int) -> np.ndarray:
    """The matrix from normals to a Wiener path over a unit of time, which fills in the longest gap first."""
    order, gaps = [steps], [(0, steps)]
    for low, high in gaps:
        if high - low > 1:
            order.append(middle := (low + high) // 2)
            gaps += (low, middle), (middle, high)
    times = np.array(order) / steps
    return np.linalg.cholesky(np.minimum.outer(times, times))[np.argsort(order)]


@functools.cache
def components(steps: int) -> np.ndarray:
    """The same from principal components, the largest first."""
    times = np.arange(1, steps + 1) / steps
    variances, vectors = np.linalg.eigh(np.minimum.outer(times, times))
    return (vectors * np.sqrt(variances))[:, ::-1]
