"""Fills a kernel's buffers from Sobol's points, which each example scrambles for itself.

The seed also shuffles the points, within aligned runs of any power of 2, so each such run is as even as before. In
their own order, a call that resumes from another's samples would meet them with nearly the same noise again.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from typing import Any

from llvmlite import ir

from ..functions.bridges import EVEN_TURN, parts_of_run, rank_of_run, turned, turns_of_run
from ..functions.elementary import sqrt
from ..functions.floats import EXPONENT_BIAS, FRACTION_BITS
from ..functions.philox import packed_words, upper_word
from ..functions.scrambling import hashed_key, scrambled
from ..staging.instructions import stack_slot
from ..staging.memory import (
    Ramp,
    advanced,
    as_index,
    fewer,
    fold_lanes,
    load,
    more,
    pointer_to,
    quotient_and_rest,
    store,
)
from ..staging.values import (
    FLOAT64,
    INT32,
    INT64,
    Value,
    Variable,
    any_lane,
    lanewise,
    loop,
    repeat,
    shuffle,
    staged,
    when,
    where,
)
from .buffers import Buffer
from .fetching import entries_of, flat_index
from .points import Point
from .variants import DIGITS, DIGITS_IN_GROUP, SPARE_DIMENSIONS, Window

#: A call has fewer steps than 2 to this power.
MOST_LEVELS = 52


def place_in_call(window: Any, p: Point) -> tuple[Value, Value]:
    """The example and the sample, among those of all the shards and windows."""
    examples, samples = quotient_and_rest(window.first_row, window.rows_per_example)
    return examples + p.example, samples + p.sample


def words_of_key(key: Value) -> list[Value]:
    return [packed_words(upper_word(key)), packed_words(key)]


class SobolPoint:
    """That of one row, or of one in each lane."""

    def __init__(self, kernel: Any, p: Point, quantile: Any) -> None:
        self.table, self.quantile, self.element = kernel.arrays["call:sobol"], quantile, kernel.real_type
        self.count, window = kernel.array_setting("call:sobol", 0), Window(*kernel.window)
        example, self.sample = place_in_call(window, p)
        self.key = hashed_key(shuffling := hashed_key(window.seed, 0), example)
        self.has_several_examples = any_lane(example != example.lane(0))
        number = lanewise("bitreverse", packed_words(self.sample))
        number = lanewise("bitreverse", scrambled(number, *words_of_key(shuffling)))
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

    def _keys(self, dimension: Value) -> list[Value]:
        """Rows in the lanes are mostly of one example, and scalar code then serves them all."""
        words = words_of_key(hashed_key(self.key.lane(0), dimension))
        if self.key.lanes == 1:
            return words
        factor, shift = (Variable(staged(word, INT32, self.key.lanes)) for word in words)
        with when(self.has_several_examples):
            factor.value, shift.value = words_of_key(hashed_key(self.key, dimension))
        return [factor.value, shift.value]

    def noises_in(self, *dimensions: Any) -> list[Value]:
        """For one or two. Two vectors go through the quantile as one, so that neither waits for the other."""
        fractions = list(map(self._fraction, dimensions))
        if len(fractions) == 1 or (lanes := fractions[0].lanes) == 1:
            return [self.quantile(own, self.element) for own in fractions]
        both = self.quantile(shuffle(fractions[0], fractions[1], list(range(2 * lanes))), self.element)
        return [shuffle(both, both, list(range(first, first + lanes))) for first in (0, lanes)]

    def _fraction(self, dimension: Any) -> Value:
        """`dimension` may run along the lanes, if the rows do not."""
        start, lanes = (dimension.start, dimension.lanes) if isinstance(dimension, Ramp) else (dimension, 1)
        column = fewer(start, self.count)
        word = scrambled(self._word(Ramp(column, lanes) if lanes > 1 else column), *self._keys(as_index(dimension)))
        digits = Variable(lanewise("bitreverse", word))
        with when(start + lanes > self.count, likely=False):
            ordinary = packed_words(hashed_key(hashed_key(self.key, as_index(dimension)), self.sample))
            digits.value = where(as_index(dimension) < self.count, digits.value, ordinary)
        return digits.value


def draw_sobol(quantile: Any, per_step: bool, kernel: Any, span: Any, buffer: Buffer, key: str) -> None:
    first, stride = kernel.array_setting(f"dimension:{key}", 0), kernel.array_setting("call:sobol", 1)

    def noises_at(point: SobolPoint, entry: tuple[Any, ...], *ranks: Any) -> list[Value]:
        return point.noises_in(*(first + rank * stride + flat_index(0, entry, buffer.shape) for rank in ranks))

    if not per_step:
        for p in span.points():
            point = SobolPoint(kernel, p, quantile)
            for entry in entries_of(kernel, buffer.shape):
                buffer[p, *entry] = noises_at(point, entry, 0)[0]
        return
    for row, start in span.rows_and_first_step():
        stop = start + (span.steps if kernel.lanes_are_points else span.steps_of(row))
        point = SobolPoint(kernel, span.point_at(0, row), quantile)
        for entry in rolled_entries(kernel, buffer.shape):
            own = functools.partial(noises_at, point, entry)
            if key in kernel.variant.bridged:
                steps = bridged_steps(own, as_index(start), as_index(stop), kernel.clock(buffer.clock).steps)
            else:
                steps = ((step, own(step)[0]) for step in loop(start, stop))
            for step, noise in steps:
                buffer[span.point_at(step - start, row), *entry] = noise


def rolled_entries(kernel: Any, shape: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    """Each entry has a long loop over the steps, which would gain nothing from a copy of its own."""
    if not (shape and kernel.lanes_are_points):
        return entries_of(kernel, shape)
    return ((head, *rest) for head in kernel.rolled(shape[0]) for rest in rolled_entries(kernel, shape[1:]))


def bridged_steps(normals_of: Any, start: Value, stop: Value, steps: Value) -> Iterator[tuple[Value, Value]]:
    """A loop over the steps from `start` to `stop` of a bridge, with their noise. `normals_of` takes some ranks.

    It splits runs down to each pair of steps. A run's later part waits on a stack, by its level.
    """
    mean, tilt = run = list(map(Variable, normals_of(0, 1)))
    real, lanes, level = mean.element, mean.lanes, Variable(bit_length(more(steps - 1, 1)))
    stack = pointer_to(stack_slot(ir.ArrayType(real, 2 * MOST_LEVELS * lanes)), real)

    def places(level: Value) -> list[Any]:
        return [Ramp(place * lanes, lanes) if lanes > 1 else place for place in (2 * level, 2 * level + 1)]

    for step in loop(start & -2, stop, 2):
        with when(step > start):
            level.value = bit_length(step & -step) - 1
            mean.value, tilt.value = (load(stack, place) for place in places(level.value))
        for _ in repeat(lambda: level.value > 1):
            rank, level.value = rank_of_run(step >> level.value, level.value, steps), level.value - 1
            middle = (step >> level.value | 1) << level.value
            with when(middle < steps):
                normals, turns = normals_of(rank, rank + 1), staged_turns(1 << level.value, steps - middle, real)
                parts = parts_of_run((mean.value, tilt.value), normals, turns)
                for own, place, earlier, later in zip(run, places(level.value), *parts, strict=True):
                    store(stack, place, later)
                    own.value = earlier
                    with when(step >= middle, likely=False):
                        own.value = later
        earlier, later = turned(mean.value, tilt.value, EVEN_TURN)
        with when(step >= start):
            yield step, where(staged(step, INT64, lanes) + 1 < steps, earlier, mean.value)
        with when(step + 1 < stop):
            yield step + 1, later


def bit_length(count: Value) -> Value:
    """Of a positive one below 2**53."""
    return (count.to(FLOAT64).viewed_as(INT64) >> FRACTION_BITS[64]) - (EXPONENT_BIAS[64] - 1)


def staged_turns(half: Value, rest: Value, real: ir.Type) -> Any:
    """For a run whose later part has at most `rest` steps. With equal parts, only the first turn needs a root."""
    length = half.to(FLOAT64)
    whole = turns_of_run(length, length, sqrt)[0], EVEN_TURN, EVEN_TURN
    turns = [[Variable(staged(factor, FLOAT64).to(real)) for factor in turn] for turn in whole]
    with when(rest < half, likely=False):
        for turn, own in zip(turns, turns_of_run(length, rest.to(FLOAT64), sqrt), strict=True):
            turn[0].value, turn[1].value = (factor.to(real) for factor in own)
    return [[factor.value for factor in turn] for turn in turns]
