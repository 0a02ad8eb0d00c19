"""The option `sampler=`: which of Sobol's dimensions each draw takes, and which blocks of samples are independent."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..layouts.variants import ANTITHETIC, DIGITS, DIGITS_IN_GROUP, ORDINARY, SAMPLERS, SOBOL, SPARE_DIMENSIONS
from .arguments import draw_names
from .description import PER_STEP, Description

ERROR_BLOCKS = 64
#: Sobol's points are scrambled from so many to twice as many times for a standard error. More would cost accuracy.
FEWEST_SCRAMBLES = 16


def takes_sampler(model: Description) -> bool:
    """An input of that name comes first."""
    return model.is_random and "sampler" not in model.named("data", "series")


def as_sampler(given: Any) -> str:
    if not isinstance(given, str) or given not in SAMPLERS:
        raise ValueError(f"sampler must be one of {', '.join(map(repr, SAMPLERS))}, and got {given!r}")
    return str(given)


def settle_sampler(plan: Any, arrays: dict[str, np.ndarray], given: Any) -> None:
    """Every run on these arrays then takes it."""
    if (sampler := as_sampler(given)) == SOBOL and plan.samples > 2 ** (DIGITS - 1):
        raise ValueError(f'sampler="sobol" has 2**{DIGITS - 1} points, and got samples={plan.samples}')
    if sampler != ORDINARY:
        arrays["call:sampler"] = np.array(SAMPLERS.index(sampler))


def sampler_of(arrays: dict[str, Any]) -> str:
    return SAMPLERS[arrays["call:sampler"].item()] if "call:sampler" in arrays else ORDINARY


def error_blocks(samples: int, sampler: str = ORDINARY) -> list[tuple[int, int]]:
    """The first sample and the number of samples of each block that a standard error is taken from.

    A block holds whole pairs, or a power of 2 of Sobol's points. The last takes what is left over.
    """
    unit = 2 if sampler == ANTITHETIC else 1
    if samples < 2 * unit:
        raise ValueError(f"stderr needs at least {2 * unit} samples, and got {samples}")
    if sampler == SOBOL:
        unit = 1 << max((samples // FEWEST_SCRAMBLES).bit_length() - 1, 0)
    blocks = min(units := samples // unit, ERROR_BLOCKS)
    return [(a, b - a) for a, b in itertools.pairwise([*(units * k // blocks * unit for k in range(blocks)), samples])]


def with_ties_broken(plan: Any, mean: np.ndarray, errors: np.ndarray, totals_of: Callable[..., Any]) -> np.ndarray:
    """Every scramble may put as many points past a step, though the mean is then off by about one sample's weight.

    Where the blocks agree to rounding, uneven parts of them show that weight, which is 0 for a constant.
    """
    is_tied = errors < np.finfo(plan.dtype).eps * abs(mean)
    added = [np.full(math.prod(plan.results[key]), key.startswith("grad:")) for key in plan.added]
    if not (is_tied & np.concatenate([np.ones(plan.sums_length, bool), *added])).any():
        return errors
    parts = [(first, count // 3 | 1) for first, count in error_blocks(plan.samples, SOBOL)]
    squares = sum((totals - count * mean) ** 2 for (_, count), totals in zip(parts, totals_of(parts), strict=True))
    return np.where(is_tied, np.maximum(errors, np.sqrt(squares / len(parts)) / plan.samples), errors)


def own_noises(model: Description) -> list[str]:
    """What an estimator or a watch draws for itself is always ordinary."""
    return sorted(f"noise:{name}" for name in draw_names(model))


def bridged_noises(model: Description) -> tuple[str, ...]:
    """The Gaussian noise of the steps in continuous time, whose sums count for more than any one step."""
    fields = {key: model.fields[key] for key in own_noises(model) if model.has_duration}
    return tuple(key for key, own in fields.items() if (own.per, own.clock, own.uniform) == (PER_STEP, "time", False))


class Dimensions(NamedTuple):
    """An entry's dimension is its draw's `first`, plus its place there, plus `stride` for each step or node before it.

    `table[group, digits, dimension]` is what that group of a point's number adds to its word. Past those `covered`,
    there are no direction numbers.
    """

    first: dict[str, int]
    stride: int
    covered: int
    table: np.ndarray


def sobol_dimensions(plan: Any) -> Dimensions:
    """The earlier dimensions are the more even. They go to the draws that are made once."""
    if SOBOL not in plan.launches:
        model, keys = plan.model, own_noises(plan.model)
        stepped = [key for key in keys if model.fields[key].per == PER_STEP]
        keys.sort(key=stepped.__contains__)
        sizes = {key: math.prod(model.shape_of(key, plan.sizes)) for key in keys}
        first, stride = itertools.accumulate(sizes.values(), initial=0), sum(map(sizes.__getitem__, stepped))
        # A bridge takes its normals in pairs.
        needed = sum(sizes.values()) + stride * (plan.steps + plan.steps % 2 - 1)
        table = sobol_table(1 << (max(needed, 1) - 1).bit_length())
        count = table.shape[-1] - SPARE_DIMENSIONS
        plan.launches[SOBOL] = Dimensions(dict(zip(keys, first, strict=False)), stride, count, table)
    return plan.launches[SOBOL]


@functools.cache
def joe_and_kuo() -> tuple[np.ndarray, np.ndarray]:
    """Each dimension's primitive polynomial and first direction numbers. To import scipy.stats would take longer."""
    if (scipy := find_spec("scipy")) is None:
        raise ModuleNotFoundError('sampler="sobol" takes its direction numbers from SciPy: install it', name="scipy")
    with np.load(Path(str(scipy.origin)).with_name("stats") / "_sobol_direction_numbers.npz") as stored:
        return stored["poly"].astype(np.uint32), stored["vinit"].astype(np.uint32)


def direction_numbers(count: int) -> np.ndarray:
    """Binary fractions, with the axes (digit of the point's number, dimension)."""
    polynomials, initial = (part[:count] for part in joe_and_kuo())
    degrees, every = np.frexp(polynomials)[1].astype(np.uint32) - 1, np.arange(len(polynomials))
    numbers = np.zeros((DIGITS, len(polynomials)), np.uint32)
    for digit in range(DIGITS):
        new = numbers[digit - degrees.astype(int), every] >> degrees
        for lag in range(1, min(digit, int(degrees.max())) + 1):
            new ^= numbers[digit - lag] * ((polynomials << lag >> degrees & 1) * (degrees >= lag))
        given = initial[:, min(digit, initial.shape[1] - 1)] << DIGITS - 1 - digit
        numbers[digit] = np.where(
            degrees == 0, np.uint32(1 << DIGITS - 1 - digit), np.where(digit < degrees, given, new)
        )
    return numbers


def reversed_digits(words: np.ndarray) -> np.ndarray:
    """Of 32-bit integers, as int32."""
    flipped: Any = words.view(np.uint32).byteswap()
    for shift, mask in (4, 0x0F0F0F0F), (2, 0x33333333), (1, 0x55555555):
        flipped = (flipped & mask) << shift | flipped >> shift & mask
    return flipped.view(np.int32)


@functools.lru_cache(4)
def sobol_table(count: int) -> np.ndarray:
    words = reversed_digits(direction_numbers(count)).reshape(DIGITS // DIGITS_IN_GROUP, DIGITS_IN_GROUP, -1)
    table = np.zeros((len(words), 2**DIGITS_IN_GROUP, words.shape[-1] + SPARE_DIMENSIONS), np.int32)
    for digit in range(DIGITS_IN_GROUP):
        filled = table[..., :-SPARE_DIMENSIONS]
        filled[:, 2**digit : 2 ** (digit + 1)] = filled[:, : 2**digit] ^ words[:, digit, None]
    return table
