"""Lengths that differ from point to point. Loops and positions take the point's own, and memory has room for any."""

from __future__ import annotations

import sympy

from ...ir.lengths import Quotient, clocks_in
from ...ir.shapes import ONE, ZERO
from ..loops import Buffer, Index, Places, Routine


class Horizon(sympy.Dummy):
    """How much of an axis of some `length` the steps of a block can see: `lead` entries past the last step's number."""

    length: sympy.Expr
    lead: Buffer


def in_full(length: sympy.Expr) -> sympy.Expr:
    return length.length if isinstance(length, Horizon) else length


def varies(*lengths: sympy.Expr) -> bool:
    return bool(clocks_in(*lengths)) or any(isinstance(length, Horizon) for length in lengths)


def lengths_in(*indices: Index) -> list[sympy.Expr]:
    return [n for index in indices for at in index for n in (at.offset, *(step for _, step in at.terms))]


def is_by_row(routine: Routine) -> bool:
    """Whether it is batched, and can take together only the points of one row, which agree on all its lengths."""
    places = [index for x in routine.arguments if isinstance(x, Places) for index in x.indices]
    shaped = [routine.owner] if routine.owner else routine.operands + routine.writes
    return routine.batched and varies(*(n for buffer in shaped for n in buffer.shape), *lengths_in(*places))


def room_for(length: sympy.Expr) -> sympy.Expr:
    """The most that it can be, if the symbols for an example's own steps stand for the padded ones."""
    return _end(in_full(length), is_upper=True)


def _end(part: sympy.Expr, is_upper: bool) -> sympy.Expr:
    if not clocks_in(part):
        return part
    if part.is_Symbol:
        return part if is_upper else ONE
    if isinstance(part, Quotient):
        above, below = part.args
        return Quotient(_end(above, True), ONE if clocks_in(below) else below) if is_upper else ZERO
    if part.is_Pow:
        return _end(part.base, is_upper == (part.exp > 0)) ** part.exp
    is_negative = part.is_Mul and part.as_coeff_Mul()[0] < 0
    return part.func(*(_end(x, is_upper != bool(is_negative)) for x in part.args))
