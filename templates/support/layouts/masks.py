"""Fills a kernel's buffers with the uniform noise that dropout compares with its rate.

An entry depends only on the seed, the row, the step and its own index, and on no length, layout or dtype. One counter
gives four neighbours along the last axis.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir

from ..functions.philox import philox, upper_word
from ..staging.memory import Ramp, as_index, fewer, interleaved, parts_of, register_lanes
from ..staging.values import INT32, INT64, Value, loop, shuffle, staged, when
from .buffers import Buffer
from .fetching import entries_of, fetch_block
from .points import Point
from .variants import BITS_OF_MASK, Window

WORDS = 4
#: An odd number near 2**64 over the golden ratio, as an int64. It spreads the indices of the other axes over the keys.
KEY_STRIDE = -0x61C8864680B583EB


def draw_mask(kernel: Any, span: Any, buffer: Buffer, given: Any, key: str, stream: int, by_sample: bool) -> None:
    """For all the points of `span`. The points of a quadrature rule are no samples, and share their example's mask."""
    if key in kernel.variant.given:
        fetch_block(kernel, span, buffer, given)
        return
    window: Any = Window(*kernel.window)

    def words_at(p: Point, head: tuple[Any, ...], counter: Any) -> list[Value]:
        row = as_index(window.first_row + p.example * window.rows_per_example + (p.sample if by_sample else 0))
        step, seed = as_index(p.step), window.seed
        for index in head:
            seed = (seed ^ upper_word(seed)) * KEY_STRIDE + index
        high = upper_word(row) | upper_word(step) << 16 | stream << 24
        return philox([row, high, as_index(counter), step], [seed, upper_word(seed)])

    is_training = kernel.argument("option:training", "call")[kernel.call] != 0
    with when(is_training):
        fill = fill_along_vectors if buffer.shape and not kernel.lanes_are_points else fill_by_entry
        for p in span.points():
            for head in entries_of(kernel, buffer.shape[:-1], is_along=False):
                fill(kernel, buffer, p, head, lambda counter, p=p, head=head: words_at(p, head, counter))
    with when(~is_training):
        for p in span.points():
            for entry in entries_of(kernel, buffer.shape):
                buffer[p, *entry] = 0.0


def as_uniform(words: Value, element: ir.Type) -> Value:
    return (words.to(INT32) & (1 << BITS_OF_MASK) - 1).to(element) * 2.0**-BITS_OF_MASK


def fill_by_entry(kernel: Any, buffer: Buffer, p: Point, head: tuple[Any, ...], words_at: Any) -> None:
    columns = buffer.shape[-1] if buffer.shape else 1
    for counter in kernel.each(parts_of(columns, WORDS)):
        # Going backward, a word past the end lands on the last entry and is then overwritten.
        for k, words in reversed(list(enumerate(words_at(counter)))):
            entry = (*head, fewer(counter * WORDS + k, columns - 1))[: len(buffer.shape)]
            buffer[p, *entry] = as_uniform(words, kernel.real_type)


def fill_along_vectors(kernel: Any, buffer: Buffer, p: Point, head: tuple[Any, ...], words_at: Any) -> None:
    columns, counters, lanes = staged(buffer.shape[-1], INT64), register_lanes(INT64), kernel.lanes
    for first in loop(0, parts_of(columns, WORDS), counters):
        a, b, c, d = words_at(Ramp(first, counters))
        pairs = interleaved([(low & 0xFFFFFFFF) | (high << 32) for low, high in ((a, b), (c, d))])
        earlier, later = (pair.viewed_as(INT32) for pair in pairs)
        for start in range(0, WORDS * counters, lanes):
            words, column = shuffle(earlier, later, list(range(start, start + lanes))), first * WORDS + start
            with when(column < columns):
                buffer[p, *head, Ramp(column, lanes)] = as_uniform(words, kernel.real_type)
