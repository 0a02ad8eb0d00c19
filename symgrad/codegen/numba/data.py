"""Turns products with a row's own data into routines that read the caller's array in place, in the wide layout."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping

import sympy

from ...ir.guesses import typical
from ...ir.types import Level
from ..loops import (
    ONE,
    ZERO,
    Apply,
    Assignment,
    Buffer,
    Constant,
    Context,
    Expression,
    Kind,
    Position,
    Read,
    Routine,
    Statement,
    Way,
)
from .own_lengths import varies

#: The most columns that a panel of tiles has, and the rows that packing may add to one.
_PANEL, _SPARE_ROWS = sympy.Integer(64), 16
#: A matrix with so few rows does not repay the call of a routine.
_FEW_ROWS = 8


def with_data_in_place(statements: list[Statement], is_sampled: bool) -> list[Statement]:
    """For the one stage of a kernel without time. Products with a table go first, and sums of its rows last."""
    values = {own.target: own.value for own in statements if isinstance(own, Assignment) and not own.adding}

    def replaced(own: Statement) -> Statement:
        if not (isinstance(own, Assignment) and own.loops) or varies(*(loop.length for loop in own.loops)):
            return own
        return _product(own, is_sampled) if not own.adding else own if is_sampled else _sum(own, values)

    statements = list(map(replaced, statements))
    products, sums = (
        [own for own in statements if isinstance(own, Routine) and own.name == name]
        for name in ("multiply_table", "add_table")
    )
    for first, last in itertools.product(products, sums):
        if first.arguments[2] is last.arguments[2]:
            first.options["passes"] = last.options["passes"] = 2
    return [*products, *(own for own in statements if own not in products + sums), *sums]


def _is_data(part: Expression, *variables: str) -> bool:
    """Whether it reads a row's own array from the caller, with these variables as its index."""
    if not (isinstance(part, Read) and part.index == tuple(map(Position.of, variables))):
        return False
    return part.buffer.kind is Kind.ARGUMENT and part.buffer.level is Level.ROW and not part.buffer.is_int64


def _pairs_in(value: Expression) -> list[tuple[Read, Read]]:
    """Its factors in either order, if it is the product of two reads."""
    factors = value.operands if isinstance(value, Apply) and value.op == "multiply" else ()
    return [(a, b) for a, b in itertools.permutations(factors, 2) if isinstance(a, Read) and isinstance(b, Read)]


def _product(statement: Assignment, is_sampled: bool) -> Statement:
    """Of a table or a matrix with a vector."""
    target, lengths = statement.target.buffer, tuple(loop.length for loop in statement.loops)
    *outer, inner = (loop.variable for loop in statement.loops)
    is_whole = statement.target.index == tuple(map(Position.of, outer)) and target.shape == lengths[:-1]
    is_plain = not (target.is_int64 or any(target.options.values()))
    if (statement.fold, statement.folded) != ("sum", 1) or not (is_whole and is_plain):
        return statement
    guard, options = statement.guard, dict[str, Constant](terms=statement.terms)
    for data, factor in _pairs_in(statement.value):
        vector, arrays = factor.buffer, (target, data.buffer, factor.buffer)
        if factor.index != (Position.of(inner),) or vector.shape != lengths[-1:] or vector.is_int64:
            continue
        is_in_memory = vector.kind in (Kind.ARGUMENT, Kind.BUFFER)
        is_shared = vector.level is Level.CALL and is_in_memory
        if not (outer or is_sampled) and is_shared and _is_data(data, inner) and data.buffer.shape == lengths:
            return Routine("multiply_table", (Context.SPAN, *arrays), [target], guard, options)
        for transposed, order in ((False, 1), (True, -1)) if len(outer) == 1 else ():
            if not (_is_data(data, *(*outer, inner)[::order]) and data.buffer.shape == lengths[::order]):
                continue
            if is_sampled and vector.level is Level.ROW and vector.kind is Kind.BUFFER:
                panel = Buffer(Kind.BUFFER, "panel", (lengths[1] + _SPARE_ROWS, _PANEL), Level.CALL)
                how = options | {"transposed": transposed}
                return Routine("multiply_samples", (Context.SPAN, *arrays, panel), [target, panel], guard, how)
            if is_in_memory and typical(data.buffer.shape[0]) > _FEW_ROWS:
                owner = Buffer(Kind.DATA_PRODUCT, "", data.buffer.shape, Level.CALL, options={"transposed": transposed})
                return Routine("set", (Context.POINT, *arrays), [target], guard, options, owner)
    return statement


def _sum(statement: Assignment, values: Mapping[Read, Expression]) -> Statement:
    """Of rows of data. It stays in registers, and if each row has only a weight, several vectors go at a time."""
    (loop, *others), total = statement.loops, statement.target.buffer
    arrays = [read for read in statement.reads if read.index and read.buffer.level is not Level.CALL]
    is_plain = (
        loop.vector and not (others or statement.folded) and statement.target.index == (Position.of(loop.variable),)
    )
    is_of_data = bool(arrays) and all(_is_data(read, loop.variable) for read in arrays)
    if statement.gate or not (is_plain and is_of_data and (total.kind, total.level) == (Kind.ACCUMULATOR, Level.CALL)):
        return statement
    unmasked = _unmasked(statement.value, values)
    for data, weight in _pairs_in(unmasked or statement.value):
        is_own_number = (weight.buffer.kind, weight.buffer.level, weight.index) == (Kind.BUFFER, Level.ROW, ())
        if is_own_number and not weight.buffer.is_int64 and data in arrays and data.buffer.shape == total.shape:
            arguments = Context.SPAN, total, data.buffer, weight.buffer
            return Routine("add_table", arguments, [total], statement.guard, {"masked": bool(unmasked) or None})
    return dataclasses.replace(statement, way=Way.SUMMED)


def _unmasked(value: Expression, values: Mapping[Read, Expression]) -> Expression | None:
    """The product, if `value` is one that is 0 wherever a factor is. `values` has what the stage has stored."""

    def tested(condition: Expression) -> Expression | None:
        match condition:
            case Apply("equal", (factor, zero)) if zero == ZERO:
                return factor
            case Apply("not_equal", (Read() as stored, zero)) if zero == ZERO:
                own = values.get(stored)
                is_flag = isinstance(own, Apply) and own.op == "where" and own.operands[1:] == (ONE, ZERO)
                return tested(own.operands[0]) if is_flag else None  # type: ignore[union-attr]
        return None

    match value:
        case Apply("where", (Apply("logical_or", conditions), zero, Apply("multiply", factors) as product)):
            return product if zero == ZERO and tuple(map(tested, conditions)) == factors else None
    return None
