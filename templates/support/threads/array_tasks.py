"""Tasks for a script that do what the module's Python does to arguments and results."""

from __future__ import annotations

from ..staging.memory import advanced, load, store, vectors_over
from ..staging.values import Value, Variable, any_lane, loop, staged, where
from .scripts import clear_bytes, numbers_at, return_if

TASK_LANES = 8


def convert_entries(destination: Value, source: Value, count: Value, to: str, of: str) -> None:
    for run in vectors_over(count, TASK_LANES):
        store(numbers_at(destination, to), run, load(numbers_at(source, of), run, run.mask), run.mask)


def require_range(
    integers: Value, rows: Value, width: Value, steps: Value, per_step: Value, least: Value, most: Value
) -> None:
    """In each row of this `width`, only the entries of its own `steps` count."""
    for row in loop(0, rows):
        for run in vectors_over(load(numbers_at(steps), row) * per_step, TASK_LANES):
            own = load(advanced(numbers_at(integers), row * width), run, run.mask)
            return_if(any_lane(((own < least) | (own > most)) & run.mask), 1)


def longest_first(order: Value, lengths: Value, count: Value, tallies: Value, steps: Value) -> None:
    """A stable sort by counting. `tallies` has room for each length up to `steps`."""
    clear_bytes(tallies, 8 * (steps + 1))
    order, lengths, tallies = map(numbers_at, (order, lengths, tallies))
    for k in loop(0, count):
        store(tallies, load(lengths, k), load(tallies, load(lengths, k)) + 1)
    longer = Variable(staged(0, count.element))
    for k in loop(0, steps + 1):
        own = load(tallies, steps - k)
        store(tallies, steps - k, longer.value)
        longer.value += own
    for k in loop(0, count):
        store(order, place := load(tallies, load(lengths, k)), k)
        store(tallies, load(lengths, k), place + 1)


def add_integers(total: Value, count: Value, a: Value, stride_of_a: Value, b: Value, stride_of_b: Value) -> None:
    for k in loop(0, count):
        store(numbers_at(total), k, load(numbers_at(a), k * stride_of_a) + load(numbers_at(b), k * stride_of_b))


def join_words(seed: Value, words: Value) -> None:
    high, low = (load(numbers_at(words, "int32"), k).to(seed.element) for k in (0, 1))
    store(numbers_at(seed), 0, high << 32 | low & 0xFFFFFFFF)


def divide_entries(array: Value, count: Value, divisor: Value, dtype: str) -> None:
    array = numbers_at(array, dtype)
    for run in vectors_over(count, TASK_LANES):
        store(array, run, load(array, run, run.mask) / divisor.to(array.element.pointee), run.mask)


def weigh_entries(array: Value, count: Value, weight: Value, dtype: str) -> None:
    """A weight of 0 gives 0, even of what is not finite."""
    array, weight = numbers_at(array, dtype), staged(load(numbers_at(weight, dtype)), None, TASK_LANES)
    for run in vectors_over(count, TASK_LANES):
        store(array, run, where(weight == 0, 0, load(array, run, run.mask) * weight), run.mask)


def add_entries(total: Value, term: Value, count: Value, dtype: str) -> None:
    total, term = numbers_at(total, dtype), numbers_at(term, dtype)
    for run in vectors_over(count, TASK_LANES):
        store(total, run, load(total, run, run.mask) + load(term, run, run.mask), run.mask)
