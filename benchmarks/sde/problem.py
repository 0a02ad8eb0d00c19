"""The sizes, the parameters and the drifts that every contender gets."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..harness.suite import ROUNDING, Case

#: Where every state starts.
START = 0.5


@dataclass(frozen=True)
class Diffusion(Case):
    kind: str
    states: int
    paths: int
    steps: int

    @property
    def name(self) -> str:
        return f"{self.kind} {self.states},{self.paths},{self.steps}"

    @property
    def tolerance(self) -> float:
        """Each contender draws for itself."""
        return ROUNDING["float32"] + 15 / self.paths**0.5

    def params(self) -> dict[str, np.ndarray]:
        weights = np.random.default_rng(0).standard_normal((self.states, self.states)) / self.states**0.5
        own: dict[str, Any] = {"well": {"a": 1.0}, "coupled": {"a": [1.0, 0.5]}, "neural": {"a": weights}}[self.kind]
        # With weaker noise the gradient for s is near 0, where a relative difference says nothing.
        return {name: np.array(value, "float32") for name, value in (own | {"s": 1.2}).items()}

    def drift(self, library: Any, a: Any, x: Any) -> Any:
        """A double well, wells that attract one another, or a small network. The first axis of `x` is the state."""
        if self.kind == "well":
            return a * x - x**3
        if self.kind == "coupled":
            return a[0] * x - x**3 + a[1] * (library.mean(x, axis=0) - x)
        return library.tanh(a @ x) - x
