"""The operations that NumPy lacks, or lacks for values with leading axes. A `rank` counts a value's own axes."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from .variants import LONG_SUM, TERMS_IN_PART

#: Past this the logistic function is 1 in either type, and stopping there keeps the exponential finite.
LOGISTIC_CEILING = 40
#: NumPy adds an array sooner than a Python number.
ONE_OF_TYPE = {np.dtype(kind): np.array(1, kind) for kind in (np.float32, np.float64)}
#: BLAS adds far faster than `sum`, and is as accurate for this many terms.
TERMS_FOR_BLAS = 128
#: NumPy 2.0 sums pairwise only within buffers of 8192 terms, and adds those one by one.
MOST_PAIRWISE_TERMS = 8192 * TERMS_FOR_BLAS
#: With so few entries, a step that saves work costs more than it saves.
FEW_ENTRIES = 4096
#: For a result of more than a few entries BLAS sums in parts of its own, so ours can hold this many of those.
PARTS_FOR_BLAS = 32
#: The parts of a long product that are held at once have about this many entries.
ENTRIES_IN_PARTS = 2**18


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


def has_rows_innermost(x: np.ndarray, rank: int) -> bool:
    return x.ndim > rank and x.shape[-1 - rank] > 1 and x.strides[-1 - rank] == x.itemsize


def is_long_sum(x: np.ndarray, axis: int) -> bool:
    return x.shape[axis] > LONG_SUM and x.dtype == np.float32


def matrix_product(a: np.ndarray, b: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """`a @ b`, for matrices or stacks of them. A long inner axis is cut into parts, which are added in float64."""
    if not is_long_sum(a, -1):
        return np.matmul(a, b, out)
    (rows, inner), columns = a.shape[-2:], b.shape[-1]
    is_blocked = min(rows, columns) > 1 and rows * columns > FEW_ENTRIES
    terms = TERMS_IN_PART * PARTS_FOR_BLAS if is_blocked else TERMS_IN_PART
    whole = (inner - 1) // terms * terms
    out = np.matmul(a[..., whole:], b[..., whole:, :], out)
    if whole and out.size:
        total, at_once = out.astype(np.float64), terms * max(ENTRIES_IN_PARTS // out.size, 1)
        for start in range(0, whole, at_once):
            cut = slice(start, min(start + at_once, whole))
            left = a[..., cut].reshape(*a.shape[:-1], -1, terms).swapaxes(-2, -3)
            total += (left @ b[..., cut, :].reshape(*b.shape[:-2], -1, terms, columns)).sum(-3, np.float64)
        out[...] = total
    return out


def narrow_dot(vectors: np.ndarray, matrix: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """`vectors @ matrix`, with the rows innermost."""
    return np.matmul(matrix.T, vectors.mT, out=None if out is None else out.mT).mT


def times(vectors: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`vectors @ matrix` in as few products as can be, however many leading axes there are."""
    if is_long_sum(vectors, -1):
        flat = matrix_product(vectors.reshape(-1, len(matrix)), matrix.reshape(len(matrix), -1))
        return flat.reshape(vectors.shape[:-1] + matrix.shape[1:])
    if has_rows_innermost(vectors, 1) and not vectors.flags.c_contiguous and matrix.ndim == 2:
        return narrow_dot(vectors, matrix)
    return (vectors.reshape(-1, vectors.shape[-1]) @ matrix).reshape(vectors.shape[:-1] + matrix.shape[1:])


def stacked_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b`. BLAS would take one point at a time, which is slow for many small matrices."""
    if is_long_sum(a, -1) or not (has_rows_innermost(a, 2) or has_rows_innermost(b, 2)):
        return matrix_product(a, b)
    if a.ndim == 2:
        return (a @ b.swapaxes(-1, -3)).swapaxes(-1, -3)
    return stacked_product(b.mT, a.mT).mT if b.ndim == 2 else np.einsum("...ik,...kj->...ij", a, b)


@functools.cache
def few_ones(length: int, dtype: np.dtype) -> np.ndarray:
    return np.ones(length, dtype)


def is_pairwise(x: np.ndarray, axis: int) -> bool:
    """Whether NumPy is sure to sum along this axis in its innermost loop. Along any other it adds term by term."""
    is_inner = x.ndim == 1 or (x.strides[axis] == x.itemsize and (x.flags.forc or sorted(x.strides)[1] > x.itemsize))
    return is_inner and x.shape[axis] <= MOST_PAIRWISE_TERMS


def summed(x: np.ndarray, axis: int = -1) -> np.ndarray:
    """The sum along the last axis, or the one before."""
    if x.shape[axis] > TERMS_FOR_BLAS or not x.flags.c_contiguous:
        if is_long_sum(x, axis) and not is_pairwise(x, axis):
            return long_sum(np.moveaxis(x, axis, 0)).astype(x.dtype, copy=False)
        return np.add.reduce(x, axis)
    ones = few_ones(x.shape[axis], x.dtype)
    return ones @ x if axis == -2 else x.dot(ones) if x.ndim <= 2 else times(x, ones)


def dotted(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The sum of `a * b` along the last axis, which both have in full."""
    if a.shape[-1] > 4 * TERMS_FOR_BLAS or not a.flags.c_contiguous or not b.flags.c_contiguous:
        return summed(a * b) if is_long_sum(a, -1) else np.add.reduce(a * b, -1)
    return times(a, b) if b.ndim == 1 else times(b, a) if a.ndim == 1 else np.vecdot(a, b)


def long_sum(x: np.ndarray) -> np.ndarray:
    """The sum along the first axis. It is pairwise, or in float64, or a tree of a few terms at a time."""
    terms = TERMS_FOR_BLAS // 4
    if len(x) <= TERMS_FOR_BLAS or is_pairwise(x, 0):
        return np.add.reduce(x)
    if not (x.size and x.flags.c_contiguous):
        return x.sum(0, np.float64)
    whole = len(x) // terms * terms
    partial = (few_ones(terms, x.dtype) @ x[:whole].reshape(terms, -1)).reshape(-1, *x.shape[1:])
    if whole < len(x):
        partial[0] += np.add.reduce(x[whole:])
    return long_sum(partial)


def dot_sum(a: np.ndarray, b: np.ndarray) -> Any:
    """The sum of `a * b` over all entries, with the accuracy of `long_sum`."""
    a, b, terms = a.ravel(), b.ravel(), 4 * TERMS_FOR_BLAS
    whole = len(a) // terms * terms
    return long_sum(np.vecdot(a[:whole].reshape(-1, terms), b[:whole].reshape(-1, terms))) + a[whole:].dot(b[whole:])


def weighted_sum(weights: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """`weights @ vectors`, with the accuracy of `long_sum`."""
    whole, width = len(weights) // TERMS_FOR_BLAS * TERMS_FOR_BLAS, vectors.shape[1]
    partial = weights[:whole].reshape(-1, 1, TERMS_FOR_BLAS) @ vectors[:whole].reshape(-1, TERMS_FOR_BLAS, width)
    return long_sum(partial[:, 0]) + weights[whole:] @ vectors[whole:]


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
