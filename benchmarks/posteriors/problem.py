"""The sizes and the arrays that every contender gets."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..harness.suite import ROUNDING, Case


@dataclass(frozen=True)
class Posterior(Case):
    """Both models have standard normal `latent` values: one for each group, or for each step of the volatility."""

    model: str
    latent: int
    observations: int
    #: The warm-up takes as many again.
    draws: int

    @property
    def name(self) -> str:
        return f"{self.model} {self.latent},{self.observations},{self.draws}"

    @property
    def tolerance(self) -> float:
        return ROUNDING["float64"]

    def start(self) -> dict[str, np.ndarray]:
        scalars = ("mu", "log_tau", "slope", "log_sigma") if self.model == "groups" else ("mu", "log_tau", "memory")
        return {"z": np.linspace(-0.1, 0.1, self.latent)} | {name: np.array(0.1) for name in scalars}

    def data(self) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(0)
        z, (x, noise) = rng.standard_normal(self.latent), rng.standard_normal((2, self.observations))
        if self.model == "groups":
            group = np.arange(self.observations) % self.latent
            return {"group": group, "x": x, "y": 1 + 0.7 * z[group] + 0.5 * x + noise}
        level = np.convolve(0.3 * z, 0.95 ** np.arange(self.latent))[: self.latent]
        return {"y": np.exp((level - 1) / 2) * noise}
