"""Fills a kernel's buffers with noise, which depends only on the seed, the row, the step and the entry.

One counter gives four draws in float32 and two in float64. They go to neighbouring steps of one entry, or for a draw
made once, to neighbouring entries.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from ..functions.philox import standard_normals, standard_uniforms
from ..functions.quantiles import below_one, normal_quantile, uniform_quantile
from ..staging.memory import (
    Ramp,
    as_index,
    fewer,
    interleaved,
    lanes_below,
    more,
    parts_of,
    quotient_and_rest,
    store,
    vectors_over,
)
from ..staging.values import INT64, Value, loop, staged, when, where
from .buffers import Buffer
from .fetching import entries_of, fetch_block, flat_index
from .points import Point
from .sobol_draws import draw_sobol, place_in_call
from .variants import SOBOL, Window


class NoiseLaw(NamedTuple):
    """Its values from a counter, the one at a binary fraction, and the antithetic twin of a value."""

    counted: Callable[..., list[Value]]
    quantile: Callable[..., Value]
    mirrored: Callable[[Value], Value]


def draw_normals(*arguments: Any, per_step: bool) -> None:
    draw_noise(NoiseLaw(standard_normals, normal_quantile, operator.neg), per_step, *arguments)


def draw_uniforms(*arguments: Any, per_step: bool) -> None:
    draw_noise(NoiseLaw(standard_uniforms, uniform_quantile, lambda u: below_one(1 - u)), per_step, *arguments)


def draw_noise(
    law: NoiseLaw, per_step: bool, kernel: Any, span: Any, buffer: Buffer, given: Any, key: str, stream: int
) -> None:
    """For all the points of `span`. If the caller gave this draw's noise, that is copied instead."""
    if key in kernel.variant.given:
        fetch_block(kernel, span, buffer, given)
        return
    if (is_arranged := key in kernel.variant.arranged) and kernel.variant.sampler == SOBOL:
        draw_sobol(law.quantile, per_step, kernel, span, buffer, key)
        return
    window: Any = Window(*kernel.window)

    def noise_at(p: Point, counter: Any) -> list[Value]:
        row = window.first_row + p.example * window.rows_per_example + p.sample
        odd: Any = place_in_call(window, p)[1] & 1 if is_arranged else 0
        draws = law.counted(as_index(row - odd), as_index(counter), stream, window.seed, kernel.real_type)
        return [mirrored_if(odd, law, draw) for draw in draws] if is_arranged else draws

    if per_step:
        draw = draw_by_step
    else:
        draw = draw_in_lanes if kernel.lanes_are_points or span.has_own_lengths else draw_end_to_end
    draw(kernel, span, buffer, noise_at, kernel.draws_per_counter)


def mirrored_if(odd: Value, law: NoiseLaw, draw: Value) -> Value:
    return where(staged(odd, INT64, draw.lanes) != 0, law.mirrored(draw), draw)


def draw_by_step(kernel: Any, span: Any, buffer: Buffer, noise_at: Any, batch: int) -> None:
    for row, start in span.rows_and_first_step():
        steps = span.steps if kernel.lanes_are_points else span.steps_of(row)
        for turn in loop(start // batch, parts_of(start + steps, batch)):
            for entry in entries_of(kernel, buffer.shape):
                for k, draw in enumerate(noise_at(span.point_at(0, row), flat_index(turn, entry, buffer.shape))):
                    step = turn * batch + k - start
                    if kernel.lanes_are_points:
                        # These blocks start at a multiple of the batch, and have room for all of it.
                        buffer[span.point_at(step, row), *entry] = draw
                    else:
                        with when((step >= 0) & (step < steps)):
                            buffer[span.point_at(step, row), *entry] = draw


def draw_in_lanes(kernel: Any, span: Any, buffer: Buffer, noise_at: Any, batch: int) -> None:
    *outer, columns = buffer.shape or (1,)
    counters = (*outer, parts_of(columns, batch))
    for *head, counter in entries_of(kernel, counters, is_along=kernel.lanes_are_points):
        # Going backward, a draw past the end lands on the last entry and is then overwritten.
        for k, draw in reversed(list(enumerate(noise_at(span.origin, flat_index(0, (*head, counter), counters))))):
            buffer[span.origin, *(*head, fewer(counter * batch + k, columns - 1))[: len(buffer.shape)]] = draw


def draw_end_to_end(kernel: Any, span: Any, buffer: Buffer, noise_at: Any, batch: int) -> None:
    """The buffer is dense, so a vector runs on from one row's counters into the next's, and no lane is idle."""
    counters = staged(buffer.point_stride // batch, INT64)
    for run in vectors_over(span.rows * counters, 2 * kernel.lanes):
        row, counter = quotient_and_rest(run.indices(), counters)
        example, sample, _ = kernel.locate(span.position + row, run.mask)
        for k, line in enumerate(interleaved(noise_at(Point({}, example, sample), counter))):
            first = run.start * batch + k * run.lanes
            mask = lanes_below(more(span.rows * buffer.point_stride - first, 0), run.lanes)
            store(buffer.pointer, Ramp(first, run.lanes), line, mask)
