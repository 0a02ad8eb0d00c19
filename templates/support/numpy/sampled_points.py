"""The points of `sampler="sobol"` and the pairs of "antithetic", on NumPy. Sobol's are those that a kernel makes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..functions.bridges import EVEN_TURN, parts_of_run, rank_of_run, turned, turns_of_run
from ..functions.scrambling import hashed_key, scrambled
from ..interface.conversion import inside_unit_interval
from ..interface.samplers import bridged_noises, reversed_digits, sobol_dimensions
from ..layouts.variants import DIGITS_IN_GROUP, SOBOL

#: So many numbers go through their passes together, and stay in the cache meanwhile.
NUMBERS_AT_ONCE = 2**15


def places_in_call(group: Any, rows: range) -> tuple[np.ndarray, np.ndarray]:
    """The example and the sample of each row, among those of all the shards and windows."""
    window = group.window
    examples, samples = np.divmod(np.arange(rows.start, rows.stop), max(window.samples, 1))
    first_example, first_sample = divmod(window.first_row, window.rows_per_example)
    examples = examples if group.order is None else group.order[examples]
    return first_example + examples, first_sample + window.first_sample + samples


def scrambled_with(keys: np.ndarray, words: np.ndarray) -> np.ndarray:
    return scrambled(words, (keys >> 32).astype(np.int32), keys.astype(np.int32))


class CountedNoise:
    """One draw over all steps and rows, as a function of the seed, the example and the sample alone."""

    def __init__(self, group: Any, key: str, stream: int, steps: int, shape: tuple[int, ...]) -> None:
        self.group, self.key, self.stream, self.steps, self.shape = group, key, stream, steps, shape
        self.seed_key = hashed_key(np.array([group.window.seed]), np.zeros(1, np.int64))
        self.is_bridged = group.sampler == SOBOL and key in bridged_noises(group.plan.model)

    def fill(self, noise: np.ndarray, steps: range, rows: range) -> None:
        count = max(NUMBERS_AT_ONCE // max(len(steps) * math.prod(self.shape), 1), 1)
        for first in range(0, len(rows) if steps else 0, count):
            noises = self._noises_of(rows[first : first + count])
            made = bridged(noises, steps, self.steps) if self.is_bridged else noises(np.arange(steps.start, steps.stop))
            noise[:, first : first + count] = made.swapaxes(1, 2).reshape(len(steps), made.shape[2], *self.shape)

    def _noises_of(self, rows: range) -> Callable[[np.ndarray], np.ndarray]:
        """A function of the ranks of some steps or runs. Its result has the axes (rank, entry, row)."""
        from scipy.special import ndtri

        examples, samples = places_in_call(self.group, rows)
        keys = hashed_key(self.seed_key, examples[:1] if (examples == examples[0]).all() else examples)
        uniforms = (self._sobol_uniforms if self.group.sampler == SOBOL else self._paired_uniforms)(keys, samples)

        def noises(ranks: np.ndarray) -> np.ndarray:
            entries = np.arange(math.prod(self.shape))
            u = uniforms(ranks[:, None], entries).reshape(len(ranks), len(entries), len(rows))
            is_uniform = self.group.plan.model.fields[self.key].uniform
            return inside_unit_interval(u.astype(self.group.real)) if is_uniform else ndtri(u, out=u)

        return noises

    def _paired_uniforms(self, keys: np.ndarray, samples: np.ndarray) -> Callable[..., np.ndarray]:
        pairs = hashed_key(hashed_key(keys, np.array([self.stream])), samples >> 1)

        def uniforms(steps: np.ndarray, entries: np.ndarray) -> np.ndarray:
            words = hashed_key(pairs, (steps * len(entries) + entries).reshape(-1, 1)) ^ -(samples & 1)
            return ((words >> 12) + (2**51 + 0.5)) * 2.0**-52

        return uniforms

    def _sobol_uniforms(self, keys: np.ndarray, samples: np.ndarray) -> Callable[..., np.ndarray]:
        first, stride, count, table = sobol_dimensions(self.group.plan)
        numbers = reversed_digits(scrambled_with(self.seed_key, reversed_digits(samples.astype(np.uint32))))
        groups = [numbers >> DIGITS_IN_GROUP * k & 2**DIGITS_IN_GROUP - 1 for k in range(len(table))]
        groups = [digits[:1] if (digits == digits[0]).all() else digits for digits in reversed(groups)]

        def uniforms(ranks: np.ndarray, entries: np.ndarray) -> np.ndarray:
            dimensions = (first[self.key] + ranks * stride + entries).ravel()
            own_keys, words = hashed_key(keys, dimensions[:, None]), np.zeros((), np.int32)
            for part, digits in zip(table[::-1], groups, strict=True):
                words = words ^ part[:, np.minimum(dimensions, count)].T.take(digits, 1)
            fractions = reversed_digits(scrambled_with(own_keys, words))
            if (is_beyond := dimensions >= count).any():
                fractions[is_beyond] = hashed_key(own_keys[is_beyond], samples)
            return (fractions.view(np.uint32) | 1) * 2.0**-32

        return uniforms


def bridged(noises: Callable[[np.ndarray], np.ndarray], span: range, steps: int) -> np.ndarray:
    """Some steps of a Brownian bridge. Each level splits the runs that meet them, whose means and tilts it holds."""
    held = noises(np.arange(2))[:, None]
    for level in range(max(steps - 1, 1).bit_length(), 0, -1):
        runs, half = np.arange(span.start >> level, (span.stop - 1 >> level) + 1), 1 << level - 1
        later = np.clip(steps - (2 * runs + 1) * half, 0, half).astype(float)[:, None, None]
        if level > 1:
            ranks = rank_of_run(runs, level, steps)
            parts = parts_of_run(held, (noises(ranks), noises(ranks + 1)), turns_of_run(float(half), later, np.sqrt))
        else:
            parts = tuple((part,) for part in turned(held[0], held[1], EVEN_TURN))  # type: ignore[assignment]
        # A run that ends within its earlier part is that part.
        halves = np.stack([np.where(later > 0, parts[0], held[: len(parts[0])]), np.array(parts[1])], 2)
        first, last = (span.start >> level - 1) - 2 * runs[0], (span.stop - 1 >> level - 1) - 2 * runs[0]
        held = halves.reshape(len(halves), 2 * len(runs), *held.shape[2:])[:, first : last + 1]
    return held[0]
