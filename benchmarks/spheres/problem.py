"""The sizes and the parameters that every contender gets. Paths start at the pole of the first axis."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..harness.suite import ROUNDING, Case


@dataclass(frozen=True)
class Sphere(Case):
    """Brownian motion, or Langevin dynamics in a uniform field. The loss is the mean of the last first coordinate."""

    kind: str
    states: int
    paths: int
    steps: int

    @property
    def name(self) -> str:
        return f"{self.kind} {self.states},{self.paths},{self.steps}"

    @property
    def tolerance(self) -> float:
        """Each contender draws for itself, and has its own error of first order in the step."""
        return ROUNDING["float32"] + 15 / self.paths**0.5 + 1 / self.steps

    def params(self) -> dict[str, np.ndarray]:
        own = {"radius": 1.2, "s": (2 / self.states) ** 0.5}
        field = {"field": np.linspace(0.5, 1, self.states)} if self.kind == "langevin" else {}
        return {name: np.array(value, "float32") for name, value in (own | field).items()}
