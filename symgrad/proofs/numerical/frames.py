"""Other sizes and lengths, for a model whose domain the usual small ones miss, as that of log(N - 10) does."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from ...ir import Node, Point, Specification, constant_value
from ...ir.bounds import MOST_STEPS
from ...ir.operations.timeline import step_count
from .dimensions import frame_for, small_sizes, spare_room
from .stand_ins import all_reads, shortened

#: No frame is tried in which one pass over the equations would read more numbers.
_MOST_READS, _LARGEST_COUNT = 1_000_000, 1000


def other_frames(model: Specification, nodes: Sequence[Node], forward: Sequence[Node], usual: Point) -> Iterator[Point]:
    """The cheapest come first. `nodes` are all that will be evaluated, and `forward` those of one pass."""
    values = [value for node in forward if (value := constant_value(node)) is not None]
    # A constant can bound a size or the steps only if the equations read those as numbers.
    is_counted = any(node.op is step_count for node in forward) or any(value.free_symbols for value in values)
    values = [*(values if is_counted else ()), *(length for node in forward for length in node.shape)]
    numbers = {abs(n) for value in values for n in value.atoms() if n.is_Rational}
    counts = sorted({8, 32, *(int(number) + 2 for number in numbers if 6 < number < _LARGEST_COUNT)})

    def frame(sizes: dict, steps: int) -> Point:
        plain = frame_for(model, sizes, tuple(length + steps for length in usual.lengths), is_even=True)
        return dataclasses.replace(plain, shortened=shortened(nodes, forward, plain.sizes) if usual.shortened else {})

    frames = [dataclasses.replace(usual, shortened={})] if usual.shortened else []
    if any(room.has(MOST_STEPS) for room in spare_room(forward)):
        frames += [frame(dict(usual.sizes), -fewer) for fewer in range(1, min(usual.lengths) - 1)]
    if len(model.sizes) > 1:
        frames.append(frame(small_sizes(dataclasses.replace(model, sizes=model.sizes[::-1])), 0))
    for count in counts:
        larger = [small_sizes(model, count)] if model.sizes else []
        frames += [frame(sizes, 0) for sizes in larger]
        if model.has_time:
            frames += [frame(sizes, count) for sizes in [dict(usual.sizes), *larger]]

    affordable = [frame for frame in frames if all_reads(forward, frame) <= _MOST_READS]
    yield from sorted(affordable, key=lambda frame: all_reads(forward, frame))[:8]
