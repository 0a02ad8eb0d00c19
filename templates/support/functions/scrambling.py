"""The hashes that scramble Sobol's points, written once for NumPy's arrays and for staged values.

Keys are int64. A word is an int32 that holds a binary fraction with its digits reversed, so that a carry runs from the
leading digits to the later ones.
"""

from __future__ import annotations

from typing import Any

#: Of SplitMix64, from Steele, Lea and Flood, "Fast splittable pseudorandom number generators" (2014).
GOLDEN_GAMMA = 0x9E3779B97F4A7C15
MIXING_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
#: Even, so that the product's digit depends only on those before it.
BENDING_FACTORS = (0x6A09E666, 0x3C6EF372)


def hashed_key(key: Any, counter: Any) -> Any:
    """The word at this place of the key's sequence."""
    word = key + (counter + 1) * (GOLDEN_GAMMA - 2**64)
    for shift, factor in MIXING_ROUNDS:
        word = (word ^ (word >> shift) & (1 << 64 - shift) - 1) * (factor - 2**64)
    return word ^ (word >> 31) & (1 << 33) - 1


def scrambled(word: Any, factor: Any, shift: Any) -> Any:
    """Flips each digit by a function of those before it, as Owen's scrambling does. The two keys are random words.

    The affine step alone makes each point uniform, and gives each pair the law that Owen's would, so the same variance.
    But most of that would lie in rare keys, which a few replicates miss. The steps around it spread it over all keys.
    """
    word = word + (factor >> 16)
    word = word ^ word * BENDING_FACTORS[0]
    word = word * (factor | 1) + shift
    return word ^ word * BENDING_FACTORS[1]
