"""The cases."""

from __future__ import annotations

from typing import NamedTuple


class Pullback(NamedTuple):
    """A model with no time axis has 0 `steps`. `sizes` are the model's, in the order declared."""

    model: str
    batch: int
    steps: int
    sizes: tuple[int, ...]
    dtype: str = "float32"
    is_ragged: bool = False

    @property
    def name(self) -> str:
        numbers = ",".join(map(str, (self.batch, self.steps, *self.sizes)))
        return f"{self.model} {numbers} {self.dtype}{', ragged' if self.is_ragged else ''}"


PULLBACKS = [
    Pullback("LSTM", 64, 100, (128, 256, 64)),
    Pullback("LSTM", 32, 100, (32, 64, 16)),
    Pullback("LSTM", 1, 200, (32, 128, 8)),
    Pullback("Layers", 32, 100, (32, 96)),
    Pullback("Bidirectional", 32, 60, (64, 128), is_ragged=True),
    Pullback("Attention", 8, 256, (4, 64)),
    Pullback("Perceptron", 512, 0, (256, 512, 10)),
    Pullback("Autoencoder", 128, 0, (256, 200, 16)),
    Pullback("GaussianProcess", 1, 0, (333, 3), "float64"),
    Pullback("Mixture", 20_000, 0, (2, 5), "float64"),
    Pullback("Garch", 1000, 1000, (), "float64"),
    Pullback("Markov", 1, 100, (1, 3)),
]
