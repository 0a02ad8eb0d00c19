"""Differences of the gamma family at x and at x + y, in forms that do not cancel. They serve lanes and arrays alike.

Each needs x > 0 and x + y > 0 in float64. It moves x up by recurrence, to where the series in 1 / x hold.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from .coefficients import DIGAMMA_FAR_TERMS, LOGGAMMA_FAR_TERMS, TRIGAMMA_FAR_TERMS

GAMMA_SERIES_START = 3


def every_other_power(terms: Sequence[float]) -> list[float]:
    return [spaced for term in terms for spaced in (0, term)][1:]


def series_fall(x: Any, y: Any, terms: Sequence[float]) -> Any:
    """P(1 / x) - P(1 / (x + y)), by a divided difference. The terms of P start with the linear one."""
    near, far = 1 / x, 1 / (x + y)
    value = slope = terms[-1]
    for term in terms[-2::-1]:
        value = value * near + term if term else value * near
        slope = slope * far + value
    return y * far * near * slope


def stirling_remainder(x: Any) -> Any:
    square, total = 1 / (x * x), 0.0
    for term in LOGGAMMA_FAR_TERMS[64][::-1]:
        total = total * square + term
    return total / x


def logbeta_by_series(
    small: Any, large: Any, loggamma: Callable, log: Callable, log1p: Callable, where: Callable
) -> Any:
    moved = large + GAMMA_SERIES_START
    logarithm = log(moved)
    # Both are loggamma(small) - small (log(moved) - 1).
    near = loggamma(small) - small * (logarithm - 1)
    far = (small - 0.5) * log(small / moved) + (math.log(math.tau) - logarithm) / 2 + stirling_remainder(small)
    steps = math.prod((large + k + small) / (large + k) for k in range(GAMMA_SERIES_START))
    rest = stirling_remainder(moved) - stirling_remainder(moved + small) + log(steps)
    return where(small < GAMMA_SERIES_START, near, far) - (moved + small - 0.5) * log1p(small / moved) + rest


def digamma_step_by_series(x: Any, y: Any, log1p: Callable) -> Any:
    moved = x + GAMMA_SERIES_START
    series = series_fall(moved, y, [0.5, *every_other_power(DIGAMMA_FAR_TERMS[64])])
    return sum((series_fall(x + k, y, [1]) for k in range(GAMMA_SERIES_START)), series) + log1p(y / moved)


def trigamma_step_by_series(x: Any, y: Any) -> Any:
    series = series_fall(x + GAMMA_SERIES_START, y, [1, 0.5, *every_other_power(TRIGAMMA_FAR_TERMS[64])])
    return -sum((series_fall(x + k, y, [0, 1]) for k in range(GAMMA_SERIES_START)), series)


def is_beyond_series(x: Any, y: Any) -> Any:
    return (x <= 0) | (x + y <= 0) | (x + y == math.inf)
