"""The logarithm of the beta function and its slopes, which SciPy's functions give only by differences that cancel."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from ..functions.beta import digamma_step_by_series, is_beyond_series, logbeta_by_series, trigamma_step_by_series


def by_series_or(plain: Callable, series: Callable, x: Any, y: Any) -> Any:
    """In float64, whatever the type of the operands and so of the result."""
    dtype, x, y = np.result_type(x, y), np.asarray(x, float), np.asarray(y, float)
    result, is_beyond = series(x, y), is_beyond_series(x, y)
    return (np.where(is_beyond, plain(x, y), result) if is_beyond.any() else result).astype(dtype)


def log_of_beta(x: Any, y: Any) -> Any:
    def series(large: Any, small: Any) -> Any:
        return logbeta_by_series(small, large, special.gammaln, np.log, np.log1p, np.where)

    def plain(large: Any, small: Any) -> Any:
        rest = np.where(large == np.inf, -small * large, special.gammaln(large) - special.gammaln(large + small))
        return special.gammaln(small) + rest

    return by_series_or(plain, series, np.maximum(x, y), np.minimum(x, y))


def digamma_difference(x: Any, y: Any) -> Any:
    def plain(x: Any, y: Any) -> Any:
        return np.where(x == np.inf, y / x, special.digamma(x + y) - special.digamma(x))

    return by_series_or(plain, functools.partial(digamma_step_by_series, log1p=np.log1p), x, y)


def trigamma_difference(x: Any, y: Any) -> Any:
    def plain(x: Any, y: Any) -> Any:
        return special.polygamma(1, x + y) - special.polygamma(1, x)

    return by_series_or(plain, trigamma_step_by_series, x, y)
