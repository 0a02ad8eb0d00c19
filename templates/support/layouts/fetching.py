"""Brings a block of a caller's series into a kernel's buffer, and takes one back."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

from ..matrices.tiles import outlined
from ..staging.memory import (
    Ramp,
    advanced,
    counted,
    counts,
    fewer,
    interleaved,
    lanes_below,
    load,
    more,
    prefetch,
    register_lanes,
    store,
    vectors_over,
)
from ..staging.values import Value, loop, staged, when, where
from .buffers import Argument, Buffer
from .points import Point

#: In vectors.
PREFETCH_DISTANCE = 4


def entries_of(kernel: Any, shape: tuple[Any, ...], is_along: bool = True) -> Iterator[tuple[Any, ...]]:
    """A loop over all the indices of a shape, with the last axis along the vector if the layout has it so."""
    if not shape:
        yield ()
    else:
        for head in (kernel.along, kernel.each, kernel.rolled)[min(len(shape) - is_along, 2)](shape[0]):
            yield from ((head, *rest) for rest in entries_of(kernel, shape[1:], is_along))


def flat_index(first: Any, entry: tuple[Any, ...], shape: tuple[Any, ...]) -> Any:
    """The place of `entry` in the array number `first`, among arrays that lie end to end."""
    for index, length in zip(entry, shape, strict=True):
        first = first * length + index
    return first


def squares_of(
    kernel: Any, span: Any, buffer: Buffer, series: Argument, is_exact: bool
) -> Iterator[tuple[list[Any], list[Ramp]]]:
    """A loop over squares of rows by numbers: each row's run in the series with its mask, and each number's lanes.

    A row's steps lie side by side in the series, so moving whole squares is several times faster than a gather.
    Unless `is_exact`, the rows are equally long, and a lane with no row repeats the first.
    """
    side, size, origin = register_lanes(kernel.real_type), math.prod(buffer.shape), span.origin
    first_entry = (0,) * len(buffer.shape)
    starts = staged(series.place((origin, *first_entry))[0], origin.step.element, kernel.lanes)
    starts = where(origin.mask, starts, starts.lane(0))
    counts = where(origin.mask, fewer(origin.steps - origin.step, span.steps) * size, 0)
    pitch = buffer.block_stride // size
    for first_lane in counted(0, kernel.lanes // side, unrolled=0):
        rows = [(starts.lane(first_lane * side + k), counts.lane(first_lane * side + k)) for k in range(side)]
        corner = buffer.offset(span.point_at(0), first_entry).start + first_lane * side
        for number in loop(0, span.steps * size, side):
            masks = [lanes_below(more(count - number, 0), side) for _, count in rows[: side if is_exact else 1]]
            masks = [None] if kernel.has_stretches and not is_exact else masks
            runs = [(Ramp(start + number, side), mask) for (start, _), mask in zip(rows, itertools.cycle(masks))]
            flat = [number + k for k in range(side)]
            yield runs, [Ramp(corner + n % size * pitch + n // size * kernel.lanes, side) for n in flat]


def fetch_block(kernel: Any, span: Any, buffer: Buffer, series: Argument) -> None:
    if kernel.lanes_are_points and span.steps is None and span.origin.first_example is not None and buffer.shape:
        fetch_rows(kernel, span.origin, buffer, series)
    elif series.is_alike or not (kernel.lanes_are_points and kernel.across_rows and span.steps is not None):
        fetch_points(kernel, span, buffer, series)
    elif kernel.has_stretches:
        # Only the block in which the series ends needs masks.
        with when(is_last := span.ends_within()):
            fetch_points(kernel, span, buffer, series)
        with when(~is_last):
            fetch_squares(kernel, span, buffer, series, is_exact=False)
    else:
        fetch_squares(kernel, span, buffer, series, kernel.variant.ragged)


def fetch_points(kernel: Any, span: Any, buffer: Buffer, series: Argument) -> None:
    for p in span.points():
        for entry in entries_of(kernel, buffer.shape):
            buffer[p, *entry] = series[p, *entry]


def fetch_rows(kernel: Any, origin: Point, buffer: Buffer, data: Argument) -> None:
    """An array of each of some successive examples."""
    rows = fewer(kernel.first + kernel.count - origin.first_example, kernel.lanes)
    source = advanced(data.pointer, origin.first_example * data.axes[0]), data.axes[0]
    rows_into_lanes(buffer.pointer, *source, *counts(rows, math.prod(buffer.shape)), lanes=kernel.lanes)


@outlined
def rows_into_lanes(columns: Value, matrix: Value, row: Value, rows: Value, size: Value, *, lanes: int) -> None:
    """A lane with no row repeats the last."""
    side = register_lanes(columns.element.pointee)
    for first in loop(0, lanes, side):
        for entries in vectors_over(size, side):
            square = [load(matrix, entries + fewer(first + k, rows - 1) * row, entries.mask) for k in range(side)]
            for k in range(side):
                # So many rows at once are more than the processor's own prefetcher follows.
                prefetch(matrix, (first + lanes) * row + (entries.start + k) * side)
            # What lies past the last entry goes to its place, and is overwritten.
            for k, line in reversed(list(enumerate(interleaved(square)))):
                store(columns, Ramp(fewer(entries.start + k, size - 1) * lanes + first, side), line)


def fetch_squares(kernel: Any, span: Any, buffer: Buffer, series: Argument, is_exact: bool) -> None:
    for runs, places in squares_of(kernel, span, buffer, series, is_exact):
        for run, _ in runs:
            # So many rows at once are more than the processor's own prefetcher follows.
            prefetch(series.pointer, run.start + (-1 if span.backward else 1) * PREFETCH_DISTANCE * run.lanes)
        for place, line in zip(places, interleaved([load(series.pointer, *run) for run in runs]), strict=True):
            store(buffer.pointer, place, line)


def deliver_block(kernel: Any, span: Any, series: Argument, buffer: Buffer, adding: bool) -> None:
    if kernel.replaying:
        return
    if series.is_alike or not kernel.across_rows:
        for p in span.points():
            for entry in entries_of(kernel, buffer.shape):
                if adding:
                    series.contribute(buffer[p, *entry], p, *entry)
                else:
                    series[p, *entry] = buffer[p, *entry]
        return
    for runs, places in squares_of(kernel, span, buffer, series, is_exact=True):
        for (run, mask), line in zip(runs, interleaved([load(buffer.pointer, at) for at in places]), strict=True):
            if adding:
                series.contribute_run(run, mask, line)
            else:
                store(series.pointer, run, line, mask)
