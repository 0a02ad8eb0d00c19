"""Tests that a module's own draws are independent standard normals.

A model need not show its draws, so they are read from one that does, whose module has the same support code.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from types import ModuleType

import numpy as np

from ..generation import compile
from ..language import functions as sg
from ..language.declarations import data, output, size
from ..language.draws import normal
from ..language.model import Model
from .masks import mask_statistics, showing_masks
from .report import FAILED, OK, Comparison, raised, worst
from .routes import THREADS, in_layout, private_copy
from .uniforms import showing_uniforms, uniform_statistics

_Statistics = Callable[[ModuleType, str], Iterator[tuple[str, float, float]]]
#: In standard errors. The seeds are fixed, so a generator that passes once always does.
_ALLOWED = 6.5
#: The share of equal magnitudes that chance gives among these draws stays far below this.
_MOST_REPEATS = {"float64": 1e-5, "float32": 0.03}


def _showing_draws() -> type[Model]:
    class Draws(Model):
        A, B = size(), size()
        x = data(A, B)
        once, again, single = normal(x, std=1), normal(x, std=1), normal(0, std=1)
        each, kick = normal(x, std=1, per_step=True), normal(0, std=1, per_step=True)
        first, second, third, fourth, fifth = output(once), output(again), output(single), output(each), output(kick)
        loss = single + 0 * sg.sum_over_time(kick)

    return Draws


def compare_draws(backend: str, dtype: str) -> list[Comparison]:
    return _compared("draws", _showing_draws(), _statistics, backend, dtype)


def compare_uniforms(backend: str, dtype: str) -> list[Comparison]:
    return _compared("uniform noise", showing_uniforms(), uniform_statistics, backend, dtype)


def compare_masks(backend: str, dtype: str) -> list[Comparison]:
    return _compared("masks", showing_masks(), mask_statistics, backend, dtype)


def _compared(subject: str, model: type[Model], statistics: _Statistics, backend: str, dtype: str) -> list[Comparison]:
    module, comparisons = compile(model, backend, dtype), []
    for across in ("entries", "rows") if backend == "numba" else ("",):
        name = subject + (f"; lanes across {across}, threads" if across else "")
        copy = private_copy(module, in_layout(module, across) if across else {})
        try:
            found = [
                Comparison(name, OK if error <= allowed else FAILED, what, error, allowed)
                for what, error, allowed in statistics(copy, dtype)
            ]
        except Exception as error:  # Whatever the module raises is a finding.
            found = [raised(name, error)]
        comparisons.append(worst(found, found[0]))
    return comparisons


def _statistics(module: ModuleType, dtype: str) -> Iterator[tuple[str, float, float]]:
    """What is measured, how far it is from what it should be, and how far it may be."""

    def drawn(samples: int, steps: int = 5, seed: int = 1, **options: object) -> np.ndarray:
        """With a row for each sample of each example."""
        options |= {"samples": samples, "steps": steps, "seed": seed, "threads": THREADS}
        outputs = module.forward({}, x=np.zeros((3, 2, 3)), **options).outputs
        return np.concatenate([np.reshape(y, (3 * samples, -1)) for y in outputs.values()], axis=1, dtype=float)

    table = drawn(1000)
    rows, count = len(table), table.size
    for power, mean, variance in ((1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96)):
        yield f"moment {power}", abs(np.mean(table**power) - mean), _ALLOWED * math.sqrt(variance / count)
    for bound in (0.5, 1, 2, 3):
        chance = math.erfc(bound / math.sqrt(2))
        yield f"the share beyond {bound}", abs(np.mean(abs(table) > bound) - chance), _ALLOWED * (chance / count) ** 0.5
    yield "the mean of one entry", abs(table.mean(0)).max(), _ALLOWED / math.sqrt(rows)
    yield "the variance of one entry", abs(table.var(0) - 1).max(), _ALLOWED * math.sqrt(2 / rows)
    wide = np.concatenate([table, np.roll(table, 1, 0), np.roll(table, rows // 3, 0)], axis=1)
    for what, columns in (("draws", wide), ("squares", wide**2)):
        gaps = abs(np.corrcoef(columns.T) - np.eye(wide.shape[1]))
        yield f"a correlation of {what} between steps, entries, samples or examples", gaps.max(), _ALLOWED / rows**0.5

    # Each pair of these would be the same if something were left out of the counter or the key.
    others = [drawn(1000, seed=seed)[::5] for seed in (2, 1 + 2**32)] + [drawn(1000, state={"time": 5})[::5]]
    calls = {"a call": [table], "a long call": [drawn(5, 600)], "stderr=": [drawn(200, stderr=True)]}
    for what, parts in (calls | {"calls": [table[::5], *others]}).items():
        sizes = np.abs(np.concatenate(parts)).ravel()
        yield f"draws that repeat in {what}", 1 - len(np.unique(sizes)) / len(sizes), _MOST_REPEATS[dtype]

    result = module.forward({}, x=np.zeros((3, 2, 3)), samples=1000, steps=5, seed=1, stderr=True, threads=THREADS)
    singles = np.asarray(result.outputs["third"], float).sum(0)
    yield "the mean over samples", abs(result.loss - singles.mean()), 1e-4
    noise = np.arange(3000.0).reshape(3, 1000)
    given = module.forward({}, x=np.zeros((3, 2, 3)), steps=1, seed=1, noise={"single": noise}, threads=THREADS)
    yield "noise that is given", abs(given.outputs["third"] - noise).max(), 0.5
    yield "the standard error", abs(result.stderr["loss"] / (singles.std() / math.sqrt(1000)) - 1), 0.29
