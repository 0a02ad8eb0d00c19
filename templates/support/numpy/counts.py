"""Poisson's count for each uniform number. It is found in float64 and given as int64, whatever the operands."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from ..functions.poisson import LARGEST_RATE, LEAST_LARGE_RATE, SPENT_MASS, poisson_guess, poisson_start


def poisson_quantiles(uniform: Any, rate: Any) -> np.ndarray:
    shape = np.broadcast_shapes(np.shape(uniform), np.shape(rate))
    uniform, rate = (np.broadcast_to(x, shape).astype(np.float64).ravel() for x in (uniform, rate))
    # Padding may hold anything, and its search must end too.
    is_valid = (uniform > 0) & (uniform < 1) & (rate >= 0) & (rate <= LARGEST_RATE)
    uniform, rate = np.where(is_valid, uniform, 0.5), np.where(is_valid, rate, 0)
    count, excess, mass = np.zeros(rate.size), 1 - uniform, np.exp(-rate)
    if (at := np.flatnonzero(rate >= LEAST_LARGE_RATE)).size:
        own, large = uniform[at], rate[at]
        guess = poisson_guess(-special.ndtri(own), large, np.sqrt(large))
        count[at] = np.floor(np.clip(guess, large / 2 + 1, 2 * large))
        excess[at], mass[at] = poisson_start(own, large, count[at], np.sqrt, np.exp, special.erfc, np.where)
    while (at := at[(excess[at] <= 0) & (count[at] > 0)]).size:
        mass[at] *= count[at] / rate[at]
        count[at] -= 1
        excess[at] += mass[at]
    at = np.flatnonzero(excess > mass)
    while at.size:
        excess[at] -= mass[at]
        count[at] += 1
        mass[at] *= rate[at] / count[at]
        at = at[(excess[at] > mass[at]) & ((count[at] < rate[at]) | (mass[at] > SPENT_MASS * uniform[at]))]
    return count.astype(np.int64).reshape(shape)
