"""The sizes, the parameters, the quotes and the dynamics that every contender gets."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...harness.suite import ROUNDING, Case

PARAMS = {
    "heston": {"v0": 0.06, "kappa": 2.0, "theta": 0.09, "xi": 0.25, "rho": -0.6},
    "sabr": {"v0": 0.25, "xi": 0.6, "rho": -0.4},
}


@dataclass(frozen=True)
class Calibration(Case):
    """The maturities are evenly spaced up to 1, with so many of Euler's steps from one to the next."""

    model: str
    strikes: int
    maturities: int
    substeps: int
    paths: int

    @property
    def name(self) -> str:
        return f"{self.model} {self.strikes},{self.maturities},{self.substeps},{self.paths}"

    @property
    def tolerance(self) -> float:
        """Each contender draws for itself."""
        return ROUNDING["float32"] + 40 / self.paths**0.5

    def params(self) -> dict[str, np.ndarray]:
        """One vector, as the slope of a single entry may be lost in its noise."""
        return {"p": np.array(list(PARAMS[self.model].values()), "float32")}

    def named(self, vector: Any) -> dict[str, Any]:
        return {name: vector[k] for k, name in enumerate(PARAMS[self.model])}

    def quotes(self) -> tuple[np.ndarray, np.ndarray]:
        """The strikes, and prices so far from the model's that noise does not decide the gradient."""
        strikes = np.linspace(0.8, 1.2, self.strikes, dtype="float32")
        return strikes, np.tile(
            np.maximum(1 - strikes, 0) * np.linspace(1, 0.5, self.strikes, dtype="float32"), (self.maturities, 1)
        )

    def increments(self, library: Any, p: Any, v: Any, dt: Any, first: Any, second: Any) -> tuple[Any, Any]:
        """Of the logarithm of the price, and of its variance or its volatility, given two Wiener increments."""
        mixed = p["rho"] * first + library.sqrt(1 - p["rho"] ** 2) * second
        if self.model == "sabr":
            return -(v**2) / 2 * dt + v * mixed, p["xi"] * v * first
        vol = library.sqrt(variance := library.relu(v) + 1e-6)
        return -variance / 2 * dt + vol * mixed, p["kappa"] * (p["theta"] - variance) * dt + p["xi"] * vol * first
