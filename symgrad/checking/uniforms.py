"""Tests that a module's uniform noise is that, and that its Poisson counts are right at rates of every size."""

from __future__ import annotations

import math
from collections.abc import Iterator
from types import ModuleType

import numpy as np

from ..language.declarations import data, output, size
from ..language.draws import poisson, uniform
from ..language.model import Model
from ..proofs.numerical.quantiles import poisson_counts
from ..proofs.numerical.sampling import generator
from .routes import THREADS

#: In standard errors. The seeds are fixed, so a generator that passes once always does.
_ALLOWED = 6.5
#: The share of equal numbers that chance gives among these stays far below this.
_MOST_REPEATS = {"float64": 1e-5, "float32": 0.05}
#: On each side of where the search for a count changes, and past the integers that float32 holds.
_RATES = [[0.01, 3, 23.5], [24, 1000, 1e9]]


def showing_uniforms() -> type[Model]:
    class Uniforms(Model):
        A, B = size(), size()
        x, rate = data(A, B), data(A, B)
        once, single = uniform(x, 1), uniform()
        each, kick, count = uniform(x, 1, per_step=True), uniform(per_step=True), poisson(rate)
        first, second, third, fourth, counts = output(once), output(single), output(each), output(kick), output(count)

    return Uniforms


def uniform_statistics(module: ModuleType, dtype: str) -> Iterator[tuple[str, float, float]]:
    """What is measured, how far it is from what it should be, and how far it may be."""
    inputs = {"x": np.zeros((3, 2, 3)), "rate": _RATES, "threads": THREADS}

    def drawn(samples: int, steps: int = 5, seed: int = 1) -> np.ndarray:
        """With a row for each sample of each example."""
        *outputs, _ = module.forward({}, samples=samples, steps=steps, seed=seed, **inputs).outputs.values()
        return np.concatenate([np.reshape(y, (3 * samples, -1)) for y in outputs], axis=1, dtype=float)

    table = drawn(1000)
    rows, count = len(table), table.size
    yield "numbers that are not between 0 and 1", float(np.sum(~((table > 0) & (table < 1)))), 0.5
    gaps = abs(np.sort(table, None) - (np.arange(count) + 0.5) / count)
    yield "the distribution function", gaps.max(), _ALLOWED / 2 / math.sqrt(count)
    yield "the mean of one entry", abs(table.mean(0) - 0.5).max(), _ALLOWED / math.sqrt(12 * rows)
    wide = np.concatenate([table, np.roll(table, 1, 0), np.roll(table, rows // 3, 0)], axis=1)
    gaps = abs(np.corrcoef(wide.T) - np.eye(wide.shape[1]))
    yield "a correlation between steps, entries, samples or examples", gaps.max(), _ALLOWED / math.sqrt(rows)
    numbers = np.concatenate([table, drawn(200, seed=2), drawn(3, 600, seed=3)], axis=None)
    yield "numbers that repeat", 1 - len(np.unique(numbers)) / len(numbers), _MOST_REPEATS[dtype]

    noise = generator("counts").uniform(1e-4, 1 - 1e-4, (3, 200, 2, 3)).astype(dtype)
    counts = module.forward({}, steps=1, seed=1, noise={"count": noise}, **inputs).outputs["counts"]
    yield "a Poisson count", abs(counts - poisson_counts(noise, np.array(_RATES, dtype))).max(), 0.5
