"""Integers on lanes, with Python's division. An idle lane may hold anything, which must never trap."""

from __future__ import annotations

from ..staging.values import INT64, Value, call_llvm, lanewise, type_suffix, unify, vector_of, where


def as_int64(x: Value) -> Value:
    """LLVM's plain conversion would be undefined for a NaN."""
    kind = vector_of(INT64, x.lanes)
    return Value(call_llvm(f"llvm.fptosi.sat.{type_suffix(kind)}.{type_suffix(x.llvm.type)}", kind, x.llvm))


def lanes_within(index: Value, length: Value) -> Value:
    """An index that is in range in the lanes that exist, made so in all. Read as unsigned, a negative one is huge."""
    return index if index.lanes == 1 else lanewise("umin", index, length - 1)


def floor_divide(left: Value, right: Value) -> Value:
    a, b = unify(left, right)
    divisor = where((b == 0) | (b == -1), 1, b)
    is_rounded_up = (a % divisor != 0) & ((a ^ divisor) < 0)
    return where(b == -1, -a, a // divisor - is_rounded_up.to(a.element))


def remainder(left: Value, right: Value) -> Value:
    a, b = unify(left, right)
    rest = a % where((b == 0) | (b == -1), 1, b)
    return where((rest != 0) & ((rest ^ b) < 0), rest + b, rest)
