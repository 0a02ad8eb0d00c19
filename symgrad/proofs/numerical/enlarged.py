"""Points with many rows or steps, and what a module should return there. Those are too large for high precision."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ...ir import Level, Point, Role
from .dimensions import frame_for, small_sizes
from .reference import Reference
from .sampling import Sampler, generator, range_of

#: A pass over a gradient's equations holds at most this many numbers.
_MOST_ENTRIES, _FEW_ROWS = 12_000_000, 7
#: The rows of the point whose entries are repeated, and how far each copy is moved so that none ties with another.
_SEEDLING_ROWS, _JITTERS = 4, (1e-2, 0)
#: The interpreter takes each length of a stack in turn.
_STACK_LENGTHS = 3


def enlarged(
    small: Reference, rows: int, steps: int, smallest: int, is_ragged: bool, is_batched: bool
) -> tuple[Reference, Point] | None:
    """A point as near that large as keeps the model finite and well conditioned, and the reference for it."""
    model = small.derived.model
    most = rows if is_batched or model.has_time else 1
    for rows, sizes, count in _ever_smaller(small, most, smallest, steps if model.has_time else 0):
        reference = small.in_floats(sizes)
        shortest = min(count, small.steps - 1) if is_ragged else count
        lengths = generator("lengths").integers(shortest, count + 1, rows)
        if model.stacked_clocks:
            lengths = generator("stacks").choice(lengths[:_STACK_LENGTHS], rows)
        frame = frame_for(model, sizes, (count, *lengths[1:].tolist()))
        order = reference.compiled.get("gradient", reference.exact["forward"]).order
        if sum(math.prod(frame.array_shape(node)) for node in order) > _MOST_ENTRIES:
            continue
        for given in (is_ragged, not is_ragged) if model.has_time else (False,):
            for point in _repeated_points(reference, frame, given):
                if not reference.faults(point):
                    return reference, point
    return None


def _ever_smaller(small: Reference, rows: int, smallest: int, steps: int) -> Iterator[tuple[int, dict, int]]:
    larger = small_sizes(small.derived.model, smallest)
    counts = list(dict.fromkeys([steps, min(steps, 37), min(steps, 19), min(steps, small.steps)]))
    for count in counts:
        for sizes in [larger] if larger == small.sizes else [larger, small.sizes]:
            yield rows, sizes, count
    if rows > _FEW_ROWS:
        yield from ((_FEW_ROWS, small.sizes, count) for count in counts)


def _repeated_points(reference: Reference, frame: Point, given: bool) -> Iterator[Point]:
    """Rows and steps are picked from a small point in the domain, so that they are in it too."""
    steps = max(frame.lengths)
    seedling = Point(frame.sizes, (min(steps, reference.steps),) * _SEEDLING_ROWS, {})
    sampler, forward = reference.sampler(seedling), reference.compiled["forward"].equations
    for attempt, small in enumerate(sampler.solved_points(given, forward, attempts=3)):
        for jitter in _JITTERS:
            inputs = _repeated(sampler, small, frame, jitter, generator("picks", attempt))
            for key in inputs.keys() & {"step:dt", "step:substep"}:
                inputs[key] = inputs[key] / 2 ** (steps // 8).bit_length()
            yield reference.representable(sampler.admitted(frame.with_inputs(inputs), forward))


def _repeated(sampler: Sampler, small: Point, frame: Point, jitter: float, rng: np.random.Generator) -> dict:
    rows = rng.integers(_SEEDLING_ROWS, size=len(frame.lengths))
    steps = {
        clock: rng.integers(max(*small.lengths_on(clock), 1), size=(len(rows), max(frame.lengths_on(clock))))
        for clock in sampler.model.clocks or [""]
    }
    inputs = {}
    for key, node in sampler.leaves.items():
        value = small.inputs[key]
        if node.level is not Level.CALL:
            value = value[rows] if node.level is Level.ROW else value[rows[:, None], steps[node.level.clock]]
            if node.leaf.role in (Role.NOISE, Role.MASK) and jitter:
                value = rng.uniform(0 if node.leaf.is_uniform else -1, 1, value.shape)
            elif node.leaf.index is not None:
                value = value % range_of(node, frame)
            elif key not in sampler.clock_starts:
                value = value * (1 + jitter * rng.uniform(-1, 1, value.shape))
        inputs[key] = value
    return inputs
