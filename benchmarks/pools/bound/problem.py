"""The sizes, the noise, and the weights as the peers compute them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...dlgm.problem import Latent


@dataclass(frozen=True)
class Bound(Latent):
    samples: int

    @property
    def name(self) -> str:
        return f"bound {self.visible}-{self.hidden}-{self.latent}, {self.batch},{self.samples}"

    def noise(self) -> np.ndarray:
        return np.random.default_rng(2).standard_normal((self.batch, self.samples, self.latent), "float32")

    def log_weights(self, layer: Callable[[str, Any], Any], nn: Any, exp: Any, v: Any, noise: Any) -> Any:
        """With the axes (example, sample). The encoder runs once for each example."""
        moments = layer("M", nn.relu(layer("A", v)))[:, None]
        mean, log_std = moments[..., : self.latent], moments[..., self.latent :]
        xi = mean + exp(log_std) * noise
        logits = layer("E", nn.relu(layer("G", xi.reshape(-1, self.latent)))).reshape(len(v), -1, self.visible)
        return ((noise**2 - xi**2) / 2 + log_std).sum(2) + (v[:, None] * logits - nn.softplus(logits)).sum(2)
