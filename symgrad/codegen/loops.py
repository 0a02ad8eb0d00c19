"""The loop IR: statements on single entries of buffers, inside loops over a value's own axes."""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import sympy

from ..ir import Level, Shape
from ..ir.index_maps import Coordinate, position
from .phases import Phases

#: An option of a buffer or a routine. An expression is a count in the sizes, and None is left out.
Constant: TypeAlias = bool | int | str | sympy.Expr | None
#: The variables of the loops in one nest.
VARIABLES = "ijkmnabcdefghqrs"


class Kind(enum.Enum):
    """The kinds of buffer, in the order in which they are declared."""

    ARGUMENT = enum.auto()
    SUMMAND = enum.auto()
    PACKED = enum.auto()
    CONTRACTION = enum.auto()
    DATA_PRODUCT = enum.auto()
    STATE = enum.auto()
    NOISE = enum.auto()
    HORIZON = enum.auto()
    BUFFER = enum.auto()
    ACCUMULATOR = enum.auto()
    TABLE_ACCUMULATOR = enum.auto()
    OUTER_ACCUMULATOR = enum.auto()
    STACK_ACCUMULATOR = enum.auto()


@dataclasses.dataclass(eq=False)
class Buffer:
    """`level` is what it has one value for, and `key` the caller's name for it."""

    kind: Kind
    hint: str
    shape: Shape
    level: Level
    key: str = ""
    options: dict[str, Constant] = dataclasses.field(default_factory=dict)
    is_int64: bool = False
    #: Whether a pullback's backward phase reads it from the tape.
    is_kept: bool = False


class Loop(NamedTuple):
    """In the wide layout, the loop that is a `vector` takes several entries at once.

    A short, fixed loop is written out, unless it is `rolled`.
    """

    variable: str
    length: sympy.Expr
    vector: bool
    rolled: bool = False


@dataclasses.dataclass(frozen=True)
class Position:
    """An index: an offset, plus multiples of loop variables and of integer values."""

    terms: tuple[tuple[str | Expression, sympy.Expr], ...] = ()
    offset: sympy.Expr = sympy.S.Zero

    @classmethod
    def of(cls, base: str | Expression) -> Position:
        return cls(((base, sympy.S.One),))

    def __add__(self, other: Position | sympy.Expr) -> Position:
        other = other if isinstance(other, Position) else Position((), other)
        return Position(self.terms + other.terms, self.offset + other.offset)

    def __mul__(self, factor: sympy.Expr) -> Position:
        return Position(tuple((base, step * factor) for base, step in self.terms), self.offset * factor)


Index: TypeAlias = tuple[Position, ...]


def loops_over(shape: Shape, folded: Sequence[int] = (), vector: int | None = None) -> tuple[tuple[Loop, ...], Index]:
    """Loops with the `folded` axes innermost, and the index that they make. Axes of length 1 need none.

    The `vector` axis is by default the last. The loops around those of one matrix, or of its product, are rolled.
    """
    axes = sorted((axis for axis, length in enumerate(shape) if length != 1), key=lambda axis: axis in folded)
    vector = max(axes, default=None) if vector is None else vector
    variables = dict(zip(axes, VARIABLES if len(axes) > 1 else "j", strict=False))
    rolled = axes[: -3 if len(axes) == 3 and folded else -2]
    loops = tuple(Loop(variables[axis], shape[axis], axis == vector, axis in rolled) for axis in axes)
    return loops, tuple(Position.of(variables[axis]) if axis in axes else Position() for axis in range(len(shape)))


def index_at(coordinates: Sequence[Coordinate], counters: Index, picks: Index = ()) -> Index:
    """Where an index map's counters and picks point."""
    return tuple(position(at._replace(offset=Position((), at.offset)), counters, picks) for at in coordinates)


@dataclasses.dataclass(frozen=True)
class Read:
    buffer: Buffer
    index: Index


@dataclasses.dataclass(frozen=True)
class Number:
    value: sympy.Expr


@dataclasses.dataclass(frozen=True)
class Count:
    """A position, a size, or the point's "step" or `steps_on` a clock: as a real number, unless it `is_int64`."""

    of: Position | str
    is_int64: bool = False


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

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        """Or each level of an expression would hash all those below it again."""
        return hash((self.op, self.operands, self.label))

    @functools.cached_property
    def reads(self) -> list[Read]:
        return reads_in(*self.operands)


Expression: TypeAlias = Read | Number | Count | Matches | Apply
ZERO, ONE = Number(sympy.S.Zero), Number(sympy.S.One)


def reads_in(*parts: Expression | Position | str) -> list[Read]:
    """In the order in which they are written."""
    reads, pending = [], list(reversed(parts))
    while pending:
        if isinstance(part := pending.pop(), Read):
            reads.append(part)
            pending += reversed(part.index)
        elif isinstance(part, Position):
            pending += [base for base, _ in reversed(part.terms) if not isinstance(base, str)]
        elif isinstance(part, Apply):
            pending += reversed(part.operands)
        elif isinstance(part, Matches):
            pending += part.right, part.left
        elif isinstance(part, Count):
            pending.append(part.of)
    return reads


class Way(enum.Enum):
    """How an assignment takes the points of its stage in the wide layout."""

    IN_TURN = enum.auto()
    #: With a point in each lane.
    ABREAST = enum.auto()
    #: Inside its own loop, as the terms of a sum.
    SUMMED = enum.auto()


@dataclasses.dataclass(eq=False)
class Assignment:
    """`target = value` inside `loops`, or `target += value` if `adding`.

    The last `folded` loops are folded by `fold` first. It runs only if a result in `guard` is wanted, or that is empty.
    A sum that may be long has its number of `terms`. A point at which its `gate` fails may skip it.
    """

    target: Read
    value: Expression
    loops: tuple[Loop, ...]
    guard: tuple[str, ...] = ()
    adding: bool = False
    fold: str = ""
    folded: int = 0
    terms: sympy.Expr | None = None
    phases: Phases = Phases.ALL
    way: Way = Way.IN_TURN
    gate: Expression | None = None

    @property
    def reads(self) -> list[Read]:
        updated = [self.target] if self.adding and self.target.buffer.kind is Kind.BUFFER else []
        own = self.value.reads if isinstance(self.value, Apply) else reads_in(self.value)
        return updated + own + reads_in(*self.target.index, *filter(None, [self.gate]))

    @property
    def writes(self) -> list[Buffer]:
        return [self.target.buffer]


class Context(enum.Enum):
    """What a routine may be given besides buffers and constants."""

    KERNEL = enum.auto()
    #: All the points of the stage. A routine that takes these is batched.
    SPAN = enum.auto()
    POINT = enum.auto()


class Places(NamedTuple):
    """A function for a routine, from some variables to an entry of each of its arrays."""

    variables: tuple[str, ...]
    indices: tuple[Index, ...]


@dataclasses.dataclass(eq=False)
class Routine:
    """A call of support code on whole buffers: of a function, or of a method of the buffer that is its `owner`."""

    name: str
    arguments: Sequence[Buffer | Context | Places | Constant]
    writes: list[Buffer]
    guard: tuple[str, ...] = ()
    options: dict[str, Constant] = dataclasses.field(default_factory=dict)
    owner: Buffer | None = None
    phases: Phases = Phases.ALL

    @property
    def batched(self) -> bool:
        return any(argument is Context.SPAN for argument in self.arguments)

    @property
    def operands(self) -> list[Buffer]:
        return [x for x in (self.owner, *self.arguments) if isinstance(x, Buffer) and x not in self.writes]

    @property
    def reads(self) -> list[Read]:
        return [Read(buffer, ()) for buffer in self.operands]


Statement: TypeAlias = Assignment | Routine
