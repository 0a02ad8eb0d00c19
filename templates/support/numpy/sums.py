"""Sums and products on NumPy, by the quickest way that keeps float32 accurate."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ..layouts.variants import LONG_SUM, TERMS_IN_PART

#: BLAS adds far faster than `sum`, and is as accurate for this many terms.
TERMS_FOR_BLAS = 128
#: NumPy 2.0 sums pairwise only within buffers of 8192 terms, and adds those one by one.
MOST_PAIRWISE_TERMS = 8192 * TERMS_FOR_BLAS
#: With so few entries, a step that saves work costs more than it saves.
FEW_ENTRIES = 4096
#: The parts of a long product that are held at once have about this many entries.
ENTRIES_IN_PARTS = 2**18
#: So few parts lose next to nothing when they are added in float32, which for a large result is faster.
FEW_PARTS = 16
#: A product with so many rows is worth a call of BLAS for each point.
ROWS_FOR_BLAS = 32
#: What a contraction calls the axes of the steps and of the rows.
POINT_INDICES = "TR"


def has_rows_innermost(x: np.ndarray, rank: int) -> bool:
    return x.ndim > rank and x.shape[-1 - rank] > 1 and x.strides[-1 - rank] == x.itemsize


def is_long_sum(x: np.ndarray, axis: int) -> bool:
    return x.shape[axis] > LONG_SUM and x.dtype == np.float32


def matrix_product(a: np.ndarray, b: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """`a @ b`, for matrices or stacks of them. A long inner axis is cut into parts, and many are added in float64.

    `out` must not overlap the operands.
    """
    if not is_long_sum(a, -1):
        return np.matmul(a, b, out)
    inner, columns, terms = a.shape[-1], b.shape[-1], TERMS_IN_PART
    whole = (inner - 1) // terms * terms
    out = np.matmul(a[..., whole:], b[..., whole:, :], out)
    if whole <= FEW_PARTS * terms and out.size > FEW_ENTRIES:
        part = np.empty_like(out)
        for start in range(0, whole, terms):
            out += np.matmul(a[..., start : start + terms], b[..., start : start + terms, :], part)
    elif whole and out.size:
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


def contracted(a: np.ndarray, b: np.ndarray, of_a: str, of_b: str, of_result: str) -> np.ndarray:
    """`np.einsum` on the own axes, as a product of stacks of matrices."""
    if a.ndim == len(of_a) and b.ndim > len(of_b):
        a, b, of_a, of_b = b, a, of_b, of_a
    lengths = dict(zip(of_a + of_b, a.shape[a.ndim - len(of_a) :] + b.shape[b.ndim - len(of_b) :], strict=True))
    both, rows, columns = ([k for k in of_result if (k in of_a, k in of_b) == at] for at in [(1, 1), (1, 0), (0, 1)])
    inner = [k for k in (of_a if a.size >= b.size else of_b) if k not in of_result]
    if a.ndim > len(of_a) and b.ndim == len(of_b) and math.prod(map(lengths.__getitem__, rows)) < ROWS_FOR_BLAS:
        # The points join the rows of one product with the shared factor.
        points = POINT_INDICES[len(of_a) - a.ndim :]
        return contracted(a, b, points + of_a, of_b, points + of_result)

    def stacked(x: np.ndarray, own: str, first: list[str], second: list[str]) -> np.ndarray:
        if own and own[-1] in first:
            # Any copy then runs along memory.
            return stacked(x, own, second, first).mT
        merged = (math.prod(map(lengths.__getitem__, group)) for group in (both, first, second))
        ordered = np.einsum(f"...{own}->...{''.join(both + first + second)}", x)
        return ordered.reshape(*x.shape[: x.ndim - len(own)], *merged)

    left, right = stacked(a, of_a, rows, inner), stacked(b, of_b, inner, columns)
    if not inner:
        found = left * right
    else:
        # The result's last axis should run along memory too.
        is_flipped = bool(rows) and of_result[-1] in rows
        found = matrix_product(right.mT, left.mT).mT if is_flipped else matrix_product(left, right)
    order = both + rows + columns
    return np.einsum(f"...{''.join(order)}->...{of_result}", found.reshape(*found.shape[:-3], *map(lengths.get, order)))


@functools.cache
def few_ones(length: int, dtype: np.dtype) -> np.ndarray:
    return np.ones(length, dtype)


def is_pairwise(x: np.ndarray, axis: int) -> bool:
    """Whether NumPy is sure to sum along this axis in its innermost loop. Along any other it adds term by term."""
    is_inner = x.ndim == 1 or (x.strides[axis] == x.itemsize and (x.flags.forc or sorted(x.strides)[1] > x.itemsize))
    return is_inner and x.shape[axis] <= MOST_PAIRWISE_TERMS


def summed(x: np.ndarray, axis: int = -1) -> np.ndarray:
    """The sum along an axis, counted from the end."""
    if x.shape[axis] > TERMS_FOR_BLAS or axis < -2 or not x.flags.c_contiguous:
        if is_long_sum(x, axis) and not is_pairwise(x, axis):
            return long_sum(np.moveaxis(x, axis, 0)).astype(x.dtype, copy=False)
        return np.add.reduce(x, axis)
    ones = few_ones(x.shape[axis], x.dtype)
    return ones @ x if axis == -2 else x.dot(ones) if x.ndim <= 2 else times(x, ones)


def running_sums(x: np.ndarray, axis: int, backward: bool) -> np.ndarray:
    """`np.cumsum`, from either end. The sum so far is in float64, so each entry is rounded once."""
    sums = np.cumsum(np.flip(x, axis) if backward else x, axis, np.float64).astype(x.dtype, copy=False)
    return np.flip(sums, axis) if backward else sums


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
