"""The sizes and the arrays that every contender gets, and the free energy as the peers compute it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..harness.suite import ROUNDING, Case


@dataclass(frozen=True)
class Latent(Case):
    visible: int
    hidden: int
    latent: int
    batch: int

    @property
    def name(self) -> str:
        return f"{self.visible}-{self.hidden}-{self.latent}, {self.batch}"

    @property
    def tolerance(self) -> float:
        return ROUNDING["float32"]

    def params(self) -> dict[str, np.ndarray]:
        """A weight (outputs, inputs) for each layer, and its bias under the same letter in lower case."""
        rng, D, H, K = np.random.default_rng(0), self.visible, self.hidden, self.latent
        return {
            key: (rng.uniform(-1, 1, size) / shape[1] ** 0.5).astype("float32")
            for name, shape in {"A": (H, D), "M": (2 * K, H), "G": (H, K), "E": (D, H)}.items()
            for key, size in [(name, shape), (name.lower(), shape[0])]
        }

    def data(self) -> np.ndarray:
        return (np.random.default_rng(1).random((self.batch, self.visible)) < 0.3).astype("float32")

    def noise(self) -> np.ndarray:
        return np.random.default_rng(2).standard_normal((self.batch, self.latent), "float32")

    def free_energy(self, layer: Callable[[str, Any], Any], nn: Any, exp: Any, v: Any, noise: Any) -> Any:
        """`nn` is the framework's module of activations."""
        moments = layer("M", nn.relu(layer("A", v)))
        mean, log_std = moments[:, : self.latent], moments[:, self.latent :]
        std = exp(log_std)
        logits = layer("E", nn.relu(layer("G", mean + std * noise)))
        return ((mean**2 + std**2 - 1) / 2 - log_std).sum() + (nn.softplus(logits) - v * logits).sum()
