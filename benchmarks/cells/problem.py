"""The sizes and the arrays that every contender gets."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..harness.suite import ROUNDING, Case


@dataclass(frozen=True)
class Network(Case):
    cell: str
    batch: int
    steps: int
    inputs: int
    hidden: int
    outputs: int
    dtype: str = "float32"
    products: str = "full"

    @property
    def name(self) -> str:
        return f"{self.cell} {self.batch},{self.steps},{self.inputs},{self.hidden},{self.outputs}"

    @property
    def tolerance(self) -> float:
        return ROUNDING[self.dtype if self.products == "full" else self.products]

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        H, gates = self.hidden, {"rnn": 1, "mgu": 2, "gru": 3, "lstm": 4}[self.cell] * self.hidden
        shapes = {"U": (gates, self.inputs), "W": (gates, H), "B": (gates,)}
        own = {"gru": {"A": (gates,)}, "mgu": {"W": (H, H), "R": (H, H)}}.get(self.cell, {})
        return shapes | own | {"V": (self.outputs, H), "C": (self.outputs,)}

    @property
    def flops(self) -> int:
        """Those of the matrix products alone: three for each weight, but two for U, since x needs no gradient."""
        weights = {name: math.prod(shape) for name, shape in self.shapes.items() if len(shape) == 2}
        return 2 * self.batch * self.steps * (3 * sum(weights.values()) - weights["U"])

    def params(self) -> dict[str, np.ndarray]:
        rng, bound = np.random.default_rng(0), self.hidden**-0.5
        return {name: rng.uniform(-bound, bound, shape).astype(self.dtype) for name, shape in self.shapes.items()}

    def data(self, time_first: bool = False) -> dict[str, np.ndarray]:
        rng, widths = np.random.default_rng(1), {"x": self.inputs, "target": self.outputs}
        data = {name: rng.standard_normal((self.batch, self.steps, n), self.dtype) for name, n in widths.items()}
        return {name: array.swapaxes(0, 1).copy() for name, array in data.items()} if time_first else data
