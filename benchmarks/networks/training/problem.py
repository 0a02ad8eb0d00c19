"""The sizes and the arrays that every contender gets."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...harness.suite import ROUNDING, Case

RATE, WEIGHT_DECAY = 1e-3, 0.1


@dataclass(frozen=True)
class Training(Case):
    """One timed call makes so many `updates`, each on a batch of its own. Every step has one of so many `labels`."""

    updates: int
    batch: int
    steps: int
    words: int
    hidden: int
    labels: int
    has_cell: bool

    @property
    def name(self) -> str:
        layers = f"{'LSTM ' if self.has_cell else ''}{self.hidden}→{self.labels:,}"
        sizes = f"{self.batch} of {self.steps}, {self.words:,} words, {layers}"
        return f"{self.updates} steps of AdamW: {sizes}"

    @property
    def tolerance(self) -> float:
        return ROUNDING["float32"]

    def params(self) -> dict[str, np.ndarray]:
        rng, H = np.random.default_rng(0), self.hidden
        cell = {"cell.U": (4 * H, H), "cell.W": (4 * H, H), "cell.B": (4 * H,)} if self.has_cell else {}
        shapes = cell | {"R": (self.labels, H), "c": (self.labels,)}
        weights = {name: rng.uniform(-1, 1, shape).astype("float32") / H**0.5 for name, shape in shapes.items()}
        return weights | {"E": rng.standard_normal((self.words, H), "float32")}

    def batches(self) -> tuple[np.ndarray, np.ndarray]:
        """The words and their labels, by update, step and example. Both follow Zipf's law, in no order."""
        rng, shape = np.random.default_rng(1), (self.updates, self.steps, self.batch)

        def drawn(count: int) -> np.ndarray:
            weights = 1 / (1 + rng.permutation(count))
            return rng.choice(count, shape, p=weights / weights.sum())

        return drawn(self.words), drawn(self.labels)

    def answer(self, losses: Any, trained: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The loss of each update, and how far each parameter has moved."""
        return {"loss": np.array(losses)} | {
            name: np.asarray(trained[name]) - own for name, own in self.params().items()
        }
