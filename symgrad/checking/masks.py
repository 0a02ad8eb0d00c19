"""Tests that a module's own masks are independent, drop their share, and are those that its gradient sees.

As for draws, they are read from a model that shows them, whose module has the same support code.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

from ..language.declarations import data, output, size
from ..language.model import Model
from ..language.networks import dropout
from ..language.reductions import sum as sum_of
from .routes import THREADS

#: In standard errors. The seeds are fixed, so a generator that passes once always does.
_ALLOWED = 6.5
_RATE, _EXAMPLES, _STEPS, _SHAPE = 0.3, 2000, 5, (2, 7)


def showing_masks() -> type[Model]:
    class Masks(Model):
        A, B = size(), size()
        x = data(A, B)
        once, again, single = output(dropout(x, _RATE)), output(dropout(x, _RATE)), output(dropout(x[0, 0], _RATE))
        each = output(dropout(x, _RATE, per_step=True))
        loss = sum_of(each)

    return Masks


def mask_statistics(module: ModuleType, dtype: str) -> Iterator[tuple[str, float, float]]:
    """What is measured, how far it is from what it should be, and how far it may be."""
    call: dict[str, Any] = {"x": np.ones((_EXAMPLES, *_SHAPE)), "steps": _STEPS, "threads": THREADS, "training": True}

    def factors(seed: int = 1, **options: Any) -> np.ndarray:
        """With a row for each example."""
        outputs = module.forward({}, **call | options, seed=seed).outputs
        return np.concatenate([y.reshape(_EXAMPLES, -1) for y in outputs.values()], axis=1, dtype=float)

    table, rounding, spread = factors(), 4 * float(np.finfo(dtype).eps), math.sqrt(_RATE / (1 - _RATE))
    yield "the factor of what is kept", abs(table[table != 0] * (1 - _RATE) - 1).max(), rounding
    yield "the share that is kept", abs(table.mean() - 1), _ALLOWED * spread / math.sqrt(table.size)
    yield "the share of one entry", abs(table.mean(0) - 1).max(), _ALLOWED * spread / math.sqrt(_EXAMPLES)
    # Each pair of these would be the same if something were left out of the counter or the key.
    others = [np.roll(table, 1, 0), factors(2), factors(1 + 2**32), factors(state={"time": _STEPS})]
    gaps = abs(np.corrcoef(np.concatenate([table, *others], axis=1).T) - np.eye(5 * table.shape[1]))
    yield "a correlation between steps, entries, examples, sites or calls", gaps.max(), _ALLOWED / math.sqrt(_EXAMPLES)
    yield "training=False", abs(factors(training=False) - 1).max(), rounding

    lengths = np.arange(_EXAMPLES) % (_STEPS + 1)
    each = module.forward({}, **call, seed=1).outputs["each"]
    taken = (each * (np.arange(_STEPS) < lengths[:, None])[..., None, None]).sum(1)
    slopes = module.gradient({}, **call, seed=1, lengths=lengths, wrt="x").grad["x"]
    yield "the masks of a gradient with lengths", abs(slopes - taken).max(), _STEPS**2 * rounding
