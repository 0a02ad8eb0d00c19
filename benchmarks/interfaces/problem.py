"""The sizes and the arrays that every contender gets."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..harness.suite import ROUNDING, Case

#: One timed call of `fit` makes this many updates of Adam, at this rate.
UPDATES, RATE = 10, 1e-3


class Problem(NamedTuple):
    """`width` counts hidden units, hidden states or components. A mixture has no steps."""

    model: str
    batch: int
    steps: int
    inputs: int
    width: int
    dtype: str

    def params(self) -> dict[str, np.ndarray]:
        D, H, rng = self.inputs, self.width, np.random.default_rng(0)
        shapes = {
            "layers": {"U": (H, D), "W": (H, H), "L": (H, H), "R": (H, H), "gain": (H,), "V": (D, H)},
            "markov": {"A": (H, H), "mu": (H, D)},
            "mixture": {"w": (H,), "mu": (H, D), "s": (H, D)},
        }[self.model]
        return {name: (rng.uniform(-1, 1, own) / own[-1] ** 0.5).astype(self.dtype) for name, own in shapes.items()}

    def x(self) -> np.ndarray:
        steps = (self.steps,) if self.steps else ()
        return np.random.default_rng(1).standard_normal((self.batch, *steps, self.inputs), self.dtype)


@dataclass(frozen=True)
class Use(Case):
    interface: str
    problem: Problem

    @property
    def name(self) -> str:
        return "{}: {} {},{},{},{} {}".format(self.interface, *self.problem)

    @property
    def tolerance(self) -> float:
        return ROUNDING[self.problem.dtype]
