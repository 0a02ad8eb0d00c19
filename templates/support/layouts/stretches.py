"""The layout for a long series of a small model: each lane runs one stretch of its steps.

A stretch must start from the state in which the one before it ends. `joins.py` finds those starts by rehearsals, which
run only the recurrence, and accepts a run only if its stretches meet.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir

from ..staging.memory import Ramp, fewer, load, more, parts_of, store
from ..staging.values import INT64, Value, any_lane, loop, repeat, staged, when
from .buffers import Buffer
from .joins import Joins
from .kernel import Clock
from .lanes import LaneKernel, LaneSpan
from .points import BLOCK, POINT, ROW, TAPE, Point

#: The slots of a state, which has a lane for each stretch, and of what a rehearsed step keeps only for itself.
STRETCH, SCRATCH = "stretch", "scratch"


class StretchBuffer(Buffer):
    kernel: StretchKernel

    def __setitem__(self, key: Any, number: Any) -> None:
        if self.kernel.scratch is not None and self.lifetime in (BLOCK, TAPE):
            # With one address for all the steps, the store leaves the loop.
            self.slot = SCRATCH
            self.kernel.scratch.append(self)
        super().__setitem__(key, number)


class StretchSpan(LaneSpan):
    """A block of every stretch. A lane's `steps` are where its stretch stops."""

    kernel: StretchKernel
    is_rehearsal = is_over = False

    def point_at(self, step: Any, row: Any = 0) -> Point:
        origin, place = self.origin, Ramp(step * self.kernel.lanes, self.kernel.lanes)
        running = origin.steps - origin.step > step
        slots = {**origin.slots, BLOCK: place, TAPE: place}
        return origin._replace(slots=slots, step=origin.step + step, mask=running, running=running)

    def ends_within(self) -> Value:
        return any_lane(self.origin.mask & (self.origin.steps - self.origin.step < self.steps))

    def points(self) -> Iterator[Point]:
        return iter(()) if self.is_over else super().points()

    def each_step(self) -> Iterator[LaneSpan]:
        self.kernel.scratch, self.kernel.in_scalar_scan = [] if self.is_rehearsal else None, True
        for turn in loop(0, self.steps):
            yield LaneSpan(self.kernel, self.point_at(self.steps - 1 - turn if self.backward else turn))
        for buffer in self.kernel.scratch or ():
            buffer.slot = buffer.lifetime
        self.kernel.scratch, self.kernel.in_scalar_scan, self.is_over = None, False, self.is_rehearsal

    def block(self, clock: Clock, number: Value, backward: bool) -> LaneSpan:
        kernel, steps = self.kernel, self.origin.steps_on[clock.name]
        length, lanes = clock.blocks * kernel.block_steps, Ramp(0, kernel.lanes)
        first = (lanes * length).indices()
        step, stop = first + number * kernel.block_steps, fewer(first + length, steps)
        origin = self.origin._replace(
            slots={ROW: 0, POINT: lanes, STRETCH: lanes, SCRATCH: lanes},
            step=step,
            steps=stop,
            tape=number,
            lanes=kernel.lanes,
            mask=step < stop,
        )
        return StretchSpan(kernel, origin, staged(kernel.block_steps, INT64), backward)


class StretchKernel(LaneKernel):
    """Outside a sweep a row is scalar code, and its states are those of the first lane."""

    has_stretches, span_type = True, StretchSpan

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.row_lanes, self.across_rows = self.lanes, True
        self.states: list[Buffer] = []
        #: During a rehearsed scan, the buffers that it has written.
        self.scratch: list[Buffer] | None = None

    def reserve(self, lifetime: str, shape: tuple[Any, ...], element: ir.Type, joined: bool = False) -> Buffer:
        plain = super().reserve(lifetime, shape, element, joined)
        self.buffers[-1] = buffer = StretchBuffer(plain.lifetime, shape, element, joined)
        buffer.kernel = self
        return buffer

    def state(self, *shape: Any, integer: bool = False, clock: str = "") -> Buffer:
        self.states.append(state := super().state(*shape, integer=integer, clock=clock))
        state.slot = STRETCH
        return state

    def plan_blocks(self) -> None:
        super().plan_blocks()
        self.group_rows, self.joins = 1, Joins(self, self.states)
        sums = dict.fromkeys(own for total in self.accumulators for own in (total.long, total.short))
        #: Each sum as it was before a sweep, for when a run is not accepted.
        self.before = {own: self.reserve(POINT, own.shape, own.element) for own in sums}

    def blocks_for(self, steps: Any) -> Any:
        """Those of one stretch. Stretches that lie a power of two apart would compete for a few sets of the cache."""
        blocks = parts_of(steps, self.block_steps * self.lanes)
        return blocks + ((blocks % 16 == 0) & (blocks > 0)).to(INT64)

    def pitch(self, buffer: Buffer) -> int:
        return 1 if buffer.slot == ROW else super().pitch(buffer)

    def allocate(self) -> Point:
        call = super().allocate()
        # A state that this call has no use for is compared all the same.
        for state in self.states:
            for run in state.runs(self.lanes):
                store(state.pointer, run, 0)
        return call

    def origin_at(self, start: Any) -> Point:
        example, sample, steps = self.locate(self.first + start)
        return Point({POINT: 0, ROW: 0, STRETCH: 0}, example, sample, steps_on=steps)

    def run_sweep(
        self, group: Any, clock: Clock, body: Callable[[Any], None], states: Sequence[Buffer], affine: str, **how: Any
    ) -> None:
        if not states:
            self.run_blocks(group, clock, body, states, **how)
            return

        def rehearse(block: StretchSpan) -> None:
            block.is_rehearsal = True
            body(block)

        self._copy_sums(saving=True)
        last = more(group.longest[clock.name] - 1, 0) // more(clock.blocks * self.block_steps, 1)
        self.joins.begin(states, clock.blocks, last, how["backward"], affine)
        for _ in repeat(self.joins.has_next_run):
            self.joins.move(states, is_start=True)
            with when(is_real := self.joins.is_real()):
                self._copy_sums(saving=False)
                self.run_blocks(group, clock, body, states, **how)
            with when(~is_real), self._rehearsing():
                self.run_blocks(group, clock, rehearse, (), **how, first_turn=clock.blocks - self.joins.blocks_to_run())
            self.joins.move(states, is_start=False)
        self.joins.move(states, is_start=True)

    @contextlib.contextmanager
    def _rehearsing(self) -> Iterator[None]:
        self.replaying = True
        yield
        self.replaying = False

    def _copy_sums(self, saving: bool) -> None:
        for own, saved in self.before.items():
            source, destination = (own, saved) if saving else (saved, own)
            for run in own.runs(self.lanes):
                store(destination.pointer, run, load(source.pointer, run))

    def after(self, span: LaneSpan) -> None:
        if not self.replaying:
            super().after(span)
