"""The models' parameters and inputs, and the frame of a timed program."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..harness.suite import ROUNDING, Case

BATCH, STEPS, WIDTH, WORDS = 32, 40, 32, 200
#: Of the Kalman filter, of attention and of a Mamba block.
STATES, SEEN, HEADS, MODES, RANK, TAPS = 6, 2, 4, 8, 8, 4
Arrays = dict[str, np.ndarray]

_DEEP = {"lstm", "mamba"}
_IN_FLOAT64 = {"logistic", "garch", "kalman", "diffusion", "terms", "equations", "states"}


@dataclass(frozen=True)
class Wait(Case):
    model: str
    #: Its layers, blocks, equations, states or unrolled terms.
    count: int = 1

    @property
    def name(self) -> str:
        return f"{self.model} {self.count}" if self.count > 1 else self.model

    @property
    def dtype(self) -> str:
        return "float64" if self.model in _IN_FLOAT64 else "float32"

    @property
    def tolerance(self) -> float:
        return ROUNDING[self.dtype]

    def params(self) -> Arrays:
        D, E, K = WIDTH, 2 * WIDTH, WORDS
        shapes: dict[str, Any] = {
            "logistic": {"w": D, "b": ()},
            "garch": {"mu": (), "omega": (), "alpha": (), "beta": ()},
            "kalman": {"A": (STATES, STATES), "C": (SEEN, STATES), "q": STATES, "r": SEEN},
            "words": {"E": (K, D), "W": (D, D), "b": D, "V": (K, D)},
            "autoencoder": {"A": (D, E), "M": (2 * RANK, D), "G": (D, RANK), "F": (E, D)},
            "diffusion": {"a": (), "s": ()},
            "attention": {"W": (3, HEADS, D // HEADS, D), "V": (D, D)},
            "gated": {"U": (2 * D, D), "W": (2 * D, D)},
            "lstm": {"U": (4 * D, D), "W": (4 * D, D), "B": 4 * D},
            "mamba": {
                **{"gain": D, "widen": (2 * E, D), "taps": (TAPS, E), "select": (2 * MODES + RANK, E)},
                **{"pace": (E, RANK), "offset": E, "log_rate": (MODES, E), "skip": E, "narrow": (D, E)},
            },
            "terms": {"a": ()},
            "equations": {"a": D, "b": D},
            "states": {f"a.{k}": () for k in range(self.count)},
        }[self.model]
        if self.model in _DEEP:
            shapes = {f"layers.{k}.{name}": shape for k in range(self.count) for name, shape in shapes.items()}
        random = np.random.default_rng(0)
        return {name: np.array(random.normal(0, 0.2, shape), self.dtype) for name, shape in shapes.items()}

    def inputs(self) -> Arrays:
        random = np.random.default_rng(1)
        if self.model == "words":
            return {name: random.integers(WORDS, size=(BATCH, STEPS)) for name in ("word", "following")}
        shapes = {
            "logistic": {"x": (1000, WIDTH), "y": (1000,)},
            "garch": {"y": (1, 1000)},
            "kalman": {"y": (200, STEPS, SEEN)},
            "autoencoder": {"v": (BATCH, 2 * WIDTH), "noise": (BATCH, 1, RANK)},
            "diffusion": {"noise": (1, 1000, STEPS)},
            "terms": {"y": (100,)},
            "equations": {"x": (BATCH, WIDTH)},
            "states": {"y": (BATCH, STEPS)},
        }.get(self.model, dict.fromkeys("xy", (BATCH, STEPS, WIDTH)))
        return {name: random.standard_normal(shape).astype(self.dtype) for name, shape in shapes.items()}


def answer(gradient: Callable[[Wait], tuple[Any, Mapping[str, Any]]]) -> None:
    """Writes the loss and the gradient of the case that the command line names."""
    loss, grad = gradient(Wait(sys.argv[1], int(sys.argv[2])))
    pickle.dump({name: np.asarray(array) for name, array in {"loss": loss, **grad}.items()}, sys.stdout.buffer)
