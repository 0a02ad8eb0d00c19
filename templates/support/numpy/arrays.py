"""The operations that NumPy lacks, or lacks for values with leading axes. A `rank` counts a value's own axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..layouts.variants import LONG_SUM
from .sums import FEW_ENTRIES

#: Past this the logistic function is 1 in either type, and stopping there keeps the exponential finite.
LOGISTIC_CEILING = 40
#: NumPy adds an array sooner than a Python number.
ONE_OF_TYPE = {np.dtype(kind): np.array(1, kind) for kind in (np.float32, np.float64)}


def logistic(x: Any, ceiling: Any, out: np.ndarray | None = None) -> Any:
    grown = np.exp(np.minimum(x, ceiling))
    return np.divide(grown, grown + ONE_OF_TYPE[grown.dtype], out)


def log_one_plus_exp(x: Any, out: np.ndarray | None = None) -> Any:
    return np.add(np.maximum(x, 0), np.log1p(np.exp(-np.abs(x))), out)


def masked_product(a: Any, b: Any) -> Any:
    """`a * b`, but 0 wherever a factor is. That differs only where the plain product is NaN, which is rare."""
    product = a * b
    flat = product.ravel("K")
    # `dot` is the quicker call, but BLAS would wake its threads for a long one.
    digest = flat.dot(flat) if flat.size <= FEW_ENTRIES else np.minimum.reduce(flat)
    return product if digest == digest else np.where((a == 0) | (b == 0), 0, product)


def copy_parts(target: np.ndarray, source: np.ndarray) -> None:
    """Copies between arrays of (step, row, …). Seen as one item, each point is moved at once and not in a loop."""
    if source.ndim > 2 and source.size > FEW_ENTRIES and target.flags.c_contiguous and source[0, 0].flags.c_contiguous:
        point = np.dtype((np.void, source[0, 0].nbytes))
        target, source = (array.reshape(*array.shape[:2], -1).view(point) for array in (target, source))
    target[...] = source


def leading_axes(x: Any, rank: int) -> tuple[int, ...]:
    return x.shape[: x.ndim - rank]


def reshaped(x: Any, rank: int, shape: tuple[int, ...]) -> np.ndarray:
    return x.reshape(leading_axes(x, rank) + shape)


def repeated_as(x: Any, shape: tuple[int, ...]) -> np.ndarray:
    """`np.broadcast_to`, which takes as long as filling a few thousand entries."""
    if math.prod(shape) > FEW_ENTRIES:
        return np.broadcast_to(x, shape)
    filled = np.empty(shape, x.dtype)
    filled[...] = x
    return filled


def stretched(x: Any, rank: int, shape: tuple[int, ...]) -> np.ndarray:
    own = (1,) * (len(shape) - rank) + x.shape[x.ndim - rank :]
    return repeated_as(reshaped(x, rank, own), leading_axes(x, rank) + shape)


def joined(parts: list[np.ndarray], rank: int, axis: int) -> np.ndarray:
    """The concatenation of parts of which some lack leading axes."""
    leading = max((leading_axes(part, rank) for part in parts), key=len)
    ndim = len(leading) + rank
    return np.concatenate([x if x.ndim == ndim else repeated_as(x, leading + x.shape[-rank:]) for x in parts], axis)


def places_of(leading: tuple[int, ...], index: np.ndarray, index_rank: int) -> tuple[np.ndarray, ...]:
    points: Any = np.indices(leading, sparse=True)
    return (*(axis.reshape(axis.shape + (1,) * index_rank) for axis in points), index)


def picked(x: np.ndarray, rank: int, index: np.ndarray, index_rank: int) -> np.ndarray:
    """`x[index]` at each point."""
    return x[places_of(leading_axes(x, rank), index, index_rank)]


def scattered(x: Any, rank: int, index: np.ndarray, index_rank: int, length: int) -> np.ndarray:
    """Zeros with `x` added at `index`, at each point."""
    leading = np.broadcast_shapes(leading_axes(x, rank), leading_axes(index, index_rank))
    terms = x.astype(np.float64, copy=False) if math.prod(index.shape[index.ndim - index_rank :]) > LONG_SUM else x
    result = np.zeros((*leading, length, *np.shape(x)[np.ndim(x) - rank + index_rank :]), terms.dtype)
    places = places_of(leading, index, index_rank)
    if index_rank:
        np.add.at(result, places, terms)
    else:
        result[places] = terms
    return result.astype(x.dtype, copy=False)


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
