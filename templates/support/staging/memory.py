"""Staged loads and stores: of one number, of a run of them, or of one for each lane."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from llvmlite import ir

from .instructions import Instruction, computed, emit, typed
from .values import (
    BOOL,
    FLOAT64,
    INT32,
    INT64,
    PointerTo,
    Value,
    bit_width,
    call_llvm,
    lanewise,
    loop,
    shuffle,
    staged,
    target,
    type_suffix,
    vector_of,
)


class Ramp:
    """The indices start, start + stride, … of a vector's lanes. Only the lanes in `mask`, if there is one, exist."""

    def __init__(self, start: Any, lanes: int, mask: Value | None = None, stride: Any = 1) -> None:
        self.start, self.lanes, self.mask, self.stride = start, lanes, mask, stride

    def __add__(self, other: Any) -> Any:
        if isinstance(other, Ramp):
            return Ramp(self.start + other.start, self.lanes, self.mask, self.stride + other.stride)
        if isinstance(other, Value) and other.lanes > 1:
            return self.indices() + other
        return Ramp(self.start + other, self.lanes, self.mask, self.stride)

    def __mul__(self, factor: Any) -> Ramp:
        return Ramp(self.start * factor, self.lanes, self.mask, self.stride * factor)

    __radd__, __rmul__ = __add__, __mul__

    def indices(self) -> Value:
        return staged(list(range(self.lanes)), INT64) * self.stride + self.start

    @property
    def is_contiguous(self) -> bool:
        return isinstance(self.stride, int) and self.stride == 1


def as_index(index: Any) -> Value:
    return index.indices() if isinstance(index, Ramp) else staged(index, INT64)


def counts(*numbers: Any) -> list[Value]:
    return [staged(number, INT64) for number in numbers]


def register_lanes(element: ir.Type) -> int:
    return target().vector_bits // bit_width(element)


def fewer(a: Any, b: Any) -> Any:
    """The smaller of two counts, either of which may be staged."""
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else lanewise("smin", a, b)


def more(a: Any, b: Any) -> Any:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else lanewise("smax", a, b)


def parts_of(count: Any, part: Any) -> Any:
    """How many parts it takes to hold `count`."""
    return (count + (part - 1)) // part


def quotient_and_rest(number: Value, divisor: Value) -> tuple[Value, Value]:
    """Vectors have no integer division. This is exact for numbers from 0 to 2**50."""
    quotient = ((number.to(FLOAT64) + 0.5) * (1 / divisor.to(FLOAT64))).to(INT64)
    return quotient, number - quotient * divisor


def lanes_below(count: Any, lanes: int) -> Value | None:
    """The mask of the first `count` lanes, or None if that is sure to be all of them."""
    if isinstance(count, int) and count >= lanes:
        return None
    return staged(list(range(lanes)), INT32) < staged(fewer(count, lanes), INT64).to(INT32)


def vectors_over(count: Any, lanes: int) -> Iterator[Ramp]:
    """A loop over range(count), a vector at a time."""
    is_whole = isinstance(count, int) and count % lanes == 0
    for start in [0] if isinstance(count, int) and count <= lanes else loop(0, count, lanes):
        yield Ramp(start, lanes, None if is_whole else lanes_below(count - start, lanes))


def counted(start: Any, stop: Any, unrolled: int = 8) -> Iterator[Any]:
    """A loop, which is written out if it is fixed and short, so that what it indexes can live in registers."""
    is_short = isinstance(start, int) and isinstance(stop, int) and stop - start <= unrolled
    return iter(range(start, stop)) if is_short else loop(start, stop)


def advanced(pointer: Value, offset: Any) -> Value:
    steps = staged(offset, INT64)
    if (reference := steps.llvm.get_reference()) == "0":
        return pointer
    formula = f"getelementptr {pointer.element.pointee!s}, {typed(pointer.llvm)}, {steps.llvm.type!s} {reference}"
    return Value(computed(vector_of(pointer.element, steps.lanes), formula))


def pointer_to(address: ir.Value, kind: ir.Type) -> Value:
    """Any of LLVM's pointers, as one to numbers of this kind."""
    return Value(Instruction(PointerTo(kind), address.get_reference(), ""))


def _access(pointer: Value, offset: Any, mask: Value | None) -> tuple[ir.Value, ir.Type, bool, Value | None]:
    """The address or addresses, the type that is moved, whether it lies in one piece, and the mask if it needs one."""
    element = pointer.element.pointee
    if isinstance(offset, Ramp) and offset.is_contiguous:
        return advanced(pointer, offset.start).llvm, vector_of(element, offset.lanes), True, mask
    addresses = advanced(pointer, indices := as_index(offset)).llvm
    if indices.lanes == 1:
        return addresses, element, True, None
    return addresses, vector_of(element, indices.lanes), False, staged(1, BOOL, indices.lanes) if mask is None else mask


def load(pointer: Value, offset: Any = 0, mask: Value | None = None, unchanging: bool = False) -> Value:
    """Lanes outside the mask are not read, and are 0. An `unchanging` number may be read once for a whole loop."""
    address, kind, in_one_piece, mask = _access(pointer, offset, mask)
    alignment = bit_width(pointer.element.pointee) // 8
    if mask is None:
        formula = f"load {kind!s}, {typed(address)}, align {alignment}"
        return Value(computed(kind, f"{formula}, !invariant.load !{{}}") if unchanging else emit(kind, formula))
    name = f"llvm.masked.{'load' if in_one_piece else 'gather'}.{type_suffix(kind)}.{type_suffix(address.type)}"
    return Value(call_llvm(name, kind, address, INT32(alignment), mask.llvm, ir.Constant(kind, None)))


def store(pointer: Value, offset: Any, number: Any, mask: Value | None = None) -> None:
    """Lanes outside the mask are not written. A scalar address takes the first lane of a vector."""
    address, kind, in_one_piece, mask = _access(pointer, offset, mask)
    element, lanes = pointer.element.pointee, getattr(kind, "count", 1)
    value = staged(number, element, lanes).to(element)
    value = value.lane(0) if lanes == 1 else value
    alignment = bit_width(element) // 8
    if mask is None:
        emit(None, f"store {typed(value.llvm)}, {typed(address)}, align {alignment}")
    else:
        name = f"llvm.masked.{'store' if in_one_piece else 'scatter'}.{type_suffix(kind)}.{type_suffix(address.type)}"
        call_llvm(name, ir.VoidType(), value.llvm, address, INT32(alignment), mask.llvm)


def prefetch(pointer: Value, offset: Any, level: int = 1) -> None:
    """Asks for a line to be brought into this level of the cache. Any address is safe."""
    address = pointer_to(advanced(pointer, offset).llvm, ir.IntType(8)).llvm
    call_llvm("llvm.prefetch.p0", ir.VoidType(), address, INT32(0), INT32(4 - level), INT32(1))


def fold_lanes(vector: Value, combine: Any) -> Value:
    """One number from all lanes, combined pairwise."""
    while vector.lanes > 2:
        half = vector.lanes // 2
        vector = combine(*(shuffle(vector, vector, list(range(k, k + half))) for k in (0, half)))
    return vector if vector.lanes == 1 else combine(vector.lane(0), vector.lane(1))


def interleaved(rows: list[Value]) -> list[Value]:
    """The first lane of each vector, then the second of each, and so on. For a square this is the transpose."""
    lanes, half = rows[0].lanes, len(rows) // 2
    low, high = (
        [k + side for k in range(start, start + lanes // 2) for side in (0, lanes)] for start in (0, lanes // 2)
    )
    for _ in range(len(rows).bit_length() - 1):
        rows = [shuffle(rows[k], rows[k + half], picks) for k in range(half) for picks in (low, high)]
    return rows
