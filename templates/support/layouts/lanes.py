"""The layout for small models: each lane of a vector is a point, and what a row carries stays in registers.

With many rows the lanes are rows. With few, each row goes alone: the recurrence is scalar code, and all the rest
takes its lanes from the steps of a block.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from ..staging.instructions import STAGING
from ..staging.memory import Ramp, fewer, fold_lanes, lanes_below, more, parts_of, register_lanes, vectors_over
from ..staging.values import INT64, Value, Variable, any_lane, loop, repeat, staged, target, when
from .buffers import Buffer
from .kernel import Clock, Kernel
from .points import BLOCK, POINT, ROW, SHARED, TAPE, Point
from .variants import ACROSS_ROWS, ACROSS_STEPS, STEPS_OF_A_BRIDGE

LANE_POINTS_IN_BLOCK = 256
#: A float32 sum in a lane moves to float64 after about this many terms.
TERMS_BETWEEN_SPILLS = 128
#: Larger buffers would only make a stack frame that no register could help.
MOST_ENTRIES_ON_STACK = 64
#: A nest of more turns works on more vectors than there are registers.
MOST_TURNS_WRITTEN_OUT = 32


class LaneSpan:
    """The rows of `origin`: before or after time, or for `steps` steps from `start` in its block."""

    def __init__(self, kernel: LaneKernel, origin: Point, steps: Any = None, backward: bool = False) -> None:
        self.kernel, self.origin, self.steps, self.backward = kernel, origin, steps, backward
        #: Of a group: the steps of its longest row on each clock.
        self.longest: dict[str, Value] = {}

    def point_at(self, step: Any, row: Any = 0) -> Point:
        origin, kernel = self.origin, self.kernel
        if not kernel.across_steps:
            place = Ramp(step * kernel.lanes, kernel.lanes)
            if kernel.variant.ragged and kernel.across_rows:
                running = origin.steps > origin.step + step
                origin = origin._replace(mask=running, running=running)
        else:
            place = step
            if isinstance(step, Ramp):
                origin = origin._replace(slots={ROW: 0, POINT: Ramp(0, step.lanes)}, lanes=step.lanes, mask=step.mask)
        return origin._replace(slots={**origin.slots, BLOCK: place, TAPE: place}, step=origin.step + step)

    def rows_and_first_step(self) -> Iterator[tuple[int, Any]]:
        yield 0, self.origin.step

    def points(self) -> Iterator[Point]:
        if self.steps is None:
            yield self.origin
        else:
            for step in (
                vectors_over(self.steps, self.kernel.lanes) if self.kernel.across_steps else loop(0, self.steps)
            ):
                yield self.point_at(step)

    def each_step(self) -> Iterator[LaneSpan]:
        self.kernel.in_scalar_scan = STAGING.get().waits_on_steps = self.kernel.across_steps
        for turn in loop(0, self.steps):
            yield LaneSpan(self.kernel, self.point_at(self.steps - 1 - turn if self.backward else turn))
        self.kernel.in_scalar_scan = STAGING.get().waits_on_steps = False

    def steps_until(self, halted: Buffer) -> Iterator[LaneSpan]:
        """The block ends early, once this state is set in all of its rows."""
        if self.kernel.has_stretches:
            yield from self.each_step()
            return
        self.kernel.in_scalar_scan, turn, mask = self.kernel.across_steps, Variable(staged(0, INT64)), self.origin.mask

        def goes_on() -> Value:
            is_running = halted[self.origin] == 0
            return (turn.value < self.steps) & any_lane(is_running if mask is None else is_running & mask)

        for _ in repeat(goes_on):
            yield LaneSpan(self.kernel, self.point_at(turn.value))
            turn.value += 1
        self.kernel.in_scalar_scan, self.steps = False, turn.value

    def block(self, clock: Clock, number: Value, backward: bool) -> LaneSpan:
        start = number * self.kernel.block_steps
        origin = self.origin._replace(step=start, steps=self.origin.steps_on[clock.name], tape=number)
        return LaneSpan(self.kernel, origin, fewer(self.longest[clock.name] - start, self.kernel.block_steps), backward)


class LaneKernel(Kernel):
    lanes_are_points, in_scalar_scan, has_stretches, span_type = True, False, False, LaneSpan

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.across_rows, self.across_steps = self.variant.across == ACROSS_ROWS, self.variant.across == ACROSS_STEPS
        # Two registers to a vector give a recurrence two chains of work, where there are the registers for it.
        self.lanes = register_lanes(self.real_type) * (2 if self.across_rows and target().registers == 32 else 1)
        self.row_lanes = self.lanes if self.across_rows else 1
        self.terms = Variable(staged(0, INT64))

    along = Kernel.each

    def around(self, count: Any, turns: int) -> Iterator[Any]:
        """A loop around others that take so many `turns`. Only scalar code gains from writing out a large nest."""
        if self.in_scalar_scan or not isinstance(count, int) or count * turns <= MOST_TURNS_WRITTEN_OUT:
            return self.each(count)
        # What LLVM would load ahead of the loop would not fit the registers, and be copied to the stack.
        return loop(0, count, hints=("llvm.licm.disable",) if turns > MOST_TURNS_WRITTEN_OUT // 2 else ())

    def plan_blocks(self) -> None:
        self.group_rows = self.lanes if self.across_rows else 1
        self.block_steps = max(
            LANE_POINTS_IN_BLOCK // self.row_lanes, STEPS_OF_A_BRIDGE if self.variant.bridged else 16
        )
        for clock in self.clocks.values():
            clock.most_blocks = self.blocks_for(clock.steps)

    def blocks_for(self, steps: Any) -> Any:
        return parts_of(steps, self.block_steps)

    def pitch(self, buffer: Buffer) -> int:
        # The vector to spare keeps the entries of a point out of each other's sets in the cache.
        in_block = self.block_steps * self.row_lanes + self.lanes
        return {SHARED: 1, POINT: self.lanes, ROW: self.row_lanes}.get(buffer.lifetime, in_block)

    def lay_out(self, buffer: Buffer) -> None:
        pitch = self.pitch(buffer)
        buffer.strides = [pitch * math.prod(buffer.shape[axis + 1 :]) for axis in range(len(buffer.shape))]
        buffer.point_stride, buffer.block_stride = 1, pitch * math.prod(buffer.shape)
        buffer.length = buffer.block_stride * (self.clock(buffer.clock).most_blocks if buffer.lifetime == TAPE else 1)

    def fits_registers(self, buffer: Buffer) -> bool:
        is_fixed = buffer.lifetime in (SHARED, POINT, ROW) and isinstance(buffer.length, int)
        return is_fixed and math.prod(buffer.shape) <= MOST_ENTRIES_ON_STACK

    def origin_at(self, start: Any) -> Point:
        """The rows of the group that begins at `start`, before their first step."""
        position, mask = self.first + start, None
        place: Any = 0
        if self.across_rows:
            place, mask = Ramp(0, self.lanes), lanes_below(self.count - start, self.lanes)
            position = (place + position).indices()
        example, sample, steps = self.locate(position, mask)
        origin = Point({POINT: place, ROW: place}, example, sample, lanes=self.row_lanes, mask=mask, steps_on=steps)
        return origin._replace(first_example=self.first + start) if self.across_rows and self.has_plain_rows else origin

    def groups(self) -> Iterator[LaneSpan]:
        for start in loop(0, self.count, self.group_rows):
            self.start_group(start)
            group = self.span_type(self, self.origin_at(start))
            for name, steps in group.origin.steps_on.items():
                group.longest[name] = self._longest(steps)
                self.clocks[name].blocks = self.blocks_for(group.longest[name])
            for accumulator in self.accumulators_for(ROW):
                accumulator.clear()
            yield group
            self._count_terms(1)
        self._spill()

    def _longest(self, steps: Value) -> Value:
        return fold_lanes(steps, more) if self.variant.unsorted else steps.lane(0)

    def after(self, span: LaneSpan) -> None:
        self._count_terms(self.block_steps * self.row_lanes // self.lanes)

    def _count_terms(self, terms: int) -> None:
        self.terms.value += terms
        with when(self.terms.value >= TERMS_BETWEEN_SPILLS, likely=False):
            self._spill()

    def _spill(self) -> None:
        self.terms.value = 0
        for accumulator in self.accumulators_for(SHARED):
            accumulator.spill()
