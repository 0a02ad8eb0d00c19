"""What a value is, apart from its shape: the kind of its entries, its hidden axes, and for an input its role."""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterable
from typing import ClassVar


class DType(enum.Enum):
    """An integer serves wherever a real number does. A condition is an operand only of logic, `where` and views."""

    CONDITION = enum.auto()
    INTEGER = enum.auto()
    REAL = enum.auto()
    #: An integer that a kernel holds as one. Only the code generator makes these, and it holds all others as floats.
    INT64 = enum.auto()

    @property
    def is_integer(self) -> bool:
        return self is DType.INTEGER or self is DType.INT64


#: The clock of all that names no other.
DEFAULT_CLOCK = "time"


class Level(frozenset[str]):
    """The hidden axes along which a value varies. `<` is inclusion, `|` is union, and equal levels are one object.

    A row is one sample of one example. Every other axis is a clock, and `STEP` is the level of the default one.
    """

    CALL: ClassVar[Level]
    ROW: ClassVar[Level]
    STEP: ClassVar[Level]

    def __or__(self, other: Level) -> Level:  # type: ignore[override]
        return self if other <= self else _level(self.union(other))

    @staticmethod
    def on(clock: str) -> Level:
        return _level(Level.ROW.union([clock]))

    @functools.cached_property
    def clocks(self) -> frozenset[str]:
        return self - Level.ROW

    @functools.cached_property
    def clock(self) -> str:
        """Its one clock, or "" if it is constant in time."""
        return min(self.clocks, default="")

    @property
    def depth(self) -> int:
        """How many of the loops over rows and steps it lies in."""
        return bool(self) + len(self.clocks)

    def __repr__(self) -> str:
        return f"{{{', '.join(sorted(self))}}}"


_level = functools.cache(Level)
LEVELS = Level.CALL, Level.ROW, Level.STEP = tuple(
    _level(frozenset(axes)) for axes in ([], ["example", "sample"], ["example", "sample", DEFAULT_CLOCK])
)


def joined(levels: Iterable[Level]) -> Level:
    return functools.reduce(Level.__or__, levels, Level.CALL)


class Role(enum.StrEnum):
    """What a leaf stands for, or what a result is."""

    # What a model declares.
    PARAM = enum.auto()
    DATA = enum.auto()
    SERIES = enum.auto()
    STATE = enum.auto()
    OUTPUT = enum.auto()
    CONSTRAINT = enum.auto()
    SIZE = enum.auto()
    NOISE = enum.auto()
    DRAW = enum.auto()
    WIENER = enum.auto()
    MASK = enum.auto()
    # What a module provides, as `calculus/entry_points.py` says.
    START = enum.auto()
    GIVEN = enum.auto()
    OPTION = enum.auto()
    STEP = enum.auto()
    WEIGHT = enum.auto()
    COTANGENT = enum.auto()
    DIRECTION = enum.auto()
    BASELINE = enum.auto()
    RULE = enum.auto()
    TABLE = enum.auto()
    # What it gets back.
    FINAL = enum.auto()
    GRAD = enum.auto()
    CURVATURE = enum.auto()
    SCORE = enum.auto()
    HESSIAN = enum.auto()
    JACOBIAN = enum.auto()
    CHECK = enum.auto()
    WATCH = enum.auto()
    LEAP = enum.auto()
    BREAKPOINTS = enum.auto()
    RESIDUAL = enum.auto()
    CONTEXT = enum.auto()
    # What passes between the rounds of an entry point, as `codegen/rounds.py` says.
    POOL = enum.auto()
    TERMS = enum.auto()
    SHARES = enum.auto()
    OTHERS = enum.auto()
    # The states that run beside a model's own.
    CARRY = enum.auto()
    TANGENT = enum.auto()
    REACH = enum.auto()
    TWIN = enum.auto()
    FOLLOWED = enum.auto()
    TRACE = enum.auto()
    # What only a rewrite or a check sees.
    VARIABLE = enum.auto()
    DIFFERENCE = enum.auto()
    SHIFT = enum.auto()
    HELD = enum.auto()

    __repr__ = str.__repr__

    def of(self, name: object) -> str:
        """The key under which a kernel knows this input or result. Users' names hold no colon, so none collides."""
        return f"{self}:{name}"


def parsed(key: str) -> tuple[Role | None, str]:
    """The role and the name in a key. The loss, the penalty and what a model declares go by their names alone."""
    role, colon, name = key.partition(":")
    return (Role(role), name) if colon else (None, key)


def role_of(key: str) -> Role | None:
    return parsed(key)[0]
