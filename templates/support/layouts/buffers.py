"""What a kernel's equations index: its own buffers and sums, and the caller's arrays.

All are indexed as `name[point, *entry]`.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any

from llvmlite import ir

from ..functions.elementary import maximum
from ..staging.memory import Ramp, advanced, counted, fold_lanes, load, more, prefetch, register_lanes, store
from ..staging.values import BOOL, FLOAT32, FLOAT64, INT64, Value, Variable, any_lane, repeat, staged, when, where
from .points import POINT, ROW, SHARED, TAPE, Point, present_lanes

#: How each fold combines two numbers, and the number that leaves the other unchanged.
FOLDS: dict[str, tuple[Any, float]] = {"sum": (operator.add, -0.0), "max": (maximum, -math.inf)}

VECTORS_AHEAD, EXAMPLES_AHEAD = 48, 256


def point_and_entry(key: Any) -> tuple[Point, tuple[Any, ...]]:
    return (key, ()) if isinstance(key, Point) else (key[0], key[1:])


def is_scattered(offset: Any) -> bool:
    return not (isinstance(offset, Ramp) and offset.is_contiguous)


class Buffer:
    """Working memory. It has room for whole vectors, so a run is read and written with no mask.

    A `joined` buffer is written in parts, and there a vector must not spill into the next part.
    """

    pointer: Value
    #: Set by the kernel's layout: the distances between entries and between points, and the numbers held in all.
    strides: list[Any]
    point_stride: Any
    block_stride: Any
    length: Any
    #: If not 0, the multiple that the last axis is padded to, in place of whole vectors.
    dense_to = 0
    #: With several clocks, the one whose steps it holds. A state lies in that clock's order of the rows.
    clock = ""
    #: Whether no room is left between its blocks.
    is_dense = False
    #: Whether it lies on the tape between the phases of a pullback, and not in the workspace.
    is_kept = False

    def __init__(self, lifetime: str, shape: tuple[Any, ...], element: ir.Type, joined: bool = False) -> None:
        self.lifetime, self.shape, self.element, self.joined = lifetime, shape, element, joined
        #: Which of a point's slots is its place here.
        self.slot = lifetime

    def offset(self, point: Point, entry: tuple[Any, ...]) -> Any:
        place = point.slots.get(SHARED, 0) if self.lifetime == SHARED else point.slots[self.slot] * self.point_stride
        if self.lifetime == TAPE:
            place = place + point.tape * self.block_stride
        return sum((index * stride for index, stride in zip(entry, self.strides, strict=True)), place)

    def __getitem__(self, key: Any) -> Value:
        point, entry = point_and_entry(key)
        offset = self.offset(point, entry)
        return load(self.pointer, offset, present_lanes(*entry) if is_scattered(offset) else None)

    def __setitem__(self, key: Any, number: Any) -> None:
        point, entry = point_and_entry(key)
        offset = self.offset(point, entry)
        if self.lifetime == ROW and point.running is not None:
            number = where(point.running, number, self[key])
        mask = present_lanes(*entry) if self.joined or is_scattered(offset) else None
        # The next block's points follow this one's on the tape.
        has_neighbour = self.lifetime == TAPE and self.is_dense and point.lanes > 1
        store(self.pointer, offset, number, point.mask if has_neighbour else mask)

    def add(self, number: Any, *key: Any) -> None:
        self[key] += staged(number, self.element).to(self.element)

    def runs(self, lanes: int) -> Iterator[Any]:
        """A loop over all of its memory."""
        lanes = min(lanes, self.length) if isinstance(self.length, int) else lanes
        for k in counted(0, self.length // lanes, unrolled=64):
            yield Ramp(k * lanes, lanes) if lanes > 1 else k


class OnlyTerm(Buffer):
    """Stands for a sum of one term, which needs no clearing and no float64."""

    def add(self, number: Any, *key: Any) -> None:
        self[key] = number


def first_row(buffer: Buffer, span: Any) -> Value:
    return advanced(buffer.pointer, buffer.offset(span.first_point(), (0,)))


class Running:
    """A sum or a maximum over the entries of one point, kept in a register. A long one is kept in float64."""

    def __init__(self, fold: str, element: ir.Type, lanes: int, is_long: bool) -> None:
        self.combine, self.neutral = FOLDS[fold]
        if element == INT64 and fold == "max":
            self.neutral = -(2**63)
        self.element, self.across_lanes = element, False
        self.so_far = Variable(staged(self.neutral, FLOAT64 if is_long else element, lanes))
        #: A maximum that keeps any NaN apart is one instruction, for which the next term need hardly wait.
        self.spoiled = Variable(self.so_far.value) if fold == "max" and element != INT64 else None

    def add(self, number: Any, *folded: Any) -> None:
        """`folded` are the indices that the fold runs over."""
        term, mask = staged(number, self.element).to(self.so_far.element), present_lanes(*folded)
        self.across_lanes |= any(isinstance(index, Ramp) for index in folded)
        so_far = self.so_far.value
        if self.spoiled:
            term = term if mask is None else where(mask, term, self.neutral)
            self.spoiled.value = where(term != term, term, self.spoiled.value)
            self.so_far.value = where(so_far > term, so_far, term)
        else:
            # The mask comes last, so that a product fuses with the sum.
            after = self.combine(so_far, term)
            self.so_far.value = after if mask is None else where(mask, after, so_far)

    @property
    def value(self) -> Value:
        so_far = self.combine(self.spoiled.value, self.so_far.value) if self.spoiled else self.so_far.value
        folded = fold_lanes(so_far, self.combine) if self.across_lanes else so_far
        return folded.to(self.element)


class SumOfRows:
    """A sum over the rows of a group, in registers that take turns, so that no term waits for the one before."""

    def __init__(self, element: ir.Type, chains: int = 2) -> None:
        self.parts = [Variable(staged(-0.0, element, register_lanes(element))) for _ in range(chains)]

    def add(self, number: Value) -> None:
        first, *others = (part.value for part in self.parts)
        for part, value in zip(self.parts, [*others, first + number], strict=True):
            part.value = value

    @property
    def value(self) -> Value:
        return functools.reduce(operator.add, (part.value for part in self.parts))


class Accumulator:
    """A sum or a maximum over points, for each row or for the whole call, in float64.

    Where lanes are points, each lane has a sum of its own. A float32 kernel then adds to a short float32 sum, which
    it spills into the long one from time to time, unless it is `sparse`: the adjoint of a lookup.
    """

    def __init__(self, kernel: Any, lifetime: str, shape: tuple[Any, ...], fold: str, sparse: bool = False) -> None:
        self.kernel, self.lifetime = kernel, lifetime
        self.combine, self.neutral = FOLDS[fold]
        self.by_lane = kernel.lanes_are_points
        self.long = self.short = kernel.reserve(POINT if self.by_lane else lifetime, shape, FLOAT64)
        if self.by_lane and lifetime == SHARED and kernel.real_type == FLOAT32 and not sparse:
            self.short = kernel.reserve(POINT, shape, FLOAT32)
        #: In the wide layout, whether some of its points go abreast. Those add to a vector of their own.
        self.goes_abreast = False
        if not (self.by_lane or shape) and lifetime == SHARED:
            self.in_lanes = Variable(staged(self.neutral, FLOAT64, kernel.lanes))

    def clear(self) -> None:
        for buffer in dict.fromkeys([self.long, self.short]):
            for run in buffer.runs(self.kernel.lanes):
                store(buffer.pointer, run, self.neutral)

    def add(self, number: Any, point: Point, *entry: Any) -> None:
        if not self.kernel.replaying and point.lanes > 1 and not self.by_lane:
            before, self.goes_abreast = self.in_lanes.value, True
            after = self.combine(before, staged(number, self.kernel.real_type).to(FLOAT64))
            self.in_lanes.value = after if point.mask is None else where(point.mask, after, before)
        elif not self.kernel.replaying:
            before = self.short[point, *entry]
            after = self.combine(before, staged(number, self.kernel.real_type).to(self.short.element))
            self.short[point, *entry] = after if point.mask is None else where(point.mask, after, before)

    def __setitem__(self, key: Any, number: Any) -> None:
        self.long[key] = number

    def spill(self) -> None:
        for run in self.long.runs(self.kernel.lanes) if self.short is not self.long else ():
            store(self.long.pointer, run, load(self.long.pointer, run) + load(self.short.pointer, run).to(FLOAT64))
            store(self.short.pointer, run, 0)

    def __getitem__(self, key: Any) -> Value:
        point, entry = point_and_entry(key)
        if self.by_lane and point.lanes == 1:
            all_lanes = Point({POINT: Ramp(0, self.kernel.lanes)})
            return fold_lanes(self.long[all_lanes, *entry], self.combine).to(self.kernel.real_type)
        if self.goes_abreast:
            return self.combine(self.long[key], fold_lanes(self.in_lanes.value, self.combine)).to(self.kernel.real_type)
        return self.long[key].to(self.kernel.real_type)


class Argument:
    """An array of the caller's, with the axes (example, sample, step, *shape). An axis that it lacks has stride 0."""

    #: Whether several rows meet in it.
    is_pooled: Value
    #: Whether all rows have the same place in it, as the samples of one example may.
    is_alike = False
    #: For the sum of a table, the place among the sums of a mark for each row that is written, or 0 to write all.
    marks: Value

    def __init__(self, kernel: Any, pointer: Value, shape: tuple[Any, ...], axes: tuple[Any, Any, Any]) -> None:
        self.kernel, self.pointer, self.shape, self.axes = kernel, pointer, shape, axes
        self.strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]

    def offset(self, point: Point, entry: tuple[Any, ...]) -> Any:
        terms = zip((point.example, point.sample, point.step, *entry), (*self.axes, *self.strides), strict=True)
        return sum(index * stride for index, stride in terms if not (isinstance(stride, int) and stride == 0))

    def place(self, key: Any) -> tuple[Any, Value | None]:
        point, entry = point_and_entry(key)
        return self.offset(point, entry), present_lanes(point, *entry)

    def __getitem__(self, key: Any) -> Value:
        point, by_step = point_and_entry(key)[0], self.axes[2]
        if point.first_example is not None and isinstance(self.axes[0], Value) and not (self.shape or by_step):
            return self._of_neighbours(point)
        (offset, mask), ahead = self.place(key), point.ahead
        # Work between the rows of a large input hides their order from the processor's own prefetcher.
        if isinstance(offset, Ramp) and ahead is not None and not (isinstance(by_step, int) and by_step == 0):
            prefetch(self.pointer, offset.start + ahead * by_step, level=2)
        elif isinstance(offset, Ramp) and point.group_rows is not None and isinstance(self.axes[0], Value):
            prefetch(self.pointer, offset.start + point.group_rows * self.axes[0], level=2)
        elif isinstance(offset, Ramp) and isinstance(self.axes[0], Value):
            prefetch(self.pointer, offset.start + VECTORS_AHEAD * offset.lanes)
        return load(self.pointer, offset, mask, unchanging=True)

    def _of_neighbours(self, point: Point) -> Value:
        """One number of each of some successive examples. They lie side by side, unless all the examples share one."""
        is_own = self.axes[0] != 0
        prefetch(self.pointer, (point.first_example + EXAMPLES_AHEAD) * self.axes[0])
        run = load(self.pointer, Ramp(point.first_example * self.axes[0], point.lanes), is_own & point.mask)
        return where(is_own, run, load(self.pointer, 0))

    def __setitem__(self, key: Any, number: Any) -> None:
        if not self.kernel.replaying:
            offset, mask = self.place(key)
            store(self.pointer, offset, number, mask)

    def contribute(self, number: Any, point: Point, *entry: Any) -> None:
        """Rows that share an input add to one gradient, so lanes that are rows take turns. Others just write."""
        if self.kernel.replaying:
            return
        offset, mask = self.place((point, *entry))
        number = staged(number, self.kernel.real_type)
        if self.is_alike and self.kernel.lanes_are_points and self.kernel.across_rows:
            return self._add_lanes(offset, mask, staged(number, number.element, point.lanes))
        if not (isinstance(offset, Value) and offset.lanes > 1):
            return self.contribute_run(offset, mask, number.to(self.pointer.element.pointee))
        with when(~self.is_pooled):
            store(self.pointer, offset, number, mask)
        with when(self.is_pooled):
            terms, present = staged(number, number.element, offset.lanes), staged(mask, BOOL)
            # An example's samples lie side by side, so most vectors have one place, and few more than two.
            left = Variable(staged(present, BOOL, offset.lanes))
            for _ in repeat(lambda: any_lane(left.value)):
                at = fold_lanes(where(left.value, offset, -1), more)
                self._add_lanes(at, is_there := left.value & (offset == at), terms)
                left.value &= ~is_there

    def _add_lanes(self, offset: Any, mask: Value | None, terms: Value) -> None:
        total = fold_lanes(terms if mask is None else where(mask, terms, 0.0), operator.add)
        store(self.pointer, offset, load(self.pointer, offset) + total.to(self.pointer.element.pointee))

    def contribute_run(self, offset: Any, mask: Value | None, number: Value) -> None:
        total = Variable(staged(number, number.element, getattr(offset, "lanes", 1)).to(self.pointer.element.pointee))
        with when(self.is_pooled):
            total.value += load(self.pointer, offset, mask)
        store(self.pointer, offset, total.value, mask)
