"""Tasks for a script that do what the module's Python does to arguments and results."""

from __future__ import annotations

from ..staging.memory import Ramp, advanced, load, store, vectors_over
from ..staging.values import Value, Variable, any_lane, lanewise, loop, staged, where
from .scripts import TASK_LANES, clear_bytes, numbers_at, return_if


def convert_entries(destination: Value, source: Value, count: Value, to: str, of: str) -> None:
    for run in vectors_over(count, TASK_LANES):
        store(numbers_at(destination, to), run, load(numbers_at(source, of), run, run.mask), run.mask)


def require_range(
    integers: Value, rows: Value, width: Value, steps: Value, per_step: Value, least: Value, most: Value
) -> None:
    """In each row of this `width`, only the entries of its own `steps` count. `least` is at most `most`."""
    # Read as unsigned, what lies below `least` is huge.
    furthest = Variable(staged(0, least.element, 2 * TASK_LANES))
    for row in loop(0, rows):
        count, own = load(numbers_at(steps), row) * per_step, advanced(numbers_at(integers), row * width)
        for start in loop(0, whole := count & -furthest.lanes, furthest.lanes):
            furthest.value = lanewise("umax", furthest.value, load(own, Ramp(start, furthest.lanes)) - least)
        is_left = Ramp(whole, furthest.lanes).indices() < count
        rest = where(is_left, load(own, Ramp(whole, furthest.lanes), is_left) - least, 0)
        furthest.value = lanewise("umax", furthest.value, rest)
    return_if(any_lane(lanewise("umax", furthest.value, most - least) != most - least), 1)


def longest_first(order: Value, seats: Value, lengths: Value, count: Value, tallies: Value, steps: Value) -> None:
    """A stable sort by counting, whose k-th goes to `seats[k]`. `tallies` has room for each length up to `steps`."""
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
        store(order, load(numbers_at(seats), place := load(tallies, load(lengths, k))), k)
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
