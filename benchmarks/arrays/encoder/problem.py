"""The sizes and the arrays that every contender gets."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ...harness.suite import ROUNDING, Case


@dataclass(frozen=True)
class Encoder(Case):
    batch: int
    side: int
    #: Of the picture, and after each convolution.
    channels: tuple[int, int, int]
    code: int

    @property
    def name(self) -> str:
        widths = "-".join(map(str, (*self.channels, self.code)))
        return f"encoder: {self.batch} pictures of {self.side}×{self.side}, {widths}"

    @property
    def tolerance(self) -> float:
        return ROUNDING["float32"]

    def params(self) -> dict[str, np.ndarray]:
        """The weights of each layer as PyTorch has them, and its bias under the same letter in lower case."""
        rng, (C, F, G), side = np.random.default_rng(0), self.channels, math.ceil(self.side / 4)
        return {
            key: (rng.uniform(-1, 1, size) / math.prod(shape[1:]) ** 0.5).astype("float32")
            for name, shape in {"A": (F, C, 3, 3), "B": (G, F, 3, 3), "E": (self.code, G * side * side)}.items()
            for key, size in [(name, shape), (name.lower(), shape[0])]
        }

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        """The pictures, and the codes that they should have."""
        rng = np.random.default_rng(1)
        shapes = (self.batch, self.channels[0], self.side, self.side), (self.batch, self.code)
        return rng.random(shapes[0], "float32"), rng.standard_normal(shapes[1], "float32")
