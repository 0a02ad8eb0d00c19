"""The loop IR: statements on single entries of buffers, inside loops over a value's own axes."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import sympy

from ..ir.graph import Level
from ..ir.shapes import Shape

#: The kinds of buffer. Each is the name of the kernel's method that makes it.
KINDS = (
    "argument",
    "summand",
    "packed",
    "state",
    "noise",
    "buffer",
    "accumulator",
    "table_accumulator",
    "outer_accumulator",
)


@dataclasses.dataclass(eq=False)
class Buffer:
    """`level` is what it has one value for, and `key` the caller's name for it."""

    kind: str
    hint: str
    shape: Shape
    level: Level
    key: str = ""
    options: str = ""


class Loop(NamedTuple):
    """In the wide layout, the loop that is a `vector` takes several entries at once."""

    variable: str
    length: sympy.Expr
    vector: bool


@dataclasses.dataclass(frozen=True)
class Position:
    """An index: a loop variable, or an entry of an integer input, or nothing, plus an offset."""

    base: str | Read | None = None
    offset: sympy.Expr = sympy.S.Zero

    def shifted(self, offset: sympy.Expr) -> Position:
        return Position(self.base, self.offset + offset)


Index: TypeAlias = tuple[Position, ...]


def loops_over(shape: Shape, folded: Sequence[int] = (), vector: int | None = None) -> tuple[tuple[Loop, ...], Index]:
    """Loops with the `folded` axes innermost, and the index that they make. Axes of length 1 need none.

    The `vector` axis is by default the last.
    """
    axes = sorted((axis for axis, length in enumerate(shape) if length != 1), key=lambda axis: axis in folded)
    vector = max(axes, default=None) if vector is None else vector
    variables = dict(zip(axes, "ijk"[: len(axes)] if len(axes) > 1 else "j" * len(axes), strict=True))
    loops = tuple(Loop(variables[axis], shape[axis], axis == vector) for axis in axes)
    return loops, tuple(Position(variables.get(axis)) for axis in range(len(shape)))


@dataclasses.dataclass(frozen=True)
class Read:
    buffer: Buffer
    index: Index


@dataclasses.dataclass(frozen=True)
class Number:
    value: sympy.Expr


@dataclasses.dataclass(frozen=True)
class Count:
    """An integer as a real number: a position, a size, or the point's "step" or "steps"."""

    of: Position | str


@dataclasses.dataclass(frozen=True)
class Matches:
    left: Position
    right: Position


@dataclasses.dataclass(frozen=True)
class Apply:
    """An elementwise operation. `label` is the user's name for its value, if it has one."""

    op: str
    operands: tuple[Expression, ...]
    label: str = ""


Expression: TypeAlias = Read | Number | Count | Matches | Apply
ZERO, ONE = Number(sympy.S.Zero), Number(sympy.S.One)


def reads_in(part: Expression | Position | str | None) -> Iterator[Read]:
    match part:
        case Read():
            yield part
            inner: tuple[Expression | Position | str | None, ...] = part.index
        case Apply():
            inner = part.operands
        case Matches():
            inner = (part.left, part.right)
        case Count():
            inner = (part.of,)
        case Position():
            inner = (part.base,)
        case _:
            inner = ()
    for each in inner:
        yield from reads_in(each)


@dataclasses.dataclass(eq=False)
class Assignment:
    """`target = value` inside `loops`, or `target += value` if `adding`.

    The last `folded` loops are folded by `fold` first. It runs only if a result in `guard` is wanted, or that is empty.
    A sum that may be long has the formula for its number of `terms`.
    """

    target: Read
    value: Expression
    loops: tuple[Loop, ...]
    guard: tuple[str, ...] = ()
    adding: bool = False
    fold: str = ""
    folded: int = 0
    terms: str = ""

    @property
    def reads(self) -> list[Read]:
        return [read for part in (self.value, *self.target.index) for read in reads_in(part)]

    @property
    def writes(self) -> list[Buffer]:
        return [self.target.buffer]


@dataclasses.dataclass(eq=False)
class Routine:
    """A call of support code on whole buffers: for one point, or if `batched` for all the points of a stage.

    `form` is its text, with `{0}`, `{1}`, … for `writes` followed by `operands`.
    """

    form: str
    writes: list[Buffer]
    operands: list[Buffer]
    guard: tuple[str, ...] = ()
    batched: bool = False

    @property
    def reads(self) -> list[Read]:
        return [Read(buffer, ()) for buffer in self.operands]


Statement: TypeAlias = Assignment | Routine
