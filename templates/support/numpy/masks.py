"""The uniform noise that dropout compares with its rate, as a function of the seed, the row, the step and the index.

So no length, order of rows or size of block changes it. The function is SplitMix64, from Steele, Lea and Flood, "Fast
splittable pseudorandom number generators" (2014). One word gives two neighbours along the last axis.
"""

from __future__ import annotations

import numpy as np

from ..functions.scrambling import GOLDEN_GAMMA, MIXING_ROUNDS
from ..layouts.variants import BITS_OF_MASK

#: So many words go through their passes together, and stay in the cache meanwhile.
WORDS_AT_ONCE = 2**13


def mixed_words(keys: np.ndarray, counters: np.ndarray) -> np.ndarray:
    """For each key, the words at these places of its sequence, along a new last axis."""
    words = keys[..., None] + (counters.astype(np.uint64) + 1) * np.uint64(GOLDEN_GAMMA)
    spare = np.empty_like(words)
    for shift, factor in MIXING_ROUNDS:
        words ^= np.right_shift(words, np.uint64(shift), out=spare)
        words *= np.uint64(factor)
    words ^= np.right_shift(words, np.uint64(31), out=spare)
    return words


def mask_noise(
    seed: int, stream: int, rows: np.ndarray, steps: range, shape: tuple[int, ...], real: type
) -> np.ndarray:
    """With the axes (step, row, *shape)."""
    *outer, columns = shape or (1,)
    keys = mixed_words(mixed_words(np.array([seed % 2**64], np.uint64), np.array([stream])).ravel(), rows)[0]
    keys = mixed_words(keys, np.arange(steps.start, steps.stop)).T
    for length in outer:
        keys = mixed_words(keys, np.arange(length))
    keys, pairs = keys.ravel(), np.arange(-(-columns // 2))
    noise: np.ndarray = np.empty((len(keys), columns), real)
    count = max(WORDS_AT_ONCE // max(len(pairs), 1), 1)
    for first in range(0, len(keys), count):
        halves = mixed_words(keys[first : first + count], pairs).view(np.int32)
        halves &= (1 << BITS_OF_MASK) - 1
        part = noise[first : first + count]
        part[...] = halves[:, :columns]
        part *= 2.0**-BITS_OF_MASK
    return noise.reshape(len(steps), len(rows), *shape)
