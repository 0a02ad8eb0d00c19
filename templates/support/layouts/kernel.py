"""What the equations of a kernel are staged against: its arguments, its memory, and the order of its sweeps.

The subclasses decide what the lanes of a vector run across, so one text of the equations serves every layout.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir

from ..interface.description import PER_CALL, PER_ROW
from ..staging.instructions import CACHE_LINE, stack_slot
from ..staging.memory import advanced, as_index, counted, load, more, parts_of, pointer_to, quotient_and_rest, store
from ..staging.outlining import in_caller
from ..staging.values import FLOAT64, INT64, Value, bit_width, emitter, loop, settled, staged, when, where
from .buffers import Accumulator, Argument, Buffer, Running
from .points import BLOCK, POINT, ROW, SHARED, TAPE, Point
from .variants import MOST_WRITTEN_OUT, POOLED, SETTINGS_PER_ARRAY, SIZE_OF_KEPT, Variant, Window

#: Stands for a result of another phase.
ABSENT: Any = None


class Clock:
    """What a kernel keeps for one time axis. Its layout says how the steps are cut into blocks."""

    most_blocks: Any
    #: The blocks of the group in flight.
    blocks: Any

    def __init__(self, name: str, steps: Value) -> None:
        self.name, self.steps = name, steps
        #: The sweeps so far that record on the tape, each with its states and whether it runs backward.
        self.replays: list[tuple[Callable[[Any], None], Sequence[Buffer], bool]] = []


class Kernel:
    """Runs the rows from `first` to `first + count`."""

    #: The lanes of a vector, and whether each is a point of its own.
    lanes: int
    lanes_are_points: bool
    #: The point at which what is done once a call is done.
    call = Point({POINT: 0})
    clock_type: Any = Clock
    #: Around code that this layout stages as a function of its own.
    apart: Any = contextlib.nullcontext

    def __init__(
        self,
        variant: Variant,
        size_count: int,
        keys: list[str],
        arrays: dict[str, Value],
        available: Value,
        first: Value,
        count: Value,
    ) -> None:
        self.keys = keys
        self.variant, self.arrays, self.available, self.first, self.count = variant, arrays, available, first, count
        self.real_type = arrays["call:sums"].element.pointee
        self.draws_per_counter = 128 // bit_width(self.real_type)
        self.setting = functools.partial(load, arrays["call:settings"], unchanging=True)
        self.clocks = {name: self.clock_type(name, self.setting(k)) for k, name in enumerate(variant.clocks)}
        #: The most that any clock has.
        self.steps = functools.reduce(more, (clock.steps for clock in self.clocks.values()))
        fields = Window._fields if "call:window" in arrays else ()
        self.window: Any = [load(arrays["call:window"], k) for k in range(len(fields))]
        self.sizes = [self.setting(len(self.clocks) + k) for k in range(size_count)]
        self.buffers: list[Buffer] = []
        self.accumulators: list[Any] = []
        self.checkpoints: dict[Buffer, Buffer] = {}
        #: Whether each row is one example, in the caller's order.
        self.has_plain_rows = not (variant.sampled or variant.ragged)
        self.replaying, self.phase = False, variant.phase
        #: The kept buffers of a group of rows, each with its place in that group's stretch of the tape.
        self.kept_for_group: dict[Buffer, Any] = {}

    def clock(self, name: str) -> Any:
        """The equations name a clock only if there are several."""
        return self.clocks[name or self.variant.clocks[0]]

    # Declarations

    def argument(self, key: str, per: str, *shape: Any) -> Argument:
        """The caller's array for an input or a result, which has one value for the call, each row or each step."""
        if key not in self.keys:
            return ABSENT
        if per == PER_CALL:
            return Argument(self, self.arrays[key], shape, (0, 0, 0))
        by_sample = self.array_setting(key, 1) if self.variant.sampled and key not in self.variant.unsampled else 0
        by_step = 0 if per == PER_ROW else math.prod(shape)
        # Without samples, a pool is one that all the examples have in common.
        is_common = key.startswith("pool:") and not self.variant.sampled
        by_example = 0 if is_common else self.array_setting(key, 0)
        argument = Argument(self, self.arrays[key], shape, (by_example, by_sample, by_step))
        argument.is_pooled = self.array_setting(key, 2) == POOLED
        argument.is_alike = is_common or (self.variant.one_example and key in self.variant.unsampled)
        return argument

    def summand(self, key: str, *shape: Any) -> Argument:
        """A result that is summed over the whole call. They all lie in one array."""
        if key not in self.keys:
            return ABSENT
        summand = Argument(self, advanced(self.arrays["call:sums"], self.array_setting(key, 0)), shape, (0, 0, 0))
        summand.marks = self.array_setting(key, 1)
        return summand

    def array_setting(self, key: str, which: int) -> Value:
        place = len(self.clocks) + len(self.sizes) + SETTINGS_PER_ARRAY * self.keys.index(key)
        return self.setting(place + which)

    def reserve(self, lifetime: str, shape: tuple[Any, ...], element: ir.Type, joined: bool = False) -> Buffer:
        lifetime = BLOCK if lifetime == TAPE and self.variant.checkpointed else lifetime
        self.buffers.append(buffer := Buffer(lifetime, shape, element, joined))
        return buffer

    def buffer(
        self, lifetime: str, *shape: Any, joined: bool = False, terms: str = "", integer: bool = False, clock: str = ""
    ) -> Buffer:
        element = INT64 if integer else FLOAT64 if self.is_long(terms) else self.real_type
        buffer = self.reserve(lifetime, shape, element, joined)
        buffer.clock = clock
        return buffer

    def noise(self, lifetime: str, *shape: Any) -> Buffer:
        """A buffer for a draw made once, with no more padding than whole counters leave."""
        buffer = self.buffer(lifetime, *shape)
        buffer.dense_to = self.draws_per_counter
        return buffer

    def state(self, *shape: Any, integer: bool = False, clock: str = "") -> Buffer:
        state = self.buffer(ROW, *shape, integer=integer, clock=clock)
        if self.variant.checkpointed:
            self.checkpoints[state] = Buffer(SHARED, (), state.element)
        return state

    def accumulator(
        self, lifetime: str, *shape: Any, fold: str = "sum", sparse: bool = False, cleared: bool = True
    ) -> Accumulator:
        """If it is not `cleared` here, the equations do that."""
        accumulator = Accumulator(self, lifetime, shape, fold, sparse)
        if cleared:
            self.accumulators.append(accumulator)
        return accumulator

    def keep(self, lifetime: str, *buffers: Buffer) -> None:
        """Between the phases of a pullback, these hold their values for every point."""
        for buffer in buffers if self.variant.phase else ():
            buffer.lifetime, buffer.slot, buffer.is_kept = lifetime, lifetime, True

    def leave_idle(self, *accumulators: Any) -> None:
        """Nothing is added to these, so they need not be cleared."""
        self.accumulators = [own for own in self.accumulators if own not in accumulators]

    def allocate(self) -> Point:
        """Place the buffers, or return from the kernel with the bytes needed. Gives the point of the call."""
        self.plan_blocks()
        for buffer in self.buffers:
            self.lay_out(buffer)
        for state, saved in self.checkpoints.items():
            saved.length = state.length * self.clock(state.clock).most_blocks
        memory, taped = self.arrays["call:workspace"], staged(0, INT64)
        end: Value = CACHE_LINE - Value(emitter().ptrtoint(memory.llvm, INT64)) % CACHE_LINE
        for buffer in [*self.buffers, *self.checkpoints.values()]:
            if buffer.is_kept:
                continue
            if self.fits_registers(buffer):
                slot = stack_slot(ir.ArrayType(buffer.element, buffer.length), is_variable=buffer.length == 1)
                buffer.pointer = pointer_to(slot, buffer.element)
            else:
                # Strength reduction would try each way to regroup this long sum in each loop, which takes minutes.
                start = pointer_to(advanced(memory, end).llvm, buffer.element)
                buffer.pointer = settled(start, is_alone=self.lanes_are_points)
                end = end + (size := self._bytes_for(buffer))
                taped = taped + size * int(buffer.lifetime == TAPE)
        if self.variant.phase:
            taped = where(self.first == SIZE_OF_KEPT, self._lay_out_tape(), taped)
        with when(self.available < end, likely=False):
            emitter().ret(where(self.first < 0, taped, end + CACHE_LINE).llvm)
        for accumulator in self.accumulators_for(SHARED):
            with self.apart():
                accumulator.clear()
        return self.call

    def _bytes_for(self, buffer: Buffer) -> Any:
        # The vector to spare lets a run start at any entry.
        return parts_of((buffer.length + self.lanes) * (bit_width(buffer.element) // 8), CACHE_LINE) * CACHE_LINE

    def _lay_out_tape(self) -> Value:
        """First comes what the call keeps, and then a stretch for each group. Gives the bytes of it all."""
        self.tape_start = self.tape_stride = staged(0, INT64)
        for buffer in (buffer for buffer in self.buffers if buffer.is_kept):
            if buffer.lifetime == SHARED:
                self._point_to_tape(buffer, self.tape_start)
                self.tape_start = self.tape_start + self._bytes_for(buffer)
            else:
                self.kept_for_group[buffer] = self.tape_stride
                self.tape_stride = self.tape_stride + self._bytes_for(buffer)
        return self.tape_start + parts_of(self.count, self.group_rows) * self.tape_stride

    def _point_to_tape(self, buffer: Buffer, place: Value) -> None:
        buffer.pointer = settled(pointer_to(advanced(self.arrays["call:tape"], place).llvm, buffer.element))

    def start_group(self, first: Value) -> None:
        """Of the rows from this one on."""
        self.stop_if_asked()
        if self.variant.phase:
            start = self.tape_start + first // self.group_rows * self.tape_stride
            for buffer, place in self.kept_for_group.items():
                self._point_to_tape(buffer, start + place)

    def accumulators_for(self, lifetime: str) -> list[Any]:
        return [accumulator for accumulator in self.accumulators if accumulator.lifetime == lifetime]

    # What the equations call

    def real(self, number: Any) -> Value:
        """A constant, a size or an index as a number of the kernel's type."""
        return staged(number, self.real_type) if isinstance(number, float) else as_index(number).to(self.real_type)

    index = staticmethod(as_index)

    def each(self, count: Any) -> Iterator[Any]:
        """A loop over an axis, one entry at a time."""
        with self.apart():
            yield from counted(0, count, MOST_WRITTEN_OUT)

    def rolled(self, count: Any) -> Iterator[Any]:
        """The same, but never written out."""
        with self.apart():
            yield from loop(0, count)

    def is_long(self, terms: str) -> bool:
        """Whether a sum has too many terms for float32, given the formula for their number."""
        return terms in self.variant.long_sums

    def running(self, point: Point, fold: str, terms: str = "", integer: bool = False) -> Running:
        element = INT64 if integer else self.real_type
        return Running(fold, element, point.lanes if self.lanes_are_points else self.lanes, self.is_long(terms))

    def wanted(self, *keys: str) -> contextlib.AbstractContextManager[Any]:
        """The body runs only if the caller asked for one of these results."""
        with in_caller():
            is_wanted = as_index(sum(self.array_setting(key, 2) for key in keys)) != 0
        return when(is_wanted)

    def sweep(
        self,
        group: Any,
        body: Callable[[Any], None],
        states: Sequence[Buffer] = (),
        backward: bool = False,
        first_only: bool = False,
        records: bool = False,
        recalls: bool = False,
        clock: str = "",
        affine: str = "",
    ) -> None:
        """Run `body` on each block of steps. It `records` values on the tape, or `recalls` them from it.

        If a step is `affine` in the states, that says whether its matrix is constant or varying.
        """
        own = self.clock(clock)
        how = {"backward": backward, "first_only": first_only, "records": records, "recalls": recalls}
        self.run_sweep(group, own, body, states, affine, **how)
        if records:
            own.replays.append((body, states, backward))
        self.after_sweep()

    def run_sweep(
        self, group: Any, clock: Clock, body: Callable[[Any], None], states: Sequence[Buffer], affine: str, **how: Any
    ) -> None:
        self.run_blocks(group, clock, body, states, **how)

    def run_blocks(
        self,
        group: Any,
        own: Clock,
        body: Callable[[Any], None],
        states: Sequence[Buffer],
        backward: bool,
        first_only: bool,
        records: bool,
        recalls: bool,
        first_turn: Any = 0,
    ) -> None:
        for turn in loop(first_turn, own.blocks if not first_only else (own.blocks > 0).to(INT64)):
            self.stop_if_asked()
            number = own.blocks - 1 - turn if backward else turn
            block = group.block(own, number, backward)
            if self.variant.checkpointed:
                was_replaying, self.replaying = self.replaying, True
                for earlier, earlier_states, was_backward in own.replays if recalls else ():
                    self._move_states(earlier_states, number, saving=False)
                    self.before_block()
                    earlier(group.block(own, number, was_backward))
                self.replaying = was_replaying
                self._move_states(states if records else (), number, saving=True)
            self.before_block()
            body(block)
            self.after(block)

    def _move_states(self, states: Sequence[Buffer], block: Value, saving: bool) -> None:
        for state in states:
            ends = [state.pointer, advanced(self.checkpoints[state].pointer, block * state.length)]
            source, destination = ends if saving else ends[::-1]
            with self.apart():
                for run in state.runs(self.row_lanes):
                    store(destination, run, load(source, run))

    def stop_if_asked(self) -> None:
        flag = emitter().load_atomic(self.arrays["call:stop"].llvm, "monotonic", 8, typ=INT64)
        with when(Value(flag) != 0, likely=False):
            emitter().ret(INT64(0))

    def locate(self, position: Value, mask: Value | None = None) -> tuple[Value, Any, dict[str, Value]]:
        """The example and the sample of the row at `position`, and its steps on each clock."""
        example, sample = position, as_index(0)
        if self.variant.sampled:
            samples, first_sample = self.window[:2]
            example, sample = (sample, position) if self.variant.one_example else quotient_and_rest(position, samples)
            sample = sample + first_sample
        if not self.variant.ragged:
            return example, sample, {name: clock.steps for name, clock in self.clocks.items()}
        example = load(self.arrays["call:order"], example, mask)
        places = {name: example * len(self.clocks) + k for k, name in enumerate(self.clocks)}
        return example, sample, {name: load(self.arrays["lengths"], place, mask) for name, place in places.items()}

    # What a layout provides, besides `groups` and `along`

    #: The lanes in which the buffers of rows are whole.
    row_lanes: int
    #: The most rows that a group has.
    group_rows: Any

    def plan_blocks(self) -> None:
        raise NotImplementedError

    def lay_out(self, buffer: Buffer) -> None:
        raise NotImplementedError

    def fits_registers(self, buffer: Buffer) -> bool:
        return False

    def before_block(self) -> None:
        """Called before a block runs, or is replayed."""

    def after(self, span: Any) -> None:
        """Called when a block is done."""

    def after_sweep(self) -> None:
        """Called when all the blocks of a sweep are done."""
