"""How many rows and steps NumPy takes at a time, so that its arrays stay in cache and its memory is bounded."""

from __future__ import annotations

import math
from typing import NamedTuple

#: What the values of a block take together, if nothing asks for more, and at most.
BLOCK_BYTES, MOST_BLOCK_BYTES = 2**23, 2**26
#: Past this, the tape of a block is dropped, and computed again from the states that entered the block.
MOST_TAPE_BYTES = 96 * 2**20
#: Every block adds to the sums and reads the weights, so it computes this many numbers for each number of theirs.
NUMBERS_PER_SUM = 1024
#: Fewer rows or steps would leave too much to Python, or be too few for BLAS.
FEWEST_ROWS, FEWEST_STEPS = 128, 8
#: NumPy's inner loops follow memory. With axes no longer than this, and more rows, the rows lie next to each other.
LONGEST_NARROW_AXIS, NARROW_ROWS_PER_ENTRY = 16, 4


class Footprint(NamedTuple):
    """How many numbers a kernel has for a row, for one of its steps and for a checkpoint, and its longest axis."""

    row: int
    step: int
    states: int
    longest_axis: int


class Partition(NamedTuple):
    rows: int
    steps: int
    is_narrow: bool
    #: The most that is held at once, with a full tape.
    working_bytes: int
    longest_axis: int = 0


def partition(footprint: Footprint, rows: int, steps: int, sums: int, itemsize: int) -> Partition:
    row, step, states = (itemsize * numbers for numbers in (footprint.row or 1, footprint.step or 1, footprint.states))
    budget = min(max(BLOCK_BYTES, NUMBERS_PER_SUM * sums * itemsize), MOST_BLOCK_BYTES)
    # Every block also adds to the totals of each row.
    fewest = min(steps, max(FEWEST_STEPS, 4 * row // step))
    # A block and the checkpoints are smallest together when they are equal.
    balanced = math.isqrt(steps * states // step)
    least_for_a_row = row + step * max(fewest, balanced)
    size = min(max(budget // (row + step * fewest), FEWEST_ROWS), MOST_BLOCK_BYTES // least_for_a_row)
    # Whole tiles of noise fit a power of two.
    size = max(1, rows if rows <= size else 2 ** size.bit_length() // 2)
    length = max(fewest, (budget // size - row) // step, min(balanced, steps * states * size // MOST_BLOCK_BYTES), 1)
    length = max(1, min(steps, length - length % FEWEST_STEPS or length))
    is_narrow = 0 < footprint.longest_axis <= min(LONGEST_NARROW_AXIS, size // NARROW_ROWS_PER_ENTRY)
    in_blocks = size * (row + step * length + states * (steps // length))
    working_bytes = in_blocks + min(size * step * (steps - length), MOST_TAPE_BYTES)
    return Partition(size, length, is_narrow, working_bytes, footprint.longest_axis)
