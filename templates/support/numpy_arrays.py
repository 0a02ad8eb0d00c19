"""The operations that NumPy lacks, or lacks for values with leading axes. A `rank` counts a value's own axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

#: Past this the logistic function is 1 in either type, and stopping there keeps the exponential finite.
LOGISTIC_CEILING = 40
#: NumPy adds an array sooner than a Python number.
ONE_OF_TYPE = {np.dtype(kind): np.array(1, kind) for kind in (np.float32, np.float64)}
#: BLAS adds far faster than `sum`, and is as accurate for this many terms.
TERMS_FOR_BLAS = 128


def logistic(x: Any, ceiling: Any = LOGISTIC_CEILING, out: np.ndarray | None = None) -> Any:
    grown = np.exp(np.minimum(x, ceiling))
    return np.divide(grown, grown + ONE_OF_TYPE[grown.dtype], out)


def log_one_plus_exp(x: Any, out: np.ndarray | None = None) -> Any:
    return np.add(np.maximum(x, 0), np.log1p(np.exp(-np.abs(x))), out)


def times(vectors: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`vectors @ matrix` as one matrix product, however many leading axes there are."""
    return (vectors.reshape(-1, vectors.shape[-1]) @ matrix).reshape(vectors.shape[:-1] + matrix.shape[1:])


def summed(x: np.ndarray) -> np.ndarray:
    """The sum along the last axis."""
    is_short = x.ndim > 1 and x.shape[-1] <= TERMS_FOR_BLAS and x.flags.c_contiguous
    return times(x, np.ones(x.shape[-1], x.dtype)) if is_short else x.sum(-1)


def long_sum(x: np.ndarray) -> np.ndarray:
    """The sum along the first axis. BLAS adds a few terms at a time, and those sums are added in float64."""
    terms = TERMS_FOR_BLAS // 4
    whole = len(x) // terms * terms
    if whole < TERMS_FOR_BLAS or not (x.size and x.flags.c_contiguous):
        return x.sum(0, np.float64)
    partial = (np.ones(terms, x.dtype) @ x[:whole].reshape(terms, -1)).reshape(-1, *x.shape[1:])
    return partial.sum(0, np.float64) + x[whole:].sum(0, np.float64)


def leading_axes(x: Any, rank: int) -> tuple[int, ...]:
    return x.shape[: x.ndim - rank]


def reshaped(x: Any, rank: int, shape: tuple[int, ...]) -> np.ndarray:
    return x.reshape(leading_axes(x, rank) + shape)


def stretched(x: Any, rank: int, shape: tuple[int, ...]) -> np.ndarray:
    own = (1,) * (len(shape) - rank) + np.shape(x)[np.ndim(x) - rank :]
    return np.broadcast_to(reshaped(x, rank, own), leading_axes(x, rank) + shape)


def joined(parts: list[np.ndarray], rank: int, axis: int) -> np.ndarray:
    leading = max((leading_axes(part, rank) for part in parts), key=len)
    ndim = len(leading) + rank
    return np.concatenate([x if x.ndim == ndim else np.broadcast_to(x, leading + x.shape[-rank:]) for x in parts], axis)


def places_of(leading: tuple[int, ...], index: np.ndarray, index_rank: int) -> tuple[np.ndarray, ...]:
    points: Any = np.indices(leading, sparse=True)
    return (*(axis.reshape(axis.shape + (1,) * index_rank) for axis in points), index)


def picked(x: np.ndarray, rank: int, index: np.ndarray, index_rank: int) -> np.ndarray:
    """`x[index]` at each point."""
    return x[places_of(leading_axes(x, rank), index, index_rank)]


def scattered(x: Any, rank: int, index: np.ndarray, index_rank: int, length: int) -> np.ndarray:
    """Zeros with `x` added at `index`, at each point."""
    leading = np.broadcast_shapes(leading_axes(x, rank), leading_axes(index, index_rank))
    result = np.zeros((*leading, length, *np.shape(x)[np.ndim(x) - rank + index_rank :]), x.dtype)
    places = places_of(leading, index, index_rank)
    if index_rank:
        np.add.at(result, places, x)
    else:
        result[places] = x
    return result


def sums_by_index(x: np.ndarray, index: np.ndarray, length: int) -> np.ndarray:
    """For each number in `range(length)`, the sum in float64 of the parts of `x` that have it as their `index`."""
    shape = x.shape[index.ndim :]
    size = math.prod(shape)
    places = index.reshape(-1, 1).astype(np.intp) * size + np.arange(size)
    return np.bincount(places.ravel(), x.ravel(), length * size).reshape(length, *shape)


def solved(matrix: np.ndarray, right: np.ndarray, rank: int) -> np.ndarray:
    """NaN where a matrix is singular, and the solution everywhere else."""
    right = right[..., None] if rank == 1 else right
    try:
        solution = np.linalg.solve(matrix, right)
    except np.linalg.LinAlgError:
        is_singular = (np.abs(np.linalg.slogdet(matrix).sign) != 1)[..., None, None]
        regular = np.where(is_singular, np.eye(matrix.shape[-1], dtype=matrix.dtype), matrix)
        solution = np.where(is_singular, np.nan, np.linalg.solve(regular, right))
    return solution[..., 0] if rank == 1 else solution


def log_determinant(matrix: np.ndarray) -> np.ndarray:
    sign, magnitude = np.linalg.slogdet(matrix)
    return np.where(sign < 0, np.nan, magnitude)


def lower_factor(matrix: np.ndarray) -> np.ndarray:
    """The Cholesky factor of the symmetric part. NumPy's would raise for all points if one were not definite."""
    symmetric, factor = (matrix + matrix.swapaxes(-1, -2)) / 2, np.zeros(matrix.shape, matrix.dtype)
    for k in range(matrix.shape[-1]):
        rest = symmetric[..., k:, k] - (factor[..., k:, :k] * factor[..., k, None, :k]).sum(-1)
        factor[..., k, k] = np.sqrt(rest[..., 0])
        factor[..., k + 1 :, k] = rest[..., 1:] / factor[..., k, k, None]
    return factor
