"""The sizes and the arrays that every contender gets, and the loss as the peers compute it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...harness.suite import ROUNDING, Case

#: The peers may also take so many queries at a time, with only the keys that those can see.
BLOCKS = (128, 256)


@dataclass(frozen=True)
class Attention(Case):
    """Each layer adds to its input, and the last one predicts a target."""

    batch: int
    steps: int
    heads: int
    width: int
    layers: int

    @property
    def name(self) -> str:
        layers = f"{self.layers} layer{'s' if self.layers > 1 else ''}"
        return f"causal attention: {self.batch} of {self.steps:,}, {self.heads}×{self.width}, {layers}"

    @property
    def tolerance(self) -> float:
        return ROUNDING["float32"]

    @property
    def blocks(self) -> list[int]:
        return [self.steps, *(block for block in BLOCKS if block < self.steps)]

    def params(self) -> dict[str, np.ndarray]:
        rng, N, K, D = np.random.default_rng(0), self.heads, self.width, self.heads * self.width
        shapes = {"W": (3, N, K, D), "O": (D, D)}
        return {
            f"layers.{k}.{name}": rng.standard_normal(shape, "float32") / D**0.5
            for k in range(self.layers)
            for name, shape in shapes.items()
        }

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        """The inputs and the targets."""
        x, y = np.random.default_rng(1).standard_normal((2, self.batch, self.steps, self.heads * self.width), "float32")
        return x, y

    def loss(self, attend: Callable[..., Any], p: dict[str, Any], x: Any, y: Any) -> Any:
        """`attend` takes the axes (example, step, query or key or value, head, entry), and drops the third."""
        for k in range(self.layers):
            W = p[f"layers.{k}.W"]
            projected = (x @ W.reshape(-1, x.shape[-1]).T).reshape(*x.shape[:2], *W.shape[:3])
            x = x + attend(projected).reshape(x.shape) @ p[f"layers.{k}.O"].T
        return ((x - y) ** 2).sum()


def by_products(xp: Any, softmax: Callable[[Any], Any], block: int, q: Any, k: Any, v: Any) -> Any:
    """On arrays of (example, head, step, entry), for a `block` of queries at a time."""
    q, parts = q * q.shape[-1] ** -0.5, []
    for start in range(0, q.shape[2], block):
        stop = min(start + block, q.shape[2])
        mask = xp.where(xp.arange(stop) <= xp.arange(start, stop)[:, None], 0.0, -np.inf)
        parts.append(softmax(q[:, :, start:stop] @ k[:, :, :stop].mT + mask) @ v[:, :, :stop])
    return xp.concatenate(parts, 2) if len(parts) > 1 else parts[0]
