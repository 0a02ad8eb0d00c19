"""Fills a kernel's buffers from Sobol's points, which each example scrambles for itself.

The seed also shuffles the points, within aligned runs of any power of 2, so each such run is as even as before. In
their own order, a call that resumes from another's samples would meet them with nearly the same noise again.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from typing import Any

from ..functions.elementary import sqrt
from ..functions.floats import multiply_add
from ..functions.philox import packed_words, upper_word
from ..functions.scrambling import hashed_key, scrambled
from ..staging.memory import Ramp, advanced, as_index, fewer, fold_lanes, load, more, quotient_and_rest
from ..staging.values import FLOAT64, INT32, INT64, Value, Variable, lanewise, loop, repeat, staged, when, where
from .buffers import Buffer
from .fetching import entries_of, flat_index
from .points import Point
from .variants import DIGITS, DIGITS_IN_GROUP, SPARE_DIMENSIONS, Window


def place_in_call(window: Any, p: Point) -> tuple[Value, Value]:
    """The example and the sample, among those of all the shards and windows."""
    examples, samples = quotient_and_rest(window.first_row, window.rows_per_example)
    return examples + p.example, samples + p.sample


def scrambled_by(key: Value, word: Value) -> Value:
    return scrambled(word, packed_words(upper_word(key)), packed_words(key))


class SobolPoint:
    """That of one row, or of one in each lane."""

    def __init__(self, kernel: Any, p: Point, quantile: Any) -> None:
        self.table, self.quantile, self.element = kernel.arrays["call:sobol"], quantile, kernel.real_type
        self.count, window = kernel.array_setting("call:sobol", 0), Window(*kernel.window)
        example, self.sample = place_in_call(window, p)
        self.key = hashed_key(shuffling := hashed_key(window.seed, 0), example)
        number = lanewise("bitreverse", scrambled_by(shuffling, lanewise("bitreverse", packed_words(self.sample))))
        self.number, shared = number, number.lane(0)
        if number.lanes > 1:
            # Neighbouring samples differ in their last digits alone. Scalar code takes the others for all the lanes.
            self.last_digits = (number.lanes - 1).bit_length()
            differing = number ^ shared if p.mask is None else where(p.mask, number ^ shared, 0)
            self.varying = fold_lanes(differing, operator.or_) >> self.last_digits
            shared, self.number = shared & -number.lanes, number ^ shared & -number.lanes
        groups = range(0, DIGITS, DIGITS_IN_GROUP)
        self.rows = [self._row(first, (shared >> first).to(INT64) & 2**DIGITS_IN_GROUP - 1) for first in groups]

    def _row(self, first_digit: Any, digits: Any) -> Value:
        row = first_digit // DIGITS_IN_GROUP * 2**DIGITS_IN_GROUP + digits
        return advanced(self.table, row * (self.count + SPARE_DIMENSIONS))

    def _with_digit(self, word: Value, digit: Any, column: Any) -> Value:
        is_set = self.number & (1 << (digit.to(INT32) if isinstance(digit, Value) else digit)) != 0
        return where(is_set, word ^ load(self._row(digit, 1 << digit % DIGITS_IN_GROUP), column), word)

    def _word(self, column: Any) -> Value:
        word = functools.reduce(operator.xor, (load(row, column) for row in self.rows))
        if self.number.lanes == 1:
            return word
        for digit in range(self.last_digits):
            word = self._with_digit(word, digit, column)
        so_far, further, left = Variable(word), Variable(staged(self.last_digits, INT64)), Variable(self.varying)
        for _ in repeat(lambda: (left.value != 0) & (further.value < DIGITS)):
            so_far.value = self._with_digit(so_far.value, further.value, column)
            further.value, left.value = further.value + 1, left.value >> 1
        return so_far.value

    def noise_in(self, dimension: Any) -> Value:
        """`dimension` may run along the lanes, if the rows do not."""
        start, lanes = (dimension.start, dimension.lanes) if isinstance(dimension, Ramp) else (dimension, 1)
        column, key = fewer(start, self.count), hashed_key(self.key, as_index(dimension))
        word = scrambled_by(key, self._word(Ramp(column, lanes) if lanes > 1 else column))
        digits = Variable(lanewise("bitreverse", word))
        with when(start + lanes > self.count, likely=False):
            ordinary = packed_words(hashed_key(key, self.sample))
            digits.value = where(as_index(dimension) < self.count, digits.value, ordinary)
        return self.quantile(digits.value, self.element)


def draw_sobol(quantile: Any, per_step: bool, kernel: Any, span: Any, buffer: Buffer, key: str) -> None:
    first, stride = kernel.array_setting(f"dimension:{key}", 0), kernel.array_setting("call:sobol", 1)

    def noises(point: SobolPoint, rank: Any) -> Iterator[tuple[tuple[Any, ...], Value]]:
        for entry in entries_of(kernel, buffer.shape):
            yield entry, point.noise_in(first + rank * stride + flat_index(0, entry, buffer.shape))

    if not per_step:
        for p in span.points():
            for entry, noise in noises(SobolPoint(kernel, p, quantile), 0):
                buffer[p, *entry] = noise
        return
    for row, start in span.rows_and_first_step():
        steps = span.steps if kernel.lanes_are_points else span.steps_of(row)
        at, point = functools.partial(span.point_at, row=row), SobolPoint(kernel, span.point_at(0, row), quantile)
        if key in kernel.variant.bridged:
            with when(staged(steps, INT64) > 0):
                cross_bridge(kernel, buffer, at, as_index(start), start + steps, functools.partial(noises, point))
        else:
            for step in loop(0, steps):
                for entry, noise in noises(point, start + step):
                    buffer[at(step), *entry] = noise


def cross_bridge(kernel: Any, buffer: Buffer, at: Any, start: Value, stop: Value, noises: Any) -> None:
    """The steps from `start` to `stop` of a Brownian bridge, whose first normal gives the sum of all the steps.

    Each further one splits the sum of a run between its halves, the longest runs first. Runs are aligned powers of 2,
    cut off at the end. A sum waits in the place of its first step in this block, and other blocks' runs are skipped.
    """
    steps, real = kernel.clock(buffer.clock).steps, kernel.real_type
    for entry, noise in noises(0):
        buffer[at(0), *entry] = sqrt(steps.to(real)) * noise
    level = Variable(staged(0, INT64))
    for _ in repeat(lambda: 1 << level.value < steps):
        level.value += 1
    for _ in repeat(lambda: level.value > 0):
        shift, half = level.value, 1 << level.value - 1
        level.value -= 1
        ranked, whole_spread = (steps + 2 * half - 1) >> shift, sqrt(half.to(real) * 0.5)
        for run in loop(start >> shift, fewer((stop - 1 >> shift) + 1, (steps + half - 1) >> shift)):
            middle, share, spread = (run << shift) + half, Variable(staged(0.5, real)), Variable(whole_spread)
            with when(middle + half > steps, likely=False):
                own_share = half.to(FLOAT64) / (steps - middle + half).to(FLOAT64)
                share.value, spread.value = own_share.to(real), sqrt(own_share * (steps - middle).to(FLOAT64)).to(real)
            left, right = at(more(middle - half - start, 0)), at(more(middle - start, 0))
            for entry, noise in noises(ranked + run):
                total = buffer[left, *entry]
                buffer[left, *entry] = part = multiply_add(spread.value, noise, share.value * total)
                with when(middle < stop):
                    buffer[right, *entry] = total - part
