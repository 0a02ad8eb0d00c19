"""The operations that NumPy lacks, or lacks for values with leading axes. A `rank` counts a value's own axes."""

from __future__ import annotations

import itertools
import math
import operator
from typing import Any

import numpy as np

from ..layouts.variants import LONG_SUM
from .sums import FEW_ENTRIES

Lengths = tuple[int, ...]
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


def strided(x: Any, offsets: Lengths, lengths: Lengths, steps: tuple[Lengths, ...]) -> np.ndarray:
    """A view that starts at `offsets`. Each of its own axes has a length, and a step in each own axis of `x`."""
    lead = x.ndim - len(offsets)
    strides = (sum(map(operator.mul, step, x.strides[lead:])) for step in steps)
    start = x[..., *(slice(offset, None) for offset in offsets)]
    return np.lib.stride_tricks.as_strided(start, x.shape[:lead] + lengths, (*x.strides[:lead], *strides))


def overlaid(
    x: np.ndarray, rank: int, offsets: Lengths, lengths: Lengths, steps: tuple[Lengths, ...], shape: Lengths
) -> np.ndarray:
    """Zeros, with `x` added through a strided view. Of the axes that overlap there, all but the longest go in turn."""
    turns: set[int] = set()
    for axis in range(len(shape)):
        turns.update(sorted((k for k, step in enumerate(steps) if step[axis]), key=lengths.__getitem__)[:-1])
    is_long = math.prod(lengths[k] for k in turns) > LONG_SUM
    result = np.zeros(leading_axes(x, rank) + shape, np.float64 if is_long else x.dtype)
    terms: Any = reshaped(x, rank, lengths)
    view: Any = strided(result, offsets, lengths, steps)
    for turn in itertools.product(*(range(n) if k in turns else [slice(None)] for k, n in enumerate(lengths))):
        view[..., *turn] += terms[..., *turn]
    return result.astype(x.dtype, copy=False)


def places_of(leading: Lengths, picks: list[np.ndarray], pick_rank: int) -> tuple[np.ndarray, ...]:
    points: Any = np.indices(leading, sparse=True)
    return (*(axis.reshape(axis.shape + (1,) * pick_rank) for axis in points), *picks)


def moved(x: np.ndarray, rank: int, start: int, count: int, to: int) -> np.ndarray:
    """`count` own axes, from `start` on, put at `to`."""
    return x if start == to else np.moveaxis(x, *(range(k - rank, k + count - rank) for k in (start, to)))


def picked(x: np.ndarray, rank: int, axis: int, picks: list[np.ndarray], pick_rank: int) -> np.ndarray:
    """`x[picks]` at each point, from `axis` on."""
    found = moved(x, rank, axis, len(picks), 0)[places_of(leading_axes(x, rank), picks, pick_rank)]
    return moved(found, rank - len(picks) + pick_rank, 0, pick_rank, axis)


def scattered(x: Any, rank: int, axis: int, picks: list[np.ndarray], pick_rank: int, shape: Lengths) -> np.ndarray:
    """Zeros with `x` added at `picks`, at each point."""
    leading = np.broadcast_shapes(leading_axes(x, rank), *(leading_axes(pick, pick_rank) for pick in picks))
    is_long = math.prod(picks[0].shape[picks[0].ndim - pick_rank :]) > LONG_SUM
    terms = moved(x.astype(np.float64, copy=False) if is_long else x, rank, axis, pick_rank, 0)
    result = np.zeros(leading + shape, terms.dtype)
    target, places = moved(result, len(shape), axis, len(picks), 0), places_of(leading, picks, pick_rank)
    if pick_rank:
        np.add.at(target, places, terms)
    else:
        target[places] = terms
    return result.astype(x.dtype, copy=False)
