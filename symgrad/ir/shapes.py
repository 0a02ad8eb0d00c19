"""Shapes: tuples of SymPy expressions in the model's sizes."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import sympy

from ..errors import ModelError, as_written
from .lengths import OpenLength, Quotient, as_length, is_length

Shape: TypeAlias = tuple[sympy.Expr, ...]
ZERO, ONE = sympy.Integer(0), sympy.Integer(1)
MAX_RANK = 8


class Size(OpenLength, sympy.Dummy):
    """A dimension whose class statement is still running. It becomes a plain symbol once it has its name."""

    label = "size"

    def _sympystr(self, printer: Any) -> str:
        return self.label


def size_symbol(name: str) -> sympy.Symbol:
    return sympy.Symbol(name, integer=True, positive=True)


def is_size(value: object) -> bool:
    """Whether this is a whole number, or a formula in sizes that can be one."""
    if isinstance(value, numbers.Integral):
        return not isinstance(value, bool)
    return isinstance(value, sympy.Expr) and bool(value.free_symbols) and is_length(value)


def as_shape(dimensions: Iterable[Any]) -> Shape:
    """What a user gave as a shape: `(H, D)` or `((H, D),)`."""
    listed = list(dimensions)
    if len(listed) == 1 and isinstance(listed[0], tuple | list):
        listed = list(listed[0])
    for dimension in listed:
        if not is_size(dimension) or sympy.S(dimension).is_nonpositive:
            raise ModelError(
                f"a dimension must be a positive whole number or a size, not {dimension!r}",
                "write an int, a name declared with `sg.size()`, or a sum or product of them"
                + ("; a starting value goes in `init=`" if isinstance(dimension, float) else ""),
            )
    return checked_rank(tuple(map(as_length, listed)))


def checked_rank(shape: Shape) -> Shape:
    if len(shape) > MAX_RANK:
        raise ModelError(
            f"a value has at most {MAX_RANK} axes, and this one has the shape {show(shape)}",
            "merge axes with `.reshape`, and leave out the batch, time and sample axes: a model describes one example "
            "at one step",
        )
    return shape


def size_of(shape: Sequence[sympy.Expr]) -> sympy.Expr:
    """The number of entries."""
    size = math.prod(shape)
    return sympy.expand(size) if len(shape) > 1 and isinstance(size, sympy.Expr) else size if shape else ONE


def with_lengths(attribute: Any, change: Callable[[sympy.Expr], Any]) -> Any:
    """A shape or an attribute, or a nest of them, with each expression in it changed."""
    if isinstance(attribute, tuple):
        parts = [with_lengths(part, change) for part in attribute]
        return type(attribute)(*parts) if hasattr(attribute, "_fields") else tuple(parts)
    return change(attribute) if isinstance(attribute, sympy.Expr) else attribute


def as_ints(attribute: Any) -> Any:
    """A fixed shape or attribute, as an operation's `meaning` takes it."""
    return with_lengths(attribute, int)


def show(shape: Shape) -> str:
    return f"({', '.join(map(as_written, shape))}{',' if len(shape) == 1 else ''})"


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's rule. Only a dimension that is fixed at 1 stretches."""
    if len(set(shapes)) == 1:
        return shapes[0]
    rank = max(map(len, shapes))
    result = []
    for dimensions in zip(*((ONE,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        proper = set(dimensions) - {ONE}
        if len(proper) > 1:
            fix = "declare matching dimensions with the same size, or use `@` for a matrix product"
            if any(length.has(Quotient) for length in proper):
                fix = "where a division is exact, write `/` for `//`, or declare a multiple such as `2 * N`"
            raise ModelError(
                f"the shapes {' and '.join(show(shape) for shape in shapes if shape)} do not broadcast", fix
            )
        result.append(proper.pop() if proper else ONE)
    return tuple(result)
