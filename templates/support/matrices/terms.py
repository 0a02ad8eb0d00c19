"""How the tiles hold the terms of a product: as they are, or in the pairs of `bfloat16.py`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from ..staging.memory import Ramp, lanes_below, load, parts_of, register_lanes
from ..staging.values import Value, call_llvm, lanewise, staged


class BFloat16Type(ir.Type):
    """LLVM has it, and llvmlite does not."""

    width = 16

    def _to_string(self) -> str:
        return "bfloat"


BFLOAT16 = BFloat16Type()


def with_products(left: Value, right: Value, so_far: Value) -> Value:
    """Factors that are not floats are pairs of bfloat16, and each lane then gains two products."""
    if right.is_float:
        return lanewise("fmuladd", left, right, so_far)
    pairs = (staged(x, x.element, so_far.lanes).viewed_as(BFLOAT16).llvm for x in (right, left))
    return Value(call_llvm("llvm.x86.avx512bf16.dpbf16ps.512", so_far.llvm.type, so_far.llvm, *pairs, is_pure=True))


class Terms:
    """Each term of a sum is a number. Below, `k` counts numbers, and `terms` is the length of the sum."""

    in_number = 1

    def __str__(self) -> str:
        """It goes into the names of routines."""
        return type(self).__name__

    def element_for(self, real: Any) -> Any:
        return real

    def numbers(self, terms: Any) -> Any:
        return parts_of(terms, self.in_number)

    def along(self, matrix: Value, start: Any, k: Any, terms: Any, present: Value | None = None) -> Value:
        """A vector of the sum whose terms lie in a run from `start`. It is 0 past their end, or if not `present`."""
        lanes = register_lanes(matrix.element.pointee)
        mask = lanes_below(terms - k, lanes)
        return load(matrix, Ramp(start + k, lanes), mask if present is None else present & mask)

    def across(self, read: Callable[[Any], Value], k: Any, terms: Any) -> Value:
        """One number of the sum in each lane. `read` gives one term of them all."""
        return read(k)

    def reserve(self, kernel: Any) -> None:
        """The memory for `rows` and `columns`."""

    def rows(self, a: Value, a_row: Value, rows: Value, terms: Value) -> tuple[Value, Value]:
        """The left factor of A B as the tiles read it, and its stride."""
        return a, a_row

    def columns(self, sides: list[tuple[Any, ...]], terms: Any) -> list[Value]:
        """The same for both factors of Aᵀ B, each given with its stride and its number of columns."""
        return [x for a, a_row, _ in sides for x in (a, a_row)]
