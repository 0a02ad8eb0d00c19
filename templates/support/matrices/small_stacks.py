"""A stack of small matrices in the wide layout: each lane takes one of them through the routines for lanes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir

from ..layouts.buffers import Buffer
from ..layouts.points import POINT, Point
from ..staging.memory import Ramp, advanced, counts, fewer, lanes_below, load, pointer_to, store
from ..staging.values import BOOL, Value, emitter, loop, staged, when
from .stacks import MatrixView, each_matrix, places_in
from .transposing import transpose_squares

#: Up to this size a matrix is too small for tiles, and for looking at its symmetry.
SMALL_MATRIX = 8


class InLanes(Buffer):
    """Room for one vector of the arrays of a `stack`, whose last `rank` axes are their own."""

    def __init__(self, stack: Buffer, rank: int, point: Point, lanes: int) -> None:
        super().__init__(POINT, stack.shape[len(stack.shape) - rank :], stack.element)
        self.rows, self.columns = (1, 1, *self.shape)[-2:]
        self.stack, self.lanes, self.point_stride = stack, lanes, 1
        self.strides = [self.columns * lanes, lanes][2 - rank :]
        self.point = point
        with emitter().goto_entry_block():
            slot = emitter().alloca(ir.ArrayType(stack.element, (SMALL_MATRIX + 1) * SMALL_MATRIX * lanes))
        self.pointer = pointer_to(slot, stack.element)

    def move(self, first: tuple[Any, ...], count: Value, outward: bool) -> None:
        """So many arrays along the last axis of the stack, from the place `first` on."""
        place = first[len(first) + len(self.shape) - len(self.stack.shape) :]
        start = advanced(self.stack.pointer, self.stack.offset(self.point, (*place, *[0] * len(self.shape))))
        if not self.shape:
            store(start, Ramp(0, self.lanes), load(self.pointer, Ramp(0, self.lanes)), lanes_below(count, self.lanes))
            return
        apart = self.stack.strides[-len(self.shape) - 1]
        for i in loop(0, self.rows):
            there = advanced(start, i * self.stack.strides[-2])
            here = advanced(self.pointer, i * self.columns * self.lanes)
            if outward:
                transpose_squares(there, here, *counts(apart, self.lanes, count, self.columns))
            else:
                transpose_squares(here, there, *counts(self.lanes, apart, self.columns, count))


def each_large_matrix(
    kernel: Any, p: Point, for_lanes: Callable[..., None], *operands: tuple[Buffer, int], **options: Any
) -> Iterator[list[MatrixView]]:
    """`each_matrix`, unless they are small and in a stack. Then the routine `for_lanes` takes them all."""
    stacks = [buffer.shape[: len(buffer.shape) - rank] for buffer, rank in operands]
    stretched = {tuple(isinstance(length, int) and length == 1 for length in stack) for stack in stacks}
    lengths = [buffer.shape[-1] for buffer, rank in operands if rank]
    fixed = [length for length in lengths if isinstance(length, int)]
    if not stacks[0] or len(stretched) > 1 or max(fixed, default=0) > SMALL_MATRIX:
        yield from each_matrix(p, *operands)
        return
    is_small, lanes = staged(1, BOOL), kernel.lanes
    for length in counts(*lengths):
        is_small &= length <= SMALL_MATRIX
    with when(is_small):
        result, *given = (InLanes(buffer, rank, p, lanes) for buffer, rank in operands)
        count = stacks[0][-1]
        for outer in places_in(stacks[0][:-1]):
            for first in loop(0, count, lanes):
                some = fewer(count - first, lanes)
                for operand in given:
                    operand.move((*outer, first), some, outward=False)
                for_lanes(kernel, Point({POINT: Ramp(0, lanes)}, lanes=lanes), result, *given, **options)
                result.move((*outer, first), some, outward=True)
    if len(fixed) < len(lengths):
        with when(~is_small):
            yield from each_matrix(p, *operands)
