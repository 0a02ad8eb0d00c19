"""Poisson's count from its definition, by bisection. It shares nothing with the kernels' way to it."""

from __future__ import annotations

import numpy as np

from ...ir.operations.integers import MOST_RATE


def poisson_counts(uniform: np.ndarray, rate: np.ndarray) -> np.ndarray:
    """The least k with P(count > k) ≤ uniform, in float64. A rate that is not valid gives 0."""
    # Imported here because it is slow to import, and most models never need it.
    from scipy.special import pdtrc

    uniform, rate = np.broadcast_arrays(np.asarray(uniform, float), np.asarray(rate, float))
    rate = np.where((rate >= 0) & (rate <= MOST_RATE), rate, 0)
    # Beyond these lies less than the least uniform.
    low, high = np.floor(np.maximum(rate - 10 * rate**0.5, 0)), np.ceil(rate + 10 * rate**0.5 + 20)
    while (low < high).any():
        middle = np.floor((low + high) / 2)
        is_above = (pdtrc(middle, rate) > uniform) & (low < high)
        low, high = np.where(is_above, middle + 1, low), np.where(is_above, high, middle)
    return low
