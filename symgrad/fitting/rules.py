"""The methods of descent. They are all cases of one rule, which this file gives the numbers for."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

#: For each method, the decay of the running mean of the gradient, and of its square. SGD's first is its `momentum`.
DECAYS = {"adam": (0.9, 0.999), "adamw": (0.9, 0.999), "rmsprop": (0.0, 0.99), "sgd": (0.0, 0.0)}
_EPSILON = 1e-8


class Factors(NamedTuple):
    """One update of a value, from its slope and the decaying sums of its slopes and of their squares:

    slope = scale * slope + pull * value
    total = kept * total + slope
    squares = remembered * squares + slope**2
    value = shrink * value - length * total / (sqrt(squares) + floor)

    A method without the squares does not divide.
    """

    scale: Any
    pull: Any
    kept: Any
    remembered: Any
    floor: Any
    length: Any
    shrink: Any


class Terms(NamedTuple):
    """The parts of an update that a rule has."""

    total: bool
    squares: bool
    pull: bool
    shrink: bool


class Rule(NamedTuple):
    """`rate` is None where a function gave it."""

    method: str
    rate: float | None
    weight_decay: float
    momentum: float
    clip: float

    @property
    def terms(self) -> Terms:
        kept, remembered = DECAYS[self.method]
        decays, is_decoupled = bool(self.weight_decay), self.method == "adamw"
        return Terms(bool(kept or self.momentum), bool(remembered), decays > is_decoupled, decays and is_decoupled)

    def factors(self, count: int, rate: float, scale: float) -> Factors:
        """For a parameter's update of this number, from 1."""
        if self.method == "sgd":
            return Factors(scale, self.weight_decay, self.momentum, 0, 0, rate, 1)
        kept, remembered = DECAYS[self.method]
        # These factors make means of the sums, whose weights fall short of their limits at first.
        spread = math.sqrt((1 - remembered**count) / (1 - remembered))
        length = rate * spread * (1 - kept) / (1 - kept**count)
        pull, shrink = (0, 1 - rate * self.weight_decay) if self.method == "adamw" else (self.weight_decay, 1)
        return Factors(scale, pull, kept, remembered, _EPSILON * spread, length, shrink)


def negligible(dtype: Any) -> float:
    """A smaller moment is set to 0. It would decay into the subnormal numbers, which are slow, and never leave them."""
    return float(np.finfo(dtype).tiny / np.finfo(dtype).eps)
